//! Topics, the cluster's description, producer ids, and the folders that hold them.

mod describe;
mod recovery;
mod topics;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{DeleteTopicsRequest, MetadataRequest};
use millrace_tests::{Client, ErrorCode, topic_name};

fn metadata_of(names: &[&str], may_create: bool) -> MetadataRequest {
    let topics = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(topic_name(name))));
    MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(may_create)
}

fn all_topics(client: &mut Client) -> Vec<MetadataResponseTopic> {
    client.call(&MetadataRequest::default().with_topics(None), 12).topics
}

fn name_of(topic: &MetadataResponseTopic) -> String {
    topic.name.as_ref().unwrap().to_string()
}

fn topic_names(client: &mut Client) -> Vec<String> {
    all_topics(client).iter().map(name_of).collect()
}

/// For versions up to 5.
fn deletion_of(names: &[&str]) -> DeleteTopicsRequest {
    let names = names.iter().map(|name| topic_name(name));
    DeleteTopicsRequest::default().with_timeout_ms(120_000).with_topic_names(names.collect())
}

fn error(code: i16) -> Option<ErrorCode> {
    ErrorCode::try_from_code(code)
}
