//! `__consumer_offsets`, which is created when a group is first used.

use std::rc::Rc;
use std::sync::Arc;

use millrace_state::controller::{Command, Layout, NewTopic};
use millrace_state::metadata::{CONSUMER_OFFSETS_TOPIC, Image};
use millrace_wire::ErrorCode;

use crate::config::BrokerConfig;
use crate::shard::Shard;

pub fn offsets_topic(config: &BrokerConfig) -> NewTopic {
    let settings = &config.groups;
    let configs = [
        ("cleanup.policy", "compact".to_owned()),
        ("compression.type", "producer".to_owned()),
        ("segment.bytes", settings.offsets_topic_segment_bytes.to_string()),
    ];
    NewTopic {
        name: CONSUMER_OFFSETS_TOPIC.to_owned(),
        layout: Layout::internal(
            settings.offsets_topic_num_partitions,
            settings.offsets_topic_replication_factor,
        ),
        configs: configs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
    }
}

/// An image with the topic, once its coordinators have started on every shard.
pub async fn ensure_offsets_topic(shard: &Rc<Shard>) -> Result<Arc<Image>, ErrorCode> {
    let image = shard.image();
    if image.topic_named(CONSUMER_OFFSETS_TOPIC).is_some() {
        shard.applied(image.position).await;
        return Ok(image);
    }
    let topics = vec![offsets_topic(&shard.node.config)];
    let (outcome, position) =
        shard.control().submit(Command::CreateTopics { topics, validate_only: false }).await?;
    for refusal in outcome.into_topics().into_iter().filter_map(Result::err) {
        if refusal.code != ErrorCode::TopicAlreadyExists {
            shard
                .complaints
                .warn(format_args!("cannot create {CONSUMER_OFFSETS_TOPIC}: {}", refusal.message));
        }
    }
    shard.applied(position).await;
    Ok(shard.image())
}
