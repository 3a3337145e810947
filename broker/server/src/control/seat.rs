//! A controller's place in the quorum: its Raft node, and what that node's state means.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use millrace_state::controller::{Command, Outcome};
use millrace_wire::ErrorCode;
use openraft::rt::WatchReceiver;
use openraft::{RaftMetrics, ServerState};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::contacts::Contacts;
use super::hub::Hub;
use super::io_thread::IoThread;
use super::journal::Contents;
use super::log_store::LogStore;
use super::machine::{Applied, Machine};
use super::network::Network;
use super::protocol::messages::{ControllerV1, MemberV1};
use super::raft::{self, Membership, Quorum, Raft, RaftId};
use super::service::Queued;
use super::{ControlError, election, membership, service};

const QUEUED_COMMANDS: usize = 1024;
/// Free space that a snapshot must leave, for the new journal and its reserve.
const SPARE_DISK_BYTES: u64 = 4 << 20;

pub struct Seat {
    pub raft: Raft,
    pub machine: Machine,
    pub folder: PathBuf,
    /// This run founded the cluster.
    pub is_newly_founded: bool,
    /// Held while an entry is being committed.
    pub writing: Mutex<()>,
    /// Held while the membership changes.
    pub regrouping: Mutex<()>,
    io: IoThread,
    log: LogStore,
    commands: mpsc::Sender<Queued>,
    reasons_to_stand_aside: AtomicUsize,
    has_failed: AtomicBool,
}

/// Starts the Raft node and its tasks. A founder decides nothing before the quorum has `founders` voters.
pub async fn take(
    hub: Arc<Hub>,
    io: IoThread,
    log: Contents,
    snapshot: Applied,
    founders: Option<usize>,
) -> Result<(), ControlError> {
    let folder = io.folder().to_owned();
    let config = raft::config(log.membership(&snapshot).nodes().count() == 1);
    let log = LogStore::new(io.clone(), log);
    let machine = Machine::new(io.clone(), snapshot, hub.image.clone());
    let raft = Raft::new(hub.raft_id, config, Network(hub.clone()), log.clone(), machine.clone());
    let raft = raft.await.map_err(|cause| ControlError::damaged(&folder, cause))?;
    let (commands, queue) = mpsc::channel(QUEUED_COMMANDS);
    let seat = hub.seat.get_or_init(|| Seat {
        raft,
        machine,
        folder,
        is_newly_founded: founders.is_some(),
        writing: Mutex::default(),
        regrouping: Mutex::default(),
        io,
        log,
        commands,
        reasons_to_stand_aside: AtomicUsize::new(0),
        has_failed: AtomicBool::new(false),
    });
    // Until its first report, openraft shows an empty state.
    let _ = seat.raft.is_initialized().await;
    tokio::spawn(watch_raft(hub.clone()));
    tokio::spawn(election::run(hub.clone()));
    tokio::spawn(membership::run(hub.clone()));
    tokio::spawn(service::run(hub.clone(), queue, founders.unwrap_or(0)));
    Ok(())
}

async fn watch_raft(hub: Arc<Hub>) {
    let seat = hub.seated();
    let mut metrics = seat.raft.metrics();
    let mut applied = None;
    while metrics.changed().await.is_ok() {
        hub.changed.send_replace(());
        let latest = seat.inspect(|raft| raft.last_applied);
        if std::mem::replace(&mut applied, latest) != latest {
            seat.snapshot_if_due().await;
        }
    }
    let Err(cause) = seat.raft.is_initialized().await else { return };
    if matches!(cause, openraft::errors::Fatal::Stopped) {
        return;
    }
    seat.has_failed.store(true, Ordering::Relaxed);
    hub.changed.send_replace(());
    let failure = ControlError::Quorum { path: seat.folder.clone(), cause: cause.to_string() };
    // With other voters the metadata moves on, and this broker would serve by what it last knew.
    if seat.is_sole_voter() && hub.is_serving() {
        tracing::error!(
            "{failure} Until a restart, records are served but topics and settings cannot change."
        );
    } else {
        hub.fail(failure);
    }
}

/// Lets another controller take over, if one can, and waits for the writes in progress.
pub async fn leave(hub: &Hub) {
    let Some(seat) = hub.seat.get() else { return };
    let must_hand_over = hub.leads() && seat.is_dispensable(&hub.contacts());
    if must_hand_over {
        seat.hand_over(hub).await;
    }
    let _aside = seat.stand_aside(hub);
    if let Err(cause) = seat.raft.shutdown().await {
        tracing::warn!("the metadata quorum did not stop cleanly: {cause}");
    }
    seat.io.close().await;
}

impl Hub {
    /// For the tasks that `take` starts.
    pub fn seated(&self) -> &Seat {
        self.seat.get().expect("the seat is taken before its tasks start")
    }
}

/// Whether `counts` holds for a majority, of both sets while the membership changes.
pub fn is_majority(membership: &Membership, counts: impl Fn(RaftId) -> bool) -> bool {
    let mut sets = membership.get_joint_config().iter();
    sets.all(|set| set.iter().filter(|&&id| counts(id)).count() * 2 > set.len())
}

impl Seat {
    pub fn inspect<T>(&self, read: impl FnOnce(&RaftMetrics<Quorum>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub fn stands_aside(&self) -> bool {
        self.reasons_to_stand_aside.load(Ordering::Relaxed) > 0 || self.has_failed()
    }

    /// Whether this is the active controller: Raft's leader, and in touch with a majority.
    pub fn leads(&self, contacts: &Contacts) -> bool {
        self.inspect(|raft| {
            let backs = |id| {
                id == raft.id || contacts.find(id).is_some_and(|it| it.controller.term <= raft.current_term)
            };
            raft.state == ServerState::Leader
                && !self.stands_aside()
                && is_majority(raft.membership_config.membership(), backs)
        })
    }

    pub fn is_sole_voter(&self) -> bool {
        self.inspect(|raft| raft.membership_config.voter_ids().eq([raft.id]))
    }

    /// The voters of the last membership that this node has applied, unless that is a passing one.
    pub fn settled_voters(&self) -> Vec<RaftId> {
        match &self.machine.meta().last_membership.membership().get_joint_config()[..] {
            [voters] => voters.iter().copied().collect(),
            _ => Vec::new(),
        }
    }

    pub fn members(&self) -> Vec<MemberV1> {
        let membership = self.inspect(|raft| raft.membership_config.clone());
        let member = |(&raft_id, peer): (&RaftId, &raft::Peer)| MemberV1 {
            raft_id,
            node_id: peer.node_id,
            votes: membership.voter_ids().any(|id| id == raft_id),
            endpoint: peer.endpoints.first().cloned().map(Into::into),
        };
        membership.nodes().map(member).collect()
    }

    pub fn status(&self, contacts: &Contacts) -> ControllerV1 {
        let term = self.inspect(|raft| raft.current_term);
        let last_entry = self.log.last_id();
        let leads = self.leads(contacts);
        ControllerV1 {
            term,
            last_entry: last_entry.map(Into::into),
            leads,
            hears_leader: leads || contacts.leader().is_some(),
            stands_aside: self.stands_aside(),
            members: self.members(),
            removed: contacts.removed.iter().copied().collect(),
            ..ControllerV1::default()
        }
    }

    /// `NotController` means that another controller should be asked.
    pub async fn decide(&self, command: Command) -> Result<(Outcome, u64), ErrorCode> {
        let (reply, answer) = oneshot::channel();
        self.commands.try_send(Queued { command, reply }).map_err(|_| ErrorCode::RequestTimedOut)?;
        answer.await.unwrap_or(Err(ErrorCode::NotController))
    }

    /// Lets the other voters elect one of themselves, and waits a while for that.
    pub async fn hand_over(&self, hub: &Hub) {
        const PATIENCE: Duration = Duration::from_secs(3);
        let _finished = tokio::time::timeout(PATIENCE, self.writing.lock()).await;
        let _aside = self.stand_aside(hub);
        let _ = tokio::time::timeout(PATIENCE, hub.until(|| hub.contacts().leader().is_some())).await;
    }

    /// Until the result is dropped, this controller neither leads nor stands for election.
    pub fn stand_aside<'a>(&'a self, hub: &'a Hub) -> Aside<'a> {
        self.reasons_to_stand_aside.fetch_add(1, Ordering::Relaxed);
        hub.hurry.send_replace(());
        hub.changed.send_replace(());
        Aside(hub)
    }

    /// Whether the other voters that answer are a majority by themselves.
    pub fn is_dispensable(&self, contacts: &Contacts) -> bool {
        let carries_on = |id| contacts.find(id).is_some_and(|it| !it.controller.stands_aside);
        self.inspect(|raft| is_majority(raft.membership_config.membership(), carries_on))
    }

    /// A failed snapshot would stop the quorum, so on a full disk it waits until topics have been deleted.
    async fn snapshot_if_due(&self) {
        let Some(needed_bytes) = self.machine.due_snapshot_bytes() else { return };
        let free_bytes =
            rustix::fs::statvfs(&self.folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if free_bytes.unwrap_or(u64::MAX) >= needed_bytes as u64 + SPARE_DISK_BYTES {
            let _ = self.raft.trigger().snapshot().await;
        }
    }
}

pub struct Aside<'a>(&'a Hub);

impl Drop for Aside<'_> {
    fn drop(&mut self) {
        self.0.seated().reasons_to_stand_aside.fetch_sub(1, Ordering::Relaxed);
        self.0.changed.send_replace(());
    }
}
