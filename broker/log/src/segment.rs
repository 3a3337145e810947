//! What is known in memory about one segment file.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use millrace_wire::batch::{BatchHeader, NO_TIMESTAMP};

use crate::aborted::Aborts;
use crate::index::{Density, Index, Mark};
use crate::tail::Tail;

/// Kafka's tools keep offsets within a segment in 31 bits.
const MAX_OFFSET_SPAN: i64 = i32::MAX as i64;
/// Leaves room, so that no sum of offsets overflows.
pub const MAX_OFFSET: i64 = i64::MAX / 2;

/// A segment as the checkpoint lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Summary {
    pub base_offset: i64,
    /// How often compaction has replaced the file of this name.
    pub generation: u32,
    pub end: Mark,
    /// The greatest timestamp in the first batch.
    pub first_timestamp: i64,
    /// The broker's times of the first and last append, which stand in for records without timestamps.
    pub first_append_ms: i64,
    pub last_append_ms: i64,
    /// When compaction may first drop a tombstone from this segment.
    pub delete_horizon_ms: i64,
}

impl Summary {
    pub fn empty(base_offset: i64) -> Self {
        Self {
            base_offset,
            generation: 0,
            end: Mark::start(base_offset),
            first_timestamp: NO_TIMESTAMP,
            first_append_ms: 0,
            last_append_ms: 0,
            delete_horizon_ms: i64::MAX,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.end.position == 0
    }

    pub fn can_hold(&self, last_offset: i64) -> bool {
        last_offset - self.base_offset <= MAX_OFFSET_SPAN
    }

    /// Whether the gap before a leader's batch calls for a segment named by that batch: either no other
    /// could hold it, or its offset, which the CRC does not cover, would still look right if a power
    /// loss zeroed its first bytes.
    pub fn must_skip_to(&self, header: &BatchHeader) -> bool {
        let width = |offset: i64| offset.leading_zeros() / 8;
        header.last_offset() - self.end.offset > MAX_OFFSET_SPAN
            || (!self.is_empty() && width(header.base_offset) != width(self.end.offset))
    }

    pub fn add(&mut self, header: &BatchHeader, now_ms: i64) {
        if self.is_empty() {
            self.first_timestamp = header.max_timestamp;
            self.first_append_ms = now_ms;
        }
        self.end = self.end.after(header);
        self.last_append_ms = now_ms;
    }

    pub fn newest_ms(&self) -> i64 {
        if self.end.max_timestamp >= 0 { self.end.max_timestamp } else { self.last_append_ms }
    }
}

pub struct Segment<F> {
    pub base_offset: i64,
    /// Committed batches only.
    summary: Cell<Summary>,
    pub synced_bytes: Cell<u64>,
    /// False for a new log's first segment, whose file is made by the first write.
    pub has_file: Cell<bool>,
    pub name_is_durable: Cell<bool>,
    /// No longer part of the log: its name may be gone, or belong to another file.
    pub retired: Cell<bool>,

    /// Shared with the operations that are using it, which the store can tell by the count.
    pub file: RefCell<Option<Rc<F>>>,
    pub file_used_lately: Cell<bool>,

    pub index: RefCell<Index>,
    /// How much of the segment its index file covers. Until that is read, it is taken to be complete.
    pub index_saved_bytes: Cell<u64>,
    pub index_is_evictable: Cell<bool>,
    pub index_used_lately: Cell<bool>,

    pub tail: RefCell<Tail>,
    pub aborts: RefCell<Aborts>,
}

impl<F> Segment<F> {
    /// A segment whose file holds what `summary` says, durably.
    pub fn synced(summary: Summary) -> Rc<Self> {
        Rc::new(Self {
            base_offset: summary.base_offset,
            summary: Cell::new(summary),
            synced_bytes: Cell::new(summary.end.position),
            has_file: Cell::new(true),
            name_is_durable: Cell::new(true),
            retired: Cell::new(false),
            file: RefCell::new(None),
            file_used_lately: Cell::new(false),
            index: RefCell::new(Index::new(summary.end)),
            index_saved_bytes: Cell::new(summary.end.position),
            index_is_evictable: Cell::new(false),
            index_used_lately: Cell::new(false),
            tail: RefCell::default(),
            aborts: RefCell::default(),
        })
    }

    pub fn empty(base_offset: i64, has_file: bool) -> Rc<Self> {
        let segment = Self::synced(Summary::empty(base_offset));
        segment.has_file.set(has_file);
        segment.name_is_durable.set(false);
        segment
    }

    pub fn summary(&self) -> Summary {
        self.summary.get()
    }

    pub fn start(&self) -> Mark {
        Mark::start(self.base_offset)
    }

    pub fn end(&self) -> Mark {
        self.summary.get().end
    }

    pub fn size_bytes(&self) -> u64 {
        self.end().position
    }

    /// Makes a batch that is in the file part of the segment.
    pub fn add(&self, header: &BatchHeader, density: Density, now_ms: i64) {
        let mut summary = self.summary.get();
        summary.add(header, now_ms);
        self.summary.set(summary);
        self.index.borrow_mut().add(summary.end, density);
    }

    pub fn set_delete_horizon(&self, delete_horizon_ms: i64) {
        self.summary.update(|summary| Summary { delete_horizon_ms, ..summary });
    }

    pub fn retire(&self) {
        self.retired.set(true);
        self.file.take();
    }
}
