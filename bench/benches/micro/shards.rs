//! Timing on a shard's executor, and the mailbox between two.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion};
use futures_lite::future::block_on;
use millrace_runtime::{Mailbox, ShardThread, allowed_cpus};

fn start(index: usize, main: impl AsyncFnOnce() + Send + 'static) -> ShardThread<()> {
    let cpus = allowed_cpus();
    millrace_runtime::start(format!("shard-{index}"), cpus[index % cpus.len()], cpus.into(), main).unwrap()
}

/// Criterion's thread asks for a number of iterations, and the shard times them with the state from `set_up`.
pub fn bench_on_shard<State: 'static>(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    set_up: impl AsyncFnOnce() -> State + Send + 'static,
    time: impl AsyncFn(&mut State, u64) -> Duration + Send + 'static,
) {
    let orders = Arc::new(Mailbox::new(1));
    let (report, reports) = mpsc::sync_channel(1);
    let inbox = orders.clone();
    let shard = start(0, async move || {
        let mut state = set_up().await;
        while let Some(iterations) = inbox.receive().await {
            report.send(time(&mut state, iterations).await).unwrap();
        }
    });
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|iterations| {
            block_on(orders.send(Some(iterations)));
            reports.recv().expect("the shard failed")
        });
    });
    block_on(orders.send(None));
    shard.join();
}

pub fn mailbox(criterion: &mut Criterion) {
    let mailboxes = Arc::new([Mailbox::new(1024), Mailbox::new(1024)]);
    let shared = mailboxes.clone();
    let echo = start(1, async move || {
        let [requests, replies] = &*shared;
        while let Some(number) = requests.receive().await {
            replies.send(Some(number)).await;
        }
    });
    let shared = mailboxes.clone();
    bench_on_shard(
        &mut criterion.benchmark_group("mailbox"),
        "round trip",
        async move || shared,
        async |mailboxes, iterations| {
            let ([requests, replies], started) = (&**mailboxes, Instant::now());
            for number in 0..iterations {
                requests.send(Some(number)).await;
                assert_eq!(replies.receive().await, Some(number));
            }
            started.elapsed()
        },
    );
    block_on(mailboxes[0].send(None));
    echo.join();
}
