//! InitProducerId.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use millrace_state::access::{Operation, ResourceType};
use millrace_state::transaction::Producer;
use millrace_wire::ErrorCode;

use super::Call;
use crate::transactions::{ask, code_for, new_producer_id};

pub async fn handle(call: &Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let result = init(call, &request).await;
    let producer = result.unwrap_or(Producer::NONE);
    InitProducerIdResponse::default()
        .with_error_code(code_for(result.map(drop), call.version >= 4))
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
}

async fn init(call: &Call, request: &InitProducerIdRequest) -> Result<Producer, ErrorCode> {
    match &request.transactional_id {
        Some(id) => call.require_on_transaction(Operation::Write, id)?,
        None if call.may_on_some(Operation::Write, ResourceType::Topic) => {}
        None => call.require_on_cluster(Operation::IdempotentWrite)?,
    }
    let was = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::InvalidRequest),
        (id, epoch) => Some(Producer { id, epoch }),
    };
    // Without a transactional id there is no epoch to raise: a producer that has an id gets a new one.
    let Some(id) = &request.transactional_id else {
        return Ok(Producer { id: new_producer_id(&call.shard).await?, epoch: 0 });
    };
    let timeout_ms = request.transaction_timeout_ms;
    call.shard.node.config.transactions.coordinator.check_init(id, timeout_ms)?;
    ask(&call.shard, id, move |coordinator, id| coordinator.init(id, timeout_ms, was)).await
}
