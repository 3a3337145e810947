//! Has a transaction's coordinator, on this broker or another, confirm or add partitions.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::FutureExt;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, ApiKey};
use kafka_protocol::protocol::StrBytes;
use millrace_state::metadata::Image;
use millrace_state::transaction::{Flow, NamedPartition, Producer};
use millrace_wire::frame::{self, RequestHead};
use millrace_wire::{ErrorCode, WireError};

use super::lane::{Errand, by_topic};
use super::{Hosted, Results, ask, image_where};
use crate::hosting::home;
use crate::shard::Shard;

/// For another broker's answer. The producer's request holds its memory meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);

/// A producer's word that partitions belong to its transaction.
pub struct Claim {
    pub transactional_id: StrBytes,
    pub producer: Producer,
    pub partitions: Vec<NamedPartition>,
    /// The flow in which to add them. `None` only checks that they have been added.
    pub add: Option<Flow>,
}

/// One try. An addition waits on the coordinator while the producer's last transaction completes.
pub async fn verify(
    shard: &Rc<Shard>,
    transactional_id: &str,
    producer_id: i64,
    producer_epoch: i16,
    partitions: Vec<(Arc<str>, i32)>,
    add: bool,
) -> Results {
    let count = partitions.len();
    let coordinator = |image: &Image| {
        home::<Hosted>(image, transactional_id).map(|(_, leader)| leader).filter(|&it| image.is_live(it))
    };
    let Some(broker) = coordinator(&shard.image()) else {
        return vec![Err(ErrorCode::CoordinatorNotAvailable); count];
    };
    let claim = Claim {
        transactional_id: transactional_id.to_owned().into(),
        producer: Producer { id: producer_id, epoch: producer_epoch },
        partitions,
        add: add.then_some(Flow::NewEpoch),
    };
    if broker == shard.node.id {
        return claim.settle_here(shard).await;
    }
    let lanes = if add { &shard.transactions.additions } else { &shard.transactions.checks };
    let moved = async {
        image_where(shard, |image| coordinator(image) != Some(broker)).await;
        vec![Err(ErrorCode::NotCoordinator); count]
    };
    let results = millrace_runtime::timeout(PATIENCE, lanes.send(shard, broker, claim).or(moved)).await;
    results.unwrap_or_else(|| vec![Err(ErrorCode::NetworkException); count])
}

impl Claim {
    /// With a coordinator on this broker. Either all partitions are added, or none.
    pub async fn settle_here(self, shard: &Rc<Shard>) -> Results {
        let Self { transactional_id, producer, partitions, add } = self;
        let (image, count) = (shard.image(), partitions.len());
        let exists = |(topic, index): &NamedPartition| image.has_partition(topic, *index);
        if !partitions.iter().all(exists) {
            let blame = |it| {
                if exists(it) { ErrorCode::OperationNotAttempted } else { ErrorCode::UnknownTopicOrPartition }
            };
            return partitions.iter().map(|it| Err(blame(it))).collect();
        }
        let results = ask(shard, &transactional_id, move |coordinator, id| match add {
            Some(flow) => {
                coordinator.add_partitions(id, producer, &partitions, flow).map(|()| vec![Ok(()); count])
            }
            None => Ok(coordinator.verify_partitions(id, producer, &partitions)?),
        });
        results.await.unwrap_or_else(|code| vec![Err(code); count])
    }
}

impl Errand for Claim {
    const API: ApiKey = ApiKey::AddPartitionsToTxn;
    const VERSION: i16 = 5;

    fn partitions(&self) -> &[NamedPartition] {
        &self.partitions
    }

    fn head_bytes(&self) -> usize {
        self.transactional_id.len() + 20
    }

    fn encode(head: RequestHead, claims: &[Self]) -> Result<Bytes, WireError> {
        let transactions = claims.iter().map(|claim| {
            let topics = by_topic(&claim.partitions).map(|(name, indexes)| {
                let name = StrBytes::from_string(name.to_owned());
                AddPartitionsToTxnTopic::default().with_name(name.into()).with_partitions(indexes)
            });
            AddPartitionsToTxnTransaction::default()
                .with_transactional_id(claim.transactional_id.clone().into())
                .with_producer_id(claim.producer.id.into())
                .with_producer_epoch(claim.producer.epoch)
                .with_verify_only(claim.add.is_none())
                .with_topics(topics.collect())
        });
        let request = AddPartitionsToTxnRequest::default().with_transactions(transactions.collect());
        frame::encode_request(head.correlation_id, head.client_id, head.version, &request)
    }

    fn decode(body: Bytes) -> Result<Vec<i16>, WireError> {
        let response = frame::decode_response::<AddPartitionsToTxnRequest>(body, Self::VERSION)?;
        let topics = response.results_by_transaction.iter().flat_map(|it| &it.topic_results);
        Ok(topics.flat_map(|it| &it.results_by_partition).map(|it| it.partition_error_code).collect())
    }
}
