//! Which targets are met, and where Millrace is behind.

use super::text::{overlap, spread};
use crate::measure::{self, Measure};
use crate::results::{Baseline, System, Target, WorkloadResult};

/// The share of the bare loop that stands in for a ratio which the loop itself misses.
pub const SHARE_OF_BARE: f64 = 0.8;
/// Two systems that both hold an offered rate differ by less.
pub const LEVEL_WITHIN: f64 = 0.01;
/// Each pair is one measure in two units.
const TWINS: [(Measure, Measure); 3] = [
    (measure::RATE, measure::BYTE_RATE),
    (measure::PER_BROKER_CPU, measure::BYTES_PER_BROKER_CPU),
    (measure::PER_MACHINE_CPU, measure::BYTES_PER_MACHINE_CPU),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Met,
    /// Only the lower target that the bare loop sets.
    MetByBareLoop,
    Missed,
}

#[derive(Debug, PartialEq)]
pub struct Judgement {
    /// Millrace over the baseline.
    pub measured: f64,
    /// The bare loop over Kafka.
    pub bare: Option<f64>,
    /// The ratio that counts instead, where the bare loop misses the target's.
    pub lowered: Option<f64>,
    pub verdict: Verdict,
}

/// `None` if a figure is lacking.
pub fn judge(workload: &WorkloadResult, target: &Target) -> Option<Judgement> {
    let measure = Measure::find(&target.measure)?;
    let median = |system| workload.median(system, measure.key);
    let baseline = match &target.against {
        Baseline::Kafka => median(System::Kafka),
        Baseline::Bare => median(System::Bare),
        Baseline::Own(other) => workload.median(System::Millrace, other),
    };
    let baseline = baseline.filter(|&baseline| baseline > 0.0)?;
    let reaches = |ratio: f64, goal: f64| if measure.more_is_better { ratio >= goal } else { ratio <= goal };
    let measured = median(System::Millrace)? / baseline;
    let bare = median(System::Bare).filter(|_| target.against == Baseline::Kafka).map(|it| it / baseline);
    // A slow bare loop never excuses being behind Kafka.
    let lower = |bare: f64| {
        if measure.more_is_better { (bare * SHARE_OF_BARE).max(1.0) } else { (bare / SHARE_OF_BARE).min(1.0) }
    };
    let lowered = bare.filter(|&bare| !reaches(bare, target.ratio)).map(lower);
    let lowered = lowered.filter(|&lowered| !reaches(lowered, target.ratio));
    let verdict = if reaches(measured, target.ratio) {
        Verdict::Met
    } else if lowered.is_some_and(|lowered| reaches(measured, lowered)) {
        Verdict::MetByBareLoop
    } else {
        Verdict::Missed
    };
    Some(Judgement { measured, bare, lowered, verdict })
}

pub struct Loss {
    pub measure: Measure,
    pub ranges_overlap: bool,
}

/// All that both systems have, whether the workload's table shows it or not.
pub fn compared(workload: &WorkloadResult) -> impl Iterator<Item = Measure> {
    let both_have =
        |measure| [System::Millrace, System::Kafka].map(|it| spread(workload, it, measure).is_some());
    let both_have = move |measure| both_have(measure) == [true; 2];
    let is_reported = |measure: Measure| workload.reported.iter().any(|key| key == measure.key);
    let is_repeat = move |measure| {
        TWINS.iter().filter(|(records, bytes)| both_have(*records) && both_have(*bytes)).any(
            |&(records, bytes)| {
                measure == if is_reported(bytes) && !is_reported(records) { records } else { bytes }
            },
        )
    };
    let all = measure::ALL.iter().copied();
    all.filter(move |&measure| measure != measure::OFFERED_RATE && both_have(measure) && !is_repeat(measure))
}

pub fn losses(workload: &WorkloadResult) -> Vec<Loss> {
    let loss = |measure| {
        let ours = spread(workload, System::Millrace, measure)?;
        let kafkas = spread(workload, System::Kafka, measure)?;
        let excess = ours.median - kafkas.median;
        let deficit = if measure.more_is_better { -excess } else { excess };
        let is_behind = deficit > kafkas.median * LEVEL_WITHIN;
        is_behind.then(|| Loss { measure, ranges_overlap: overlap(ours, kafkas) })
    };
    compared(workload).filter_map(loss).collect()
}
