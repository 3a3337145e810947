//! TxnOffsetCommit, and the markers that end transactions.

use foldhash::HashMap;
use indexmap::IndexSet;
use kafka_protocol::messages::TxnOffsetCommitRequest;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use millrace_wire::ErrorCode;

use super::classic::Identity;
use super::commit::{Checked, Commit, store};
use super::entity::{Group, Membership};
use super::env::error_code;
use super::records::Transactor;
use super::{Coordinator, Name};

/// The open transactions of one coordinator, by producer id.
#[derive(Default)]
pub(super) struct Transactions {
    groups: HashMap<i64, IndexSet<Name, foldhash::fast::RandomState>>,
    /// How many more times output must be taken until a producer's records are known to be in the log.
    unwritten: HashMap<i64, u8>,
}

impl Transactions {
    pub fn include(&mut self, producer_id: i64, group: Name) {
        self.groups.entry(producer_id).or_default().insert(group);
    }

    pub fn forget(&mut self, group: &Group) {
        for producer_id in group.offsets.pending().producers() {
            self.groups.get_mut(&producer_id).map(|groups| groups.swap_remove(&group.id));
        }
    }

    /// Gives the groups that it has offsets in.
    pub fn end(&mut self, producer_id: i64) -> impl Iterator<Item = Name> + use<> {
        self.groups.remove(&producer_id).into_iter().flatten()
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn output_taken(&mut self) {
        self.unwritten.retain(|_, takes| {
            *takes -= 1;
            *takes > 0
        });
    }
}

impl Coordinator {
    /// `admission` says whether the partition takes this producer's transactional records now.
    pub fn commit_in_transaction(
        &mut self,
        request: &TxnOffsetCommitRequest,
        admission: Result<(), ErrorCode>,
    ) -> Vec<TxnOffsetCommitResponseTopic> {
        let mut checked = Checked::default();
        for topic in &request.topics {
            for each in &topic.partitions {
                let position = (each.committed_offset, each.committed_leader_epoch);
                checked.add(&self.env, &topic.name, each.partition_index, position, &each.committed_metadata);
            }
        }
        let mut results =
            checked.results(|commits| admission.and_then(|()| self.add_to_transaction(request, commits)));
        answer_txn_offset_commit(request, |_, _| results.next().unwrap_or(Ok(())))
    }

    fn add_to_transaction(
        &mut self,
        request: &TxnOffsetCommitRequest,
        commits: &[Commit],
    ) -> Result<(), ErrorCode> {
        if request.group_id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        if request.generation_id < 0 {
            self.ensure_group_for_offsets(&request.group_id)?;
        }
        let by = Transactor { producer_id: request.producer_id.0, producer_epoch: request.producer_epoch };
        let stored = self.with_group(&request.group_id, |group, env| {
            authorize(group, request, commits)?;
            store(group, env, commits, None, Some(by)).map(|()| group.id.clone())
        });
        let group = stored.unwrap_or(Err(ErrorCode::IllegalGeneration))?;
        if !commits.is_empty() {
            self.transactions.include(by.producer_id, group);
            // The first take hands the records out, and the second comes only after they are written.
            self.transactions.unwritten.insert(by.producer_id, 2);
        }
        Ok(())
    }

    /// False while offsets of this producer are on their way to the log, since its marker must follow them.
    pub fn may_end_transaction(&self, producer_id: i64) -> bool {
        !self.transactions.unwritten.contains_key(&producer_id)
    }

    /// Follows a marker that has taken its place in the log. It may overtake the queued records of plain commits
    /// and deletions, which have the same effect on either side of it.
    pub fn end_transaction(&mut self, producer_id: i64, commits: bool) {
        for id in self.transactions.end(producer_id) {
            self.with_group(&id, |group, _| group.offsets.end_transaction(producer_id, commits));
        }
    }
}

/// Asks `result` about each topic and partition of the request, in order.
pub fn answer_txn_offset_commit(
    request: &TxnOffsetCommitRequest,
    mut result: impl FnMut(&str, i32) -> Result<(), ErrorCode>,
) -> Vec<TxnOffsetCommitResponseTopic> {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&result(&topic.name, partition.partition_index)))
        });
        let partitions = partitions.collect();
        TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions)
    });
    topics.collect()
}

fn authorize(group: &Group, request: &TxnOffsetCommitRequest, commits: &[Commit]) -> Result<(), ErrorCode> {
    let (who, epoch) = (Identity::new(&request.member_id, &request.group_instance_id), request.generation_id);
    // Before version 3 a request can't name a member, and only its producer epoch fences it.
    let is_anonymous = request.member_id.is_empty() && request.group_instance_id.is_none();
    match &group.membership {
        Membership::Classic(classic) if epoch < 0 && (is_anonymous || classic.is_empty()) => Ok(()),
        Membership::Classic(classic) => classic.check_member(who, epoch),
        Membership::Consumer(_) if epoch == -1 && is_anonymous => Ok(()),
        Membership::Consumer(consumer) => {
            let partitions = commits.iter().map(|commit| commit.partition);
            consumer.authorize_commit(who.member_id, epoch, true, partitions).map_err(|code| match code {
                ErrorCode::StaleMemberEpoch => ErrorCode::IllegalGeneration,
                code => code,
            })
        }
    }
}
