//! JoinGroup: admitting new, returning and replacing members.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use millrace_wire::ErrorCode;

use super::roster::Member;
use super::{ClassicGroup, Identity, PENDING_MEMBER_BYTES, Phase};
use crate::group::config::{MAX_CLIENT_ID_BYTES, MAX_PROTOCOLS_PER_MEMBER, MAX_WRITE_BYTES};
use crate::group::env::{Env, is_storable, text};
use crate::group::records::Protocol;
use crate::group::timers::TimerKind;
use crate::group::{Caller, GroupConfig, Name, Ticket};

/// Drops a newcomer whose first rebalance takes this long: its client has probably given up on the request.
const NEW_MEMBER_TIMEOUT_MS: i32 = 300_000;

/// A checked JoinGroup request, with its own copy of the metadata.
pub(in crate::group) struct Join<'a> {
    pub ticket: Ticket,
    pub caller: Caller<'a>,
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: &'a str,
    pub protocols: Vec<Protocol>,
}

impl<'a> Join<'a> {
    pub fn new(
        config: &GroupConfig,
        ticket: Ticket,
        caller: Caller<'a>,
        request: &'a JoinGroupRequest,
    ) -> Result<Self, ErrorCode> {
        let session_timeout_ms = request.session_timeout_ms;
        if request.group_id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        if !(config.classic_min_session_timeout_ms..=config.classic_max_session_timeout_ms)
            .contains(&session_timeout_ms)
        {
            return Err(ErrorCode::InvalidSessionTimeout);
        }
        let names =
            [&request.member_id, &request.protocol_type].into_iter().chain(&request.group_instance_id);
        let mut names = names.chain(request.protocols.iter().map(|protocol| &protocol.name));
        if request.protocols.len() > MAX_PROTOCOLS_PER_MEMBER || !names.all(|name| is_storable(name)) {
            return Err(ErrorCode::InvalidRequest);
        }
        if request.protocols.iter().map(|offer| offer.metadata.len()).sum::<usize>() > MAX_WRITE_BYTES {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let mut protocols: Vec<Protocol> = Vec::with_capacity(request.protocols.len());
        for offer in &request.protocols {
            if protocols.iter().all(|earlier| *earlier.name != *offer.name) {
                let metadata = bytes::Bytes::copy_from_slice(&offer.metadata);
                protocols.push(Protocol { name: offer.name.as_str().into(), metadata });
            }
        }
        // Version 0 has one timeout for both.
        let rebalance_timeout_ms = Some(request.rebalance_timeout_ms).filter(|&timeout_ms| timeout_ms >= 0);
        Ok(Self {
            ticket,
            caller,
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            session_timeout_ms,
            rebalance_timeout_ms: rebalance_timeout_ms.unwrap_or(session_timeout_ms),
            protocol_type: &request.protocol_type,
            protocols,
        })
    }

    pub fn identity(&self) -> Identity<'a> {
        Identity { member_id: self.member_id, instance_id: self.instance_id }
    }

    /// From version 4 a member learns its id first, so that its retries can't each add a member.
    pub fn needs_id_first(&self) -> bool {
        self.member_id.is_empty() && self.instance_id.is_none() && self.caller.version >= 4
    }

    pub fn fresh_member_id(&self, env: &mut Env) -> Name {
        let prefix = self.instance_id.unwrap_or(self.caller.client_id);
        format!("{}-{}", &prefix[..prefix.floor_char_boundary(MAX_CLIENT_ID_BYTES)], env.random_uuid()).into()
    }

    fn into_member(self, id: Name) -> Member {
        Member {
            id,
            instance_id: self.instance_id.map(Name::from),
            client_id: self.caller.short_client_id().into(),
            client_host: self.caller.host.into(),
            session_timeout_ms: self.session_timeout_ms,
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            protocols: self.protocols,
            parked_join: Some(self.ticket),
            ..Member::default()
        }
    }
}

impl ClassicGroup {
    /// On an error, the caller answers the ticket.
    pub fn join(&mut self, env: &mut Env, join: Join) -> Result<(), ErrorCode> {
        self.check_size(env, &join)?;
        let type_fits = match self.phase {
            Phase::Empty => !join.protocol_type.is_empty(),
            _ => *self.protocol_type == *join.protocol_type,
        };
        if !type_fits || self.roster.support().first_common(&join.protocols).is_none() {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if let Some((id, ())) = self.pending.get_key_value(join.member_id) {
            if join.instance_id.is_some() {
                return Err(ErrorCode::UnknownMemberId);
            }
            return self.add_member(env, id.clone(), join);
        }
        if !join.member_id.is_empty() {
            return self.rejoin(env, join);
        }
        let id = join.fresh_member_id(env);
        if join.needs_id_first() {
            self.check_room(env, PENDING_MEMBER_BYTES)?;
            env.refuse_join(join.ticket, &id, ErrorCode::MemberIdRequired);
            env.set_timer(&self.id, TimerKind::Session(id.clone()), join.session_timeout_ms);
            self.pending.insert(id, ());
            return Ok(());
        }
        match self.roster.holder_of(join.instance_id) {
            Some(holder) => self.replace_static_member(env, holder.id.clone(), id, join),
            None => self.add_member(env, id, join),
        }
    }

    fn check_size(&mut self, env: &mut Env, join: &Join) -> Result<(), ErrorCode> {
        let known = self.roster.get(join.member_id).or(self.roster.holder_of(join.instance_id));
        let max_size = env.config.classic_max_size;
        let fits = match self.phase {
            Phase::Empty => true,
            // Counting only those that have joined lets a group shrink to a lowered limit.
            Phase::Gathering { .. } | Phase::Joining => {
                known.is_some_and(|member| member.parked_join.is_some()) || self.roster.joined() < max_size
            }
            Phase::Syncing | Phase::Stable => known.is_some() || self.roster.len() < max_size,
        };
        if fits {
            return Ok(());
        }
        self.remove_member(env, join.member_id);
        self.finish_joining_if_complete(env);
        Err(ErrorCode::GroupMaxSizeReached)
    }

    pub(super) fn check_room(&self, env: &Env, growth_bytes: usize) -> Result<(), ErrorCode> {
        let room_bytes = env.room_bytes.min(env.config.max_record_bytes().saturating_sub(self.size_bytes()));
        if growth_bytes <= room_bytes { Ok(()) } else { Err(ErrorCode::GroupMaxSizeReached) }
    }

    fn add_member(&mut self, env: &mut Env, id: Name, join: Join) -> Result<(), ErrorCode> {
        let protocol_type = join.protocol_type;
        let member = Member { is_new: true, ..join.into_member(id.clone()) };
        self.check_room(env, member.size_bytes())?;
        if self.phase == Phase::Empty {
            self.protocol_type = protocol_type.into();
        }
        if let Phase::Gathering { has_newcomer, .. } = &mut self.phase {
            *has_newcomer = true;
        }
        self.pending.swap_remove(&id);
        self.roster.insert(member);
        self.leader.get_or_insert_with(|| id.clone());
        env.set_timer(&self.id, TimerKind::Session(id), NEW_MEMBER_TIMEOUT_MS);
        self.rebalance(env);
        Ok(())
    }

    fn rejoin(&mut self, env: &mut Env, join: Join) -> Result<(), ErrorCode> {
        let member = self.roster.find(join.identity())?;
        let is_leader = self.leader.as_ref() == Some(&member.id);
        // A member that brings nothing new has probably missed its answer. A leader that joins a stable group
        // has seen a change that only it can see, such as a topic that grew.
        let may_repeat = self.phase == Phase::Syncing || (self.phase == Phase::Stable && !is_leader);
        if may_repeat && member.protocols == join.protocols {
            self.renew_session(env, member);
            env.answer_join(join.ticket, self.join_response(&member.id));
            return Ok(());
        }
        let size_bytes = |protocols: &[Protocol]| protocols.iter().map(Protocol::size_bytes).sum::<usize>();
        self.check_room(env, size_bytes(&join.protocols).saturating_sub(size_bytes(&member.protocols)))?;
        self.roster.update(join.member_id, |member| {
            member.protocols = join.protocols;
            member.session_timeout_ms = join.session_timeout_ms;
            member.rebalance_timeout_ms = join.rebalance_timeout_ms;
            if let Some(superseded) = member.parked_join.replace(join.ticket) {
                env.refuse_join(superseded, &member.id, ErrorCode::RebalanceInProgress);
            }
        });
        self.rebalance(env);
        Ok(())
    }

    /// A restarted static member takes over its predecessor's place, without a rebalance if possible.
    fn replace_static_member(
        &mut self,
        env: &mut Env,
        old_id: Name,
        id: Name,
        join: Join,
    ) -> Result<(), ErrorCode> {
        let (ticket, version) = (join.ticket, join.caller.version);
        let old = self.roster.get(&old_id).ok_or(ErrorCode::UnknownMemberId)?;
        let member = Member { assignment: old.assignment.clone(), ..join.into_member(id.clone()) };
        self.check_room(env, member.size_bytes().saturating_sub(old.size_bytes()))?;
        old.refuse_parked(env, ErrorCode::FencedInstanceId);
        self.roster.remove(&old_id);
        env.cancel_timer(&self.id, TimerKind::Session(old_id.clone()));
        self.renew_session(env, &member);
        self.roster.insert(member);
        let is_leader = self.leader.as_ref() == Some(&old_id);
        if is_leader {
            self.leader = Some(id.clone());
        }
        if self.phase != Phase::Stable || self.elect_protocol() != self.protocol {
            self.rebalance(env);
            return Ok(());
        }
        self.roster.update(&id, |member| member.parked_join = None);
        self.store(env);
        let response = self.join_response(&id);
        // A leader must not assign now, since a stable group would ignore it. An old client can only be kept
        // from that by not being told that it leads.
        let response = match (is_leader, version >= 9) {
            (true, false) => response.with_leader(text(&old_id)).with_members(Vec::new()),
            _ => response.with_skip_assignment(is_leader),
        };
        env.answer_join(ticket, response);
        Ok(())
    }

    pub(super) fn elect_protocol(&self) -> Option<Name> {
        self.roster.support().elect(self.offers())
    }

    pub(super) fn join_response(&self, member_id: &str) -> JoinGroupResponse {
        let leader = self.leader.as_deref().unwrap_or_default();
        let response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(self.protocol.as_deref().unwrap_or_default())))
            .with_leader(text(leader))
            .with_member_id(text(member_id));
        if member_id != leader {
            return response;
        }
        let members = self.roster.iter().map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(text(&member.id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_metadata(member.metadata(self.protocol.as_deref()))
        });
        response.with_members(members.collect())
    }
}
