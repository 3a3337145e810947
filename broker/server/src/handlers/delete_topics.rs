//! DeleteTopics.

use foldhash::HashSet;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use millrace_state::access::{Operation, ResourceType};
use millrace_state::controller::{Command, Refusal};
use millrace_wire::{ErrorCode, TopicId, TopicRef};

use super::Call;
use super::admin::{error_fields, invalid_request, once_each, topic_name, unauthorized};
use super::mutations::mutate_topics;

const FIRST_VERSION_WITH_QUOTA_ERROR: i16 = 5;
const FIRST_VERSION_WITH_DISABLED_ERROR: i16 = 3;

/// A name, an id, or by mistake both or neither.
type Asked = (Option<TopicName>, TopicId);

pub async fn handle(call: &Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), TopicId::ZERO));
    let by_either = request.topics.into_iter().map(|topic| (topic.name, topic.topic_id.into()));
    let asked = once_each(by_name.chain(by_either), Asked::clone);
    let named_twice = named_both_ways(call, asked.keys());
    let topics = asked.values().map(|topic| check(call, topic, &named_twice));
    let decided = mutate_topics(
        call,
        FIRST_VERSION_WITH_QUOTA_ERROR,
        topics,
        request.timeout_ms,
        Command::DeleteTopics,
    )
    .await;
    let results = asked.into_keys().zip(decided).map(|((name, id), decided)| {
        let (code, message) = error_fields(&decided);
        let (name, id) = match decided {
            Ok(topic) => (Some(topic_name(&topic.name)), topic.id),
            Err(refusal) if refusal.code == ErrorCode::TopicAuthorizationFailed => {
                (name.or_else(|| visible_name(call, id)), id)
            }
            Err(_) => (name, id),
        };
        DeletableTopicResult::default()
            .with_name(name)
            .with_topic_id(id.into())
            .with_error_code(code)
            .with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

/// The entries for topics that the request gives once by name and once by id.
fn named_both_ways<'a>(call: &Call, asked: impl Iterator<Item = &'a Asked>) -> HashSet<Asked> {
    let (image, asked) = (call.shard.image(), asked.collect::<HashSet<_>>());
    let pairs = asked.iter().filter(|(_, id)| *id == TopicId::ZERO).filter_map(|&by_name| {
        let by_id = (None, image.topic_named(by_name.0.as_ref()?)?.id);
        asked.contains(&by_id).then(|| [by_name.clone(), by_id])
    });
    pairs.flatten().collect()
}

fn check(
    call: &Call,
    asked: &Result<Asked, Refusal>,
    named_twice: &HashSet<Asked>,
) -> Result<TopicRef, Refusal> {
    if !call.shard.node.config.delete_topic_enable {
        let is_known = call.version >= FIRST_VERSION_WITH_DISABLED_ERROR;
        let code = if is_known { ErrorCode::TopicDeletionDisabled } else { ErrorCode::InvalidRequest };
        return Err(Refusal::new(code, "Topics cannot be deleted while delete.topic.enable is false."));
    }
    let asked = asked.as_ref().map_err(Refusal::clone)?;
    let topic = match asked {
        (Some(name), TopicId::ZERO) => TopicRef::Name(name.as_str().into()),
        (None, TopicId::ZERO) | (Some(_), _) => {
            return Err(invalid_request("Give either a topic's name or its id."));
        }
        (None, id) => TopicRef::Id(*id),
    };
    if !call.may_on_cluster(Operation::Delete) {
        require_delete(call, &topic)?;
    }
    if named_twice.contains(asked) {
        return Err(invalid_request("The request gives this topic by name and by id."));
    }
    Ok(topic)
}

/// An id that only the controller knows yet must not reach it unchecked.
fn require_delete(call: &Call, topic: &TopicRef) -> Result<(), Refusal> {
    let image = call.shard.image();
    let name: &str = match topic {
        TopicRef::Name(name) => name,
        TopicRef::Id(id) => {
            let unknown = || Refusal::new(ErrorCode::UnknownTopicId, "No topic has this id.");
            &image.topics.get(id).ok_or_else(unknown)?.name
        }
    };
    if matches!(topic, TopicRef::Name(_)) {
        call.require_on_topic(Operation::Describe, name).map_err(unauthorized)?;
    }
    if image.topic_named(name).is_none() && !call.may(Operation::Delete, ResourceType::Topic, name) {
        return Err(Refusal::new(ErrorCode::UnknownTopicOrPartition, "No topic has this name."));
    }
    call.require_on_topic(Operation::Delete, name).map_err(unauthorized)
}

fn visible_name(call: &Call, id: TopicId) -> Option<TopicName> {
    let name = call.shard.image().topics.get(&id)?.name.clone();
    call.may(Operation::Describe, ResourceType::Topic, &name).then(|| topic_name(&name))
}
