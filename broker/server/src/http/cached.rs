//! A result that many requests share, so that a flood of them costs the shards no more than a trickle.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

/// A result is kept for this many times as long as it took to get, within the bounds below.
const REST_FACTOR: u32 = 4;
const LONGEST_LIFE: Duration = Duration::from_secs(5);

pub struct Cached<T> {
    shortest_life: Duration,
    /// With the end of its life. Locked while it is renewed.
    kept: Arc<Mutex<Option<(T, Instant)>>>,
}

impl<T: Clone + Send + 'static> Cached<T> {
    pub fn new(shortest_life: Duration) -> Self {
        Self { shortest_life, kept: Arc::default() }
    }

    /// `renewal` runs only if the kept result is too old.
    pub async fn get(&self, renewal: impl Future<Output = T> + Send + 'static) -> T {
        let mut kept = self.kept.clone().lock_owned().await;
        if let Some((value, _)) = kept.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return value.clone();
        }
        let shortest_life = self.shortest_life;
        // In a task of its own: clients that hang up early must not start one renewal after another.
        let renewing = tokio::spawn(async move {
            let began = Instant::now();
            let value = renewal.await;
            let life = (began.elapsed() * REST_FACTOR).clamp(shortest_life, LONGEST_LIFE);
            *kept = Some((value.clone(), Instant::now() + life));
            value
        });
        renewing.await.expect("a panic ends the process, and nothing cancels the task")
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_renewal_outlives_the_request_that_began_it() {
        let cached = Cached::new(LONGEST_LIFE);
        assert_eq!(cached.get(async { 1 }).now_or_never(), None);
        assert_eq!(cached.get(async { 2 }).await, 1);
    }
}
