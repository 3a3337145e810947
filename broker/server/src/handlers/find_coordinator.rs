//! FindCoordinator. The first one creates the coordinators' topic and waits for it, so clients need not back off.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_state::access::Operation;
use millrace_state::group::Coordinator as Groups;
use millrace_state::metadata::{Image, NodeId};
use millrace_wire::ErrorCode;

use super::Call;
use crate::hosting::{Machine, ensure_topic, home};
use crate::transactions::{self, Hosted};

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
/// Below the clients' request timeouts.
const CREATION_PATIENCE: Duration = Duration::from_secs(10);

type Problem = (ErrorCode, &'static str);

const NOT_AVAILABLE: Problem = (ErrorCode::CoordinatorNotAvailable, "The coordinator is not available.");
const NOT_UPGRADED: Problem =
    (ErrorCode::CoordinatorNotAvailable, "Transactions start once every broker has been upgraded.");
const DENIED: &str = "Authorization failed: the ACLs do not allow describing this id.";
const UNKNOWN_KIND: Problem =
    (ErrorCode::InvalidRequest, "Millrace has coordinators for consumer groups and transactions only.");

pub async fn handle(call: &Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let is_batched = call.version >= 4;
    let keys = if is_batched { request.coordinator_keys } else { vec![request.key] };
    let admit = |key: &StrBytes| match request.key_type {
        GROUP_KEY => call.require_on_group(Operation::Describe, key).map_err(|code| (code, DENIED)),
        TRANSACTION_KEY => {
            call.require_on_transaction(Operation::Describe, key).map_err(|code| (code, DENIED))
        }
        _ => Err(UNKNOWN_KIND),
    };
    let admissions: Vec<_> = keys.iter().map(admit).collect();
    let (image, home): (_, fn(&Image, &str) -> _) = match request.key_type {
        // Such a caller must not have a topic created.
        _ if admissions.iter().all(Result::is_err) => (Err(NOT_AVAILABLE), home::<Groups>),
        GROUP_KEY => (with_topic::<Groups>(call).await, home::<Groups>),
        _ if !transactions::may_start(&call.shard) => (Err(NOT_UPGRADED), home::<Hosted>),
        _ => (with_topic::<Hosted>(call).await, home::<Hosted>),
    };
    let answer = |(key, admission): (StrBytes, Result<(), Problem>)| {
        let found = admission.and(image.as_ref().map_err(|problem| *problem)).and_then(|image| {
            let (_, leader) = home(image, &key).ok_or(NOT_AVAILABLE)?;
            address(call, image, leader)
        });
        found.unwrap_or_else(refusal).with_key(key)
    };
    let mut coordinators: Vec<_> = keys.into_iter().zip(admissions).map(answer).collect();
    if is_batched {
        return FindCoordinatorResponse::default().with_coordinators(coordinators);
    }
    let found = coordinators.remove(0);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

pub(super) async fn with_topic<M: Machine>(call: &Call) -> Result<Arc<Image>, Problem> {
    let image = millrace_runtime::timeout(CREATION_PATIENCE, ensure_topic::<M>(&call.shard)).await;
    image.and_then(Result::ok).ok_or(NOT_AVAILABLE)
}

fn address(call: &Call, image: &Image, leader: NodeId) -> Result<Coordinator, Problem> {
    let broker = image.brokers.get(&leader).filter(|broker| !broker.fenced);
    let endpoint = broker.and_then(|broker| broker.endpoint(&call.caller.listener)).ok_or(NOT_AVAILABLE)?;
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
