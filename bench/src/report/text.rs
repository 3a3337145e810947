//! Figures, ratios and tables, as Markdown.

use crate::measure::{self, Measure};
use crate::results::{Limit, Spread, System, SystemResult, WorkloadResult};

/// Scripts read these from standard output as whole numbers.
const WHOLE: [Measure; 9] = [
    measure::RATE,
    measure::PER_BROKER_CPU,
    measure::PER_MACHINE_CPU,
    measure::PEAK_MEMORY,
    measure::FIRST_PRODUCE,
    measure::IDLE_MEMORY,
    measure::LONGEST_WAIT,
    measure::FALSE_FAILOVERS,
    measure::IDLE_CPU,
];
const MARKS: [(Limit, &str, &str); 2] = [
    (Limit::Loadgen, "†", "loadgen was the bottleneck in at least one run."),
    (Limit::Disk, "‡", "The disk was the bottleneck in at least one run."),
];

/// On one line, and without what XML forbids.
pub fn one_line(text: &str) -> String {
    text.replace(|it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}'), " ")
}

/// Shows as it was written, in a table's cell, a heading or within a sentence.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in one_line(text).chars() {
        if r"\`*_[]<>|&~$#".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

pub fn code(text: &str) -> String {
    let longest_run = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    format!("{fence}{pad}{}{pad}{fence}", one_line(text))
}

/// With the point of a sweep. Not yet escaped.
pub fn title(workload: &WorkloadResult) -> String {
    match &workload.sweep {
        Some(point) => format!("{} ({}: {})", workload.title, point.label, point.value),
        None => workload.title.clone(),
    }
}

pub fn grouped(value: f64) -> String {
    let mut digits = format!("{:.0}", value.abs());
    for at in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(at, ',');
    }
    if value <= -0.5 { format!("-{digits}") } else { digits }
}

/// To three digits, or whole if it has more.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 | 99.95.. => grouped(value),
        9.995.. => format!("{value:.1}"),
        0.9995.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub fn figure(measure: Measure, value: f64) -> String {
    let is_whole = WHOLE.contains(&measure) || measure == measure::OFFERED_RATE;
    if is_whole { grouped(value) } else { number(value) }
}

pub fn spread(workload: &WorkloadResult, system: System, measure: Measure) -> Option<Spread> {
    workload.of(system)?.measures.get(measure.key).copied()
}

pub fn with_range(measure: Measure, Spread { median, min, max }: Spread) -> String {
    let [median_text, min_text, max_text] = [median, min, max].map(|value| figure(measure, value));
    if min < max { format!("{median_text} ({min_text} to {max_text})") } else { median_text }
}

/// The median, the range and the marks; empty if it was not measured.
pub fn cell(workload: &WorkloadResult, system: System, measure: Measure) -> String {
    let text = |result| {
        Some(with_range(measure, spread(workload, system, measure)?) + &marks([result].into_iter(), measure))
    };
    workload.of(system).and_then(text).unwrap_or_default()
}

/// The same without the range.
pub fn median_cell(workload: &WorkloadResult, system: System, measure: Measure) -> String {
    let text = |result| {
        Some(figure(measure, workload.median(system, measure.key)?) + &marks([result].into_iter(), measure))
    };
    workload.of(system).and_then(text).unwrap_or_default()
}

/// A bottleneck elsewhere caps a rate and stretches a latency. It leaves costs in CPU and memory as they are.
pub fn marks<'a>(results: impl Iterator<Item = &'a SystemResult> + Clone, measure: Measure) -> String {
    let is_rate = [measure::RATE, measure::BYTE_RATE, measure::DRAIN_RATE].contains(&measure);
    let applies =
        |limit| (is_rate || is_latency(measure)) && results.clone().any(|it| it.was_limited_by(limit));
    MARKS.iter().filter(|(limit, ..)| applies(*limit)).map(|(_, mark, _)| format!(" {mark}")).collect()
}

pub fn is_latency(measure: Measure) -> bool {
    ["_p50_ms", "_p99_ms", "_p999_ms"].iter().any(|suffix| measure.key.ends_with(suffix))
}

/// One line for each mark that `text` has.
pub fn footnotes(text: &str) -> Vec<String> {
    let used = MARKS.iter().filter(|(_, mark, _)| text.contains(mark));
    used.map(|(_, mark, meaning)| format!("{mark} {meaning}")).collect()
}

/// Written as a fraction where less is better and the ratio is below one. Empty after a division by zero.
pub fn ratio(measure: Measure, ratio: f64) -> String {
    match ratio {
        _ if !ratio.is_finite() => String::new(),
        _ if !measure.more_is_better && 0.0 < ratio && ratio < 1.0 => format!("1/{:.1}", 1.0 / ratio),
        _ => format!("{ratio:.2}x"),
    }
}

pub fn ratio_cell(workload: &WorkloadResult, baseline: System, measure: Measure) -> String {
    let medians = workload.median(System::Millrace, measure.key).zip(workload.median(baseline, measure.key));
    medians.map(|(ours, theirs)| ratio(measure, ours / theirs)).unwrap_or_default()
}

pub fn overlap(one: Spread, other: Spread) -> bool {
    one.min <= other.max && other.min <= one.max
}

/// Cells are Markdown already.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut text = format!("| {} |\n|{}\n", header.join(" | "), "---|".repeat(header.len()));
    for row in rows {
        text += &format!("| {} |\n", row.join(" | "));
    }
    text
}

/// The same without the columns that are empty in every row.
pub fn narrow_table(header: &[&str], rows: &[Vec<String>]) -> String {
    let kept: Vec<_> = (0..header.len()).filter(|&at| rows.iter().any(|row| !row[at].is_empty())).collect();
    let header: Vec<_> = kept.iter().map(|&at| header[at]).collect();
    table(&header, rows.iter().map(|row| kept.iter().map(|&at| row[at].clone()).collect()))
}
