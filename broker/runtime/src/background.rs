//! Long work that gives way to a shard's other tasks.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::task::ready;
use std::time::{Duration, Instant};

use crate::executor::current;
use crate::timer::sleep_until;

const REST_PER_WORK: u32 = 3;
const MIN_REST: Duration = Duration::from_millis(1);

/// Runs `work` for at most a quarter of the time while other tasks run, and without limit otherwise.
/// It must call [`pause`](crate::pause) often.
pub async fn in_background<T>(work: impl Future<Output = T>) -> T {
    let (mut work, mut rest) = (pin!(work), pin!(None));
    let (mut last_run, mut others_ran, mut owed) = (current().runs(), false, Duration::ZERO);
    poll_fn(|context| {
        let run = current().runs();
        others_ran |= run - mem::replace(&mut last_run, run) > 1;
        if let Some(resting) = rest.as_mut().as_pin_mut() {
            ready!(Future::poll(resting, context));
            rest.set(None);
        }
        let started = Instant::now();
        // If it is pending, its wake brings us back to start the rest.
        let outcome = work.as_mut().poll(context);
        if mem::take(&mut others_ran) {
            owed += started.elapsed() * REST_PER_WORK;
        }
        if owed >= MIN_REST {
            rest.set(Some(sleep_until(Instant::now() + mem::take(&mut owed))));
        }
        outcome
    })
    .await
}
