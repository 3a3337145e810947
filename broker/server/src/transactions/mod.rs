//! The way to the transaction coordinator.

use std::rc::Rc;
use std::sync::Arc;

use millrace_wire::ErrorCode;

use crate::shard::Shard;

/// Without a coordinator, no partition is in a transaction.
pub async fn verify(
    _: &Rc<Shard>,
    _transactional_id: &str,
    _producer_id: i64,
    _producer_epoch: i16,
    partitions: Vec<(Arc<str>, i32)>,
    _add: bool,
) -> Vec<Result<(), ErrorCode>> {
    vec![Err(ErrorCode::InvalidTxnState); partitions.len()]
}
