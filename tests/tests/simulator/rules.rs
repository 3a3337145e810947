//! The simulator can fail: without any one safety rule it finds a loss.

use fastrand::Rng;
use millrace_state::safety::{Rule, Rules};

use crate::faults::Fault::{self, *};
use crate::plan::{Budget, Plan};
use crate::world::simulate;

/// Far more than any rule needs, so that a change which shifts every run's course does not matter.
const MOST_SEEDS: u64 = 500;

/// The faults that the rule guards against.
fn threats(rule: Rule) -> &'static [Fault] {
    match rule {
        Rule::TruncateByEpoch => &[Kill, KillAll, CutFromPeers],
        Rule::WaitForProposedIsr | Rule::HoldBelowMinIsr | Rule::ExpireEligible => {
            &[CutFromPeers, StallCommits]
        }
        Rule::CheckFetchedBatches => &[RaceATruncation],
        Rule::FenceFetches => &[ReplayAFetch],
        Rule::JoinAtEpochStart => &[Kill, Stop, CutLink],
        Rule::FenceIsrChanges => &[CutLink, CutFromPeers, StallCommits],
        Rule::CheckJoinerEpoch => &[LoseTheJoiner],
        Rule::ElectOnlyComplete => &[Kill, Isolate],
        Rule::KeepEligible | Rule::AwaitLastEligible => &[FellTheLastReplica],
        Rule::DistrustUncleanRestart | Rule::LongestLogWins => &[LosePowerEverywhere],
        Rule::ForgetLostReplicas => &[Wipe, Kill, KillAll],
        Rule::RefuseAbandonedBranch => &[AbandonABranch],
        Rule::CompleteAtMinIsr => &[Reassign, Kill, Wipe],
    }
}

fn verdict(rule: Rule, seed: u64, rules: Rules) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let plan = Plan {
        brokers: if rule == Rule::CompleteAtMinIsr { 4 } else { 3 },
        replicas: 3,
        min_isr: 2,
        grows: false,
        flushes: false,
        elects_uncleanly: false,
        budget: Budget::BelowMinIsr,
        faults: threats(rule).to_vec(),
        ..Plan::draw(&mut random)
    };
    simulate(plan, random, rules, false).verdict
}

#[test]
fn the_absence_of_each_rule_is_noticed() {
    let is_missed = |rule: &&Rule| {
        let rules = Rules::ALL.without(**rule);
        let found = (0..MOST_SEEDS).find_map(|seed| Some((seed, verdict(**rule, seed, rules).err()?)));
        let Some((seed, violation)) = found else { return true };
        println!("without {rule:?}, seed {seed}: {violation}");
        assert_eq!(verdict(**rule, seed, Rules::ALL), Ok(()), "{rule:?} is not to blame, seed {seed}");
        false
    };
    assert_eq!(Vec::from_iter(Rule::EACH.iter().filter(is_missed)), Vec::<&Rule>::new());
}
