use std::fs;

use serde_json::Value;

use crate::bench;

fn figures(flags: &str) -> Value {
    let home = tempfile::tempdir().unwrap();
    let printed = bench(home.path(), &format!("bare {flags} --data-dir data --hdr hdr")).unwrap();
    assert_eq!(fs::read_dir(home.path().join("data")).unwrap().count(), 0, "{flags}");
    assert!(fs::read_to_string(home.path().join("hdr")).unwrap().contains("Tag=send,"), "{flags}");
    serde_json::from_str(&printed).unwrap()
}

#[test]
fn the_loops_move_every_byte_whatever_the_shape() {
    for mode in ["produce", "produce --sync", "consume"] {
        for shape in [
            "--batch-records 1 --request-batches 7.3 --files 3",
            "--batch-records 500 --request-batches 2 --files 1",
            "--batch-records 10 --clients 3 --connections 40 --in-flight 1",
            "--batch-records 1000 --clients 4",
        ] {
            let figures = figures(&format!("{mode} --records 2000 {shape}"));
            assert_eq!(figures["bytes"], 2_000_000, "{mode} {shape}");
            assert_eq!(figures["latency_us"]["send"]["count"], 2000, "{mode} {shape}");
        }
    }
}

#[test]
fn a_paced_loop_is_never_early() {
    let figures = figures("produce --records 201 --batch-records 1 --records-per-s 2000");
    assert!(figures["elapsed_s"].as_f64().unwrap() >= 0.1, "{figures}");
    assert_eq!(figures["latency_us"]["scheduled"]["count"], 201);
}

#[test]
fn a_load_that_cannot_run_is_refused_by_name() {
    let home = tempfile::tempdir().unwrap();
    for (flags, cause) in [
        ("produce --files 0", "--files must be at least 1"),
        ("produce --record-bytes NaN", "--record-bytes must be at least 1"),
        ("produce --batch-records 1e9", "over 128 MiB"),
        ("produce --server-cpus 99999", "CPU 99999"),
        ("consume --sync", "--sync is for produce"),
    ] {
        let error = bench(home.path(), &format!("bare {flags} --data-dir .")).unwrap_err();
        assert!(error.contains(cause), "{flags}: {error}");
    }
}
