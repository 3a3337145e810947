//! Compacted topics, as a client sees them.

use std::collections::BTreeMap;
use std::fs;

use millrace_tests::records::{Record, batch_of, keyed, offsets};
use millrace_tests::requests::{EARLIEST, LATEST};
use millrace_tests::{Broker, Client, Setup, Topic, now_ms, seeded_rng, wait_until};
use millrace_wire::batch::{self, Records};

/// Every record soon becomes compactable, also in a quiet topic.
const EAGER: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")];

fn setup() -> Setup {
    Broker::setup().set("log.cleaner.backoff.ms", 20)
}

fn eager_topic(client: &mut Client, name: &str, more: &[(&str, &str)]) -> Topic {
    client.create_topic(name, 1, &[&EAGER[..], more].concat())
}

fn pairs(pairs: &[(&str, &str)]) -> bytes::Bytes {
    batch_of(pairs.iter().map(|(key, value)| keyed(key, value)))
}

#[test]
fn the_latest_values_keep_their_offsets_and_tombstones_go_when_the_setting_says() {
    let mut broker = setup().start();
    let mut client = broker.client();
    let topic = eager_topic(&mut client, "t", &[]);
    client.append(&topic, 0, pairs(&[("a", "1"), ("b", "1"), ("c", "1")]));
    client.append(&topic, 0, batch_of([keyed("a", "2"), Record { value: None, ..keyed("b", "") }]));
    wait_until("compaction", || offsets(&client.read_all(&topic, 0)) == [2, 3, 4]);

    let brief = eager_topic(&mut client, "brief", &[("delete.retention.ms", "50")]);
    client.append(&brief, 0, batch_of([keyed("a", "1"), Record { value: None, ..keyed("a", "") }]));
    wait_until("the tombstone to go", || client.read_all(&brief, 0).is_empty());

    broker.kill();
    broker.restart();
    let mut client = broker.client();
    assert_eq!(offsets(&client.read_all(&topic, 0)), [2, 3, 4]);
    assert_eq!((client.offset(&brief, 0, EARLIEST), client.offset(&brief, 0, LATEST)), (0, 2));
    assert_eq!(client.append(&brief, 0, pairs(&[("a", "3")])), 2);
}

#[test]
fn every_codec_is_compacted_and_kept() {
    let broker = setup().start();
    let mut client = broker.client();
    for (code, codec) in (1..).zip(["gzip", "snappy", "lz4", "zstd"]) {
        let topic = eager_topic(&mut client, codec, &[("compression.type", codec)]);
        client.append(&topic, 0, pairs(&[("a", "1"), ("a", "2")]));
        wait_until("compaction", || {
            let fetched = client.fetch(&topic, 0, 0).records.unwrap();
            let (header, batch) = batch::split_batches(&fetched).next().unwrap().unwrap();
            assert_eq!(header.attributes, code);
            Records::new(batch).unwrap().next_record().unwrap().unwrap().value == Some(b"2")
        });
    }
}

#[test]
fn both_policies_apply_together() {
    let broker = setup().set("log.retention.check.interval.ms", 20).start();
    let mut client = broker.client();
    let configs = [("cleanup.policy", "compact,delete"), EAGER[1], ("retention.ms", "3600000")];
    let topic = client.create_topic("t", 1, &configs);
    client.append(&topic, 0, batch_of([Record { timestamp: now_ms() - 7_200_000, ..keyed("old", "1") }]));
    wait_until("retention", || client.offset(&topic, 0, EARLIEST) == 1);
    client.append(&topic, 0, pairs(&[("a", "1"), ("a", "2")]));
    wait_until("compaction", || offsets(&client.read_all(&topic, 0)) == [2]);
}

#[test]
fn a_disabled_cleaner_leaves_the_records_until_it_is_enabled() {
    let mut broker = setup().set("log.cleaner.enable", false).start();
    let mut client = broker.client();
    let topic = eager_topic(&mut client, "t", &[]);
    client.append(&topic, 0, pairs(&[("a", "1"), ("a", "2")]));
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(offsets(&client.read_all(&topic, 0)), [0, 1]);
    broker.stop();
    broker.set("log.cleaner.enable", true);
    broker.restart();
    wait_until("compaction", || offsets(&broker.client().read_all(&topic, 0)) == [1]);
}

/// The map holds a tenth of the keys, so there are many passes to kill.
#[test]
fn kills_during_compaction_lose_no_latest_value() {
    const KEYS: u32 = 1000;
    let mut rng = seeded_rng();
    let mut broker = setup().set("log.cleaner.dedupe.buffer.size", 2 * 27 * KEYS / 10).start();
    let topic = eager_topic(&mut broker.client(), "t", &[("internal.segment.bytes", "50000")]);
    let folder = broker.data_dir().join("t-0");
    let is_rewriting = || {
        fs::read_dir(&folder)
            .unwrap()
            .flatten()
            .any(|entry| entry.path().extension().is_some_and(|it| it == "compacted"))
    };
    let (mut latest, mut kills_while_rewriting) = (BTreeMap::new(), 0);
    wait_until("three kills in the middle of a rewrite", || {
        let mut client = broker.client();
        for _ in 0..10 {
            let records: Vec<_> =
                (0..100).map(|_| keyed(rng.u32(..KEYS).to_string(), format!("{:40}", rng.u64(..)))).collect();
            let base_offset = client.append(&topic, 0, batch_of(records.clone()));
            latest.extend(
                records.into_iter().zip(base_offset..).map(|(it, offset)| (it.key, (offset, it.value))),
            );
        }
        let _ = (0..20_000).any(|_| is_rewriting());
        broker.kill();
        kills_while_rewriting += u32::from(is_rewriting());
        broker.restart();
        let found = broker.client().read_all(&topic, 0);
        assert!(found.is_sorted_by(|a, b| a.offset < b.offset));
        assert!(BTreeMap::from_iter(found.into_iter().map(|it| (it.key, (it.offset, it.value)))) == latest);
        kills_while_rewriting == 3
    });

    let mut expected: Vec<_> = latest.values().map(|(offset, _)| *offset).collect();
    expected.sort();
    wait_until("one record for each key", || offsets(&broker.client().read_all(&topic, 0)) == expected);
    broker.stop();
    assert!(!is_rewriting());
}
