use std::fs;

use serde_json::json;

use crate::bench;

/// In the form that the first release saves.
fn released_results(rate: f64) -> String {
    let system = |rate: f64| {
        let run = |rate| json!({ "records_per_s": rate, "loadgen": { "client": { "bottleneck": true } } });
        json!({
            "records_per_s": { "median": rate, "min": rate - 1.0, "max": rate + 1.0 },
            "runs": [run(rate - 1.0), run(rate + 1.0)],
        })
    };
    let results = json!({
        "arguments": ["run", "--json", "my file"],
        "commit": null,
        "machine": { "cpu": null, "memory": "2097152 kB", "kernel": "7", "broker_cpus": [0], "loadgen_cpus": [0] },
        "workloads": {
            "both": { "title": "Both", "millrace": system(rate), "kafka": system(100.0) },
            "failover": { "title": "Failover", "millrace": system(5.0), "kafka": { "runs": [] } },
        },
    });
    format!("\u{feff}{results:#}\n").replace('\n', "\r\n")
}

#[test]
fn released_results_can_be_compared_and_reported() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("new")).unwrap();
    fs::write(home.path().join("old.json"), released_results(200.0)).unwrap();
    fs::write(home.path().join("new/results.json"), released_results(300.0)).unwrap();
    let changes = bench(home.path(), "compare old.json new").unwrap();
    assert!(
        changes.contains("| +50.0% **better** | none | 2.00x | 3.00x | +50.0% **better** |"),
        "{changes}"
    );

    bench(home.path(), "report new").unwrap();
    let page = fs::read_to_string(home.path().join("new/README.md")).unwrap();
    for part in
        ["`millrace-bench run --json 'my file'`", "2.0 GiB", "| Both | records/s | 300 † | 100 † | 3.00x |"]
    {
        assert!(page.contains(part), "{page}");
    }
}

#[test]
fn a_wrong_file_is_named_with_its_fault() {
    let home = tempfile::tempdir().unwrap();
    let odd = r#"{"workloads": {"a": {"millrace": {"records_per_s": "many"}}}}"#;
    for (name, content) in [("page", "# Results"), ("loadgen", r#"{"mode": "produce"}"#), ("odd", odd)] {
        fs::write(home.path().join(name), content).unwrap();
    }
    fs::write(home.path().join("good"), released_results(1.0)).unwrap();
    for (arguments, cause) in [
        ("compare good absent", r#"cannot read "absent""#),
        ("compare . good", r#"cannot read "./results.json""#),
        ("compare page good", r#""page" is not JSON"#),
        ("compare good loadgen", r#""loadgen" is not the results of `millrace-bench run`"#),
        ("compare good odd", r#""odd" is not the results of `millrace-bench run`: invalid type"#),
        ("report good", "name the folder"),
    ] {
        let error = bench(home.path(), arguments).unwrap_err();
        assert!(error.contains(cause), "{arguments}: {error}");
    }
}
