//! Computing the target assignment, and moving one member toward it.

use foldhash::HashMap;
use millrace_wire::TopicPartition;

use super::{ConsumerGroup, Member};
use crate::group::Name;
use crate::group::assignor::{Problem, Subscriber};
use crate::group::env::Env;
use crate::group::records::{ConsumerEntry, Held, Holding, Partitions, Progress, TargetEpoch};

impl ConsumerGroup {
    /// Unless `is_urgent`, a stale target is kept until the assignment interval has passed.
    pub(super) fn update_target(&mut self, env: &mut Env, is_urgent: bool) {
        let age_ms = env.now.unix_ms.saturating_sub(self.target_epoch.time_ms);
        let is_recent = (0..env.config.consumer_assignment_interval_ms.into()).contains(&age_ms);
        if self.target_epoch.epoch == self.epoch.epoch || (is_recent && !is_urgent) {
            return;
        }
        let mut members: Vec<&Member> = self.members.values().collect();
        // Static members keep their place in this order when they restart, and so keep their range.
        members.sort_unstable_by_key(|member| {
            let instance_id = member.profile.instance_id.as_ref();
            (instance_id.is_none(), instance_id.unwrap_or(&member.id))
        });
        let mut problem = Problem::default();
        let mut classes = HashMap::default();
        for member in &members {
            let hidden = self.hidden_from(&member.id);
            let class = *classes
                .entry((&member.profile.topics, &member.profile.pattern, hidden))
                .or_insert_with(|| {
                    let topics = self.subscriptions.topics_of(&member.profile, hidden, &env.image);
                    problem.add_class(topics.into_iter().map(|topic| (topic.id, topic.partitions.len())))
                });
            problem.members.push(Subscriber { class, previous: &member.target });
        }
        let targets = self.subscriptions.assignor(&env.config).assign(&problem);
        let changed = members.into_iter().zip(targets).filter(|(member, target)| member.target != *target);
        let entries: Vec<_> =
            changed.map(|(member, target)| ConsumerEntry::Target(member.id.clone(), Some(target))).collect();
        entries.into_iter().for_each(|entry| self.write(env, entry));
        let epoch = TargetEpoch { epoch: self.epoch.epoch, time_ms: env.now.unix_ms };
        self.write(env, ConsumerEntry::TargetEpoch(Some(epoch)));
    }

    pub(super) fn is_owned_by_other(&self, partition: &TopicPartition, member: &Member) -> bool {
        self.owners.get(partition).is_some_and(|owner| *owner != member.id)
    }

    /// Takes the member one step, and returns its holding from before if that has changed.
    /// `reported` is what the member says that it owns; `None` means the same as before.
    pub(super) fn reconcile(
        &mut self,
        env: &mut Env,
        id: &Name,
        reported: Option<&Partitions>,
    ) -> Option<Holding> {
        let member = &self.members[id];
        let next = self.next_holding(member, reported).filter(|next| *next != member.holding)?;
        let before = member.holding.clone();
        self.write(env, ConsumerEntry::Holding(id.clone(), Some(next)));
        Some(before)
    }

    fn next_holding(&self, member: &Member, reported: Option<&Partitions>) -> Option<Holding> {
        let now = &member.holding;
        let still_owns_some = |held: &Held| {
            held.keys().any(|partition| reported.is_none_or(|reported| reported.contains(partition)))
        };
        match now.progress {
            Progress::Settled if now.epoch == self.target_epoch.epoch => return None,
            Progress::Revoking if still_owns_some(&now.revoking) => return None,
            _ => {}
        }
        let (mut assigned, revoking): (Held, Held) =
            now.assigned.iter().partition(|(partition, _)| member.target.contains(partition));
        let previous_epoch = now.epoch;
        if still_owns_some(&revoking) {
            let progress = Progress::Revoking;
            return Some(Holding { epoch: now.epoch, previous_epoch, progress, assigned, revoking });
        }
        let epoch = self.target_epoch.epoch;
        let mut progress = Progress::Settled;
        for partition in &member.target {
            if self.is_owned_by_other(partition, member) {
                progress = Progress::Waiting;
            } else {
                assigned.entry(*partition).or_insert(epoch);
            }
        }
        Some(Holding { epoch, previous_epoch, progress, assigned, revoking: Held::new() })
    }
}
