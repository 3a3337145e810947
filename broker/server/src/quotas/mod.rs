//! Holds clients to their quotas on this broker.
//!
//! Those who share a quota may be on any shard, so they share one atomic number. A connection looks it up
//! when the quotas or its client id change. While no quota is set, none of this runs.

mod bucket;
mod throttle;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bucket::{Bucket, Meter};
use millrace_state::access::{QuotaEntity, QuotaKey};
use millrace_state::metadata::Image;
pub use throttle::{Meters, Throttle, timed};

use crate::caller::Caller;
use crate::config::AccessSettings;

/// Past this many, newcomers with the same quota share a bucket.
const MAX_BUCKETS: usize = 100_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A connection that would have to wait longer for its address's quota is closed.
const MAX_CONNECTION_DELAY: Duration = Duration::from_secs(1);

pub struct Ledger {
    settings: AccessSettings,
    /// Client ids can be long, so a bucket is kept under a keyed hash of who shares it.
    hasher: RandomState,
    /// With the time of the last sweep.
    buckets: Mutex<(HashMap<u64, Arc<Bucket>>, Instant)>,
}

impl Ledger {
    pub fn new(settings: &AccessSettings) -> Self {
        let buckets = Mutex::new((HashMap::new(), Instant::now()));
        Self { settings: settings.clone(), hasher: RandomState::new(), buckets }
    }

    /// Counts `amount` against the caller's quota, and says how long the caller is now to wait.
    pub fn charge(
        &self,
        image: &Image,
        caller: &Caller,
        client_id: &str,
        key: QuotaKey,
        amount: usize,
    ) -> Duration {
        let meter = self.client_meter(image, caller, client_id, key);
        meter.map_or(Duration::ZERO, |meter| meter.charge(amount as f64, Instant::now()))
    }

    /// How long a new connection has to wait. `None` if it is to be closed.
    pub fn admit(&self, image: &Image, address: IpAddr) -> Option<Duration> {
        let Some(quota) = image.quotas.for_address(address) else { return Some(Duration::ZERO) };
        let (meter, now) = (self.meter(quota, QuotaKey::ConnectionCreationRate), Instant::now());
        (meter.charge(0.0, now) < MAX_CONNECTION_DELAY).then(|| meter.charge(1.0, now))
    }

    fn client_meter(&self, image: &Image, caller: &Caller, client_id: &str, key: QuotaKey) -> Option<Meter> {
        if image.quotas.is_empty() {
            return None;
        }
        Some(self.meter(image.quotas.for_client(caller.principal.name(), client_id, key)?, key))
    }

    /// A changed quota has a new bucket, so that raising it lifts a debt at once.
    fn meter(&self, (sharers, rate): (QuotaEntity, f64), key: QuotaKey) -> Meter {
        let name = |sharers: Option<&QuotaEntity>| self.hasher.hash_one((sharers, key, rate.to_bits()));
        let (own, now) = (name(Some(&sharers)), Instant::now());
        let (buckets, swept) = &mut *self.buckets.lock().expect("no holder panics");
        if now >= *swept + SWEEP_INTERVAL {
            *swept = now;
            buckets.retain(|_, bucket| Arc::strong_count(bucket) > 1 || !bucket.is_unused(now));
        }
        let has_room = buckets.len() < MAX_BUCKETS || buckets.contains_key(&own);
        let bucket =
            buckets.entry(if has_room { own } else { name(None) }).or_insert_with(|| Bucket::new(now));
        let burst = match key {
            QuotaKey::ControllerMutationRate => self.settings.mutation_burst,
            _ => self.settings.quota_burst,
        };
        Meter { bucket: bucket.clone(), rate, burst }
    }
}
