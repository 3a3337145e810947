//! Deadlines, kept in one ordered map per shard.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use crate::executor::current;

/// Stands in for waits too long to add to an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Default)]
pub(crate) struct Timers {
    waiting: RefCell<BTreeMap<(Instant, u64), Waker>>,
    last_id: Cell<u64>,
}

impl Timers {
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.waiting.borrow().first_key_value().map(|(key, _)| key.0)
    }

    pub(crate) fn fire(&self, now: Instant) {
        let mut waiting = self.waiting.borrow_mut();
        while let Some(due) = waiting.first_entry().filter(|entry| entry.key().0 <= now) {
            due.remove().wake();
        }
    }
}

struct Sleep {
    deadline: Instant,
    id: Option<u64>,
    timers: &'static Timers,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if Instant::now() >= self.deadline {
            return Poll::Ready(());
        }
        let timers = self.timers;
        let id = *self.id.get_or_insert_with(|| timers.last_id.replace(timers.last_id.get() + 1));
        timers.waiting.borrow_mut().insert((self.deadline, id), cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.timers.waiting.borrow_mut().remove(&(self.deadline, id));
        }
    }
}

pub async fn sleep_until(deadline: Instant) {
    Sleep { deadline, id: None, timers: &current().timers }.await;
}

pub async fn sleep(duration: Duration) {
    sleep_until(Instant::now() + duration.min(LONGEST_WAIT)).await;
}

/// `None` if `deadline` comes first. A future that is ready at once costs no timer.
pub async fn timeout_at<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    futures_lite::future::or(async { Some(future.await) }, async {
        sleep_until(deadline).await;
        None
    })
    .await
}

pub async fn timeout<T>(duration: Duration, future: impl Future<Output = T>) -> Option<T> {
    timeout_at(Instant::now() + duration.min(LONGEST_WAIT), future).await
}

/// The wall clock, in milliseconds since 1970.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Milliseconds from a clock that is never set, the same on every shard.
pub fn steady_ms() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as i64
}
