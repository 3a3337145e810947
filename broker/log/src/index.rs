//! A segment's sparse index in memory.
//!
//! Every batch gets a mark, and old marks are thinned out as the segment grows. The newest marks and the
//! places where readers stopped are spared, so a reader that keeps going finds its place without a scan.

use millrace_wire::batch::{BatchHeader, NO_TIMESTAMP};

const NEWEST_SPARED: usize = 32;
const BOOKMARKS: usize = 8;
const MIN_GROWTH: usize = 32;

/// A boundary between batches, with a summary of all that lies before it in the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Mark {
    /// One past the last offset before the mark. After a gap, the next batch starts higher.
    pub offset: i64,
    pub position: u64,
    pub max_timestamp: i64,
}

impl Mark {
    pub fn start(base_offset: i64) -> Self {
        Self { offset: base_offset, position: 0, max_timestamp: NO_TIMESTAMP }
    }

    /// The mark on the other side of the batch that follows this one.
    pub fn after(self, header: &BatchHeader) -> Self {
        Self {
            offset: header.next_offset(),
            position: self.position + u64::from(header.size_bytes),
            max_timestamp: self.max_timestamp.max(header.max_timestamp),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Density {
    pub interval_bytes: u64,
    pub max_marks: usize,
}

pub struct Index {
    /// Rising in position, offset and time.
    marks: Vec<Mark>,
    /// Marks before this one are not loaded.
    loaded_from: Mark,
    thin_at_len: usize,
    /// The offsets that readers will ask for next, newest first.
    bookmarks: [i64; BOOKMARKS],
}

impl Index {
    pub fn new(loaded_from: Mark) -> Self {
        let thin_at_len = NEWEST_SPARED + MIN_GROWTH;
        Self { marks: Vec::new(), loaded_from, thin_at_len, bookmarks: [-1; BOOKMARKS] }
    }

    pub fn loaded_from(&self) -> Mark {
        self.loaded_from
    }

    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    /// The last known mark that `reached` accepts, given that it accepts `known` and all before it.
    pub fn last_where(&self, known: Mark, reached: impl Fn(&Mark) -> bool) -> Mark {
        let found = self.marks[..self.marks.partition_point(&reached)].last();
        let candidates = found.into_iter().chain(Some(&self.loaded_from).filter(|mark| reached(mark)));
        *candidates.fold(&known, |best, mark| if mark.position > best.position { mark } else { best })
    }

    pub fn add(&mut self, mark: Mark, density: Density) {
        if self.marks.last().is_none_or(|last| last.position < mark.position) {
            self.marks.push(mark);
        } else if let Err(at) = self.marks.binary_search_by_key(&mark.position, |known| known.position) {
            self.marks.insert(at, mark);
        }
        if self.marks.len() >= self.thin_at_len {
            self.thin(density);
        }
    }

    /// Completes the index with the marks up to `loaded_from`.
    pub fn load(&mut self, start: Mark, mut earlier: Vec<Mark>, density: Density) {
        earlier.append(&mut self.marks);
        earlier.sort_by_key(|mark| mark.position);
        earlier.dedup_by_key(|mark| mark.position);
        self.marks = earlier;
        self.loaded_from = start;
        self.thin(density);
    }

    /// The index of the segment if it ended at `end`.
    pub fn up_to(&self, end: Mark) -> Self {
        let mut index =
            Self::new(if self.loaded_from.position < end.position { self.loaded_from } else { end });
        index.marks.extend(self.marks.iter().take_while(|mark| mark.position <= end.position));
        index
    }

    /// Notes that a reader went on from one offset to another.
    pub fn move_bookmark(&mut self, from_offset: i64, to_offset: i64) {
        let replaced = self.bookmarks.iter().position(|&offset| offset == from_offset || offset == to_offset);
        self.bookmarks.copy_within(..replaced.unwrap_or(BOOKMARKS - 1), 1);
        self.bookmarks[0] = to_offset;
    }

    fn thin(&mut self, density: Density) {
        let size_bytes = self.marks.last().map_or(0, |mark| mark.position);
        let spacing_bytes = density.interval_bytes.max(size_bytes / density.max_marks as u64);
        let newest = self.marks.get(self.marks.len().saturating_sub(NEWEST_SPARED));
        let spared_from = newest.map_or(0, |mark| mark.position);
        let mut lasting_position = 0;
        self.marks.retain(|mark| {
            let lasts = mark.position - lasting_position >= spacing_bytes;
            if lasts {
                lasting_position = mark.position;
            }
            lasts || mark.position >= spared_from || self.bookmarks.contains(&mark.offset)
        });
        let growth = (self.marks.len() / 4).max(MIN_GROWTH);
        self.thin_at_len = self.marks.len() + growth;
        self.marks.shrink_to(self.thin_at_len * 2);
        self.marks.reserve_exact(growth);
    }
}
