//! Metadata, and the creation of topics on first use.

use indexmap::IndexSet;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use millrace_state::access::{Operation, ResourceType};
use millrace_state::controller::{Command, Layout, MAX_PARTITIONS_PER_COMMAND, NewTopic};
use millrace_state::group;
use millrace_state::metadata::{
    CONSUMER_OFFSETS_TOPIC, Image, NO_LEADER, PartitionImage, TopicImage, is_internal_topic,
    validate_topic_name,
};
use millrace_wire::{ErrorCode, TopicId};

use super::Call;
use super::admin::{
    absence, admin_broker, broker_ids, change_topics, is_reachable, offline_replicas, text, topic_name,
};
use super::create_topics::require_create;
use crate::hosting::Machine;

const FIRST_VERSION_WITH_IDS: i16 = 12;
const FIRST_VERSION_WITH_LISTENER_ERROR: i16 = 6;
/// Well within a client's request timeout. A creation that takes longer shows at the client's next attempt.
const CREATION_TIMEOUT_MS: i32 = 5_000;

#[derive(PartialEq, Eq, Hash)]
enum Wanted {
    Name(TopicName),
    Id(TopicId),
}

type Refused = foldhash::HashMap<String, ErrorCode>;

pub async fn handle(call: &Call, request: MetadataRequest) -> MetadataResponse {
    // v0 has no null list, and asks for all topics with an empty one.
    let listed = request.topics.filter(|topics| call.version > 0 || !topics.is_empty());
    let uses_ids = |topic: &MetadataRequestTopic| topic.name.is_none() || !topic.topic_id.is_nil();
    if let Some(listed) = listed.as_ref().filter(|_| call.version < FIRST_VERSION_WITH_IDS)
        && listed.iter().any(uses_ids)
    {
        return refuse_ids(listed);
    }
    let wanted = |topic: MetadataRequestTopic| match topic.name {
        Some(name) if topic.topic_id.is_nil() => Wanted::Name(name),
        _ => Wanted::Id(topic.topic_id.into()),
    };
    let wanted: Option<IndexSet<_>> = listed.map(|topics| topics.into_iter().map(wanted).collect());
    let mut refused = Refused::default();
    if let Some(wanted) = &wanted
        && request.allow_auto_topic_creation
        && call.shard.node.config.auto_create_topics
    {
        refused = create_missing(call, wanted).await;
    }

    let image = call.shard.image();
    let mut topics = Vec::new();
    let is_visible = |name: &str| call.may(Operation::Describe, ResourceType::Topic, name);
    let all = || {
        image.topic_ids.iter().filter(|(name, _)| is_visible(name)).map(|(_, id)| Wanted::Id(*id)).collect()
    };
    for wanted in wanted.unwrap_or_else(all) {
        let mut topic = look_up(call, &image, wanted, &refused);
        if request.include_topic_authorized_operations
            && topic.error_code != ErrorCode::TopicAuthorizationFailed.code()
            && let Some(name) = &topic.name
        {
            topic.topic_authorized_operations = call.operations_on(ResourceType::Topic, name);
        }
        topics.push(topic);
        millrace_runtime::pause().await;
    }
    let mut response = MetadataResponse::default()
        .with_brokers(brokers(call, &image))
        .with_cluster_id(Some(text(&image.cluster_id.to_string())))
        .with_controller_id(admin_broker(call, &image))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.operations_on_cluster();
    }
    response
}

/// v10 and v11 have the field for a topic's id, but Kafka never accepted it there.
fn refuse_ids(listed: &[MetadataRequestTopic]) -> MetadataResponse {
    let refuse = |topic: &MetadataRequestTopic| {
        MetadataResponseTopic::default()
            .with_error_code(ErrorCode::InvalidRequest.code())
            .with_name(Some(topic.name.clone().unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    };
    MetadataResponse::default().with_topics(listed.iter().map(refuse).collect())
}

/// Kafka answers "unknown" and creates the topic meanwhile. Waiting instead saves the client a back-off.
async fn create_missing(call: &Call, wanted: &IndexSet<Wanted>) -> Refused {
    let image = call.shard.image();
    let mut refused = Refused::default();
    let missing = wanted.iter().filter_map(|wanted| {
        let Wanted::Name(name) = wanted else { return None };
        if image.topic_named(name).is_some() || !call.may(Operation::Describe, ResourceType::Topic, name) {
            return None;
        }
        require_create(call, name).map_err(|code| refused.insert(name.to_string(), code)).ok()?;
        first_use(call, name)
    });
    // What one command can't take is created when the client asks again.
    let mut partitions = 0;
    let missing = missing.enumerate().take_while(|(nth, topic)| {
        partitions += topic.layout.partition_count();
        *nth == 0 || partitions <= MAX_PARTITIONS_PER_COMMAND
    });
    let missing: Vec<_> = missing.map(|(_, topic)| topic).collect();
    let names: Vec<_> = missing.iter().map(|topic| topic.name.clone()).collect();
    let command = |topics| Command::CreateTopics { topics, validate_only: false };
    let results = change_topics(call, missing.into_iter().map(Ok), CREATION_TIMEOUT_MS, command).await;

    for (name, refusal) in names.into_iter().zip(results).filter_map(|(name, it)| Some((name, it.err()?))) {
        // Asking again can cure these, and "unknown topic" is what makes clients do so.
        if refusal.code != ErrorCode::TopicAlreadyExists && !refusal.code.is_retriable() {
            call.shard.complaints.warn(format_args!("cannot create {name:?} on its first use: {refusal}"));
            refused.insert(name, refusal.code);
        }
    }
    refused
}

/// An internal topic is made with its coordinator's settings, or not at all.
fn first_use(call: &Call, name: &str) -> Option<NewTopic> {
    let config = &call.shard.node.config;
    if name == CONSUMER_OFFSETS_TOPIC {
        return Some(group::Coordinator::new_topic(config));
    }
    let (partitions, replication_factor) = (config.num_partitions, config.default_replication_factor);
    (!is_internal_topic(name) && validate_topic_name(name).is_ok()).then(|| NewTopic {
        name: name.to_owned(),
        layout: Layout::Counts { partitions, replication_factor },
        configs: Default::default(),
    })
}

/// While all are fenced, this one is listed: told of none, librdkafka forgets them all and never reconnects.
fn brokers(call: &Call, image: &Image) -> Vec<MetadataResponseBroker> {
    let stand_in = image.brokers.get(&call.shard.node.id).filter(|_| image.live_brokers().next().is_none());
    let brokers = image.live_brokers().chain(stand_in);
    let brokers = brokers.filter_map(|broker| Some((broker, broker.endpoint(&call.caller.listener)?)));
    let brokers = brokers.map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.into())
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
    });
    brokers.collect()
}

fn look_up(call: &Call, image: &Image, wanted: Wanted, refused: &Refused) -> MetadataResponseTopic {
    let found = match &wanted {
        Wanted::Name(name) => image.topic_named(name),
        Wanted::Id(id) => image.topics.get(id),
    };
    let name = match &wanted {
        Wanted::Name(name) => Some(name.as_str()),
        Wanted::Id(_) => found.map(|topic| &*topic.name),
    };
    // The answer has only what the caller has given, whether or not the topic exists.
    if let Some(Err(code)) = name.map(|name| call.require_on_topic(Operation::Describe, name)) {
        let denied = MetadataResponseTopic::default().with_error_code(code.code());
        return match wanted {
            Wanted::Name(name) => denied.with_name(Some(name)),
            Wanted::Id(id) => denied.with_name(None).with_topic_id(id.into()),
        };
    }
    match (found, wanted) {
        (Some(topic), _) => describe(call, image, topic),
        (None, Wanted::Name(name)) => MetadataResponseTopic::default()
            .with_error_code(refused.get(name.as_str()).copied().unwrap_or_else(|| absence(&name)).code())
            .with_is_internal(is_internal_topic(&name))
            .with_name(Some(name)),
        (None, Wanted::Id(id)) => MetadataResponseTopic::default()
            .with_error_code(ErrorCode::UnknownTopicId.code())
            .with_name(None)
            .with_topic_id(id.into()),
    }
}

fn describe(call: &Call, image: &Image, topic: &TopicImage) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
        let error = leader_error(call, image, partition);
        MetadataResponsePartition::default()
            .with_error_code(error.map_or(0, |error| error.code()))
            .with_partition_index(index)
            .with_leader_id(error.map_or(partition.leader, |_| NO_LEADER).into())
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_offline_replicas(offline_replicas(call, image, partition))
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.into())
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
}

fn leader_error(call: &Call, image: &Image, partition: &PartitionImage) -> Option<ErrorCode> {
    if is_reachable(call, image, partition.leader) {
        None
    } else if image.is_live(partition.leader) && call.version >= FIRST_VERSION_WITH_LISTENER_ERROR {
        Some(ErrorCode::ListenerNotFound)
    } else {
        Some(ErrorCode::LeaderNotAvailable)
    }
}
