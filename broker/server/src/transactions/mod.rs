//! Runs a transaction coordinator for each partition of `__transaction_state` that this broker leads, takes
//! requests to it, and takes its markers to the partitions.

mod delivery;
mod lane;
mod machine;
mod verification;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::list_transactions_response::TransactionState as Listed;
use millrace_runtime::timeout;
use millrace_state::metadata::{Image, TRANSACTION_STATE_TOPIC, TRANSACTIONS_LEVEL};
use millrace_state::transaction::{Coordinator, Hitch, ListFilter};
use millrace_wire::ErrorCode;

use self::lane::Lanes;
pub use self::machine::Hosted;
pub use self::verification::{Claim, verify};
use crate::hosting::{Host, Hosts, locate};
use crate::shard::Shard;

/// How long after a transaction's end the id's next request waits for its markers. It counts from the end, so
/// a transaction that is stuck holds up a connection once, and not with every retry.
const COMPLETION_PATIENCE_MS: i64 = 1000;
/// Only a rival, for the id or for a supplied producer id, can make a request take more than three.
const MAX_TRIES: usize = 8;

/// One for each partition that was asked about, in their order.
pub type Results = Vec<Result<(), ErrorCode>>;

/// One shard's coordinators and connections. Additions wait for markers, so the two never share a connection.
#[derive(Default)]
pub struct Transactions {
    hosts: Hosts<Hosted>,
    markers: Lanes<delivery::Markers>,
    additions: Lanes<Claim>,
    checks: Lanes<Claim>,
}

pub fn apply_image(shard: &Rc<Shard>) {
    shard.transactions.hosts.follow_leadership(shard);
    for host in shard.transactions.hosts.all() {
        // One that is loading takes the newest image when it is done.
        let _ = host.tell(|hosted| {
            hosted.coordinator.apply_image(shard.image());
            hosted.progress.raise();
        });
    }
}

/// A broker of a release without transactions would take no markers, and would show aborted records.
pub fn may_start(shard: &Shard) -> bool {
    let image = shard.image();
    let older = image.brokers.values().find(|broker| broker.max_feature_level < TRANSACTIONS_LEVEL);
    let Some(older) = older.filter(|_| image.topic_named(TRANSACTION_STATE_TOPIC).is_none()) else {
        return true;
    };
    shard.complaints.warn(format_args!(
        "a transactional producer must wait: broker {} last ran a release without transactions; upgrade or \
         unregister it",
        older.id
    ));
    false
}

/// Runs `step` on this broker's coordinator for `id`, again if it has had to wait for something, and gives its
/// result once all that it wrote or read is committed.
pub async fn ask<T: Send + 'static>(
    shard: &Rc<Shard>,
    id: &str,
    step: impl Fn(&mut Coordinator, &str) -> Result<T, Hitch> + Send + 'static,
) -> Result<T, ErrorCode> {
    if id.is_empty() {
        return Err(ErrorCode::InvalidRequest);
    }
    let ((owner, partition), id) = (locate::<Hosted>(shard, id)?, id.to_owned());
    let work = move |shard: Rc<Shard>| async move {
        let host = shard.transactions.hosts.host(partition)?;
        for _ in 0..MAX_TRIES {
            let asked = host.try_ask(|hosted| match step(&mut hosted.coordinator, &id) {
                Err(Hitch::Refused(code)) => Ok(Err(code)),
                other => other.map(Ok),
            });
            match asked.await? {
                Ok(answer) => return answer.inspect_err(|&code| explain(&shard, &id, code)),
                Err(Hitch::Completing { for_ms }) => completion(&host, &id, for_ms).await?,
                Err(_) => {
                    let producer_id = new_producer_id(&shard).await?;
                    host.tell(|hosted| hosted.coordinator.supply_producer_id(producer_id))?;
                }
            }
        }
        Err(ErrorCode::ConcurrentTransactions)
    };
    shard.call(owner, work).await
}

/// The responses have no room for a message.
fn explain(shard: &Shard, id: &str, code: ErrorCode) {
    if code == ErrorCode::PolicyViolation {
        shard.complaints.warn(format_args!(
            "refused transactional id {:.200}: its coordinator is full, or its transaction has too many \
             partitions",
            format!("{id:?}")
        ));
    }
}

async fn completion(host: &Host<Hosted>, id: &str, for_ms: i64) -> Result<(), ErrorCode> {
    let progress = host.tell(|hosted| hosted.progress.clone())?;
    let completed = progress.until(|| host.tell(|hosted| hosted.coordinator.is_completing(id)) != Ok(true));
    let patience_ms =
        u64::try_from(COMPLETION_PATIENCE_MS - for_ms).map_err(|_| ErrorCode::ConcurrentTransactions)?;
    timeout(Duration::from_millis(patience_ms), completed).await.ok_or(ErrorCode::ConcurrentTransactions)
}

pub async fn new_producer_id(shard: &Shard) -> Result<i64, ErrorCode> {
    // Every client retries this error, and a busy or restarting controller may well recover.
    shard.control().next_producer_id().await.map_err(|_| ErrorCode::CoordinatorLoadInProgress)
}

/// The ids of all coordinators on this broker.
pub async fn list(shard: &Rc<Shard>, filter: Arc<ListFilter>) -> Result<Vec<Listed>, ErrorCode> {
    let on_shard = move |shard: Rc<Shard>| async move {
        shard.transactions.hosts.list(|hosted| hosted.coordinator.list(&filter)).await
    };
    let by_shard: Result<Vec<_>, _> = shard.call_all(on_shard).await.into_iter().collect();
    Ok(by_shard?.into_iter().flatten().collect())
}

/// What a client that doesn't know `ProducerFenced` is told instead.
pub fn code_for(result: Result<(), ErrorCode>, knows_fenced: bool) -> i16 {
    match result {
        Ok(()) => 0,
        Err(ErrorCode::ProducerFenced) if !knows_fenced => ErrorCode::InvalidProducerEpoch.code(),
        Err(code) => code.code(),
    }
}

/// Ends with the first image, from the current one on, of which `holds` is true.
async fn image_where(shard: &Shard, holds: impl Fn(&Image) -> bool) {
    loop {
        let position = match shard.image() {
            image if holds(&image) => return,
            image => image.position,
        };
        shard.applied(position + 1).await;
    }
}
