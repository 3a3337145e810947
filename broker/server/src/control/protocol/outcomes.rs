//! The active controller's answers to commands: a position, then the outcome in a layout of its own.

use std::sync::Arc;

use millrace_state::controller::{Elected, Outcome, Refusal, Standing};
use millrace_state::metadata::TopicImage;
use millrace_state::metadata::records::PartitionV1;
use millrace_state::metadata::stored::{DecodeError, Stored};
use millrace_wire::{ErrorCode, Id128, TopicId, envelope};
use rkyv::{Archive, Deserialize, Serialize};

use super::commands::mirror;
use super::{convert, sealed};
use crate::control::format::tags;

tags! {
    DecidedV1 = (370, 1),
    RegisteredV1 = (371, 1),
    ProducerIdBlockV1 = (372, 1),
    TopicsV1 = (373, 1),
    ConfigsV1 = (374, 1),
    HeardV1 = (375, 1),
    DoneV1 = (376, 1),
    ElectionsV1 = (377, 1),
    ReassignmentsV1 = (378, 1),
}

/// The error is one of Kafka's codes, and a message.
type ResultV1<T> = Result<T, (i16, String)>;

#[derive(Archive, Serialize, Deserialize)]
struct DecidedV1 {
    position: u64,
}

#[derive(Archive, Serialize, Deserialize)]
struct RegisteredV1(ResultV1<i64>);

#[derive(Archive, Serialize, Deserialize)]
struct ProducerIdBlockV1(ResultV1<(i64, i64)>);

#[derive(Archive, Serialize, Deserialize)]
struct TopicsV1(Vec<ResultV1<WholeTopicV1>>);

#[derive(Archive, Serialize, Deserialize)]
struct WholeTopicV1 {
    id: [u8; 16],
    name: String,
    partitions: Vec<PartitionV1>,
    configs: Vec<(String, String)>,
    grows_to: u32,
}

#[derive(Archive, Serialize, Deserialize)]
struct ConfigsV1(Vec<ResultV1<()>>);

#[derive(Archive, Serialize, Deserialize)]
struct HeardV1(ResultV1<StandingV1>);

#[derive(Archive, Serialize, Deserialize)]
enum StandingV1 {
    Fenced,
    Serving,
    ShuttingDown,
    MayStop,
}

#[derive(Archive, Serialize, Deserialize)]
struct DoneV1(ResultV1<()>);

#[derive(Archive, Serialize, Deserialize)]
struct ElectionsV1(Vec<(String, i32, ResultV1<()>)>);

#[derive(Archive, Serialize, Deserialize)]
struct ReassignmentsV1(Vec<ResultV1<()>>);

mirror! {
    Standing, StandingV1 {
        [Standing::Fenced] <=> [StandingV1::Fenced],
        [Standing::Serving] <=> [StandingV1::Serving],
        [Standing::ShuttingDown] <=> [StandingV1::ShuttingDown],
        [Standing::MayStop] <=> [StandingV1::MayStop],
    }
}

impl From<Arc<TopicImage>> for WholeTopicV1 {
    fn from(topic: Arc<TopicImage>) -> Self {
        let TopicImage { id, name, partitions, configs, grows_to } = Arc::unwrap_or_clone(topic);
        Self {
            id: id.0.0,
            name: name.to_string(),
            partitions: partitions
                .into_iter()
                .enumerate()
                .map(|(index, it)| PartitionV1::new(index, it))
                .collect(),
            configs: configs.into_iter().collect(),
            grows_to: grows_to as u32,
        }
    }
}

impl From<WholeTopicV1> for Arc<TopicImage> {
    fn from(WholeTopicV1 { id, name, partitions, configs, grows_to }: WholeTopicV1) -> Self {
        Self::new(TopicImage {
            id: TopicId(Id128(id)),
            name: name.into(),
            partitions: convert(partitions),
            configs: configs.into_iter().collect(),
            grows_to: grows_to as usize,
        })
    }
}

pub fn error_code(code: i16) -> ErrorCode {
    ErrorCode::try_from_code(code).unwrap_or(ErrorCode::UnknownServerError)
}

fn pack<T, U: From<T>>(result: Result<T, Refusal>) -> ResultV1<U> {
    result.map(U::from).map_err(|refusal| (refusal.code.code(), refusal.message))
}

fn unpack<T, U: From<T>>(result: ResultV1<T>) -> Result<U, Refusal> {
    result.map(U::from).map_err(|(code, message)| Refusal::new(error_code(code), message))
}

fn pack_all<T, U: From<T>>(results: Vec<Result<T, Refusal>>) -> Vec<ResultV1<U>> {
    results.into_iter().map(pack).collect()
}

fn unpack_all<T, U: From<T>>(results: Vec<ResultV1<T>>) -> Vec<Result<U, Refusal>> {
    results.into_iter().map(unpack).collect()
}

pub fn seal((outcome, position): (Outcome, u64)) -> Vec<u8> {
    let mut bytes = sealed(&DecidedV1 { position });
    let out = &mut bytes;
    match outcome {
        Outcome::Registered(epoch) => RegisteredV1(pack(epoch)).seal(out),
        Outcome::ProducerIds(block) => {
            ProducerIdBlockV1(pack(block.map(|ids| (ids.start, ids.end)))).seal(out)
        }
        Outcome::Topics(results) => TopicsV1(pack_all(results)).seal(out),
        Outcome::Configs(results) => ConfigsV1(pack_all(results)).seal(out),
        Outcome::Heartbeat(standing) => HeardV1(pack(standing)).seal(out),
        Outcome::Done(result) => DoneV1(pack(result)).seal(out),
        Outcome::Elections(results) => {
            ElectionsV1(results.into_iter().map(|it| (it.topic, it.partition, pack(it.result))).collect())
                .seal(out)
        }
        Outcome::Reassignments(results) => ReassignmentsV1(pack_all(results)).seal(out),
    }
    bytes
}

pub fn open(bytes: &[u8]) -> Result<(Outcome, u64), DecodeError> {
    let (DecidedV1 { position }, rest) = Stored::open(bytes)?;
    let (envelope, _) = &envelope::open(rest)?;
    let outcome = match (envelope.kind, envelope.version) {
        RegisteredV1::TAG => Outcome::Registered(unpack(RegisteredV1::decode(envelope)?.0)),
        ProducerIdBlockV1::TAG => Outcome::ProducerIds(unpack(
            ProducerIdBlockV1::decode(envelope)?.0.map(|(start, end)| start..end),
        )),
        TopicsV1::TAG => Outcome::Topics(unpack_all(TopicsV1::decode(envelope)?.0)),
        ConfigsV1::TAG => Outcome::Configs(unpack_all(ConfigsV1::decode(envelope)?.0)),
        HeardV1::TAG => Outcome::Heartbeat(unpack(HeardV1::decode(envelope)?.0)),
        DoneV1::TAG => Outcome::Done(unpack(DoneV1::decode(envelope)?.0)),
        ElectionsV1::TAG => {
            let elected =
                |(topic, partition, result)| Elected { topic, partition, result: unpack::<(), ()>(result) };
            Outcome::Elections(ElectionsV1::decode(envelope)?.0.into_iter().map(elected).collect())
        }
        _ => Outcome::Reassignments(unpack_all(ReassignmentsV1::decode(envelope)?.0)),
    };
    Ok((outcome, position))
}
