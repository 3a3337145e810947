//! Matches the folders on disk against the metadata, once, at the start.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};
use millrace_log::{Disk, is_deleted_folder, read_topic_id};
use millrace_runtime::{RingDisk, now_ms};
use millrace_state::metadata::Image;
use millrace_wire::{TopicId, TopicPartition};
use tracing::{info, warn};

use crate::node::Node;

const READ_AT_ONCE: usize = 16;
const STRAY_FOLDER: &str = "millrace-stray";

pub(super) struct Survey {
    /// The log folder of each partition on disk.
    pub found: HashMap<TopicPartition, usize>,
    /// Replicas that other brokers may count on, but whose folders are gone or were emptied.
    pub missing: Vec<TopicPartition>,
}

/// A folder goes only if the metadata proves that its topic was deleted. Any other that this broker
/// should not hold is set aside: metadata from a backup may not know that a replica has moved here.
pub(super) async fn find_partitions(node: &Node, image: &Image) -> Result<Survey, String> {
    let (mut found, mut labelled) = (HashMap::default(), HashSet::default());
    for (index, log_dir) in node.folders.log_dirs.iter().enumerate() {
        let root = &log_dir.path;
        let failed =
            |error: std::io::Error| format!("cannot tidy {root:?}: {error}. Check its owner and mode");
        let entries = RingDisk.list_dir(root).await.map_err(failed)?;
        let names = entries.iter().filter(|entry| entry.is_dir).map(|entry| entry.name.as_str());
        for name in names.clone().filter(|name| is_deleted_folder(name)) {
            RingDisk.remove_dir_all(&root.join(name)).await.map_err(failed)?;
        }
        let folders = names.filter_map(|name| Some((name, split_name(name)?)));
        let mut folders =
            stream::iter(folders)
                .map(|(name, parts)| async move {
                    (name, parts, read_topic_id(&RingDisk, &root.join(name)).await)
                })
                .buffer_unordered(READ_AT_ONCE);
        while let Some((name, (topic, partition), stored)) = folders.next().await {
            // A folder whose id can't be read stays in place, and opening it reports the damage.
            let stored = stored.ok().flatten();
            if let Some(id) = held_here(node, image, topic, partition, stored) {
                labelled.extend(stored.map(|_| id));
                if let Some(other) = found.insert(id, index) {
                    let other = &node.folders.log_dirs[other].path;
                    return Err(format!(
                        "{name} is in both {other:?} and {root:?}. Move one copy out of log.dirs"
                    ));
                }
            } else if stored.is_some_and(|id| image.deleted_topics.contains(&id)) {
                info!("removing {:?}, whose topic was deleted", root.join(name));
                RingDisk.remove_dir_all(&root.join(name)).await.map_err(failed)?;
            } else {
                set_aside(root, name).await.map_err(failed)?;
            }
        }
    }
    let replicated = image.topics.values().flat_map(|topic| {
        let held = topic
            .partitions
            .iter()
            .zip(0..)
            .filter(|(it, _)| it.replicas.len() > 1 && it.replicas.contains(&node.id));
        held.map(|(_, partition)| TopicPartition { topic: topic.id, partition })
    });
    Ok(Survey { found, missing: replicated.filter(|id| !labelled.contains(id)).collect() })
}

fn split_name(folder: &str) -> Option<(&str, i32)> {
    let (topic, number) = folder.rsplit_once('-')?;
    let partition: i32 = number.parse().ok()?;
    (partition.to_string() == number).then_some((topic, partition))
}

fn held_here(
    node: &Node,
    image: &Image,
    name: &str,
    partition: i32,
    stored: Option<TopicId>,
) -> Option<TopicPartition> {
    let topic = image.topic_named(name).filter(|topic| stored.is_none_or(|id| id == topic.id))?;
    let replicas = &topic.partitions.get(partition as usize)?.replicas;
    replicas.contains(&node.id).then_some(TopicPartition { topic: topic.id, partition })
}

async fn set_aside(root: &Path, name: &str) -> std::io::Result<()> {
    let parent = root.join(STRAY_FOLDER).join(now_ms().to_string());
    let made = parent.clone();
    millrace_runtime::off_shard(move || std::fs::create_dir_all(made)).await?;
    RingDisk.rename(&root.join(name), &parent.join(name)).await?;
    warn!("the metadata gives this broker no partition for the folder {name:?}: moved it into {parent:?}");
    Ok(())
}
