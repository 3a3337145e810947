//! One coordinator, and the one task that loads it, writes its records and keeps its time.
//!
//! Requests change the coordinator at once, and their answers wait here. The task takes all that has gathered,
//! writes the records, and then releases the answers. If a write fails, the coordinator and the answers are
//! dropped, which tells the clients to look for their coordinator again, and the partition is loaded anew. So it
//! is after a write that times out: whether its records count is then for the log to say.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use millrace_runtime::{self as runtime, Signal};
use millrace_state::group::{
    Assignor, Coordinator, GroupConfig, MigrationPolicy, Output, Reply, Ticket, Time, TopicChanges,
};
use millrace_state::metadata::Image;
use millrace_wire::ErrorCode;
use tracing::{error, info};

use super::storage;
use crate::config::{self, GroupSettings};
use crate::partition::Partition;
use crate::shard::Shard;

/// Most loads end sooner than a client that is told of one would try again.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);
const LONGEST_SLEEP_MS: i64 = 3_600_000;

enum State {
    Loading,
    Serving(Box<Serving>),
    Unavailable(ErrorCode),
}

/// Dropping one answers `NotCoordinator`.
type Answer<T> = oneshot::Sender<Result<T, ErrorCode>>;

fn give<T>(answer: Answer<T>, result: Result<T, ErrorCode>) {
    // This fails if the client has gone, which changes nothing for the group.
    let _ = answer.send(result);
}

struct Serving {
    coordinator: Coordinator,
    parked: HashMap<Ticket, Answer<Reply>>,
    last_ticket: u64,
    /// Answers that the next write releases.
    held: Vec<Answer<()>>,
    is_writing: bool,
    /// When the sleeping task will next look at the deadlines.
    alarm_ms: i64,
}

impl Serving {
    fn refuse_all(&mut self, code: ErrorCode) {
        self.held.drain(..).for_each(|answer| give(answer, Err(code)));
        self.parked.drain().for_each(|(_, answer)| give(answer, Err(code)));
    }

    fn has_work(&self) -> bool {
        self.coordinator.has_output()
            || !self.held.is_empty()
            || self.coordinator.next_deadline_ms().is_some_and(|deadline_ms| deadline_ms < self.alarm_ms)
    }
}

pub struct Host {
    partition: Rc<Partition>,
    leader_epoch: i32,
    started: Instant,
    state: RefCell<State>,
    is_closed: Cell<bool>,
    loaded: Signal,
    wake_task: Signal,
}

impl Host {
    pub fn start(shard: &Rc<Shard>, partition: Rc<Partition>) -> Rc<Self> {
        let host = Rc::new(Self {
            leader_epoch: partition.leader_epoch(),
            partition,
            started: Instant::now(),
            state: RefCell::new(State::Loading),
            is_closed: Cell::new(false),
            loaded: Signal::default(),
            wake_task: Signal::default(),
        });
        let (shard, running) = (shard.clone(), host.clone());
        runtime::spawn(async move {
            let closed = running.wake_task.until(|| running.is_closed.get());
            closed.or(shard.stopping()).or(running.run(&shard)).await;
            running.close();
        });
        host
    }

    pub fn still_leads(&self) -> bool {
        let partition = &self.partition;
        !partition.is_closed() && partition.leads() && partition.leader_epoch() == self.leader_epoch
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.enter(State::Unavailable(ErrorCode::NotCoordinator));
        self.wake_task.raise();
    }

    fn enter(&self, state: State) {
        self.state.replace(state);
        self.loaded.raise();
    }

    fn now(&self) -> Time {
        Time { steady_ms: self.started.elapsed().as_millis() as i64, unix_ms: runtime::now_ms() }
    }

    fn with_serving<T>(&self, action: impl FnOnce(&mut Serving) -> T) -> Result<T, ErrorCode> {
        match &mut *self.state.borrow_mut() {
            _ if !self.still_leads() => Err(ErrorCode::NotCoordinator),
            State::Loading => Err(ErrorCode::CoordinatorLoadInProgress),
            State::Serving(serving) => Ok(action(serving)),
            State::Unavailable(code) => Err(*code),
        }
    }

    fn handle<T>(&self, event: impl FnOnce(&mut Serving) -> T) -> Result<T, ErrorCode> {
        self.with_serving(|serving| {
            serving.coordinator.advance(self.now());
            let result = event(serving);
            if serving.has_work() {
                self.wake_task.raise();
            }
            result
        })
    }

    /// A coordinator that is loading takes the newest image when it is done.
    pub fn apply_image(&self, image: &Arc<Image>, changes: &TopicChanges) {
        let _ = self.handle(|serving| serving.coordinator.apply_image(image.clone(), changes));
    }

    async fn wait_for_load(&self) {
        let is_loading = || matches!(*self.state.borrow(), State::Loading);
        if is_loading() {
            runtime::timeout(LOAD_PATIENCE, self.loaded.until(|| !is_loading())).await;
        }
    }

    pub async fn ask<T>(&self, step: impl FnOnce(&mut Coordinator) -> T) -> Result<T, ErrorCode> {
        self.wait_for_load().await;
        let (result, hold) = self.handle(|serving| {
            let result = step(&mut serving.coordinator);
            let hold = (serving.is_writing || serving.coordinator.has_output()).then(|| {
                let (release, hold) = oneshot::channel();
                serving.held.push(release);
                hold
            });
            (result, hold)
        })?;
        if let Some(hold) = hold {
            hold.await.unwrap_or(Err(ErrorCode::NotCoordinator))?;
        }
        Ok(result)
    }

    pub async fn park(&self, step: impl FnOnce(&mut Coordinator, Ticket)) -> Result<Reply, ErrorCode> {
        self.wait_for_load().await;
        let (sender, reply) = oneshot::channel();
        self.handle(|serving| {
            serving.last_ticket += 1;
            let ticket = Ticket(serving.last_ticket);
            serving.parked.insert(ticket, sender);
            step(&mut serving.coordinator, ticket);
        })?;
        reply.await.unwrap_or(Err(ErrorCode::NotCoordinator))
    }

    /// Ends when this broker no longer leads in the same epoch.
    async fn run(&self, shard: &Shard) {
        let mut retry = FIRST_RETRY;
        let commit_timeout = Duration::from_millis(shard.node.config.groups.offsets_commit_timeout_ms as u64);
        while self.still_leads() {
            self.enter(State::Loading);
            if let Err(error) = self.load(shard).await {
                error!("cannot load the groups in {}: {error}", self.partition);
                self.enter(State::Unavailable(ErrorCode::CoordinatorNotAvailable));
                retry = (retry * 2).min(LAST_RETRY);
                runtime::sleep(retry).await;
                continue;
            }
            retry = FIRST_RETRY;
            let Err(cause) = self.serve(commit_timeout).await;
            if !self.still_leads() {
                return;
            }
            let partition = &self.partition;
            shard
                .complaints
                .warn(format_args!("cannot write to {partition}, so its groups are reloaded: {cause}"));
            self.enter(State::Loading);
            runtime::sleep(FIRST_RETRY).await;
        }
    }

    async fn load(&self, shard: &Shard) -> Result<(), storage::LoadError> {
        let settings = &shard.node.config.groups;
        let loader = storage::load(&self.partition, settings.offsets_load_buffer_size as u32).await?;
        let max_batch_bytes = self.partition.settings().log.max_segment_bytes() as usize;
        let config = GroupConfig { max_batch_bytes, ..group_config(settings) };
        let coordinator = loader.finish(config, shard.image(), self.now(), fresh_seed());
        if coordinator.group_count() > 0 {
            info!("groups loaded from {}: {}", self.partition, coordinator.group_count());
        }
        self.enter(State::Serving(Box::new(Serving {
            coordinator,
            parked: HashMap::default(),
            last_ticket: 0,
            held: Vec::new(),
            is_writing: false,
            alarm_ms: 0,
        })));
        Ok(())
    }

    async fn serve(&self, commit_timeout: Duration) -> Result<std::convert::Infallible, ErrorCode> {
        loop {
            let (Output { records, replies }, held) = self.with_serving(|serving| {
                serving.coordinator.advance(self.now());
                serving.is_writing = true;
                (serving.coordinator.take_output(), std::mem::take(&mut serving.held))
            })?;
            let stored = runtime::timeout(commit_timeout, storage::append(&self.partition, records)).await;
            if let Err(cause) = stored.unwrap_or(Err(ErrorCode::RequestTimedOut)) {
                self.with_serving(|serving| {
                    serving.held.extend(held);
                    serving.refuse_all(code_for_clients(cause));
                })?;
                return Err(cause);
            }
            let alarm_ms = self.with_serving(|serving| {
                serving.is_writing = false;
                held.into_iter().for_each(|answer| give(answer, Ok(())));
                for (ticket, reply) in replies {
                    if let Some(answer) = serving.parked.remove(&ticket) {
                        give(answer, Ok(reply));
                    }
                }
                let latest_ms = self.now().steady_ms + LONGEST_SLEEP_MS;
                serving.alarm_ms = serving.coordinator.next_deadline_ms().unwrap_or(latest_ms).min(latest_ms);
                serving.alarm_ms
            })?;
            let has_work =
                self.wake_task.until(|| self.with_serving(|serving| serving.has_work()) != Ok(false));
            runtime::timeout_at(self.started + Duration::from_millis(alarm_ms as u64), has_work).await;
            runtime::pause().await;
        }
    }
}

/// Group clients know no produce errors. Both of these make them find their coordinator and try again.
fn code_for_clients(cause: ErrorCode) -> ErrorCode {
    match cause {
        ErrorCode::NotLeaderOrFollower | ErrorCode::KafkaStorageError => ErrorCode::NotCoordinator,
        _ => ErrorCode::CoordinatorNotAvailable,
    }
}

fn fresh_seed() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

fn group_config(settings: &GroupSettings) -> GroupConfig {
    use config::MigrationPolicy::{Bidirectional, Downgrade, Upgrade};
    let policy = settings.group_consumer_migration_policy;
    GroupConfig {
        classic_min_session_timeout_ms: settings.group_min_session_timeout_ms,
        classic_max_session_timeout_ms: settings.group_max_session_timeout_ms,
        classic_initial_rebalance_delay_ms: settings.group_initial_rebalance_delay_ms,
        classic_max_size: settings.group_max_size as usize,
        consumer_session_timeout_ms: settings.group_consumer_session_timeout_ms,
        consumer_heartbeat_interval_ms: settings.group_consumer_heartbeat_interval_ms,
        consumer_assignment_interval_ms: settings.group_consumer_assignment_interval_ms,
        consumer_max_size: settings.group_consumer_max_size as usize,
        consumer_assignors: settings
            .group_consumer_assignors
            .iter()
            .filter_map(|name| Assignor::named(name))
            .collect(),
        migration: MigrationPolicy {
            upgrade: matches!(policy, Bidirectional | Upgrade),
            downgrade: matches!(policy, Bidirectional | Downgrade),
        },
        offset_metadata_max_bytes: settings.offset_metadata_max_bytes as usize,
        offsets_retention_ms: i64::from(settings.offsets_retention_minutes) * 60_000,
        offsets_retention_check_interval_ms: settings.offsets_retention_check_interval_ms,
        ..GroupConfig::default()
    }
}
