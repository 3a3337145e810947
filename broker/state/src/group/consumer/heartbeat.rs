//! ConsumerGroupHeartbeat: joining, staying and leaving.

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_wire::{ErrorCode, Id128, TopicPartition};

use super::{ConsumerGroup, Denial, Member, Screen};
use crate::group::classic::Identity;
use crate::group::config::{ITEM_OVERHEAD_BYTES, MAX_WRITE_BYTES};
use crate::group::env::{Env, is_storable, text};
use crate::group::records::{ConsumerEntry, Held, Holding, Partitions, Profile, Progress};
use crate::group::timers::TimerKind;
use crate::group::topics::by_topic;
use crate::group::{Assignor, Caller, GroupConfig, Name};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves, but its partitions wait for its return.
const AWAY_EPOCH: i32 = -2;

/// The checks that need no group.
pub(in crate::group) fn validate(
    config: &GroupConfig,
    version: i16,
    request: &Request,
) -> Result<(), Denial> {
    let epoch = request.member_epoch;
    let is_joining = epoch == JOIN_EPOCH;
    let is_blank = |name: &Option<StrBytes>| name.as_ref().is_some_and(|name| name.trim().is_empty());
    let topics = || request.subscribed_topic_names.iter().flatten().map(|topic| &topic.0);
    let optional = [&request.instance_id, &request.rack_id, &request.subscribed_topic_regex];
    let mut names =
        optional.into_iter().flatten().chain([&request.group_id.0, &request.member_id]).chain(topics());
    let needs_member_id = version >= 1 || epoch > 0 || epoch == LEAVE_EPOCH;
    let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let faults = [
        (needs_member_id && request.member_id.trim().is_empty(), "MemberId can't be empty."),
        (request.group_id.trim().is_empty(), "GroupId can't be empty."),
        (is_blank(&request.instance_id), "InstanceId can't be empty."),
        (is_blank(&request.rack_id), "RackId can't be empty."),
        (
            is_joining && request.rebalance_timeout_ms == -1,
            "RebalanceTimeoutMs must be provided in first request.",
        ),
        (
            is_joining && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()),
            "TopicPartitions must be empty when (re-)joining.",
        ),
        (
            is_joining && !subscribes,
            "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when (re-)joining.",
        ),
        (epoch == AWAY_EPOCH && request.instance_id.is_none(), "InstanceId can't be null."),
        (epoch < AWAY_EPOCH, "MemberEpoch is invalid."),
        (!names.all(|name| is_storable(name)), "Ids, names and patterns can't be longer than 32767 bytes."),
        (
            topics().map(|topic| ITEM_OVERHEAD_BYTES + topic.len()).sum::<usize>() > MAX_WRITE_BYTES,
            "SubscribedTopicNames can't be larger than 32 MiB.",
        ),
    ];
    if let Some((_, message)) = faults.into_iter().find(|(applies, _)| *applies) {
        return Err(Denial::new(ErrorCode::InvalidRequest, message));
    }
    let supported = || config.consumer_assignors.iter().map(|assignor| assignor.name());
    if let Some(name) =
        request.server_assignor.as_deref().filter(|name| supported().all(|known| known != *name))
    {
        let supported = supported().collect::<Vec<_>>().join(", ");
        let message = format!("ServerAssignor {name} is not supported. Supported assignors: {supported}.");
        return Err(Denial::new(ErrorCode::UnsupportedAssignor, message));
    }
    // A first heartbeat may create or convert the group, which must not happen if it then fails.
    request.subscribed_topic_regex.iter().filter(|_| is_joining).try_for_each(|source| check_pattern(source))
}

fn check_pattern(source: &str) -> Result<(), Denial> {
    crate::pattern::compile(source).map(drop).map_err(|error| {
        let error = error.to_string();
        let cause = error.rsplit("error: ").next().unwrap_or_default().trim_end_matches('.');
        let message = format!("SubscribedTopicRegex `{source}` is not a valid regular expression: {cause}.");
        Denial::new(ErrorCode::InvalidRegularExpression, message)
    })
}

pub(super) fn sorted_names(names: impl IntoIterator<Item = Name>) -> Vec<Name> {
    let mut names: Vec<Name> = names.into_iter().collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The member's profile after this heartbeat, or `None` if the heartbeat says nothing about it.
fn updated_profile(old: &Profile, caller: Caller, request: &Request) -> Option<Profile> {
    let differs = |given: &Option<StrBytes>, known: &Option<Name>| {
        given.is_some() && given.as_deref() != known.as_deref()
    };
    let may_differ = request.subscribed_topic_names.is_some()
        || request.subscribed_topic_regex.is_some()
        || request.server_assignor.is_some()
        || request.rebalance_timeout_ms != -1
        || differs(&request.instance_id, &old.instance_id)
        || differs(&request.rack_id, &old.rack_id)
        || (&*old.client_id, &*old.client_host) != (caller.short_client_id(), caller.host)
        || old.classic.is_some();
    let or_old =
        |given: &Option<StrBytes>, known: &Option<Name>| given.as_deref().map(Name::from).or(known.clone());
    may_differ.then(|| Profile {
        instance_id: or_old(&request.instance_id, &old.instance_id),
        rack_id: or_old(&request.rack_id, &old.rack_id),
        client_id: caller.short_client_id().into(),
        client_host: caller.host.into(),
        topics: match &request.subscribed_topic_names {
            Some(topics) => sorted_names(topics.iter().map(|topic| topic.as_str().into())),
            None => old.topics.clone(),
        },
        pattern: or_old(&request.subscribed_topic_regex, &old.pattern).filter(|source| !source.is_empty()),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            -1 => old.rebalance_timeout_ms,
            given => given,
        },
        assignor: request.server_assignor.as_deref().and_then(Assignor::named).or(old.assignor),
        classic: None,
    })
}

fn reported_partitions(request: &Request) -> Option<impl Iterator<Item = TopicPartition>> {
    Some(request.topic_partitions.as_ref()?.iter().flat_map(|each| {
        each.partitions.iter().map(|&partition| TopicPartition { topic: each.topic_id.into(), partition })
    }))
}

fn check_epoch(member: &Member, request: &Request) -> Result<(), Denial> {
    let (given, Holding { epoch, previous_epoch, assigned, .. }) = (request.member_epoch, &member.holding);
    // The answer that carried the newer epoch may have been lost.
    let missed_answer = || {
        given == *previous_epoch
            && reported_partitions(request)
                .is_some_and(|mut owned| owned.all(|each| assigned.contains_key(&each)))
    };
    if given == *epoch || (given < *epoch && missed_answer()) {
        return Ok(());
    }
    let relation = if given > *epoch { "greater" } else { "smaller" };
    let message = format!(
        "The consumer group member has a {relation} member epoch ({given}) than the one known by the group \
         coordinator ({epoch}). The member must abandon all its partitions and rejoin."
    );
    Err(Denial::new(ErrorCode::FencedMemberEpoch, message))
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        env: &mut Env,
        caller: Caller,
        request: &Request,
        screen: Screen,
    ) -> Result<ConsumerGroupHeartbeatResponse, Denial> {
        let who = Identity::new(&request.member_id, &request.instance_id);
        if request.member_epoch < JOIN_EPOCH {
            return self.leave(env, who, request.member_epoch);
        }
        let (id, known) = if request.member_epoch == JOIN_EPOCH {
            self.identify_joiner(env, who)?
        } else {
            let member = self.find(who)?;
            check_epoch(member, request)?;
            (member.id.clone(), Some(member))
        };
        let blank = Profile::default();
        let old = known.map_or(&blank, |member| &member.profile);
        let profile = updated_profile(old, caller, request);
        let known_id = known.map(|member| member.id.clone());
        let mut is_urgent = false;
        if let Some(profile) = profile.filter(|profile| profile != old || known_id.as_ref() != Some(&id)) {
            let is_unchecked = |source: &&Name| {
                request.member_epoch != JOIN_EPOCH && !self.subscriptions.has_pattern(source)
            };
            profile.pattern.iter().filter(is_unchecked).try_for_each(|source| check_pattern(source))?;
            is_urgent = self.enrol(env, &id, known_id, profile)?;
        }
        is_urgent |= self.screen(env, &id, screen);
        self.update_target(env, is_urgent);
        Ok(self.step_and_answer(env, &id, request))
    }

    fn step_and_answer(
        &mut self,
        env: &mut Env,
        id: &Name,
        request: &Request,
    ) -> ConsumerGroupHeartbeatResponse {
        // Only what the member really holds can matter, which also bounds the set.
        let reported = reported_partitions(request).map(|reported| {
            reported.filter(|partition| self.owners.get(partition) == Some(id)).collect::<Partitions>()
        });
        let before = self.reconcile(env, id, reported.as_ref());
        let member = &self.members[id];
        self.renew_session(env, member);
        match (&before, member.holding.progress) {
            (None, _) => {}
            (Some(_), Progress::Revoking) => self.start_rebalance_timer(env, member),
            (Some(_), _) => env.cancel_timer(&self.id, TimerKind::Rebalance(id.clone())),
        }
        // A member sends every field when it joins, and after an error or a lost answer.
        let is_full = request.rebalance_timeout_ms != -1
            && (request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some())
            && reported.is_some();
        let assigned = &member.holding.assigned;
        let has_changed = before.is_some_and(|before| !before.assigned.keys().eq(assigned.keys()));
        let assignment = (is_full || has_changed).then(|| {
            let topics = by_topic(assigned.keys()).into_iter().map(|(topic, partitions)| {
                TopicPartitions::default().with_topic_id(topic.into()).with_partitions(partitions)
            });
            Assignment::default().with_topic_partitions(topics.collect())
        });
        ConsumerGroupHeartbeatResponse::default()
            .with_member_id(Some(text(id)))
            .with_member_epoch(member.holding.epoch)
            .with_heartbeat_interval_ms(env.config.consumer_heartbeat_interval_ms)
            .with_assignment(assignment)
    }

    pub(super) fn find(&self, who: Identity) -> Result<&Member, Denial> {
        let Identity { member_id, instance_id } = who;
        let instance_id = instance_id.unwrap_or_default();
        who.check_instance(&self.instances).map_err(|code| match self.instances.get(instance_id) {
            Some(holder) => Denial::new(
                code,
                format!(
                    "Static member {member_id} with instance id {instance_id} was fenced by member {holder}."
                ),
            ),
            None => Denial::new(code, format!("Instance id {instance_id} is unknown.")),
        })?;
        self.members.get(member_id).ok_or_else(|| {
            let message = format!("Member {member_id} is not a member of group {}.", self.id);
            Denial::new(ErrorCode::UnknownMemberId, message)
        })
    }

    pub(super) fn holder_of(&self, instance_id: Option<&str>) -> Option<&Member> {
        self.members.get(self.instances.get(instance_id?)?)
    }

    /// The joining member's id, and the member whose place it takes: itself, or its static predecessor.
    fn identify_joiner(&self, env: &mut Env, who: Identity) -> Result<(Name, Option<&Member>), Denial> {
        let id: Name = match who.member_id {
            "" => Id128(env.random_uuid().into_bytes()).to_string().into(),
            given => given.into(),
        };
        let Some(holder) = self.holder_of(who.instance_id) else {
            return Ok((id.clone(), self.members.get(&id)));
        };
        if holder.id == id || holder.holding.epoch == AWAY_EPOCH || holder.is_classic() {
            return Ok((id, Some(holder)));
        }
        let message = format!(
            "Static member {id} with instance id {} cannot join the group because the instance id is owned by {} \
             member.",
            who.instance_id.unwrap_or_default(),
            holder.id
        );
        Err(Denial::new(ErrorCode::UnreleasedInstanceId, message))
    }

    /// Stores a member's profile. `known_id` names the member whose place it takes, if any.
    /// Tells whether a known member changed its subscription, which its present target may now contradict.
    pub(super) fn enrol(
        &mut self,
        env: &mut Env,
        id: &Name,
        known_id: Option<Name>,
        profile: Profile,
    ) -> Result<bool, Denial> {
        let known = known_id.map(|known_id| &self.members[&known_id]);
        if known.is_none() && self.members.len() >= env.config.consumer_max_size {
            let max_size = env.config.consumer_max_size;
            let message =
                format!("The consumer group has reached its maximum capacity of {max_size} members.");
            return Err(Denial::new(ErrorCode::GroupMaxSizeReached, message));
        }
        if profile.size_bytes() > env.config.max_record_bytes() {
            let message =
                format!("A subscription can't be larger than {} bytes.", env.config.max_record_bytes());
            return Err(Denial::new(ErrorCode::InvalidRequest, message));
        }
        let size_bytes = |id: &str, profile: &Profile| self.member_overhead_bytes(id) + profile.size_bytes();
        let old_bytes = known.map_or(0, |member| size_bytes(&member.id, &member.profile));
        if size_bytes(id, &profile).saturating_sub(old_bytes) > env.room_bytes {
            return Err(Denial::no_room());
        }
        let blank = Profile::default();
        let old = known.map_or(&blank, |member| &member.profile);
        let resubscribed = (&old.topics, &old.pattern) != (&profile.topics, &profile.pattern);
        let is_urgent = resubscribed && known.is_some();
        let assignor_before = self.subscriptions.assignor(&env.config);
        let predecessor = known.filter(|member| member.id != *id).cloned();
        // A static member may come back under an id that another member has; that one's target needs an heir.
        let displaces = predecessor.is_some() && self.members.contains_key(id);
        if old.classic.is_some() && profile.classic.is_none() {
            env.cancel_timer(&self.id, TimerKind::Rebalance(id.clone()));
        }
        if let Some(predecessor) = &predecessor {
            self.erase_member(env, &predecessor.id);
            // The target that it inherits has yet to be screened.
            self.hidden.remove(id);
        }
        self.write(env, ConsumerEntry::Profile(id.clone(), Some(profile)));
        if let Some(Member { target, holding, .. }) = predecessor {
            self.write(env, ConsumerEntry::Target(id.clone(), Some(target)));
            let holding = Holding { epoch: JOIN_EPOCH, previous_epoch: JOIN_EPOCH, ..holding };
            self.write(env, ConsumerEntry::Holding(id.clone(), Some(holding)));
        }
        let assignor_changed = self.subscriptions.assignor(&env.config) != assignor_before;
        self.update_epoch(env, resubscribed || displaces || assignor_changed);
        Ok(is_urgent)
    }

    fn leave(
        &mut self,
        env: &mut Env,
        who: Identity,
        epoch: i32,
    ) -> Result<ConsumerGroupHeartbeatResponse, Denial> {
        let member = self.find(who)?;
        let id = member.id.clone();
        if epoch == AWAY_EPOCH {
            // Epoch 0 lets the successor commit for these partitions, whichever epoch it starts from.
            let assigned = member.holding.assigned.keys().map(|&partition| (partition, JOIN_EPOCH)).collect();
            let holding = Holding { epoch, assigned, revoking: Held::new(), ..member.holding };
            env.cancel_timer(&self.id, TimerKind::Rebalance(id.clone()));
            self.write(env, ConsumerEntry::Holding(id.clone(), Some(holding)));
        } else {
            self.remove_member(env, &id);
        }
        Ok(ConsumerGroupHeartbeatResponse::default().with_member_id(Some(text(&id))).with_member_epoch(epoch))
    }
}
