//! Exactly-once pipelines on the real transaction and group coordinators. See `docs/guarantees.md`.
//!
//! Each pipeline copies the offsets of the run's first topic to both partitions of another, and commits its
//! place in the same transaction.

mod coordinators;
mod hosting;
mod ledger;
mod partitions;
mod pipeline;

use std::collections::BTreeMap;

use fastrand::Rng;
use millrace_state::metadata::{CONSUMER_OFFSETS_TOPIC, TRANSACTION_STATE_TOPIC};
use millrace_state::safety::Rules;
use millrace_state::transaction::Flow;
use millrace_wire::{Id128, TopicId, TopicPartition};

pub use self::hosting::Hosts;
pub use self::ledger::{Ledger, Tally};
use crate::faults::Fault;
use crate::plan::{Budget, Plan};
use crate::world::{Report, simulate};

/// Each topic's id is made of the byte after that of the one before.
pub const TOPICS: [(&str, i32); 3] = [("out", 2), (CONSUMER_OFFSETS_TOPIC, 1), (TRANSACTION_STATE_TOPIC, 1)];
const OUTPUTS: [TopicPartition; 2] = [partition(8, 0), partition(8, 1)];
const OFFSETS: TopicPartition = partition(9, 0);
const STATES: TopicPartition = partition(10, 0);
pub const PARTITIONS: [TopicPartition; 4] = [OUTPUTS[0], OUTPUTS[1], STATES, OFFSETS];
/// One pipeline uses each.
const FLOWS: [Flow; 2] = [Flow::SameEpoch, Flow::NewEpoch];

const fn partition(topic: u8, partition: i32) -> TopicPartition {
    TopicPartition { topic: TopicId(Id128([topic; 16])), partition }
}

pub fn is_compacted(id: TopicPartition) -> bool {
    [STATES, OFFSETS].contains(&id)
}

/// The places in the end of a transaction at which its coordinator's broker may be killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Decided,
    DecisionWritten,
    DecisionCommitted,
    FirstMarkerCommitted,
    AllMarkersCommitted,
    CompletionWritten,
}

const STEPS: [Step; 6] = {
    use Step::*;
    [
        Decided,
        DecisionWritten,
        DecisionCommitted,
        FirstMarkerCommitted,
        AllMarkersCommitted,
        CompletionWritten,
    ]
};

/// Mistakes that a run can be told to make, to show that it notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    SkipVerification,
    IgnoreGuards,
    MarkBeforeCommit,
    MarkWithoutEpochCheck,
    ForgetMarkersInFlight,
    ReadPastStableOffset,
    HideAborted,
    /// No broker's mistake: the older flow can't tell these from the next transaction's.
    LateEndsInOlderFlow,
}

#[derive(Clone, Copy, Debug)]
pub struct Script {
    kills_at: Option<Step>,
    timeout_ms: i32,
    /// How often a pipeline aborts, crashes, or gets a rival.
    whims_per_mille: u32,
    bug: Option<Bug>,
}

fn plan(seed: u64, bug: Option<Bug>) -> (Plan, Rng) {
    let mut random = Rng::with_seed(seed);
    let mut plan = Plan::draw(&mut random);
    plan.faults.retain(|&fault| fault != Fault::DeleteRecords);
    plan.faults.push(Fault::Kill);
    let script = Script {
        kills_at: STEPS.get(seed as usize % 8).copied(),
        timeout_ms: [1_500, 5_000, 10_000][random.usize(..3)],
        whims_per_mille: [30, 150, 300][random.usize(..3)],
        bug,
    };
    let plan = Plan {
        transactions: Some(script),
        grows: false,
        elects_uncleanly: false,
        budget: Budget::BelowMinIsr,
        longest_calm_ms: 3 * plan.longest_calm_ms,
        ..plan
    };
    (plan, random)
}

fn run(seed: u64, bug: Option<Bug>, is_traced: bool) -> Report {
    let attempt = std::panic::catch_unwind(|| {
        let (plan, random) = plan(seed, bug);
        simulate(plan, random, Rules::ALL, is_traced)
    });
    attempt.unwrap_or_else(|_| panic!("MILLRACE_SEED={seed} panicked"))
}

#[test]
fn pipelines_process_each_record_exactly_once() {
    let seeds = crate::seeds(32);
    let count = seeds.end - seeds.start;
    let (mut failures, mut commits, mut aborts, mut kills) = (Vec::new(), 0, 0, BTreeMap::<_, u64>::new());
    for seed in seeds {
        let Report { verdict, tally, .. } = run(seed, None, count == 1);
        (commits, aborts) = (commits + tally.commits, aborts + tally.aborts);
        if let Some(&step) = STEPS.get(seed as usize % 8) {
            *kills.entry(step).or_default() += tally.kills;
        }
        failures.extend(verdict.err().map(|violation| format!("MILLRACE_SEED={seed}: {violation}")));
    }
    println!("{count} runs, {commits} transactions committed, {aborts} aborted, kills: {kills:?}");
    assert!(
        failures.is_empty(),
        "{} runs failed:\n{}",
        failures.len(),
        failures[..failures.len().min(20)].join("\n")
    );
    assert!(count < 32 || (aborts > 0 && STEPS.iter().all(|step| kills[step] > 0)));
}

#[test]
fn a_seed_replays_its_pipelines() {
    assert_eq!(run(1, None, false), run(1, None, false));
}

/// Late, lost and repeated messages make these show, and other faults would only take time.
fn assert_is_noticed(bug: Bug) {
    const MOST_SEEDS: u64 = 300;
    let kills_at = (bug == Bug::MarkBeforeCommit).then_some(Step::Decided);
    let verdict = |seed, bug| {
        let (plan, random) = plan(seed, None);
        let timeout_ms = if kills_at.is_some() { 1_500 } else { 5_000 };
        let plan = Plan {
            brokers: 1,
            replicas: 1,
            min_isr: 1,
            flushes: false,
            faults: vec![Fault::Elect],
            lost_per_mille: 10,
            repeated_per_mille: 200,
            late_per_mille: 10,
            write_every_ms: 600,
            transactions: Some(Script { kills_at, timeout_ms, whims_per_mille: 300, bug }),
            ..plan
        };
        simulate(plan, random, Rules::ALL, false).verdict
    };
    let found = (0..MOST_SEEDS).find_map(|seed| Some((seed, verdict(seed, Some(bug)).err()?)));
    let (seed, violation) = found.unwrap_or_else(|| panic!("{bug:?} goes unnoticed"));
    println!("with {bug:?}, seed {seed}: {violation}");
    assert_eq!(verdict(seed, None), Ok(()), "{bug:?} is not to blame, seed {seed}");
}

macro_rules! planted {
    ($($name:ident: $bug:ident,)*) => {$(
        #[test]
        fn $name() {
            assert_is_noticed(Bug::$bug);
        }
    )*};
}

planted! {
    skipping_verification_is_noticed: SkipVerification,
    ignoring_guards_is_noticed: IgnoreGuards,
    marking_before_the_commit_is_noticed: MarkBeforeCommit,
    marking_without_the_epoch_check_is_noticed: MarkWithoutEpochCheck,
    forgetting_markers_is_noticed: ForgetMarkersInFlight,
    reading_past_the_stable_offset_is_noticed: ReadPastStableOffset,
    hiding_aborted_transactions_is_noticed: HideAborted,
    a_late_end_in_the_older_flow_is_noticed: LateEndsInOlderFlow,
}
