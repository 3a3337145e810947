//! One connection's quotas. As in Kafka, a reply tells the client how long to wait, and the connection is
//! not read for that long.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;
use millrace_runtime::timeout_at;
use millrace_state::access::{QuotaKey, Quotas};
use millrace_wire::frame::RequestHead;

use super::bucket::Meter;
use crate::caller::Caller;
use crate::connection::Closing;
use crate::metrics::{self, Event};
use crate::shard::Shard;
use crate::stream::Stream;

/// From this version on, only brokers send AddPartitionsToTxn.
const FIRST_BROKER_ADD_PARTITIONS: i16 = 4;
/// How soon a waiting connection notices that the quotas have changed.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Throttle {
    last: RefCell<Option<Rc<Meters>>>,
}

/// The quotas of one client id on a connection.
pub struct Meters {
    quotas: Quotas,
    client_id: Vec<u8>,
    produced: Option<Meter>,
    fetched: Option<Meter>,
    time: Option<Meter>,
    mutations: Option<Meter>,
    max_time_delay: Duration,
    /// The time that the shard has spent on the current request.
    busy: Cell<Duration>,
    muted_until: Cell<Option<Instant>>,
}

impl Throttle {
    /// `None` if no quota is set, or the request is exempt.
    pub fn meters(&self, shard: &Shard, caller: &Caller, head: &RequestHead) -> Option<Rc<Meters>> {
        if !shard.has_quotas() || is_exempt(head) {
            return None;
        }
        let (image, client_id) = (shard.image(), head.client_id.as_deref().unwrap_or_default());
        let last = &mut *self.last.borrow_mut();
        if !last
            .as_ref()
            .is_some_and(|last| last.quotas.is_same(&image.quotas) && last.client_id == client_id)
        {
            let (ledger, name) = (&shard.node.quotas, String::from_utf8_lossy(client_id));
            let meter = |key| ledger.client_meter(&image, caller, &name, key);
            *last = Some(Rc::new(Meters {
                quotas: image.quotas.clone(),
                client_id: client_id.to_vec(),
                produced: meter(QuotaKey::ProducerByteRate),
                fetched: meter(QuotaKey::ConsumerByteRate),
                time: meter(QuotaKey::RequestPercentage),
                mutations: meter(QuotaKey::ControllerMutationRate),
                max_time_delay: ledger.settings.quota_window,
                busy: Cell::default(),
                muted_until: Cell::default(),
            }));
        }
        last.clone()
    }
}

fn is_exempt(head: &RequestHead) -> bool {
    match head.api {
        ApiKey::AddPartitionsToTxn => head.version >= FIRST_BROKER_ADD_PARTITIONS,
        api => !millrace_wire::throttle::can_be_told(api),
    }
}

impl Meters {
    /// The most that a fetch may return: nothing while the client is over its quota.
    pub fn fetch_allowance(&self) -> Option<i32> {
        let meter = self.fetched.as_ref()?;
        Some(if meter.charge(0.0, Instant::now()).is_zero() { meter.capacity().max(1.0) as i32 } else { 0 })
    }

    /// Counts a request that has moved `bytes`, and gives the `throttle_time_ms` of its reply.
    pub fn settle(&self, api: ApiKey, bytes: usize) -> i32 {
        let now = Instant::now();
        let charge = |meter: &Option<Meter>, amount| {
            meter.as_ref().map(|it| it.charge(amount, now)).unwrap_or_default()
        };
        let for_time = charge(&self.time, 100.0 * self.busy.take().as_secs_f64()).min(self.max_time_delay);
        let delay = for_time.max(match api {
            ApiKey::Produce => charge(&self.produced, bytes as f64),
            ApiKey::Fetch => charge(&self.fetched, bytes as f64),
            // Their handlers have counted the partitions.
            ApiKey::CreateTopics | ApiKey::CreatePartitions | ApiKey::DeleteTopics => {
                charge(&self.mutations, 0.0)
            }
            _ => Duration::ZERO,
        });
        let delay_ms = i32::try_from(delay.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX);
        if delay_ms > 0 {
            metrics::count(Event::Throttle);
            self.muted_until.set(Some(now + Duration::from_millis(delay_ms as u64)));
        }
        delay_ms
    }

    pub fn is_muted(&self) -> bool {
        self.muted_until.get().is_some()
    }

    /// Waits as long as the last reply said, unless the quotas change or the client leaves.
    pub async fn sit_out(&self, shard: &Shard, socket: &Stream, max_idle: Duration) -> Result<(), Closing> {
        let (began, Some(until)) = (Instant::now(), self.muted_until.take()) else { return Ok(()) };
        while Instant::now() < until && self.quotas.is_same(&shard.image().quotas) {
            if began.elapsed() > max_idle {
                return Err(Closing::Quietly);
            }
            if timeout_at(until.min(Instant::now() + REVIEW_INTERVAL), socket.hung_up()).await.is_some() {
                break;
            }
        }
        Ok(())
    }
}

/// Counts the time in which `work` runs, and not that in which it waits, if there is a quota on time.
pub async fn timed<T>(meters: Option<&Meters>, work: impl Future<Output = T>) -> T {
    let (mut work, meters) = (pin!(work), meters.filter(|meters| meters.time.is_some()));
    std::future::poll_fn(|context| {
        let Some(meters) = meters else { return work.as_mut().poll(context) };
        let began = Instant::now();
        let polled = work.as_mut().poll(context);
        meters.busy.set(meters.busy.get() + began.elapsed());
        polled
    })
    .await
}
