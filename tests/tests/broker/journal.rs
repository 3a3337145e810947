//! Under `flush.messages=1`, what only a journal has synced comes back after a power loss.

use std::fs;
use std::path::{Path, PathBuf};

use millrace_tests::records::{batch, values};
use millrace_tests::requests::{self, PRODUCE_VERSION};
use millrace_tests::{Broker, ErrorCode, Topic, wait_until};

const PARTITIONS: i32 = 12;

fn files_ending(dir: &Path, suffix: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().ends_with(suffix)).collect()
}

fn journal_files(broker: &Broker) -> Vec<PathBuf> {
    files_ending(&broker.data_dir().join("millrace-journal"), ".journal")
}

fn needs_journal_feature(broker: &Broker) -> bool {
    String::from_utf8_lossy(&fs::read(broker.data_dir().join("millrace.id")).unwrap()).contains("journal-1")
}

struct Load {
    topic: Topic,
    written: Vec<String>,
}

impl Load {
    fn new(broker: &Broker) -> Self {
        let topic = broker.client().create_topic("t", PARTITIONS, &[("flush.messages", "1")]);
        Self { topic, written: Vec::new() }
    }

    /// Pipelined requests, each with a record for every partition.
    fn write(&mut self, broker: &Broker, requests: usize, width: usize) {
        let mut client = broker.client();
        let send = |_| {
            self.written.push(format!("{:width$}", self.written.len()));
            let batch = batch(&self.written[self.written.len() - 1..]);
            let request = requests::produce(&self.topic, (0..PARTITIONS).map(|at| (at, batch.clone())));
            client.send(&request, PRODUCE_VERSION)
        };
        for sent in Vec::from_iter((0..requests).map(send)) {
            let answers = client.receive(sent).responses.remove(0).partition_responses;
            assert!(answers.iter().all(|answer| answer.error_code == 0), "{answers:?}");
        }
    }

    /// Writes until all partitions use a journal and then some more, kills the broker, and takes from each
    /// segment all that it was given since its last sync.
    fn write_and_lose_power(&mut self, broker: &mut Broker) {
        let segment = |broker: &Broker, at: usize| broker.segments("t", at as i32).remove(0);
        self.write(broker, 1, 0);
        let mut synced = [(false, 0); PARTITIONS as usize];
        wait_until("the journals", || {
            for (at, (is_journaled, size_bytes)) in synced.iter_mut().enumerate() {
                let segment = segment(broker, at);
                *is_journaled = !files_ending(segment.parent().unwrap(), ".journaled").is_empty();
                if !*is_journaled {
                    *size_bytes = fs::metadata(segment).unwrap().len();
                }
            }
            self.write(broker, 1, 0);
            synced.iter().all(|&(is_journaled, _)| is_journaled)
        });
        self.write(broker, 40, 100);
        self.write(broker, 1, 60_000);
        broker.kill();
        for (at, (_, size_bytes)) in synced.into_iter().enumerate() {
            let file = fs::File::options().write(true).open(segment(broker, at)).unwrap();
            assert!(size_bytes > 0 && file.metadata().unwrap().len() > size_bytes + 60_000);
            file.set_len(size_bytes).unwrap();
        }
    }

    fn assert_stored(&self, broker: &Broker) {
        for partition in 0..PARTITIONS {
            assert!(values(&broker.client().read_all(&self.topic, partition)) == self.written);
        }
    }
}

#[test]
fn a_power_loss_is_made_good_with_any_number_of_shards() {
    let mut broker = Broker::setup().set("num.shards", 2).start();
    let mut load = Load::new(&broker);
    assert!(journal_files(&broker).is_empty() && !needs_journal_feature(&broker));
    for shards in [3, 1] {
        load.write_and_lose_power(&mut broker);
        assert!(needs_journal_feature(&broker), "an older release must refuse the folder");
        broker.set("num.shards", shards);
        broker.restart();
        load.assert_stored(&broker);
    }
    wait_until("a journal", || {
        load.write(&broker, 1, 0);
        !files_ending(&broker.data_dir().join("t-0"), ".journaled").is_empty()
    });
    broker.stop();
    assert!(journal_files(&broker).is_empty() && !needs_journal_feature(&broker));
    broker.restart();
    load.assert_stored(&broker);
}

#[test]
fn shards_that_may_not_register_buffers_journal_all_the_same() {
    // A quarter of it is room for the buffers of four shards. Other processes of this user count too.
    let mut setup = Broker::setup().set("num.shards", 5).ulimit("-l 4096");
    if rustix::process::geteuid().is_root() {
        setup = setup.user(65_533);
    }
    let mut broker = setup.start();
    let mut load = Load::new(&broker);
    load.write_and_lose_power(&mut broker);
    broker.restart();
    load.assert_stored(&broker);
}

#[test]
fn a_damaged_journal_takes_its_partitions_offline() {
    let mut broker = Broker::setup().set("num.shards", 1).start();
    let mut load = Load::new(&broker);
    load.write_and_lose_power(&mut broker);
    let path = journal_files(&broker).remove(0);
    let mut contents = fs::read(&path).unwrap();
    contents[4096 + 30] ^= 1;
    fs::write(&path, contents).unwrap();

    broker.restart();
    broker.wait_for_log(&format!("{path:?} is damaged at byte 4096"));
    broker.wait_for_log("damaged-journal.marker");
    assert_eq!(broker.client().fetch(&load.topic, 0, 0).error_code, ErrorCode::KafkaStorageError.code());
}

#[test]
fn partitions_sync_their_own_files_if_no_journal_can_be_made() {
    let mut broker = Broker::setup().ulimit("-f 4096").start();
    let mut load = Load::new(&broker);
    load.write(&broker, 1, 0);
    broker.wait_for_log("a journal gets no more room");
    load.write(&broker, 5, 0);
    broker.kill();
    broker.restart();
    load.assert_stored(&broker);
}
