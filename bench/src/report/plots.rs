//! Which plots the results give, and their data.

use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use super::chart::{self, Axis, BarRow, Line, Stroke};
use super::{groups, text};
use crate::measure::{self, Measure};
use crate::results::{Results, System, SystemResult, WorkloadResult};

const FOLDER: &str = "plots";
const BY_PERCENTILE: &str = "-by-percentile.svg";
const BY_LOAD: &str = "-by-load.svg";
const CPU_PER_GIB: &str = "cpu-per-gib.svg";
/// Percentiles are drawn up to 99.999, at this many points for each further nine.
const MOST_NINES: u32 = 5;
const STEPS_PER_NINE: u32 = 20;

pub struct Plot {
    /// From the results' folder.
    pub path: String,
    pub caption: String,
    svg: String,
}

impl Plot {
    fn new(name: &str, suffix: &str, caption: String, svg: String) -> Self {
        // One to one, so that no two workloads share a file.
        let safe = |byte: u8| match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' => char::from(byte).to_string(),
            _ => format!("_{byte:02x}"),
        };
        let name: String = name.bytes().map(safe).collect();
        Self { path: format!("{FOLDER}/{name}{suffix}"), caption, svg }
    }
}

pub fn draw_all(results: &Results, folder: &Path) -> anyhow::Result<Vec<Plot>> {
    let mut plots = Vec::from_iter(cpu_per_gib(results)?);
    for (name, mut points) in groups(results) {
        points.retain(|point| point.reported.iter().any(|key| key == measure::END_TO_END_P99.key));
        let has_target = |point: &&&WorkloadResult| {
            point.targets.iter().filter_map(|it| Measure::find(&it.measure)).any(text::is_latency)
        };
        if let Some(point) = points.iter().find(has_target).or(points.get(points.len() / 2)) {
            plots.extend(by_percentile(name, point, folder)?);
            plots.extend(by_load(name, &points)?);
        }
    }
    Ok(plots)
}

/// Removes those of an earlier report too, and nothing else.
pub fn replace_files(plots: &[Plot], folder: &Path) -> anyhow::Result<()> {
    let own = folder.join(FOLDER);
    for entry in fs::read_dir(&own).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == CPU_PER_GIB || name.ends_with(BY_PERCENTILE) || name.ends_with(BY_LOAD) {
            fs::remove_file(entry.path()).with_context(|| format!("cannot remove {:?}", entry.path()))?;
        }
    }
    for plot in plots {
        let path = folder.join(&plot.path);
        let written = fs::create_dir_all(&own).and_then(|()| fs::write(&path, &plot.svg));
        written.with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

/// Of the workloads with a target for CPU time; if none has one, of all.
fn cpu_per_gib(results: &Results) -> anyhow::Result<Option<Plot>> {
    let measures = [measure::BYTES_PER_BROKER_CPU, measure::BYTES_PER_MACHINE_CPU];
    let row = |workload: &WorkloadResult| {
        let cost = |system| {
            let of = |it: Measure| workload.median(system, it.key).filter(|&mib| mib > 0.0);
            let values = measures.map(|it| of(it).map(|mib| 1024.0 / mib));
            values.iter().any(Option::is_some).then_some((system, values))
        };
        let bars: Vec<_> = System::ALL.into_iter().filter_map(cost).collect();
        (!bars.is_empty()).then(|| BarRow { label: text::title(workload), bars })
    };
    let all = || results.in_order().into_iter().map(|(_, workload)| workload);
    let has_target = |it: &&WorkloadResult| it.targets.iter().any(|it| it.measure.ends_with("_cpu_s"));
    let mut rows: Vec<_> = all().filter(has_target).filter_map(row).collect();
    if rows.is_empty() {
        rows.extend(all().filter_map(row));
    }
    if rows.is_empty() {
        return Ok(None);
    }
    let caption = "CPU seconds per GiB".to_owned();
    let remark = "Less is better. Medians; each workload has its own scale.";
    let svg =
        chart::bars(&caption, remark, ["the broker's processes", "the whole machine, less the load"], &rows)?;
    Ok(Some(Plot::new("", CPU_PER_GIB, caption, svg)))
}

fn by_percentile(name: &str, workload: &WorkloadResult, folder: &Path) -> anyhow::Result<Option<Plot>> {
    let mut lines = Vec::new();
    let mut most_nines = 1;
    for system in System::ALL {
        let Some(result) = workload.of(system) else { continue };
        let (tag, label) = match system {
            System::Bare => ("send", "bare loop, round trip"),
            _ => ("end_to_end", system.name()),
        };
        let Some(histogram) = merged(result, tag, folder)? else { continue };
        // A percentile needs a record beyond it.
        let nines = histogram.len().ilog10().clamp(1, MOST_NINES);
        most_nines = most_nines.max(nines);
        let point = |step| {
            let one_in = 2.0 * (10f64.powi(nines as i32) / 2.0).powf(step);
            (one_in, histogram.value_at_quantile(1.0 - 1.0 / one_in).max(1) as f64 / 1000.0)
        };
        let steps = nines * STEPS_PER_NINE;
        let points = (0..=steps).map(|step| point(f64::from(step) / f64::from(steps))).collect();
        lines.push(Line {
            system,
            label: label.to_owned(),
            stroke: Stroke::Solid,
            has_markers: false,
            points,
        });
    }
    if lines.is_empty() {
        return Ok(None);
    }
    let labels = [(2.0, "50"), (1e1, "90"), (1e2, "99"), (1e3, "99.9"), (1e4, "99.99"), (1e5, "99.999")];
    let ticks = labels[..=most_nines as usize].iter().map(|&(at, label)| (at, label.to_owned())).collect();
    let rate =
        offered(workload).map(|rate| format!(" at {} records/s", text::grouped(rate))).unwrap_or_default();
    let remark = format!("End-to-end latency by percentile{rate}, all runs together. Lower is better.");
    let caption = text::title(workload);
    let svg = chart::lines(
        &caption,
        &remark,
        Axis::logarithmic("percentile", ticks),
        latency_axis(&lines),
        &lines,
    )?;
    Ok(Some(Plot::new(name, BY_PERCENTILE, format!("{caption}: latency by percentile"), svg)))
}

fn by_load(name: &str, points: &[&WorkloadResult]) -> anyhow::Result<Option<Plot>> {
    let mut lines = Vec::new();
    for system in System::ALL {
        for (measure, label, stroke) in [
            (measure::END_TO_END_P99, "p99", Stroke::Solid),
            (measure::END_TO_END_P50, "p50", Stroke::Dashed),
        ] {
            let point = |it: &&WorkloadResult| offered(it).zip(it.median(system, measure.key));
            let mut points: Vec<_> = points.iter().filter_map(point).filter(|&(_, ms)| ms > 0.0).collect();
            points.sort_by(|one, other| one.0.total_cmp(&other.0));
            if points.first().map(|it| it.0) < points.last().map(|it| it.0) {
                let label = format!("{} {label}", system.name());
                lines.push(Line { system, label, stroke, has_markers: true, points });
            }
        }
    }
    if lines.is_empty() {
        return Ok(None);
    }
    let rates = lines.iter().flat_map(|line| &line.points).map(|point| point.0);
    let x = Axis::fitting(measure::OFFERED_RATE.label, rates);
    let remark = "End-to-end latency against load, as the median of the runs. Lower is better.";
    let svg = chart::lines(&points[0].title, remark, x, latency_axis(&lines), &lines)?;
    Ok(Some(Plot::new(name, BY_LOAD, format!("{}: latency against load", points[0].title), svg)))
}

fn offered(workload: &WorkloadResult) -> Option<f64> {
    let rate = System::ALL.into_iter().find_map(|system| workload.median(system, measure::OFFERED_RATE.key));
    rate.filter(|&rate| rate > 0.0)
}

fn latency_axis(lines: &[Line]) -> Axis {
    Axis::spanning("milliseconds", lines.iter().flat_map(|line| &line.points).map(|point| point.1))
}

/// One kind of latency, over all runs. `None` if nothing was recorded.
fn merged(result: &SystemResult, tag: &str, folder: &Path) -> anyhow::Result<Option<Histogram<u64>>> {
    let mut all = Histogram::new(3)?;
    for path in result.runs.iter().filter_map(|run| Some(folder.join(run.histograms.as_ref()?))) {
        let log = fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
        add_intervals(&mut all, &log, tag).with_context(|| format!("{path:?} is no HdrHistogram log"))?;
    }
    Ok(Some(all).filter(|all| !all.is_empty()))
}

fn add_intervals(all: &mut Histogram<u64>, log: &str, tag: &str) -> anyhow::Result<()> {
    let lines = log.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty());
    let log: String = lines.flat_map(|line| [line, "\n"]).collect();
    for entry in IntervalLogIterator::new(log.as_bytes()) {
        if let LogEntry::Interval(interval) = entry.map_err(|_| anyhow!("a line is malformed"))?
            && interval.tag().is_some_and(|it| it.as_str() == tag)
        {
            let bytes = STANDARD.decode(interval.encoded_histogram())?;
            all.add(Deserializer::new().deserialize::<u64, _>(&mut &bytes[..])?)?;
        }
    }
    Ok(())
}
