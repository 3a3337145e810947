//! The steps of a node's start that change nothing, for `millrace doctor`. Each fails as the start would.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use millrace_runtime::{self as runtime, ShardThread};
use millrace_state::settings::broker_setting;

use crate::config::BrokerConfig;
use crate::descriptors::Descriptors;
use crate::{folders, listeners, tls};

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

/// How many clients' connections the limit on open files leaves room for.
pub fn connection_room(config: &BrokerConfig, shards: usize) -> Result<usize, String> {
    Descriptors::claim(config, shards.max(1)).map(|share| share.client_connections)
}

/// Whether the data folders are new or this node's, and lie apart.
pub fn check_folders(config: &BrokerConfig) -> Result<(), String> {
    folders::inspect(&config.log_dirs, &config.metadata_log_dir, config.node_id).map_err(|it| it.to_string())
}

/// False also for a folder that this user can't read.
pub fn is_free_or_ours(folder: &Path) -> bool {
    folders::check_not_foreign(folder).is_ok()
}

/// Whether a process holds this node's folders.
pub fn is_running(config: &BrokerConfig) -> bool {
    config.log_dirs.iter().any(|folder| folders::is_locked(folder))
}

/// Opens the TLS stores, and gives what the start would warn of.
pub fn open_stores(config: &BrokerConfig) -> Result<Vec<String>, String> {
    tls::Contexts::load(config).map(|contexts| contexts.warnings())
}

/// Binds without listening, which keeps no node from the port. `key` is the setting that names the address.
pub fn try_address(key: &str, host: &str, port: u16) -> Result<SocketAddr, (io::ErrorKind, String)> {
    let bind = || -> io::Result<SocketAddr> {
        let socket = listeners::bind_socket(host, port)?;
        Ok(SocketAddr::try_from(rustix::net::getsockname(&socket)?)?)
    };
    bind().map_err(|error| (error.kind(), listeners::explain(key, host, port, &error)))
}

/// The settings that are set and hold a password or a key.
pub fn secret_keys(config: &BrokerConfig) -> impl Iterator<Item = &str> {
    let keys = config.written.keys().map(|key| &**key);
    keys.filter(|key: &&str| broker_setting(key).is_some_and(|setting| setting.is_sensitive()))
}
