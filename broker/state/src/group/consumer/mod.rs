//! The `consumer` protocol (KIP-848): the coordinator computes a target assignment, and each member's heartbeats
//! bring that member closer to it, with no pause for the others.
//!
//! A change of members, subscriptions or topics raises the group epoch. The target follows, and a member takes
//! on the target's epoch once it has given up what the target takes from it. A partition is handed to its next
//! owner only after that.

mod classic_members;
mod describe;
mod heartbeat;
mod migration;
mod reconcile;
mod screening;
mod subscriptions;

use foldhash::HashMap;
use kafka_protocol::messages::ConsumerGroupHeartbeatResponse;
use millrace_wire::{ErrorCode, TopicPartition};

pub(super) use self::heartbeat::validate as validate_heartbeat;
pub(super) use self::migration::upgrade;
pub use self::screening::Screen;
use self::subscriptions::Subscriptions;
use super::classic::Support;
use super::config::{ITEM_OVERHEAD_BYTES, MEMBER_OVERHEAD_BYTES};
use super::env::Env;
use super::records::{
    ConsumerEntry, Entry, GroupEpoch, Holding, Partitions, Profile, Progress, Protocol, TargetEpoch,
};
use super::timers::TimerKind;
use super::{Map, Name, TopicChanges};

/// A member's first heartbeat has epoch 0, so every group starts above that.
const FIRST_EPOCH: i32 = 1;

/// A refused heartbeat.
pub(super) struct Denial {
    pub code: ErrorCode,
    pub message: String,
}

impl Denial {
    fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn no_room() -> Self {
        let message = "The groups of this coordinator have reached their memory limit. Delete unused groups.";
        Self::new(ErrorCode::GroupMaxSizeReached, message)
    }

    pub fn into_response(mut self) -> ConsumerGroupHeartbeatResponse {
        // Messages quote the request, and clients refuse a string of more than 32 KiB.
        self.message.truncate(self.message.floor_char_boundary(4096));
        ConsumerGroupHeartbeatResponse::default()
            .with_error_code(self.code.code())
            .with_error_message(Some(self.message.into()))
    }
}

#[derive(Clone, Default)]
struct Member {
    id: Name,
    profile: Profile,
    target: Partitions,
    holding: Holding,
}

impl Member {
    fn owned(&self) -> impl Iterator<Item = &TopicPartition> {
        self.holding.assigned.keys().chain(self.holding.revoking.keys())
    }

    fn is_classic(&self) -> bool {
        self.profile.classic.is_some()
    }

    fn classic_protocols(&self) -> &[Protocol] {
        self.profile.classic.as_ref().map_or(&[], |classic| &classic.protocols)
    }

    /// The error for a request with another epoch than the member's.
    fn stale_code(&self) -> ErrorCode {
        if self.is_classic() { ErrorCode::IllegalGeneration } else { ErrorCode::StaleMemberEpoch }
    }
}

impl Profile {
    fn size_bytes(&self) -> usize {
        let names = [&self.instance_id, &self.rack_id, &self.pattern].into_iter().flatten();
        let names = names.chain([&self.client_id, &self.client_host]).chain(&self.topics);
        let protocols = self.classic.iter().flat_map(|classic| &classic.protocols);
        names.map(|name| ITEM_OVERHEAD_BYTES + name.len()).chain(protocols.map(Protocol::size_bytes)).sum()
    }
}

pub(super) struct ConsumerGroup {
    id: Name,
    epoch: GroupEpoch,
    target_epoch: TargetEpoch,
    members: Map<Member>,
    /// By member: the matches of its pattern that it may not describe.
    hidden: HashMap<Name, Vec<Name>>,
    // All that follows is derived from the members.
    /// Member ids by instance id.
    instances: HashMap<Name, Name>,
    owners: HashMap<TopicPartition, Name>,
    subscriptions: Subscriptions,
    classic_support: Support,
    members_bytes: usize,
}

impl ConsumerGroup {
    pub fn new(id: Name) -> Self {
        Self {
            id,
            epoch: GroupEpoch { epoch: FIRST_EPOCH, topics_hash: 0 },
            target_epoch: TargetEpoch { epoch: FIRST_EPOCH, time_ms: 0 },
            members: Map::default(),
            hidden: HashMap::default(),
            instances: HashMap::default(),
            owners: HashMap::default(),
            subscriptions: Subscriptions::default(),
            classic_support: Support::default(),
            members_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn size_bytes(&self) -> usize {
        // A partition is listed in a target, in a holding and among the owners.
        let owners_bytes = self.owners.len() * 2 * ITEM_OVERHEAD_BYTES;
        self.members_bytes + owners_bytes + self.subscriptions.matches_bytes() + self.hidden_bytes()
    }

    /// A member has three records, each with both ids in its key.
    fn member_overhead_bytes(&self, member_id: &str) -> usize {
        MEMBER_OVERHEAD_BYTES + 3 * (self.id.len() + member_id.len())
    }

    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.subscriptions.contains(topic)
    }

    pub fn write(&mut self, env: &mut Env, entry: ConsumerEntry) {
        let entry = Entry::Consumer(entry);
        env.append(&self.id, &entry);
        if let Entry::Consumer(entry) = entry {
            self.apply(entry);
        }
    }

    /// A member's three records may come in any order: compaction keeps only the last of each.
    pub fn apply(&mut self, entry: ConsumerEntry) {
        match entry {
            ConsumerEntry::GroupEpoch(epoch) => self.epoch = epoch.unwrap_or(self.epoch),
            ConsumerEntry::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or(self.target_epoch),
            ConsumerEntry::Profile(id, None)
            | ConsumerEntry::Target(id, None)
            | ConsumerEntry::Holding(id, None)
                if !self.members.contains_key(&id) => {}
            ConsumerEntry::Profile(id, Some(profile)) => self.set_profile(&id, profile),
            ConsumerEntry::Profile(id, None) => {
                self.set_holding(&id, Holding::default());
                self.set_profile(&id, Profile::default());
                self.members.swap_remove(&id);
                self.hidden.remove(&id);
                self.members_bytes -= self.member_overhead_bytes(&id) + Profile::default().size_bytes();
            }
            ConsumerEntry::Target(id, target) => {
                let index = self.index_or_insert(&id);
                self.members[index].target = target.unwrap_or_default();
            }
            ConsumerEntry::Holding(id, holding) => self.set_holding(&id, holding.unwrap_or_default()),
        }
    }

    fn index_or_insert(&mut self, id: &Name) -> usize {
        self.members.get_index_of(id).unwrap_or_else(|| {
            self.members_bytes += self.member_overhead_bytes(id) + Profile::default().size_bytes();
            self.members.insert_full(id.clone(), Member { id: id.clone(), ..Member::default() }).0
        })
    }

    fn set_profile(&mut self, id: &Name, profile: Profile) {
        let index = self.index_or_insert(id);
        let old = std::mem::replace(&mut self.members[index].profile, profile);
        let new = &self.members[index].profile;
        self.members_bytes = self.members_bytes + new.size_bytes() - old.size_bytes();
        self.subscriptions.add(new);
        self.subscriptions.remove(&old);
        if let Some(instance_id) = old.instance_id.filter(|instance| self.instances.get(instance) == Some(id))
        {
            self.instances.remove(&instance_id);
        }
        if let Some(instance_id) = &new.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        new.classic.iter().for_each(|classic| self.classic_support.add(&classic.protocols));
        old.classic.iter().for_each(|classic| self.classic_support.remove(&classic.protocols));
    }

    fn set_holding(&mut self, id: &Name, holding: Holding) {
        let index = self.index_or_insert(id);
        let member = &mut self.members[index];
        for partition in member.owned() {
            if self.owners.get(partition) == Some(id) {
                self.owners.remove(partition);
            }
        }
        member.holding = holding;
        self.owners.extend(member.owned().map(|&partition| (partition, member.id.clone())));
    }

    pub fn resume(&mut self, env: &mut Env) {
        for member in self.members.values() {
            self.renew_session(env, member);
            if member.holding.progress == Progress::Revoking {
                self.start_rebalance_timer(env, member);
            }
        }
        self.update_epoch(env, false);
    }

    /// Stops the timers and deletes the records.
    pub fn dissolve(mut self, env: &mut Env) {
        while let Some(id) = self.members.last().map(|(id, _)| id.clone()) {
            self.erase_member(env, &id);
        }
        self.write(env, ConsumerEntry::TargetEpoch(None));
        self.write(env, ConsumerEntry::GroupEpoch(None));
    }

    pub fn topics_changed(&mut self, env: &mut Env, changes: &TopicChanges) {
        if self.subscriptions.note_changes(&env.image, changes) {
            self.update_epoch(env, false);
        }
    }

    /// Raises the group epoch if the members or the subscribed topics have changed.
    fn update_epoch(&mut self, env: &mut Env, members_changed: bool) {
        // A coordinator that loads the group knows of no hidden topics, so it must compute the target anew.
        let topics_hash =
            self.subscriptions.resolve_and_hash(&env.image) ^ i64::from(!self.hidden.is_empty());
        if members_changed || topics_hash != self.epoch.topics_hash {
            let epoch = self.epoch.epoch.checked_add(1).unwrap_or(FIRST_EPOCH);
            self.write(env, ConsumerEntry::GroupEpoch(Some(GroupEpoch { epoch, topics_hash })));
            if self.is_empty() {
                // With no time, so that the next member need not wait out the assignment interval.
                self.write(env, ConsumerEntry::TargetEpoch(Some(TargetEpoch { epoch, time_ms: 0 })));
            }
        }
    }

    fn renew_session(&self, env: &mut Env, member: &Member) {
        let classic_timeout_ms = member.profile.classic.as_ref().map(|classic| classic.session_timeout_ms);
        let timeout_ms = classic_timeout_ms.unwrap_or(env.config.consumer_session_timeout_ms);
        env.set_timer(&self.id, TimerKind::Session(member.id.clone()), timeout_ms);
    }

    fn start_rebalance_timer(&self, env: &mut Env, member: &Member) {
        env.set_timer(&self.id, TimerKind::Rebalance(member.id.clone()), member.profile.rebalance_timeout_ms);
    }

    fn erase_member(&mut self, env: &mut Env, id: &Name) {
        env.cancel_timer(&self.id, TimerKind::Session(id.clone()));
        env.cancel_timer(&self.id, TimerKind::Rebalance(id.clone()));
        self.write(env, ConsumerEntry::Holding(id.clone(), None));
        self.write(env, ConsumerEntry::Target(id.clone(), None));
        self.write(env, ConsumerEntry::Profile(id.clone(), None));
    }

    fn remove_member(&mut self, env: &mut Env, id: &Name) {
        self.erase_member(env, id);
        self.update_epoch(env, true);
    }

    pub fn time_out(&mut self, env: &mut Env, timer: TimerKind) {
        if let TimerKind::Session(id) | TimerKind::Rebalance(id) = timer {
            self.remove_member(env, &id);
        }
    }

    /// An older epoch will do for partitions that the member has owned ever since (KIP-1251).
    pub fn authorize_commit(
        &self,
        member_id: &str,
        epoch: i32,
        knows_epochs: bool,
        mut partitions: impl Iterator<Item = TopicPartition>,
    ) -> Result<(), ErrorCode> {
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self.members.get(member_id).ok_or(ErrorCode::UnknownMemberId)?;
        if !member.is_classic() && !knows_epochs {
            return Err(ErrorCode::UnsupportedVersion);
        }
        let Holding { epoch: current_epoch, assigned, revoking, .. } = &member.holding;
        let owned_then = |partition| {
            assigned.get(&partition).or(revoking.get(&partition)).is_some_and(|&since| since <= epoch)
        };
        let is_valid = epoch == *current_epoch || (epoch < *current_epoch && partitions.all(owned_then));
        if is_valid { Ok(()) } else { Err(member.stale_code()) }
    }

    pub fn authorize_fetch(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = member_id.and_then(|id| self.members.get(id)).ok_or(ErrorCode::UnknownMemberId)?;
        if epoch == member.holding.epoch { Ok(()) } else { Err(member.stale_code()) }
    }
}
