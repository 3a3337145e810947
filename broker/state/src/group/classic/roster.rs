//! The members of a classic group, with the running totals that spare a request from visiting them all.

use bytes::Bytes;
use foldhash::HashMap;
use kafka_protocol::protocol::StrBytes;
use millrace_wire::ErrorCode;

use crate::group::config::{ITEM_OVERHEAD_BYTES, MEMBER_OVERHEAD_BYTES};
use crate::group::env::Env;
use crate::group::records::{MemberSnapshot, Protocol};
use crate::group::{Map, Name, Ticket};

/// Who a request says that it is from.
#[derive(Clone, Copy)]
pub(in crate::group) struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
}

impl<'a> Identity<'a> {
    pub fn new(member_id: &'a str, instance_id: &'a Option<StrBytes>) -> Self {
        Self { member_id, instance_id: instance_id.as_deref() }
    }

    /// Checks that a static member has not been replaced.
    pub fn check_instance(self, instances: &HashMap<Name, Name>) -> Result<(), ErrorCode> {
        match self.instance_id.map(|instance_id| instances.get(instance_id)) {
            Some(None) => Err(ErrorCode::UnknownMemberId),
            Some(Some(holder)) if **holder != *self.member_id => Err(ErrorCode::FencedInstanceId),
            _ => Ok(()),
        }
    }

    /// An administrator removes a static member by its instance id alone.
    pub fn or_holder(self, instances: &'a HashMap<Name, Name>) -> Self {
        match self.instance_id.and_then(|instance_id| instances.get(instance_id)) {
            Some(holder) if self.member_id.is_empty() => Self { member_id: holder, ..self },
            _ => self,
        }
    }
}

/// How many classic members offer each protocol.
#[derive(Default)]
pub(in crate::group) struct Support {
    members: usize,
    counts: HashMap<Name, usize>,
}

impl Support {
    pub fn add(&mut self, protocols: &[Protocol]) {
        self.members += 1;
        for protocol in protocols {
            *self.counts.entry(protocol.name.clone()).or_default() += 1;
        }
    }

    pub fn remove(&mut self, protocols: &[Protocol]) {
        self.members -= 1;
        for protocol in protocols {
            match self.counts.get_mut(&protocol.name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.counts.remove(&protocol.name)),
            }
        }
    }

    pub fn members(&self) -> usize {
        self.members
    }

    /// The first of `protocols` that every member offers.
    pub fn first_common<'a>(&self, protocols: &'a [Protocol]) -> Option<&'a Protocol> {
        protocols
            .iter()
            .find(|protocol| self.counts.get(&protocol.name).copied().unwrap_or(0) == self.members)
    }

    /// Each member votes for the first common protocol of its list. A tie goes to the earlier member's.
    pub fn elect<'a>(&self, offers: impl Iterator<Item = &'a [Protocol]>) -> Option<Name> {
        let mut votes = Map::<usize>::default();
        for choice in offers.filter_map(|protocols| self.first_common(protocols)) {
            *votes.entry(choice.name.clone()).or_default() += 1;
        }
        votes.into_iter().rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name)
    }
}

impl Protocol {
    pub(in crate::group) fn size_bytes(&self) -> usize {
        ITEM_OVERHEAD_BYTES + self.name.len() + self.metadata.len()
    }
}

#[derive(Default)]
pub(super) struct Member {
    pub id: Name,
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub parked_join: Option<Ticket>,
    pub parked_sync: Option<Ticket>,
    /// It has not been part of a generation yet.
    pub is_new: bool,
    pub owes_sync: bool,
}

impl Member {
    pub fn from_snapshot(stored: MemberSnapshot, protocol: &Name) -> Self {
        Self {
            id: stored.id,
            instance_id: stored.instance_id,
            client_id: stored.client_id,
            client_host: stored.client_host,
            session_timeout_ms: stored.session_timeout_ms,
            rebalance_timeout_ms: stored.rebalance_timeout_ms,
            protocols: vec![Protocol { name: protocol.clone(), metadata: stored.subscription }],
            assignment: stored.assignment,
            ..Self::default()
        }
    }

    pub fn snapshot(&self, protocol: Option<&str>) -> MemberSnapshot {
        MemberSnapshot {
            id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            session_timeout_ms: self.session_timeout_ms,
            subscription: self.metadata(protocol),
            assignment: self.assignment.clone(),
        }
    }

    /// For the group's protocol, or for the member's first choice while the group is yet to agree with it.
    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let offer = self.protocols.iter().find(|offer| Some(&*offer.name) == protocol);
        offer.or(self.protocols.first()).map(|offer| offer.metadata.clone()).unwrap_or_default()
    }

    pub fn is_parked(&self) -> bool {
        self.parked_join.is_some() || self.parked_sync.is_some()
    }

    /// For a member that is being dropped.
    pub fn refuse_parked(&self, env: &mut Env, code: ErrorCode) {
        if let Some(ticket) = self.parked_join {
            env.refuse_join(ticket, &self.id, code);
        }
        if let Some(ticket) = self.parked_sync {
            env.refuse_sync(ticket, code);
        }
    }

    pub fn size_bytes(&self) -> usize {
        let names = [&self.id, &self.client_id, &self.client_host].into_iter().chain(&self.instance_id);
        MEMBER_OVERHEAD_BYTES
            + names.map(|name| name.len()).sum::<usize>()
            + self.protocols.iter().map(Protocol::size_bytes).sum::<usize>()
            + self.assignment.len()
    }
}

#[derive(Default)]
struct Totals {
    support: Support,
    joined: usize,
    size_bytes: usize,
}

impl Totals {
    fn add(&mut self, member: &Member) {
        self.support.add(&member.protocols);
        self.joined += usize::from(member.parked_join.is_some());
        self.size_bytes += member.size_bytes();
    }

    fn remove(&mut self, member: &Member) {
        self.support.remove(&member.protocols);
        self.joined -= usize::from(member.parked_join.is_some());
        self.size_bytes -= member.size_bytes();
    }

    fn around<T>(&mut self, member: &mut Member, change: impl FnOnce(&mut Member) -> T) -> T {
        self.remove(member);
        let result = change(member);
        self.add(member);
        result
    }
}

#[derive(Default)]
pub(super) struct Roster {
    members: Map<Member>,
    /// Member ids by instance id.
    instances: HashMap<Name, Name>,
    totals: Totals,
}

impl Roster {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// How many members wait for the answer to a join.
    pub fn joined(&self) -> usize {
        self.totals.joined
    }

    pub fn size_bytes(&self) -> usize {
        self.totals.size_bytes
    }

    pub fn support(&self) -> &Support {
        &self.totals.support
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn ids_where(&self, chosen: impl Fn(&Member) -> bool) -> Vec<Name> {
        self.iter().filter(|member| chosen(member)).map(|member| member.id.clone()).collect()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn holder_of(&self, instance_id: Option<&str>) -> Option<&Member> {
        self.get(self.instances.get(instance_id?)?)
    }

    pub fn find(&self, who: Identity) -> Result<&Member, ErrorCode> {
        who.check_instance(&self.instances)?;
        self.get(who.member_id).ok_or(ErrorCode::UnknownMemberId)
    }

    pub fn find_leaver(&self, who: Identity) -> Result<&Member, ErrorCode> {
        self.find(who.or_holder(&self.instances))
    }

    pub fn insert(&mut self, member: Member) {
        self.remove(&member.id);
        self.totals.add(&member);
        if let Some(instance_id) = &member.instance_id {
            self.instances.insert(instance_id.clone(), member.id.clone());
        }
        self.members.insert(member.id.clone(), member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.members.swap_remove(id)?;
        self.totals.remove(&member);
        if let Some(instance_id) = &member.instance_id {
            self.instances.remove(instance_id);
        }
        Some(member)
    }

    /// `change` leaves the member's ids as they are.
    pub fn update<T>(&mut self, id: &str, change: impl FnOnce(&mut Member) -> T) -> Option<T> {
        Some(self.totals.around(self.members.get_mut(id)?, change))
    }

    pub fn update_all(&mut self, mut change: impl FnMut(&mut Member)) {
        self.members.values_mut().for_each(|member| self.totals.around(member, &mut change));
    }
}
