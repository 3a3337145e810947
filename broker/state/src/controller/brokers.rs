//! A broker's life: registration, heartbeats, fencing, shutdown and removal. Also its producer ids.

use std::ops::Range;

use millrace_wire::{ErrorCode, Id128, TopicPartition};

use super::{Draft, Notice, PRODUCER_ID_BLOCK, Refusal, Registration, Standing, Wants};
use crate::metadata::records::{
    BrokerRemovedV1, BrokerV1, ClusterV1, FeatureLevelV1, FencingV1, ProducerIdsV1,
};
use crate::metadata::{BrokerImage, FOUNDING_LEVEL, NodeId};
use crate::safety::Rule;

impl Draft<'_> {
    /// Gives the cluster its id and feature level, unless it has them.
    pub fn found(&mut self, cluster_id: Id128) {
        if self.image.feature_level == 0 {
            self.emit(FeatureLevelV1 { level: FOUNDING_LEVEL });
            self.emit(ClusterV1 { id: cluster_id.0 });
        }
    }

    /// Shuts out the releases that don't know `level`, unless a broker still runs one.
    pub(super) fn require_level(&mut self, level: u16) {
        let is_known = self.image.brokers.values().all(|broker| broker.max_feature_level >= level);
        if is_known && self.image.feature_level < level {
            self.emit(FeatureLevelV1 { level });
        }
    }

    pub(super) fn register(&mut self, new: Registration) -> Result<i64, Refusal> {
        self.found(new.cluster_id);
        self.check_belongs(&new)?;
        let id = new.id;
        let old = self.image.brokers.get(&id).cloned();
        if let Some(old) = old.as_ref().filter(|old| old.incarnation == new.incarnation) {
            return Ok(old.epoch);
        }
        let old_folders = old.as_ref().map_or(&[][..], |old| &old.directories);
        let kept =
            old_folders.iter().filter(|old| new.directories.iter().any(|new| new.id == old.id)).count();
        // A broker locks its folders, so whoever holds one of them has outlived the run before.
        let sessions = &self.controller.sessions;
        if kept == 0 && sessions.current(id).is_some() || sessions.is_superseded(id, new.started_at_ms) {
            return Err(duplicate(id, old.as_deref()));
        }
        let last_epoch = old.as_ref().map(|old| old.epoch);
        let is_clean = kept == old_folders.len() && new.clean_epoch == last_epoch;
        // Following the log's position keeps epochs rising even for an id that was unregistered in between.
        let epoch = last_epoch.unwrap_or(0).max(self.image.position as i64) + 1;
        self.emit(BrokerV1::from(BrokerImage {
            id,
            epoch,
            endpoints: new.endpoints,
            rack: new.rack,
            directories: new.directories,
            incarnation: new.incarnation,
            max_feature_level: new.max_feature_level,
            defaults: new.defaults,
            ..BrokerImage::default()
        }));
        self.controller.sessions.begin(id, new.started_at_ms);
        if old.is_some() && kept == 0 {
            self.note(Notice::NewFolders(id));
        }
        self.revise_replicas_of(&[id], |change| match (kept, is_clean) {
            (0, _) => change.lose(id),
            (_, false) if change.rules.holds(Rule::DistrustUncleanRestart) => change.distrust(id),
            _ => {}
        });
        Ok(epoch)
    }

    fn check_belongs(&self, new: &Registration) -> Result<(), Refusal> {
        let (id, cluster_id, level) = (new.id, self.image.cluster_id, self.image.feature_level);
        if new.cluster_id != cluster_id {
            let message = format!("Broker {id} is of cluster {}, not of {cluster_id}.", new.cluster_id);
            return Err(Refusal::new(ErrorCode::InconsistentClusterId, message));
        }
        if new.max_feature_level < level {
            let known = new.max_feature_level;
            let message = format!(
                "The cluster has feature level {level}, and broker {id} knows levels up to {known}: upgrade it."
            );
            return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
        }
        Ok(())
    }

    /// The broker, if this is its registered run.
    pub(super) fn registered(&self, broker: NodeId, epoch: i64) -> Result<&BrokerImage, Refusal> {
        let message = match self.image.brokers.get(&broker) {
            Some(registered) if registered.epoch == epoch => return Ok(registered),
            Some(_) => format!("Another process has registered as broker {broker}."),
            None => format!("Broker {broker} has been unregistered."),
        };
        Err(Refusal::new(ErrorCode::StaleBrokerEpoch, message))
    }

    pub(super) fn heartbeat(
        &mut self,
        broker: NodeId,
        epoch: i64,
        applied_position: u64,
        wants: Wants,
    ) -> Result<Standing, Refusal> {
        let &BrokerImage { fenced, shutting_down, .. } = self.registered(broker, epoch)?;
        if fenced && shutting_down {
            return Ok(Standing::MayStop);
        }
        let session = self.controller.sessions.renew(broker);
        session.applied_position = session.applied_position.max(applied_position);
        if shutting_down || wants == Wants::Shutdown {
            return Ok(self.shut_down(broker));
        }
        // An epoch is about the position of its registration.
        let knows_its_registration = applied_position >= self.image.position.min(epoch as u64);
        if fenced && wants == Wants::Serving && knows_its_registration {
            self.set_standing(broker, false, false);
            self.revise_replicas_of(&[broker], |_| {});
            self.finish_recoveries();
        }
        Ok(if self.image.is_live(broker) { Standing::Serving } else { Standing::Fenced })
    }

    /// The broker stays until all the others can tell clients where its leaderships went.
    fn shut_down(&mut self, broker: NodeId) -> Standing {
        let leaves_others = self.image.brokers.keys().any(|id| *id != broker && self.image.is_active(*id));
        let may_stop = !leaves_others || !self.image.is_live(broker) || self.is_handed_over(broker);
        let was_active = self.image.is_active(broker);
        if may_stop || was_active {
            self.set_standing(broker, may_stop, true);
        }
        if was_active {
            self.revise_replicas_of(&[broker], |_| {});
        }
        if !may_stop {
            return Standing::ShuttingDown;
        }
        self.controller.sessions.end(broker);
        Standing::MayStop
    }

    fn is_handed_over(&mut self, broker: NodeId) -> bool {
        // The position of this draft's own entry is not known yet.
        if self.committed.is_active(broker) || self.image.is_active(broker) {
            return false;
        }
        let sessions = &mut self.controller.sessions;
        let position = *sessions.renew(broker).handed_over_at.get_or_insert(self.committed.position);
        let has_applied = |id| sessions.current(id).is_some_and(|it| it.applied_position >= position);
        self.image.live_brokers().all(|other| has_applied(other.id))
    }

    /// Brokers that fall silent together are fenced together, which keeps them all eligible.
    pub(super) fn fence_the_silent(&mut self) {
        let live = self.image.live_brokers().map(|broker| broker.id);
        let silent: Vec<_> = live.filter(|id| self.controller.sessions.current(*id).is_none()).collect();
        for &broker in &silent {
            self.set_standing(broker, true, self.image.brokers[&broker].shutting_down);
            self.note(Notice::Silent(broker));
        }
        if !silent.is_empty() {
            self.revise_replicas_of(&silent, |_| {});
        }
    }

    fn set_standing(&mut self, broker: NodeId, fenced: bool, shutting_down: bool) {
        let broker_epoch = self.image.brokers[&broker].epoch;
        self.emit(FencingV1 { broker, broker_epoch, fenced, shutting_down });
    }

    pub(super) fn lose_replicas(
        &mut self,
        broker: NodeId,
        epoch: i64,
        partitions: Vec<TopicPartition>,
        at_start: bool,
    ) -> Result<(), Refusal> {
        if self.registered(broker, epoch)?.starting || !at_start {
            for id in partitions {
                self.revise(id, |change| change.lose(broker));
            }
        }
        Ok(())
    }

    /// Partitions keep the broker among their replicas, but no longer wait for it.
    pub(super) fn unregister(&mut self, broker: NodeId) -> Result<(), Refusal> {
        if !self.image.brokers.contains_key(&broker) {
            return Err(not_registered(broker));
        }
        if self.image.is_live(broker) {
            let message = format!("Broker {broker} is running: stop it first.");
            return Err(Refusal::new(ErrorCode::InvalidRequest, message));
        }
        self.emit(BrokerRemovedV1 { id: broker });
        self.controller.sessions.end(broker);
        self.revise_replicas_of(&[broker], |change| change.lose(broker));
        Ok(())
    }

    pub(super) fn allocate_producer_ids(
        &mut self,
        broker: NodeId,
        incarnation: Id128,
    ) -> Result<Range<i64>, Refusal> {
        let Some(registered) = self.image.brokers.get(&broker).filter(|it| it.incarnation == incarnation)
        else {
            let message = format!("This run of broker {broker} is not the registered one.");
            return Err(Refusal::new(ErrorCode::StaleBrokerEpoch, message));
        };
        let first = self.image.next_producer_id;
        let next = first + PRODUCER_ID_BLOCK;
        self.emit(ProducerIdsV1 { broker, broker_epoch: registered.epoch, next });
        Ok(first..next)
    }
}

pub(super) fn not_registered(broker: NodeId) -> Refusal {
    Refusal::new(ErrorCode::BrokerIdNotRegistered, format!("No broker has the id {broker}."))
}

fn duplicate(id: NodeId, running: Option<&BrokerImage>) -> Refusal {
    let endpoint = running.and_then(|broker| broker.endpoints.first());
    let place = endpoint.map_or(String::new(), |it| format!(" at {}:{}", it.host, it.port));
    let message = format!("A broker with the id {id} is already running{place}: give each its own node.id.");
    Refusal::new(ErrorCode::DuplicateBrokerRegistration, message)
}
