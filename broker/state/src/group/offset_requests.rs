//! OffsetCommit, OffsetFetch and OffsetDelete.

use foldhash::HashSet;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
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
use millrace_wire::{ErrorCode, TopicPartition};

use super::classic::Identity;
use super::config::MAX_WRITE_BYTES;
use super::entity::{Group, Membership};
use super::env::{Env, error_code, is_storable, text};
use super::offsets::Offsets;
use super::records::CommittedOffset;
use super::topics::find_partition;
use super::{Coordinator, Name};

/// One partition of a commit that passed the checks of its own.
struct Commit<'a> {
    topic: &'a str,
    partition: TopicPartition,
    request: &'a OffsetCommitRequestPartition,
}

impl Commit<'_> {
    fn metadata(&self) -> &str {
        self.request.committed_metadata.as_deref().unwrap_or_default()
    }
}

impl Coordinator {
    pub fn commit_offsets(
        &mut self,
        version: i16,
        request: &OffsetCommitRequest,
    ) -> Vec<OffsetCommitResponseTopic> {
        let mut commits = Vec::new();
        let mut checks = Vec::new();
        for topic in &request.topics {
            for partition in &topic.partitions {
                let commit = check_commit(&self.env, &topic.name, partition);
                checks.push(commit.map(|commit| commits.push(commit)));
            }
        }
        let is_all_unknown = checks.iter().all(|check| *check == Err(ErrorCode::UnknownTopicOrPartition));
        let outcome = if is_all_unknown { Ok(()) } else { self.commit_to_group(version, request, &commits) };
        let mut results = checks.into_iter().map(|check| match check {
            Err(ErrorCode::UnknownTopicOrPartition) => check,
            _ => outcome.and(check),
        });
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
            self.ensure_group(&request.group_id).map_err(|code| match code {
                ErrorCode::GroupMaxSizeReached => ErrorCode::InvalidCommitOffsetSize,
                code => code,
            })?;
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
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        let group = self.groups.get(request.group_id.as_str());
        if let Some(Membership::Consumer(consumer)) = group.map(|group| &group.membership) {
            consumer.authorize_fetch(request.member_id.as_deref(), request.member_epoch)?;
        }
        let Some(topics) = &request.topics else {
            let topics = group.into_iter().flat_map(|group| group.offsets.by_topic());
            let topics = topics.map(|(topic, partitions)| {
                let partitions = partitions.iter().map(|(&index, value)| fetched(index, Some(value)));
                let topic = OffsetFetchResponseTopics::default().with_name(TopicName(text(topic)));
                topic.with_partitions(partitions.collect())
            });
            return Ok(topics.collect());
        };
        let mut seen = HashSet::default();
        let topics = topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                let value = group.and_then(|group| group.offsets.get(&topic.name, index));
                let has_metadata = value.is_some_and(|value| !value.metadata.is_empty());
                (!has_metadata || seen.insert((topic.name.as_str(), index))).then(|| fetched(index, value))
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

fn check_commit<'a>(
    env: &Env,
    topic: &'a str,
    request: &'a OffsetCommitRequestPartition,
) -> Result<Commit<'a>, ErrorCode> {
    let partition = find_partition(&env.image, topic, request.partition_index);
    let commit = Commit { topic, partition: partition.ok_or(ErrorCode::UnknownTopicOrPartition)?, request };
    // Despite the setting's name, Kafka counts Java's characters.
    let metadata = commit.metadata();
    if !is_storable(metadata) || metadata.encode_utf16().count() > env.config.offset_metadata_max_bytes {
        return Err(ErrorCode::OffsetMetadataTooLarge);
    }
    Ok(commit)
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
            consumer.authorize_commit(who.member_id, epoch, version, partitions)?;
        }
    }
    let (mut written_bytes, mut growth_bytes) = (0, 0);
    for commit in commits {
        let charge = |metadata: &str| Offsets::charge_bytes(&group.id, commit.topic, metadata);
        let old = group.offsets.get(commit.topic, commit.partition.partition);
        written_bytes += charge(commit.metadata());
        growth_bytes += charge(commit.metadata()).saturating_sub(old.map_or(0, |old| charge(&old.metadata)));
    }
    if written_bytes > MAX_WRITE_BYTES || growth_bytes > env.room_bytes {
        return Err(ErrorCode::InvalidCommitOffsetSize);
    }
    let now_ms = env.now.unix_ms;
    let retention_ms = Some(request.retention_time_ms).filter(|&retention_ms| retention_ms != -1);
    let mut topic = Name::default();
    for commit in commits {
        if *topic != *commit.topic {
            topic = commit.topic.into();
        }
        let value = CommittedOffset {
            offset: commit.request.committed_offset,
            leader_epoch: commit.request.committed_leader_epoch.max(-1),
            metadata: commit.metadata().into(),
            commit_time_ms: now_ms,
            expire_time_ms: retention_ms.map(|retention_ms| now_ms.saturating_add(retention_ms)),
            topic_id: retention_ms.is_none().then_some(commit.partition.topic),
        };
        group.offsets.write(env, &topic, commit.partition.partition, Some(value));
    }
    Ok(())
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
        if group.offsets.get(topic, partition).is_some() {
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
