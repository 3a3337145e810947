//! CreateTopics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_state::access::{Operation, ResourceType};
use millrace_state::controller::{Command, Layout, NewTopic, Refusal};
use millrace_state::metadata::TopicImage;
use millrace_wire::ErrorCode;

use super::Call;
use super::admin::{error_fields, invalid_request, node_ids, once_each, unauthorized};
use super::mutations::mutate_topics;
use crate::config::BrokerConfig;

const FIRST_VERSION_WITH_QUOTA_ERROR: i16 = 6;
const FIRST_VERSION_WITH_CONFIGS: i16 = 5;

pub async fn handle(call: &Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let CreateTopicsRequest { topics, timeout_ms, validate_only, .. } = request;
    let (names, topics): (Vec<_>, Vec<_>) = once_each(topics, |topic| topic.name.clone()).into_iter().unzip();
    let topics = topics.into_iter().map(|topic| {
        let topic = topic?;
        require_create(call, &topic.name).map_err(unauthorized)?;
        new_topic(&call.shard.node.config, topic)
    });
    let command = |topics| Command::CreateTopics { topics, validate_only };
    let mut results = Vec::new();
    for (name, decided) in names
        .into_iter()
        .zip(mutate_topics(call, FIRST_VERSION_WITH_QUOTA_ERROR, topics, timeout_ms, command).await)
    {
        let (code, message) = error_fields(&decided);
        let mut result =
            CreatableTopicResult::default().with_name(name).with_error_code(code).with_error_message(message);
        if let Ok(topic) = decided
            && call.version >= FIRST_VERSION_WITH_CONFIGS
        {
            result.topic_id = topic.id.into();
            if call.may(Operation::DescribeConfigs, ResourceType::Topic, &topic.name) {
                result.num_partitions = topic.partitions.len() as i32;
                result.replication_factor = topic.partitions[0].replicas.len() as i16;
                result.configs = Some(describe_configs(call, &topic));
            } else {
                result.topic_config_error_code = ErrorCode::TopicAuthorizationFailed.code();
            }
            millrace_runtime::pause().await;
        }
        results.push(result);
    }
    CreateTopicsResponse::default().with_topics(results)
}

pub(super) fn require_create(call: &Call, name: &str) -> Result<(), ErrorCode> {
    if call.may_on_cluster(Operation::Create) {
        Ok(())
    } else {
        call.require_on_topic(Operation::Create, name)
    }
}

fn new_topic(defaults: &BrokerConfig, topic: CreatableTopic) -> Result<NewTopic, Refusal> {
    let mut configs = BTreeMap::new();
    for config in &topic.configs {
        let key = config.name.as_str();
        let no_value =
            || Refusal::new(ErrorCode::InvalidConfig, format!("The setting {key:?} has a null value."));
        configs.insert(key.to_owned(), config.value.as_ref().ok_or_else(no_value)?.to_string());
    }
    let layout = match (topic.num_partitions, topic.replication_factor) {
        (partitions, factor) if topic.assignments.is_empty() => Layout::Counts {
            partitions: if partitions == -1 { defaults.num_partitions } else { partitions },
            replication_factor: if factor == -1 { defaults.default_replication_factor } else { factor },
        },
        (-1, -1) => {
            let assignments = topic.assignments.iter();
            Layout::Manual(assignments.map(|it| (it.partition_index, node_ids(&it.broker_ids))).collect())
        }
        _ => {
            let message =
                "With a replica assignment, the partition count and the replication factor must be -1.";
            return Err(invalid_request(message));
        }
    };
    Ok(NewTopic { name: topic.name.to_string(), layout, configs })
}

fn describe_configs(call: &Call, topic: &TopicImage) -> Vec<CreatableTopicConfigs> {
    let (node, image) = (&call.shard.node, call.shard.image());
    let configs = node.config.layers(&image, node.id).describe_topic(&topic.configs).map(|described| {
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(described.setting.name))
            .with_read_only(described.read_only)
            .with_config_source(described.source() as i8)
            .with_is_sensitive(described.setting.is_sensitive())
            .with_value(described.value.map(StrBytes::from_string))
    });
    configs.collect()
}
