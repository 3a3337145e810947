//! The names of the files in a partition's folder.

use millrace_wire::TopicId;

use crate::segment::MAX_OFFSET;

pub const TOPIC_ID: &str = "partition.metadata";
pub const CHECKPOINT: &str = "checkpoint.state";
pub const NEXT_CHECKPOINT: &str = "checkpoint.next";
/// An empty file: the log is given up, and its files are to be set aside.
pub const SETTING_ASIDE: &str = "setting-aside.marker";
/// An empty file: the log may lack batches that it had synced.
pub const LOST_DATA: &str = "lost-data.marker";
/// An empty file: the log may lack batches that only a journal had, because that could not be replayed.
pub const DAMAGED_JOURNAL: &str = "damaged-journal.marker";

const OFFSET_DIGITS: usize = 20;
const MAX_NAME_BYTES: usize = 255;
const DELETED: &str = "-delete";

/// A file that belongs to the segment with some base offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SegmentFile {
    Batches,
    Index,
    /// The transactions that its markers abort.
    Aborted,
    /// What compaction wrote to replace the batches.
    Compacted {
        generation: u32,
    },
}

impl SegmentFile {
    pub fn name(self, base_offset: i64) -> String {
        match self {
            Self::Batches => format!("{base_offset:020}.log"),
            Self::Index => format!("{base_offset:020}.seek"),
            Self::Aborted => format!("{base_offset:020}.txnindex"),
            Self::Compacted { generation } => format!("{base_offset:020}.{generation}.compacted"),
        }
    }

    pub fn parse(name: &str) -> Option<(i64, Self)> {
        let (digits, suffix) = name.split_at_checked(OFFSET_DIGITS)?;
        let base_offset = digits.parse().ok().filter(|offset| (0..=MAX_OFFSET + 1).contains(offset))?;
        let file = match suffix.strip_prefix('.')? {
            "log" => Self::Batches,
            "seek" => Self::Index,
            "txnindex" => Self::Aborted,
            other => Self::Compacted { generation: other.strip_suffix(".compacted")?.parse().ok()? },
        };
        (file.name(base_offset) == name).then_some((base_offset, file))
    }
}

/// Bytes that recovery took out of a segment. Nothing reads or removes them.
pub fn set_aside(base_offset: i64, position: u64, now_ms: i64) -> String {
    format!("{base_offset:020}.{position}.{now_ms}.aside")
}

/// The name that a partition's folder has while it is being removed.
pub fn deleted_folder(name: &str, id: TopicId) -> String {
    let (topic, partition) = name.split_at(name.rfind('-').unwrap_or(name.len()));
    let hex_id: String = id.0.0.iter().map(|byte| format!("{byte:02x}")).collect();
    let suffix = format!("{partition}.{hex_id}{DELETED}");
    let topic = &topic[..topic.floor_char_boundary(MAX_NAME_BYTES.saturating_sub(suffix.len()))];
    format!("{topic}{suffix}")
}

/// Whether a folder is what [`Log::destroy`](crate::Log::destroy) left behind, and not someone's own.
pub fn is_deleted_folder(name: &str) -> bool {
    let is_id = |hex: &str| hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_suffix(DELETED).and_then(|rest| rest.rsplit_once('.')).is_some_and(|(_, hex)| is_id(hex))
}
