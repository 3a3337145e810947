//! EndTxn.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use millrace_state::access::Operation;
use millrace_state::transaction::{Flow, Producer};

use super::Call;
use crate::transactions::{ask, code_for};

pub async fn handle(call: &Call, request: EndTxnRequest) -> EndTxnResponse {
    let flow = if call.version >= 5 { Flow::NewEpoch } else { Flow::SameEpoch };
    let (asker, commits) =
        (Producer { id: request.producer_id.0, epoch: request.producer_epoch }, request.committed);
    let id = &request.transactional_id;
    let result = match call.require_on_transaction(Operation::Write, id) {
        Ok(()) => {
            ask(&call.shard, id, move |coordinator, id| coordinator.end(id, asker, commits, flow)).await
        }
        Err(code) => Err(code),
    };
    let next = result.ok().filter(|_| flow == Flow::NewEpoch).unwrap_or(Producer::NONE);
    EndTxnResponse::default()
        .with_error_code(code_for(result.map(drop), call.version >= 2))
        .with_producer_id(next.id.into())
        .with_producer_epoch(next.epoch)
}
