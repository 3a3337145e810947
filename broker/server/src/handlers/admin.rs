//! What the handlers that describe or change topics and settings have in common.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;
use millrace_state::controller::{Command, Outcome, Refusal};
use millrace_state::metadata::{Image, NodeId, PartitionImage, TopicImage, validate_topic_name};
use millrace_wire::ErrorCode;

use super::Call;

/// For a request that sets no timeout.
const DEFAULT_TIMEOUT_MS: u64 = 30_000;

pub type Decided = Result<Arc<TopicImage>, Refusal>;

pub async fn change_topics<T>(
    call: &Call,
    items: impl IntoIterator<Item = Result<T, Refusal>>,
    timeout_ms: i32,
    command: impl FnOnce(Vec<T>) -> Command,
) -> Vec<Decided> {
    change(call, items, timeout_ms, command, Outcome::into_topics).await
}

/// Sends the items that passed the handler's checks to the controller, as one command, and waits until
/// every shard has applied it. Returns a result for each item, in order.
pub async fn change<T, R: Clone>(
    call: &Call,
    items: impl IntoIterator<Item = Result<T, Refusal>>,
    timeout_ms: i32,
    command: impl FnOnce(Vec<T>) -> Command,
    results: fn(Outcome) -> Vec<Result<R, Refusal>>,
) -> Vec<Result<R, Refusal>> {
    let mut passed = Vec::new();
    let checks: Vec<_> = items.into_iter().map(|item| item.map(|item| passed.push(item))).collect();
    let count = passed.len();
    let decided = if count == 0 {
        Ok(Vec::new())
    } else {
        decide(call, command(passed), timeout_ms).await.map(results)
    };
    let mut decided = decided.unwrap_or_else(|refusal| vec![Err(refusal); count]).into_iter();
    let result = |check: Result<(), Refusal>| check.and_then(|()| decided.next().expect("one for each item"));
    checks.into_iter().map(result).collect()
}

/// Sends one command to the controller, and waits until every shard has applied it.
pub async fn decide(call: &Call, command: Command, timeout_ms: i32) -> Result<Outcome, Refusal> {
    let timeout_ms = u64::try_from(timeout_ms).ok().filter(|ms| *ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS);
    let work = async {
        let (outcome, position) = call.shard.control().submit(command).await?;
        call.shard.applied(position).await;
        Ok(outcome)
    };
    let in_time = millrace_runtime::timeout(Duration::from_millis(timeout_ms), work).await;
    in_time.unwrap_or(Err(ErrorCode::RequestTimedOut)).map_err(undecided)
}

pub fn undecided(code: ErrorCode) -> Refusal {
    let message = match code {
        ErrorCode::RequestTimedOut => {
            "The change did not finish in time, and may still take effect. A majority of the controllers must run."
        }
        ErrorCode::KafkaStorageError => "The metadata log cannot be written: see the broker's log.",
        _ => "The controller is stopping.",
    };
    Refusal::new(code, message)
}

/// Keeps the first item with each key. A key that comes again is refused, as it is unclear which is meant.
pub fn once_each<K: Hash + Eq, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> IndexMap<K, Result<T, Refusal>> {
    let mut found = IndexMap::new();
    for item in items {
        let repeated =
            |slot: &mut _| *slot = Err(invalid_request("The request names this topic more than once."));
        found.entry(key(&item)).and_modify(repeated).or_insert(Ok(item));
    }
    found
}

pub fn check_partition_count(count: usize, limit: usize) -> Result<(), Refusal> {
    if count > limit {
        let message = format!("One request may name {limit} partitions, and this one names {count}.");
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    Ok(())
}

/// A copy of a name that a topic could have, and that is thus short enough to copy for each partition.
pub fn plausible_name(name: &str) -> Result<String, Refusal> {
    validate_topic_name(name).map_err(|why| Refusal::new(ErrorCode::UnknownTopicOrPartition, why))?;
    Ok(name.to_owned())
}

pub fn invalid_request(message: &str) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

/// For the code of a denial.
pub fn unauthorized(code: ErrorCode) -> Refusal {
    let resource = match code {
        ErrorCode::TopicAuthorizationFailed => "this topic",
        ErrorCode::GroupAuthorizationFailed => "this group",
        ErrorCode::TransactionalIdAuthorizationFailed => "this transactional id",
        _ => "the cluster",
    };
    Refusal::new(code, format!("Authorization failed: the ACLs of {resource} do not allow this."))
}

/// A result's error code and message, as responses carry them.
pub fn error_fields<T>(result: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    // A message can quote the client's text, and older versions carry at most 32 KiB.
    const MAX_MESSAGE_BYTES: usize = 2_000;
    match result {
        Ok(_) => (0, None),
        Err(Refusal { code, message }) => {
            (code.code(), Some(text(&message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)])))
        }
    }
}

/// Why there is no topic of this name.
pub fn absence(name: &str) -> ErrorCode {
    match validate_topic_name(name) {
        Ok(()) => ErrorCode::UnknownTopicOrPartition,
        Err(_) => ErrorCode::InvalidTopicException,
    }
}

/// Whether the broker is running, and has the listener that the caller came through.
pub fn is_reachable(call: &Call, image: &Image, broker: NodeId) -> bool {
    image.brokers.get(&broker).is_some_and(|it| !it.fenced && it.endpoint(&call.caller.listener).is_some())
}

/// Whom clients should send admin requests to. Every broker takes them, but this one may be on its way out.
pub fn admin_broker(call: &Call, image: &Image) -> BrokerId {
    let own = call.shard.node.id;
    let listed = || {
        std::iter::once(own).chain(image.brokers.keys().copied()).filter(|id| is_reachable(call, image, *id))
    };
    listed().find(|id| image.is_active(*id)).or_else(|| listed().next()).unwrap_or(-1).into()
}

pub fn offline_replicas(call: &Call, image: &Image, partition: &PartitionImage) -> Vec<BrokerId> {
    let is_offline =
        |broker: &&NodeId| partition.offline.contains(broker) || !is_reachable(call, image, **broker);
    partition.replicas.iter().filter(is_offline).map(|&id| id.into()).collect()
}

pub fn broker_ids(brokers: &[NodeId]) -> Vec<BrokerId> {
    brokers.iter().map(|&id| id.into()).collect()
}

pub fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|id| id.0).collect()
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}
