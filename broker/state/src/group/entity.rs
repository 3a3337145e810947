//! A group: its offsets, and its members under one of the two protocols.

use super::classic::ClassicGroup;
use super::config::GROUP_OVERHEAD_BYTES;
use super::consumer::ConsumerGroup;
use super::env::Env;
use super::offsets::Offsets;
use super::records::{ConsumerEntry, Entry};
use super::timers::TimerKind;
use super::{Name, TopicChanges};

pub(super) struct Group {
    pub id: Name,
    pub offsets: Offsets,
    pub membership: Membership,
}

pub(super) enum Membership {
    /// Also a group that only stores offsets.
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

/// Tells whether members may be reading a topic. If they may, its offsets stay.
pub(super) type InUse<'a> = Box<dyn Fn(&str) -> bool + 'a>;

impl Membership {
    pub fn topics_in_use(&self) -> InUse<'_> {
        match self {
            Self::Classic(classic) => classic.topics_in_use(),
            Self::Consumer(consumer) => Box::new(|topic| consumer.subscribes_to(topic)),
        }
    }
}

impl Group {
    pub fn new(id: Name) -> Self {
        let membership = Membership::Classic(ClassicGroup::new(id.clone()));
        Self { offsets: Offsets::new(id.clone()), membership, id }
    }

    pub fn size_bytes(&self) -> usize {
        let members_bytes = match &self.membership {
            Membership::Classic(classic) => classic.size_bytes(),
            Membership::Consumer(consumer) => consumer.size_bytes(),
        };
        GROUP_OVERHEAD_BYTES + self.id.len() + self.offsets.size_bytes() + members_bytes
    }

    pub fn is_empty(&self) -> bool {
        match &self.membership {
            Membership::Classic(classic) => classic.is_empty(),
            Membership::Consumer(consumer) => consumer.is_empty(),
        }
    }

    /// Applies a stored record, and tells whether the group still exists.
    ///
    /// Compaction may have removed any record that a later one replaces, so none is relied on: a value of the
    /// other protocol changes the group's type, and a tombstone of the other protocol is ignored.
    pub fn replay(&mut self, entry: Entry) -> bool {
        match (entry, &mut self.membership) {
            (Entry::Offset { topic, partition, value }, _) => self.offsets.apply(topic, partition, value),
            (Entry::Classic(Some(snapshot)), membership) => {
                *membership = Membership::Classic(ClassicGroup::from_snapshot(self.id.clone(), snapshot));
            }
            (Entry::Classic(None), Membership::Classic(_))
            | (Entry::Consumer(ConsumerEntry::GroupEpoch(None)), Membership::Consumer(_)) => {
                self.membership = Membership::Classic(ClassicGroup::new(self.id.clone()));
                return !self.offsets.is_empty();
            }
            (Entry::Classic(None), Membership::Consumer(_)) => {}
            (Entry::Consumer(entry), Membership::Consumer(consumer)) => consumer.apply(entry),
            (Entry::Consumer(entry), membership) => {
                if !entry.is_tombstone() {
                    let mut consumer = ConsumerGroup::new(self.id.clone());
                    consumer.apply(entry);
                    *membership = Membership::Consumer(consumer);
                }
            }
        }
        true
    }

    /// Starts the timers of a loaded group, and catches up with what happened to its topics meanwhile.
    pub fn resume(&mut self, env: &mut Env) {
        self.schedule_retention(env);
        self.offsets.delete_orphans(env, &[]);
        match &mut self.membership {
            Membership::Classic(classic) => classic.resume(env),
            Membership::Consumer(consumer) => consumer.resume(env),
        }
    }

    pub fn topics_changed(&mut self, env: &mut Env, changes: &TopicChanges) {
        if changes.deleted.iter().any(|topic| self.offsets.has_topic(topic)) {
            self.offsets.delete_orphans(env, &changes.deleted);
        }
        if let Membership::Consumer(consumer) = &mut self.membership {
            consumer.topics_changed(env, changes);
        }
    }

    pub fn schedule_retention(&self, env: &mut Env) {
        env.set_timer(&self.id, TimerKind::Retention, env.config.offsets_retention_check_interval_ms.max(1));
    }

    /// Deletes expired offsets, and tells whether nothing is left of the group.
    pub fn expire_offsets(&mut self, env: &mut Env) -> bool {
        let (empty_since_ms, awaits_members) = match &self.membership {
            Membership::Classic(classic) if classic.keeps_all_offsets() => return false,
            Membership::Classic(classic) => (classic.empty_since_ms(), classic.has_pending_members()),
            Membership::Consumer(_) => (None, false),
        };
        let (now_ms, retention_ms) = (env.now.unix_ms, env.config.offsets_retention_ms);
        let in_use = self.membership.topics_in_use();
        self.offsets.expire_where(env, |topic, value| {
            let idle_since_ms = value.commit_time_ms.max(empty_since_ms.unwrap_or(i64::MIN));
            let expire_time_ms = value.expire_time_ms.unwrap_or(idle_since_ms.saturating_add(retention_ms));
            expire_time_ms <= now_ms && !in_use(topic)
        });
        self.offsets.is_empty() && self.is_empty() && !awaits_members
    }

    /// Ends the membership, for the group's deletion or for a change of protocol. The offsets stay.
    pub fn dissolve(&mut self, env: &mut Env) {
        let fresh = Membership::Classic(ClassicGroup::new(self.id.clone()));
        match std::mem::replace(&mut self.membership, fresh) {
            Membership::Classic(classic) => classic.dissolve(env),
            Membership::Consumer(consumer) => consumer.dissolve(env),
        }
    }

    /// Returns to the classic protocol once only classic members are left.
    pub fn downgrade_if_due(&mut self, env: &mut Env) {
        let Membership::Consumer(consumer) = &self.membership else { return };
        let Some(snapshot) = consumer.downgraded(env) else { return };
        self.dissolve(env);
        let entry = Entry::Classic(Some(snapshot));
        env.append(&self.id, &entry);
        self.replay(entry);
        if let Membership::Classic(classic) = &mut self.membership {
            classic.resume(env);
        }
    }
}
