//! The workloads of `millrace-bench`, tiny and without Kafka.

use std::fs;
use std::process::Command;

use millrace_tests::loadgen_path;
use serde_json::Value;

#[test]
fn a_run_prints_its_table_saves_json_and_deletes_its_data() {
    let (home, loadgen) = (tempfile::tempdir().unwrap(), loadgen_path());
    let mut bench = Command::new(loadgen.with_file_name("millrace-bench"));
    bench.args("run --system millrace --scale 1 --runs 1 --data-dir data --json json --bin-dir".split(' '));
    bench.arg(loadgen.parent().unwrap());
    // The others need an idle machine, or saturate it.
    for workload in ["16k-batches", "failover-million", "million", "one-record-batches", "start"] {
        bench.args(["--only", workload]);
    }
    let output = bench.current_dir(&home).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let table = String::from_utf8(output.stdout).unwrap();
    let json: Value = serde_json::from_slice(&fs::read(home.path().join("json")).unwrap()).unwrap();
    for workload in json["workloads"].as_object().unwrap().values() {
        assert!(table.contains(&format!("| {} |", workload["title"].as_str().unwrap())), "{table}");
    }
    let run = &json["workloads"]["one-record-batches"]["millrace"]["runs"][0];
    assert_eq!(run["loadgen"]["client"]["batches"], run["loadgen"]["records"]);
    assert!(run["records_per_broker_cpu_s"].as_f64() > Some(0.0));
    assert!(json["workloads"]["start"]["millrace"]["idle_resident_mib"]["median"].as_f64() > Some(1.0));
    assert_eq!(fs::read_dir(home.path().join("data")).unwrap().count(), 0);
}
