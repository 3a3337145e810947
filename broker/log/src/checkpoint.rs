//! The log's own two file formats. Changing a field here, or in a type that it holds, needs a new version.

use std::path::Path;

use bytes::Bytes;
use millrace_wire::envelope;
use rkyv::rancor;

use crate::epochs::EpochStart;
use crate::error::LogError;
use crate::index::Mark;
use crate::producers::Producer;
use crate::segment::{MAX_OFFSET, Summary};

const CHECKPOINT_TYPE: u16 = 1;
const INDEX_TYPE: u16 = 2;
const VERSION: u16 = 1;
pub const MAX_FILE_BYTES: usize = 256 << 20;

/// The whole state of a log at its synced point, which is the end of the last segment listed.
#[derive(Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Checkpoint {
    pub topic_id: [u8; 16],
    pub start_offset: i64,
    pub high_watermark: i64,
    /// Below this offset, compaction has left one record for each key.
    pub compacted_offset: i64,
    pub written_at_close: bool,
    /// All that the files hold past the synced point must go.
    pub is_truncating: bool,
    pub segments: Vec<Summary>,
    pub epochs: Vec<EpochStart>,
    pub producers: Vec<Producer>,
}

impl Checkpoint {
    pub fn encode(&self) -> Bytes {
        seal(CHECKPOINT_TYPE, rkyv::to_bytes(self))
    }

    pub fn decode(contents: &[u8], path: &Path) -> Result<Self, LogError> {
        let damaged = |problem: String| LogError::damaged(path.to_owned(), problem);
        let (found, _) = envelope::open(contents).map_err(|error| damaged(error.to_string()))?;
        if (found.kind, found.version) != (CHECKPOINT_TYPE, VERSION) {
            let (kind, version) = (found.kind, found.version);
            return Err(LogError::UnknownFormat { path: path.to_owned(), kind, version });
        }
        match rkyv::from_bytes::<Self, rancor::Error>(found.payload) {
            Ok(checkpoint) if checkpoint.is_consistent() => Ok(checkpoint),
            Ok(_) => Err(damaged("its offsets are out of order".into())),
            Err(error) => Err(damaged(error.to_string())),
        }
    }

    fn is_consistent(&self) -> bool {
        let (Some(first), Some(last)) = (self.segments.first(), self.segments.last()) else { return false };
        (0..=self.start_offset).contains(&first.base_offset)
            && (self.start_offset..=last.end.offset).contains(&self.high_watermark)
            && last.end.offset <= MAX_OFFSET + 1
            && self.segments.iter().all(|segment| segment.base_offset <= segment.end.offset)
            && self
                .segments
                .is_sorted_by(|a, b| a.base_offset < b.base_offset && a.end.offset <= b.base_offset)
    }
}

/// The index of a segment up to its last mark.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct SavedIndex {
    pub base_offset: i64,
    pub generation: u32,
    pub marks: Vec<Mark>,
}

impl SavedIndex {
    pub fn encode(&self) -> Bytes {
        seal(INDEX_TYPE, rkyv::to_bytes(self))
    }

    /// `None` unless the file is whole and was written for this segment.
    pub fn decode(contents: &[u8], segment: &Summary) -> Option<Self> {
        let (found, _) = envelope::open(contents).ok()?;
        if (found.kind, found.version) != (INDEX_TYPE, VERSION) {
            return None;
        }
        let index = rkyv::from_bytes::<Self, rancor::Error>(found.payload).ok()?;
        let fits = (index.base_offset, index.generation) == (segment.base_offset, segment.generation)
            && index.marks.is_sorted_by(|a, b| a.position < b.position && a.offset < b.offset)
            && index.marks.last()?.position <= segment.end.position;
        fits.then_some(index)
    }
}

fn seal(kind: u16, payload: Result<rkyv::util::AlignedVec, rancor::Error>) -> Bytes {
    let mut contents = Vec::new();
    envelope::seal(kind, VERSION, &payload.expect("plain data serializes"), &mut contents);
    contents.into()
}
