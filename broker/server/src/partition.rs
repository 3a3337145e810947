//! One partition on its owning shard: its log, the producers that wait on it, and the fetches that watch it.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use bytes::BytesMut;
use futures_channel::oneshot;
use millrace_log::{Appended, Log, LogError, Refusal};
use millrace_runtime::{self as runtime, RingDisk, Signal, now_ms};
use millrace_state::metadata::NodeId;
use millrace_wire::batch::BatchHeader;
use millrace_wire::{ErrorCode, TopicPartition};

use crate::config::TopicSettings;
use crate::shard::PlacedTopic;
use crate::watch::{Watch, Watchers};

/// Hears whether appends were committed. One listener can wait for many, told apart by `tag`.
pub trait CommitListener {
    fn settle(&self, tag: usize, outcome: Result<(), ErrorCode>);
}

struct Waiter {
    next_offset: i64,
    listener: Rc<dyn CommitListener>,
    tag: usize,
}

pub struct Partition {
    pub id: TopicPartition,
    topic_name: Arc<str>,
    log: Log<RingDisk>,
    settings: RefCell<Arc<TopicSettings>>,
    leads: Cell<bool>,
    leader_epoch: Cell<i32>,
    waiters: RefCell<Vec<Waiter>>,
    watchers: RefCell<Watchers>,
    is_committing: Cell<bool>,
    commits_ended: Signal,
    is_closed: Cell<bool>,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic_name, self.id.partition)
    }
}

impl Partition {
    pub fn new(id: TopicPartition, topic: &PlacedTopic, log: Log<RingDisk>) -> Rc<Self> {
        Rc::new(Self {
            id,
            topic_name: topic.image.name.clone(),
            log,
            settings: RefCell::new(topic.settings.clone()),
            leads: Cell::new(false),
            leader_epoch: Cell::new(-1),
            waiters: RefCell::default(),
            watchers: RefCell::default(),
            is_committing: Cell::new(false),
            commits_ended: Signal::default(),
            is_closed: Cell::new(false),
        })
    }

    pub fn update(&self, topic: &PlacedTopic, node_id: NodeId) {
        let image = &topic.image.partitions[self.id.partition as usize];
        self.log.set_config(topic.settings.log.clone());
        self.log.raise_high_watermark(self.log.end_offset());
        self.settings.replace(topic.settings.clone());
        self.leads.set(image.leader == node_id);
        if self.leader_epoch.replace(image.leader_epoch) != image.leader_epoch && self.leads() {
            self.log.begin_epoch(image.leader_epoch);
        }
        self.tell_watchers();
    }

    pub fn log(&self) -> &Log<RingDisk> {
        &self.log
    }

    pub fn settings(&self) -> Arc<TopicSettings> {
        self.settings.borrow().clone()
    }

    pub fn leads(&self) -> bool {
        self.leads.get()
    }

    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch.get()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// The offset below which consumers may read. With one replica, that is all that is written.
    pub fn high_watermark(&self) -> i64 {
        self.log.high_watermark()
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

    pub fn watch(&self, watch: &Arc<Watch>, slot: usize) {
        self.watchers.borrow_mut().add(watch, slot);
    }

    pub fn tell_watchers(&self) {
        self.watchers.borrow_mut().tell();
    }

    /// Gives a validated batch its offsets. Unless it is refused, `listener` hears of its commit later.
    pub fn append(
        self: &Rc<Self>,
        batch: BytesMut,
        header: &BatchHeader,
        now_ms: i64,
        listener: Rc<dyn CommitListener>,
        tag: usize,
    ) -> Result<Appended, Refusal> {
        if self.is_closed() {
            return Err(Refusal {
                code: ErrorCode::NotLeaderOrFollower,
                message: format!("{self} is closed"),
            });
        }
        let appended = self.log.append(batch, header, self.leader_epoch(), now_ms)?;
        self.waiters.borrow_mut().push(Waiter { next_offset: appended.next_offset, listener, tag });
        // The task runs after those already queued, so their appends share its write.
        if !self.is_committing.replace(true) {
            runtime::spawn(self.clone().commit_pending());
        }
        Ok(appended)
    }

    /// Appends a batch that the broker built. It takes its place in the log at the call, and the future
    /// gives its base offset once it is committed.
    pub fn append_own(
        self: &Rc<Self>,
        batch: BytesMut,
    ) -> impl Future<Output = Result<i64, ErrorCode>> + use<> {
        let (sender, committed) = oneshot::channel();
        let appended = BatchHeader::parse(&batch).map_err(|_| ErrorCode::CorruptMessage).and_then(|header| {
            let listener = Rc::new(Cell::new(Some(sender)));
            self.append(batch, &header, now_ms(), listener, 0).map_err(|refusal| refusal.code)
        });
        async move {
            let base_offset = appended?.base_offset;
            committed.await.unwrap_or(Err(ErrorCode::NotLeaderOrFollower)).map(|()| base_offset)
        }
    }

    async fn commit_pending(self: Rc<Self>) {
        loop {
            let outcome = if self.log.has_pending() { self.log.commit(now_ms()).await } else { Ok(()) };
            self.log.raise_high_watermark(self.log.end_offset());
            let end_offset = self.high_watermark();
            let mut waiters = self.waiters.borrow_mut();
            for waiter in waiters.extract_if(.., |waiter| waiter.next_offset <= end_offset) {
                waiter.listener.settle(waiter.tag, Ok(()));
            }
            if let Err(error) = outcome {
                tracing::error!("cannot write to {self}: {error}");
                waiters.drain(..).for_each(|waiter| waiter.listener.settle(waiter.tag, Err(error.code())));
            }
            self.tell_watchers();
            if !self.log.has_pending() {
                break;
            }
        }
        self.is_committing.set(false);
        self.commits_ended.raise();
    }

    async fn quiesce(&self) {
        self.is_closed.set(true);
        self.tell_watchers();
        self.commits_ended.until(|| !self.is_committing.get()).await;
    }

    pub async fn close(&self) -> Result<(), LogError> {
        self.quiesce().await;
        self.log.close().await
    }

    pub async fn destroy(&self) -> Result<(), LogError> {
        self.quiesce().await;
        self.log.destroy().await
    }
}

impl CommitListener for Cell<Option<oneshot::Sender<Result<(), ErrorCode>>>> {
    fn settle(&self, _: usize, outcome: Result<(), ErrorCode>) {
        if let Some(sender) = self.take() {
            let _ = sender.send(outcome);
        }
    }
}
