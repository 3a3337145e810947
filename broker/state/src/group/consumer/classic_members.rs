//! Classic members of a `consumer` group. A join stands for a heartbeat, the generation is the member epoch,
//! and no member leads: the coordinator assigns.

use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use millrace_wire::ErrorCode;

use super::heartbeat::sorted_names;
use super::{ConsumerGroup, Member};
use crate::group::classic::embedded::{self, Assignment, Subscription};
use crate::group::classic::{CONSUMER_PROTOCOL_TYPE, Identity, Join};
use crate::group::env::{Env, text};
use crate::group::records::{ClassicProfile, Profile, Progress};
use crate::group::timers::TimerKind;
use crate::group::{Name, Ticket};

impl ConsumerGroup {
    pub fn classic_join(&mut self, env: &mut Env, join: Join) -> Result<(), ErrorCode> {
        let migration = env.config.migration;
        if !(migration.upgrade || migration.downgrade)
            || join.protocol_type != CONSUMER_PROTOCOL_TYPE
            || self.classic_support.first_common(&join.protocols).is_none()
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let id: Name =
            if join.member_id.is_empty() { join.fresh_member_id(env) } else { join.member_id.into() };
        if join.needs_id_first() {
            env.refuse_join(join.ticket, &id, ErrorCode::MemberIdRequired);
            return Ok(());
        }
        let known = match (join.instance_id, join.member_id) {
            (None, _) => self.members.get(&id),
            (Some(_), "") => self.holder_of(join.instance_id),
            (Some(_), _) => Some(self.find(join.identity()).map_err(|denial| denial.code)?),
        };
        let first_choice = join.protocols[0].clone();
        let subscription =
            Subscription::decode(&first_choice.metadata).map_err(|_| ErrorCode::InconsistentGroupProtocol)?;
        let profile = Profile {
            instance_id: join.instance_id.map(Name::from),
            rack_id: subscription.rack_id,
            client_id: join.caller.short_client_id().into(),
            client_host: join.caller.host.into(),
            topics: sorted_names(subscription.topics),
            pattern: None,
            rebalance_timeout_ms: join.rebalance_timeout_ms,
            assignor: None,
            classic: Some(ClassicProfile {
                session_timeout_ms: join.session_timeout_ms,
                protocols: join.protocols,
            }),
        };
        if known.is_none_or(|member| member.id != id || member.profile != profile) {
            let known_id = known.map(|member| member.id.clone());
            self.enrol(env, &id, known_id, profile).map_err(|denial| denial.code)?;
        }
        // With a stale target the member would only be told to join again.
        self.update_target(env, true);
        self.reconcile(env, &id, Some(&embedded::resolve(&env.image, &subscription.owned)));
        let member = &self.members[&id];
        self.renew_session(env, member);
        self.start_rebalance_timer(env, member);
        let response = JoinGroupResponse::default()
            .with_member_id(text(&id))
            .with_generation_id(member.holding.epoch)
            .with_protocol_type(Some(CONSUMER_PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(text(&first_choice.name)));
        env.answer_join(join.ticket, response);
        Ok(())
    }

    fn current_classic_member(&self, who: Identity, generation: i32) -> Result<&Member, ErrorCode> {
        match self.find(who).map_err(|denial| denial.code)? {
            member if !member.is_classic() => Err(ErrorCode::UnknownMemberId),
            member if member.holding.epoch != generation => Err(ErrorCode::IllegalGeneration),
            member => Ok(member),
        }
    }

    pub fn classic_sync(
        &self,
        env: &mut Env,
        ticket: Ticket,
        request: &SyncGroupRequest,
    ) -> Result<(), ErrorCode> {
        let who = Identity::new(&request.member_id, &request.group_instance_id);
        let member = self.current_classic_member(who, request.generation_id)?;
        let protocol = member.classic_protocols().first().ok_or(ErrorCode::InconsistentGroupProtocol)?;
        if request.protocol_type.as_deref().is_some_and(|named| named != CONSUMER_PROTOCOL_TYPE)
            || request.protocol_name.as_deref().is_some_and(|named| *named != *protocol.name)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // A member learns from this answer what to revoke, so that one is sent even if it is outdated.
        if member.holding.epoch != self.target_epoch.epoch && member.holding.progress != Progress::Revoking {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.renew_session(env, member);
        env.cancel_timer(&self.id, TimerKind::Rebalance(member.id.clone()));
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(CONSUMER_PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(text(&protocol.name)))
            .with_assignment(Assignment::encode(
                &env.image,
                &protocol.metadata,
                member.holding.assigned.keys(),
            ));
        env.answer_sync(ticket, response);
        Ok(())
    }

    pub fn classic_heartbeat(&self, env: &mut Env, who: Identity, generation: i32) -> Result<(), ErrorCode> {
        let member = self.current_classic_member(who, generation)?;
        self.renew_session(env, member);
        let must_join = member.holding.epoch != self.epoch.epoch
            || match member.holding.progress {
                Progress::Settled => false,
                Progress::Revoking => true,
                Progress::Waiting => {
                    !member.target.iter().any(|wanted| self.is_owned_by_other(wanted, member))
                }
            };
        if !must_join {
            return Ok(());
        }
        if !env.has_timer(&self.id, TimerKind::Rebalance(member.id.clone())) {
            self.start_rebalance_timer(env, member);
        }
        Err(ErrorCode::RebalanceInProgress)
    }

    /// Also how an administrator removes members of either protocol.
    pub fn classic_leave(&mut self, env: &mut Env, leavers: &[Identity]) -> Vec<Result<(), ErrorCode>> {
        let results = leavers.iter().map(|who| {
            let id = self.find(who.or_holder(&self.instances)).map_err(|denial| denial.code)?.id.clone();
            self.erase_member(env, &id);
            Ok(())
        });
        let results: Vec<_> = results.collect();
        if results.iter().any(Result::is_ok) {
            self.update_epoch(env, true);
        }
        results
    }
}
