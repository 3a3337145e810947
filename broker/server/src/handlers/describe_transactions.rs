//! DescribeTransactions.

use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use millrace_state::access::{Operation, ResourceType};
use millrace_wire::ErrorCode;

use super::Call;
use crate::coordinator::distinct;
use crate::transactions::ask;

pub async fn handle(call: &Call, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let mut states = Vec::new();
    for id in distinct(request.transactional_ids) {
        let described = describe(call, &id).await;
        let refusal = |code| TransactionState::default().with_transactional_id(id).with_error_code(code);
        states.push(described.unwrap_or_else(|code| refusal(code.code())));
        millrace_runtime::pause().await;
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

async fn describe(call: &Call, id: &str) -> Result<TransactionState, ErrorCode> {
    call.require_on_transaction(Operation::Describe, id)?;
    let mut state = ask(&call.shard, id, |coordinator, id| Ok(coordinator.describe(id)?)).await?;
    state.topics.retain(|it| call.may(Operation::Describe, ResourceType::Topic, &it.topic));
    Ok(state)
}
