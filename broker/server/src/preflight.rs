//! The steps of a node's start that change nothing, for `millrace doctor`. Each fails as the start would.

use std::sync::Arc;

use millrace_runtime::{self as runtime, ShardThread};

use crate::config::BrokerConfig;
use crate::descriptors::Descriptors;

/// The CPU of each shard. A controller that is no broker has none.
pub fn shard_cpus(config: &BrokerConfig) -> Result<Vec<usize>, String> {
    if config.quorum.roles.broker { crate::run::shard_cpus(config) } else { Ok(Vec::new()) }
}

/// Starts a pinned thread with its ring on each CPU, and ends them all.
pub fn try_shards(cpus: &[usize]) -> Result<(), String> {
    let (all, mut threads, mut releases): (Arc<[usize]>, _, _) = (cpus.into(), Vec::new(), Vec::new());
    // The rings count against one limit, so they must exist together.
    let started = cpus.iter().try_for_each(|&cpu| {
        let (release, released) = futures_channel::oneshot::channel::<()>();
        let main = async move || released.await.unwrap_or_default();
        threads
            .push(runtime::start("trial".into(), cpu, all.clone(), main).map_err(|error| error.to_string())?);
        releases.push(release);
        Ok(())
    });
    drop(releases);
    threads.into_iter().for_each(ShardThread::join);
    started
}

/// How many connections the limit on open files leaves room for.
pub fn connection_room(shards: usize) -> Result<usize, String> {
    Descriptors::claim(shards.max(1)).map(|share| share.connections)
}
