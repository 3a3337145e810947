//! A rebalance's two waits: for every member to join, then for the leader's assignments.

use bytes::Bytes;
use foldhash::HashMap;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use millrace_wire::ErrorCode;

use super::{ClassicGroup, Identity, Phase};
use crate::group::Ticket;
use crate::group::env::{Env, text};
use crate::group::timers::TimerKind;

/// Keeps a group of absent static members with a tiny rebalance timeout from spinning.
const MIN_JOIN_RETRY_MS: i32 = 1000;

impl ClassicGroup {
    fn enter(&mut self, env: &Env, phase: Phase) {
        self.phase = phase;
        self.phase_time_ms = Some(env.now.unix_ms);
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.roster.iter().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }

    /// Starts a rebalance, or moves the running one on.
    pub(super) fn rebalance(&mut self, env: &mut Env) {
        match self.phase {
            Phase::Empty => {
                let delay_ms = env.config.classic_initial_rebalance_delay_ms;
                let remaining_ms = self.rebalance_timeout_ms().saturating_sub(delay_ms).max(0);
                self.enter(env, Phase::Gathering { remaining_ms, has_newcomer: false });
                env.set_timer(&self.id, TimerKind::Phase, delay_ms);
            }
            Phase::Gathering { .. } | Phase::Joining => {}
            Phase::Syncing | Phase::Stable => {
                self.answer_syncs(env, Some(ErrorCode::RebalanceInProgress));
                self.enter(env, Phase::Joining);
                env.set_timer(&self.id, TimerKind::Phase, self.rebalance_timeout_ms());
            }
        }
        self.finish_joining_if_complete(env);
    }

    pub(super) fn finish_joining_if_complete(&mut self, env: &mut Env) {
        if self.phase == Phase::Joining
            && self.roster.joined() == self.roster.len()
            && self.pending.is_empty()
        {
            self.finish_joining(env);
        }
    }

    pub(super) fn phase_timed_out(&mut self, env: &mut Env) {
        match self.phase {
            Phase::Empty => {}
            Phase::Gathering { remaining_ms, has_newcomer: true } if remaining_ms > 0 => {
                let delay_ms = env.config.classic_initial_rebalance_delay_ms.min(remaining_ms);
                self.phase = Phase::Gathering { remaining_ms: remaining_ms - delay_ms, has_newcomer: false };
                env.set_timer(&self.id, TimerKind::Phase, delay_ms);
            }
            Phase::Gathering { .. } | Phase::Joining => self.finish_joining(env),
            Phase::Syncing | Phase::Stable => {
                let late = self.roster.ids_where(|member| member.owes_sync);
                late.iter().for_each(|id| self.remove_member(env, id));
                if !late.is_empty() {
                    self.rebalance(env);
                }
            }
        }
    }

    /// Starts the next generation. Absent static members stay in it until their sessions end.
    fn finish_joining(&mut self, env: &mut Env) {
        for id in self.roster.ids_where(|member| member.parked_join.is_none() && member.instance_id.is_none())
        {
            self.remove_member(env, &id);
        }
        let leader = self.leader.as_ref().and_then(|id| self.roster.get(id));
        let leader = leader.into_iter().chain(self.roster.iter()).find(|member| member.parked_join.is_some());
        self.leader = leader.map(|member| member.id.clone());
        if self.leader.is_none() && !self.roster.is_empty() {
            self.phase = Phase::Joining;
            return env.set_timer(
                &self.id,
                TimerKind::Phase,
                self.rebalance_timeout_ms().max(MIN_JOIN_RETRY_MS),
            );
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        if self.roster.is_empty() {
            self.enter(env, Phase::Empty);
            env.cancel_timer(&self.id, TimerKind::Phase);
            return self.store(env);
        }
        self.enter(env, Phase::Syncing);
        env.set_timer(&self.id, TimerKind::Phase, self.rebalance_timeout_ms());
        for member in self.roster.iter() {
            if let Some(ticket) = member.parked_join {
                env.answer_join(ticket, self.join_response(&member.id));
                env.set_timer(&self.id, TimerKind::Session(member.id.clone()), member.session_timeout_ms);
            }
        }
        self.roster.update_all(|member| {
            member.parked_join = None;
            member.is_new = false;
            member.owes_sync = true;
        });
    }

    /// On an error, the caller answers the ticket.
    pub fn sync(
        &mut self,
        env: &mut Env,
        ticket: Ticket,
        request: &SyncGroupRequest,
    ) -> Result<(), ErrorCode> {
        let who = Identity::new(&request.member_id, &request.group_instance_id);
        let member = self.current_member(who, request.generation_id)?;
        if request.protocol_type.as_deref().is_some_and(|named| *named != *self.protocol_type)
            || request.protocol_name.as_deref().is_some_and(|named| Some(named) != self.protocol.as_deref())
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        match self.phase {
            Phase::Stable => {
                self.renew_session(env, member);
                env.answer_sync(ticket, self.sync_response().with_assignment(member.assignment.clone()));
                self.roster.update(who.member_id, |member| member.owes_sync = false);
            }
            Phase::Syncing => {
                let is_leader = self.leader.as_deref() == Some(who.member_id);
                if is_leader {
                    self.take_assignments(env, request)?;
                }
                self.roster.update(who.member_id, |member| {
                    member.owes_sync = false;
                    if let Some(superseded) = member.parked_sync.replace(ticket) {
                        env.refuse_sync(superseded, ErrorCode::RebalanceInProgress);
                    }
                });
                if is_leader {
                    self.enter(env, Phase::Stable);
                    self.store(env);
                    self.answer_syncs(env, None);
                }
            }
            _ => return Err(ErrorCode::RebalanceInProgress),
        }
        Ok(())
    }

    fn take_assignments(&mut self, env: &mut Env, request: &SyncGroupRequest) -> Result<(), ErrorCode> {
        let given = request.assignments.iter().map(|each| (each.member_id.as_str(), &each.assignment[..]));
        let given: HashMap<&str, &[u8]> = given.collect();
        let for_member = |id: &str| given.get(id).copied().unwrap_or_default();
        let new_bytes: usize = self.roster.iter().map(|member| for_member(&member.id).len()).sum();
        let old_bytes: usize = self.roster.iter().map(|member| member.assignment.len()).sum();
        if let Err(code) = self.check_room(env, new_bytes.saturating_sub(old_bytes)) {
            self.rebalance(env);
            return Err(code);
        }
        self.roster.update_all(|member| member.assignment = Bytes::copy_from_slice(for_member(&member.id)));
        Ok(())
    }

    fn sync_response(&self) -> SyncGroupResponse {
        SyncGroupResponse::default()
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(text))
    }

    fn answer_syncs(&mut self, env: &mut Env, error: Option<ErrorCode>) {
        let response = self.sync_response();
        self.roster.update_all(|member| {
            let Some(ticket) = member.parked_sync.take() else { return };
            match error {
                Some(code) => env.refuse_sync(ticket, code),
                None => env.answer_sync(ticket, response.clone().with_assignment(member.assignment.clone())),
            }
            env.set_timer(&self.id, TimerKind::Session(member.id.clone()), member.session_timeout_ms);
        });
    }
}
