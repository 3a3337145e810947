//! All that is made from saved results: the printed table, the published page with its plots, and the
//! comparison of two runs.

mod chart;
mod compare;
mod page;
mod plots;
mod targets;
#[cfg(test)]
mod tests;
mod text;

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use crate::measure::{self, Measure};
use crate::results::{Limit, Machine, Results, System, WorkloadResult};

const JSON: &str = "results.json";
const PAGE: &str = "README.md";
const NOTES: &str = "notes.md";
const SIGNATURE: &str = "<!-- Written by millrace-bench. Put your own words in notes.md. -->";

/// What `run` prints. It has a column for each of `systems`.
pub fn table(results: &Results, systems: &[System]) -> String {
    let has_ratio = systems.contains(&System::Millrace) && systems.contains(&System::Kafka);
    let mut header = vec!["workload", "measure"];
    header.extend(systems.iter().map(|system| system.name()));
    header.extend(has_ratio.then_some("Millrace / Kafka"));
    let mut rows = Vec::new();
    for (_, workload) in results.in_order() {
        for measure in measures(workload) {
            let mut row = vec![text::escape(&text::title(workload)), measure.label.to_owned()];
            row.extend(systems.iter().map(|&system| text::cell(workload, system, measure)));
            row.extend(has_ratio.then(|| text::ratio_cell(workload, System::Kafka, measure)));
            rows.push(row);
        }
    }
    let table = text::table(&header, rows);
    let footnotes: String = text::footnotes(&table).into_iter().map(|line| line + "\n").collect();
    format!("{table}\nEach figure is the median of its runs, with their range in brackets.\n{footnotes}")
}

/// Writes the page and its plots beside the results' JSON and histograms.
pub fn write(results: &Results, folder: &Path) -> anyhow::Result<()> {
    check_folder(folder)?;
    let plots = plots::draw_all(results, folder)?;
    plots::replace_files(&plots, folder)?;
    let path = folder.join(PAGE);
    let page = page::page(results, &plots, folder.join(NOTES).is_file());
    fs::write(&path, page).with_context(|| format!("cannot write {path:?}"))
}

/// Fails if the page would replace someone's own README.
pub fn check_folder(folder: &Path) -> anyhow::Result<()> {
    let path = folder.join(PAGE);
    match fs::read(&path) {
        Ok(page) if String::from_utf8_lossy(&page).contains(SIGNATURE) => Ok(()),
        Ok(_) => bail!("{path:?} is not a benchmark report: move it, or use another folder"),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot read {path:?}")),
    }
}

/// `millrace-bench report`.
pub fn rewrite(folder: &Path) -> anyhow::Result<()> {
    ensure!(!folder.is_file(), "{folder:?} is a file: name the folder that holds {JSON}");
    write(&load(folder)?, folder)?;
    eprintln!("Saved {}", folder.join(PAGE).display());
    Ok(())
}

/// `millrace-bench compare`.
pub fn print_changes(old: &Path, new: &Path) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(compare::compare(&load(old)?, &load(new)?).as_bytes())?)
}

/// From a JSON file or a results folder, of this release or an earlier one.
pub fn load(path: &Path) -> anyhow::Result<Results> {
    let path = if path.is_dir() { path.join(JSON) } else { path.to_owned() };
    let bytes = fs::read(&path).with_context(|| format!("cannot read {path:?}"))?;
    let json: Value = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .with_context(|| format!("{path:?} is not JSON"))?;
    let foreign = || format!("{path:?} is not the results of `millrace-bench run`");
    ensure!(json["workloads"].is_object(), "{}: it has no \"workloads\"", foreign());
    let mut results: Results = serde_json::from_value(json).with_context(foreign)?;
    // Earlier releases stored no kind, and left the bottleneck in loadgen's own results.
    for workload in results.workloads.values_mut().filter(|workload| workload.kind.is_empty()) {
        for run in
            [&mut workload.millrace, &mut workload.kafka].into_iter().flatten().flat_map(|it| &mut it.runs)
        {
            if run.limited_by.is_empty() && run.loadgen["client"]["bottleneck"] == true {
                run.limited_by.push(Limit::Loadgen);
            }
        }
    }
    Ok(results)
}

/// Those that get a row: the reported ones that were measured, or all if the file names none.
fn measures(workload: &WorkloadResult) -> Vec<Measure> {
    let mut listed: Vec<_> = match workload.reported.is_empty() {
        true => measure::ALL.to_vec(),
        false => workload.reported.iter().filter_map(|key| Measure::find(key)).collect(),
    };
    listed.retain(|it| System::ALL.iter().any(|&system| workload.median(system, it.key).is_some()));
    listed
}

/// Each workload's name with the points of its sweep, or with its one result.
fn groups(results: &Results) -> Vec<(&str, Vec<&WorkloadResult>)> {
    let mut groups: Vec<(&str, Vec<_>)> = Vec::new();
    for (name, workload) in results.in_order() {
        let name = workload.sweep.as_ref().map_or(name, |point| &point.workload);
        match groups.last_mut().filter(|(last, _)| *last == name) {
            Some((_, points)) => points.push(workload),
            None => groups.push((name, vec![workload])),
        }
    }
    groups
}

fn command(arguments: &[String]) -> String {
    let quote = |word: &String| {
        let is_plain = |it: char| it.is_alphanumeric() || "-_=+./:,@%".contains(it);
        match !word.is_empty() && word.chars().all(is_plain) {
            true => format!(" {word}"),
            false => format!(" '{}'", word.replace('\'', r"'\''")),
        }
    };
    format!("millrace-bench{}", arguments.iter().map(quote).collect::<String>())
}

/// Not yet escaped.
fn hardware(machine: &Machine) -> [(&'static str, Option<String>); 7] {
    let list = |cpus: &[usize]| cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    let (brokers, load) = (list(&machine.broker_cpus), list(&machine.loadgen_cpus));
    let cores = match brokers == load {
        true => format!("{}, shared by the brokers and the load", machine.broker_cpus.len()),
        false => format!("{brokers} for the brokers, {load} for the load"),
    };
    let memory = machine.memory.as_ref().map(|text| match text.trim_end_matches(" kB").parse::<f64>() {
        Ok(kib) => format!("{:.1} GiB", kib / f64::from(1 << 20)),
        Err(_) => text.clone(),
    });
    [
        ("CPU", machine.cpu.clone()),
        ("Cores", (!brokers.is_empty()).then_some(cores)),
        ("Memory", memory),
        ("File system", machine.file_system.clone()),
        ("Linux", machine.kernel.clone()),
        ("Kafka", machine.kafka.clone()),
        ("Java", machine.java.clone()),
    ]
}
