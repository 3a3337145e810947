//! How the open-file limit is shared between segments and connections.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For the metadata log, locks, listeners, and the files that syncs open for a moment.
const RESERVED: usize = 96;
const RESERVED_PER_SHARD: usize = 2;
const LEAST_FILES_PER_SHARD: usize = 8;
const LEAST_CONNECTIONS: usize = 16;
/// A connection amid a request holds a buffer of 128 KiB. Together they get a quarter of `ulimit -v`.
const ADDRESS_SPACE_PER_CONNECTION: u64 = 512 << 10;
const MOST_RANGES_PER_FETCH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptors {
    pub files_per_shard: usize,
    pub connections: usize,
    /// Each file range of a response keeps its file open until it is sent.
    pub ranges_per_fetch: usize,
    /// For the ranges of all fetches together.
    pub leased_files: usize,
}

impl Descriptors {
    /// Raises the soft limit to the hard one, as the JVM does.
    pub fn claim(shards: usize) -> Result<Self, String> {
        let limit = getrlimit(Resource::Nofile);
        let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok();
        let limit = if raised { limit.maximum } else { limit.current };
        let mut share = Self::share(limit.map_or(usize::MAX / 2, |limit| limit as usize), shards)?;
        if let Some(bytes) = getrlimit(Resource::As).current {
            share.connections = share.connections.min((bytes / ADDRESS_SPACE_PER_CONNECTION) as usize);
        }
        Ok(share)
    }

    fn share(limit: usize, shards: usize) -> Result<Self, String> {
        let reserved = RESERVED + RESERVED_PER_SHARD * shards;
        let least = reserved + (2 * LEAST_FILES_PER_SHARD * shards).max(4 * LEAST_CONNECTIONS);
        if limit < least {
            return Err(format!(
                "the open-file limit is {limit}, and {shards} shards need at least {least}. Raise it with \
                 `ulimit -n` or systemd's LimitNOFILE"
            ));
        }
        let free = limit - reserved;
        Ok(Self {
            files_per_shard: free / 2 / shards,
            connections: free / 8 * 3,
            ranges_per_fetch: (free / 32).clamp(1, MOST_RANGES_PER_FETCH),
            leased_files: free / 8,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_stay_within_the_limit() {
        for (limit, shards) in [(256, 2), (1024, 8), (4096, 2), (1 << 20, 128)] {
            let share = Descriptors::share(limit, shards).unwrap();
            assert!(share.files_per_shard >= LEAST_FILES_PER_SHARD && share.connections >= LEAST_CONNECTIONS);
            assert!(
                share.files_per_shard * shards + share.connections + share.leased_files + RESERVED < limit
            );
        }
    }

    #[test]
    fn too_low_a_limit_names_the_cure() {
        assert!(Descriptors::share(100, 2).unwrap_err().contains("ulimit -n"));
    }
}
