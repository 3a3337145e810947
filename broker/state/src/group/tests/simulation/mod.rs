//! A seeded simulation of one group. Members join, leave, stall and crash, topics change, messages get lost, and
//! the coordinator is reloaded from a compacted log.
//!
//! `MILLRACE_SEED` replays one run, and `MILLRACE_RUNS` sets how many there are.

mod leader;
mod member;
mod server;
mod world;

use self::member::Kind::{self, Consumer, Cooperative, Eager};
use self::world::World;
use super::Slot;

#[derive(Debug, thiserror::Error)]
enum Violation {
    #[error("{0:?} has two owners {1}")]
    TwoOwners(Slot, String),
    #[error("an acknowledged offset of {0:?} is lost")]
    OffsetLost(Slot),
    #[error("a former owner of {0:?} overwrote its offset")]
    OffsetRewound(Slot),
    #[error("a reload changed\n{0}\ninto\n{1}")]
    ReloadDiffers(String, String),
    #[error("the group does not settle: {0}")]
    Unsettled(String),
}

/// A rule that is broken on purpose, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    AnswersBeforeCommit,
    ConfirmsBeforeRevoking,
    StoppedClock,
}

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|value| value.parse().expect("a number"))
}

fn run(seed: u64, kinds: &'static [Kind], flaw: Option<Flaw>) -> Result<(), Violation> {
    let mut world = World::new(seed, kinds, vec![5, 2, 3, 0], flaw);
    for _ in 0..2 {
        world.storm(30_000)?;
        world.settle()?;
    }
    Ok(())
}

fn survives_storms(kinds: &'static [Kind]) {
    let seeds = number_from("MILLRACE_SEED").map(|seed| seed..seed + 1);
    for seed in seeds.unwrap_or(0..number_from("MILLRACE_RUNS").unwrap_or(40)) {
        println!("MILLRACE_SEED={seed}");
        run(seed, kinds, None).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
}

#[test]
fn eager_members_survive_storms() {
    survives_storms(&[Eager]);
}

#[test]
fn cooperative_members_survive_storms() {
    survives_storms(&[Cooperative]);
}

#[test]
fn consumer_members_survive_storms() {
    survives_storms(&[Consumer]);
}

#[test]
fn groups_that_change_protocol_survive_storms() {
    survives_storms(&[Eager, Cooperative, Cooperative, Consumer]);
}

fn is_caught(flaw: Flaw, kinds: &'static [Kind], expected: fn(&Violation) -> bool) -> bool {
    (0..200).filter_map(|seed| run(seed, kinds, Some(flaw)).err()).any(|violation| expected(&violation))
}

#[test]
fn broken_rules_are_caught() {
    use Violation::*;
    assert!(is_caught(Flaw::ConfirmsBeforeRevoking, &[Consumer], |found| matches!(found, TwoOwners(..))));
    assert!(is_caught(Flaw::AnswersBeforeCommit, &[Eager], |found| matches!(found, OffsetLost(_))));
    assert!(is_caught(Flaw::StoppedClock, &[Cooperative], |found| matches!(found, Unsettled(_))));
}

fn a_thousand_members_settle(kinds: &'static [Kind]) -> Result<(), Violation> {
    let mut world = World::new(1, kinds, vec![2000], None);
    for newcomers in [900, 100] {
        for index in 0..newcomers {
            world.add_member(None, vec![0]).frozen_until_ms = index;
        }
        world.settle()?;
    }
    let seats = world.seats();
    assert_eq!(seats.iter().filter(|(_, owned)| owned.len() == 2).count(), 1000);
    world.reload()?;
    world.settle()?;
    assert!(world.seats() == seats, "a reload disturbed a stable group");
    Ok(())
}

#[test]
fn a_thousand_classic_members_settle() -> Result<(), Violation> {
    a_thousand_members_settle(&[Cooperative])
}

#[test]
fn a_thousand_consumer_members_settle() -> Result<(), Violation> {
    a_thousand_members_settle(&[Consumer])
}
