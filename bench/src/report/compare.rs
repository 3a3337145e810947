//! `millrace-bench compare`: what changed between two runs.

use super::text::{self, code, escape, overlap, spread, title};
use super::{command, hardware, measures};
use crate::measure::Measure;
use crate::results::{Results, Spread, System, WorkloadResult};

const HEADER: [&str; 9] = [
    "workload",
    "measure",
    "Millrace, old",
    "Millrace, new",
    "change",
    "Kafka's change",
    "Millrace / Kafka, old",
    "Millrace / Kafka, new",
    "ratio's change",
];
const LEGEND: &str = "Changes are those of the medians. ≈ marks one that lies within the runs' ranges, and ? one \
                      where a side has a single run, and so no range.";

pub fn compare(old: &Results, new: &Results) -> String {
    let mut facts = Vec::new();
    for (side, results) in [("Old", old), ("New", new)] {
        let commit = results.commit.as_deref().map_or("unknown".to_owned(), code);
        facts.push(format!("- {side}: commit {commit}, {}", code(&command(&results.arguments))));
    }
    for ((name, before), (_, after)) in hardware(&old.machine).into_iter().zip(hardware(&new.machine)) {
        if let Some((before, after)) = before.zip(after).filter(|(before, after)| before != after) {
            facts.push(format!(
                "- **The machines differ.** {name}: {}, then {}",
                escape(&before),
                escape(&after)
            ));
        }
    }
    for (side, results, other) in [("old", old, new), ("new", new, old)] {
        let listed = results.in_order();
        let alone = listed.iter().filter(|(name, _)| !other.workloads.contains_key(*name));
        let failed = listed.iter().filter(|(_, workload)| workload.error.is_some());
        for (what, names) in [("Only in", alone.collect::<Vec<_>>()), ("**Failed** in", failed.collect())] {
            let names: Vec<_> = names.iter().map(|(name, _)| code(name)).collect();
            facts.extend(
                (!names.is_empty()).then(|| format!("- {what} the {side} run: {}", names.join(", "))),
            );
        }
    }

    let mut rows = Vec::new();
    for (name, after) in new.in_order() {
        let Some(before) = old.workloads.get(name) else { continue };
        let mut listed = measures(after);
        let dropped: Vec<_> = measures(before).into_iter().filter(|it| !listed.contains(it)).collect();
        listed.extend(dropped);
        rows.extend(listed.into_iter().map(|measure| row(before, after, measure)));
    }
    let facts = facts.join("\n");
    match rows.is_empty() {
        true => format!("{facts}\n\nThe runs have no measured workload in common.\n"),
        false => format!("{facts}\n\n{}\n{LEGEND}\n", text::narrow_table(&HEADER, &rows)),
    }
}

fn row(before: &WorkloadResult, after: &WorkloadResult, measure: Measure) -> Vec<String> {
    let sides = [before, after];
    let of = |system| sides.map(|side| spread(side, system, measure));
    let are_repeated = |system| sides.iter().all(|side| side.of(system).is_some_and(|it| it.runs.len() > 1));
    let ratios = sides.map(|side| ratio_to_kafka(side, measure));
    let mut row = vec![escape(&title(after)), measure.label.to_owned()];
    row.extend(of(System::Millrace).map(|it| it.map(|it| text::with_range(measure, it)).unwrap_or_default()));
    row.extend([System::Millrace, System::Kafka].map(|it| change(measure, of(it), are_repeated(it))));
    row.extend(ratios.map(|it| it.map(|it| text::ratio(measure, it.median)).unwrap_or_default()));
    row.push(change(measure, ratios, are_repeated(System::Millrace) && are_repeated(System::Kafka)));
    row
}

/// Its range is the widest that any two runs give.
fn ratio_to_kafka(workload: &WorkloadResult, measure: Measure) -> Option<Spread> {
    let ours = spread(workload, System::Millrace, measure)?;
    let kafkas = spread(workload, System::Kafka, measure).filter(|it| it.min > 0.0)?;
    Some(Spread {
        median: ours.median / kafkas.median,
        min: ours.min / kafkas.max,
        max: ours.max / kafkas.min,
    })
}

fn change(measure: Measure, sides: [Option<Spread>; 2], have_ranges: bool) -> String {
    let [Some(before), Some(after)] = sides else { return String::new() };
    if before.median == after.median {
        return "none".to_owned();
    }
    let size = match before.median {
        0.0 => "from 0".to_owned(),
        _ => format!("{:+.1}%", (after.median / before.median - 1.0) * 100.0),
    };
    let way = if (after.median > before.median) == measure.more_is_better { "better" } else { "worse" };
    match (overlap(before, after), have_ranges) {
        (true, _) => format!("{size} ≈"),
        (false, false) => format!("{size} {way} ?"),
        (false, true) => format!("{size} **{way}**"),
    }
}
