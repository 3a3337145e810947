//! One coordinator, and the one task that loads it, writes its records and keeps its time.
//!
//! Requests change the coordinator at once, and their answers wait here. The task takes all that has gathered,
//! writes the records, and then releases the answers. If a write fails, the coordinator and the answers are
//! dropped, which tells the clients to look for their coordinator again, and the partition is loaded anew. So it
//! is after a write that times out: whether its records count is then for the log to say.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use millrace_runtime::{self as runtime, Signal};
use millrace_state::group::{Ticket, Time};
use millrace_wire::ErrorCode;
use tracing::{error, info};

use super::{Machine, storage};
use crate::partition::Partition;
use crate::shard::Shard;

/// Most loads end sooner than a client that is told of one would try again.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Room on a disk comes back without a word, so a stalled coordinator keeps trying.
const LONGEST_STALL: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(30);
const LONGEST_SLEEP_MS: i64 = 3_600_000;

enum State<M: Machine> {
    Loading,
    Serving(Box<Serving<M>>),
    Unavailable(ErrorCode),
}

/// Dropping one answers `NotCoordinator`.
type Answer<T> = oneshot::Sender<Result<T, ErrorCode>>;

fn give<T>(answer: Answer<T>, result: Result<T, ErrorCode>) {
    // This fails if the client has gone, which changes nothing for the coordinator.
    let _ = answer.send(result);
}

struct Serving<M: Machine> {
    coordinator: M,
    parked: HashMap<Ticket, Answer<M::Reply>>,
    last_ticket: u64,
    /// Answers that the next write releases.
    held: Vec<Answer<()>>,
    is_writing: bool,
    /// When the sleeping task will next look at the deadlines.
    alarm_ms: i64,
}

impl<M: Machine> Serving<M> {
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

pub struct Host<M: Machine> {
    pub partition: Rc<Partition>,
    leader_epoch: i32,
    started: Instant,
    state: RefCell<State<M>>,
    is_closed: Cell<bool>,
    loaded: Signal,
    wake_task: Signal,
}

impl<M: Machine> Host<M> {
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

    fn enter(&self, state: State<M>) {
        self.state.replace(state);
        self.loaded.raise();
    }

    fn now(&self) -> Time {
        Time { steady_ms: self.started.elapsed().as_millis() as i64, unix_ms: runtime::now_ms() }
    }

    fn with_serving<T>(&self, action: impl FnOnce(&mut Serving<M>) -> T) -> Result<T, ErrorCode> {
        match &mut *self.state.borrow_mut() {
            _ if !self.still_leads() => Err(ErrorCode::NotCoordinator),
            State::Loading => Err(ErrorCode::CoordinatorLoadInProgress),
            State::Serving(serving) => Ok(action(serving)),
            State::Unavailable(code) => Err(*code),
        }
    }

    fn handle<T>(&self, event: impl FnOnce(&mut Serving<M>) -> T) -> Result<T, ErrorCode> {
        self.with_serving(|serving| {
            serving.coordinator.advance(self.now());
            let result = event(serving);
            if serving.has_work() {
                self.wake_task.raise();
            }
            result
        })
    }

    /// Runs `step` at once, or fails if the coordinator is not serving. What it sees may not be committed yet.
    pub fn tell<T>(&self, step: impl FnOnce(&mut M) -> T) -> Result<T, ErrorCode> {
        self.handle(|serving| step(&mut serving.coordinator))
    }

    async fn wait_for_load(&self) {
        let is_loading = || matches!(*self.state.borrow(), State::Loading);
        if is_loading() {
            runtime::timeout(LOAD_PATIENCE, self.loaded.until(|| !is_loading())).await;
        }
    }

    /// Gives the result of `step` once all that it wrote or read is committed.
    pub async fn ask<T>(&self, step: impl FnOnce(&mut M) -> T) -> Result<T, ErrorCode> {
        let Ok(result) = self.try_ask(|coordinator| Ok::<_, Infallible>(step(coordinator))).await?;
        Ok(result)
    }

    /// As [`Self::ask`], but an `E` comes at once. It is no answer for a client.
    pub async fn try_ask<T, E>(
        &self,
        step: impl FnOnce(&mut M) -> Result<T, E>,
    ) -> Result<Result<T, E>, ErrorCode> {
        self.wait_for_load().await;
        let (result, hold) = self.handle(|serving| {
            let result = step(&mut serving.coordinator);
            let must_wait = result.is_ok() && (serving.is_writing || serving.coordinator.has_output());
            let hold = must_wait.then(|| {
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

    pub async fn park(&self, step: impl FnOnce(&mut M, Ticket)) -> Result<M::Reply, ErrorCode> {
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
    async fn run(self: &Rc<Self>, shard: &Rc<Shard>) {
        let (mut retry, mut rest, mut is_stalled) = (FIRST_RETRY, FIRST_RETRY, false);
        while self.still_leads() {
            self.enter(State::Loading);
            let position = shard.image().position;
            match self.load(shard).await {
                Ok(count) if count == 0 || is_stalled => {}
                Ok(count) => info!("{} loaded from {}: {count}", M::CONTENTS, self.partition),
                Err(error) => {
                    error!("cannot load the {} in {}: {error}", M::CONTENTS, self.partition);
                    self.enter(State::Unavailable(ErrorCode::CoordinatorNotAvailable));
                    retry = (retry * 2).min(LAST_RETRY);
                    runtime::sleep(retry).await;
                    continue;
                }
            }
            retry = FIRST_RETRY;
            is_stalled = true;
            let Err(cause) = self.serve(shard, &mut is_stalled).await;
            if !self.still_leads() {
                return;
            }
            let (partition, contents) = (&self.partition, M::CONTENTS);
            shard
                .complaints
                .warn(format_args!("cannot write to {partition}, so its {contents} are reloaded: {cause}"));
            self.enter(State::Loading);
            // What is overdue at a load, such as a transaction's timeout, is overdue again at the next. New
            // metadata may bring the missing replicas.
            rest = if is_stalled { (rest * 2).min(LONGEST_STALL) } else { FIRST_RETRY };
            runtime::sleep(FIRST_RETRY).await;
            runtime::timeout(rest - FIRST_RETRY, shard.applied(position + 1)).await;
        }
    }

    /// Gives the number of groups or ids.
    async fn load(&self, shard: &Shard) -> Result<usize, storage::LoadError> {
        let loader = storage::load::<M>(&self.partition, M::load_buffer_bytes(&shard.node.config)).await?;
        let coordinator = M::loaded(loader, shard, &self.partition, self.now());
        let count = coordinator.count();
        self.enter(State::Serving(Box::new(Serving {
            coordinator,
            parked: HashMap::default(),
            last_ticket: 0,
            held: Vec::new(),
            is_writing: false,
            alarm_ms: 0,
        })));
        Ok(count)
    }

    /// Clears `is_stalled` once the first write, of what the load itself calls for, has succeeded.
    async fn serve(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        is_stalled: &mut bool,
    ) -> Result<Infallible, ErrorCode> {
        let commit_timeout = M::commit_timeout(&shard.node.config);
        loop {
            let (output, held) = self.with_serving(|serving| {
                serving.coordinator.advance(self.now());
                serving.is_writing = true;
                (serving.coordinator.take_output(), std::mem::take(&mut serving.held))
            })?;
            let stored = runtime::timeout(commit_timeout, M::write(shard, self, output)).await;
            let replies = match stored.unwrap_or(Err(ErrorCode::RequestTimedOut)) {
                Ok(replies) => replies,
                Err(cause) => {
                    self.with_serving(|serving| {
                        serving.held.extend(held);
                        serving.refuse_all(code_for_clients(cause));
                    })?;
                    return Err(cause);
                }
            };
            *is_stalled = false;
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

/// A coordinator's clients know no produce errors. Both of these make them find their coordinator and try again.
fn code_for_clients(cause: ErrorCode) -> ErrorCode {
    match cause {
        ErrorCode::NotLeaderOrFollower | ErrorCode::KafkaStorageError => ErrorCode::NotCoordinator,
        _ => ErrorCode::CoordinatorNotAvailable,
    }
}
