//! What loadgen makes of a broker that refuses, stalls, restarts or repeats records.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use millrace_tests::records::{self, Record};
use millrace_tests::{Broker, Signal, wait_until};

use crate::run::{Loadgen, end_offset, run, signal, start};

#[test]
fn a_refused_record_fails_the_run() {
    let broker = Broker::start();
    broker.client().create_topic("perf", 1, &[("max.message.bytes", "500")]);
    let ended = run(&broker, "--num-records 5").failed_with("MESSAGE_TOO_LARGE");
    assert_eq!([&ended.json["records"], &ended.json["failed_records"]], [0, 5]);
    let ended = run(&broker, "--num-records 5 --record-size 2000000").failed_with("max.request.size");
    assert_eq!([&ended.json["failed_records"], &ended.json["unsent_records"]], [1, 4]);
}

#[test]
fn a_broker_that_stays_away_fails_the_run() {
    let mut broker = Broker::start();
    broker.client().create_topic("perf", 1, &[]);
    let timeouts = "request.timeout.ms=3000 delivery.timeout.ms=6000 max.block.ms=4000 buffer.memory=50000";
    let mut loadgen =
        start(&broker, &format!("--num-records 100000000 --throughput 500 --producer-props {timeouts}"));
    wait_until("a record", || end_offset(&broker) > 0);
    broker.kill();
    loadgen.wait().failed_with("records failed");
}

#[test]
fn the_end_to_end_check_finds_a_repeated_record() {
    let broker = Broker::start();
    let mut client = broker.client();
    let topic = client.create_topic("perf", 1, &[]);
    // The check ends after the progress lines, so a full standard output holds it open.
    let (mut output, mut full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 1024]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let flags = "--num-records 20 --throughput 1000 --reporting-interval 1 --end-to-end --bootstrap-server";
    let mut loadgen = Loadgen::start_with(&format!("{flags} {}", broker.address()), |command| {
        command.stdout(OwnedFd::from(full));
    });
    wait_until("all records", || end_offset(&broker) == 20);
    let headers = client.read_all(&topic, 0).remove(7).headers;
    let stranger = records::record("from another program");
    client.append(&topic, 0, records::batch_of([Record { headers, ..records::record("again") }, stranger]));
    io::copy(&mut output, &mut io::sink()).unwrap();
    loadgen.wait().failed_with("0 records are missing, 1 came twice and 0 out of order");
}

#[test]
fn a_stall_shows_in_the_latency_from_the_schedule() {
    let broker = Broker::start();
    broker.client().create_topic("perf", 1, &[]);
    let mut loadgen =
        start(&broker, "--num-records 100000000 --throughput 1000 --producer-props buffer.memory=16384");
    wait_until("a record", || end_offset(&broker) > 0);
    signal(broker.pid(), Signal::STOP);
    thread::sleep(Duration::from_secs(1));
    signal(broker.pid(), Signal::CONT);
    let caught_up = end_offset(&broker) + 1000;
    wait_until("the records that came due", || end_offset(&broker) > caught_up);
    signal(loadgen.pid(), Signal::INT);

    // The buffer holds 16 records. Nearly a thousand more waited outside it, for half a second on average.
    let json = loadgen.wait().json;
    let total_s = |kind: &str| {
        let [count, mean_us] =
            ["count", "mean"].map(|field| json["latency_us"][kind][field].as_f64().unwrap());
        count * mean_us / 1e6
    };
    assert!(total_s("scheduled") - total_s("send") > 300.0, "{json:#}");
}

#[test]
fn no_record_is_lost_or_doubled_when_the_broker_is_killed_and_restarted() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("perf", 1, &[]);
    let mut loadgen = start(&broker, "--num-records 6000 --throughput 2000 --payload-monotonic --end-to-end");
    wait_until("a record", || end_offset(&broker) > 0);
    broker.restart_on_same_port();
    assert_eq!(loadgen.wait().succeeded().json["end_to_end"]["received"], 6000);
    let stored = records::values(&broker.client().read_all(&topic, 0));
    assert!(stored.into_iter().eq((0..6000).map(|number| number.to_string())));
}
