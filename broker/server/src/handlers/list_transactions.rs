//! ListTransactions.

use std::sync::Arc;

use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use millrace_state::access::{Operation, ResourceType};
use millrace_state::transaction::ListFilter;
use millrace_wire::ErrorCode;

use super::Call;
use crate::transactions;

pub async fn handle(call: &Call, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let listed = list(call, &request).await;
    listed.unwrap_or_else(|code| ListTransactionsResponse::default().with_error_code(code.code()))
}

async fn list(call: &Call, request: &ListTransactionsRequest) -> Result<ListTransactionsResponse, ErrorCode> {
    let filter = Arc::new(ListFilter::new(request)?);
    let response =
        ListTransactionsResponse::default().with_unknown_state_filters(filter.unknown_states.clone());
    let mut states = transactions::list(&call.shard, filter).await?;
    states.retain(|it| call.may(Operation::Describe, ResourceType::TransactionalId, &it.transactional_id));
    Ok(response.with_transaction_states(states))
}
