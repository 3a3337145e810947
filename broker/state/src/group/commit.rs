//! What plain and transactional offset commits share: the checks of each partition, and storing them.

use kafka_protocol::protocol::StrBytes;
use millrace_wire::{ErrorCode, TopicPartition};

use super::config::MAX_WRITE_BYTES;
use super::entity::Group;
use super::env::{Env, is_storable};
use super::offsets::Offsets;
use super::records::{CommittedOffset, Transactor};
use super::topics::find_partition;
use super::{Coordinator, Name};

/// One partition of a commit that passed the checks of its own.
pub(super) struct Commit<'a> {
    topic: &'a str,
    pub partition: TopicPartition,
    offset: i64,
    leader_epoch: i32,
    metadata: &'a str,
}

/// The partitions of one request.
#[derive(Default)]
pub(super) struct Checked<'a> {
    commits: Vec<Commit<'a>>,
    checks: Vec<Result<(), ErrorCode>>,
}

impl<'a> Checked<'a> {
    pub fn add(
        &mut self,
        env: &Env,
        topic: &'a str,
        index: i32,
        (offset, leader_epoch): (i64, i32),
        metadata: &'a Option<StrBytes>,
    ) {
        let metadata = metadata.as_deref().unwrap_or_default();
        // Despite the setting's name, Kafka counts Java's characters.
        let fits =
            is_storable(metadata) && metadata.encode_utf16().count() <= env.config.offset_metadata_max_bytes;
        self.checks.push(match find_partition(&env.image, topic, index) {
            None => Err(ErrorCode::UnknownTopicOrPartition),
            Some(_) if !fits => Err(ErrorCode::OffsetMetadataTooLarge),
            Some(partition) => {
                self.commits.push(Commit { topic, partition, offset, leader_epoch, metadata });
                Ok(())
            }
        });
    }

    /// Has the good partitions committed, unless all are unknown, and gives each partition's result in order.
    pub fn results<F: FnOnce(&[Commit]) -> Result<(), ErrorCode>>(
        self,
        commit: F,
    ) -> std::vec::IntoIter<Result<(), ErrorCode>> {
        let Self { commits, mut checks } = self;
        let is_known = |check: &Result<(), ErrorCode>| *check != Err(ErrorCode::UnknownTopicOrPartition);
        if checks.iter().any(is_known) {
            let outcome = commit(&commits);
            checks.iter_mut().filter(|check| is_known(check)).for_each(|check| *check = outcome.and(*check));
        }
        checks.into_iter()
    }
}

impl Coordinator {
    pub(super) fn ensure_group_for_offsets(&mut self, id: &str) -> Result<(), ErrorCode> {
        self.ensure_group(id).map_err(|code| match code {
            ErrorCode::GroupMaxSizeReached => ErrorCode::InvalidCommitOffsetSize,
            code => code,
        })
    }
}

pub(super) fn store(
    group: &mut Group,
    env: &mut Env,
    commits: &[Commit],
    retention_ms: Option<i64>,
    transaction: Option<Transactor>,
) -> Result<(), ErrorCode> {
    let (mut written_bytes, mut growth_bytes) = (0, 0);
    for commit in commits {
        let charge = |metadata: &str| Offsets::charge_bytes(&group.id, commit.topic, metadata);
        let old = match transaction {
            Some(by) => group.offsets.pending().get(by.producer_id, commit.topic, commit.partition.partition),
            None => group.offsets.get(commit.topic, commit.partition.partition),
        };
        written_bytes += charge(commit.metadata);
        growth_bytes += charge(commit.metadata).saturating_sub(old.map_or(0, |old| charge(&old.metadata)));
    }
    if written_bytes > MAX_WRITE_BYTES || growth_bytes > env.room_bytes {
        return Err(ErrorCode::InvalidCommitOffsetSize);
    }
    let now_ms = env.now.unix_ms;
    let mut topic = Name::default();
    for commit in commits {
        if *topic != *commit.topic {
            topic = commit.topic.into();
        }
        let value = CommittedOffset {
            offset: commit.offset,
            leader_epoch: commit.leader_epoch.max(-1),
            metadata: commit.metadata.into(),
            commit_time_ms: now_ms,
            expire_time_ms: retention_ms.map(|retention_ms| now_ms.saturating_add(retention_ms)),
            topic_id: retention_ms.is_none().then_some(commit.partition.topic),
        };
        match transaction {
            Some(by) => group.offsets.write_pending(env, by, &topic, commit.partition.partition, value),
            None => group.offsets.write(env, &topic, commit.partition.partition, Some(value)),
        }
    }
    Ok(())
}
