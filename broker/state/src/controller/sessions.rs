//! When each broker was last heard from.

use std::collections::BTreeMap;

use crate::metadata::NodeId;

/// Longer than a request lives, and short enough to wait out after a clock was set back.
const START_REMEMBERED_MS: i64 = 30_000;

#[derive(Default)]
pub(super) struct Session {
    heard_ms: i64,
    pub applied_position: u64,
    /// Set while the broker shuts down: a position at which it led nothing any more.
    pub handed_over_at: Option<u64>,
}

pub(super) struct Sessions {
    timeout_ms: i64,
    last_now_ms: u64,
    /// A clock that all but stands still while the controller is paused, and so can't hear anybody.
    awake_ms: i64,
    open: BTreeMap<NodeId, Session>,
    /// When each broker last registered, and when that run started by the broker's own clock.
    starts: BTreeMap<NodeId, (i64, u64)>,
}

impl Sessions {
    pub fn new(timeout_ms: u64, now_ms: u64) -> Self {
        Self {
            timeout_ms: timeout_ms as i64,
            last_now_ms: now_ms,
            awake_ms: 0,
            open: BTreeMap::new(),
            starts: BTreeMap::new(),
        }
    }

    pub fn advance(&mut self, now_ms: u64) {
        let longest_step_ms = (self.timeout_ms as u64 / 4).max(super::TICK_MS);
        self.awake_ms += now_ms.saturating_sub(self.last_now_ms).min(longest_step_ms) as i64;
        self.last_now_ms = now_ms;
    }

    pub fn awake_ms(&self) -> u64 {
        self.awake_ms as u64
    }

    pub fn begin(&mut self, broker: NodeId, started_at_ms: u64) {
        self.starts.insert(broker, (self.awake_ms, started_at_ms));
        self.open.insert(broker, Session { heard_ms: self.awake_ms, ..Session::default() });
    }

    /// Whether a run of the broker that started later has just registered.
    pub fn is_superseded(&self, broker: NodeId, started_at_ms: u64) -> bool {
        self.starts.get(&broker).is_some_and(|&(registered_ms, latest_ms)| {
            started_at_ms < latest_ms && self.awake_ms - registered_ms < START_REMEMBERED_MS
        })
    }

    pub fn renew(&mut self, broker: NodeId) -> &mut Session {
        let session = self.open.entry(broker).or_default();
        session.heard_ms = self.awake_ms;
        session
    }

    pub fn backdate(&mut self, broker: NodeId, at_ms: u64) {
        let age_ms = self.last_now_ms.saturating_sub(at_ms).min(self.timeout_ms as u64);
        if let Some(session) = self.open.get_mut(&broker) {
            session.heard_ms = session.heard_ms.min(self.awake_ms - age_ms as i64);
        }
    }

    pub fn end(&mut self, broker: NodeId) {
        self.open.remove(&broker);
    }

    /// The broker's session, unless it has run out.
    pub fn current(&self, broker: NodeId) -> Option<&Session> {
        self.open.get(&broker).filter(|session| self.awake_ms - session.heard_ms < self.timeout_ms)
    }
}
