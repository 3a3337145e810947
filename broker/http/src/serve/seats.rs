//! The open connections. When all seats are taken, a newcomer gets that of the one idle for longest,
//! so that silent connections can't lock out a health check.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

/// From a request's head until its response has left, or the next head has come.
const EXCHANGE_WITHIN: Duration = Duration::from_secs(60);

pub struct Seats {
    limit: usize,
    taken: Vec<(Arc<Seat>, JoinHandle<()>)>,
}

pub struct Seat {
    /// When the connection opened, or its latest request began.
    since: Mutex<Instant>,
    is_busy: AtomicBool,
}

impl Seats {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Vec::new() }
    }

    /// Drops `connection` if a handler is at work on every other one.
    pub fn admit<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        connection: impl FnOnce(Arc<Seat>) -> F,
    ) {
        self.taken.retain(|(_, task)| !task.is_finished());
        if self.taken.len() >= self.limit {
            let seats = self.taken.iter().map(|(seat, _)| seat).enumerate();
            let idle = seats.filter(|(_, seat)| !seat.is_busy.load(Ordering::Relaxed));
            let Some((index, _)) = idle.min_by_key(|(_, seat)| seat.since()) else { return };
            self.taken.swap_remove(index).1.abort();
        }
        let seat = Arc::new(Seat { since: Mutex::new(Instant::now()), is_busy: AtomicBool::new(false) });
        self.taken.push((seat.clone(), tokio::spawn(connection(seat))));
    }
}

impl Seat {
    fn since(&self) -> Instant {
        *self.since.lock().expect("no holder panics")
    }

    pub fn begin_exchange(&self) {
        *self.since.lock().expect("no holder panics") = Instant::now();
    }

    /// Keeps the seat while `work` runs.
    pub async fn hold<T>(&self, work: impl Future<Output = T>) -> T {
        self.is_busy.store(true, Ordering::Relaxed);
        let result = work.await;
        self.is_busy.store(false, Ordering::Relaxed);
        result
    }

    pub async fn overstayed(&self) {
        while self.since().elapsed() < EXCHANGE_WITHIN {
            sleep_until(self.since() + EXCHANGE_WITHIN).await;
        }
    }
}
