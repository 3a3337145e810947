use super::*;
use crate::results::Baseline;
use crate::rig;

const START: &str = "title=T\nkind=start\nruns=1\nreport=first_produce_ms\n";
const PRODUCE: &str = "title=T\nkind=produce\nruns=1\nrecords=1000\nloadgen=\nreport=mib_per_s,ack_p99_ms\n";

fn parsed(text: &str) -> Vec<Workload> {
    parse::file("t", text.as_bytes()).unwrap()
}

#[test]
fn the_suites_own_files_load() {
    let folder = rig::repository().join("bench/workloads");
    let names = |only: &str| -> Vec<_> {
        Workload::load_all(&folder, &[only.to_owned()]).unwrap().into_iter().map(|it| it.name).collect()
    };
    assert_eq!(names("durable"), ["durable@1", "durable@100", "durable@1000"]);
    assert_eq!(names("durable@100"), ["durable@100"]);
    let error = Workload::load_all(&folder, &["durabel".to_owned()]).err().unwrap();
    assert!(error.to_string().contains("durable@100"), "{error}");
}

#[test]
fn each_system_gets_its_own_settings() {
    let workload = &parsed(&format!("{START}millrace.num.shards=2\nkafka.num.io.threads=4"))[0];
    assert_eq!(workload.settings_of("millrace"), [("num.shards".into(), "2".into())]);
    assert_eq!(workload.settings_of("kafka"), [("num.io.threads".into(), "4".into())]);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!("\u{feff}{PRODUCE}\n\nloadgen = --partitions=7 --throughput 50 --keys 3 \n");
    let workload = &parsed(&text.replace('\n', "\r\n"))[0];
    assert_eq!((&workload.title[..], workload.load.partitions, workload.load.rate), ("T", 7, Some(50.0)));
    assert_eq!(workload.load.flags, ["--keys", "3"]);
}

#[test]
fn each_point_of_a_sweep_has_its_own_values() {
    let sweep = "sweep=1, 10\nsweep.label=partitions\nloadgen=--partitions {}\nrecords@1=5\n";
    let points = parsed(&format!("{PRODUCE}{sweep}"));
    let seen: Vec<_> = points.iter().map(|it| (&it.name[..], it.load.partitions, it.load.records)).collect();
    assert_eq!(seen, [("t@1", 1, 5), ("t@10", 10, 1000)]);
}

#[test]
fn targets_follow_the_order_of_the_report() {
    let targets =
        "bare=true\ntarget.ack_p99_ms.ack_p50_ms=1/4\ntarget.mib_per_s.bare=0.8\ntarget.mib_per_s=2";
    let targets = parsed(&format!("{PRODUCE}{targets}")).remove(0).targets;
    let seen: Vec<_> = targets.into_iter().map(|it| (it.ratio, it.against)).collect();
    assert_eq!(
        seen,
        [(2.0, Baseline::Kafka), (0.8, Baseline::Bare), (0.25, Baseline::Own("ack_p50_ms".into()))]
    );
}

#[test]
fn an_offer_is_a_share_of_the_peak_for_a_scaled_time() {
    let mut workload = parsed(&format!("{PRODUCE}load.percent=25\nduration.ms=4000")).remove(0);
    workload.resize(None, 50);
    let load = workload.offered(Some(1000.0)).load;
    assert_eq!((workload.load.records, load.rate, load.records), (500, Some(250.0), 500));
    assert_eq!(
        [10, 50].map(|percent| load.shortened(percent, Duration::from_millis(400)).records),
        [50, 100]
    );
}

#[test]
fn mistakes_are_named() {
    for (file, lines, named) in [
        (START, "recods=1", "recods"),
        (START, "runs=0", "runs"),
        (START, "kind=produce", "records"),
        (START, "report=records_per_s", "records_per_s"),
        (START, "brokers=3", "brokers"),
        (PRODUCE, "brokers=2", "one of 1, 3"),
        (PRODUCE, "quick=yes", "quick"),
        (PRODUCE, "loadgen=--partitions", "--partitions"),
        (PRODUCE, "load.percent=50", "duration.ms"),
        (PRODUCE, "target.mib_per_s=1/0", "target.mib_per_s"),
        (PRODUCE, "target.records_per_s=2", "report must name"),
        (PRODUCE, "target.mib_per_s.bare=1", "bare=true"),
        (PRODUCE, "records@5=1", "records@5"),
        (PRODUCE, "sweep=1,2", "sweep.label"),
        (PRODUCE, "sweep=1,../2\nsweep.label=x", "../2"),
        (PRODUCE, "sweep=1,1\nsweep.label=x", "twice"),
        (PRODUCE, "sweep=1,2\nsweep.label=x\nrecords@3=1", "records@3"),
    ] {
        let error = parse::file("t", format!("{file}{lines}").as_bytes()).err().expect(lines);
        assert!(format!("{error:#}").contains(named), "{lines}: {error:#}");
    }
}
