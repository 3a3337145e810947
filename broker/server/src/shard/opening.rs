//! Opening a shard's logs, and what to do about those that are missing or damaged.
//!
//! The controller must know that a replica has lost data before that replica can lead or be counted on.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use millrace_log::{Log, LogError};
use millrace_runtime::{self as runtime, RingDisk, now_ms};
use millrace_state::controller::{Command, MAX_ITEMS_PER_COMMAND, Outcome};
use millrace_state::metadata::{NodeId, PartitionImage};
use millrace_wire::TopicPartition;
use tracing::{error, warn};

use super::{PlacedTopic, Shard};
use crate::partition::Partition;

/// Each holds a thread of the disk pool, and an open file or two.
pub(super) const OPENED_AT_ONCE: usize = 8;
const REPORT_PAUSE: Duration = Duration::from_millis(250);
const PATROL_PAUSE: Duration = Duration::from_secs(1);

pub(super) type Place<'a> = (TopicPartition, &'a PlacedTopic, PathBuf);

impl Shard {
    /// Puts each log in the shard's map, with no role yet. With `emptied`, what it holds is set aside.
    pub(super) async fn open_all(&self, places: Vec<Place<'_>>, emptied: bool) {
        let is_offline = |(_, _, dir): &Place<'_>| self.room_of(dir).log_dir.is_offline();
        let (offline, places): (Vec<_>, Vec<_>) = places.into_iter().partition(is_offline);
        self.partitions.borrow_mut().extend(offline.into_iter().map(|(id, ..)| (id, None)));
        let open = |place| async move { (self.open(&place, emptied).await, place) };
        let opened: Vec<_> = stream::iter(places).map(open).buffer_unordered(OPENED_AT_ONCE).collect().await;
        let lost = opened.iter().filter(|(log, place @ (id, topic, _))| {
            let is_known = self.partitions.borrow().get(id).is_some_and(Option::is_none);
            // A log that only failed to open may be whole, so the last keeper is waited for.
            let is_spare = self.any_other(*id, topic, PartitionImage::is_keeper);
            self.has_peers(*id, topic)
                && log.as_ref().map_or(!is_known && is_spare && !is_offline(place), Log::has_lost_data)
        });
        let position = self.report_lost(lost.map(|(_, (id, ..))| *id).collect()).await;
        for (log, (id, topic, dir)) in opened {
            let was_starved = match log.as_ref().is_err_and(LogError::is_shortage) {
                true => !self.starved.borrow_mut().insert(id),
                false => self.starved.borrow_mut().remove(&id),
            };
            let partition = log.map(|log| {
                log.use_journal(self.journals.of(&self.node, log.dir()));
                let first_position = if log.has_lost_data() { position } else { 0 };
                Partition::new(
                    id,
                    topic,
                    log,
                    self.room_of(&dir).clone(),
                    self.replication.clone(),
                    first_position,
                )
            });
            if let Some(error) =
                partition.as_ref().err().filter(|error| !(was_starved && error.is_shortage()))
            {
                error!("{}-{} is offline: {error}", topic.image.name, id.partition);
            }
            self.partitions.borrow_mut().insert(id, partition.ok());
        }
    }

    async fn open(&self, (id, topic, dir): &Place<'_>, emptied: bool) -> Result<Log<RingDisk>, LogError> {
        runtime::pause().await;
        let (store, config) = (&self.store, &topic.settings.log);
        if !emptied {
            match Log::open(store.clone(), dir.clone(), id.topic, config.clone(), now_ms()).await {
                Err(error) if error.is_damage() && self.has_peers(*id, topic) => warn_of_rebuild(&error),
                other => return other,
            }
        }
        Log::open_emptied(store.clone(), dir.clone(), id.topic, config.clone(), now_ms()).await
    }

    /// Insists until the controller knows, and returns the position of an image that shows it.
    pub(super) async fn report_lost(&self, lost: Vec<TopicPartition>) -> u64 {
        let mut position = 0;
        for partitions in lost.chunks(MAX_ITEMS_PER_COMMAND) {
            position = loop {
                let command = Command::ReplicasLost {
                    broker: self.node.id,
                    broker_epoch: self.control().broker_epoch(),
                    partitions: partitions.to_vec(),
                    at_start: self.applied_everywhere.get() == 0,
                };
                match self.control().submit(command).await {
                    Ok((Outcome::Done(Ok(())), position)) => break position,
                    _ => runtime::sleep(REPORT_PAUSE).await,
                }
            };
        }
        position
    }

    /// Takes replicas that have gone offline out of service, and starts the damaged ones afresh.
    pub(super) async fn patrol(self: Rc<Self>) {
        loop {
            runtime::sleep(PATROL_PAUSE).await;
            self.open_starved().await;
            let is_failed = |it: &Rc<Partition>| {
                it.has_peers()
                    && !it.is_closed()
                    && it.log().is_offline()
                    && !it.tab.room.log_dir.is_offline()
            };
            if !self.partitions.borrow().values().flatten().any(is_failed) {
                continue;
            }
            let _changing = self.changing_partitions.lock().await;
            let (view, mut damaged, mut broken) = (self.view(), Vec::new(), Vec::new());
            for partition in self.open_partitions().into_iter().filter(is_failed) {
                let is_placed = |topic: &&PlacedTopic| topic.owner(partition.id.partition).is_ok();
                let Some(topic) = view.topic(partition.id.topic).filter(is_placed) else { continue };
                if !self.has_peers(partition.id, topic) {
                    continue;
                }
                match partition.log().offline_cause().filter(LogError::is_damage) {
                    Some(cause) => {
                        warn_of_rebuild(&cause);
                        damaged.push((partition.id, topic, partition.log().dir().to_owned()));
                    }
                    None => broken.push(partition.id),
                }
                partition.abandon().await;
            }
            self.report_lost(broken).await;
            self.open_all(damaged, true).await;
        }
    }

    /// Tries again to open the partitions that lacked space or descriptors.
    async fn open_starved(self: &Rc<Self>) {
        if self.starved.borrow().is_empty() {
            return;
        }
        let _changing = self.changing_partitions.lock().await;
        let view = self.view();
        // Between the steps of a newer image, this one would bring back what that has removed or changed.
        if self.updated_to.get() > view.image.position || self.is_stopping.get() {
            return;
        }
        let is_waiting = |id: &_| self.partitions.borrow().get(id).is_some_and(Option::is_none);
        self.starved.borrow_mut().retain(is_waiting);
        let topics: BTreeSet<_> = self.starved.borrow().iter().map(|id| id.topic).collect();
        let topics = Vec::from_iter(topics);
        let is_due = |(id, _, dir): &Place<'_>| {
            self.starved.borrow().contains(id) && !self.room_of(dir).volume.is_exhausted()
        };
        let places: Vec<_> = self.owned(&view, &topics).filter(is_due).collect();
        self.open_all(places.clone(), false).await;
        for (id, topic, _) in places {
            if let Ok(partition) = self.replica(id) {
                partition.update(topic, &view.image).await;
            }
        }
        // Coordinators look for their partitions.
        self.install(self.view());
    }

    /// Whether another replica may hold the log. One that a move is still filling does not count.
    fn has_peers(&self, id: TopicPartition, topic: &PlacedTopic) -> bool {
        self.any_other(id, topic, |state, replica| {
            !state.adding.contains(&replica) || state.is_keeper(replica)
        })
    }

    fn any_other(
        &self,
        id: TopicPartition,
        topic: &PlacedTopic,
        holds: fn(&PartitionImage, NodeId) -> bool,
    ) -> bool {
        let state = &topic.image.partitions[id.partition as usize];
        state.replicas.iter().any(|&replica| replica != self.node.id && holds(state, replica))
    }
}

fn warn_of_rebuild(cause: &LogError) {
    if let LogError::Damaged { path, problem } = cause {
        warn!("{path:?} is damaged: {problem}. The partition will be copied from another replica");
    } else if let LogError::JournalDamaged { marker } = cause {
        warn!(
            "{marker:?} says that records may be missing. The partition will be copied from another replica"
        );
    }
}
