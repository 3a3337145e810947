//! What the logs of one shard share: the disk, and the budgets for open files, indexes and tail copies.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::disk::Disk;
use crate::index::Index;
use crate::segment::Segment;

/// The marks that the active segments share, and again those of loaded older segments: 6 MiB each.
const INDEX_BUDGET_MARKS: usize = 256 << 10;
const MAX_SEGMENT_MARKS: usize = 4096;
const MIN_SEGMENT_MARKS: usize = 128;
const MAX_PASSING_FILES: usize = 64;
const MIN_SWEEP_LEN: usize = 64;
/// What a tail copy costs beyond its bytes.
const TAIL_OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct StoreLimits {
    /// Compaction's output and the files that a caller keeps in a `Slice` come on top.
    pub open_files: usize,
    pub tail_cache_bytes: usize,
}

/// Segments that hold a share of some budget, oldest first.
struct Holders<F> {
    queue: VecDeque<(Weak<Segment<F>>, usize)>,
    held: usize,
    /// The length of the queue at which deleted segments are next taken out of it.
    sweep_len: usize,
}

impl<F> Holders<F> {
    fn new() -> RefCell<Self> {
        RefCell::new(Self { queue: VecDeque::new(), held: 0, sweep_len: MIN_SWEEP_LEN })
    }

    fn push(&mut self, segment: &Rc<Segment<F>>, share: usize) {
        // Each keeps its allocation, and a budget as large as the open-file limit would never push it out.
        if self.queue.len() >= self.sweep_len {
            self.queue.retain(|(holder, _)| holder.strong_count() > 0);
            self.held = self.queue.iter().map(|(_, share)| share).sum();
            self.sweep_len = (2 * self.queue.len()).max(MIN_SWEEP_LEN);
        }
        self.queue.push_back((Rc::downgrade(segment), share));
        self.held += share;
    }

    /// Asks the oldest to `release` their share until `limit` is met. One that declines goes to the back
    /// and is asked once more, which approximates least-recently-used at the cost of a flag.
    fn shrink_to(&mut self, limit: usize, release: impl Fn(&Segment<F>) -> bool) -> bool {
        for _ in 0..self.queue.len() * 2 {
            let Some((holder, share)) = self.queue.pop_front_if(|_| self.held > limit) else { break };
            match holder.upgrade() {
                Some(segment) if !release(&segment) => self.queue.push_back((holder, share)),
                _ => self.held -= share,
            }
        }
        self.held <= limit
    }
}

pub struct Store<D: Disk> {
    pub(crate) disk: D,
    pub(crate) open_logs: Cell<usize>,
    max_kept_files: usize,
    kept_files: RefCell<Holders<D::File>>,
    passing_files: Semaphore,
    indexes: RefCell<Holders<D::File>>,
    tail_cache_bytes: usize,
    tails: RefCell<Holders<D::File>>,
}

impl<D: Disk> Store<D> {
    pub fn new(disk: D, limits: StoreLimits) -> Rc<Self> {
        let passing_files = (limits.open_files / 4).clamp(1, MAX_PASSING_FILES);
        Rc::new(Self {
            disk,
            open_logs: Cell::new(0),
            max_kept_files: limits.open_files.saturating_sub(passing_files).max(1),
            kept_files: Holders::new(),
            passing_files: Semaphore::new(passing_files),
            indexes: Holders::new(),
            tail_cache_bytes: limits.tail_cache_bytes,
            tails: Holders::new(),
        })
    }

    pub fn disk(&self) -> &D {
        &self.disk
    }

    /// Leave to have one file open for a moment. Its holder must wait for nothing but the disk.
    pub(crate) async fn file_permit(&self) -> SemaphorePermit<'_> {
        self.passing_files.acquire().await.expect("the semaphore is never closed")
    }

    /// Keeps the segment's file open for later, unless all kept files are in use.
    pub(crate) fn keep_file(&self, segment: &Rc<Segment<D::File>>, file: &Rc<D::File>) -> bool {
        let mut kept = self.kept_files.borrow_mut();
        let has_room = kept.shrink_to(self.max_kept_files - 1, |holder| {
            let mut file = holder.file.borrow_mut();
            if !holder.file_used_lately.take() {
                file.take_if(|file| Rc::strong_count(file) == 1);
            }
            file.is_none()
        });
        if has_room {
            segment.file.replace(Some(file.clone()));
            kept.push(segment, 1);
        }
        has_room
    }

    pub(crate) fn marks_per_segment(&self) -> usize {
        (INDEX_BUDGET_MARKS / self.open_logs.get().max(1)).clamp(MIN_SEGMENT_MARKS, MAX_SEGMENT_MARKS)
    }

    /// Lets the index of a segment that no longer grows be dropped when others need the room.
    pub(crate) fn make_index_evictable(&self, segment: &Rc<Segment<D::File>>) {
        let marks = segment.index.borrow().marks().len();
        if marks == 0 || segment.index_is_evictable.replace(true) {
            return;
        }
        let mut indexes = self.indexes.borrow_mut();
        indexes.shrink_to(INDEX_BUDGET_MARKS, |holder| {
            if holder.index_used_lately.take() {
                return false;
            }
            holder.index.replace(Index::new(holder.end()));
            holder.index_is_evictable.set(false);
            true
        });
        // Readers add marks of their own.
        indexes.push(segment, marks.max(MIN_SEGMENT_MARKS / 2));
    }

    pub(crate) fn cache_tail(&self, segment: &Rc<Segment<D::File>>, position: u64, copy: Bytes) {
        let share = copy.len() + TAIL_OVERHEAD_BYTES;
        let Some(limit) = self.tail_cache_bytes.checked_sub(share) else { return };
        let mut tails = self.tails.borrow_mut();
        tails.shrink_to(limit, |holder| {
            holder.tail.borrow_mut().drop_oldest();
            true
        });
        segment.tail.borrow_mut().push(position, copy);
        tails.push(segment, share);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deleted_segments_do_not_pile_up_below_the_budget() {
        let (mut holders, kept) = (Holders::<()>::new().into_inner(), Segment::empty(0, false));
        holders.push(&kept, 1000);
        (0..10_000).for_each(|_| holders.push(&Segment::empty(0, false), 1));
        assert!(holders.queue.len() <= MIN_SWEEP_LEN);
        assert_eq!(holders.held, 999 + holders.queue.len());
    }
}
