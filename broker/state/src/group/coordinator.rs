//! The groups of one partition: loading them, time, and the way from a membership request to its group.

use std::sync::Arc;

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest,
    LeaveGroupRequest, SyncGroupRequest,
};
use millrace_wire::ErrorCode;

use super::classic::{Identity, Join};
use super::config::GROUP_OVERHEAD_BYTES;
use super::consumer::{self, ConsumerGroup, Denial, Screen};
use super::entity::{Group, Membership};
use super::env::{Env, error_code, is_storable};
use super::records::{Entry, RecordError};
use super::timers::{Timer, TimerKind};
use super::transactions::Transactions;
use super::{Caller, GroupConfig, Map, Output, Ticket, Time, TopicChanges};
use crate::metadata::Image;

/// Rebuilds a [`Coordinator`] from its partition's records.
#[derive(Default)]
pub struct Loader {
    groups: Map<Group>,
    transactions: Transactions,
}

impl Loader {
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        let Some((id, entry)) = Entry::decode(key, value)? else { return Ok(()) };
        if value.is_none() && !self.groups.contains_key(&id) {
            return Ok(());
        }
        if !self.groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone())).replay(entry) {
            self.groups.swap_remove(&id);
        }
        Ok(())
    }

    /// For a record of a transactional batch. Only offsets are written that way.
    pub fn replay_pending(
        &mut self,
        producer_id: i64,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), RecordError> {
        if let Some((id, Entry::Offset { topic, partition, value: Some(value) })) = Entry::decode(key, value)?
        {
            let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone()));
            group.offsets.apply_pending(producer_id, topic, partition, value);
            self.transactions.include(producer_id, id);
        }
        Ok(())
    }

    pub fn replay_marker(&mut self, producer_id: i64, commits: bool) {
        for id in self.transactions.end(producer_id) {
            if let Some(group) = self.groups.get_mut(&id) {
                group.offsets.end_transaction(producer_id, commits);
            }
        }
    }

    /// Every member gets a fresh session. `seed` makes member ids, so it must differ from load to load.
    pub fn finish(self, config: GroupConfig, image: Arc<Image>, now: Time, seed: u64) -> Coordinator {
        let size_bytes = self.groups.values().map(Group::size_bytes).sum();
        let env = Env::new(config, image, now, seed);
        let mut coordinator =
            Coordinator { groups: self.groups, transactions: self.transactions, env, size_bytes };
        coordinator.with_each_group(Group::resume);
        coordinator
    }
}

/// Requests are handled at the time of the last [`advance`](Self::advance).
pub struct Coordinator {
    pub(super) groups: Map<Group>,
    pub(super) transactions: Transactions,
    pub(super) env: Env,
    size_bytes: usize,
}

impl Coordinator {
    /// Moves the clock, and acts on the deadlines that have passed.
    pub fn advance(&mut self, now: Time) {
        self.env.now = now;
        while let Some(Timer { group, kind }) = self.env.timers.pop_due(now.steady_ms) {
            let is_spent = self.with_group(&group, |group, env| {
                match (kind, &mut group.membership) {
                    (TimerKind::Retention, _) => {
                        group.schedule_retention(env);
                        return group.expire_offsets(env);
                    }
                    (kind, Membership::Classic(classic)) => classic.time_out(env, kind),
                    (kind, Membership::Consumer(consumer)) => consumer.time_out(env, kind),
                }
                false
            });
            if is_spent == Some(true) {
                self.remove_group(&group);
            }
        }
    }

    /// The steady time at which [`advance`](Self::advance) should next be called.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.env.timers.next_check_ms()
    }

    /// Whether [`take_output`](Self::take_output) is due.
    pub fn has_output(&self) -> bool {
        !self.env.output.records.is_empty()
            || !self.env.output.replies.is_empty()
            || self.transactions.has_unwritten()
    }

    pub fn take_output(&mut self) -> Output {
        self.transactions.output_taken();
        std::mem::take(&mut self.env.output)
    }

    pub fn apply_image(&mut self, image: Arc<Image>, changes: &TopicChanges) {
        self.env.image = image;
        if !changes.reshaped.is_empty() {
            self.with_each_group(|group, env| group.topics_changed(env, changes));
        }
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub(super) fn room_bytes(&self) -> usize {
        self.env.config.max_state_bytes.saturating_sub(self.size_bytes)
    }

    /// Every change to a group passes through here, which keeps the account of memory.
    fn with_group_at<T>(&mut self, index: usize, change: impl FnOnce(&mut Group, &mut Env) -> T) -> T {
        self.env.begin_event();
        self.env.room_bytes = self.room_bytes();
        let group = &mut self.groups[index];
        self.size_bytes -= group.size_bytes();
        let result = change(group, &mut self.env);
        group.downgrade_if_due(&mut self.env);
        self.size_bytes += group.size_bytes();
        result
    }

    pub(super) fn with_group<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Group, &mut Env) -> T,
    ) -> Option<T> {
        Some(self.with_group_at(self.groups.get_index_of(id)?, change))
    }

    fn with_each_group(&mut self, change: impl Fn(&mut Group, &mut Env)) {
        (0..self.groups.len()).for_each(|index| self.with_group_at(index, &change));
    }

    pub(super) fn ensure_group(&mut self, id: &str) -> Result<(), ErrorCode> {
        if self.groups.contains_key(id) {
            return Ok(());
        }
        if !is_storable(id) {
            return Err(ErrorCode::InvalidGroupId);
        }
        if GROUP_OVERHEAD_BYTES + id.len() > self.room_bytes() {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let group = Group::new(id.into());
        group.schedule_retention(&mut self.env);
        self.size_bytes += group.size_bytes();
        self.groups.insert(group.id.clone(), group);
        Ok(())
    }

    pub(super) fn remove_group(&mut self, id: &str) {
        let Some(mut group) = self.groups.swap_remove(id) else { return };
        self.size_bytes -= group.size_bytes();
        self.transactions.forget(&group);
        self.env.begin_event();
        group.offsets.delete_where(&mut self.env, |_, _| true);
        group.dissolve(&mut self.env);
        self.env.cancel_timer(&group.id, TimerKind::Retention);
    }

    /// Runs a classic member's request on its group.
    fn with_members<T>(
        &mut self,
        group_id: &str,
        request: impl FnOnce(&mut Group, &mut Env) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        if group_id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        self.with_group(group_id, request).unwrap_or(Err(ErrorCode::UnknownMemberId))
    }

    pub fn join(&mut self, ticket: Ticket, caller: Caller, request: &JoinGroupRequest) {
        if let Err(code) = self.try_join(ticket, caller, request) {
            // A member that was turned away for lack of room starts afresh.
            let member_id = if code == ErrorCode::GroupMaxSizeReached { "" } else { &request.member_id };
            self.env.refuse_join(ticket, member_id, code);
        }
    }

    fn try_join(
        &mut self,
        ticket: Ticket,
        caller: Caller,
        request: &JoinGroupRequest,
    ) -> Result<(), ErrorCode> {
        let join = Join::new(&self.env.config, ticket, caller, request)?;
        if join.member_id.is_empty() {
            self.ensure_group(&request.group_id)?;
        }
        self.with_members(&request.group_id, |group, env| {
            if matches!(group.membership, Membership::Consumer(_)) && group.is_empty() {
                if !join.member_id.is_empty() {
                    return Err(ErrorCode::UnknownMemberId);
                }
                group.dissolve(env);
            }
            match &mut group.membership {
                Membership::Classic(classic) => classic.join(env, join),
                Membership::Consumer(consumer) => consumer.classic_join(env, join),
            }
        })
    }

    pub fn sync(&mut self, ticket: Ticket, request: &SyncGroupRequest) {
        let result = self.with_members(&request.group_id, |group, env| match &mut group.membership {
            Membership::Classic(classic) => classic.sync(env, ticket, request),
            Membership::Consumer(consumer) => consumer.classic_sync(env, ticket, request),
        });
        if let Err(code) = result {
            self.env.refuse_sync(ticket, code);
        }
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest) -> Result<(), ErrorCode> {
        let who = Identity::new(&request.member_id, &request.group_instance_id);
        self.with_members(&request.group_id, |group, env| match &mut group.membership {
            Membership::Classic(classic) => classic.heartbeat(env, who, request.generation_id),
            Membership::Consumer(consumer) => consumer.classic_heartbeat(env, who, request.generation_id),
        })
    }

    /// Takes the members from `request.members`, whatever the version.
    pub fn leave(&mut self, request: &LeaveGroupRequest) -> Result<Vec<MemberResponse>, ErrorCode> {
        let leavers = request.members.iter();
        let leavers: Vec<_> =
            leavers.map(|who| Identity::new(&who.member_id, &who.group_instance_id)).collect();
        let results = match self.with_members(&request.group_id, |group, env| match &mut group.membership {
            Membership::Classic(classic) => Ok(classic.leave(env, &leavers)),
            Membership::Consumer(consumer) => Ok(consumer.classic_leave(env, &leavers)),
        }) {
            Err(ErrorCode::UnknownMemberId) => vec![Err(ErrorCode::UnknownMemberId); leavers.len()],
            results => results?,
        };
        let responses = request.members.iter().zip(results).map(|(who, result)| {
            MemberResponse::default()
                .with_member_id(who.member_id.clone())
                .with_group_instance_id(who.group_instance_id.clone())
                .with_error_code(error_code(&result))
        });
        Ok(responses.collect())
    }

    pub fn consumer_heartbeat(
        &mut self,
        caller: Caller,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        self.screened_heartbeat(caller, request, None)
    }

    /// For a member whose pattern may match topics that it must not be given.
    pub fn screened_heartbeat(
        &mut self,
        caller: Caller,
        request: &ConsumerGroupHeartbeatRequest,
        screen: Screen,
    ) -> ConsumerGroupHeartbeatResponse {
        self.try_consumer_heartbeat(caller, request, screen).unwrap_or_else(Denial::into_response)
    }

    fn try_consumer_heartbeat(
        &mut self,
        caller: Caller,
        request: &ConsumerGroupHeartbeatRequest,
        screen: Screen,
    ) -> Result<ConsumerGroupHeartbeatResponse, Denial> {
        consumer::validate_heartbeat(&self.env.config, caller.version, request)?;
        let id = request.group_id.as_str();
        let is_joining = request.member_epoch == 0;
        if is_joining {
            self.ensure_group(id).map_err(|_| Denial::no_room())?;
        }
        let not_found = |message| Denial { code: ErrorCode::GroupIdNotFound, message };
        let response = self.with_group(id, |group, env| {
            if let (Membership::Classic(classic), true) = (&group.membership, is_joining) {
                let entries = consumer::upgrade(env, classic)?;
                let mut consumer = ConsumerGroup::new(group.id.clone());
                group.dissolve(env);
                entries.into_iter().for_each(|entry| consumer.write(env, entry));
                consumer.resume(env);
                group.membership = Membership::Consumer(consumer);
            }
            match &mut group.membership {
                Membership::Consumer(consumer) => consumer.heartbeat(env, caller, request, screen),
                Membership::Classic(_) => Err(not_found(format!("Group {id} is not a consumer group."))),
            }
        });
        response.unwrap_or_else(|| {
            let kind = if request.member_epoch > 0 { "Consumer group" } else { "Group" };
            Err(not_found(format!("{kind} {id} not found.")))
        })
    }
}
