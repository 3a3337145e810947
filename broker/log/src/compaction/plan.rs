//! When to compact, and which segments.

use std::iter;
use std::rc::Rc;

use crate::disk::Disk;
use crate::log::{Log, SegmentRef, State};
use crate::segment::Segment;

impl<D: Disk> Log<D> {
    /// `None` if no pass is due. Otherwise the dirty ratio, plus one if `max_compaction_lag_ms` has passed.
    pub fn compaction_urgency(&self, now_ms: i64) -> Option<f64> {
        let state = self.state.borrow();
        if !state.config.compact || state.check_open().is_err() {
            return None;
        }
        let segments = state.compactable(now_ms);
        let clean = segments.partition_point(|segment| segment.end().offset <= state.dirty_offset());
        let size =
            |segments: &[SegmentRef<D>]| segments.iter().map(|segment| segment.size_bytes()).sum::<u64>();
        let dirty_bytes = size(&segments[clean..]);
        let ratio = dirty_bytes as f64 / size(segments).max(1) as f64;

        let overdue = segments[clean..].iter().any(|segment| state.is_overdue(segment, now_ms));
        if overdue || state.active_is_overdue(now_ms) {
            return Some(1.0 + ratio);
        }
        let dirty_enough = dirty_bytes > 0 && ratio >= state.config.min_cleanable_dirty_ratio;
        let tombstones_due = segments.iter().any(|segment| segment.summary().delete_horizon_ms <= now_ms);
        (dirty_enough || tombstones_due).then_some(ratio)
    }
}

impl<D: Disk> State<D> {
    pub(super) fn dirty_offset(&self) -> i64 {
        self.compacted_offset.max(self.start_offset)
    }

    /// The rolled segments below the last stable offset, up to the first dirty one that is younger than
    /// `min_compaction_lag_ms`.
    pub(super) fn compactable(&self, now_ms: i64) -> &[SegmentRef<D>] {
        let rolled = &self.segments[..self.segments.len() - 1];
        let stable_offset = self.last_stable_offset();
        let rolled = &rolled[..rolled.partition_point(|segment| segment.end().offset <= stable_offset)];
        let lag_ms = self.config.min_compaction_lag_ms;
        let too_young = |segment: &SegmentRef<D>| {
            lag_ms > 0
                && segment.end().offset > self.dirty_offset()
                && now_ms.saturating_sub(segment.summary().newest_ms()) < lag_ms
        };
        &rolled[..rolled.iter().position(too_young).unwrap_or(rolled.len())]
    }

    /// Then it must roll, or a quiet log would never be compacted.
    pub(super) fn active_is_overdue(&self, now_ms: i64) -> bool {
        self.is_overdue(self.active(), now_ms)
    }

    fn is_overdue(&self, segment: &SegmentRef<D>, now_ms: i64) -> bool {
        let summary = segment.summary();
        let first_ms =
            if summary.first_timestamp >= 0 { summary.first_timestamp } else { summary.first_append_ms };
        !summary.is_empty() && now_ms.saturating_sub(first_ms) > self.config.max_compaction_lag_ms
    }
}

/// Runs of neighbours that would fit one segment even if nothing were dropped.
pub fn groups<F>(mut segments: &[Rc<Segment<F>>], max_bytes: u64) -> impl Iterator<Item = &[Rc<Segment<F>>]> {
    iter::from_fn(move || {
        let (first, others) = segments.split_first()?;
        let mut size_bytes = first.size_bytes();
        let joins = |next: &&Rc<Segment<F>>| {
            size_bytes += next.size_bytes();
            size_bytes <= max_bytes && first.summary().can_hold(next.end().offset - 1)
        };
        segments.split_off(..1 + others.iter().take_while(joins).count())
    })
}
