//! AddOffsetsToTxn, which adds a group's partition of `__consumer_offsets` to a transaction.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use millrace_state::access::Operation;
use millrace_state::group::Coordinator as Groups;
use millrace_state::transaction::{Flow, Producer};
use millrace_wire::ErrorCode;

use super::Call;
use super::find_coordinator::with_topic;
use crate::hosting::{Machine, home};
use crate::transactions::{ask, code_for};

pub async fn handle(call: &Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    AddOffsetsToTxnResponse::default().with_error_code(code_for(add(call, &request).await, call.version >= 2))
}

async fn add(call: &Call, request: &AddOffsetsToTxnRequest) -> Result<(), ErrorCode> {
    call.require_on_transaction(Operation::Write, &request.transactional_id)?;
    call.require_on_group(Operation::Read, &request.group_id)?;
    // A producer sends this before it looks for the group's coordinator, so it may be the first to need the topic.
    let image = with_topic::<Groups>(call).await.map_err(|(code, _)| code)?;
    let (home, _) = home::<Groups>(&image, &request.group_id).ok_or(ErrorCode::CoordinatorNotAvailable)?;
    let partitions = [(Groups::TOPIC.into(), home.partition)];
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    ask(&call.shard, &request.transactional_id, move |coordinator, id| {
        coordinator.add_partitions(id, producer, &partitions, Flow::SameEpoch)
    })
    .await
}
