//! Notices that a listener's stores have changed: their files, or the run-time settings that name them.
//!
//! It compares contents, since tools swap symbolic links, keep time stamps and write over network mounts.

use std::sync::Arc;
use std::time::Duration;

use millrace_state::settings::{Configs, store_listener};

use super::{Contexts, Use};

/// What was refused is tried again, as a certificate may be ahead of this node's clock.
const LOOKS_BETWEEN_TRIES: u32 = 60;

#[derive(Clone, PartialEq, Eq)]
struct Source {
    changed_settings: Configs,
    fingerprint: Vec<u8>,
}

struct Watch {
    in_use: Source,
    last_seen: Source,
    /// How often `last_seen` was seen again.
    looks: u32,
}

pub struct Renewal {
    contexts: Arc<Contexts>,
    watches: Vec<Watch>,
}

impl Renewal {
    pub const INTERVAL: Duration = Duration::from_secs(1);

    /// `None` for a node without TLS.
    pub fn of(contexts: &Arc<Contexts>) -> Option<Self> {
        let watch = |it: &Use| {
            let in_use = Source { changed_settings: Configs::new(), fingerprint: it.snapshot().fingerprint };
            Watch { last_seen: in_use.clone(), in_use, looks: 0 }
        };
        let watches: Vec<_> = contexts.uses.iter().map(watch).collect();
        (!watches.is_empty()).then(|| Self { contexts: contexts.clone(), watches })
    }

    /// Reads files. `changed` are this broker's run-time settings.
    pub fn look(&mut self, changed: &Configs) {
        for (it, watch) in self.contexts.uses.iter().zip(&mut self.watches) {
            let mut changed_settings = changed.clone();
            changed_settings.retain(|key, _| {
                store_listener(key).is_some_and(|name| name.eq_ignore_ascii_case(&it.listener))
            });
            let settings = self.contexts.settings(&changed_settings);
            let source = Source { changed_settings, fingerprint: it.fingerprint(&settings) };
            watch.looks = if source == watch.last_seen { watch.looks.wrapping_add(1) } else { 0 };
            // A file is taken at the second look, so that it is not caught half written. A setting was checked.
            let is_due = source.changed_settings != watch.last_seen.changed_settings
                || watch.looks % LOOKS_BETWEEN_TRIES == 1;
            watch.last_seen = source;
            if !is_due || watch.last_seen == watch.in_use {
                continue;
            }
            match it.successor(&settings) {
                Ok(next) => {
                    watch.in_use =
                        Source { fingerprint: next.fingerprint.clone(), ..watch.last_seen.clone() };
                    *it.current() = next;
                    tracing::info!("TLS for {}: new connections use the changed stores", it.listener);
                }
                Err(why) => tracing::warn!("keeping the earlier stores. {why}"),
            }
        }
    }
}
