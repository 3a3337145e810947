//! The workloads of `millrace-bench`, tiny and without Kafka.

use std::fs;
use std::process::{Command, Output};

use kafka_protocol::messages::MetadataRequest;
use millrace_tests::{Broker, loadgen_path};
use serde_json::Value;
use tempfile::TempDir;

const PRODUCE: &str = "title=Small\nkind=produce\nruns=1\nrecords=1000\nloadgen=--partitions 2\n\
                       report=records_per_s,ack_p99_ms,peak_resident_mib\n";

struct Bench(TempDir);

impl Bench {
    /// With a folder `own` of these workloads.
    fn with(workloads: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("own")).unwrap();
        for (name, text) in workloads {
            fs::write(home.path().join(format!("own/{name}.properties")), text).unwrap();
        }
        Self(home)
    }

    fn run(&self, flags: &str) -> Output {
        let loadgen = loadgen_path();
        let mut bench = Command::new(loadgen.with_file_name("millrace-bench"));
        bench.args("run --system millrace --scale 1 --data-dir data --json json --bin-dir".split(' '));
        bench.arg(loadgen.parent().unwrap()).args(flags.split(' '));
        let output = bench.current_dir(&self.0).output().unwrap();
        assert_eq!(fs::read_dir(self.0.path().join("data")).map_or(0, Iterator::count), 0);
        output
    }

    /// Returns the table.
    fn succeed(&self, flags: &str) -> String {
        let output = self.run(flags);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn fail(&self, flags: &str, message: &str) {
        let output = self.run(flags);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(message), "{said}");
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    fn workloads(&self) -> Value {
        assert_eq!(self.read("json"), self.read("out/results.json"));
        serde_json::from_str::<Value>(&self.read("json")).unwrap()["workloads"].take()
    }
}

/// Runs some of the suite's workloads, each of which must give all that it reports.
fn measure(names: &str) -> (Bench, Value) {
    let bench = Bench::with(&[]);
    let table = bench.succeed(&format!("--runs 1 --out out --only {}", names.replace(' ', " --only ")));
    let workloads = bench.workloads();
    for name in names.split(' ') {
        assert!(table.contains(&format!("| {}", workloads[name]["title"].as_str().unwrap())), "{table}");
        for key in workloads[name]["reported"].as_array().unwrap() {
            assert!(workloads[name]["millrace"][key.as_str().unwrap()]["median"].is_f64(), "{name}: {key}");
        }
    }
    (bench, workloads)
}

#[test]
fn loads_are_measured_beside_the_bare_loop() {
    let (_, workloads) = measure("one-record-batches durable@1 compression@lz4 peak-consume ladder@1000");
    let run = &workloads["one-record-batches"]["millrace"]["runs"][0];
    assert_eq!(run["loadgen"]["client"]["batches"], run["loadgen"]["records"]);
    assert!(run["records_per_broker_cpu_s"].as_f64() > Some(0.0));
    for name in ["one-record-batches", "peak-consume"] {
        assert!(workloads[name]["bare"]["mib_per_s"]["median"].as_f64() > Some(0.0), "{name}");
    }
    let compressed = &workloads["compression@lz4"]["millrace"]["runs"][0]["loadgen"];
    assert!(
        compressed["client"]["batch_bytes"].as_u64().unwrap() * 2 < compressed["bytes"].as_u64().unwrap()
    );
}

#[test]
fn loads_are_measured_over_tls() {
    let (_, workloads) = measure("tls-produce tls-consume");
    for name in ["tls-produce", "tls-consume"] {
        assert_eq!(workloads[name]["millrace"]["runs"][0]["loadgen"]["security_protocol"], "SSL", "{name}");
    }
}

#[test]
fn latency_is_measured_at_a_share_of_the_peak_and_beside_other_work() {
    let (bench, workloads) = measure("latency@50 cold-drain retention");
    let run = &workloads["latency@50"]["millrace"]["runs"][0];
    assert_eq!(run["offered_records_per_s"], run["loadgen"]["target_records_per_s"]);
    assert!(bench.read(&format!("out/{}", run["histograms"].as_str().unwrap())).contains("Tag=end_to_end,"));
    assert!(bench.read("out/README.md").contains("linger.ms=0"));
}

#[test]
fn brokers_are_started_killed_and_left_idle() {
    let (_, workloads) = measure("start million recovery");
    assert!(workloads["start"]["millrace"]["idle_resident_mib"]["median"].as_f64() > Some(1.0));

    // The suite's own need an idle machine, or saturate it.
    let trio = "title=T\nruns=2\nloadgen=--partitions 3 --throughput 100 --end-to-end\n";
    let crash = "kind=failover\nrecords=30000\nkill.after.ms=0\nspinners.per.cpu=0\nreport=longest_wait_ms";
    let idle = "kind=idle-cluster\nreport=idle_resident_mib\nmillrace.broker.session.timeout.ms=60000";
    let bench = Bench::with(&[("crash", &format!("{trio}{crash}")), ("idle", &format!("{trio}{idle}"))]);
    bench.succeed("--workloads own --out out");
    for name in ["crash", "idle"] {
        assert_eq!(bench.workloads()[name]["millrace"]["runs"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_failed_workload_spares_the_others_and_can_run_again_alone() {
    let bench = Bench::with(&[("a", &format!("{PRODUCE}topic.no.such.key=1")), ("b", PRODUCE)]);
    bench.fail("--workloads own --out out", "these workloads failed: a");
    let before = bench.workloads();
    assert!(before["a"]["error"].as_str().unwrap().contains("no.such.key"), "{before}");
    assert!(before["b"]["millrace"].is_object());

    fs::write(bench.0.path().join("own/a.properties"), PRODUCE).unwrap();
    bench.succeed("--workloads own --update out --only a");
    let after = bench.workloads();
    assert!(after["a"]["error"].is_null() && after["a"]["arguments"] != after["b"]["arguments"]);
    assert_eq!(after["b"]["arguments"], before["b"]["arguments"]);
    assert!(bench.read("out/histograms/b.millrace.1.hdr").contains("Tag=send,"));

    let foreign = bench.read("json").replace("\"broker_cpus\": [", "\"broker_cpus\": [4096,");
    fs::write(bench.0.path().join("out/results.json"), foreign).unwrap();
    bench.fail("--workloads own --update out --only a", "other hardware");
    fs::write(bench.0.path().join("README.md"), "Mine").unwrap();
    bench.fail("--workloads own --out .", "README.md");
    assert_eq!(bench.read("README.md"), "Mine");
}

#[test]
fn a_load_that_does_not_end_fails_its_workload() {
    let endless = PRODUCE.replace("--partitions 2", "--partitions 2 --throughput 0.001");
    let bench = Bench::with(&[("slow", &format!("{endless}fresh=true"))]);
    bench.fail("--workloads own --out out --load-timeout 1", "has not ended after 1s");
}

#[test]
fn an_existing_cluster_keeps_its_topics_and_gets_no_new_ones() {
    let broker = Broker::start();
    broker.client().create_topic("perf", 1, &[]);
    let trio = format!("{PRODUCE}brokers=3");
    let start = "title=S\nkind=start\nruns=1\nreport=first_produce_ms";
    let bench = Bench::with(&[("one", PRODUCE), ("trio", &trio), ("start", start)]);
    bench.succeed(&format!("--workloads own --out out --millrace-bootstrap {}", broker.address()));

    let workloads = bench.workloads();
    let figures = &workloads["one"]["millrace"];
    assert!(figures["records_per_s"].is_object() && figures["peak_resident_mib"].is_null(), "{figures}");
    for (name, note) in [("one", "no figures for CPU"), ("trio", "too few"), ("start", "of its own")] {
        assert!(workloads[name]["notes"].to_string().contains(note), "{workloads}");
    }
    let topics = broker.client().call(&MetadataRequest::default().with_topics(None), 12).topics;
    assert_eq!(
        topics.iter().map(|topic| topic.name.as_ref().unwrap().as_str()).collect::<Vec<_>>(),
        ["perf"]
    );
}
