//! What a group waits for.

use super::Name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Timer {
    pub group: Name,
    pub kind: TimerKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum TimerKind {
    /// Looks for expired offsets.
    Retention,
    /// Ends a classic group's wait for joins, or for syncs.
    Phase,
    Session(Name),
    /// Ends a consumer group's wait for one member to do its part of a rebalance.
    Rebalance(Name),
}

pub(super) type Timers = crate::timers::Timers<Timer>;
