//! When the record at an offset was written, for a reader's lag in time.

use millrace_wire::batch::BatchHeader;

use crate::disk::Disk;
use crate::error::LogError;
use crate::log::Log;
use crate::scan::Scanner;

/// After this many markers in a row, the next one stands for the record that is looked for.
const MAX_SKIPPED_MARKERS: usize = 256;

impl<D: Disk> Log<D> {
    /// The greatest timestamp in the first batch of records from `offset` on. `None` if only transaction
    /// markers lie between there and `until_offset`. It reads only headers, and disturbs no reader's place.
    pub async fn time_at(&self, offset: i64, until_offset: i64) -> Result<Option<i64>, LogError> {
        self.until_settled(async || {
            let (mut offset, mut skipped) = (offset.max(self.start_offset()), 0);
            while let Some(segment) = self.segment_reaching(offset).filter(|_| offset < until_offset) {
                let from = self.find_mark(&segment, segment.start(), |mark| mark.offset <= offset).await?;
                let end = segment.end();
                let mut scanner = Scanner::new(self, &segment, from, end.position);
                while let Some(header) = scanner.peek().await? {
                    if header.base_offset >= until_offset {
                        return Ok(None);
                    }
                    if header.last_offset() >= offset {
                        let has_records = !header.has(BatchHeader::CONTROL) && header.record_count > 0;
                        if has_records || skipped == MAX_SKIPPED_MARKERS {
                            return Ok(Some(header.max_timestamp));
                        }
                        skipped += 1;
                    }
                    scanner.skip(&header);
                }
                offset = end.offset.max(offset + 1);
            }
            Ok(None)
        })
        .await
    }
}
