//! The consumer test, with a group and without.

use millrace_tests::{Broker, Signal, records, wait_until};

use crate::run::{Loadgen, file, run, signal, start};

const COLUMNS: &str = "data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, rebalance.time.ms, \
                       fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec";
const TIME: &str = "N-N-N N:N:N:N";
const FIGURES: &str = "N.dddd, N.dddd, N, N.dddd, N, N, N.dddd, N.dddd";
/// A slow machine must not pass for an empty topic.
const PATIENT: &str = "--timeout 120000";

fn broker_with_1024_records() -> Broker {
    let broker = Broker::setup().set("group.initial.rebalance.delay.ms", 0).start();
    run(&broker, "--num-records 1024 --record-size 1024 --partitions 4").succeeded();
    broker
}

#[test]
fn old_and_new_spellings_print_kafkas_lines() {
    let broker = broker_with_1024_records();
    let address = broker.address();
    let config = file(&broker, "config", &format!("bootstrap.servers={address}\r\n"));
    for flags in [
        format!("--topic perf --broker-list {address} --messages 1024 --threads 2"),
        format!("--bootstrap-server {address} --num-records 1024 --fetch-size 2000 --assign"),
        format!("--consumer.config {} --messages 1024 --include p.*", config.display()),
    ] {
        let ended = Loadgen::start(&format!("consume {flags} {PATIENT}")).wait().succeeded();
        assert_eq!(
            ended.shapes(),
            [format!("start.time, end.time, {COLUMNS}"), format!("{TIME}, {TIME}, {FIGURES}")]
        );
        let figures: Vec<_> = ended.stdout.lines().last().unwrap().split(", ").collect();
        assert_eq!((figures[2], figures[4]), ("1.0000", "1024"));
        assert_eq!([&ended.json["records"], &ended.json["bytes"]], [1024, 1 << 20]);
        assert_eq!(ended.json["rebalance_s"] == 0.0, flags.contains("--assign"));
    }
    let flags = "--show-detailed-stats --reporting-interval 1 --fetch-size 1";
    let mut shapes = run(&broker, &format!("consume --messages 1024 {flags} {PATIENT}")).succeeded().shapes();
    shapes.dedup();
    assert_eq!(shapes, [format!("time, threadId, {COLUMNS}"), format!("{TIME}, N, {FIGURES}")]);
}

#[test]
fn a_group_goes_on_where_its_last_member_stopped() {
    let broker = Broker::setup().set("group.initial.rebalance.delay.ms", 0).start();
    let topic = broker.client().create_topic("perf", 1, &[]);
    broker.client().append(&topic, 0, records::batch(&["1", "22", "4444", "88888888"]));
    let bytes_of_two = |flags: &str| {
        run(&broker, &format!("consume --messages 2 {flags} {PATIENT}")).succeeded().json["bytes"].clone()
    };
    assert_eq!(
        ["--group g", "--group h", "--command-property group.id=g", ""].map(bytes_of_two),
        [3, 3, 12, 3]
    );
}

#[test]
fn two_members_divide_the_partitions() {
    let broker = Broker::setup().set("group.initial.rebalance.delay.ms", 0).start();
    let mut client = broker.client();
    let topic = client.create_topic("perf", 2, &[]);
    let flags = format!(
        "consume --group g --messages 1000000 --show-detailed-stats --reporting-interval 1 {PATIENT}"
    );
    let members = [start(&broker, &flags), start(&broker, &flags)];
    let count = |member: &Loadgen| {
        let latest =
            member.read("stdout").lines().rev().find_map(|line| line.split(", ").nth(4)?.parse().ok());
        latest.unwrap_or(0)
    };
    let mut written = 0;
    wait_until("both members to read", || {
        for partition in 0..2 {
            client.append(&topic, partition, records::batch(&["x"]));
        }
        written += 2;
        members.iter().all(|member| count(member) > 0)
    });
    members.iter().for_each(|member| signal(member.pid(), Signal::INT));
    let read: u64 = members.map(|mut member| member.wait().json["records"].as_u64().unwrap()).iter().sum();
    assert!(read <= written, "{read} of {written}");
}

#[test]
fn too_few_records_or_no_topic_fail_the_run() {
    let broker = broker_with_1024_records();
    let ended =
        run(&broker, "consume --messages 1 --from-latest --timeout 200").failed_with("read only 0 of 1");
    assert!(ended.stdout.contains("WARNING: Exiting before consuming") && ended.json["timed_out"] == true);
    run(&broker, "consume --messages 1 --topic absent").failed_with("topic \"absent\" does not exist");
    run(&broker, "consume --messages 1 --include per").failed_with("no topic matches");
    run(&broker, "consume --messages 1 --include (").failed_with("not a regular expression");
}
