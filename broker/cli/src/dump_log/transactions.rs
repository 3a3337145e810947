//! Turns the records of `__transaction_state` into the JSON that Kafka's tool prints.

use anyhow::{Context, Result};
use millrace_state::transaction::{Status, StoredTransaction, decode_key};
use serde_json::{Value, json};

use crate::group_records::{DecodedRecord, only_if, prefix};

/// `None` for a type of record that the coordinator does not write.
pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<DecodedRecord>> {
    const FOREIGN: &str = "it is not a record of __transaction_state";
    let Some(id) = decode_key(key).context(FOREIGN)? else { return Ok(None) };
    let stored = value.map(StoredTransaction::decode).transpose().context(FOREIGN)?;
    Ok(Some(DecodedRecord {
        kind: prefix(key),
        key: json!({ "transactionalId": &*id }),
        value: stored.map(|stored| (prefix(value.unwrap_or_default()), fields(&stored))),
        is_offset: false,
    }))
}

fn fields(stored: &StoredTransaction) -> Value {
    let topics = stored.topics.iter().map(|(name, ids)| json!({ "topic": &**name, "partitionIds": ids }));
    let object = json!({
        "producerId": stored.producer.id,
        "previousProducerId": stored.previous_id,
        "nextProducerId": stored.next_id,
        "producerEpoch": stored.producer.epoch,
        "transactionTimeoutMs": stored.timeout_ms,
        "transactionStatus": stored.status.name(),
        "transactionPartitions": (stored.status != Status::Empty).then(|| Vec::from_iter(topics)),
        "transactionLastUpdateTimestampMs": stored.updated_at_ms,
        "transactionStartTimestampMs": stored.started_at_ms,
        "clientTransactionVersion": stored.transaction_version,
    });
    only_if(
        object,
        [
            ("previousProducerId", stored.previous_id.is_some()),
            ("nextProducerId", stored.next_id.is_some()),
            ("clientTransactionVersion", stored.transaction_version != 0),
        ],
    )
}
