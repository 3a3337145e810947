//! Fetches batches from the partitions' leaders.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{select_all, try_join_all};
use kafka_protocol::messages::ApiKey;
use millrace_state::metadata::{NodeId, TopicImage};
use millrace_wire::TopicRef;
use millrace_wire::fetch::{self, PartitionResponse};

use super::start::Position;
use crate::api::backend::head;
use crate::api::offsets::leader;
use crate::api::{ApiError, Session};

const VERSION: i16 = 12;
/// Over all leaders. Each may exceed its share by one batch.
const FETCH_BYTES: usize = 4 << 20;
/// With more than this in the partitions' next batches, some partitions sit a round out.
const ALL_FETCHES_BYTES: usize = 24 << 20;
const MIN_PARTITION_BYTES: usize = 16 << 10;

pub type Fetched = (PartitionResponse, Bytes);

pub struct Fetcher<'a> {
    pub session: &'a (dyn Session + 'static),
    pub topic: &'a TopicImage,
    pub read_committed: bool,
}

impl Fetcher<'_> {
    /// The batches that are there now, with about `partition_bytes` or one batch from each partition.
    pub async fn fetch(&self, from: &[Position], partition_bytes: usize) -> Result<Vec<Fetched>, ApiError> {
        let mut share = (FETCH_BYTES / from.len().max(1)).min(partition_bytes).max(MIN_PARTITION_BYTES);
        let (mut wanted, mut fetched, mut total) = (from.to_vec(), Vec::new(), 0);
        // A batch over its share is left out, and the merge would then take the others' later records first.
        while !wanted.is_empty() && total < ALL_FETCHES_BYTES {
            let mut answers = self.fetch_once(&wanted, share).await?;
            answers.retain(|(_, batches)| !batches.is_empty());
            let sizes = || answers.iter().map(|(_, batches)| batches.len());
            let Some(largest) = sizes().max() else { break };
            total += sizes().sum::<usize>();
            share = share.max(largest + largest / 2).min(FETCH_BYTES);
            wanted.retain(|it| it.is_behind() && answers.iter().all(|(got, _)| got.index != it.partition));
            fetched.extend(answers);
        }
        Ok(fetched)
    }

    async fn fetch_once(&self, from: &[Position], share: usize) -> Result<Vec<Fetched>, ApiError> {
        let by_leader = self.by_leader(from, share)?;
        let max_bytes = FETCH_BYTES / by_leader.len().max(1);
        let asking: Vec<_> = by_leader
            .into_iter()
            .map(|(leader, it)| self.ask(leader, it, max_bytes, Duration::ZERO))
            .collect();
        Ok(try_join_all(asking).await?.into_iter().flatten().collect())
    }

    /// Whether any of the partitions gets a record within `wait`. There is at least one partition.
    pub async fn watch(&self, from: &[Position], wait: Duration) -> Result<bool, ApiError> {
        let by_leader = self.by_leader(from, 1)?.into_iter();
        let asking: Vec<_> = by_leader.map(|(leader, it)| Box::pin(self.ask(leader, it, 1, wait))).collect();
        let first = select_all(asking).await.0?;
        Ok(first.iter().any(|(_, records)| !records.is_empty()))
    }

    fn by_leader(
        &self,
        from: &[Position],
        max_bytes: usize,
    ) -> Result<BTreeMap<NodeId, Vec<fetch::Partition>>, ApiError> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for position in from {
            by_leader.entry(leader(self.topic, position.partition)?).or_default().push(fetch::Partition {
                index: position.partition,
                current_leader_epoch: -1,
                fetch_offset: position.next_offset,
                last_fetched_epoch: -1,
                log_start_offset: -1,
                max_bytes: max_bytes as i32,
            });
        }
        // Only the first partition may exceed its share, so one with large batches needs its chance to be first.
        by_leader.values_mut().for_each(|partitions| fastrand::shuffle(partitions));
        Ok(by_leader)
    }

    async fn ask(
        &self,
        leader: NodeId,
        partitions: Vec<fetch::Partition>,
        max_bytes: usize,
        wait: Duration,
    ) -> Result<Vec<Fetched>, ApiError> {
        let request = fetch::Request {
            replica_id: -1,
            replica_epoch: -1,
            rack: String::new(),
            max_wait_ms: wait.as_millis() as i32,
            min_bytes: 1,
            max_bytes: max_bytes as i32,
            read_committed: self.read_committed,
            session_id: 0,
            session_epoch: -1,
            topics: vec![fetch::Topic { topic: TopicRef::Name(self.topic.name.clone()), partitions }],
            forgotten: Vec::new(),
        };
        let head = head(ApiKey::Fetch, VERSION);
        let body = self.session.send(leader, &head, fetch::encode_request(&head, &request), wait).await?;
        let answer = fetch::decode_response(body, VERSION)?;
        let fetched: Vec<_> = answer.topics.into_iter().flat_map(|topic| topic.partitions).collect();
        match answer.error.or_else(|| fetched.iter().find_map(|(partition, _)| partition.error)) {
            Some(code) => Err(ApiError::refused(code, leader, format_args!("to read {:?}", self.topic.name))),
            None => Ok(fetched),
        }
    }
}
