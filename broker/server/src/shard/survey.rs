//! Matches the folders on disk against the metadata, once, at the start.

use std::io::{self, ErrorKind};
use std::path::Path;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};
use millrace_log::{Disk, is_deleted_folder, read_topic_id};
use millrace_runtime::{RingDisk, now_ms};
use millrace_state::metadata::Image;
use millrace_wire::{TopicId, TopicPartition};
use tracing::{info, warn};

use crate::folders::LogDir;
use crate::node::Node;

const READ_AT_ONCE: usize = 16;
const STRAY_FOLDER: &str = "millrace-stray";

pub(super) struct Survey {
    /// The log folder of each partition on disk.
    pub found: HashMap<TopicPartition, usize>,
    /// Replicas that other brokers may count on, but whose folders are gone or were emptied.
    pub missing: Vec<TopicPartition>,
    /// Replicas that are, or may be, in a log folder that is offline.
    pub offline: Vec<TopicPartition>,
}

/// A folder goes only if the metadata proves that its topic was deleted. Any other that this broker
/// should not hold is set aside: metadata from a backup may not know that a replica has moved here.
pub(super) async fn find_partitions(node: &Node, image: &Image) -> Result<Survey, String> {
    let (mut found, mut labelled) = (HashMap::default(), HashSet::default());
    let log_dirs = &node.folders.log_dirs;
    for (index, log_dir) in log_dirs.iter().enumerate().filter(|(_, log_dir)| !log_dir.is_offline()) {
        let root = &log_dir.path;
        let held = match tidy(node, image, root).await {
            Err(_) if log_dir.is_offline() => continue,
            held => {
                held.map_err(|error| format!("cannot tidy {root:?}: {error}. Check its owner and mode"))?
            }
        };
        for (id, is_labelled) in held {
            labelled.extend(is_labelled.then_some(id));
            if let Some(other) = found.insert(id, index) {
                let (name, other) = (&image.topics[&id.topic].name, &log_dirs[other].path);
                return Err(format!(
                    "{name}-{} is in both {other:?} and {root:?}. Move one copy out of log.dirs",
                    id.partition
                ));
            }
        }
    }
    let (mut missing, mut offline) = (Vec::new(), Vec::new());
    let failed_folder = log_dirs.iter().position(LogDir::is_offline);
    for topic in image.topics.values() {
        for (state, partition) in
            topic.partitions.iter().zip(0..).filter(|(it, _)| it.replicas.contains(&node.id))
        {
            let id = TopicPartition { topic: topic.id, partition };
            // What is nowhere else may be in a folder that can't be read, and must not start afresh.
            let home = failed_folder.map(|index| *found.entry(id).or_insert(index));
            if home.is_some_and(|index| log_dirs[index].is_offline()) {
                offline.push(id);
            } else if state.replicas.len() > 1 && !labelled.contains(&id) {
                missing.push(id);
            }
        }
    }
    Ok(Survey { found, missing, offline })
}

/// Gives the partitions that belong in the log folder, and whether each has its topic's id.
async fn tidy(node: &Node, image: &Image, root: &Path) -> io::Result<Vec<(TopicPartition, bool)>> {
    let entries = RingDisk.list_dir(root).await?;
    let names = entries.iter().filter(|entry| entry.is_dir).map(|entry| entry.name.as_str());
    for name in names.clone().filter(|name| is_deleted_folder(name)) {
        RingDisk.remove_dir_all(&root.join(name)).await?;
    }
    let folders = names.filter_map(|name| Some((name, split_name(name)?)));
    let mut folders = stream::iter(folders)
        .map(|(name, parts)| async move { (name, parts, read_topic_id(&RingDisk, &root.join(name)).await) })
        .buffer_unordered(READ_AT_ONCE);
    let mut held = Vec::new();
    while let Some((name, (topic, partition), stored)) = folders.next().await {
        // A folder whose id can't be read stays in place, and opening it reports the damage.
        let stored = stored.ok().flatten();
        if let Some(id) = held_here(node, image, topic, partition, stored) {
            held.push((id, stored.is_some()));
        } else if stored.is_some_and(|id| image.deleted_topics.contains(&id)) {
            info!("removing {:?}, whose topic was deleted", root.join(name));
            RingDisk.remove_dir_all(&root.join(name)).await?;
        } else {
            match set_aside(root, name).await {
                Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    warn!(
                        "cannot set aside {:?}, which is no partition of this broker: {error}",
                        root.join(name)
                    );
                }
                moved => moved?,
            }
        }
    }
    Ok(held)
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

async fn set_aside(root: &Path, name: &str) -> io::Result<()> {
    let parent = root.join(STRAY_FOLDER).join(now_ms().to_string());
    let made = parent.clone();
    millrace_runtime::off_shard(move || std::fs::create_dir_all(made)).await?;
    RingDisk.rename(&root.join(name), &parent.join(name)).await?;
    warn!("the metadata gives this broker no partition for the folder {name:?}: moved it into {parent:?}");
    Ok(())
}
