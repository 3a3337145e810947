//! The life of the broker's process: start, serve until a signal, stop.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures_channel::oneshot;
use futures_lite::future::block_on;
use millrace_runtime::{self as runtime, ShardThread};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use tracing::{Level, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{self, BrokerConfig};
use crate::descriptors::Descriptors;
use crate::node::{Door, ImageInbox, Node};
use crate::shard::{Applier, Shard, ShardId};
use crate::{control, folders, listeners};

type Failure = Box<dyn Error>;

/// Runs a broker from a properties file and `KEY=VALUE` overrides, until SIGTERM or SIGINT.
pub fn run(file: Option<&Path>, overrides: &[String]) -> ExitCode {
    // A log that can't be written is no reason to stop serving.
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    // The Raft library narrates its inner state, which tells an operator nothing.
    let levels = Targets::new().with_default(Level::INFO).with_target("openraft", Level::ERROR);
    let _ = logger.log_internal_errors(false).finish().with(levels).try_init();
    abort_on_panic();
    match serve(file, overrides) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            tracing::error!("{failure}");
            ExitCode::FAILURE
        }
    }
}

/// In any build, a panic on one shard must not leave the others serving half of a broker.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn serve(file: Option<&Path>, overrides: &[String]) -> Result<(), Failure> {
    let mut signals = stop_signals()?;
    let loaded = config::load(file, overrides)?;
    loaded.notices.iter().for_each(|notice| info!("{notice}"));
    loaded.warnings.iter().for_each(|warning| warn!("{warning}"));
    let config = loaded.config;

    // What can fail without touching the disk comes first, so that such a failure leaves no folder.
    let cpus = shard_cpus(&config)?;
    let descriptors = Descriptors::claim(cpus.len())?;
    let bound = listeners::bind(&config)?;
    let (threads, handovers) = start_shards(&config, &cpus)?;
    let folders = folders::open(&config)?;

    let inbox = Arc::new(ImageInbox::default());
    let endpoints = bound.iter().map(|listener| listener.advertised.clone()).collect();
    let publisher = inbox.clone();
    let (control, control_thread) =
        control::start(&config, &folders, endpoints, move |image| publisher.put(image))?;
    let node = Arc::new(Node {
        id: folders.node_id,
        config,
        folders,
        control,
        descriptors,
        doors: cpus.iter().map(|_| Door::default()).collect(),
        fetch_sessions: AtomicUsize::new(0),
        throttles: Default::default(),
        leased_files: AtomicUsize::new(0),
    });
    for handover in handovers {
        let _ = handover.send(node.clone());
    }

    let addresses: Vec<_> = bound.iter().map(|listener| listener.address).collect();
    let (report, started) = oneshot::channel();
    block_on(node.doors[0].mailbox.send(Box::new(move |shard| {
        let shard = shard.clone();
        runtime::spawn(async move {
            let applier = Applier::recover(shard.clone(), inbox).await;
            let _ = report.send(applier.and_then(|applier| {
                runtime::spawn(applier.run());
                listeners::accept(&shard, bound)
            }));
        });
    })));
    let started = block_on(started)?;
    if started.is_ok() {
        let (version, cluster) = (env!("CARGO_PKG_VERSION"), node.folders.cluster_id);
        info!(
            "Millrace {version}, node {} of cluster {cluster}, with io_uring shards on CPUs {cpus:?}",
            node.id
        );
        addresses.iter().for_each(|address| info!("listening on {address}"));
        signals.forever().next();
        info!("stopping");
    }

    for door in &node.doors {
        block_on(door.mailbox.send(Box::new(|shard| shard.stop())));
    }
    let unclosed: usize = threads.into_iter().map(ShardThread::join).sum();
    control_thread.stop();
    started?;
    if unclosed > 0 {
        return Err(
            format!("{unclosed} partitions did not close cleanly; the next start recovers them").into()
        );
    }
    info!("stopped");
    Ok(())
}

fn stop_signals() -> std::io::Result<Signals> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        // A second signal ends the process at once, which is as safe as `kill -9`.
        signal_hook::flag::register_conditional_default(signal, stopping.clone())?;
        signal_hook::flag::register(signal, stopping.clone())?;
    }
    // Past `ulimit -f`, a write should fail and not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Signals::new([SIGTERM, SIGINT])
}

/// The CPU of each shard. With more shards than CPUs, they share.
fn shard_cpus(config: &BrokerConfig) -> Result<Vec<usize>, String> {
    let allowed = runtime::allowed_cpus();
    let chosen = config.shard_cpus.as_ref().unwrap_or(&allowed);
    if let Some(cpu) = chosen.iter().find(|cpu| !allowed.contains(cpu)) {
        return Err(format!("shard.cpus names CPU {cpu}, but this process may use only {allowed:?}"));
    }
    if chosen.is_empty() {
        return Err("cannot read this process's CPU affinity".to_owned());
    }
    let listed = config.shard_cpus.as_ref().map(Vec::len);
    let count = config.num_shards.or(listed).unwrap_or_else(runtime::default_shard_count);
    Ok(chosen.iter().copied().cycle().take(count).collect())
}

type Handover = oneshot::Sender<Arc<Node>>;

/// Each thread waits for the node, and ends with its count of partitions that did not close cleanly.
fn start_shards(
    config: &BrokerConfig,
    cpus: &[usize],
) -> Result<(Vec<ShardThread<usize>>, Vec<Handover>), Failure> {
    let broker_cpus: Arc<[usize]> = config.shard_cpus.clone().unwrap_or_else(runtime::allowed_cpus).into();
    let start = |(index, &cpu)| {
        let (handover, node) = oneshot::channel();
        let main = async move || match node.await {
            Ok(node) => Shard::run(ShardId(index), node).await,
            Err(oneshot::Canceled) => 0,
        };
        Ok((runtime::start(format!("shard-{index}"), cpu, broker_cpus.clone(), main)?, handover))
    };
    cpus.iter().enumerate().map(start).collect()
}
