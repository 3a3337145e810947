//! Each segment's index of the transactions that its markers abort.
//!
//! The checkpoint has its length and checksum. The file is a cache: never synced, checked as it is read,
//! and rebuilt from the batches. Memory holds the entries not yet saved, and a little for each block of the rest.

mod file;

use bytes::{Buf, BufMut};
use millrace_wire::batch::crc32c;

use crate::disk::Disk;
use crate::error::LogError;
use crate::log::{Log, SegmentRef};
use crate::segment::Segment;

/// One read of a file: a little over 4 KiB.
const BLOCK_ENTRIES: usize = 128;
/// This many unsaved entries call for a checkpoint.
pub const MAX_UNSAVED_ENTRIES: usize = 4096;

/// An entry of a `.txnindex` file, in Kafka's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: i64,
    pub first_offset: i64,
    /// Its marker's.
    pub last_offset: i64,
    /// No transaction that ends later began below this.
    pub stable_offset: i64,
}

impl Aborted {
    pub const BYTES: usize = 34;
    const VERSION: i16 = 0;

    fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_i16(Self::VERSION);
        [self.producer_id, self.first_offset, self.last_offset, self.stable_offset]
            .into_iter()
            .for_each(|field| out.put_i64(field));
        bytes
    }

    /// `None` if the entry is cut short, or of another version.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() == Self::BYTES && bytes.get_i16() == Self::VERSION).then(|| Self {
            producer_id: bytes.get_i64(),
            first_offset: bytes.get_i64(),
            last_offset: bytes.get_i64(),
            stable_offset: bytes.get_i64(),
        })
    }
}

/// Sums up an index from its start to some entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Digest {
    count: u32,
    /// Each entry's is the CRC-32C of the one before and the entry.
    checksum: u32,
    /// The least first or stable offset: where a rebuild starts.
    from_offset: i64,
    last_offset: i64,
}

impl Default for Digest {
    fn default() -> Self {
        Self { count: 0, checksum: 0, from_offset: i64::MAX, last_offset: -1 }
    }
}

impl Digest {
    fn with(self, entry: &Aborted) -> Self {
        let mut chained = [0; 4 + Aborted::BYTES];
        chained[..4].copy_from_slice(&self.checksum.to_be_bytes());
        chained[4..].copy_from_slice(&entry.encode());
        Self {
            count: self.count + 1,
            checksum: crc32c(&chained),
            from_offset: self.from_offset.min(entry.first_offset).min(entry.stable_offset),
            last_offset: entry.last_offset,
        }
    }

    fn may_overlap(&self, from_offset: i64, to_offset: i64) -> bool {
        self.last_offset >= from_offset && self.from_offset < to_offset
    }

    fn file_bytes(&self) -> u64 {
        u64::from(self.count) * Aborted::BYTES as u64
    }
}

/// An index as the checkpoint lists it.
#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct ListedAborts {
    pub base_offset: i64,
    pub generation: u32,
    pub digest: Digest,
}

#[derive(Clone, Default)]
pub struct Aborts {
    whole: Digest,
    /// What the file should hold.
    saved: Digest,
    /// The digest after each full block of the file, as far as it has been read.
    blocks: Vec<Digest>,
    /// The file has been found to match `saved`, so `blocks` can be trusted.
    is_checked: bool,
    unsaved: Vec<Aborted>,
}

impl Aborts {
    pub fn stored(digest: Digest) -> Self {
        Self { whole: digest, saved: digest, ..Self::default() }
    }

    pub fn unsaved_count(&self) -> usize {
        self.unsaved.len()
    }
}

impl Extend<Aborted> for Aborts {
    fn extend<T: IntoIterator<Item = Aborted>>(&mut self, entries: T) {
        for entry in entries {
            self.whole = self.whole.with(&entry);
            self.unsaved.push(entry);
        }
    }
}

impl<F> Segment<F> {
    pub fn listed_aborts(&self) -> Option<ListedAborts> {
        let (digest, generation) = (self.aborts.borrow().whole, self.summary().generation);
        (digest.count > 0).then_some(ListedAborts { base_offset: self.base_offset, generation, digest })
    }
}

/// Adds the entries that reach into the range to `found`, and says whether later ones can.
fn gather(entries: &[Aborted], from_offset: i64, to_offset: i64, found: &mut Vec<Aborted>) -> bool {
    for entry in &entries[entries.partition_point(|entry| entry.last_offset < from_offset)..] {
        found.extend(Some(entry).filter(|entry| entry.first_offset < to_offset));
        if entry.stable_offset >= to_offset {
            return false;
        }
    }
    true
}

impl<D: Disk> Log<D> {
    /// The aborted transactions that begin below `to_offset` and end at or after `from_offset`, by their ends.
    pub(crate) async fn aborted_between(
        &self,
        from_offset: i64,
        to_offset: i64,
    ) -> Result<Vec<Aborted>, LogError> {
        let mut found = Vec::new();
        if from_offset >= to_offset {
            return Ok(found);
        }
        let segments: Vec<_> = {
            let segments = &self.state.borrow().segments;
            let passed = segments.partition_point(|segment| segment.end().offset <= from_offset);
            let overlaps = |it: &&SegmentRef<D>| it.aborts.borrow().whole.may_overlap(from_offset, to_offset);
            segments[passed..].iter().filter(overlaps).cloned().collect()
        };
        for segment in &segments {
            self.gather_aborted(segment, from_offset, to_offset, &mut found).await?;
        }
        Ok(found)
    }

    async fn gather_aborted(
        &self,
        segment: &SegmentRef<D>,
        from_offset: i64,
        to_offset: i64,
        found: &mut Vec<Aborted>,
    ) -> Result<(), LogError> {
        let mut _loading = None;
        if segment.aborts.borrow().saved.may_overlap(from_offset, to_offset) {
            _loading = Some(self.locks.loading_aborted.lock().await);
            let known = found.len();
            if !Box::pin(self.gather_saved(segment, from_offset, to_offset, found)).await? {
                found.truncate(known);
                Box::pin(self.rebuild_aborted(segment)).await?;
            }
        }
        gather(&segment.aborts.borrow().unsaved, from_offset, to_offset, found);
        Ok(())
    }

    /// The index that the segment has once it is cut at `end_offset`.
    pub(crate) async fn aborts_below(
        &self,
        segment: &SegmentRef<D>,
        end_offset: i64,
    ) -> Result<Aborts, LogError> {
        let mut kept = segment.aborts.borrow().clone();
        let mut entries = std::mem::take(&mut kept.unsaved);
        if kept.saved.last_offset >= end_offset {
            (kept, entries) = Default::default();
            self.gather_aborted(segment, 0, end_offset, &mut entries).await?;
        }
        kept.whole = kept.saved;
        kept.extend(entries.into_iter().filter(|entry| entry.last_offset < end_offset));
        Ok(kept)
    }
}
