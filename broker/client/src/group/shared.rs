//! What the reading thread and the membership thread tell each other.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{GroupId, LeaveGroupRequest};

use super::{Generation, GroupConfig, Partitions};
use crate::{ClientError, Dialer, text};

/// Leaving only spares the others a session timeout, so it is not worth a long wait.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_NOTICES: usize = 16;

pub(super) struct Assignment {
    pub generation: Generation,
    pub partitions: Partitions,
    pub cooperative: bool,
}

/// The membership thread moves on to `Reading` and `Revoking`, and the reader back to `Joining`.
#[derive(Clone)]
pub(super) enum Phase {
    Joining,
    Reading(Arc<Assignment>),
    Revoking,
}

pub(super) struct State {
    pub phase: Phase,
    /// Empty while the coordinator knows no such member.
    pub member_id: String,
    pub coordinator_address: String,
    pub polled_at: Instant,
    pub closed: bool,
    pub failure: Option<ClientError>,
    pub notices: Vec<String>,
}

pub(super) struct Shared {
    pub config: GroupConfig,
    dialer: Dialer,
    state: Mutex<State>,
    changed: Condvar,
    /// Held during a LeaveGroup, so that the process does not end while the other thread is sending one.
    leaving: Mutex<()>,
}

impl Shared {
    pub fn new(config: GroupConfig, dialer: Dialer) -> Self {
        let state = State {
            phase: Phase::Joining,
            member_id: String::new(),
            coordinator_address: String::new(),
            polled_at: Instant::now(),
            closed: false,
            failure: None,
            notices: Vec::new(),
        };
        Self { config, dialer, state: Mutex::new(state), changed: Condvar::new(), leaving: Mutex::new(()) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state and wakes the other thread.
    pub fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    /// Waits until `ready` or the timeout, and no longer than the member lives.
    pub fn wait(&self, timeout: Duration, ready: impl Fn(&State) -> bool) {
        let waiting = |state: &mut State| !(ready(state) || state.closed || state.failure.is_some());
        drop(self.changed.wait_timeout_while(self.state(), timeout, waiting));
    }

    pub fn notice(&self, notice: String) {
        let mut state = self.state();
        if state.notices.len() < MAX_NOTICES {
            state.notices.push(notice);
        }
    }

    /// Uses a connection of its own, because the membership thread's may be parked in a JoinGroup. A static
    /// member stays, so that its restart causes no rebalance.
    pub fn leave(&self) {
        let _leaving = self.leaving.lock();
        let (member_id, address) = {
            let mut state = self.state();
            (std::mem::take(&mut state.member_id), state.coordinator_address.clone())
        };
        if member_id.is_empty() || self.config.instance_id.is_some() {
            return;
        }
        let request = LeaveGroupRequest::default()
            .with_group_id(GroupId(text(&self.config.group_id)))
            .with_members(vec![MemberIdentity::default().with_member_id(text(&member_id))]);
        // If this fails, the session's expiry has the same effect.
        let _ = self
            .dialer
            .open(&address, LEAVE_TIMEOUT)
            .and_then(|mut connection| connection.request(&request, 3..=5));
    }
}

/// Lets another thread end a membership whose reader is stuck.
#[derive(Clone)]
pub struct GroupHandle(pub(super) Arc<Shared>);

impl GroupHandle {
    /// Leaves the group for good, without committing.
    pub fn leave(&self) {
        self.0.update(|state| state.closed = true);
        self.0.leave();
    }
}
