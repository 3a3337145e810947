//! Segments, retention and data folders.

use std::fs;
use std::io::Write;

use kafka_protocol::messages::DeleteTopicsRequest;
use millrace_tests::records::{batch, batch_of, decode, offsets, timed, values};
use millrace_tests::requests::{EARLIEST, LATEST};
use millrace_tests::{Broker, ErrorCode, Topic, now_ms, topic_name, wait_until};

const HOUR_MS: i64 = 3_600_000;

fn with_prompt_retention() -> Broker {
    Broker::setup().set("log.retention.check.interval.ms", 50).start()
}

/// Appends one record to each partition, which names it and `round`.
fn write_round(broker: &Broker, topic: &Topic, partitions: i32, round: i64) {
    let mut client = broker.client();
    for partition in 0..partitions {
        assert_eq!(client.append(topic, partition, batch(&[format!("{partition}/{round}")])), round);
    }
}

fn assert_rounds(broker: &Broker, topic: &Topic, partitions: i32, rounds: i64) {
    let mut client = broker.client();
    for partition in 0..partitions {
        let expected: Vec<_> = (0..rounds).map(|round| format!("{partition}/{round}")).collect();
        assert_eq!(values(&client.read_all(topic, partition)), expected);
    }
}

#[test]
fn segments_roll_by_size_and_hold_batches_back_to_back() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("segment.bytes", "1048576")]);
    for _ in 0..7 {
        client.append(&topic, 0, batch(&[vec![0; 150_000], vec![1; 150_000]]));
    }
    let segments = broker.segments("t", 0);
    assert_eq!(segments.len(), 3);
    for (segment, range) in segments.iter().zip([0..6, 6..12, 12..14]) {
        assert!(segment.ends_with(format!("{:020}.log", range.start)));
        assert_eq!(offsets(&decode(&Some(fs::read(segment).unwrap().into()))), Vec::from_iter(range));
    }
}

#[test]
fn segments_roll_and_expire_by_their_records_times() {
    let broker = with_prompt_retention();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("segment.ms", "3600000"), ("retention.ms", "-1")]);
    let expiring =
        client.create_topic("expiring", 1, &[("segment.ms", "3600000"), ("retention.ms", "10800000")]);
    for age_hours in [6, 4, 2, 0] {
        for topic in [&topic, &expiring] {
            client.append(topic, 0, batch_of([timed(now_ms() - age_hours * HOUR_MS)]));
        }
    }
    wait_until("two segments to expire", || client.offset(&expiring, 0, EARLIEST) == 2);
    wait_until("their files to go", || broker.segments("expiring", 0).len() == 2);
    assert_eq!(client.fetch(&expiring, 0, 1).error_code, ErrorCode::OffsetOutOfRange.code());
    assert_eq!(offsets(&client.read_all(&expiring, 0)), [2, 3]);
    assert_eq!(broker.segments("t", 0).len(), 4);
}

#[test]
fn a_log_that_expired_whole_keeps_its_offsets() {
    let mut broker = with_prompt_retention();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("retention.ms", "3600000")]);
    client.append(&topic, 0, batch_of([1, 2, 3].map(timed)));
    wait_until("the log to expire", || client.offset(&topic, 0, EARLIEST) == 3);
    broker.restart();
    assert_eq!(broker.client().append(&topic, 0, batch(&["new"])), 3);
    assert_eq!(values(&broker.client().read_all(&topic, 0)), ["new"]);
}

#[test]
fn size_retention_keeps_at_least_its_bytes() {
    let broker = with_prompt_retention();
    let mut client = broker.client();
    let topic =
        client.create_topic("t", 1, &[("internal.segment.bytes", "1500"), ("retention.bytes", "2500")]);
    for _ in 0..10 {
        client.append(&topic, 0, batch(&[[0; 1000]]));
    }
    wait_until("old segments to go", || broker.segments("t", 0).len() == 3);
    assert_eq!(offsets(&client.read_all(&topic, 0)), [7, 8, 9]);
}

#[test]
fn records_that_left_the_page_cache_are_served() {
    // The usual temporary folder may be in memory.
    let on_disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut broker = Broker::setup().set("log.dirs", on_disk.path().display()).start();
    let topic = broker.client().create_topic("t", 1, &[("segment.bytes", "1048576")]);
    let written: Vec<_> = (0..40).map(|index| format!("{index}{}", "-".repeat(1 << (index % 20)))).collect();
    written.iter().for_each(|value| _ = broker.client().append(&topic, 0, batch(&[value])));
    broker.stop();
    broker.restart();
    for file in fs::read_dir(on_disk.path().join("t-0")).unwrap() {
        let file = fs::File::open(file.unwrap().path()).unwrap();
        rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }
    assert!(values(&broker.client().read_all(&topic, 0)) == written);
}

#[test]
fn a_restart_may_change_the_number_of_shards() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("t", 7, &[]);
    for (round, shards) in (0..).zip([3, 1, 5, 2]) {
        write_round(&broker, &topic, 7, round);
        if round % 2 == 0 {
            broker.stop();
        }
        broker.set("num.shards", shards);
        broker.restart();
        assert_rounds(&broker, &topic, 7, round + 1);
    }
}

#[test]
fn partitions_spread_over_log_dirs_and_are_found_again() {
    let mut broker = Broker::setup().set("log.dirs", "a,b with spaces").start();
    let topic = broker.client().create_topic("t", 6, &[]);
    write_round(&broker, &topic, 6, 0);
    let held =
        |broker: &Broker, dir| (0..6).filter(|p| broker.home().join(format!("{dir}/t-{p}")).is_dir()).count();
    assert_eq!([held(&broker, "a"), held(&broker, "b with spaces")], [3, 3]);

    broker.set("log.dirs", "a,new,b with spaces");
    broker.restart();
    write_round(&broker, &topic, 6, 1);
    assert_rounds(&broker, &topic, 6, 2);
    assert_eq!(held(&broker, "new"), 0);
    broker.client().create_topic("later", 1, &[]);
    assert!(broker.home().join("new/later-0").is_dir());
}

#[test]
fn a_topic_that_is_created_again_starts_empty() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let old = client.create_topic("t", 2, &[]);
    write_round(&broker, &old, 2, 0);
    client.call(&DeleteTopicsRequest::default().with_topic_names(vec![topic_name("t")]), 5);
    let new = client.create_topic("t", 1, &[]);
    assert_ne!(new.id, old.id);
    assert_eq!(client.offset(&new, 0, LATEST), 0);
    write_round(&broker, &new, 1, 0);
    broker.restart();
    assert_rounds(&broker, &new, 1, 1);
    assert!(!broker.data_dir().join("t-1").exists());
}

#[test]
fn a_torn_tail_is_cut_off_and_reported() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("t", 1, &[]);
    write_round(&broker, &topic, 1, 0);
    broker.kill();
    let mut segment = fs::OpenOptions::new().append(true).open(&broker.segments("t", 0)[0]).unwrap();
    segment.write_all(&batch(&[[0; 100]])[..90]).unwrap();
    broker.restart();
    write_round(&broker, &topic, 1, 1);
    assert_rounds(&broker, &topic, 1, 2);
    broker.wait_for_log("t-0/00000000000000000000.log");
}

#[test]
fn a_segment_that_lost_synced_records_takes_only_its_partition_offline() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("t", 2, &[]);
    (0..3).for_each(|round| write_round(&broker, &topic, 2, round));
    broker.stop();
    let segment = broker.segments("t", 1).remove(0);
    let shortened = fs::read(&segment).unwrap()[..100].to_vec();
    fs::write(&segment, &shortened).unwrap();
    broker.restart();
    let refused = broker.client().produce(&topic, 1, batch(&["reuses an offset"]));
    assert_eq!(refused.error_code, ErrorCode::KafkaStorageError.code());
    broker.wait_for_log("t-1/00000000000000000000.log");
    assert_eq!(fs::read(&segment).unwrap(), shortened);
    assert_rounds(&broker, &topic, 1, 3);
}

#[test]
fn a_start_finishes_a_deletion_and_spares_folders_with_like_names() {
    let mut broker = Broker::start();
    broker.stop();
    let interrupted = format!("t-0.{}-delete", "0f".repeat(16));
    let folders = [&interrupted, "do-not-delete", "t-0.to-delete"].map(|name| broker.data_dir().join(name));
    folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    broker.restart();
    assert_eq!(folders.map(|folder| folder.exists()), [false, true, true]);
}
