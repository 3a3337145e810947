//! Holds the requests that create and delete partitions to `controller_mutation_rate`.

use millrace_state::access::QuotaKey;
use millrace_state::controller::{Command, Refusal};
use millrace_state::metadata::{Image, TopicImage};
use millrace_wire::ErrorCode;

use super::Call;
use super::admin::{Decided, change_topics};

/// Like `change_topics`. A client over its quota is refused if its version knows that error, and else only
/// made to wait.
pub async fn mutate_topics<T>(
    call: &Call,
    first_strict_version: i16,
    items: impl IntoIterator<Item = Result<T, Refusal>>,
    timeout_ms: i32,
    command: impl FnOnce(Vec<T>) -> Command,
) -> Vec<Decided> {
    let (before, key) = (call.shard.image(), QuotaKey::ControllerMutationRate);
    let charge = |count| call.shard.node.quotas.charge(&before, &call.caller, &call.client_id, key, count);
    let mut allowed = Ok(());
    if call.version >= first_strict_version && !charge(0).is_zero() {
        allowed =
            Err(Refusal::new(ErrorCode::ThrottlingQuotaExceeded, "The controller_mutation_rate is used up."));
    }
    let items = items.into_iter().map(|item| item.and_then(|item| allowed.clone().map(|()| item)));
    let decided = change_topics(call, items, timeout_ms, command).await;
    let after = call.shard.image();
    let count =
        |image: &Image, topic: &TopicImage| image.topics.get(&topic.id).map_or(0, |it| it.partitions.len());
    charge(decided.iter().flatten().map(|topic| count(&before, topic).abs_diff(count(&after, topic))).sum());
    decided
}
