//! InitProducerId, for idempotent producers.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use millrace_wire::ErrorCode;

use super::Call;

pub async fn handle(call: &Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let (id, epoch, code) = match new_id(call, &request).await {
        Ok(id) => (id, 0, 0),
        Err(error) => (-1, -1, error.code()),
    };
    InitProducerIdResponse::default()
        .with_error_code(code)
        .with_producer_id(id.into())
        .with_producer_epoch(epoch)
}

/// Without a transactional id there is no epoch to raise: a producer that has an id gets a new one.
async fn new_id(call: &Call, request: &InitProducerIdRequest) -> Result<i64, ErrorCode> {
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return Err(ErrorCode::InvalidRequest);
    }
    match &request.transactional_id {
        // Every client retries this error, and a busy or restarting controller may well recover.
        None => {
            call.shard.control().next_producer_id().await.map_err(|_| ErrorCode::CoordinatorLoadInProgress)
        }
        Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
        Some(_) => {
            // The response has no room for a message.
            call.shard.complaints.warn(format_args!(
                "refused a producer at {} that sets transactional.id: transactions are not supported",
                call.peer
            ));
            Err(ErrorCode::UnsupportedVersion)
        }
    }
}
