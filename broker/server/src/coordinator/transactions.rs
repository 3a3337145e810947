//! Transactions on a partition of `__consumer_offsets`: admitting their offsets, and placing their markers.
//!
//! A coordinator's memory follows the order of its log. So a producer's state in the partition must not change
//! between the admission of its offsets and their append, and its marker waits for them.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::messages::TxnOffsetCommitRequest;
use kafka_protocol::messages::txn_offset_commit_response::TxnOffsetCommitResponseTopic;
use millrace_log::Guard;
use millrace_runtime::now_ms;
use millrace_state::group::Coordinator;
use millrace_state::metadata::CONSUMER_OFFSETS_TOPIC;
use millrace_wire::batch::Marker;
use millrace_wire::{ErrorCode, TopicPartition};

use crate::handlers::Call;
use crate::hosting::locate;
use crate::partition::Partition;
use crate::shard::Shard;

/// Each try waits for one write. Only a producer that keeps sending offsets needs more than three.
const MARKER_TRIES: usize = 8;
const VERIFICATION_TRIES: usize = 3;
/// From this version on, the request also adds its partition to the transaction.
const IMPLICIT_ADD_VERSION: i16 = 5;
const ABORTABLE_VERSION: i16 = 4;

pub async fn commit_in_transaction(
    call: &Call,
    request: Arc<TxnOffsetCommitRequest>,
) -> Result<Vec<TxnOffsetCommitResponseTopic>, ErrorCode> {
    let ((owner, id), version) = (locate::<Coordinator>(&call.shard, &request.group_id)?, call.version);
    let work = move |shard: Rc<Shard>| async move {
        let host = shard.coordinators.host(id)?;
        let (producer_id, epoch) = (request.producer_id.0, request.producer_epoch);
        for _ in 0..VERIFICATION_TRIES {
            let guard = verify(&shard, &host.partition, &request, version).await?;
            let commit = |coordinator: &mut Coordinator| {
                let admission = host.partition.log().check_guard(producer_id, epoch, guard);
                let admission = admission.map_err(|refusal| refusal.code);
                // A marker has come meanwhile, perhaps the one of the transaction before.
                let is_outdated = admission == Err(ErrorCode::InvalidTxnState);
                (!is_outdated).then(|| coordinator.commit_in_transaction(&request, admission))
            };
            if let Some(topics) = host.ask(commit).await? {
                return Ok(topics);
            }
        }
        Err(ErrorCode::InvalidTxnState)
    };
    call.shard.call(owner, work).await
}

/// Asks the transaction's coordinator, unless the transaction is open in the partition already.
async fn verify(
    shard: &Rc<Shard>,
    partition: &Partition,
    request: &TxnOffsetCommitRequest,
    version: i16,
) -> Result<Option<Guard>, ErrorCode> {
    let (producer_id, epoch) = (request.producer_id.0, request.producer_epoch);
    if producer_id < 0 || epoch < 0 {
        return Err(ErrorCode::InvalidProducerIdMapping);
    }
    let guard = partition.log().guard(producer_id, epoch, -1, now_ms());
    let adds = version >= IMPLICIT_ADD_VERSION;
    if guard.is_none() || !(adds || shard.view().verifies_transactions) {
        return Ok(guard);
    }
    let partitions = vec![(CONSUMER_OFFSETS_TOPIC.into(), partition.id.partition)];
    let results =
        crate::transactions::verify(shard, &request.transactional_id, producer_id, epoch, partitions, adds);
    results.await.into_iter().collect::<Result<(), _>>().map(|()| guard).map_err(|code| match code {
        ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
        ErrorCode::TransactionAbortable if version < ABORTABLE_VERSION => ErrorCode::InvalidTxnState,
        // The client then tries again, without looking for the group's coordinator in vain.
        ErrorCode::NetworkException | ErrorCode::NotCoordinator | ErrorCode::RequestTimedOut => {
            ErrorCode::CoordinatorLoadInProgress
        }
        code => code,
    })
}

/// Ends a transaction on a partition that this shard owns.
///
/// The offsets are settled as soon as the marker has its place. The outcome is final by then, and should this
/// marker be lost, the transaction's coordinator sends it again.
pub async fn write_marker(
    shard: &Rc<Shard>,
    id: TopicPartition,
    marker: Marker,
    transaction_version: i8,
) -> Result<(), ErrorCode> {
    let host = shard.coordinators.host(id).map_err(|_| ErrorCode::NotLeaderOrFollower)?;
    let place = |coordinator: &mut Coordinator| {
        coordinator.may_end_transaction(marker.producer_id).then(|| {
            let committed = host.partition.place_marker(marker, transaction_version)?;
            coordinator.end_transaction(marker.producer_id, marker.commits);
            Ok::<_, ErrorCode>(committed)
        })
    };
    for _ in 0..MARKER_TRIES {
        if let Some(committed) = host.ask(place).await.map_err(code_for_coordinators)? {
            return committed?.await.map(drop);
        }
    }
    Err(ErrorCode::RequestTimedOut)
}

/// Kafka's transaction coordinator retries only the errors of a Produce.
fn code_for_coordinators(code: ErrorCode) -> ErrorCode {
    match code {
        ErrorCode::NotCoordinator
        | ErrorCode::CoordinatorLoadInProgress
        | ErrorCode::CoordinatorNotAvailable => ErrorCode::NotLeaderOrFollower,
        code => code,
    }
}
