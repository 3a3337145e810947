//! OffsetCommit, OffsetFetch and OffsetDelete.

use foldhash::HashSet;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest, TopicName};
use millrace_wire::ErrorCode;

use super::Coordinator;
use super::classic::Identity;
use super::commit::{Checked, Commit, store};
use super::entity::{Group, Membership};
use super::env::{Env, error_code, text};
use super::records::CommittedOffset;
use super::topics::find_partition;

impl Coordinator {
    pub fn commit_offsets(
        &mut self,
        version: i16,
        request: &OffsetCommitRequest,
    ) -> Vec<OffsetCommitResponseTopic> {
        let mut checked = Checked::default();
        for topic in &request.topics {
            for each in &topic.partitions {
                let position = (each.committed_offset, each.committed_leader_epoch);
                checked.add(&self.env, &topic.name, each.partition_index, position, &each.committed_metadata);
            }
        }
        let mut results = checked.results(|commits| self.commit_to_group(version, request, commits));
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut results).map(|(partition, result)| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(error_code(&result))
            });
            let partitions = partitions.collect();
            OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions)
        });
        topics.collect()
    }

    fn commit_to_group(
        &mut self,
        version: i16,
        request: &OffsetCommitRequest,
        commits: &[Commit],
    ) -> Result<(), ErrorCode> {
        if request.generation_id_or_member_epoch < 0 {
            self.ensure_group_for_offsets(&request.group_id)?;
        }
        let missing = if version >= 9 { ErrorCode::GroupIdNotFound } else { ErrorCode::IllegalGeneration };
        self.with_group(&request.group_id, |group, env| commit(group, env, version, request, commits))
            .unwrap_or(Err(missing))
    }

    /// A partition that is asked for twice gets its metadata once, so that a small request can't make a huge
    /// answer.
    pub fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        let group = self.groups.get(request.group_id.as_str());
        if let Some(Membership::Consumer(consumer)) = group.map(|group| &group.membership) {
            consumer.authorize_fetch(request.member_id.as_deref(), request.member_epoch)?;
        }
        let answer = |topic: &str, index, value| {
            if require_stable && group.is_some_and(|group| group.offsets.pending().has(topic, index)) {
                return fetched(index, None).with_error_code(ErrorCode::UnstableOffsetCommit.code());
            }
            fetched(index, value)
        };
        let Some(topics) = &request.topics else {
            let topics = group.into_iter().flat_map(|group| group.offsets.by_topic());
            let topics = topics.map(|(topic, partitions)| {
                let partitions = partitions.iter().map(|(&index, value)| answer(topic, index, Some(value)));
                let name = TopicName(text(topic));
                OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions.collect())
            });
            return Ok(topics.collect());
        };
        let mut seen = HashSet::default();
        let topics = topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                let value = group.and_then(|group| group.offsets.get(&topic.name, index));
                let has_metadata = value.is_some_and(|value| !value.metadata.is_empty());
                (!has_metadata || seen.insert((topic.name.as_str(), index)))
                    .then(|| answer(&topic.name, index, value))
            });
            let partitions = partitions.collect();
            OffsetFetchResponseTopics::default().with_name(topic.name.clone()).with_partitions(partitions)
        });
        Ok(topics.collect())
    }

    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
    ) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
        if request.group_id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        self.with_group(&request.group_id, |group, env| delete(group, env, request))
            .unwrap_or(Err(ErrorCode::GroupIdNotFound))
    }
}

fn commit(
    group: &mut Group,
    env: &mut Env,
    version: i16,
    request: &OffsetCommitRequest,
    commits: &[Commit],
) -> Result<(), ErrorCode> {
    let who = Identity::new(&request.member_id, &request.group_instance_id);
    let epoch = request.generation_id_or_member_epoch;
    match &group.membership {
        Membership::Classic(classic) => classic.authorize_commit(env, who, epoch)?,
        Membership::Consumer(consumer) => {
            let partitions = commits.iter().map(|commit| commit.partition);
            consumer.authorize_commit(who.member_id, epoch, version >= 9, partitions)?;
        }
    }
    let retention_ms = Some(request.retention_time_ms).filter(|&retention_ms| retention_ms != -1);
    store(group, env, commits, retention_ms, None)
}

fn fetched(index: i32, value: Option<&CommittedOffset>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(value.map_or(-1, |value| value.offset))
        .with_committed_leader_epoch(value.map_or(-1, |value| value.leader_epoch))
        .with_metadata(Some(text(value.map_or("", |value| &value.metadata))))
}

fn delete(
    group: &mut Group,
    env: &mut Env,
    request: &OffsetDeleteRequest,
) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
    if matches!(&group.membership, Membership::Classic(classic) if !classic.is_empty() && !classic.is_of_consumers())
    {
        return Err(ErrorCode::NonEmptyGroup);
    }
    let in_use = group.membership.topics_in_use();
    let mut delete_one = |topic: &str, partition: i32| {
        find_partition(&env.image, topic, partition).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        if in_use(topic) {
            return Err(ErrorCode::GroupSubscribedToTopic);
        }
        if group.offsets.get(topic, partition).is_some() || group.offsets.pending().has(topic, partition) {
            group.offsets.write(env, &topic.into(), partition, None);
        }
        Ok(())
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&delete_one(&topic.name, partition.partition_index)))
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    Ok(topics.collect())
}
