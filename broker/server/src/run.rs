//! The life of a node's process: start, serve until a signal, stop.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures_channel::oneshot;
use futures_lite::future::{block_on, or, pending};
use millrace_runtime::{self as runtime, ShardThread};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use tracing::{info, warn};

use crate::config::{self, BrokerConfig, Loaded};
use crate::control::{self, ControlError};
use crate::descriptors::Descriptors;
use crate::disks;
use crate::folders::Claim;
use crate::http;
use crate::listeners::{self, Bound};
use crate::logging::{self, ALWAYS};
use crate::node::{Door, ImageInbox, Node, on_shard};
use crate::shard::{Applier, Shard, ShardId};

type Failure = Box<dyn Error>;

/// Runs a node from a properties file and `KEY=VALUE` overrides, until SIGTERM or SIGINT.
pub fn run(file: Option<&Path>, overrides: &[String]) -> ExitCode {
    report(|| serve(config::load(file, overrides)?))
}

/// Runs a controller that is no broker. Its file may be a `zookeeper.properties`.
pub fn run_controller(file: Option<&Path>, overrides: &[String]) -> ExitCode {
    report(|| {
        let loaded = config::load_controller(file, overrides)?;
        let own_names = loaded.own_names.clone();
        let reword = |message: String, (ours, theirs): &(&str, &str)| {
            message.replace(&format!(" {ours}"), &format!(" {theirs}"))
        };
        serve(loaded).map_err(|failure| own_names.iter().fold(failure.to_string(), reword).into())
    })
}

fn report(node: impl FnOnce() -> Result<(), Failure>) -> ExitCode {
    abort_on_panic();
    match node() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // Settings that can't be read say nothing about the log either.
            logging::start(BrokerConfig::default().logging);
            failure.to_string().lines().for_each(|line| tracing::error!("{line}"));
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

fn serve(Loaded { config, notices, warnings, .. }: Loaded) -> Result<(), Failure> {
    logging::start(config.logging);
    let signal = stop_signal()?;
    notices.iter().for_each(|notice| info!("{notice}"));
    warnings.iter().for_each(|warning| warn!("{warning}"));

    // What can fail without touching the disk comes first, so that such a failure leaves no folder.
    let cpus = if config.quorum.roles.broker { shard_cpus(&config)? } else { Vec::new() };
    let tls = Arc::new(crate::tls::Contexts::load(&config)?);
    tls.warnings().iter().for_each(|warning| warn!("{warning}"));
    let descriptors = Descriptors::claim(&config, cpus.len().max(1))?;
    let bind = |listener| listeners::bind(&config, listener);
    let bound: Vec<_> = config.listeners.iter().map(bind).collect::<Result<_, _>>()?;
    let for_nodes = config.quorum.listener.as_ref().map(bind).transpose()?;
    let controller_address = for_nodes.as_ref().map(|it| it.address);
    let for_nodes = for_nodes.map(|it| it.listen(&config)).transpose()?;
    let context = http::Context::new(config.clone(), tls.clone(), &cpus);
    http::start(&context, &descriptors)?;
    let (threads, handovers) = start_shards(&config, &cpus)?;
    let claim = Claim::new(&config.log_dirs, &config.metadata_log_dir, config.node_id)?;
    // It outlives the control thread.
    let hold = claim.hold();
    let (mut control_thread, arrival) = control::start(&config, tls.clone(), claim, for_nodes)?;
    let control = control_thread.control();
    context.note_control(control.clone());

    let (mut broker, mut is_serving) = (None, false);
    let life = async {
        let folders = arrival.enter().await?;
        let (version, id, cluster) = (env!("CARGO_PKG_VERSION"), folders.node_id, folders.cluster_id);
        context.note_joined(id);
        if !config.quorum.roles.broker {
            context.note_serving(None);
            info!("Millrace {version}, controller {id} of cluster {cluster}");
            controller_address.inspect(|address| info!(target: ALWAYS, "listening on {address}"));
            return pending().await;
        }
        let inbox = Arc::new(ImageInbox::default());
        let mut endpoints: Vec<_> = bound.iter().map(|listener| listener.advertised.clone()).collect();
        // The first tells other brokers on which listener to expect this one.
        endpoints.sort_by_key(|it| it.listener != config.replication.inter_broker_listener);
        let publisher = inbox.clone();
        control.register(&config, &folders, endpoints, move |image| publisher.put(image)).await?;
        let node = Arc::new(Node {
            id: folders.node_id,
            volumes: disks::Volumes::new(&folders, config.reserved_bytes, cpus.len()),
            quotas: crate::quotas::Ledger::new(&config.access),
            config,
            folders,
            control: control.clone(),
            descriptors,
            tls: tls.clone(),
            doors: cpus.iter().map(|_| Door::default()).collect(),
            fetch_sessions: AtomicUsize::new(0),
            throttles: Default::default(),
            setbacks: Default::default(),
            leased_files: AtomicUsize::new(0),
        });
        disks::watch(&node)?;
        for handover in handovers {
            let _ = handover.send(node.clone());
        }
        let addresses: Vec<_> = bound.iter().map(|listener| listener.address).collect();
        open_for_clients(broker.insert(node), inbox, bound).await?;
        is_serving = true;
        context.note_serving(broker.clone());
        info!("Millrace {version}, node {id} of cluster {cluster}, with io_uring shards on CPUs {cpus:?}");
        controller_address.inspect(|address| info!("other nodes join at {address}"));
        addresses.iter().for_each(|address| info!(target: ALWAYS, "listening on {address}"));
        pending().await
    };
    let failure = async { Err(control_thread.failure().await.into()) };
    let ended: Result<(), Failure> = block_on(or(failure, or(async { Ok(signal.await?) }, life)));

    context.note_stopping();
    if ended.is_ok() {
        info!("stopping");
        if is_serving {
            block_on(control.hand_over());
        }
    }
    let unclosed = close(broker.as_deref(), threads, is_serving);
    drop(control_thread);
    let cause = ended.as_ref().err().and_then(|failure| failure.downcast_ref());
    if broker.is_none() && matches!(cause, Some(ControlError::DuplicateId { .. })) {
        hold.disown_new();
    }
    ended?;
    if unclosed > 0 {
        return Err(
            format!("{unclosed} partitions did not close cleanly; the next start recovers them").into()
        );
    }
    info!("stopped");
    Ok(())
}

/// Opens the logs, has the broker unfenced, and then accepts.
async fn open_for_clients(
    node: &Arc<Node>,
    inbox: Arc<ImageInbox>,
    bound: Vec<Bound>,
) -> Result<(), Failure> {
    let recover = async |shard| {
        Applier::recover(shard, inbox).await.map(|applier| runtime::spawn(applier.run())).map(drop)
    };
    on_shard(&node.doors[0], recover).await??;
    on_shard(&node.doors[0], async |shard| crate::first_user::ensure(&shard).await).await??;
    node.control.serve().await?;
    let watched = node.clone();
    node.control.watch_shards(move || {
        let node = watched.clone();
        async move {
            for door in &node.doors {
                let _ = on_shard(door, async |shard| shard.until_writes_end().await).await;
            }
        }
    });
    Ok(on_shard(&node.doors[0], async move |shard| listeners::accept(&shard, bound)).await??)
}

/// Returns the number of partitions that did not close cleanly.
fn close(node: Option<&Node>, threads: Vec<ShardThread<usize>>, has_served: bool) -> usize {
    for door in node.iter().flat_map(|node| &node.doors) {
        block_on(door.mailbox.send(Box::new(|shard| shard.stop())));
    }
    let unclosed = threads.into_iter().map(ShardThread::join).sum();
    if let Some(Err(cause)) = node.map(|node| node.folders.drop_unused_journal_feature()) {
        warn!("an older release may refuse a data folder: {cause}");
    }
    if let Some(node) = node.filter(|_| has_served && unclosed == 0)
        && let Err(cause) = node.folders.mark_clean(node.control.broker_epoch())
    {
        warn!("cannot note the clean stop, so the next start counts as one after a crash: {cause}");
    }
    unclosed
}

fn stop_signal() -> std::io::Result<oneshot::Receiver<()>> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        // A second signal ends the process at once, which is as safe as `kill -9`.
        signal_hook::flag::register_conditional_default(signal, stopping.clone())?;
        signal_hook::flag::register(signal, stopping.clone())?;
    }
    // Past `ulimit -f`, a write should fail and not end the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let (raise, raised) = oneshot::channel();
    let wait = move || signals.forever().next().map(|_| raise.send(()));
    std::thread::Builder::new().name("signals".into()).stack_size(64 << 10).spawn(wait)?;
    Ok(raised)
}

/// The CPU of each shard. With more shards than CPUs, they share.
pub(crate) fn shard_cpus(config: &BrokerConfig) -> Result<Vec<usize>, String> {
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
