//! The log's own file formats. Changing a field here, or in a type that it holds, needs a new version.

use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use millrace_wire::envelope;
use rkyv::rancor;

use crate::aborted::ListedAborts;
use crate::disk::Disk;
use crate::epochs::EpochStart;
use crate::error::LogError;
use crate::index::Mark;
use crate::producers::{Producer, Producers, SavedTransactions};
use crate::segment::{MAX_OFFSET, Segment, Summary};
use crate::{files, names};

const CHECKPOINT_TYPE: u16 = 1;
const INDEX_TYPE: u16 = 2;
const TRANSACTIONS_TYPE: u16 = 3;
const VERSION: u16 = 1;
/// The same fields, and a second envelope follows. A release that would ignore that refuses this.
const VERSION_WITH_TRANSACTIONS: u16 = 2;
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
    #[rkyv(with = rkyv::with::Skip)]
    pub transactions: TransactionPart,
}

#[derive(Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct TransactionPart {
    pub state: SavedTransactions,
    /// One for a segment that is not listed, or of another generation, means nothing.
    pub aborts: Vec<ListedAborts>,
}

impl TransactionPart {
    /// `snapshot` is that of `producers`.
    pub fn of<F>(segments: &[Rc<Segment<F>>], producers: &Producers, snapshot: &[Producer]) -> Self {
        let end_offset = segments.last().map_or(0, |last| last.end().offset);
        Self {
            state: producers.save_transactions(snapshot, end_offset),
            aborts: segments.iter().filter_map(|segment| segment.listed_aborts()).collect(),
        }
    }
}

impl Checkpoint {
    /// That of the partition in `dir`, if it has one.
    pub async fn read<D: Disk>(disk: &D, dir: &Path) -> Result<Option<Self>, LogError> {
        let path = dir.join(names::CHECKPOINT);
        let contents = files::read(disk, &path, MAX_FILE_BYTES).await?;
        contents.map(|contents| Self::decode(&contents, &path)).transpose()
    }

    pub fn encode(&self) -> Bytes {
        if self.transactions.state.is_empty() {
            return seal(CHECKPOINT_TYPE, VERSION, rkyv::to_bytes(self));
        }
        let first = seal(CHECKPOINT_TYPE, VERSION_WITH_TRANSACTIONS, rkyv::to_bytes(self));
        [first, seal(TRANSACTIONS_TYPE, VERSION, rkyv::to_bytes(&self.transactions))].concat().into()
    }

    pub fn decode(contents: &[u8], path: &Path) -> Result<Self, LogError> {
        let damaged = |problem: String| LogError::damaged(path.to_owned(), problem);
        let unknown = |kind, version| Err(LogError::UnknownFormat { path: path.to_owned(), kind, version });
        let (found, rest) = envelope::open(contents).map_err(|error| damaged(error.to_string()))?;
        let transactions = match (found.kind, found.version) {
            (CHECKPOINT_TYPE, VERSION) => TransactionPart::default(),
            (CHECKPOINT_TYPE, VERSION_WITH_TRANSACTIONS) => {
                let (second, _) = envelope::open(rest).map_err(|error| damaged(error.to_string()))?;
                if (second.kind, second.version) != (TRANSACTIONS_TYPE, VERSION) {
                    return unknown(second.kind, second.version);
                }
                let part = rkyv::from_bytes::<TransactionPart, rancor::Error>(second.payload);
                part.map_err(|error| damaged(error.to_string()))?
            }
            (kind, version) => return unknown(kind, version),
        };
        match rkyv::from_bytes::<Self, rancor::Error>(found.payload) {
            Ok(checkpoint) if checkpoint.is_consistent() => Ok(Self { transactions, ..checkpoint }),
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
        seal(INDEX_TYPE, VERSION, rkyv::to_bytes(self))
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

fn seal(kind: u16, version: u16, payload: Result<rkyv::util::AlignedVec, rancor::Error>) -> Bytes {
    let mut contents = Vec::new();
    envelope::seal(kind, version, &payload.expect("plain data serializes"), &mut contents);
    contents.into()
}
