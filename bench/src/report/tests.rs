use hdrhistogram::Histogram;
use serde_json::json;

use super::compare::compare;
use super::targets::{Verdict, judge, losses};
use super::*;
use crate::bare::Outcome;
use crate::measure::{
    BYTE_RATE, BYTES_PER_BROKER_CPU, END_TO_END_P99, FALSE_FAILOVERS, OFFERED_RATE, PEAK_MEMORY, RATE,
};
use crate::results::System::{Bare, Kafka, Millrace};
use crate::results::{Baseline, Point, Run, SystemResult, Target, Tuning};

/// Each entry gives a system's values of one measure, run by run. All are reported.
fn workload(title: &str, entries: &[(System, Measure, &[f64])]) -> WorkloadResult {
    let mut workload = WorkloadResult { title: title.into(), kind: "produce".into(), ..Default::default() };
    for &(system, measure, values) in entries {
        let mut runs = workload.of(system).map(|it| it.runs.clone()).unwrap_or_default();
        runs.resize_with(values.len(), Run::default);
        for (run, &value) in runs.iter_mut().zip(values) {
            run.values.insert(measure.key.into(), value);
        }
        workload.set(system, SystemResult::of(runs));
        if !workload.reported.iter().any(|key| key == measure.key) {
            workload.reported.push(measure.key.into());
        }
    }
    workload
}

fn results<const N: usize>(workloads: [(&str, WorkloadResult); N]) -> Results {
    Results { workloads: workloads.map(|(name, it)| (name.to_owned(), it)).into(), ..Default::default() }
}

fn target(measure: Measure, ratio: f64, against: Baseline) -> Target {
    Target { measure: measure.key.into(), ratio, against }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
}

#[test]
fn the_printed_table_keeps_its_columns() {
    let mut both = workload(
        "Both",
        &[
            (Millrace, RATE, &[1_234_567.0, 900.0, 4_000.0]),
            (Millrace, PEAK_MEMORY, &[25.2, 25.2, 25.2]),
            (Kafka, RATE, &[1_000.0, 3_000.0]),
            (Kafka, PEAK_MEMORY, &[807.0, 807.0]),
            (Bare, RATE, &[9e6]),
        ],
    );
    both.millrace.as_mut().unwrap().runs[0].limited_by.push(Limit::Loadgen);
    let results = results([("a", both), ("b", workload("Alone", &[(Millrace, FALSE_FAILOVERS, &[0.0])]))]);
    let expected = "\
| workload | measure | Millrace | Kafka | Millrace / Kafka |
|---|---|---|---|---|
| Both | records/s | 4,000 (900 to 1,234,567) † | 2,000 (1,000 to 3,000) | 2.00x |
| Both | peak resident MiB | 25 | 807 | 1/32.0 |
| Alone | partitions upset before the kill | 0 |  |  |

Each figure is the median of its runs, with their range in brackets.
† loadgen was the bottleneck in at least one run.
";
    assert_eq!(table(&results, &[Millrace, Kafka]), expected);
    assert!(table(&results, &[Millrace]).starts_with("| workload | measure | Millrace |\n"));
}

#[test]
fn a_target_is_lowered_only_where_the_bare_loop_misses_it() {
    use Verdict::{Met, MetByBareLoop, Missed};
    // Kafka has 100 throughout.
    for (measure, ratio, millrace, bare, verdict) in [
        (RATE, 5.0, 500.0, None, Met),
        (RATE, 5.0, 499.0, None, Missed),
        (RATE, 5.0, 499.0, Some(500.0), Missed),
        (RATE, 5.0, 321.0, Some(400.0), MetByBareLoop),
        (RATE, 5.0, 319.0, Some(400.0), Missed),
        (RATE, 5.0, 500.0, Some(400.0), Met),
        (RATE, 5.0, 99.0, Some(110.0), Missed),
        (RATE, 1.0, 99.0, Some(50.0), Missed),
        (END_TO_END_P99, 0.2, 20.0, None, Met),
        (END_TO_END_P99, 0.2, 21.0, Some(19.0), Missed),
        (END_TO_END_P99, 0.2, 49.0, Some(40.0), MetByBareLoop),
        (END_TO_END_P99, 0.2, 51.0, Some(40.0), Missed),
        (END_TO_END_P99, 0.2, 101.0, Some(200.0), Missed),
    ] {
        let bare = Vec::from_iter(bare);
        let it = workload(
            "",
            &[(Millrace, measure, &[millrace]), (Kafka, measure, &[100.0]), (Bare, measure, &bare)],
        );
        let judged = judge(&it, &target(measure, ratio, Baseline::Kafka)).unwrap();
        assert_eq!((judged.verdict, judged.measured), (verdict, millrace / 100.0), "{ratio} with {bare:?}");
    }
}

#[test]
fn other_baselines_are_never_lowered_and_a_lacking_one_gives_no_verdict() {
    let it =
        workload("", &[(Millrace, RATE, &[70.0]), (Millrace, BYTE_RATE, &[30.0]), (Bare, RATE, &[100.0])]);
    let verdict = |ratio, against| judge(&it, &target(RATE, ratio, against)).map(|it| it.verdict);
    assert_eq!(verdict(0.7, Baseline::Bare), Some(Verdict::Met));
    assert_eq!(verdict(0.8, Baseline::Bare), Some(Verdict::Missed));
    assert_eq!(verdict(2.0, Baseline::Own(BYTE_RATE.key.into())), Some(Verdict::Met));
    assert_eq!(verdict(4.0, Baseline::Own(BYTE_RATE.key.into())), Some(Verdict::Missed));
    assert_eq!(verdict(1.0, Baseline::Kafka), None);
}

#[test]
fn losses_include_unreported_measures_but_no_measure_twice() {
    let mut it = workload(
        "",
        &[
            (Millrace, RATE, &[80.0, 100.0]),
            (Kafka, RATE, &[95.0, 105.0]),
            (Millrace, BYTE_RATE, &[8.0, 10.0]),
            (Kafka, BYTE_RATE, &[9.5, 10.5]),
            (Millrace, PEAK_MEMORY, &[1005.0, 1005.0]),
            (Kafka, PEAK_MEMORY, &[1000.0, 1000.0]),
            (Millrace, FALSE_FAILOVERS, &[1.0, 1.0]),
            (Kafka, FALSE_FAILOVERS, &[0.0, 0.0]),
        ],
    );
    it.reported = vec![BYTE_RATE.key.into()];
    let found: Vec<_> = losses(&it).iter().map(|loss| (loss.measure, loss.ranges_overlap)).collect();
    assert_eq!(found, [(BYTE_RATE, true), (FALSE_FAILOVERS, false)]);
}

#[test]
fn the_page_shows_misses_losses_and_failures_as_plainly_as_wins() {
    let mut slow =
        workload("Slow", &[(Millrace, RATE, &[50.0]), (Kafka, RATE, &[100.0]), (Bare, RATE, &[400.0])]);
    slow.targets = vec![target(RATE, 5.0, Baseline::Kafka), target(RATE, 0.1, Baseline::Bare)];
    let kafka = slow.kafka.as_mut().unwrap();
    kafka.runs[0].limited_by.push(Limit::Disk);
    let trials = [("default".to_owned(), 100.0), ("tuned".to_owned(), 120.0)].into();
    kafka.tuning = Some(Tuning { chosen: "tuned".into(), measure: RATE.key.into(), trials });
    let mut broken = workload("Broken", &[]);
    broken.error = Some("it lost\na record".into());
    broken.targets = vec![target(PEAK_MEMORY, 0.1, Baseline::Kafka)];
    assert_has(
        &page::page(&results([("slow", slow), ("broken", broken)]), &[], false),
        &[
            "**These workloads failed:** Broken.",
            "- **Failed:** it lost a record",
            "| Slow | records/s | 50 | 100 ‡ | 400 | 0.50x |",
            "1 met, 2 **missed**, 1 not measured.",
            "| Slow | records/s | ≥ 5x of Kafka, lowered to 3.20x | 0.50x ‡ | 4.00x | **missed** |",
            "| Broken | peak resident MiB | ≤ 1/10 of Kafka |  |  | not measured |",
            "| never behind Kafka | behind in 1 of 1 |  | **missed** |",
            "| Slow | records/s | 50 | 100 ‡ | 0.50x | apart |",
            "its tuned setting, the better in a trial of records/s: default 100, tuned 120.",
            "Kafka was limited by the disk in 1 of 1 runs.",
        ],
    );
}

#[test]
fn neither_rounding_nor_a_failure_passes_for_a_met_target() {
    let mut close = workload("Close", &[(Millrace, RATE, &[4999.0]), (Kafka, RATE, &[1000.0])]);
    close.targets = vec![target(RATE, 5.0, Baseline::Kafka)];
    let whole = page::page(&results([("close", close.clone())]), &[], false);
    assert_has(&whole, &["| not quite 5.00x | **missed** |", "| behind in 0 of 1 | met |", "Nowhere"]);
    let broken = WorkloadResult { error: Some(String::new()), ..Default::default() };
    let partial = page::page(&results([("close", close), ("broken", broken)]), &[], false);
    assert_has(&partial, &["| behind in 0 of 1 | not measured |"]);
}

/// A sweep of two loads, whose first run has a histogram.
fn sweep(name: &str, title: &str, folder: &Path) -> Results {
    let mut latency_us = Histogram::new(3).unwrap();
    (1..=1000).for_each(|value| latency_us.record(value).unwrap());
    let scheduled_us = latency_us.clone();
    let outcome = Outcome { records: 1000, bytes: 0, elapsed_s: 1.0, latency_us, scheduled_us };
    outcome.save_hdr(&folder.join("run.hdr")).unwrap();
    let log = fs::read_to_string(folder.join("run.hdr")).unwrap().replace("scheduled", "end_to_end");
    fs::write(folder.join("run.hdr"), format!("\u{feff}{}", log.replace('\n', "\r\n\r\n"))).unwrap();
    results([("x@1", 0), ("x@2", 1)].map(|(key, index)| {
        let value = [1000.0 * (index + 1) as f64];
        let entries =
            [OFFERED_RATE, END_TO_END_P99, BYTES_PER_BROKER_CPU].map(|it| (Millrace, it, &value[..]));
        let mut point = workload(title, &entries);
        point.sweep = Some(Point { workload: name.into(), label: "load".into(), value: key.into(), index });
        point.millrace.as_mut().unwrap().runs[0].histograms = Some("run.hdr".into());
        (key, point)
    }))
}

#[test]
fn titles_stay_text_in_the_page_and_in_every_plot() {
    let home = tempfile::tempdir().unwrap();
    write(&sweep("../x", "a|b <i>&\u{1}*c*\n# [d](e)", home.path()), home.path()).unwrap();
    let page = fs::read_to_string(home.path().join(PAGE)).unwrap();
    assert_has(&page, &[r"### a\|b \<i\>\& \*c\* \# \[d\](e)"]);
    assert!(!page.contains("<i>") && !page.contains("(notes.md)"), "{page}");
    for (name, part) in [
        ("_2e_2e_2fx-by-percentile.svg", "99.9\n"),
        ("_2e_2e_2fx-by-load.svg", "2,000\n"),
        ("cpu-per-gib.svg", "0.512 s\n"),
    ] {
        assert_has(&page, &[&format!("](plots/{name})")]);
        let svg = fs::read_to_string(home.path().join("plots").join(name)).unwrap();
        assert_has(&svg, &["a|b &lt;i&gt;&amp; *c* # [d](e)", part]);
    }
}

#[test]
fn a_new_report_replaces_only_its_own_files() {
    let home = tempfile::tempdir().unwrap();
    let at = |name: &str| home.path().join(name);
    write(&sweep("old", "", home.path()), home.path()).unwrap();
    fs::write(at("plots/profile.svg"), "").unwrap();
    fs::write(at(NOTES), "").unwrap();
    let new = sweep("new", "", home.path());
    write(&new, home.path()).unwrap();
    let exist =
        ["old-by-load", "new-by-load", "profile"].map(|name| at(&format!("plots/{name}.svg")).exists());
    assert_eq!(exist, [false, true, true]);
    assert_has(&fs::read_to_string(at(PAGE)).unwrap(), &["[notes.md](notes.md)"]);

    fs::write(at("run.hdr"), "nonsense").unwrap();
    assert_has(&write(&new, home.path()).unwrap_err().to_string(), &["run.hdr\" is no HdrHistogram log"]);
    fs::write(at(PAGE), "Mine").unwrap();
    assert_has(&write(&new, home.path()).unwrap_err().to_string(), &["is not a benchmark report"]);
    assert_eq!(fs::read_to_string(at(PAGE)).unwrap(), "Mine");
}

#[test]
fn a_comparison_tells_changes_from_noise() {
    let side = |rates: &[f64], memory: &[f64], kafkas: &[f64], other: &str, cpu: &str| {
        let entries = [(Millrace, RATE, rates), (Millrace, PEAK_MEMORY, memory), (Kafka, RATE, kafkas)];
        let once = workload("Once", &[(Millrace, RATE, &rates[..1])]);
        let mut results =
            results([("a", workload("A", &entries)), ("once", once), (other, workload("", &[]))]);
        results.machine = serde_json::from_value(json!({ "cpu": cpu, "kernel": "7" })).unwrap();
        results
    };
    let old = side(&[90.0, 110.0], &[10.0, 10.0], &[49.0, 51.0], "gone", "Slow");
    let new = side(&[190.0, 210.0], &[20.0, 20.0], &[99.0, 109.0], "added", "Fast");
    let text = compare(&old, &new);
    assert_has(
        &text,
        &[
            "| 100 (90 to 110) | 200 (190 to 210) | +100.0% **better** | +108.0% **better** | 2.00x | 1.92x | -3.8% ≈ |",
            "| A | peak resident MiB | 10 | 20 | +100.0% **worse** |",
            "| Once | records/s | 90 | 190 | +111.1% better ? |",
            "- Only in the old run: `gone`\n- Only in the new run: `added`",
            "**The machines differ.** CPU: Slow, then Fast",
        ],
    );
    assert!(!text.contains("Linux") && !compare(&old, &old).contains("differ"), "{text}");
    assert_has(&compare(&old, &Results::default()), &["no measured workload in common"]);
}
