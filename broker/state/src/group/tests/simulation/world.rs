//! Members and a server, joined by a network that delays and loses messages, and the checks on them.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::member::{Kind, Member};
use super::server::{Request, Response, Server};
use super::{Flaw, Violation};
use crate::group::tests::requests::{REBALANCE_MS, SESSION_MS, state_of};
use crate::group::tests::{Slot, Slots};

const TICK_MS: i64 = 100;
const MAX_MEMBERS: usize = 7;
const SETTLING_MS: i64 = 6 * REBALANCE_MS as i64;

enum Message {
    Request(Request),
    Response(Response),
}

pub struct World {
    rng: Rng,
    now_ms: i64,
    server: Server,
    members: Vec<Member>,
    /// Messages by their time of arrival, each with the member that it is from or for.
    network: BTreeMap<i64, Vec<(usize, Message)>>,
    is_stormy: bool,
    kinds: &'static [Kind],
    flaw: Option<Flaw>,
}

impl World {
    pub fn new(seed: u64, kinds: &'static [Kind], sizes: Vec<i32>, flaw: Option<Flaw>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let server = Server::new(sizes, flaw, &mut rng);
        Self {
            rng,
            now_ms: 0,
            server,
            members: Vec::new(),
            network: BTreeMap::new(),
            is_stormy: false,
            kinds,
            flaw,
        }
    }

    pub fn add_member(&mut self, instance: Option<String>, topics: Vec<u8>) -> &mut Member {
        let kind = *self.rng.choice(self.kinds).unwrap();
        let mut member = Member::new(kind, self.members.len(), instance.map(Into::into), topics);
        member.flaw = self.flaw;
        self.members.push_mut(member)
    }

    fn living(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(|(_, member)| !member.is_gone)
    }

    fn send(&mut self, member: usize, message: Message) {
        let is_lost = self.is_stormy && self.rng.u8(..40) == 0;
        let ticks = if self.is_stormy && self.rng.u8(..30) == 0 { self.rng.i64(1..30) } else { 1 };
        let message = if is_lost { Message::Response(Response::Lost) } else { message };
        self.network.entry(self.now_ms + ticks * TICK_MS).or_default().push((member, message));
    }

    fn tick(&mut self) -> Result<(), Violation> {
        self.now_ms += TICK_MS;
        self.server.pass(TICK_MS);
        let mut arrivals = self.network.remove(&self.now_ms).unwrap_or_default();
        self.rng.shuffle(&mut arrivals);
        for (member, message) in arrivals {
            match message {
                Message::Request(request) => self.server.handle(member, request),
                Message::Response(response) => self.members[member].hear(response, &self.server.sizes),
            }
        }
        let commits = !self.is_stormy || self.rng.bool();
        for (member, response) in self.server.write(commits)? {
            self.send(member, Message::Response(response));
        }
        for index in 0..self.members.len() {
            if let Some(request) = self.members[index].act(self.now_ms, &self.server.sizes, &mut self.rng) {
                self.send(index, Message::Request(request));
            }
        }
        self.owners().map(drop)
    }

    fn owners(&self) -> Result<BTreeMap<Slot, usize>, Violation> {
        let mut owners = BTreeMap::new();
        for (index, member) in self.living().filter(|(_, member)| member.is_reading(self.now_ms)) {
            // A deleted topic has nothing to read.
            for &slot in member.owned.iter().filter(|(topic, _)| self.server.sizes[*topic as usize] > 0) {
                if let Some(other) = owners.insert(slot, index) {
                    let members = format!("at {} ms: {:?} and {member:?}", self.now_ms, self.members[other]);
                    return Err(Violation::TwoOwners(slot, members));
                }
            }
        }
        Ok(owners)
    }

    fn some_topics(&mut self) -> Vec<u8> {
        let all = 0..self.server.sizes.len() as u8;
        if self.rng.bool() {
            all.collect()
        } else {
            all.filter(|&topic| topic == 0 || self.rng.bool()).collect()
        }
    }

    fn disturb(&mut self) -> Result<(), Violation> {
        let living: Vec<usize> = self.living().map(|(index, _)| index).collect();
        let until_ms = self.now_ms + self.rng.i64(0..2 * i64::from(REBALANCE_MS));
        match (self.rng.u8(..14), self.rng.choice(&living).copied()) {
            (0..=3, _) if living.len() < MAX_MEMBERS => {
                let instance = (self.rng.u8(..3) == 0).then(|| format!("instance-{}", self.members.len()));
                let (topics, by_pattern) = (self.some_topics(), self.rng.u8(..4) == 0);
                let assignor = *self.rng.choice(&[None, None, Some("range"), Some("uniform")]).unwrap();
                let member = self.add_member(instance, topics);
                (member.by_pattern, member.assignor) = (by_pattern, assignor);
            }
            (choice @ 4..=6, Some(index)) => self.end_member(index, choice != 4),
            (7, Some(index)) => self.members[index].frozen_until_ms = until_ms,
            (8, Some(index)) => self.members[index].busy_until_ms = until_ms,
            // The classic protocol does not notice a static member that restarts with other topics.
            (9, Some(index)) if self.members[index].seat.instance.is_none() => {
                let topics = self.some_topics();
                self.members[index].resubscribe(topics);
            }
            (10, _) => self.change_topic(),
            (11 | 12, _) => self.reload()?,
            _ => {}
        }
        Ok(())
    }

    /// A static member mostly starts again, perhaps with another protocol.
    fn end_member(&mut self, index: usize, is_orderly: bool) {
        let member = &mut self.members[index];
        member.is_gone = true;
        let (instance, topics) = (member.seat.instance.as_deref().map(String::from), member.topics.clone());
        if let Some(request) = member.farewell().filter(|_| is_orderly) {
            self.send(index, Message::Request(request));
        }
        if instance.is_some() && self.rng.u8(..4) > 0 {
            // Not before its predecessor's last request has arrived, which would fence it.
            let last_arrival_ms =
                self.network.iter().filter(|(_, all)| all.iter().any(|each| each.0 == index));
            let start_ms = last_arrival_ms.map(|(&time_ms, _)| time_ms).max().unwrap_or(0);
            self.add_member(instance, topics).frozen_until_ms = start_ms;
        }
    }

    /// The last topic is created, the one before it is deleted, and the others grow.
    fn change_topic(&mut self) {
        let topic = self.rng.usize(..self.server.sizes.len());
        let is_doomed = topic == self.server.sizes.len() - 2;
        self.server.resize(topic, if is_doomed { 0 } else { self.server.sizes[topic] + self.rng.i32(1..3) });
    }

    pub fn reload(&mut self) -> Result<(), Violation> {
        for member in self.server.crash(&mut self.rng)? {
            self.send(member, Message::Response(Response::Lost));
        }
        Ok(())
    }

    pub fn storm(&mut self, duration_ms: i64) -> Result<(), Violation> {
        self.is_stormy = true;
        let calm_ticks = self.rng.u8(2..25);
        for _ in 0..duration_ms / TICK_MS {
            if self.rng.u8(..calm_ticks) == 0 {
                self.disturb()?;
            }
            self.tick()?;
        }
        self.is_stormy = false;
        self.members.iter_mut().for_each(|member| member.busy_until_ms = 0);
        Ok(())
    }

    /// Whether the group is stable, and each subscribed partition has an owner that subscribes to it.
    fn is_settled(&self) -> Result<bool, Violation> {
        let size = self.living().count();
        if self.server.has_parked() || !self.living().all(|(_, member)| member.is_at_rest()) {
            return Ok(false);
        }
        let (state, members) = state_of(&self.server.coordinator);
        let owners = self.owners()?;
        let is_wanted = |topic: &u8| self.living().any(|(_, member)| member.topics.contains(topic));
        let wanted = (0..).zip(&self.server.sizes).filter(|(topic, _)| is_wanted(topic));
        let wanted: Slots =
            wanted.flat_map(|(topic, &size)| (0..size).map(move |index| (topic, index))).collect();
        Ok(members == size
            && (state == "Stable" || size == 0)
            && owners.keys().eq(&wanted)
            && owners.iter().all(|((topic, _), &owner)| self.members[owner].topics.contains(topic)))
    }

    /// Waits until the group is settled, and no member has changed for longer than a session.
    pub fn settle(&mut self) -> Result<(), Violation> {
        let (mut last, mut since_ms) = (None, self.now_ms);
        for _ in 0..SETTLING_MS / 1000 {
            (0..1000 / TICK_MS).try_for_each(|_| self.tick())?;
            let seats = self.is_settled()?.then(|| self.seats());
            if seats.is_none() || seats != last {
                (last, since_ms) = (seats, self.now_ms);
            } else if self.now_ms - since_ms > SESSION_MS.into() {
                return Ok(());
            }
        }
        let members: Vec<_> = self.living().take(MAX_MEMBERS).collect();
        let (state, sizes) = (state_of(&self.server.coordinator), &self.server.sizes);
        Err(Violation::Unsettled(format!("{state:?}, topics {sizes:?}, {members:?}")))
    }

    /// Each living member's epoch and partitions.
    pub fn seats(&self) -> Vec<(i32, Slots)> {
        self.living().map(|(_, member)| (member.seat.epoch, member.owned.clone())).collect()
    }
}
