//! Disks that fill up or fail, on real file systems.

mod failing;
mod full;

use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DescribeLogDirsRequest};
use millrace_tests::{Broker, ErrorCode, topic_name};

const STORAGE_ERROR: ErrorCode = ErrorCode::KafkaStorageError;

fn log_dirs(broker: &Broker) -> Vec<DescribeLogDirsResult> {
    broker.client().call(&DescribeLogDirsRequest::default().with_topics(None), 4).results
}

#[track_caller]
fn delete_topic(broker: &Broker, name: &str) {
    let request =
        DeleteTopicsRequest::default().with_timeout_ms(120_000).with_topic_names(vec![topic_name(name)]);
    assert_eq!(broker.client().call(&request, 5).responses[0].error_code, 0);
}
