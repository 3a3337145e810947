//! The thread that joins the group and keeps the member alive.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest};
use kafka_protocol::protocol::Request;
use millrace_wire::ErrorCode;

use super::assignor::{Assignor, PartitionCounts};
use super::protocol::{Interest, decode_assignment, encode_assignment};
use super::shared::{Assignment, Phase, Shared};
use super::{Coordinator, Generation, Subscription};
use crate::{ClientError, Cluster, Connection, text};

const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
/// Failures shorter than this are a coordinator's normal moves, and not worth a notice.
const QUIET_OUTAGE: Duration = Duration::from_secs(3);
/// How soon to look again for a subscribed topic that does not exist yet.
const MISSING_TOPIC_RECHECK: Duration = Duration::from_millis(200);
const MIN_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Membership {
    shared: Arc<Shared>,
    cluster: Cluster,
    coordinator: Coordinator,
    subscription: Subscription,
    create_topics: bool,
    request_timeout: Duration,
    interest: Interest,
    /// What the assignment was computed from: the group's topics, and their sizes. Only the leader has it.
    basis: Option<(BTreeSet<String>, PartitionCounts)>,
    topic_is_missing: bool,
}

impl Membership {
    pub fn new(
        shared: Arc<Shared>,
        cluster: Cluster,
        subscription: Subscription,
        create_topics: bool,
        request_timeout: Duration,
    ) -> Self {
        Self {
            coordinator: Coordinator::of(&shared.config.group_id),
            shared,
            cluster,
            subscription,
            create_topics,
            request_timeout,
            interest: Interest { generation: -1, ..Interest::default() },
            basis: None,
            topic_is_missing: false,
        }
    }

    pub fn run(mut self) {
        if let Err(error) = self.take_part() {
            self.shared.update(|state| state.failure = Some(error));
        }
        // A join that was under way at the close may have made a new member.
        self.shared.leave();
    }

    fn take_part(&mut self) -> Result<(), ClientError> {
        while let Some(assignment) = self.join()? {
            let generation = assignment.generation.clone();
            let previous = std::mem::replace(&mut self.interest.owned, assignment.partitions.clone());
            self.interest.generation = generation.id;
            // A cooperative leader withholds what it took from us until we come back without it.
            let owes_a_round = assignment.cooperative && !previous.is_subset(&assignment.partitions);
            if !owes_a_round {
                self.shared.update(|state| state.phase = Phase::Reading(Arc::new(assignment)));
                self.stay(&generation)?;
            }
        }
        Ok(())
    }

    /// Tries until it has an assignment. `None` once the consumer is closed.
    fn join(&mut self) -> Result<Option<Assignment>, ClientError> {
        let mut backoff = FIRST_BACKOFF;
        let mut complain_at = Some(Instant::now() + QUIET_OUTAGE);
        while !self.shared.state().closed {
            let error = match self.join_once() {
                Ok(assignment) => return Ok(Some(assignment)),
                Err(error) => error,
            };
            match error.code() {
                Some(ErrorCode::MemberIdRequired) => continue,
                Some(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration) => {}
                Some(ErrorCode::UnknownMemberId) => self.forget_membership(),
                _ if !error.is_retriable() => return Err(Self::explain(error)),
                _ if complain_at.take_if(|at| Instant::now() > *at).is_some() => {
                    self.shared.notice(format!("still trying to join the group: {error}"));
                }
                _ => {}
            }
            self.shared.wait(backoff, |_| false);
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
        Ok(None)
    }

    fn join_once(&mut self) -> Result<Assignment, ClientError> {
        self.interest.topics = self.subscribed_topics()?;
        let address = self.coordinator.find(&mut self.cluster)?.address();
        self.shared.state().coordinator_address = address;
        let shared = self.shared.clone();
        let config = &shared.config;
        let context = || format!("joining group {:?}", config.group_id);

        let protocols = config.assignors.iter().map(|&assignor| {
            let metadata = self.interest.encode(assignor == Assignor::CooperativeSticky);
            JoinGroupRequestProtocol::default().with_name(text(assignor.name())).with_metadata(metadata)
        });
        let request = JoinGroupRequest::default()
            .with_group_id(self.coordinator.group_id())
            .with_session_timeout_ms(config.session_timeout.as_millis() as i32)
            .with_rebalance_timeout_ms(config.max_poll_interval.as_millis() as i32)
            .with_member_id(text(&shared.state().member_id))
            .with_group_instance_id(config.instance_id.as_deref().map(text))
            .with_protocol_type(text("consumer"))
            .with_protocols(protocols.collect());
        let joined = self.call_parked(&request, 5..=9, |joined| {
            if [0, ErrorCode::MemberIdRequired.code()].contains(&joined.error_code) {
                shared.state().member_id = joined.member_id.to_string();
            }
            ClientError::check(joined.error_code, context)
        })?;

        let name = joined.protocol_name.as_deref().unwrap_or_default();
        let assignor = Assignor::parse(name).ok_or_else(|| {
            ClientError::Other(format!("{}: it chose the unknown assignor {name:?}", context()))
        })?;
        self.basis = None;
        let shares =
            if joined.leader == joined.member_id { self.lead(assignor, &joined)? } else { Vec::new() };
        let request = SyncGroupRequest::default()
            .with_group_id(self.coordinator.group_id())
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id.clone())
            .with_group_instance_id(config.instance_id.as_deref().map(text))
            .with_assignments(shares);
        let synced =
            self.call_parked(&request, 3..=4, |synced| ClientError::check(synced.error_code, context))?;

        let partitions = decode_assignment(&synced.assignment).ok_or_else(|| {
            ClientError::Corrupt(format!("{}: its leader sent a malformed assignment", context()))
        })?;
        let generation = Generation {
            id: joined.generation_id,
            member_id: joined.member_id.to_string(),
            instance_id: config.instance_id.clone(),
        };
        Ok(Assignment { generation, partitions, cooperative: assignor == Assignor::CooperativeSticky })
    }

    /// For requests that the coordinator answers only when the other members have caught up.
    fn call_parked<R: Request>(
        &mut self,
        request: &R,
        versions: RangeInclusive<i16>,
        check: impl FnOnce(&R::Response) -> Result<(), ClientError>,
    ) -> Result<R::Response, ClientError> {
        let (usual, rebalance) = (self.request_timeout, self.shared.config.max_poll_interval);
        self.coordinator.call(&mut self.cluster, |connection: &mut Connection| {
            connection.set_timeout(usual + rebalance)?;
            let response = connection.request(request, versions)?;
            connection.set_timeout(usual)?;
            check(&response).map(|()| response)
        })
    }

    fn lead(
        &mut self,
        assignor: Assignor,
        joined: &JoinGroupResponse,
    ) -> Result<Vec<SyncGroupRequestAssignment>, ClientError> {
        // Static members sort first and by their lasting ids, as in Java, so that restarts move nothing.
        let mut members: Vec<_> = joined.members.iter().collect();
        members.sort_by_key(|member| {
            (
                member.group_instance_id.is_none(),
                member.group_instance_id.as_deref(),
                member.member_id.as_str(),
            )
        });
        let interests: Vec<_> =
            members.iter().map(|member| Interest::decode(&member.metadata).unwrap_or_default()).collect();
        let topics = interests.iter().flat_map(|interest| interest.topics.iter().cloned()).collect();
        let counts = self.count_partitions(&topics, false)?;
        let shares = assignor.assign(&interests, &counts);
        self.basis = Some((topics, counts));
        if joined.skip_assignment {
            return Ok(Vec::new());
        }
        let shares = members.iter().zip(&shares).map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(encode_assignment(share))
        });
        Ok(shares.collect())
    }

    /// Heartbeats until the reader has given its partitions up, or the consumer is closed.
    fn stay(&mut self, generation: &Generation) -> Result<(), ClientError> {
        let shared = self.shared.clone();
        let config = &shared.config;
        let (mut beat_at, mut heard_at, mut checked_at) = (Instant::now(), Instant::now(), Instant::now());
        loop {
            let recheck = config.metadata_max_age;
            let recheck = if self.topic_is_missing { recheck.min(MISSING_TOPIC_RECHECK) } else { recheck };
            let pause = config.heartbeat_interval.saturating_sub(beat_at.elapsed()).min(recheck);
            shared.wait(pause.max(MIN_PAUSE), |state| matches!(state.phase, Phase::Joining));
            let (is_member, stalled) = {
                let state = shared.state();
                if state.closed || matches!(state.phase, Phase::Joining) {
                    return Ok(());
                }
                (!state.member_id.is_empty(), state.polled_at.elapsed() > config.max_poll_interval)
            };
            if !is_member {
                continue;
            }
            let mut must_rejoin = false;
            if stalled {
                shared.notice("left the group after reading nothing for max.poll.interval.ms".to_owned());
                shared.leave();
                self.forget_membership();
                must_rejoin = true;
            } else if beat_at.elapsed() >= config.heartbeat_interval {
                beat_at = Instant::now();
                match self.heartbeat(generation) {
                    Ok(()) => heard_at = beat_at,
                    Err(error) => match error.code() {
                        Some(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration) => {
                            must_rejoin = true
                        }
                        Some(ErrorCode::UnknownMemberId) => {
                            self.forget_membership();
                            must_rejoin = true;
                        }
                        // Past the session timeout the partitions may be someone else's.
                        _ if error.is_retriable() => {
                            must_rejoin = heard_at.elapsed() > config.session_timeout
                        }
                        _ => return Err(Self::explain(error)),
                    },
                }
            }
            if !must_rejoin && checked_at.elapsed() >= recheck {
                checked_at = Instant::now();
                must_rejoin =
                    self.topics_changed().or_else(|e| if e.is_retriable() { Ok(false) } else { Err(e) })?;
            }
            if must_rejoin {
                shared.update(|state| {
                    if matches!(state.phase, Phase::Reading(_)) {
                        state.phase = Phase::Revoking;
                    }
                });
            }
        }
    }

    fn heartbeat(&mut self, generation: &Generation) -> Result<(), ClientError> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.coordinator.group_id())
            .with_generation_id(generation.id)
            .with_member_id(text(&generation.member_id))
            .with_group_instance_id(generation.instance_id.as_deref().map(text));
        let shared = &self.shared;
        self.coordinator.call(&mut self.cluster, |connection| {
            connection.address().clone_into(&mut shared.state().coordinator_address);
            let response = connection.request(&request, 3..=4)?;
            ClientError::check(response.error_code, || {
                format!("staying in group {:?}", shared.config.group_id)
            })
        })
    }

    fn forget_membership(&mut self) {
        self.shared.state().member_id.clear();
        self.interest.owned.clear();
        self.interest.generation = -1;
    }

    fn topics_changed(&mut self) -> Result<bool, ClientError> {
        if self.subscribed_topics()? != self.interest.topics {
            return Ok(true);
        }
        let Some((topics, counts)) = self.basis.clone() else { return Ok(false) };
        Ok(self.count_partitions(&topics, false)? != counts)
    }

    fn subscribed_topics(&mut self) -> Result<BTreeSet<String>, ClientError> {
        match &self.subscription {
            Subscription::Topics(names) => {
                let names: BTreeSet<_> = names.iter().cloned().collect();
                let counts = self.count_partitions(&names, self.create_topics)?;
                self.topic_is_missing = counts.len() < names.len();
                Ok(names)
            }
            Subscription::Pattern(pattern) => {
                let hide_internal = self.shared.config.exclude_internal_topics;
                let topics = self.cluster.topics()?.into_iter();
                let topics = topics.filter(|topic| !(topic.is_internal && hide_internal));
                Ok(topics.map(|topic| topic.name.to_string()).filter(|name| pattern.is_match(name)).collect())
            }
        }
    }

    fn count_partitions(
        &mut self,
        topics: &BTreeSet<String>,
        create: bool,
    ) -> Result<PartitionCounts, ClientError> {
        let names: Vec<_> = topics.iter().map(String::as_str).collect();
        let response = self.cluster.metadata(Some(&names), create)?;
        let existing = response.topics.iter().filter(|topic| !topic.partitions.is_empty());
        Ok(existing
            .filter_map(|topic| Some((topic.name.as_ref()?.to_string(), topic.partitions.len() as i32)))
            .collect())
    }

    fn explain(error: ClientError) -> ClientError {
        let cure = match error.code() {
            Some(ErrorCode::InconsistentGroupProtocol) => {
                "Its members share no assignor with this one: see `millrace groups --describe --state`, and set \
                 partition.assignment.strategy"
            }
            Some(ErrorCode::InvalidSessionTimeout) => {
                "Keep session.timeout.ms between the broker's group.min.session.timeout.ms and \
                 group.max.session.timeout.ms"
            }
            Some(ErrorCode::FencedInstanceId) => {
                "Another consumer has joined with the same group.instance.id"
            }
            _ => return error,
        };
        ClientError::Other(format!("{error}. {cure}"))
    }
}
