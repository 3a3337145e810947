//! The classic protocol: all members join, one of them computes the assignments, and all fetch theirs.
//!
//! The coordinator passes metadata and assignments on unread, so eager and cooperative consumers, Connect and
//! Streams all look alike here.

pub(super) mod embedded;
mod join;
mod rebalance;
mod roster;

use foldhash::HashSet;
use kafka_protocol::messages::GroupId;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use millrace_wire::ErrorCode;

pub(super) use self::join::Join;
pub(super) use self::roster::{Identity, Support};
use self::roster::{Member, Roster};
use super::config::{MAX_CLIENT_ID_BYTES, MEMBER_OVERHEAD_BYTES};
use super::entity::InUse;
use super::env::{Env, text};
use super::records::{ClassicSnapshot, Entry, Protocol};
use super::timers::TimerKind;
use super::{Map, Name};

pub(super) const CONSUMER_PROTOCOL_TYPE: &str = "consumer";
const PENDING_MEMBER_BYTES: usize = MEMBER_OVERHEAD_BYTES + MAX_CLIENT_ID_BYTES;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Empty,
    /// The first rebalance of an empty group, which waits a little for more members.
    Gathering {
        remaining_ms: i32,
        has_newcomer: bool,
    },
    Joining,
    Syncing,
    Stable,
}

pub(super) struct ClassicGroup {
    id: Name,
    phase: Phase,
    phase_time_ms: Option<i64>,
    generation: i32,
    /// Empty for a group that only stores offsets.
    protocol_type: Name,
    protocol: Option<Name>,
    leader: Option<Name>,
    roster: Roster,
    /// Ids that were handed out, and whose owners have not joined with them yet.
    pending: Map<()>,
}

impl ClassicGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            phase: Phase::Empty,
            phase_time_ms: None,
            generation: 0,
            protocol_type: Name::default(),
            protocol: None,
            leader: None,
            roster: Roster::default(),
            pending: Map::default(),
        }
    }

    pub fn from_snapshot(id: Name, snapshot: ClassicSnapshot) -> Self {
        let mut roster = Roster::default();
        let protocol = snapshot.protocol.clone().unwrap_or_default();
        for member in snapshot.members {
            roster.insert(Member::from_snapshot(member, &protocol));
        }
        Self {
            phase: if roster.is_empty() { Phase::Empty } else { Phase::Stable },
            phase_time_ms: snapshot.state_time_ms,
            generation: snapshot.generation,
            protocol_type: snapshot.protocol_type,
            protocol: snapshot.protocol,
            leader: snapshot.leader,
            roster,
            ..Self::new(id)
        }
    }

    pub fn snapshot(&self) -> ClassicSnapshot {
        ClassicSnapshot {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_time_ms: self.phase_time_ms,
            members: self.roster.iter().map(|member| member.snapshot(self.protocol.as_deref())).collect(),
        }
    }

    fn store(&self, env: &mut Env) {
        env.append(&self.id, &Entry::Classic(Some(self.snapshot())));
    }

    pub fn resume(&mut self, env: &mut Env) {
        self.roster.iter().for_each(|member| self.renew_session(env, member));
        if self.phase == Phase::Stable
            && (self.leader.is_none() || self.roster.len() > env.config.classic_max_size)
        {
            self.rebalance(env);
        }
    }

    /// Sends parked members back to join, stops the timers and deletes the snapshot.
    pub fn dissolve(self, env: &mut Env) {
        for member in self.roster.iter() {
            member.refuse_parked(env, ErrorCode::RebalanceInProgress);
        }
        for id in self.roster.iter().map(|member| &member.id).chain(self.pending.keys()) {
            env.cancel_timer(&self.id, TimerKind::Session(id.clone()));
        }
        env.cancel_timer(&self.id, TimerKind::Phase);
        env.append(&self.id, &Entry::Classic(None));
    }

    pub fn size_bytes(&self) -> usize {
        self.protocol_type.len() + self.roster.size_bytes() + self.pending.len() * PENDING_MEMBER_BYTES
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    pub fn member_count(&self) -> usize {
        self.roster.len()
    }

    pub fn has_pending_members(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn is_of_consumers(&self) -> bool {
        *self.protocol_type == *CONSUMER_PROTOCOL_TYPE
    }

    /// The protocols that each member offers, in the order of the snapshot's members.
    pub fn offers(&self) -> impl Iterator<Item = &[Protocol]> {
        self.roster.iter().map(|member| member.protocols.as_slice())
    }

    /// When the last member left, if the group has had members.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.phase_time_ms.filter(|_| self.is_empty() && !self.protocol_type.is_empty())
    }

    /// Only a settled group of consumers tells which topics it has stopped reading.
    pub fn keeps_all_offsets(&self) -> bool {
        !(self.is_empty() || (self.phase == Phase::Stable && self.is_of_consumers()))
    }

    pub fn topics_in_use(&self) -> InUse<'static> {
        let mut topics = HashSet::default();
        for member in self.roster.iter() {
            match embedded::Subscription::decode(&member.metadata(self.protocol.as_deref())) {
                Ok(subscription) => topics.extend(subscription.topics),
                Err(_) => return Box::new(|_| true),
            }
        }
        Box::new(move |topic| topics.contains(topic))
    }

    pub fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_deref().filter(|_| self.phase == Phase::Stable);
        let members = self.roster.iter().map(|member| {
            DescribedGroupMember::default()
                .with_member_id(text(&member.id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_client_id(text(&member.client_id))
                .with_client_host(text(&member.client_host))
                .with_member_metadata(protocol.map(|_| member.metadata(protocol)).unwrap_or_default())
                .with_member_assignment(member.assignment.clone())
        });
        DescribedGroup::default()
            .with_group_id(GroupId(text(&self.id)))
            .with_group_state(self.state_name().into())
            .with_protocol_type(text(&self.protocol_type))
            .with_protocol_data(text(protocol.unwrap_or_default()))
            .with_members(members.collect())
    }

    fn renew_session(&self, env: &mut Env, member: &Member) {
        if !member.is_new {
            env.set_timer(&self.id, TimerKind::Session(member.id.clone()), member.session_timeout_ms);
        }
    }

    fn current_member(&self, who: Identity, generation: i32) -> Result<&Member, ErrorCode> {
        let member = self.roster.find(who)?;
        if generation == self.generation { Ok(member) } else { Err(ErrorCode::IllegalGeneration) }
    }

    pub fn check_member(&self, who: Identity, generation: i32) -> Result<(), ErrorCode> {
        self.current_member(who, generation).map(drop)
    }

    pub fn heartbeat(&self, env: &mut Env, who: Identity, generation: i32) -> Result<(), ErrorCode> {
        self.renew_session(env, self.current_member(who, generation)?);
        match self.phase {
            Phase::Syncing | Phase::Stable => Ok(()),
            _ => Err(ErrorCode::RebalanceInProgress),
        }
    }

    /// A member's commit also counts as a heartbeat.
    pub fn authorize_commit(&self, env: &mut Env, who: Identity, generation: i32) -> Result<(), ErrorCode> {
        if generation < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self.current_member(who, generation)?;
        if self.phase == Phase::Syncing {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.renew_session(env, member);
        Ok(())
    }

    pub fn leave(&mut self, env: &mut Env, leavers: &[Identity]) -> Vec<Result<(), ErrorCode>> {
        let size_before = self.roster.len();
        let results = leavers.iter().map(|&who| {
            if let Some((id, ())) = self.pending.swap_remove_entry(who.member_id) {
                env.cancel_timer(&self.id, TimerKind::Session(id));
                return Ok(());
            }
            let id = self.roster.find_leaver(who)?.id.clone();
            self.remove_member(env, &id);
            Ok(())
        });
        let results = results.collect();
        if self.roster.len() < size_before {
            self.rebalance(env);
        } else {
            self.finish_joining_if_complete(env);
        }
        results
    }

    fn remove_member(&mut self, env: &mut Env, id: &str) {
        let Some(member) = self.roster.remove(id) else { return };
        member.refuse_parked(env, ErrorCode::UnknownMemberId);
        self.leader.take_if(|leader| *leader == member.id);
        env.cancel_timer(&self.id, TimerKind::Session(member.id));
    }

    pub fn time_out(&mut self, env: &mut Env, timer: TimerKind) {
        let TimerKind::Session(id) = timer else { return self.phase_timed_out(env) };
        if self.pending.swap_remove(&id).is_some() {
            self.finish_joining_if_complete(env);
        } else if self.roster.get(&id).is_some_and(|member| member.is_new || !member.is_parked()) {
            // A parked member can't send heartbeats. Its session starts again when it is answered.
            self.remove_member(env, &id);
            self.rebalance(env);
        }
    }
}
