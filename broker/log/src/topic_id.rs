//! `partition.metadata`: which topic a folder belongs to, in Kafka's format.

use std::path::Path;

use millrace_wire::TopicId;

use crate::disk::Disk;
use crate::error::LogError;
use crate::{files, names};

/// `None` if the folder or the file is missing, or if a power loss left the file without an id.
pub async fn read_topic_id<D: Disk>(disk: &D, dir: &Path) -> Result<Option<TopicId>, LogError> {
    let contents = files::read(disk, &dir.join(names::TOPIC_ID), 4096).await?;
    Ok(contents.and_then(|contents| parse(&contents)))
}

pub(crate) async fn write_topic_id<D: Disk>(disk: &D, dir: &Path, topic: TopicId) -> Result<(), LogError> {
    let contents = format!("version: 0\ntopic_id: {topic}");
    files::write(disk, &dir.join(names::TOPIC_ID), contents.into()).await.map(drop)
}

fn parse(contents: &[u8]) -> Option<TopicId> {
    let text = std::str::from_utf8(contents).ok()?.trim_start_matches('\u{feff}');
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, id) = fields.find(|(key, _)| key.trim() == "topic_id")?;
    id.trim().parse().ok().map(TopicId)
}
