use bytes::Bytes;
use millrace_tests::configs::{SET, TOPIC};
use millrace_tests::groups::Seat;
use millrace_tests::records::{batch, batch_of, keyed, values};
use millrace_tests::requests::{self, EARLIEST, LATEST, PRODUCE_VERSION};
use millrace_tests::transactions::{Flow, Transactor};
use millrace_tests::volume::Volume;
use millrace_tests::{Setup, Topic, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

const MIB: u64 = 1 << 20;
const SMALL_SEGMENTS: [(&str, &str); 1] = [("segment.bytes", "1048576")];

fn on(volume: &Volume) -> Setup {
    let setup = Broker::setup().set("log.dirs", volume.data_dir().display());
    setup.set("offsets.topic.num.partitions", 1).set("transaction.state.log.num.partitions", 1)
}

fn large() -> Bytes {
    batch(&[vec![0; 500_000]])
}

/// Sends without waiting for answers, until the disk is full. Returns how many batches were taken.
fn flood(broker: &Broker, topic: &Topic, partitions: i32) -> i64 {
    let (mut client, mut taken) = (broker.client(), 0);
    let request = requests::produce(topic, (0..partitions).zip(std::iter::repeat(large())));
    let fills = |broker: &Broker| broker.log().matches("is nearly full").count();
    let fills_before = fills(broker);
    wait_until("the disk to fill up", || {
        let sent: Vec<_> = (0..16).map(|_| client.send(&request, PRODUCE_VERSION)).collect();
        for answer in
            sent.into_iter().flat_map(|it| client.receive(it).responses.remove(0).partition_responses)
        {
            assert!([0, STORAGE_ERROR.code()].contains(&answer.error_code), "{answer:?}");
            taken += i64::from(answer.error_code == 0);
        }
        fills(broker) > fills_before
    });
    taken
}

#[track_caller]
fn await_room(broker: &Broker, topic: &Topic) {
    wait_until("a produce to succeed", || {
        broker.client().produce(topic, 0, batch(&["fits"])).error_code == 0
    });
}

fn fills_and_recovers(volume: &Volume) {
    let broker = on(volume).start();
    let mut client = broker.client();
    let kept = client.create_topic("kept", 1, &[("flush.messages", "1")]);
    let bulk = client.create_topic("bulk", 4, &[]);
    client.append(&kept, 0, batch(&["before"]));
    let mut producer = Transactor::start(broker.address(), "open", Flow::Older);
    producer.add(&kept, &[0]).unwrap();
    producer.send(&kept, 0, "in a transaction").unwrap();

    let room_bytes = volume.free_bytes();
    let taken = flood(&broker, &bulk, 4);
    assert!((11 * MIB..17 * MIB).contains(&volume.free_bytes()), "{} bytes are left", volume.free_bytes());
    assert!(taken as u64 * 500_000 > room_bytes - 18 * MIB && !broker.log().contains("No space left"));
    assert_eq!((0..4).map(|partition| client.offset(&bulk, partition, LATEST)).sum::<i64>(), taken);
    let refused = client.produce(&kept, 0, batch(&["refused"]));
    assert_eq!(refused.error_code, STORAGE_ERROR.code());
    assert!(STORAGE_ERROR.is_retriable() && refused.error_message.unwrap().contains("nearly full"));
    assert!(log_dirs(&broker)[0].usable_bytes < 17 * MIB as i64);

    client.await_coordinators();
    assert_eq!(client.commit(&Seat::outside("g").commit("kept", 0, 1)), 0);
    producer.end(true).unwrap();
    assert_eq!(producer.settled_values(&kept, 0), ["before", "in a transaction"]);

    // The records lie in active segments, and the next regular check of retention is minutes away.
    for partition in 0..4 {
        let deleted = client.call(&requests::delete_records(&bulk, partition, -1), 2);
        assert_eq!(deleted.topics[0].partitions[0].error_code, 0);
    }
    await_room(&broker, &kept);
    flood(&broker, &bulk, 4);
    delete_topic(&broker, "bulk");
    await_room(&broker, &kept);
}

#[test]
fn a_fast_writer_is_stopped_at_the_reserve_and_all_else_goes_on() {
    fills_and_recovers(&Volume::tmpfs(200));
}

#[test]
fn ext4_fills_and_recovers() {
    Volume::ext4(100).iter().for_each(fills_and_recovers);
}

fn starts_without_a_free_byte(volume: &Volume) {
    let mut broker = on(volume).start();
    let mut client = broker.client();
    let [kept, bulk] = ["kept", "bulk"].map(|name| client.create_topic(name, 1, &SMALL_SEGMENTS));
    client.append(&kept, 0, batch(&["before"]));
    (0..50).for_each(|_| _ = client.append(&bulk, 0, large()));
    broker.stop();
    broker.restart();
    broker.client().append(&kept, 0, batch(&["unsynced"]));
    broker.kill();
    volume.fill(0);
    assert!(volume.free_bytes() < 8192);

    broker.restart();
    let mut client = broker.client();
    assert_eq!(values(&client.read_all(&kept, 0)), ["before", "unsynced"]);
    assert_eq!(client.produce(&kept, 0, batch(&["refused"])).error_code, STORAGE_ERROR.code());
    let late = client.create_topic("late", 4, &[]);
    assert_eq!(
        client.call(&requests::delete_records(&bulk, 0, 3), 2).topics[0].partitions[0].low_watermark,
        3
    );
    volume.fill(0);
    delete_topic(&broker, "bulk");
    await_room(&broker, &kept);
    await_room(&broker, &late);
    broker.stop();
}

#[test]
fn a_broker_starts_and_deletes_on_a_disk_that_another_program_has_filled() {
    starts_without_a_free_byte(&Volume::tmpfs(64));
}

#[test]
fn ext4_without_a_free_block_lets_a_broker_start() {
    Volume::ext4(64).iter().for_each(starts_without_a_free_byte);
}

#[test]
fn retention_and_compaction_use_the_reserve_to_make_room() {
    let volume = Volume::tmpfs(64);
    let broker = on(&volume).set("log.cleaner.backoff.ms", 50).start();
    let mut client = broker.client();
    let expiring = client.create_topic("expiring", 1, &[SMALL_SEGMENTS[0], ("retention.bytes", "1000000")]);
    let compacted = client.create_topic("compacted", 1, &SMALL_SEGMENTS);
    for _ in 0..10 {
        client.append(&expiring, 0, large());
        client.append(&compacted, 0, batch_of([keyed("key", vec![0; 500_000])]));
    }
    volume.fill(6 * MIB);
    wait_until("retention to run early", || client.offset(&expiring, 0, EARLIEST) > 0);
    client.edit_configs((TOPIC, "compacted"), &[(SET, "cleanup.policy", "compact")]);
    wait_until("compaction", || client.read_all(&compacted, 0).len() == 3);
    volume.fill(6 * MIB);
    wait_until("a refusal", || client.produce(&expiring, 0, batch(&["small"])).error_code != 0);
    volume.unfill();
    await_room(&broker, &expiring);
}

#[test]
fn new_partitions_avoid_a_full_volume_and_the_reserve_can_be_set() {
    let (small, large) = (Volume::tmpfs(20), Volume::tmpfs(40));
    let log_dirs = format!("{},{}", small.data_dir().display(), large.data_dir().display());
    let broker = Broker::setup().set("log.dirs", log_dirs).set("log.dir.reserved.bytes", 30 * MIB).start();
    let topic = broker.client().create_topic("t", 4, &[]);
    (0..4).for_each(|partition| _ = broker.client().append(&topic, partition, batch(&["fits"])));
}

#[test]
fn a_log_waits_out_a_lack_of_descriptors() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("flush.messages", "1"), ("internal.segment.bytes", "100")]);
    client.append(&topic, 0, batch(&["before"]));
    let pid = Pid::from_raw(broker.pid() as i32);
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let usual = prlimit(pid, Resource::Nofile, Rlimit { current: Some(3), maximum }).unwrap();
    let sent = client.send(&requests::produce(&topic, [(0, batch(&["needs a new file"]))]), PRODUCE_VERSION);
    assert!(client.stays_silent(std::time::Duration::from_millis(300)));
    prlimit(pid, Resource::Nofile, usual).unwrap();
    assert_eq!(client.receive(sent).responses[0].partition_responses[0].error_code, 0);
    broker.stop();
    broker.restart();
    assert_eq!(values(&broker.client().read_all(&topic, 0)), ["before", "needs a new file"]);
}
