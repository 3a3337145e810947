//! Replicas whose disks have failed, or are full.

use std::collections::BTreeMap;

use millrace_wire::{ErrorCode, TopicPartition};

use super::{Draft, Notice, Refusal};
use crate::metadata::records::OfflineReplicasV1;
use crate::metadata::{NodeId, OFFLINE_REPLICAS_LEVEL};

/// A broker counts as full for this long after it last said so.
const FULL_FOR_MS: u64 = 5_000;

impl Draft<'_> {
    /// Until the broker registers again, these partitions treat it as fenced. So it stays a keeper if they
    /// fall below their minimum: its disk may come back, with the only copy of some records.
    pub(super) fn take_offline(
        &mut self,
        broker: NodeId,
        epoch: i64,
        partitions: Vec<TopicPartition>,
    ) -> Result<(), Refusal> {
        self.registered(broker, epoch)?;
        self.require_level(OFFLINE_REPLICAS_LEVEL);
        if self.image.feature_level < OFFLINE_REPLICAS_LEVEL {
            let message = "A broker of an older release could not read which replicas are offline.";
            return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
        }
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for id in partitions {
            let state = self.image.partition(id);
            if state.is_some_and(|it| it.replicas.contains(&broker) && !it.offline.contains(&broker)) {
                by_topic.entry(id.topic).or_default().push(id.partition as u32);
            }
        }
        if !by_topic.is_empty() {
            self.note(Notice::Offline { broker, replicas: by_topic.values().map(Vec::len).sum() });
        }
        for (topic, partitions) in by_topic {
            self.emit(OfflineReplicasV1 { broker, topic: topic.0.0, partitions });
            let topic = self.image.topics[&topic].clone();
            self.revise_topic(&topic, |state| state.offline.contains(&broker), |_| {});
        }
        Ok(())
    }

    /// Takes a broker that turns records away out of these ISRs, where the rest can commit without it.
    pub(super) fn relieve(
        &mut self,
        broker: NodeId,
        epoch: i64,
        partitions: Vec<TopicPartition>,
    ) -> Result<(), Refusal> {
        self.registered(broker, epoch)?;
        let (now_ms, full) = (self.controller.sessions.awake_ms(), &mut self.controller.last_full_ms);
        let is_news = full.insert(broker, now_ms).is_none_or(|at_ms| now_ms - at_ms >= FULL_FOR_MS);
        full.retain(|_, at_ms| now_ms - *at_ms < FULL_FOR_MS);
        // Brokers tend to fill up together, so the others get one round to say so.
        if is_news {
            return Ok(());
        }
        let full: Vec<_> = full.keys().copied().collect();
        for id in partitions {
            self.revise(id, |change| {
                let state = &change.state;
                let with_room: Vec<_> = state.isr.iter().copied().filter(|it| !full.contains(it)).collect();
                if !state.isr.contains(&broker) || with_room.len() < state.min_isr.max(1) {
                    return;
                }
                change.set_isr(state.isr.iter().copied().filter(|member| *member != broker).collect());
                if change.state.leader == broker {
                    change.state.leader = with_room[0];
                }
                // Or the leader would go on waiting for a follower that was caught up a moment ago.
                change.ends_leader_epoch = true;
            });
        }
        Ok(())
    }
}
