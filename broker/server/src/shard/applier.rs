//! Brings every shard in line with each new metadata image. It runs on the first shard.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use imbl::ordmap::DiffItem;
use millrace_state::metadata::{Image, TopicImage};
use millrace_wire::{TopicId, TopicPartition};

use super::view::{Home, PlacedTopic, View};
use super::{Shard, ShardId, journals, survey};
use crate::disks::Room;
use crate::node::ImageInbox;

pub struct Applier {
    shard: Rc<Shard>,
    inbox: Arc<ImageInbox>,
    /// The log folder of each partition that was on disk at the start, until it is placed.
    found: HashMap<TopicPartition, usize>,
    partitions_per_shard: Vec<usize>,
    partitions_per_log_dir: Vec<usize>,
}

impl Applier {
    /// Applies the first image to what is on disk.
    pub async fn recover(shard: Rc<Shard>, inbox: Arc<ImageInbox>) -> Result<Self, String> {
        journals::replay(&shard.node).await?;
        let image = inbox.take().await;
        let survey::Survey { found, missing, offline } = survey::find_partitions(&shard.node, &image).await?;
        shard.report_offline(&image, offline).await;
        // Before their folders are made, or a crash would leave them looking whole.
        shard.report_lost(missing).await;
        let mut applier = Self {
            found,
            partitions_per_shard: vec![0; shard.node.doors.len()],
            partitions_per_log_dir: vec![0; shard.node.folders.log_dirs.len()],
            shard,
            inbox,
        };
        applier.apply(image).await;
        applier.found = HashMap::default();
        Ok(applier)
    }

    pub async fn run(mut self) {
        loop {
            let image = self.inbox.take().await;
            self.apply(image).await;
        }
    }

    async fn apply(&mut self, image: Arc<Image>) {
        let before = self.shard.view();
        let changed: Arc<[TopicId]> = changed_topics(&before.image, &image).into();
        let mut topics = before.topics.clone();
        for &id in changed.iter() {
            let homes = self.place(before.topic(id), image.topics.get(&id).map(Arc::as_ref));
            match image.topics.get(&id) {
                Some(topic) => {
                    let node = &self.shard.node;
                    let settings = node.config.topic_settings(&image, node.id, topic);
                    let kept = before.topic(id).map(|it| &it.settings).filter(|kept| ***kept == settings);
                    let settings = kept.cloned().unwrap_or_else(|| Arc::new(settings));
                    topics.insert(id, Arc::new(PlacedTopic { image: topic.clone(), settings, homes }))
                }
                None => topics.remove(&id),
            };
            millrace_runtime::pause().await;
        }
        let position = image.position;
        let node = &self.shard.node;
        let (leader_throttle_rate, follower_throttle_rate) = node.config.throttle_rates(&image, node.id);
        let verifies_transactions = node.config.verifies_transactions(&image, node.id);
        let after = Arc::new(View {
            image,
            leader_throttle_rate,
            follower_throttle_rate,
            verifies_transactions,
            topics,
        });

        // Each step ends everywhere before the next begins: a topic made again reuses its folders' names,
        // and no client may learn of a partition before its owner has opened it.
        if !changed.is_empty() {
            let (view, ids) = (after.clone(), changed.clone());
            self.shard.call_all(move |shard| async move { shard.remove_partitions(&view, &ids).await }).await;
            let view = after.clone();
            self.shard
                .call_all(move |shard| async move { shard.update_partitions(&view, &changed).await })
                .await;
        }
        self.shard.call_all(move |shard| async move { shard.install(after) }).await;
        let announce = move |shard: Rc<Shard>| async move {
            shard.applied_everywhere.set(position);
            shard.changed.raise();
        };
        self.shard.call_all(announce).await;
        self.shard.control().applied(position);
    }

    /// Keeps each replica where it is, and spreads new ones: first within their topic, then over all.
    fn place(&mut self, before: Option<&PlacedTopic>, after: Option<&TopicImage>) -> Vec<Option<Home>> {
        let node_id = self.shard.node.id;
        let held = |index: usize| {
            after
                .and_then(|topic| topic.partitions.get(index))
                .is_some_and(|it| it.replicas.contains(&node_id))
        };
        let mut homes = before.map_or_else(Vec::new, |topic| topic.homes.clone());
        let mut of_topic = vec![0; self.partitions_per_shard.len()];
        for (index, slot) in homes.iter_mut().enumerate() {
            if let Some(home) = slot.take_if(|_| !held(index)) {
                self.partitions_per_shard[home.shard.0] -= 1;
                self.partitions_per_log_dir[home.log_dir] -= 1;
            } else if let Some(home) = slot {
                of_topic[home.shard.0] += 1;
            }
        }
        let Some(topic) = after else { return Vec::new() };
        homes.resize(topic.partitions.len(), None);
        for (index, slot) in
            homes.iter_mut().enumerate().filter(|(index, slot)| slot.is_none() && held(*index))
        {
            let shard = least(of_topic.iter().zip(&self.partitions_per_shard));
            let found = self.found.remove(&TopicPartition { topic: topic.id, partition: index as i32 });
            let log_dir = found.unwrap_or_else(|| {
                let is_unfit = |room: &Rc<Room>| (room.log_dir.is_offline(), room.volume.is_full());
                least(self.shard.rooms.iter().map(is_unfit).zip(&self.partitions_per_log_dir))
            });
            of_topic[shard] += 1;
            self.partitions_per_shard[shard] += 1;
            self.partitions_per_log_dir[log_dir] += 1;
            *slot = Some(Home { shard: ShardId(shard), log_dir });
        }
        homes
    }
}

fn least<T: Ord + Copy>(loads: impl Iterator<Item = T>) -> usize {
    loads.enumerate().min_by_key(|&(_, load)| load).expect("there is a shard and a log folder").0
}

fn changed_topics(before: &Image, after: &Image) -> Vec<TopicId> {
    let mut changed: Vec<_> = before
        .topics
        .diff(&after.topics)
        .map(|(DiffItem::Add(id, _) | DiffItem::Remove(id, _) | DiffItem::Update { new: (id, _), .. })| *id)
        .collect();
    // A broker's settings are the defaults of every topic, and leaders must know which followers are live.
    if before.broker_configs != after.broker_configs || before.brokers != after.brokers {
        changed.extend(after.topics.keys());
        changed.sort_unstable();
        changed.dedup();
    }
    changed
}
