//! A coordinator's topic, which is created when it is first needed.

use std::rc::Rc;
use std::sync::Arc;

use millrace_state::controller::{Command, Layout, NewTopic};
use millrace_state::metadata::Image;
use millrace_wire::ErrorCode;

use super::Machine;
use crate::shard::Shard;

pub fn compacted_topic(name: &str, layout: Layout, segment_bytes: i32) -> NewTopic {
    let configs = [
        ("cleanup.policy", "compact".to_owned()),
        ("compression.type", "producer".to_owned()),
        ("segment.bytes", segment_bytes.to_string()),
    ];
    let configs = configs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    NewTopic { name: name.to_owned(), layout, configs }
}

/// An image with the topic, once its coordinators have started on every shard.
pub async fn ensure_topic<M: Machine>(shard: &Rc<Shard>) -> Result<Arc<Image>, ErrorCode> {
    let image = shard.image();
    if image.topic_named(M::TOPIC).is_some() {
        shard.applied(image.position).await;
        return Ok(image);
    }
    let topics = vec![M::new_topic(&shard.node.config)];
    let (outcome, position) =
        shard.control().submit(Command::CreateTopics { topics, validate_only: false }).await?;
    for refusal in outcome.into_topics().into_iter().filter_map(Result::err) {
        if refusal.code != ErrorCode::TopicAlreadyExists {
            shard.complaints.warn(format_args!("cannot create {}: {}", M::TOPIC, refusal.message));
        }
    }
    shard.applied(position).await;
    Ok(shard.image())
}
