//! A `consumer` group as administrators see it.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member as DescribedMember, TopicPartitions,
};
use kafka_protocol::messages::{GroupId, TopicName};
use millrace_wire::TopicPartition;

use super::{ConsumerGroup, Member};
use crate::group::env::{Env, text};
use crate::group::records::Progress;
use crate::group::topics::by_topic;
use crate::metadata::Image;

impl ConsumerGroup {
    pub fn state_name(&self) -> &'static str {
        let is_settled = |member: &Member| {
            member.holding.progress == Progress::Settled && member.holding.epoch == self.target_epoch.epoch
        };
        if self.is_empty() {
            "Empty"
        } else if self.epoch.epoch != self.target_epoch.epoch {
            "Assigning"
        } else if self.members.values().all(is_settled) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, env: &Env) -> DescribedGroup {
        DescribedGroup::default()
            .with_group_id(GroupId(text(&self.id)))
            .with_group_state(self.state_name().into())
            .with_group_epoch(self.epoch.epoch)
            .with_assignment_epoch(self.target_epoch.epoch)
            .with_assignor_name(self.subscriptions.assignor(&env.config).name().into())
            .with_members(self.members.values().map(|member| describe_member(&env.image, member)).collect())
    }
}

fn describe_member(image: &Image, member: &Member) -> DescribedMember {
    let profile = &member.profile;
    // A partition is the member's until it confirms that it has let go.
    let owned: BTreeSet<_> = member.holding.assigned.keys().chain(member.holding.revoking.keys()).collect();
    DescribedMember::default()
        .with_member_id(text(&member.id))
        .with_instance_id(profile.instance_id.as_deref().map(text))
        .with_rack_id(profile.rack_id.as_deref().map(text))
        .with_member_epoch(member.holding.epoch)
        .with_client_id(text(&profile.client_id))
        .with_client_host(text(&profile.client_host))
        .with_subscribed_topic_names(profile.topics.iter().map(|topic| TopicName(text(topic))).collect())
        .with_subscribed_topic_regex(Some(text(profile.pattern.as_deref().unwrap_or_default())))
        .with_assignment(describe_partitions(image, owned))
        .with_target_assignment(describe_partitions(image, &member.target))
        .with_member_type(i8::from(!member.is_classic()))
}

fn describe_partitions<'a>(
    image: &Image,
    sorted: impl IntoIterator<Item = &'a TopicPartition>,
) -> Assignment {
    let topics = by_topic(sorted).into_iter().filter_map(|(id, partitions)| {
        let name = TopicName(text(&image.topics.get(&id)?.name));
        Some(
            TopicPartitions::default()
                .with_topic_id(id.into())
                .with_topic_name(name)
                .with_partitions(partitions),
        )
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
