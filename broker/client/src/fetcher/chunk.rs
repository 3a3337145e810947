//! One partition's share of a Fetch response, on its way to the caller.

use std::ops::ControlFlow;

use bytes::{Buf, Bytes};
use millrace_wire::batch::{self, BatchHeader, Records};

use super::{Fetched, Slot};
use crate::ClientError;

pub struct Chunk {
    pub slot: usize,
    /// The offset after the last batch, which compaction may have left far from its last record.
    pub next_offset: i64,
    /// Whole batches.
    batches: Bytes,
    /// `(first offset, producer id)` of aborted transactions not yet reached, the earliest last.
    aborted_ahead: Vec<(i64, i64)>,
    aborting_producers: Vec<i64>,
}

impl Chunk {
    /// `None` if `records` holds no whole batch. `aborted` lists `(producer id, first offset)`.
    pub fn new(slot: usize, mut records: Bytes, aborted: &[(i64, i64)]) -> Result<Option<Self>, String> {
        let (mut whole_bytes, mut next_offset) = (0, None);
        for item in batch::split_batches(&records) {
            match item {
                Ok((header, bytes)) => {
                    whole_bytes += bytes.len();
                    next_offset = Some(header.next_offset());
                }
                Err(cause) if whole_bytes == 0 => return Err(cause.to_string()),
                // The next fetch starts at the damage, after the good batches have been handed out.
                Err(_) => break,
            }
        }
        records.truncate(whole_bytes);
        let mut aborted_ahead: Vec<_> = aborted.iter().map(|&(producer, first)| (first, producer)).collect();
        aborted_ahead.sort_unstable_by(|a, b| b.cmp(a));
        Ok(next_offset.map(|next_offset| Self {
            slot,
            next_offset,
            batches: records,
            aborted_ahead,
            aborting_producers: Vec::new(),
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Hands out records from the slot's position on, and moves it, until the end or a `Break`.
    pub fn hand_out(
        &mut self,
        slot: &mut Slot,
        check_crcs: bool,
        on_record: &mut impl FnMut(&Fetched) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, ClientError> {
        while !self.is_empty() {
            let header = BatchHeader::parse(&self.batches).map_err(|cause| slot.corrupt(cause))?;
            let size_bytes = header.size_bytes as usize;
            if check_crcs && !batch::crc_matches(&self.batches[..size_bytes]) {
                return Err(slot.corrupt("its CRC does not match"));
            }
            let mut flow = ControlFlow::Continue(());
            if self.is_visible(&header) {
                let mut records =
                    Records::new(&self.batches[..size_bytes]).map_err(|cause| slot.corrupt(cause))?;
                while flow.is_continue()
                    && let Some(record) = records.next_record().map_err(|cause| slot.corrupt(cause))?
                {
                    if record.offset >= slot.position {
                        slot.position = record.offset.saturating_add(1);
                        flow = on_record(&Fetched {
                            topic: &slot.topic,
                            partition: slot.partition,
                            leader_epoch: header.leader_epoch,
                            log_append_time: header.has(BatchHeader::LOG_APPEND_TIME),
                            record,
                        });
                    }
                }
            }
            if flow.is_continue() || slot.position >= header.next_offset() {
                slot.position = slot.position.max(header.next_offset());
                self.batches.advance(size_bytes);
            }
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Not a control batch, and not part of an aborted transaction.
    fn is_visible(&mut self, header: &BatchHeader) -> bool {
        while let Some((_, producer)) = self.aborted_ahead.pop_if(|(first, _)| *first <= header.last_offset())
        {
            self.aborting_producers.push(producer);
        }
        if header.has(BatchHeader::CONTROL) {
            self.aborting_producers.retain(|producer| *producer != header.producer_id);
            return false;
        }
        !(header.has(BatchHeader::TRANSACTIONAL) && self.aborting_producers.contains(&header.producer_id))
    }
}
