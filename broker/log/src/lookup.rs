//! Finding records by their timestamps.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use millrace_wire::batch::{NO_TIMESTAMP, visit_times};

use crate::disk::Disk;
use crate::error::LogError;
use crate::log::{Log, SegmentRef};
use crate::scan::Scanner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pick {
    First,
    Greatest,
}

impl<D: Disk> Log<D> {
    /// The first record whose timestamp is at least `timestamp`.
    pub async fn offset_for_time(&self, timestamp: i64) -> Result<Option<Found>, LogError> {
        self.until_settled(async || {
            let mut segments = self.state.borrow().segments.clone();
            segments.retain(|segment| segment.end().max_timestamp >= timestamp);
            for segment in &segments {
                if let Some(found) = self.search(segment, timestamp, Pick::First).await? {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        })
        .await
    }

    /// The first of the records with the greatest timestamp.
    pub async fn offset_of_max_timestamp(&self) -> Result<Option<Found>, LogError> {
        self.until_settled(async || {
            let mut segments = self.state.borrow().segments.clone();
            segments.sort_by_key(|segment| Reverse(segment.end().max_timestamp));
            let rank = |found: &Found| (found.timestamp, Reverse(found.offset));
            let mut best: Option<Found> = None;
            for segment in &segments {
                let claimed = segment.end().max_timestamp;
                let beaten = |best| rank(best) >= (claimed, Reverse(segment.base_offset));
                if claimed <= NO_TIMESTAMP || best.as_ref().is_some_and(beaten) {
                    continue;
                }
                let mut found = self.search(segment, claimed, Pick::First).await?;
                if found.is_none() {
                    // That record was deleted or compacted away.
                    found =
                        self.search(segment, best.map_or(0, |best| best.timestamp), Pick::Greatest).await?;
                }
                best = best.into_iter().chain(found).max_by_key(rank);
            }
            Ok(best)
        })
        .await
    }

    async fn search(
        &self,
        segment: &SegmentRef<D>,
        mut min_timestamp: i64,
        pick: Pick,
    ) -> Result<Option<Found>, LogError> {
        let start_offset = self.start_offset();
        let from = self
            .find_mark(segment, segment.start(), |mark| {
                mark.max_timestamp < min_timestamp || mark.offset <= start_offset
            })
            .await?;
        let mut scanner = Scanner::new(self, segment, from, segment.size_bytes());
        let mut found = None;
        while let Some(header) = scanner.peek().await? {
            if header.max_timestamp >= min_timestamp && header.last_offset() >= start_offset {
                let batch = scanner.batch(&header).await?;
                let is_final = |found: Found| pick == Pick::First || found.timestamp == i64::MAX;
                let visit = |offset, timestamp| {
                    if timestamp >= min_timestamp && offset >= start_offset {
                        found = Some(Found { offset, timestamp, leader_epoch: header.leader_epoch });
                        min_timestamp = timestamp.saturating_add(1);
                    }
                    if found.is_some_and(is_final) {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    }
                };
                let visited = visit_times(&batch, async || self.disk().pause().await, visit).await;
                visited.map_err(|error| scanner.unreadable(error))?;
                if found.is_some_and(is_final) {
                    break;
                }
            }
            scanner.skip(&header);
        }
        Ok(found)
    }
}
