//! Producing: one batch for each partition, acknowledged by all in-sync replicas.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::future::join_all;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, MetadataRequest};
use millrace_state::access::Operation;
use millrace_state::metadata::{NodeId, TopicImage};
use millrace_wire::batch::{BatchBuilder, Compression, partition_for_key};
use millrace_wire::produce::{self, Outgoing, OutgoingTopic, PartitionResponse};
use millrace_wire::{ErrorCode, TopicRef};
use serde::Serialize;

use super::{RETRY_PAUSES_MS, batch};
use crate::api::backend::head;
use crate::api::input::{Name, Nothing, Parameters};
use crate::api::offsets::{leader, topic_name};
use crate::api::{ApiError, Flow, Session, Visit};

const VERSION: i16 = 9;
/// How long a leader waits for its followers.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct NewRecord {
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Written { partition: i32, offset: i64, timestamp: i64 },
    Failed { partition: i32, error: ApiError },
}

#[derive(Serialize)]
struct Outcomes {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ApiError>,
    records: Vec<Outcome>,
}

/// The body is the value, byte for byte.
pub async fn send_one(
    Extension(session): Visit,
    Name(name): Name,
    Parameters(parameters): Parameters<Vec<(String, String)>>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let mut record = NewRecord { value: Some(body.to_vec()), ..NewRecord::default() };
    for (parameter, text) in parameters {
        match parameter.as_str() {
            "key" if record.key.is_none() => record.key = Some(text.into_bytes()),
            "partition" if record.partition.is_none() => {
                let wrong = |_| ApiError::invalid(format!("partition is {text:?}, which is not a number"));
                record.partition = Some(text.parse().map_err(wrong)?);
            }
            "header" => {
                let wrong = || ApiError::invalid(format!("header is {text:?}; write it as NAME:VALUE"));
                let (key, value) = text.split_once(':').ok_or_else(wrong)?;
                record.headers.push((key.into(), Some(value.into())));
            }
            _ => {
                let known = "there are key and partition, once each, and header";
                return Err(ApiError::invalid(format!("the parameter {parameter:?} is unexpected: {known}")));
            }
        }
    }
    match send(&*session, &name, vec![record]).await?.remove(0) {
        Outcome::Failed { error, .. } => Err(error),
        written => Ok(Json(written).into_response()),
    }
}

pub async fn send_batch(
    Extension(session): Visit,
    Name(name): Name,
    _: Parameters<Nothing>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let records = send(&*session, &name, batch::parse(&body)?).await?;
    let error = records.iter().find_map(|outcome| match outcome {
        Outcome::Failed { error, .. } => Some(error.clone()),
        Outcome::Written { .. } => None,
    });
    let status = error.as_ref().map_or(StatusCode::OK, |error| error.status);
    Ok((status, Json(Outcomes { error, records })).into_response())
}

async fn send(
    session: &(dyn Session + 'static),
    name: &str,
    records: Vec<NewRecord>,
) -> Result<Vec<Outcome>, ApiError> {
    let topic = find_or_create(session, name).await?;
    session.require_quota(Flow::Produced)?;
    let (count, now_ms) = (topic.partitions.len() as i32, jiff::Timestamp::now().as_millisecond());
    let led: Vec<_> = (0..count).filter(|&index| leader(&topic, index).is_ok()).collect();
    let for_keyless = fastrand::choice(led).unwrap_or(0);
    let mut builders = BTreeMap::new();
    let mut places = Vec::new();
    for record in records {
        let by_key = || record.key.as_ref().map_or(for_keyless, |key| partition_for_key(key, count));
        let (index, timestamp) =
            (record.partition.unwrap_or_else(by_key), record.timestamp.unwrap_or(now_ms));
        if !(0..count).contains(&index) {
            leader(&topic, index)?;
        }
        let builder = builders.entry(index).or_insert_with(|| BatchBuilder::new(Compression::None));
        places.push((index, i64::from(builder.record_count()), timestamp));
        let headers: Vec<_> =
            record.headers.iter().map(|(key, value)| (&key[..], value.as_deref())).collect();
        builder.push(timestamp, record.key.as_deref(), record.value.as_deref(), &headers);
    }
    let batches: BTreeMap<_, _> =
        builders.into_iter().map(|(at, it)| (at, it.finish(None).freeze())).collect();
    session.charge(Flow::Produced, batches.values().map(Bytes::len).sum());
    let results = deliver(session, &topic, batches).await;
    let outcome = |(partition, nth, timestamp): (i32, i64, i64)| match &results[&partition] {
        Ok(answer) => Outcome::Written {
            partition,
            offset: answer.base_offset + nth,
            timestamp: if answer.log_append_time_ms >= 0 { answer.log_append_time_ms } else { timestamp },
        },
        Err(error) => Outcome::Failed { partition, error: error.clone() },
    };
    Ok(places.into_iter().map(outcome).collect())
}

/// This broker's Metadata handler decides on a creation as it does for any producer.
async fn find_or_create(session: &(dyn Session + 'static), name: &str) -> Result<Arc<TopicImage>, ApiError> {
    match session.topic(Operation::Write, name) {
        Err(error) if error.is(ErrorCode::UnknownTopicOrPartition) => {}
        found => return found,
    }
    let asked = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    let request =
        MetadataRequest::default().with_topics(Some(vec![asked])).with_allow_auto_topic_creation(true);
    let answer = session.ask(session.broker_id(), 12, request).await?;
    match answer.topics.first().and_then(|topic| ErrorCode::try_from_code(topic.error_code)) {
        Some(code @ ErrorCode::TopicAuthorizationFailed) => {
            let message =
                format!("topic {name:?} does not exist, and {} may not create it", session.principal());
            Err(ApiError::kafka(code, message))
        }
        Some(code) if !code.is_retriable() => {
            Err(ApiError::refused(code, session.broker_id(), format_args!("to create {name:?}")))
        }
        _ => session.topic(Operation::Write, name),
    }
}

type Results = BTreeMap<i32, Result<PartitionResponse, ApiError>>;

/// Only a batch that certainly was not appended is sent again, since nothing would recognize a second copy.
async fn deliver(
    session: &(dyn Session + 'static),
    topic: &TopicImage,
    mut batches: BTreeMap<i32, Bytes>,
) -> Results {
    let mut results = Results::new();
    let mut pauses = RETRY_PAUSES_MS.into_iter();
    loop {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (&index, batch) in &batches {
            match leader(topic, index) {
                Ok(leader) => by_leader.entry(leader).or_default().push((index, batch.clone())),
                Err(error) => drop(results.insert(index, Err(error))),
            }
        }
        let sending: Vec<_> = by_leader.into_iter().map(|(to, it)| append(session, to, topic, it)).collect();
        results.extend(join_all(sending).await.into_iter().flatten());
        batches.retain(|index, _| {
            results[index].as_ref().is_err_and(|error| error.is(ErrorCode::UnknownTopicOrPartition))
        });
        match pauses.next().filter(|_| !batches.is_empty()) {
            Some(ms) => tokio::time::sleep(Duration::from_millis(ms)).await,
            None => return results,
        }
    }
}

async fn append(
    session: &(dyn Session + 'static),
    leader: NodeId,
    topic: &TopicImage,
    batches: Vec<(i32, Bytes)>,
) -> Results {
    let indexes: Vec<_> = batches.iter().map(|(index, _)| *index).collect();
    let topics = &[OutgoingTopic { topic: TopicRef::Name(topic.name.clone()), batches }];
    let request =
        Outgoing { transactional_id: None, acks: -1, timeout_ms: TIMEOUT.as_millis() as i32, topics };
    let head = head(ApiKey::Produce, VERSION);
    let frame = produce::encode_request(&head, &request).concat().into();
    let answer = session.send(leader, &head, frame, TIMEOUT).await;
    let answer = answer.and_then(|body| Ok(produce::decode_response(&body, VERSION)?));
    let partitions = answer.iter().flat_map(|answer| &answer.topics).flat_map(|topic| &topic.partitions);
    let answered: BTreeMap<_, _> = partitions.map(|it| (it.index, it)).collect();
    let result = |index| {
        answer.as_ref().map_err(ApiError::clone)?;
        let &found =
            answered.get(&index).ok_or_else(|| ApiError::unreachable(leader, "it left out a partition"))?;
        let subject = format!("the records for {}-{index}", topic.name);
        let why = found.record_errors.first().map(|(_, why)| why).or(found.error_message.as_ref());
        match (found.error, why.filter(|_| found.error != Some(ErrorCode::TopicAuthorizationFailed))) {
            (None, _) => Ok(found.clone()),
            (Some(code), Some(why)) => {
                Err(ApiError::kafka(code, format!("broker {leader} refused {subject}: {why}")))
            }
            (Some(code), None) => Err(ApiError::refused(code, leader, subject)),
        }
    };
    indexes.into_iter().map(|index| (index, result(index))).collect()
}
