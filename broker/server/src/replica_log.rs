//! A partition's log joined to its replica's state: all of replication but the waiting and the network.
//!
//! It names no runtime and reads no clock, so the simulator runs it as the broker does.

use std::cell::{Cell, RefCell};

use bytes::{Bytes, BytesMut};
use millrace_log::{Appended, Disk, Log, LogError, Refusal};
use millrace_state::controller::{IsrChange, LogReport};
use millrace_state::metadata::{Image, NodeId, PartitionImage};
use millrace_state::replica::{Claim, Leadership, Replica, ReplicaConfig};
use millrace_state::safety::Rule;
use millrace_wire::batch::{BatchHeader, Marker};
use millrace_wire::fetch::{Partition as Asked, PartitionResponse};
use millrace_wire::{ErrorCode, TopicPartition};
use tokio::sync::Mutex;

#[derive(Clone, Copy, Debug)]
pub struct Time {
    /// Since 1970.
    pub wall_ms: i64,
    /// From a clock that is never set, so that setting the other expels no follower.
    pub steady_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

/// Stands for an append until [`ReplicaLog::verdict`] has an answer for it.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    next_offset: i64,
    acks: Acks,
    run: u32,
}

impl Ticket {
    pub fn acks(self) -> Acks {
        self.acks
    }

    pub fn with_acks(self, acks: Acks) -> Self {
        Self { acks, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Consumer,
    /// A consumer that is too old to be sent to a follower.
    LeaderOnlyConsumer,
    /// A tool that compares replicas. It sees past the high watermark.
    Inspector,
    Follower {
        id: NodeId,
        broker_epoch: i64,
    },
}

/// What a fetch may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Below(i64),
    /// The reader's log parts from this one: here is the last epoch that they share, and its end.
    Diverged(i32, i64),
}

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("the leader answers: {0}")]
    Refused(ErrorCode),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    NoRoom(Refusal),
}

pub struct ReplicaLog<D: Disk> {
    id: TopicPartition,
    log: Log<D>,
    replica: RefCell<Replica>,
    /// Held while the role changes, and while a leader's answer changes the log.
    changing: Mutex<()>,
    /// A former leader's last writes have yet to end, and with them its log.
    is_settling: Cell<bool>,
    /// The log has lost data, and may have holes that its end does not show.
    is_suspect: Cell<bool>,
    /// Rises whenever offsets that were given out may go to other batches.
    run: Cell<u32>,
    /// The tickets of the run before hold up to this offset.
    kept_offset: Cell<i64>,
}

impl<D: Disk> ReplicaLog<D> {
    pub fn new(id: TopicPartition, log: Log<D>, config: ReplicaConfig) -> Self {
        let replica = RefCell::new(Replica::new(config));
        Self {
            id,
            is_suspect: Cell::new(log.has_lost_data()),
            log,
            replica,
            changing: Mutex::new(()),
            is_settling: Cell::new(false),
            run: Cell::new(0),
            kept_offset: Cell::new(-1),
        }
    }

    pub fn log(&self) -> &Log<D> {
        &self.log
    }

    pub fn leader_epoch(&self) -> i32 {
        self.replica.borrow().leader_epoch()
    }

    /// The leader epoch and the partition epoch.
    pub fn epochs(&self) -> (i32, i32) {
        (self.leader_epoch(), self.as_leader(Leadership::partition_epoch).unwrap_or(-1))
    }

    pub fn leads(&self) -> bool {
        self.replica.borrow().leadership().is_some()
    }

    /// `None` unless this replica leads.
    pub fn as_leader<T>(&self, look: impl FnOnce(&Leadership) -> T) -> Option<T> {
        self.replica.borrow().leadership().map(look)
    }

    pub fn followed(&self) -> Option<NodeId> {
        self.replica.borrow().followed()
    }

    pub fn is_in_sync(&self) -> bool {
        self.replica.borrow().is_in_sync()
    }

    /// Takes the role that an image gives. Images must come in order.
    pub async fn apply(&self, partition: &PartitionImage, image: &Image, now: Time) {
        let _changing = self.changing.lock().await;
        if partition.leader == self.replica.borrow().node() {
            // Nobody holds anything better.
            self.clear_suspicion().await;
        }
        let led = self.leads();
        self.replica.borrow_mut().apply(partition, image, self.log.end_offset(), now.steady_ms);
        if self.leads() {
            self.log.begin_epoch(partition.leader_epoch);
            self.tick(now.steady_ms);
        } else if led {
            self.void_tickets_past(-1);
            self.is_settling.set(true);
            // Whoever waits for these batches is told that this replica no longer leads.
            let _ = Box::pin(self.log.commit(now.wall_ms)).await;
            self.is_settling.set(false);
        }
    }

    async fn clear_suspicion(&self) {
        // A marker that stays only makes the next start copy the log once more.
        if self.is_suspect.replace(false)
            && let Err(error) = Box::pin(self.log.forget_loss()).await
        {
            tracing::warn!("{error}");
        }
    }

    /// Moves the high watermark, and proposes another ISR if one is due. Time alone can make one due.
    pub fn tick(&self, steady_ms: i64) {
        if let Some(leadership) = self.replica.borrow_mut().leadership_mut() {
            leadership.written(self.log.end_offset(), steady_ms);
            self.log.raise_high_watermark(leadership.replicated_offset(steady_ms));
            leadership.reconsider(self.log.high_watermark(), steady_ms);
        }
    }

    /// Gives a validated batch its offsets, and queues it for [`Self::commit`].
    pub fn append(
        &self,
        batch: BytesMut,
        header: &BatchHeader,
        acks: Acks,
        wall_ms: i64,
    ) -> Result<(Appended, Ticket), Refusal> {
        self.append_with(acks, |leader_epoch| self.log.append(batch, header, leader_epoch, wall_ms))
    }

    pub fn append_marker(
        &self,
        marker: Marker,
        transaction_version: i8,
        wall_ms: i64,
    ) -> Result<(Appended, Ticket), Refusal> {
        self.append_with(Acks::All, |epoch| {
            self.log.append_marker(marker, transaction_version, epoch, wall_ms)
        })
    }

    fn append_with(
        &self,
        acks: Acks,
        append: impl FnOnce(i32) -> Result<Appended, Refusal>,
    ) -> Result<(Appended, Ticket), Refusal> {
        let refuse = |code, message: &str| Err(Refusal { code, message: message.to_owned() });
        match self.as_leader(Leadership::has_min_isr) {
            None => refuse(ErrorCode::NotLeaderOrFollower, "this broker does not lead the partition"),
            Some(false) if acks == Acks::All => {
                refuse(ErrorCode::NotEnoughReplicas, "fewer replicas are in sync than min.insync.replicas")
            }
            Some(_) => {
                let appended = append(self.leader_epoch())?;
                Ok((appended, Ticket { next_offset: appended.next_offset, acks, run: self.run.get() }))
            }
        }
    }

    /// Writes what is queued. An error voids the tickets of all that was not written.
    pub async fn commit(&self, now: Time) -> Result<(), LogError> {
        let outcome = self.log.commit(now.wall_ms).await;
        if outcome.is_err() {
            self.void_tickets_past(if self.leads() { self.log.end_offset() } else { -1 });
        }
        self.tick(now.steady_ms);
        outcome
    }

    fn void_tickets_past(&self, offset: i64) {
        self.run.update(|run| run.wrapping_add(1));
        self.kept_offset.set(offset);
    }

    /// `None` while the producer has to wait. After an error the batch may still be in the log.
    pub fn verdict(&self, ticket: Ticket) -> Option<Result<(), ErrorCode>> {
        let Some(has_min_isr) = self.as_leader(Leadership::has_min_isr) else {
            return Some(Err(ErrorCode::NotLeaderOrFollower));
        };
        let is_void = match self.run.get().wrapping_sub(ticket.run) {
            0 => false,
            1 => ticket.next_offset > self.kept_offset.get(),
            _ => true,
        };
        match ticket.acks {
            _ if is_void => Some(Err(ErrorCode::KafkaStorageError)),
            _ if ticket.next_offset > self.log.end_offset() => None,
            Acks::Leader => Some(Ok(())),
            Acks::All if ticket.next_offset <= self.log.high_watermark() => Some(Ok(())),
            Acks::All if !has_min_isr => Some(Err(ErrorCode::NotEnoughReplicasAfterAppend)),
            Acks::All => None,
        }
    }

    /// `claimed` is the leader epoch that a client knows, or -1 if it has none.
    pub fn check_epoch(&self, claimed: i32) -> Result<(), ErrorCode> {
        match claimed {
            _ if self.log.is_offline() => Err(ErrorCode::KafkaStorageError),
            -1 => Ok(()),
            _ if claimed < self.leader_epoch() => Err(ErrorCode::FencedLeaderEpoch),
            _ if claimed > self.leader_epoch() => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// Checks a fetch. A follower's also tells how far it is, which can move the high watermark.
    pub fn admit(&self, reader: Reader, asked: &Asked, steady_ms: i64) -> Result<Access, ErrorCode> {
        let is_follower = matches!(reader, Reader::Follower { .. });
        if !is_follower || self.replica.borrow().rules().holds(Rule::FenceFetches) {
            self.check_epoch(asked.current_leader_epoch.max(if is_follower { 0 } else { -1 }))?;
        }
        // A consumer would take a hole in a suspect log for a gap that compaction left.
        let may_read_a_follower =
            matches!(reader, Reader::Consumer | Reader::Inspector) && !self.is_suspect.get();
        if !self.leads() && !may_read_a_follower {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        if asked.fetch_offset < self.log.start_offset() || is_follower && self.parts_before_start(asked) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        if asked.last_fetched_epoch >= 0 && self.leads() {
            let shared = self.log.end_of_epoch(asked.last_fetched_epoch);
            let (epoch, end_offset) = shared.ok_or(ErrorCode::OffsetOutOfRange)?;
            if epoch < asked.last_fetched_epoch || end_offset < asked.fetch_offset {
                return Ok(Access::Diverged(epoch, end_offset));
            }
        }
        if asked.fetch_offset > self.log.end_offset() {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        if let Reader::Follower { id, broker_epoch } = reader {
            let claim =
                Claim { broker_epoch, start_offset: asked.log_start_offset, end_offset: asked.fetch_offset };
            if let Some(leadership) = self.replica.borrow_mut().leadership_mut() {
                leadership.fetched(id, claim, steady_ms)?;
            }
            self.tick(steady_ms);
        }
        Ok(Access::Below(match reader {
            Reader::Consumer | Reader::LeaderOnlyConsumer => self.log.high_watermark(),
            Reader::Inspector | Reader::Follower { .. } => self.log.end_offset(),
        }))
    }

    /// Whether a follower that ends at this log's start may hold other records than were deleted here. The
    /// ends of epochs don't show it, as none is given below the start.
    fn parts_before_start(&self, asked: &Asked) -> bool {
        asked.fetch_offset == self.log.start_offset()
            && asked.log_start_offset < asked.fetch_offset
            && asked.last_fetched_epoch >= 0
            && self.log.epoch_at(asked.fetch_offset - 1) != Some(asked.last_fetched_epoch)
    }

    /// What to ask the leader next. `None` unless this replica follows one.
    pub fn position(&self, max_bytes: i32) -> Option<Asked> {
        self.followed().filter(|_| self.is_steady())?;
        Some(Asked {
            index: self.id.partition,
            current_leader_epoch: self.leader_epoch(),
            // No log holds -1, so the leader answers with its start.
            fetch_offset: if self.is_suspect.get() { -1 } else { self.log.end_offset() },
            last_fetched_epoch: self.log.last_epoch().unwrap_or(-1),
            log_start_offset: self.log.start_offset(),
            max_bytes,
        })
    }

    fn is_steady(&self) -> bool {
        !self.is_settling.get() && !self.log.is_offline()
    }

    /// Takes the leader's answer to `asked`, unless the role or the log has changed since.
    pub async fn follow(
        &self,
        asked: Asked,
        answer: &PartitionResponse,
        records: Bytes,
        wall_ms: i64,
    ) -> Result<(), FollowError> {
        let _changing = self.changing.lock().await;
        let now = self.position(asked.max_bytes);
        if now.is_none_or(|now| Asked { log_start_offset: asked.log_start_offset, ..now } != asked) {
            return Ok(());
        }
        let (log, rules) = (&self.log, self.replica.borrow().rules());
        match (answer.error, answer.diverging_epoch) {
            (Some(ErrorCode::OffsetOutOfRange), _) if answer.log_start_offset >= 0 => {
                let start_offset = answer.log_start_offset;
                tracing::info!("copying {:?} anew, from its leader's start at {start_offset}", log.dir());
                Box::pin(log.restart_at(start_offset)).await?;
                self.clear_suspicion().await;
            }
            (Some(code), _) => return Err(FollowError::Refused(code)),
            (None, Some((epoch, end_offset))) => {
                let end_offset = match rules.holds(Rule::TruncateByEpoch) {
                    true => Box::pin(log.truncate_diverged(epoch, end_offset)).await?,
                    false => Box::pin(log.truncate_to(log.high_watermark())).await?,
                };
                let from = asked.fetch_offset;
                tracing::info!(
                    "cut {:?} from offset {from} back to {end_offset}, to match its leader",
                    log.dir()
                );
            }
            (None, None) => {
                let is_checked = rules.holds(Rule::CheckFetchedBatches);
                let newest_epoch = if is_checked { asked.current_leader_epoch } else { i32::MAX };
                log.append_replicated(records, newest_epoch, wall_ms).await?;
                log.raise_high_watermark(answer.high_watermark);
                if answer.log_start_offset > log.start_offset() {
                    Box::pin(log.follow_start(answer.log_start_offset)).await?;
                }
            }
        }
        Ok(())
    }

    /// Whether the controller has to hear [`Self::isr_change`] or [`Self::log_report`].
    pub fn needs_controller(&self) -> bool {
        let replica = self.replica.borrow();
        replica.leadership().map_or_else(|| replica.is_leaderless(), Leadership::has_proposal)
    }

    /// To be sent again and again, until an image ends it.
    pub fn isr_change(&self) -> Option<IsrChange> {
        self.as_leader(|leadership| leadership.proposal(self.id)).flatten()
    }

    /// While there is no leader, the controller may have to choose by what each replica holds.
    pub fn log_report(&self) -> Option<LogReport> {
        (self.replica.borrow().is_leaderless() && self.is_steady()).then(|| LogReport {
            partition: self.id,
            leader_epoch: self.leader_epoch(),
            // With an epoch, a log with holes could beat a whole one.
            last_epoch: self.log.last_epoch().filter(|_| !self.is_suspect.get()).unwrap_or(-1),
            end_offset: self.log.end_offset(),
        })
    }
}
