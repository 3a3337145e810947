//! The published page.

use std::collections::BTreeSet;

use super::plots::Plot;
use super::targets::{self, Judgement, LEVEL_WITHIN, SHARE_OF_BARE, Verdict};
use super::text::{self, cell, code, escape, median_cell, narrow_table, ratio, ratio_cell, title};
use super::{JSON, NOTES, SIGNATURE, command, groups, hardware, measures};
use crate::measure::Measure;
use crate::results::{Baseline, Limit, Results, System, Target, WorkloadResult};

pub fn page(results: &Results, plots: &[Plot], has_notes: bool) -> String {
    let workloads: Vec<_> = results.in_order().into_iter().map(|(_, workload)| workload).collect();
    let mut blocks =
        vec![SIGNATURE.to_owned(), "# Benchmark results".to_owned(), setting(results, has_notes)];
    blocks.extend(failures(&workloads));
    blocks.extend(headline(&workloads));
    blocks.extend(target_table(&workloads));
    blocks.extend(losses(&workloads));
    blocks.extend((!plots.is_empty()).then(|| "## Plots".to_owned()));
    blocks.extend(plots.iter().map(|plot| format!("![{}]({})", escape(&plot.caption), plot.path)));
    blocks.push("## Workloads".to_owned());
    blocks.push("Each figure is the median of its runs, with their range in brackets.".to_owned());
    for (name, points) in groups(results) {
        blocks.extend(section(results, name, &points));
    }
    blocks.iter().map(|block| block.trim_end()).collect::<Vec<_>>().join("\n\n") + "\n"
}

fn setting(results: &Results, has_notes: bool) -> String {
    let mut lines = vec![format!("- **Command:** {}", code(&command(&results.arguments)))];
    lines.extend(results.commit.iter().map(|commit| format!("- **Commit:** {}", code(commit))));
    let took = format!("and took {} s", text::grouped(results.duration_s));
    lines.extend(results.started.iter().map(|at| format!("- **Started:** {}, {took}", escape(at))));
    let known = hardware(&results.machine).into_iter().filter_map(|(name, value)| Some((name, value?)));
    lines.extend(known.map(|(name, value)| format!("- **{name}:** {}", escape(&value))));
    lines.push(format!("- **Raw data:** [{JSON}]({JSON}), which names each run's histograms"));
    lines.extend(has_notes.then(|| format!("- **Notes and profiles:** [{NOTES}]({NOTES})")));
    lines.join("\n")
        + "\n\n`docs/benchmarks.md` has the method. The bare loop only moves the same bytes: it stands for the machine's limit."
}

fn failures(workloads: &[&WorkloadResult]) -> Option<String> {
    let failed: Vec<_> =
        workloads.iter().filter(|it| it.error.is_some()).map(|it| escape(&title(it))).collect();
    (!failed.is_empty()).then(|| format!("**These workloads failed:** {}.", failed.join("; ")))
}

/// Each workload's first target. Without any targets, each workload's first measure.
fn headline(workloads: &[&WorkloadResult]) -> Vec<String> {
    let has_targets = workloads.iter().any(|it| !it.targets.is_empty());
    let row = |workload: &&WorkloadResult| {
        let measure = match has_targets {
            true => Measure::find(&workload.targets.first()?.measure)?,
            false => *measures(workload).first()?,
        };
        let figures = System::ALL.map(|system| median_cell(workload, system, measure));
        let mut row = vec![escape(&title(workload)), measure.label.to_owned()];
        let is_measured = figures.iter().any(|figure| !figure.is_empty());
        row.extend(figures);
        row.push(ratio_cell(workload, System::Kafka, measure));
        is_measured.then_some(row)
    };
    let rows: Vec<_> = workloads.iter().filter_map(row).collect();
    if rows.is_empty() {
        return Vec::new();
    }
    let header = ["workload", "measure", "Millrace", "Kafka", "bare loop", "Millrace / Kafka"];
    ["## Headline".to_owned()].into_iter().chain(with_footnotes(narrow_table(&header, &rows))).collect()
}

fn target_table(workloads: &[&WorkloadResult]) -> Vec<String> {
    let (mut rows, mut verdicts) = (Vec::new(), Vec::new());
    for workload in workloads {
        for target in &workload.targets {
            let judgement = targets::judge(workload, target);
            verdicts.push(judgement.as_ref().map(|it| it.verdict));
            rows.push(target_row(workload, target, judgement));
        }
    }
    let compared: usize = workloads.iter().map(|it| targets::compared(it).count()).sum();
    if compared > 0 {
        let behind: usize = workloads.iter().map(|it| targets::losses(it).len()).sum();
        // A workload that failed might have been a loss.
        let is_complete = workloads.iter().all(|it| it.error.is_none());
        let verdict = if behind > 0 { Some(Verdict::Missed) } else { is_complete.then_some(Verdict::Met) };
        let measured = format!("behind in {behind} of {compared}");
        verdicts.push(verdict);
        let row = ["Any workload", "any measure", "never behind Kafka", &measured, "", verdict_text(verdict)];
        rows.push(row.map(str::to_owned).to_vec());
    }
    if rows.is_empty() {
        return Vec::new();
    }
    let counts = [Some(Verdict::Met), Some(Verdict::MetByBareLoop), Some(Verdict::Missed), None]
        .map(|verdict| (verdicts.iter().filter(|&&it| it == verdict).count(), verdict_text(verdict)));
    let counts: Vec<_> = counts.iter().filter(|it| it.0 > 0).map(|(n, text)| format!("{n} {text}")).collect();
    let rule = format!(
        "Of the targets, {}. They compare medians from the same run. Where the bare loop itself doesn't reach \
         a ratio to Kafka, the target is lowered to {:.0}% of the bare loop, but never below Kafka.",
        counts.join(", "),
        SHARE_OF_BARE * 100.0
    );
    let header = ["workload", "measure", "target", "measured", "bare loop / Kafka", "verdict"];
    ["## Targets".to_owned(), rule].into_iter().chain(with_footnotes(narrow_table(&header, &rows))).collect()
}

fn target_row(workload: &WorkloadResult, target: &Target, judgement: Option<Judgement>) -> Vec<String> {
    let mut row = vec![escape(&title(workload)), label(&target.measure)];
    let measure = Measure::find(&target.measure);
    let show = |value: f64| match (&target.against, measure) {
        (Baseline::Bare, _) => format!("{:.0}%", value * 100.0),
        (_, Some(measure)) => ratio(measure, value),
        (_, None) => format!("{value:.2}x"),
    };
    let baseline = match &target.against {
        Baseline::Kafka => "Kafka".to_owned(),
        Baseline::Bare => "the bare loop".to_owned(),
        Baseline::Own(other) => format!("its own “{}”", label(other)),
    };
    let bound = if measure.is_none_or(|it| it.more_is_better) { "≥" } else { "≤" };
    let round = show(target.ratio).replace(".00x", "x");
    let mut goal = format!("{bound} {} of {baseline}", round.strip_suffix(".0").unwrap_or(&round));
    if let Some(lowered) = judgement.as_ref().and_then(|it| it.lowered) {
        goal += &format!(", lowered to {}", show(lowered));
    }
    row.push(goal);
    let measured = judgement.as_ref().map(|it| {
        let shown = show(it.measured);
        let is_hidden_by_rounding =
            it.verdict == Verdict::Missed && shown == show(it.lowered.unwrap_or(target.ratio));
        let marks = measure.map(|it| text::marks(System::ALL.iter().filter_map(|&it| workload.of(it)), it));
        format!(
            "{}{shown}{}",
            if is_hidden_by_rounding { "not quite " } else { "" },
            marks.unwrap_or_default()
        )
    });
    row.push(measured.unwrap_or_default());
    row.push(judgement.as_ref().and_then(|it| it.bare).map(show).unwrap_or_default());
    row.push(verdict_text(judgement.map(|it| it.verdict)).to_owned());
    row
}

fn verdict_text(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Met) => "met",
        Some(Verdict::MetByBareLoop) => "met as lowered",
        Some(Verdict::Missed) => "**missed**",
        None => "not measured",
    }
}

fn losses(workloads: &[&WorkloadResult]) -> Vec<String> {
    if workloads.iter().all(|it| targets::compared(it).next().is_none()) {
        return Vec::new();
    }
    let mut rows = Vec::new();
    for workload in workloads {
        for loss in targets::losses(workload) {
            rows.push(vec![
                escape(&title(workload)),
                loss.measure.label.to_owned(),
                cell(workload, System::Millrace, loss.measure),
                cell(workload, System::Kafka, loss.measure),
                ratio_cell(workload, System::Kafka, loss.measure),
                if loss.ranges_overlap { "overlap" } else { "apart" }.to_owned(),
            ]);
        }
    }
    let margin = format!("is over {:.0}% worse than Kafka's", LEVEL_WITHIN * 100.0);
    let mut blocks = vec!["## Where Millrace is behind".to_owned()];
    if rows.is_empty() {
        blocks.push(format!("Nowhere: no median of Millrace's {margin}."));
    } else {
        blocks.push(format!("Every measure whose median {margin}, even if its workload's table omits it."));
        let header = ["workload", "measure", "Millrace", "Kafka", "Millrace / Kafka", "ranges"];
        blocks.extend(with_footnotes(narrow_table(&header, &rows)));
    }
    blocks
}

fn section(results: &Results, name: &str, points: &[&WorkloadResult]) -> Vec<String> {
    let first = points[0];
    let mut rows = Vec::new();
    for workload in points {
        let mut point = workload.sweep.as_ref().map(|point| escape(&point.value));
        for measure in measures(workload) {
            let mut row = vec![point.take().unwrap_or_default(), measure.label.to_owned()];
            row.extend(System::ALL.map(|system| cell(workload, system, measure)));
            row.push(ratio_cell(workload, System::Kafka, measure));
            rows.push(row);
        }
    }
    let mut blocks = vec![format!("### {}", escape(&first.title))];
    if !rows.is_empty() {
        let varied = first.sweep.as_ref().map(|point| escape(&point.label)).unwrap_or_default();
        let header = [&varied, "measure", "Millrace", "Kafka", "bare loop", "Millrace / Kafka"];
        blocks.extend(with_footnotes(narrow_table(&header, &rows)));
    }
    // A remark that holds for every point is made once.
    let remarks: Vec<_> = points.iter().map(|point| remarks(results, point)).collect();
    let mut lines = vec![format!("- Workload {}.", code(name))];
    let mut made = BTreeSet::new();
    for remark in remarks.iter().flatten().filter(|&remark| made.insert(remark)) {
        let holders = points.iter().zip(&remarks).filter(|(_, all)| all.contains(remark));
        let values: Vec<_> = holders.filter_map(|(it, _)| Some(escape(&it.sweep.as_ref()?.value))).collect();
        let holds_for_all = values.is_empty() || values.len() == points.len();
        let place = if holds_for_all { String::new() } else { format!("At {}: ", values.join(", ")) };
        lines.push(format!("- {place}{remark}"));
    }
    blocks.push(lines.join("\n"));
    blocks
}

fn remarks(results: &Results, workload: &WorkloadResult) -> Vec<String> {
    let mut remarks: Vec<_> = workload.error.iter().map(|it| format!("**Failed:** {}", escape(it))).collect();
    let systems = || System::ALL.into_iter().filter_map(|system| Some((system, workload.of(system)?)));
    if let Some(runs) = systems().map(|(_, result)| result.runs.len()).max() {
        let mut facts = vec![format!("Measured runs: {runs}.")];
        facts.extend((workload.brokers > 0).then(|| format!("Brokers: {}.", workload.brokers)));
        facts.extend((!workload.driver.is_empty()).then(|| format!("Driver: {}.", code(&workload.driver))));
        remarks.push(facts.join(" "));
    }
    for (system, result) in systems() {
        let name = if system == System::Bare { "The bare loop" } else { system.name() };
        if let Some(address) = &result.existing_cluster {
            remarks.push(format!("{name} was an existing cluster, at {}.", code(address)));
        }
        if let Some(tuning) = &result.tuning {
            let trial =
                |(setting, value): (&String, &f64)| format!("{} {}", escape(setting), text::number(*value));
            let trials: Vec<_> = tuning.trials.iter().map(trial).collect();
            let why = match trials.is_empty() {
                true => "as the workload prescribes".to_owned(),
                false => {
                    format!("the better in a trial of {}: {}", label(&tuning.measure), trials.join(", "))
                }
            };
            remarks.push(format!("{name} ran with its {} setting, {why}.", escape(&tuning.chosen)));
        }
        for (limit, cause) in [(Limit::Loadgen, "the load generator"), (Limit::Disk, "the disk")] {
            let limited = result.runs.iter().filter(|run| run.limited_by.contains(&limit)).count();
            if limited > 0 {
                remarks.push(format!(
                    "{name} was limited by {cause} in {limited} of {} runs.",
                    result.runs.len()
                ));
            }
        }
    }
    let is_other = |own: &Option<String>, whole: &Option<String>| own.is_some() && own != whole;
    let has_own_command = !workload.arguments.is_empty() && workload.arguments != results.arguments;
    if has_own_command || is_other(&workload.commit, &results.commit) {
        let commit = workload.commit.as_deref().map_or("unknown".to_owned(), code);
        remarks.push(format!("Run apart, on commit {commit}, by {}.", code(&command(&workload.arguments))));
    }
    remarks.extend(workload.notes.iter().map(|note| escape(note)));
    remarks
}

fn label(key: &str) -> String {
    Measure::find(key).map_or_else(|| escape(key), |measure| measure.label.to_owned())
}

fn with_footnotes(table: String) -> impl Iterator<Item = String> {
    let footnotes = text::footnotes(&table).join(" ");
    [table, footnotes].into_iter().filter(|block| !block.is_empty())
}
