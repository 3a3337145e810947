//! Changing a group's protocol while its members keep their partitions.

use std::collections::BTreeSet;

use millrace_wire::ErrorCode;

use super::heartbeat::sorted_names;
use super::subscriptions::Subscriptions;
use super::{ConsumerGroup, Denial, FIRST_EPOCH, Member};
use crate::group::classic::embedded::{self, Assignment, Subscription};
use crate::group::classic::{CONSUMER_PROTOCOL_TYPE, ClassicGroup};
use crate::group::env::Env;
use crate::group::records::{
    ClassicProfile, ClassicSnapshot, ConsumerEntry, GroupEpoch, Held, Holding, MemberSnapshot, Partitions,
    Profile, Progress, TargetEpoch,
};

/// The records of a `consumer` group with the members and assignments of `classic`.
pub(in crate::group) fn upgrade(env: &Env, classic: &ClassicGroup) -> Result<Vec<ConsumerEntry>, Denial> {
    let snapshot = classic.snapshot();
    let refuse = |reason: &str| {
        let message =
            format!("Cannot upgrade classic group {} to consumer group because {reason}.", classic.id());
        Denial::new(ErrorCode::GroupIdNotFound, message)
    };
    if snapshot.members.is_empty() {
        return Ok(vec![ConsumerEntry::GroupEpoch(Some(GroupEpoch { epoch: FIRST_EPOCH, topics_hash: 0 }))]);
    } else if !env.config.migration.upgrade {
        return Err(refuse("online upgrade is disabled"));
    } else if !classic.is_of_consumers() {
        return Err(refuse("the group does not use the consumer embedded protocol"));
    } else if snapshot.members.len() >= env.config.consumer_max_size {
        return Err(refuse("the group size exceeds the consumer group maximum size"));
    }
    // The records share one batch. Each member has three, with both ids in their keys, and its metadata is
    // stored both whole and decoded.
    let key_bytes: usize = snapshot.members.iter().map(|it| 3 * (classic.id().len() + it.id.len())).sum();
    if key_bytes + 2 * classic.size_bytes() > env.config.max_batch_bytes {
        return Err(refuse("its records would not fit in a segment of the offsets topic"));
    }
    let epoch = snapshot.generation;
    let malformed = |_| refuse("the embedded consumer protocol is malformed");
    // What is still free goes to the first member that claims it, so no partition gets two owners.
    let mut taken = Partitions::new();
    let mut claim = |wanted: Partitions| -> Held {
        wanted.into_iter().filter(|partition| taken.insert(*partition)).map(|each| (each, epoch)).collect()
    };
    let mut members = Vec::new();
    for (stored, protocols) in snapshot.members.into_iter().zip(classic.offers()) {
        let subscription = Subscription::decode(&stored.subscription).map_err(malformed)?;
        let assignment = Assignment::decode(&stored.assignment).map_err(malformed)?;
        if assignment.has_user_data {
            return Err(refuse("an unsupported custom assignor is in use"));
        }
        let profile = Profile {
            instance_id: stored.instance_id,
            rack_id: subscription.rack_id,
            client_id: stored.client_id,
            client_host: stored.client_host,
            topics: sorted_names(subscription.topics),
            pattern: None,
            rebalance_timeout_ms: stored.rebalance_timeout_ms,
            assignor: None,
            classic: Some(ClassicProfile {
                session_timeout_ms: stored.session_timeout_ms,
                protocols: protocols.to_vec(),
            }),
        };
        let assigned = claim(embedded::resolve(&env.image, &assignment.partitions));
        members.push((stored.id, profile, assigned, subscription.owned));
    }
    let given_count: usize = members.iter().map(|(_, _, assigned, _)| assigned.len()).sum();
    let topics: BTreeSet<_> = members.iter().flat_map(|(_, profile, ..)| &profile.topics).collect();
    let topics = topics.into_iter().filter_map(|name| env.image.topic_named(name));
    let is_complete = given_count == topics.map(|topic| topic.partitions.len()).sum();
    let mut entries = Vec::new();
    let mut subscriptions = Subscriptions::default();
    for (id, profile, assigned, owned) in members {
        // A cooperative member may still be giving up what the last assignment took from it.
        let revoking = claim(embedded::resolve(&env.image, &owned));
        let progress = if revoking.is_empty() { Progress::Settled } else { Progress::Revoking };
        subscriptions.add(&profile);
        entries.push(ConsumerEntry::Profile(id.clone(), Some(profile)));
        entries.push(ConsumerEntry::Target(id.clone(), Some(assigned.keys().copied().collect())));
        let holding = Holding { epoch, previous_epoch: epoch, progress, assigned, revoking };
        entries.push(ConsumerEntry::Holding(id, Some(holding)));
    }
    let (epoch, topics_hash) = (epoch.max(FIRST_EPOCH), subscriptions.resolve_and_hash(&env.image));
    entries.push(ConsumerEntry::TargetEpoch(Some(TargetEpoch { epoch, time_ms: 0 })));
    // A rebalance was under way, or the leader was yet to start one for the partitions that nobody has.
    let epoch = epoch.saturating_add(i32::from(!classic.is_stable() || !is_complete));
    entries.push(ConsumerEntry::GroupEpoch(Some(GroupEpoch { epoch, topics_hash })));
    Ok(entries)
}

impl ConsumerGroup {
    /// This group as a classic one, if only classic members are left and the policy allows the change.
    pub fn downgraded(&self, env: &Env) -> Option<ClassicSnapshot> {
        let size = self.members.len();
        if self.classic_support.members() != size
            || !(1..=env.config.classic_max_size).contains(&size)
            || self.size_bytes() > env.config.max_record_bytes()
            || !env.config.migration.downgrade
        {
            return None;
        }
        let protocol = self.classic_support.elect(self.members.values().map(Member::classic_protocols))?;
        let members = self.members.values().map(|member| {
            let Member { id, profile, .. } = member;
            // With what it is still revoking, in case the group is upgraded again before it has joined.
            let owned: BTreeSet<_> = member.owned().collect();
            let classic = profile.classic.as_ref()?;
            let subscription =
                classic.protocols.iter().find(|offer| offer.name == protocol)?.metadata.clone();
            Some(MemberSnapshot {
                id: id.clone(),
                instance_id: profile.instance_id.clone(),
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                rebalance_timeout_ms: profile.rebalance_timeout_ms,
                session_timeout_ms: classic.session_timeout_ms,
                assignment: Assignment::encode(&env.image, &subscription, owned),
                subscription,
            })
        });
        Some(ClassicSnapshot {
            members: members.collect::<Option<_>>()?,
            protocol_type: CONSUMER_PROTOCOL_TYPE.into(),
            // Where the members agree on an epoch they go on as that generation, and lose no commit.
            generation: self.members.values().map(|member| member.holding.epoch).max()?.max(FIRST_EPOCH),
            protocol: Some(protocol),
            leader: None,
            state_time_ms: Some(env.now.unix_ms),
        })
    }
}
