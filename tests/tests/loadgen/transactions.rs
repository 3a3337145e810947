//! Transactions of the producer test, checked against what the broker stored.

use std::collections::BTreeMap;
use std::fs;

use millrace_tests::{Broker, Signal, wait_until};
use millrace_wire::batch::{BatchHeader, Marker, split_batches};

use crate::run::{run, signal, start};

fn broker() -> Broker {
    Broker::setup().set("transaction.state.log.num.partitions", 2).start()
}

/// For each producer id, the sizes of its ended transactions in the first partition. An aborted one's is negative.
fn transactions(broker: &Broker) -> Vec<Vec<i32>> {
    let bytes = broker.segments("perf", 0).first().map(|path| fs::read(path).unwrap()).unwrap_or_default();
    let mut producers = BTreeMap::<i64, (i32, Vec<i32>)>::new();
    for (header, batch) in split_batches(&bytes).map_while(Result::ok) {
        assert!(header.has(BatchHeader::TRANSACTIONAL));
        let (open, ended) = producers.entry(header.producer_id).or_default();
        match Marker::parse(batch) {
            Some(marker) => ended.push(std::mem::take(open) * if marker.commits { 1 } else { -1 }),
            None => *open += header.record_count,
        }
    }
    producers.into_values().map(|(_, ended)| ended).collect()
}

#[test]
fn each_producer_commits_every_so_many_records() {
    let broker = broker();
    let flags = "--num-records 50 --partitions 1 --producers 2 --transactional-id a --transaction-records 10 \
                 --warmup-records 20 --end-to-end --command-property isolation.level=read_committed --hdr hdr";
    let mut loadgen = start(&broker, flags);
    let ended = loadgen.wait().succeeded();
    assert!(!ended.stderr.contains("warning: ignoring"), "{}", ended.stderr);
    let json = ended.json;
    assert_eq!([&json["transactions"], &json["latency_us"]["commit"]["count"]], [6, 6]);
    assert_eq!([&json["steady_state"]["transactions"], &json["end_to_end"]["received"]], [4, 50]);
    assert!(loadgen.read("hdr").contains("Tag=commit,"));
    wait_until("the markers", || transactions(&broker) == [[10, 10, 5], [10, 10, 5]]);

    let flags = "consume --assign --num-records 50 --command-property isolation.level=read_committed";
    assert_eq!(run(&broker, flags).succeeded().json["records"], 50);
}

#[test]
fn a_duration_alone_or_the_property_turns_transactions_on() {
    let broker = broker();
    let flags = "--num-records 3 --partitions 1 --throughput 10 --transaction-duration-ms 1";
    let timed = run(&broker, flags).succeeded().json["transactions"].as_u64().unwrap();
    assert!((2..=3).contains(&timed), "{timed}");
    let json = run(&broker, "--num-records 3 --command-property transactional.id=a").succeeded().json;
    assert_eq!(json["transactions"], 1);
    let json = run(&broker, "--num-records 3").succeeded().json;
    assert!(json["transactions"] == 0 && json["latency_us"]["commit"].is_null());
}

#[test]
fn an_interrupted_run_commits_and_a_fenced_one_fails() {
    let broker = broker();
    let flags = "--num-records 1000000 --partitions 1 --throughput 200 --transactional-id a \
                 --transaction-records 1000000";
    let mut fenced = start(&broker, flags);
    wait_until("records", || !transactions(&broker).is_empty());
    let mut interrupted = start(&broker, &format!("{flags} --reporting-interval 10"));
    fenced.wait().failed_with("PRODUCER");
    wait_until("more records", || interrupted.read("stdout").contains("records sent"));
    signal(interrupted.pid(), Signal::INT);
    let records = interrupted.wait().json["records"].as_i64().unwrap() as i32;
    wait_until(
        "the markers",
        || matches!(transactions(&broker).concat()[..], [aborted, last] if aborted < 0 && last == records),
    );
}
