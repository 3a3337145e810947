//! DescribeLogDirs.

use foldhash::{HashMap, HashSet};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use millrace_state::access::Operation;
use millrace_wire::{ErrorCode, TopicPartition};

use super::Call;

pub async fn handle(call: &Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let Err(code) = call.require_on_cluster(Operation::Describe) {
        return DescribeLogDirsResponse::default().with_error_code(code.code());
    }
    let wanted: Option<HashSet<_>> = request.topics.as_ref().map(|topics| {
        topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic.as_str(), index))).collect()
    });
    let sizes = call.shard.call_all(|shard| async move {
        shard.open_partitions().iter().map(|it| (it.id, it.log().size_bytes())).collect::<Vec<_>>()
    });
    let sizes: HashMap<TopicPartition, u64> = sizes.await.into_iter().flatten().collect();
    let view = call.shard.view();

    let mut results = Vec::new();
    for (dir_index, folder) in call.shard.node.folder_states().into_iter().enumerate() {
        let topics = view.image.topic_ids.iter().filter_map(|(name, &topic)| {
            let describe = |(partition, _)| {
                let size_bytes = *sizes.get(&TopicPartition { topic, partition })? as i64;
                Some(
                    DescribeLogDirsPartition::default()
                        .with_partition_index(partition)
                        .with_partition_size(size_bytes),
                )
            };
            let is_wanted =
                |partition| wanted.as_ref().is_none_or(|wanted| wanted.contains(&(name, partition)));
            let held = view
                .topic(topic)?
                .log_dirs()
                .filter(|&(partition, dir)| dir == dir_index && is_wanted(partition));
            let partitions: Vec<_> = held.filter_map(describe).collect();
            let name = TopicName(StrBytes::from_string(name.to_string()));
            (!partitions.is_empty())
                .then(|| DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions))
        });
        let result = DescribeLogDirsResult::default()
            .with_log_dir(StrBytes::from_string(folder.path.to_string_lossy().into_owned()));
        results.push(match folder.offline_cause {
            Some(_) => result.with_error_code(ErrorCode::KafkaStorageError.code()),
            None => result
                .with_topics(topics.collect())
                .with_total_bytes(folder.total_bytes as i64)
                .with_usable_bytes(folder.free_bytes as i64),
        });
    }
    DescribeLogDirsResponse::default().with_results(results)
}
