//! The controller's loop: take the waiting commands, decide them, commit one entry, answer.
//!
//! One entry is in flight at a time, so every draft starts from an image that holds all earlier ones.

use std::ops::Range;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use millrace_state::controller::{Command, Controller, ControllerConfig, Outcome, Registration, Wants};
use millrace_state::metadata::Image;
use millrace_wire::{ErrorCode, Id128};
use openraft::Raft;
use tokio::sync::{mpsc, oneshot};

use super::ControlError;
use super::io_thread::IoThread;
use super::journal::Contents;
use super::log_store::LogStore;
use super::machine::{Applied, Machine, Publish};
use super::quorum::{self, NoNetwork, Quorum, Records};
use super::recovery::RollCall;

/// An entry takes no further command once it has this size, or answers this many.
const ENTRY_BYTES: usize = 1 << 20;
const ENTRY_COMMANDS: usize = 256;
/// How long callers wait for a disk that does not answer.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// Free space that a snapshot must leave, for the new journal and its reserve.
const SPARE_DISK_BYTES: u64 = 4 << 20;

type Reply = oneshot::Sender<Result<(Outcome, u64), ErrorCode>>;

pub struct Queued {
    pub command: Command,
    pub reply: Reply,
}

pub struct Service {
    raft: Raft<Quorum, Machine>,
    machine: Machine,
    folder: PathBuf,
}

impl Service {
    pub async fn start(io: IoThread, log: Contents, snapshot: Applied) -> Result<Self, ControlError> {
        let folder = io.folder().to_owned();
        let machine = Machine::new(io.clone(), snapshot);
        let config = Arc::new(quorum::config().validate().expect("the quorum's settings are constant"));
        let raft = Raft::new(log.raft_id, config, NoNetwork, LogStore::new(io, log), machine.clone()).await;
        let raft = raft.map_err(|cause| ControlError::damaged(&folder, cause))?;
        Ok(Self { raft, machine, folder })
    }

    /// Returns this run's first block of producer ids, which shares the registration's sync.
    pub async fn register(
        &self,
        registration: Registration,
        roll_call: RollCall,
        publish: Publish,
    ) -> Result<Range<i64>, ControlError> {
        self.recover().await?;
        let image = self.machine.image();
        roll_call.check(&image)?;
        let (broker, incarnation) = (registration.id, registration.incarnation);
        let (block, records) = {
            let mut fresh_id = Id128::random;
            let mut controller = lone_controller();
            let mut draft = controller.draft(Image::clone(&image), 0, &mut fresh_id);
            let broker_epoch = draft.decide(Command::RegisterBroker(registration)).into_broker_epoch()?;
            let (applied_position, wants) = (image.position, Wants::Serving);
            draft
                .decide(Command::Heartbeat { broker, broker_epoch, applied_position, wants })
                .into_standing()?;
            let block =
                draft.decide(Command::AllocateProducerIds { broker, incarnation }).into_producer_ids()?;
            (block, draft.finish())
        };
        self.commit(records).await?;
        self.machine.publish_to(publish);
        Ok(block)
    }

    /// Waits until this node leads, and has applied all that it ever committed.
    async fn recover(&self) -> Result<(), ControlError> {
        // Does nothing to a leader that has resumed, which is the rule.
        self.raft.trigger().elect(false).await.map_err(|cause| self.failed(cause))?;
        let Err(cause) = self.raft.wait_for_recovery(Some(RECOVERY_TIMEOUT)).await else { return Ok(()) };
        // A quorum that has stopped tells why only when it is asked for something.
        Err(self.raft.is_initialized().await.map_or_else(|fatal| self.failed(fatal), |_| self.failed(cause)))
    }

    pub async fn serve(&self, mut queue: mpsc::Receiver<Queued>) {
        let failure = loop {
            self.snapshot_if_due().await;
            let Some(first) = queue.recv().await else { return };
            let (answers, records) = self.decide(first, &mut queue);
            if let Err(failure) = self.commit_and_answer(records, answers, &mut queue).await {
                break failure;
            }
        };
        tracing::error!(
            "{failure} Until a restart, records are served but topics and settings cannot change."
        );
        refuse_all(&mut queue, ErrorCode::KafkaStorageError).await;
    }

    pub async fn shut_down(self) {
        if let Err(cause) = self.raft.shutdown().await {
            tracing::warn!("the metadata quorum did not stop cleanly: {cause}");
        }
    }

    fn decide(&self, first: Queued, queue: &mut mpsc::Receiver<Queued>) -> (Vec<(Reply, Outcome)>, Vec<u8>) {
        let mut fresh_id = Id128::random;
        let mut controller = lone_controller();
        let mut draft = controller.draft(Image::clone(&self.machine.image()), 0, &mut fresh_id);
        let mut answers = vec![(first.reply, draft.decide(first.command))];
        while draft.size_bytes() < ENTRY_BYTES
            && answers.len() < ENTRY_COMMANDS
            && let Ok(Queued { command, reply }) = queue.try_recv()
        {
            answers.push((reply, draft.decide(command)));
        }
        (answers, draft.finish())
    }

    async fn commit_and_answer(
        &self,
        records: Vec<u8>,
        answers: Vec<(Reply, Outcome)>,
        queue: &mut mpsc::Receiver<Queued>,
    ) -> Result<(), ControlError> {
        let mut commit = pin!(self.commit(records));
        let in_time = tokio::time::timeout(COMMIT_TIMEOUT, &mut commit).await.ok();
        let position = match &in_time {
            Some(Ok(position)) => Ok(*position),
            Some(Err(_)) => Err(ErrorCode::KafkaStorageError),
            None => Err(ErrorCode::RequestTimedOut),
        };
        for (reply, outcome) in answers {
            // The caller may have left.
            let _ = reply.send(position.map(|position| (outcome, position)));
        }
        if let Some(result) = in_time {
            return result.map(drop);
        }
        tracing::warn!("a write to {:?} has taken over {COMMIT_TIMEOUT:?}: check that disk", self.folder);
        tokio::select! {
            result = commit => result.map(drop),
            () = refuse_all(queue, ErrorCode::RequestTimedOut) => Ok(()),
        }
    }

    /// Returns the position of an image that holds the records.
    async fn commit(&self, records: Vec<u8>) -> Result<u64, ControlError> {
        if !records.is_empty() {
            let records = Records(records.into_boxed_slice().into());
            self.raft.client_write(records).await.map_err(|cause| self.failed(cause))?;
        }
        Ok(self.machine.image().position)
    }

    /// A failed snapshot would stop the quorum, so on a full disk it waits until topics have been deleted.
    async fn snapshot_if_due(&self) {
        let Some(needed_bytes) = self.machine.due_snapshot_bytes() else { return };
        let free_bytes =
            rustix::fs::statvfs(&self.folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if free_bytes.unwrap_or(u64::MAX) >= needed_bytes as u64 + SPARE_DISK_BYTES {
            // If the quorum has failed, the next commit reports it.
            let _ = self.raft.trigger().snapshot().await;
        }
    }

    fn failed(&self, cause: impl ToString) -> ControlError {
        ControlError::Quorum { path: self.folder.clone(), cause: cause.to_string() }
    }
}

/// A lone node has no sessions to keep.
fn lone_controller() -> Controller {
    Controller::new(ControllerConfig::default(), &Image::default(), 0)
}

async fn refuse_all(queue: &mut mpsc::Receiver<Queued>, code: ErrorCode) {
    while let Some(queued) = queue.recv().await {
        let _ = queued.reply.send(Err(code));
    }
}
