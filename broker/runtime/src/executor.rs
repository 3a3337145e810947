//! The loop of a shard's thread: run tasks for a time slice, then take one turn in the ring.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use async_task::{Runnable, Task};
use crossbeam_queue::SegQueue;
use rustix::event::{EventfdFlags, eventfd};

use crate::StartError;
use crate::cpus::confine_thread;
use crate::in_place::InPlace;
use crate::ring::{Observer, Ring};
use crate::timer::Timers;

const TIME_SLICE: Duration = Duration::from_micros(500);
/// More than one request takes. Past it, a sender resumes early beside tasks that keep waking each other.
const MOST_STEPS_LET_BY: usize = 12;

/// How other threads reach an executor.
struct Doorbell {
    /// Bounded by the number of tasks: each is queued at most once.
    woken: SegQueue<Runnable>,
    asleep: AtomicBool,
    eventfd: OwnedFd,
}

pub(crate) struct Executor {
    pub(crate) ring: Ring,
    pub(crate) timers: Timers,
    pub(crate) in_place: InPlace,
    /// The cores of the whole broker, for work that leaves the shard.
    pub(crate) broker_cpus: Arc<[usize]>,
    ready: RefCell<VecDeque<Runnable>>,
    doorbell: Arc<Doorbell>,
    slice_ends: Cell<Instant>,
    pub(crate) polled_at: Cell<Instant>,
    runs: Cell<u64>,
}

thread_local! {
    // Leaked: a shard lasts as long as its process, and the tasks that it leaves are never dropped.
    static CURRENT: OnceCell<&'static Executor> = const { OnceCell::new() };
}

pub(crate) fn current() -> &'static Executor {
    CURRENT.with(|current| *current.get().expect("this runs on a shard's thread"))
}

/// The doorbell's completion has done its job by ending the sleep.
struct Unheeded;

impl Observer for Unheeded {
    fn notice(&self, _: i16) {}
}

pub struct ShardThread<T>(JoinHandle<Option<T>>);

impl<T> ShardThread<T> {
    pub fn join(self) -> T {
        let ended = self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        ended.expect("`start` returns only threads that started")
    }
}

/// Starts a thread pinned to `cpu`, which runs `main` and the tasks that it spawns until `main` ends.
pub fn start<T: Send + 'static>(
    name: String,
    cpu: usize,
    broker_cpus: Arc<[usize]>,
    main: impl AsyncFnOnce() -> T + Send + 'static,
) -> Result<ShardThread<T>, StartError> {
    let (report, started) = mpsc::sync_channel(1);
    let thread =
        std::thread::Builder::new().name(name).spawn(move || match Executor::install(cpu, broker_cpus) {
            Ok(executor) => {
                let _ = report.send(Ok(()));
                Some(executor.run(task(async move { main().await })))
            }
            Err(error) => {
                let _ = report.send(Err(error));
                None
            }
        });
    let thread = thread.map_err(StartError::Thread)?;
    started.recv().expect("the thread reports before it ends")?;
    Ok(ShardThread(thread))
}

impl Executor {
    fn install(cpu: usize, broker_cpus: Arc<[usize]>) -> Result<&'static Self, StartError> {
        confine_thread(&[cpu]).map_err(|source| StartError::Pin { cpu, source })?;
        let ring = Ring::new(&broker_cpus).map_err(|error| StartError::from_ring_setup(&error))?;
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| StartError::from_ring_setup(&error.into()))?;
        // A watch fires on every write, so the counter never has to be read.
        ring.watch(eventfd.as_raw_fd(), libc::POLLIN, Rc::new(Unheeded));
        let executor = Box::leak(Box::new(Self {
            ring,
            timers: Timers::default(),
            in_place: InPlace::default(),
            broker_cpus,
            ready: RefCell::default(),
            doorbell: Arc::new(Doorbell { woken: SegQueue::new(), asleep: AtomicBool::new(false), eventfd }),
            slice_ends: Cell::new(Instant::now()),
            polled_at: Cell::new(Instant::now()),
            runs: Cell::new(0),
        }));
        Ok(CURRENT.with(|current| *current.get_or_init(|| executor)))
    }

    /// How often a task has been polled.
    pub(crate) fn runs(&self) -> u64 {
        self.runs.get()
    }

    fn run<T>(&self, main: Task<T>) -> T {
        loop {
            let now = self.run_slice();
            if main.is_finished() {
                return futures_lite::future::block_on(main);
            }
            self.take_turn(now);
        }
    }

    fn run_slice(&self) -> Instant {
        let mut now = Instant::now();
        self.slice_ends.set(now + TIME_SLICE);
        self.timers.fire(now);
        self.collect_woken();
        while now < self.slice_ends.get() {
            let Some(runnable) = self.ready.borrow_mut().pop_front() else { break };
            self.runs.update(|runs| runs + 1);
            self.polled_at.set(now);
            runnable.run();
            now = Instant::now();
        }
        self.in_place.end_slice();
        now
    }

    fn collect_woken(&self) {
        while let Some(runnable) = self.doorbell.woken.pop() {
            self.ready.borrow_mut().push_back(runnable);
        }
    }

    fn take_turn(&self, now: Instant) {
        let mut wait = Some(Duration::ZERO);
        if self.ready.borrow().is_empty() {
            self.doorbell.asleep.store(true, Ordering::Relaxed);
            // Pairs with the fence in `schedule`: either we see the task, or its waker sees us asleep.
            fence(Ordering::SeqCst);
            if self.doorbell.woken.is_empty() {
                wait = self.timers.next_deadline().map(|deadline| deadline.saturating_duration_since(now));
            }
        }
        self.ring.enter(wait);
        self.doorbell.asleep.store(false, Ordering::Relaxed);
        self.ring.reap();
    }
}

fn schedule(doorbell: &Arc<Doorbell>, runnable: Runnable) {
    match CURRENT.with(|current| current.get().copied()) {
        Some(here) if Arc::ptr_eq(&here.doorbell, doorbell) => here.ready.borrow_mut().push_back(runnable),
        _ => {
            doorbell.woken.push(runnable);
            fence(Ordering::SeqCst);
            if doorbell.asleep.load(Ordering::Relaxed) && doorbell.asleep.swap(false, Ordering::Relaxed) {
                // It fails only when the counter is full, after 2^64 wakes.
                let _ = rustix::io::write(&doorbell.eventfd, &1u64.to_ne_bytes());
            }
        }
    }
}

/// Queues `future` on this shard. Dropping the task cancels it.
pub fn task<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    let executor = current();
    let doorbell = &executor.doorbell;
    let (runnable, task) = async_task::spawn_local(future, move |runnable| schedule(doorbell, runnable));
    executor.ready.borrow_mut().push_back(runnable);
    task
}

/// Queues `future` on this shard, to run to its end.
pub fn spawn(future: impl Future<Output = ()> + 'static) {
    task(future).detach();
}

/// Lets other tasks and the ring have a turn, if the time slice is used up.
pub async fn pause() {
    if Instant::now() >= current().slice_ends.get() {
        futures_lite::future::yield_now().await;
    }
}

/// [`pause`] for a task that fills every slice. A request takes several tasks in a row, and each would wait
/// a slice behind this one. So it stands back until the others are done, or have had a slice themselves.
pub async fn give_way() {
    let (executor, began) = (current(), Instant::now());
    if began < executor.slice_ends.get() {
        return;
    }
    for _ in 0..MOST_STEPS_LET_BY {
        futures_lite::future::yield_now().await;
        if executor.ready.borrow().is_empty() || executor.polled_at.get() >= began + TIME_SLICE {
            return;
        }
    }
}
