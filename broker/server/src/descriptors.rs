//! How the open-file limit is shared between segments and connections.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::BrokerConfig;

/// For the metadata log, locks, listeners, and the files that syncs open for a moment.
const RESERVED: usize = 96;
const RESERVED_PER_SHARD: usize = 2;
const LEAST_FILES_PER_SHARD: usize = 8;
const LEAST_CONNECTIONS: usize = 16;
/// A connection amid a request holds a buffer of 128 KiB. Together they get a quarter of `ulimit -v`.
const ADDRESS_SPACE_PER_CONNECTION: u64 = 512 << 10;
/// The part of the connections' files that only a protected inter-broker listener may take.
const BROKERS_SHARE: usize = 8;
const MOST_RANGES_PER_FETCH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptors {
    pub files_per_shard: usize,
    pub connections: usize,
    /// With this many open, only a protected listener accepts more.
    pub client_connections: usize,
    /// Each file range of a response keeps its file open until it is sent.
    pub ranges_per_fetch: usize,
    /// For the ranges of all fetches together.
    pub leased_files: usize,
}

/// What connections ask for.
#[derive(Clone, Copy)]
struct Demand {
    clients: usize,
    /// What the address space has room for.
    most: usize,
    has_protected_listener: bool,
}

impl Demand {
    fn wanted(self) -> usize {
        let brokers = if self.has_protected_listener { self.clients.div_ceil(BROKERS_SHARE - 1) } else { 0 };
        (self.clients + brokers).min(self.most)
    }
}

impl Descriptors {
    /// Raises the soft limit to the hard one, as the JVM does.
    pub fn claim(config: &BrokerConfig, shards: usize) -> Result<Self, String> {
        let limit = getrlimit(Resource::Nofile);
        let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok();
        let limit = if raised { limit.maximum } else { limit.current };
        let limit = limit.map_or(usize::MAX / 2, |limit| limit as usize);
        let address_space = getrlimit(Resource::As).current;
        let demand = Demand {
            clients: config.wanted_connections().unwrap_or(0),
            most: address_space.map_or(usize::MAX, |bytes| (bytes / ADDRESS_SPACE_PER_CONNECTION) as usize),
            has_protected_listener: config.has_protected_listener(),
        };
        Self::share(limit, shards, demand)
    }

    fn share(limit: usize, shards: usize, demand: Demand) -> Result<Self, String> {
        let reserved = RESERVED + RESERVED_PER_SHARD * shards;
        let least = reserved + (2 * LEAST_FILES_PER_SHARD * shards).max(4 * LEAST_CONNECTIONS);
        if limit < least {
            return Err(format!(
                "the open-file limit is {limit}, and {shards} shards need at least {least}. Raise it with \
                 `ulimit -n` or systemd's LimitNOFILE"
            ));
        }
        let free = limit - reserved;
        let (files, connections) = (free / 2, free / 8 * 3);
        // A closed segment can be opened again, so segments give up half their share before a client is refused.
        let spare = (files / 2).min(files - LEAST_FILES_PER_SHARD * shards);
        let ceded = demand.wanted().saturating_sub(connections).min(spare);
        let connections = (connections + ceded).min(demand.most);
        let kept = if demand.has_protected_listener { connections / BROKERS_SHARE } else { 0 };
        Ok(Self {
            files_per_shard: (files - ceded) / shards,
            connections,
            client_connections: connections - kept,
            ranges_per_fetch: (free / 32).clamp(1, MOST_RANGES_PER_FETCH),
            leased_files: free / 8,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(clients: usize) -> Demand {
        Demand { clients, most: usize::MAX, has_protected_listener: false }
    }

    #[test]
    fn shares_stay_within_the_limit() {
        let machines = [(164, 2), (240, 8), (256, 2), (1024, 8), (4096, 2), (1 << 20, 128)];
        for ((limit, shards), wanted) in machines.into_iter().flat_map(|it| [(it, 0), (it, 2000)]) {
            let share = Descriptors::share(limit, shards, demand(wanted)).unwrap();
            assert!(share.files_per_shard >= LEAST_FILES_PER_SHARD && share.connections >= LEAST_CONNECTIONS);
            assert!(
                share.files_per_shard * shards + share.connections + share.leased_files + RESERVED < limit
            );
        }
    }

    #[test]
    fn too_low_a_limit_names_the_cure() {
        assert!(Descriptors::share(100, 2, demand(0)).unwrap_err().contains("ulimit -n"));
    }
}
