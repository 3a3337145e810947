//! What the control thread's tasks share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use millrace_state::metadata::records::EndpointV1;
use millrace_state::metadata::{Image, NodeId};
use millrace_wire::Id128;
use tokio::sync::{mpsc, watch};

use super::assurance::Assurance;
use super::contacts::Contacts;
use super::protocol::commands::HeartbeatV1;
use super::protocol::messages::{ControllerV1, StatusV1};
use super::raft::RaftId;
use super::seat::Seat;
use super::security::Security;
use super::service::GRACE_MS;
use super::{ControlError, founding};
use crate::config::{Address, QuorumSettings};

/// The most that the clock advances between two readings.
const MAX_STEP: Duration = Duration::from_millis(400);
/// Above any timeout, so that one can always be subtracted.
const FIRST_MS: u64 = 1 << 40;
/// Two rounds of pings.
const NOTICED_WITHIN_MS: u64 = 500;
const REMINDER_AFTER: Duration = Duration::from_secs(2);
const REMINDER_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Active {
    Here,
    At(Address, RaftId),
}

pub struct Hub {
    pub settings: QuorumSettings,
    pub security: Security,
    pub node_id: NodeId,
    pub run: Id128,
    /// Means nothing on a broker that is no controller.
    pub raft_id: RaftId,
    pub endpoint: Option<EndpointV1>,
    /// Set once a controller belongs to a cluster.
    pub seat: OnceLock<Seat>,
    /// The newest committed image.
    pub image: watch::Sender<Arc<Image>>,
    /// Set once a broker is registered.
    pub heartbeat: watch::Sender<Option<HeartbeatV1>>,
    pub is_stalled: AtomicBool,
    /// Raised when a ping ends or the Raft node's state changes.
    pub changed: watch::Sender<()>,
    /// Raised to ping everyone at once.
    pub hurry: watch::Sender<()>,
    contacts: Mutex<Contacts>,
    assurance: Mutex<Assurance>,
    clock: Mutex<(Instant, Duration)>,
    failures: mpsc::Sender<ControlError>,
}

impl Hub {
    pub fn new(
        settings: QuorumSettings,
        security: Security,
        node_id: NodeId,
        raft_id: RaftId,
        endpoint: Option<EndpointV1>,
        failures: mpsc::Sender<ControlError>,
    ) -> Self {
        let run = Id128::random();
        Self {
            settings,
            security,
            node_id,
            run,
            raft_id,
            endpoint,
            seat: OnceLock::new(),
            image: watch::Sender::default(),
            heartbeat: watch::Sender::default(),
            is_stalled: AtomicBool::new(false),
            changed: watch::Sender::default(),
            hurry: watch::Sender::default(),
            contacts: Mutex::new(Contacts { own_run: run.0, ..Contacts::default() }),
            assurance: Mutex::default(),
            clock: Mutex::new((Instant::now(), Duration::ZERO)),
            failures,
        }
    }

    /// Stands still while this process does: its own pause must not look like the others' silence.
    pub fn now_ms(&self) -> u64 {
        let (read_at, elapsed) = &mut *self.clock.lock().expect("nothing panics while it holds the clock");
        let now = Instant::now();
        *elapsed += (now - std::mem::replace(read_at, now)).min(MAX_STEP);
        FIRST_MS + elapsed.as_millis() as u64
    }

    /// Whether the others may not have noticed this run yet.
    pub fn is_young(&self) -> bool {
        self.now_ms() < FIRST_MS + NOTICED_WITHIN_MS
    }

    /// The lock is not re-entrant, and several of the methods here take it.
    pub fn contacts(&self) -> MutexGuard<'_, Contacts> {
        self.contacts.lock().expect("nothing panics while it holds the contacts")
    }

    /// Whether no other node can reach this one, or be reached.
    pub fn is_lone(&self) -> bool {
        self.settings.roles.controller && self.endpoint.is_none()
    }

    pub fn silence(&self) -> Duration {
        Duration::from_millis(self.settings.silence_ms)
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// Ends the process with this error, unless another came first.
    pub fn fail(&self, error: ControlError) {
        let _ = self.failures.try_send(error);
    }

    pub fn leads(&self) -> bool {
        self.seat.get().is_some_and(|seat| seat.leads(&self.contacts()))
    }

    pub fn active(&self) -> Option<Active> {
        if self.leads() {
            return Some(Active::Here);
        }
        self.contacts().leader().map(|it| Active::At(it.address.clone(), it.controller.raft_id))
    }

    pub fn assurance(&self) -> MutexGuard<'_, Assurance> {
        self.assurance.lock().expect("nothing panics while it holds the assurance")
    }

    /// Takes in the answer to a ping that left at `asked_at`. The active controller itself is assured by its voters.
    pub fn reassure(&self, asked_at: Instant, answer: &StatusV1) {
        let Some(controller) = answer.controller.as_ref().filter(|_| self.contacts().is_ours(answer)) else {
            return;
        };
        let (session_timeout_ms, position) = if controller.leads {
            (controller.session_timeout_ms, answer.position)
        } else {
            let StatusV1 { controller: own, position, .. } = self.status();
            let Some(own) = own.filter(|own| own.leads && controller.term <= own.term) else { return };
            // A successor may have missed this node for longer than the voter that answered.
            (own.session_timeout_ms.min(self.settings.silence_ms + GRACE_MS), position)
        };
        let session_timeout = Duration::from_millis(session_timeout_ms.min(u32::MAX.into()));
        self.assurance().renew(asked_at, Instant::now(), session_timeout, position);
    }

    /// Whether the shards know of every time that this broker was fenced.
    pub fn is_assured(&self) -> bool {
        let applied_position = self.heartbeat.borrow().map_or(0, |it| it.applied_position);
        if self.seat.get().is_some_and(Seat::is_sole_voter) {
            // Only this node could fence it, and would for a stall alone.
            return !self.is_stalled.load(Ordering::Acquire)
                && self.assurance().is_caught_up(applied_position);
        }
        self.active().is_some() && self.assurance().holds(Instant::now(), applied_position)
    }

    pub fn end_stall(&self) {
        let position = self.image().position;
        self.assurance().end_lapse(position);
        self.is_stalled.store(false, Ordering::Release);
    }

    pub fn own_heartbeat(&self) -> Option<HeartbeatV1> {
        self.heartbeat.borrow().filter(|_| !self.is_stalled.load(Ordering::Relaxed))
    }

    pub fn status(&self) -> StatusV1 {
        let contacts = self.contacts();
        let controller = self.settings.roles.controller.then(|| ControllerV1 {
            raft_id: self.raft_id,
            endpoint: self.endpoint.clone(),
            session_timeout_ms: self.settings.session_timeout_ms,
            ..match self.seat.get() {
                Some(seat) => seat.status(&contacts),
                None => ControllerV1 { founders: founding::founders(self, &contacts), ..Default::default() },
            }
        });
        StatusV1 {
            cluster_id: contacts.cluster_id,
            node_id: self.node_id,
            run: self.run.0,
            position: self.image.borrow().position,
            heartbeat: self.own_heartbeat(),
            controller,
            namesake: None,
        }
    }

    /// Looks again whenever `changed` is raised.
    pub async fn wait_for<T>(&self, mut probe: impl FnMut() -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(value) = probe() {
                return value;
            }
            let _ = changed.changed().await;
        }
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        self.wait_for(|| condition().then_some(())).await;
    }

    /// Says now and then what `work` waits for.
    pub async fn explaining<T>(&self, what: impl Fn() -> String, work: impl Future<Output = T>) -> T {
        let remind = async {
            tokio::time::sleep(REMINDER_AFTER).await;
            loop {
                let others = self.contacts().describe();
                tracing::warn!("waiting {}{}{others}", what(), if others.is_empty() { "" } else { ": " });
                tokio::time::sleep(REMINDER_EVERY).await;
            }
        };
        futures_lite::future::or(work, remind).await
    }
}

/// Runs work whose size depends on the metadata's on another thread, so that no ping waits for it.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        // Metadata that is half decided must not be served on.
        Err(error) if error.is_panic() => std::process::abort(),
        Err(_stopping) => std::future::pending().await,
    }
}
