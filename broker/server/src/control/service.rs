//! The active controller's loop: take heartbeats and commands, decide them, commit one entry, answer.
//!
//! One entry is in flight at a time, so every draft starts from an image that holds all earlier ones.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use millrace_state::controller::{Command, Controller, ControllerConfig, Notice, Outcome, TICK_MS};
use millrace_state::metadata::{Image, NodeId};
use millrace_wire::{ErrorCode, Id128};
use openraft::impls::ProgressResponder;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::hub::{Hub, compute};
use super::raft::{LeaderId, Records};

/// An entry takes no further command once it has this size, or answers this many.
const ENTRY_BYTES: usize = 1 << 20;
const ENTRY_COMMANDS: usize = 256;
const TICK: Duration = Duration::from_millis(TICK_MS);
const SLOW_COMMIT: Duration = Duration::from_secs(10);
/// What is left at least of the last active controller's session as a broker.
pub const GRACE_MS: u64 = 600;

type Reply = oneshot::Sender<Result<(Outcome, u64), ErrorCode>>;

pub struct Queued {
    pub command: Command,
    pub reply: Reply,
}

pub async fn run(hub: Arc<Hub>, mut queue: mpsc::Receiver<Queued>, founders: usize) {
    let seat = hub.seated();
    let mut predecessor = None;
    // So that the cluster survives the loss of a node from its first answer on.
    hub.until(|| seat.settled_voters().len() >= founders).await;
    loop {
        let watch = hub.until(|| {
            predecessor = hub.contacts().leader().map(|it| it.status.node_id).or(predecessor);
            hub.leads()
        });
        tokio::select! {
            biased;
            () = watch => {}
            Some(queued) = queue.recv() => {
                let code = if seat.has_failed() { ErrorCode::KafkaStorageError } else { ErrorCode::NotController };
                let _ = queued.reply.send(Err(code));
                continue;
            }
        }
        if let Some(leader) =
            hub.wait_for(|| if hub.leads() { caught_up(&hub).map(Some) } else { Some(None) }).await
        {
            serve(&hub, leader, predecessor.take(), &mut queue).await;
            sleep(TICK).await;
        }
    }
}

/// This leader's id, once it has applied all of its log.
fn caught_up(hub: &Hub) -> Option<LeaderId> {
    hub.seated().inspect(|raft| {
        let last = raft.last_applied.filter(|last| Some(last.index) == raft.last_log_index)?;
        (last.leader_id == raft.vote.leader_id).then_some(last.leader_id)
    })
}

/// Returns when the controller's soft state can no longer be trusted.
async fn serve(hub: &Hub, leader: LeaderId, predecessor: Option<NodeId>, queue: &mut mpsc::Receiver<Queued>) {
    let seat = hub.seated();
    let mut controller = activate(hub, predecessor).await;
    let mut waiting = Vec::new();
    loop {
        let writing = seat.writing.lock().await;
        if !hub.leads() || seat.inspect(|raft| raft.vote.leader_id) != leader {
            return;
        }
        while waiting.len() < ENTRY_COMMANDS
            && let Ok(queued) = queue.try_recv()
        {
            waiting.push(queued);
        }
        let now_ms = hub.now_ms();
        let mut heartbeats = hub.contacts().take_heartbeats(now_ms - hub.settings.session_timeout_ms);
        heartbeats.extend(hub.own_heartbeat());
        let round = Round {
            image: hub.image(),
            now_ms,
            heartbeats: heartbeats.into_iter().map(Into::into).collect(),
            waiting,
        };
        let decided;
        (controller, decided) = compute(move || {
            let decided = round.decide(&mut controller);
            (controller, decided)
        })
        .await;
        waiting = decided.left;

        let committed = if decided.records.is_empty() {
            Some((decided.position, true))
        } else {
            commit(hub, leader, decided.records).await
        };
        // A dropped reply means that another controller should be asked.
        let Some((position, kept_lead)) = committed else { return };
        decided.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
        for (reply, outcome) in decided.answers {
            let _ = reply.send(Ok((outcome, position)));
        }
        drop(writing);
        if !kept_lead {
            return;
        }
        if waiting.is_empty() {
            // A lone node has no session to watch, and sleeps until it is asked.
            let next = if hub.is_lone() {
                queue.recv().await
            } else {
                timeout(TICK, queue.recv()).await.ok().flatten()
            };
            waiting.extend(next);
        }
    }
}

async fn activate(hub: &Hub, predecessor: Option<NodeId>) -> Controller {
    let (image, now_ms, settings) = (hub.image(), hub.now_ms(), &hub.settings);
    let config = ControllerConfig {
        session_timeout_ms: settings.session_timeout_ms,
        auto_leader_rebalance: settings.auto_leader_rebalance,
        leader_imbalance_check_interval_ms: settings.leader_imbalance_check_interval_ms,
        ..ControllerConfig::default()
    };
    let mut controller = compute(move || Controller::new(config, &image, now_ms)).await;
    let mut contacts = hub.contacts();
    // They came before this term, and would count as new.
    contacts.take_heartbeats(now_ms);
    // If the last active controller has died with its broker, the election counts towards that session.
    let runs = contacts
        .callers
        .values()
        .filter(|it| Some(it.status.node_id) == predecessor && contacts.is_ours(&it.status));
    if let Some(last) = runs.max_by_key(|it| it.last_at_ms) {
        let earliest_ms = now_ms - settings.session_timeout_ms.saturating_sub(GRACE_MS);
        controller.last_heard(last.status.node_id, last.last_at_ms.max(earliest_ms));
    }
    controller
}

struct Round {
    image: Arc<Image>,
    now_ms: u64,
    heartbeats: Vec<Command>,
    waiting: Vec<Queued>,
}

struct Decided {
    /// Of the image that was decided on.
    position: u64,
    records: Vec<u8>,
    answers: Vec<(Reply, Outcome)>,
    notices: Vec<Notice>,
    left: Vec<Queued>,
}

impl Round {
    fn decide(self, controller: &mut Controller) -> Decided {
        let mut fresh_id = Id128::random;
        let mut draft = controller.draft(Image::clone(&self.image), self.now_ms, &mut fresh_id);
        for heartbeat in self.heartbeats {
            draft.decide(heartbeat);
        }
        draft.tick();
        let mut waiting = self.waiting.into_iter().filter(|queued| !queued.reply.is_closed());
        let mut answers = Vec::new();
        while draft.size_bytes() < ENTRY_BYTES
            && let Some(Queued { command, reply }) = waiting.next()
        {
            answers.push((reply, draft.decide(command)));
        }
        let notices = draft.take_notices();
        Decided {
            notices,
            position: self.image.position,
            records: draft.finish(),
            answers,
            left: waiting.collect(),
        }
    }
}

/// The entry's position, and whether this controller was active all the while.
async fn commit(hub: &Hub, leader: LeaderId, records: Vec<u8>) -> Option<(u64, bool)> {
    let seat = hub.seated();
    let (responder, written) = ProgressResponder::complete_only();
    let records = Records(records.into_boxed_slice().into());
    seat.raft.write(records).with_leader(leader).responder(responder).await.ok()?;
    let mut written = pin!(async { Some(written.await.ok()?.ok()?.log_id.index) });
    tokio::select! {
        biased;
        position = &mut written => return Some((position?, true)),
        () = hub.until(|| !hub.leads()) => {}
        () = sleep(SLOW_COMMIT) => {
            tracing::warn!("a change of the metadata has taken over {SLOW_COMMIT:?}: check the controllers' disks");
            if seat.is_dispensable(&hub.contacts()) {
                let _aside = seat.stand_aside(hub);
                return Some((timeout(SLOW_COMMIT, written).await.ok()??, false));
            }
        }
    }
    let deposed = hub.until(|| seat.has_failed() || seat.inspect(|raft| raft.vote.leader_id) != leader);
    tokio::select! {
        biased;
        position = written => Some((position?, false)),
        () = deposed => None,
    }
}
