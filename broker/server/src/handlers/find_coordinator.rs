//! FindCoordinator. The first one creates `__consumer_offsets` and waits for it, so clients need not back off.

use std::time::Duration;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_state::group::{self, partition_for_group};
use millrace_state::metadata::{CONSUMER_OFFSETS_TOPIC, Image};
use millrace_wire::ErrorCode;

use super::Call;
use crate::hosting::ensure_topic;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
/// Below the clients' request timeouts.
const CREATION_PATIENCE: Duration = Duration::from_secs(10);

type Problem = (ErrorCode, &'static str);

const NOT_AVAILABLE: Problem = (ErrorCode::CoordinatorNotAvailable, "The coordinator is not available.");

pub async fn handle(call: &Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let is_batched = call.version >= 4;
    if is_batched && request.coordinator_keys.is_empty() {
        return FindCoordinatorResponse::default();
    }
    let image = match request.key_type {
        GROUP_KEY => {
            let image =
                millrace_runtime::timeout(CREATION_PATIENCE, ensure_topic::<group::Coordinator>(&call.shard))
                    .await;
            image.and_then(Result::ok).ok_or(NOT_AVAILABLE)
        }
        // An error that producers don't retry, so that the user sees the message at once.
        TRANSACTION_KEY => Err((ErrorCode::UnsupportedVersion, "Millrace does not support transactions.")),
        _ => Err((ErrorCode::InvalidRequest, "Millrace has coordinators for consumer groups only.")),
    };
    let answer = |key: StrBytes| {
        let found = image.as_ref().map_err(|problem| *problem).and_then(|image| find(call, image, &key));
        found.unwrap_or_else(refusal).with_key(key)
    };
    if is_batched {
        let coordinators = request.coordinator_keys.into_iter().map(answer).collect();
        return FindCoordinatorResponse::default().with_coordinators(coordinators);
    }
    let found = answer(request.key);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn find(call: &Call, image: &Image, group_id: &str) -> Result<Coordinator, Problem> {
    let partitions = &image.topic_named(CONSUMER_OFFSETS_TOPIC).ok_or(NOT_AVAILABLE)?.partitions;
    let leader = partitions[partition_for_group(group_id, partitions.len()) as usize].leader;
    let broker = image.brokers.get(&leader).filter(|broker| !broker.fenced);
    let endpoint = broker.and_then(|broker| broker.endpoint(&call.listener)).ok_or(NOT_AVAILABLE)?;
    Ok(Coordinator::default()
        .with_node_id(leader.into())
        .with_host(endpoint.host.clone().into())
        .with_port(endpoint.port.into()))
}

fn refusal((code, message): Problem) -> Coordinator {
    Coordinator::default()
        .with_node_id((-1).into())
        .with_port(-1)
        .with_error_code(code.code())
        .with_error_message(Some(message.into()))
}
