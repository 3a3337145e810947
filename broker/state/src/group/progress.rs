//! What groups have committed, for measuring their lag.

use millrace_wire::TopicPartition;

use super::entity::Membership;
use super::{Coordinator, Name};

pub struct Progress {
    pub group: Name,
    pub members: usize,
    /// Each topic's offsets lie together.
    pub offsets: Vec<(TopicPartition, i64)>,
}

impl Coordinator {
    /// Of the group at `index`, which runs up to [`Self::group_count`].
    pub fn progress(&self, index: usize) -> Option<Progress> {
        let (id, group) = self.groups.get_index(index)?;
        let mut offsets = Vec::new();
        for (name, partitions) in group.offsets.by_topic() {
            let Some(topic) = self.env.image.topic_named(name) else { continue };
            let committed = partitions.iter().filter(|(_, committed)| committed.offset >= 0);
            offsets.extend(
                committed.map(|(&partition, it)| (TopicPartition { topic: topic.id, partition }, it.offset)),
            );
        }
        let members = match &group.membership {
            Membership::Classic(classic) => classic.member_count(),
            Membership::Consumer(consumer) => consumer.member_count(),
        };
        Some(Progress { group: id.clone(), members, offsets })
    }
}
