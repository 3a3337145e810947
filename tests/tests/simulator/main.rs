//! The real controller, replicas and logs, under faults that a seed decides. See `docs/guarantees.md`.
//!
//! `MILLRACE_SIM_SEEDS=0..100000` sets the seeds. `MILLRACE_SEED=17` replays one, with a trace.

mod ambushes;
mod broker;
mod clients;
mod executor;
mod faults;
mod findings;
mod history;
mod inspection;
mod network;
mod plan;
mod quorum;
mod rules;
mod serving;
mod transactions;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use fastrand::Rng;
use millrace_state::safety::Rules;
use plan::Plan;
use world::{Report, simulate};

fn seeds(usual_count: u64) -> Range<u64> {
    let number = |text: &str| text.trim().parse::<u64>().unwrap_or_else(|_| panic!("{text:?} is not a seed"));
    match (std::env::var("MILLRACE_SEED"), std::env::var("MILLRACE_SIM_SEEDS")) {
        (Ok(seed), _) => number(&seed)..number(&seed) + 1,
        (_, Ok(range)) => {
            let (from, until) = range.split_once("..").unwrap_or(("0", &range));
            number(from)..number(until)
        }
        _ => 0..usual_count,
    }
}

fn run(seed: u64, rules: Rules, is_traced: bool) -> Report {
    let attempt = catch_unwind(|| {
        let mut random = Rng::with_seed(seed);
        simulate(Plan::draw(&mut random), random, rules, is_traced)
    });
    attempt.unwrap_or_else(|_| panic!("MILLRACE_SEED={seed} panicked"))
}

#[test]
fn nothing_is_lost_and_the_cluster_heals() {
    let seeds = seeds(300);
    let count = seeds.end.saturating_sub(seeds.start);
    assert!(count > 0, "{seeds:?} holds no seed");
    let (mut failures, mut records, mut epochs, mut forfeits) = (Vec::new(), 0, 0, 0);
    for seed in seeds {
        let report = run(seed, Rules::ALL, count == 1);
        records += report.committed_records;
        epochs += i64::from(report.leader_epochs);
        forfeits += u64::from(report.is_forfeit);
        failures.extend(report.verdict.err().map(|violation| format!("MILLRACE_SEED={seed}: {violation}")));
    }
    println!(
        "{count} runs, {records} records committed, {epochs} leader epochs, {forfeits} runs beyond the promise"
    );
    assert!(
        failures.is_empty(),
        "{} runs failed:\n{}",
        failures.len(),
        failures[..failures.len().min(20)].join("\n")
    );
}

#[test]
fn a_seed_replays_its_run() {
    for seed in 0..10 {
        assert_eq!(run(seed, Rules::ALL, false), run(seed, Rules::ALL, false), "seed {seed}");
    }
}
