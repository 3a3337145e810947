//! Threads for calls that wait on a disk: syncs, directory changes and cold reads.
//!
//! They stay out of the ring, where a few slow syncs would occupy the workers that writes need.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use crate::cpus::confine_thread;
use crate::executor::current;

/// Syncs that overlap share one journal commit, so `flush.messages=1` gains from many threads.
const MAX_THREADS: usize = 64;
const STACK_BYTES: usize = 256 << 10;
const IDLE_LIFE: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce() + Send>;

struct Pool {
    /// Bounded by its callers, each of which waits for its job.
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
    /// The most jobs that were running or queued at once, in this period and in the one before.
    peaks: [usize; 2],
    period_began: Option<Instant>,
}

impl Pool {
    /// Jobs wake the idle threads in turn, so under a light load none would ever be idle for long.
    fn has_surplus(&mut self) -> bool {
        if self.period_began.get_or_insert_with(Instant::now).elapsed() >= IDLE_LIFE {
            (self.peaks, self.period_began) = ([0, self.peaks[0]], None);
        }
        self.threads > self.peaks[0].max(self.peaks[1])
    }
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { jobs: VecDeque::new(), threads: 0, idle: 0, peaks: [0; 2], period_began: None });
static JOB_QUEUED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on another thread of the broker's cores.
pub async fn off_shard<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (reply, result) = oneshot::channel();
    submit(&current().broker_cpus, Box::new(move || drop(reply.send(work()))));
    result.await.expect("every job runs")
}

pub(crate) fn submit(cpus: &Arc<[usize]>, job: Job) {
    let mut pool = lock();
    pool.jobs.push_back(job);
    pool.peaks[0] = pool.peaks[0].max(pool.threads - pool.idle + pool.jobs.len());
    if pool.idle >= pool.jobs.len() || pool.threads == MAX_THREADS {
        drop(pool);
        JOB_QUEUED.notify_one();
        return;
    }
    let cpus = cpus.clone();
    let spawned = std::thread::Builder::new().name("disk".into()).stack_size(STACK_BYTES).spawn(move || {
        // It would otherwise inherit the one core of the shard that made it.
        let _ = confine_thread(&cpus);
        serve();
    });
    if spawned.is_ok() {
        pool.threads += 1;
    } else if pool.threads == 0 {
        // With no thread to be had, stalling this shard beats never answering.
        let job = pool.jobs.pop_back().expect("just queued");
        drop(pool);
        job();
    }
}

fn serve() {
    let mut pool = lock();
    loop {
        while let Some(job) = pool.jobs.pop_front() {
            drop(pool);
            job();
            pool = lock();
        }
        if pool.has_surplus() {
            pool.threads -= 1;
            return;
        }
        pool.idle += 1;
        let (woken, wait) = JOB_QUEUED.wait_timeout(pool, IDLE_LIFE).unwrap_or_else(PoisonError::into_inner);
        pool = woken;
        pool.idle -= 1;
        if wait.timed_out() && pool.jobs.is_empty() {
            pool.threads -= 1;
            return;
        }
    }
}
