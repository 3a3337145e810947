//! The table and the JSON file.

use std::env;
use std::process::Command;

use serde_json::{Map, Value, json};

use crate::broker::System;
use crate::measure::{Measure, RATE, Run, Spread};
use crate::procfs;
use crate::rig::{self, Rig};
use crate::workload::Workload;

type Results<'a> = [(&'a Workload, Vec<Run>)];

pub fn markdown(systems: &[System], results: &Results) -> String {
    let mut header = vec!["workload", "measure"];
    header.extend(systems.iter().map(|system| system.name()));
    header.extend((systems.len() > 1).then_some("Millrace / Kafka"));
    let mut text = format!("| {} |\n|{}\n", header.join(" | "), "---|".repeat(header.len()));
    for (workload, runs) in results {
        for &measure in &workload.reported {
            let mut cells = vec![workload.title.clone(), measure.label.to_owned()];
            cells.extend(systems.iter().map(|&system| cell(runs, system, measure)));
            cells.extend(ratio(runs, measure));
            cells.resize(header.len(), String::new());
            text += &format!("| {} |\n", cells.join(" | "));
        }
    }
    text += "\nEach figure is the median of its runs, with their range in brackets.\n";
    if text.contains('†') {
        text += "† loadgen was the bottleneck in at least one run.\n";
    }
    text
}

fn cell(runs: &[Run], system: System, measure: Measure) -> String {
    let Some(Spread { median, min, max }) = Spread::of(runs, system, measure) else { return String::new() };
    let mut text = grouped(median);
    if min < max {
        text += &format!(" ({} to {})", grouped(min), grouped(max));
    }
    if measure == RATE && runs.iter().any(|run| run.system == system && run.was_limited_by_loadgen()) {
        text += " †";
    }
    text
}

/// Written as a fraction where less is better and Millrace needs less.
fn ratio(runs: &[Run], measure: Measure) -> Option<String> {
    let median = |system| Some(Spread::of(runs, system, measure)?.median);
    let ratio = median(System::Millrace)? / median(System::Kafka)?;
    let is_fraction = !measure.more_is_better && ratio < 1.0;
    Some(if is_fraction { format!("1/{:.1}", 1.0 / ratio) } else { format!("{ratio:.2}x") })
}

fn grouped(value: f64) -> String {
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

pub fn json(rig: &Rig, results: &Results) -> Value {
    let mut git = Command::new("git");
    git.args(["describe", "--always", "--dirty"]).current_dir(rig::repository());
    let workload = |(workload, runs): &(&Workload, Vec<Run>)| {
        let mut entry = json!({ "title": workload.title });
        for &system in &rig.systems {
            entry[system.key()] = system_json(runs, system);
        }
        (workload.name.clone(), entry)
    };
    json!({
        "arguments": env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect::<Vec<_>>(),
        "commit": rig::output_of(&mut git).ok(),
        "machine": {
            "cpu": procfs::value("cpuinfo", "model name").ok(),
            "memory": procfs::value("meminfo", "MemTotal").ok(),
            "kernel": procfs::read("sys/kernel/osrelease").ok().as_deref().map(str::trim),
            "broker_cpus": rig.broker_cpus,
            "loadgen_cpus": rig.loadgen_cpus,
        },
        "workloads": results.iter().map(workload).collect::<Map<_, _>>(),
    })
}

fn system_json(runs: &[Run], system: System) -> Value {
    let mut entry = json!({});
    let mut listed = Vec::new();
    for run in runs.iter().filter(|run| run.system == system) {
        let mut values = json!({});
        for &(measure, value) in &run.values {
            values[measure.key] = value.into();
            entry[measure.key] = Spread::of(runs, system, measure)
                .map(|Spread { median, min, max }| json!({ "median": median, "min": min, "max": max }))
                .into();
        }
        values["loadgen"] = run.loadgen.clone();
        listed.push(values);
    }
    entry["runs"] = listed.into();
    entry
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::PEAK_MEMORY;

    #[test]
    fn cells_hold_the_median_the_range_and_the_ratio() {
        let run = |(system, value): (System, f64)| Run {
            system,
            values: vec![(RATE, value), (PEAK_MEMORY, 1e6 / value)],
            loadgen: json!({ "client": { "bottleneck": value > 1e6 } }),
        };
        let millrace = [1_234_567.0, 900.0, 4_000.0].map(|value| (System::Millrace, value));
        let kafka = [1_000.0, 3_000.0].map(|value| (System::Kafka, value));
        let runs: Vec<_> = millrace.into_iter().chain(kafka).map(run).collect();
        assert_eq!(cell(&runs, System::Millrace, RATE), "4,000 (900 to 1,234,567) †");
        assert_eq!(cell(&runs, System::Kafka, RATE), "2,000 (1,000 to 3,000)");
        assert_eq!([ratio(&runs, RATE).unwrap(), ratio(&runs, PEAK_MEMORY).unwrap()], ["2.00x", "1/2.7"]);
    }
}
