//! The embedded broker leaves no process and no folder, however loadgen ends.

use std::fs;
use std::path::PathBuf;

use millrace_tests::{Signal, wait_until};

use crate::run::{Loadgen, signal};

fn folder_named_in(stderr: &str) -> PathBuf {
    stderr.split_once("temporary data in \"").unwrap().1.split_once('"').unwrap().0.into()
}

#[test]
fn it_serves_a_producer_test_and_a_consumer_test() {
    for flags in ["--num-records 200 --end-to-end", "consume --num-records 200"] {
        let ended = Loadgen::start(&format!("{flags} --embedded --override num.shards=1")).wait().succeeded();
        assert_eq!(ended.json["records"], 200);
        assert!(ended.json["embedded_broker"]["peak_rss_bytes"].as_u64() > Some(0));
        assert!(!folder_named_in(&ended.stderr).exists());
    }
}

#[test]
fn its_refusal_to_start_is_passed_on() {
    let ended = Loadgen::start("--num-records 1 --embedded --override num.partitions=many").wait();
    ended.failed_with("the embedded broker did not start").failed_with("num.partitions");
}

#[test]
fn it_is_cleaned_up_after_any_signal() {
    for (sent, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let flags = "--num-records 100000000 --throughput 1000 --partitions 2 --reporting-interval 10";
        let mut loadgen = Loadgen::start(&format!("{flags} --embedded --override num.shards=1"));
        wait_until("a progress line", || loadgen.read("stdout").contains("records sent"));
        let folder = folder_named_in(&loadgen.read("stderr"));
        let is_broker_running = || {
            let processes = fs::read_dir("/proc").unwrap().flatten();
            let mut commands = processes.filter_map(|it| fs::read_to_string(it.path().join("cmdline")).ok());
            commands.any(|command| command.contains(folder.to_str().unwrap()))
        };
        assert!(folder.join("perf-0").exists() && is_broker_running());

        signal(loadgen.pid(), sent);
        let ended = loadgen.wait();
        assert_eq!((ended.code, ended.stdout.contains("99.9th")), (code, code.is_some()), "{ended:#?}");
        wait_until("the broker and its folder to go", || !is_broker_running() && !folder.exists());
    }
}
