//! One partition on its owning shard: its replica, the producers that wait on it, and the fetches that watch it.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use bytes::BytesMut;
use futures_channel::oneshot;
use millrace_log::{Appended, Guard, Log, LogError, Refusal};
use millrace_runtime::{self as runtime, RingDisk, Signal, now_ms, steady_ms};
use millrace_state::metadata::{Image, is_internal_topic};
use millrace_state::replica::Leadership;
use millrace_wire::batch::{BatchHeader, Marker};
use millrace_wire::{ErrorCode, TopicPartition};

use crate::config::TopicSettings;
use crate::disks::{Room, Tab};
use crate::replica_log::{Acks, ReplicaLog, Ticket, Time};
use crate::replication::Replication;
use crate::shard::PlacedTopic;
use crate::watch::{Watch, Watchers};

/// Reached only while followers stall and the controller can't be asked to drop them.
const MAX_WAITERS: usize = 100_000;
/// The longest wait for followers, whatever the request's timeout.
const MAX_WAIT_MS: i64 = 300_000;

/// Hears whether appends were committed. One listener can wait for many, told apart by `tag`.
pub trait CommitListener {
    fn settle(&self, tag: usize, outcome: Result<(), ErrorCode>);
}

struct Waiter {
    ticket: Ticket,
    deadline_ms: i64,
    listener: Rc<dyn CommitListener>,
    tag: usize,
}

pub struct Partition {
    pub id: TopicPartition,
    pub tab: Tab,
    topic_name: Arc<str>,
    replica: ReplicaLog<RingDisk>,
    replication: Rc<Replication>,
    settings: RefCell<Arc<TopicSettings>>,
    /// Earlier images don't know that this replica has lost its data.
    first_position: u64,
    has_peers: Cell<bool>,
    waiters: RefCell<Vec<Waiter>>,
    /// They wait for the high watermark.
    consumers: RefCell<Watchers>,
    /// They wait for the log's end.
    followers: RefCell<Watchers>,
    /// The high watermark and the end that the watchers last heard of.
    told: Cell<(i64, i64)>,
    is_overseen: Cell<bool>,
    is_committing: Cell<bool>,
    /// Whether the last write failed. Clients retry without end, and the log may lie on the same full disk.
    is_failing: Cell<bool>,
    commits_ended: Signal,
    is_closed: Cell<bool>,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic_name, self.id.partition)
    }
}

fn now() -> Time {
    Time { wall_ms: now_ms(), steady_ms: steady_ms() }
}

impl Partition {
    pub fn new(
        id: TopicPartition,
        topic: &PlacedTopic,
        log: Log<RingDisk>,
        room: Rc<Room>,
        replication: Rc<Replication>,
        first_position: u64,
    ) -> Rc<Self> {
        Rc::new(Self {
            id,
            tab: Tab::new(room, is_internal_topic(&topic.image.name)),
            topic_name: topic.image.name.clone(),
            replica: ReplicaLog::new(id, log, replication.config),
            replication,
            settings: RefCell::new(topic.settings.clone()),
            first_position,
            has_peers: Cell::new(false),
            waiters: RefCell::default(),
            consumers: RefCell::default(),
            followers: RefCell::default(),
            told: Cell::new((-1, -1)),
            is_overseen: Cell::new(false),
            is_committing: Cell::new(false),
            is_failing: Cell::new(false),
            commits_ended: Signal::default(),
            is_closed: Cell::new(false),
        })
    }

    pub async fn update(self: &Rc<Self>, topic: &PlacedTopic, image: &Image) {
        if image.position < self.first_position {
            return;
        }
        let state = &topic.image.partitions[self.id.partition as usize];
        let mut is_news = !Arc::ptr_eq(&self.settings.replace(topic.settings.clone()), &topic.settings);
        self.log().set_config(topic.settings.log.clone());
        self.has_peers.set(state.replicas.len() > 1);
        let (followed, leader_epoch) = (self.replica.followed(), self.leader_epoch());
        self.replica.apply(state, image, now()).await;
        is_news |= leader_epoch != state.leader_epoch;
        if is_news {
            self.replication.links.notice(followed, self);
            self.replication.links.notice(self.replica.followed(), self);
        }
        self.settle();
        self.tell_watchers();
    }

    pub fn topic_name(&self) -> &Arc<str> {
        &self.topic_name
    }

    pub fn replica(&self) -> &ReplicaLog<RingDisk> {
        &self.replica
    }

    pub fn log(&self) -> &Log<RingDisk> {
        self.replica.log()
    }

    pub fn settings(&self) -> Arc<TopicSettings> {
        self.settings.borrow().clone()
    }

    pub fn leads(&self) -> bool {
        self.replica.leads()
    }

    pub fn leader_epoch(&self) -> i32 {
        self.replica.leader_epoch()
    }

    pub fn is_new_leader_to(&self, producer_id: i64) -> bool {
        let last_offset = self.log().last_offset_of(producer_id);
        self.replica.as_leader(|leadership| leadership.is_new_to(last_offset, steady_ms())) == Some(true)
    }

    pub fn has_peers(&self) -> bool {
        self.has_peers.get()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// The offset below which consumers may read.
    pub fn high_watermark(&self) -> i64 {
        self.log().high_watermark()
    }

    /// `watch` hears once that the high watermark, the start or the role has changed.
    pub fn watch(&self, watch: &Arc<Watch>, slot: usize) {
        self.consumers.borrow_mut().add(watch, slot);
    }

    /// As [`Self::watch`], but it is the log's end that wakes it.
    pub fn watch_end(&self, watch: &Arc<Watch>, slot: usize) {
        self.followers.borrow_mut().add(watch, slot);
    }

    pub fn tell_watchers(&self) {
        self.consumers.borrow_mut().tell();
        self.followers.borrow_mut().tell();
    }

    /// Gives a validated batch its offsets, and has it written. [`Self::await_verdict`] must follow.
    pub fn append(
        self: &Rc<Self>,
        batch: BytesMut,
        header: &BatchHeader,
        acks: Acks,
        now_ms: i64,
    ) -> Result<(Appended, Ticket), Refusal> {
        let appended = self.append_with(|| {
            self.tab.charge(batch.len())?;
            self.replica.append(batch, header, acks, now_ms)
        });
        if !self.is_committing.get() {
            self.tab.cancel();
        }
        appended
    }

    fn append_with(
        self: &Rc<Self>,
        append: impl FnOnce() -> Result<(Appended, Ticket), Refusal>,
    ) -> Result<(Appended, Ticket), Refusal> {
        if self.is_closed() {
            let message = format!("{self} is closed");
            return Err(Refusal { code: ErrorCode::NotLeaderOrFollower, message });
        }
        self.tab.check_online()?;
        if self.waiters.borrow().len() >= MAX_WAITERS {
            let message = format!("{MAX_WAITERS} batches already wait for the followers of {self}");
            return Err(Refusal { code: ErrorCode::NotEnoughReplicas, message });
        }
        let appended = append()?;
        // The task runs after those already queued, so their appends share its write.
        if !self.is_committing.replace(true) {
            runtime::spawn(self.clone().commit_pending());
        }
        Ok(appended)
    }

    /// `listener` hears what becomes of an append. `timeout_ms` bounds the wait for followers.
    pub fn await_verdict(
        &self,
        ticket: Ticket,
        timeout_ms: i64,
        listener: Rc<dyn CommitListener>,
        tag: usize,
    ) {
        let has_deadline = self.has_peers() && ticket.acks() == Acks::All;
        let deadline_ms = if has_deadline { steady_ms() + timeout_ms.min(MAX_WAIT_MS) } else { i64::MAX };
        self.waiters.borrow_mut().push(Waiter { ticket, deadline_ms, listener, tag });
    }

    /// Appends a batch that the broker built. It takes its place in the log at the call, and the future
    /// gives its base offset once all in-sync replicas have it.
    pub fn append_own(
        self: &Rc<Self>,
        batch: BytesMut,
    ) -> impl Future<Output = Result<i64, ErrorCode>> + use<> {
        let placed = self.place_guarded(batch, None);
        async move { placed?.await }
    }

    /// As [`Self::append_own`], but a refusal comes at once. A transactional batch needs an open
    /// transaction, or a guard that still holds.
    pub fn place_guarded(
        self: &Rc<Self>,
        batch: BytesMut,
        guard: Option<Guard>,
    ) -> Result<impl Future<Output = Result<i64, ErrorCode>> + use<>, ErrorCode> {
        let header = BatchHeader::parse(&batch).map_err(|_| ErrorCode::CorruptMessage)?;
        if header.has(BatchHeader::TRANSACTIONAL) {
            self.log().check_guard(header.producer_id, header.producer_epoch, guard).map_err(|it| it.code)?;
        }
        self.once_committed(self.append(batch, &header, Acks::All, now_ms()))
    }

    /// As [`Self::place_guarded`], for a marker.
    pub fn place_marker(
        self: &Rc<Self>,
        marker: Marker,
        transaction_version: i8,
    ) -> Result<impl Future<Output = Result<i64, ErrorCode>> + use<>, ErrorCode> {
        self.once_committed(
            self.append_with(|| self.replica.append_marker(marker, transaction_version, now_ms())),
        )
    }

    fn once_committed(
        &self,
        appended: Result<(Appended, Ticket), Refusal>,
    ) -> Result<impl Future<Output = Result<i64, ErrorCode>> + use<>, ErrorCode> {
        let (Appended { base_offset, .. }, ticket) = appended.map_err(|refusal| refusal.code)?;
        let (sender, committed) = oneshot::channel();
        self.await_verdict(ticket, MAX_WAIT_MS, Rc::new(Cell::new(Some(sender))), 0);
        Ok(
            async move { committed.await.unwrap_or(Err(ErrorCode::NotLeaderOrFollower)).map(|()| base_offset) },
        )
    }

    async fn commit_pending(self: Rc<Self>) {
        loop {
            if self.log().has_pending() {
                let began = now();
                let _writing = self.tab.write(began.steady_ms);
                let written = self.replica.commit(began).await;
                let was_failing = self.is_failing.replace(written.is_err());
                if let Err(error) = written {
                    if !was_failing {
                        tracing::error!("cannot write to {self}: {error}");
                    }
                    self.tell_watchers();
                }
            }
            self.settle();
            if !self.log().has_pending() {
                break;
            }
        }
        self.tab.cancel();
        self.is_committing.set(false);
        self.commits_ended.raise();
    }

    /// Tells waiters and watchers what has changed. It follows every call that can change the replica.
    pub fn settle(self: &Rc<Self>) {
        self.waiters.borrow_mut().retain(|waiter| {
            let verdict = self.replica.verdict(waiter.ticket);
            verdict.map(|verdict| waiter.listener.settle(waiter.tag, verdict)).is_none()
        });
        let (high_watermark, end_offset) = (self.high_watermark(), self.log().end_offset());
        let (told_high_watermark, told_end_offset) = self.told.replace((high_watermark, end_offset));
        let has_risen = high_watermark != told_high_watermark;
        // Followers need the high watermark at once only if consumers read from them.
        if end_offset != told_end_offset || (has_risen && self.replication.serves_consumers_from_followers) {
            self.followers.borrow_mut().tell();
        } else if has_risen {
            self.followers.borrow_mut().hint();
        }
        if has_risen {
            self.consumers.borrow_mut().tell();
        }
        if !self.is_overseen.get() && !self.is_at_rest() {
            self.is_overseen.set(true);
            self.replication.overseer.add(self.clone());
        }
    }

    /// Whether time alone can change nothing.
    fn is_at_rest(&self) -> bool {
        let lags = || self.has_peers() && self.replica.as_leader(Leadership::has_laggards) == Some(true);
        self.is_closed() || !(self.replica.needs_controller() || lags())
    }

    /// Does what time has made due, and says whether to call it again.
    pub fn oversee(self: &Rc<Self>, steady_ms: i64) -> bool {
        self.replica.tick(steady_ms);
        self.settle();
        self.fail_waiters(ErrorCode::RequestTimedOut, |waiter| waiter.deadline_ms <= steady_ms);
        self.is_overseen.set(!self.is_at_rest());
        self.is_overseen.get()
    }

    fn fail_waiters(&self, code: ErrorCode, chosen: impl FnMut(&mut Waiter) -> bool) {
        for waiter in self.waiters.borrow_mut().extract_if(.., chosen) {
            waiter.listener.settle(waiter.tag, Err(code));
        }
    }

    async fn quiesce(self: &Rc<Self>) {
        self.is_closed.set(true);
        self.tell_watchers();
        self.replication.links.notice(self.replica.followed(), self);
        self.commits_ended.until(|| !self.is_committing.get()).await;
        self.fail_waiters(ErrorCode::NotLeaderOrFollower, |_| true);
    }

    pub async fn close(self: &Rc<Self>) -> Result<(), LogError> {
        // Abandoned after a failed sync, which the controller may not have heard of.
        if self.is_closed() {
            return Err(LogError::Closed);
        }
        self.quiesce().await;
        self.log().close().await
    }

    pub async fn abandon(self: &Rc<Self>) {
        self.quiesce().await;
        self.log().abandon().await;
    }

    pub async fn destroy(self: &Rc<Self>) -> Result<(), LogError> {
        self.quiesce().await;
        self.log().destroy().await
    }
}

impl CommitListener for Cell<Option<oneshot::Sender<Result<(), ErrorCode>>>> {
    fn settle(&self, _: usize, outcome: Result<(), ErrorCode>) {
        if let Some(sender) = self.take() {
            let _ = sender.send(outcome);
        }
    }
}
