//! Turns fetched batches into one list of records: by time, and each partition's in their order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet, VecDeque};

use millrace_wire::ErrorCode;
use millrace_wire::batch::{self, BatchHeader, Record, Records};
use serde::Serialize;

use super::content::{Content, Encoding, encode};
use super::fetch::Fetched;
use super::start::Position;
use crate::api::ApiError;

/// A larger record is listed without its contents.
pub const MAX_RECORD_BYTES: usize = 8 << 20;
/// About what a header takes beyond its key and value.
const HEADER_BYTES: usize = 96;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub records: usize,
    pub bytes: usize,
    pub encoding: Encoding,
}

#[derive(Serialize)]
pub struct Shown {
    partition: i32,
    offset: i64,
    timestamp: i64,
    #[serde(flatten)]
    contents: Contents,
    #[serde(skip)]
    pub bytes: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Contents {
    Whole {
        #[serde(flatten)]
        pair: Pair,
        headers: Vec<Pair>,
    },
    Omitted {
        omitted_bytes: usize,
    },
}

#[derive(Serialize)]
struct Pair {
    key: Option<Content>,
    key_encoding: Option<Encoding>,
    value: Option<Content>,
    value_encoding: Option<Encoding>,
}

impl Pair {
    fn new(key: Option<&[u8]>, value: Option<&[u8]>, wanted: Encoding) -> Self {
        let ((key, key_encoding), (value, value_encoding)) = (encode(key, wanted), encode(value, wanted));
        Self { key, key_encoding, value, value_encoding }
    }
}

fn show(partition: i32, record: &Record, wanted: Encoding) -> Shown {
    let size = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers: usize = record.headers.map(|(key, value)| HEADER_BYTES + key.len() + size(value)).sum();
    let (bytes, contents) = match size(record.key) + size(record.value) + headers {
        bytes @ ..=MAX_RECORD_BYTES => {
            let headers = record.headers.map(|(key, value)| Pair::new(Some(key), value, wanted)).collect();
            (bytes, Contents::Whole { pair: Pair::new(record.key, record.value, wanted), headers })
        }
        // It counts in full, so that one answer does not decompress many such records.
        omitted_bytes => (omitted_bytes, Contents::Omitted { omitted_bytes }),
    };
    Shown { partition, offset: record.offset, timestamp: record.timestamp, contents, bytes }
}

/// One partition's records from its position on, and the offset up to which nothing else is to be seen.
struct Decoded {
    records: VecDeque<Shown>,
    scanned_to: i64,
}

fn decode((answer, batches): &Fetched, position: &Position, bounds: Bounds) -> Result<Decoded, String> {
    let mut decoded = Decoded { records: VecDeque::new(), scanned_to: position.next_offset };
    let mut aborted_ahead = answer.aborted.clone().unwrap_or_default();
    aborted_ahead.sort_unstable_by_key(|&(_, first_offset)| Reverse(first_offset));
    let (mut aborting, mut bytes) = (HashSet::new(), 0);
    for item in batch::split_batches(batches) {
        let checked = item.map_err(|why| why.to_string()).and_then(|(header, batch)| {
            batch::crc_matches(batch).then_some((header, batch)).ok_or_else(|| "its CRC is wrong".to_owned())
        });
        let (header, batch) = match checked {
            Ok(whole) => whole,
            // The good records before the damage are handed out first.
            Err(_) if decoded.scanned_to > position.next_offset => break,
            Err(why) => return Err(why),
        };
        while let Some((producer, _)) = aborted_ahead.pop_if(|(_, first)| *first <= header.last_offset()) {
            aborting.insert(producer);
        }
        if header.has(BatchHeader::CONTROL) {
            aborting.remove(&header.producer_id);
        } else if !(header.has(BatchHeader::TRANSACTIONAL) && aborting.contains(&header.producer_id)) {
            let mut records = Records::new(batch).map_err(|why| why.to_string())?;
            while let Some(record) = records.next_record().map_err(|why| why.to_string())? {
                if record.offset >= position.until {
                    break;
                }
                if record.offset >= decoded.scanned_to {
                    let shown = show(position.partition, &record, bounds.encoding);
                    (bytes, decoded.scanned_to) = (bytes + shown.bytes, record.offset + 1);
                    decoded.records.push_back(shown);
                    if decoded.records.len() >= bounds.records || bytes >= bounds.bytes {
                        return Ok(decoded);
                    }
                }
            }
        }
        decoded.scanned_to = decoded.scanned_to.max(header.next_offset().min(position.until));
        if decoded.scanned_to >= position.until {
            break;
        }
    }
    Ok(decoded)
}

/// Moves each position past what is returned. The first record is returned whatever its size.
pub fn merge(
    mut fetched: Vec<Fetched>,
    positions: &mut [Position],
    bounds: Bounds,
) -> Result<Vec<Shown>, ApiError> {
    fetched.retain(|(_, batches)| !batches.is_empty());
    // Each partition may decode more than its even share, so that an uneven topic still fills the answer.
    let parts = fetched.len().div_ceil(4).max(1);
    let share =
        Bounds { records: bounds.records.div_ceil(parts), bytes: bounds.bytes.div_ceil(parts), ..bounds };
    let (mut queues, mut decoded_bytes) = (Vec::new(), 0);
    for fetched in &fetched {
        let Some(at) = positions.iter().position(|it| it.partition == fetched.0.index) else { continue };
        let decoded = decode(fetched, &positions[at], share).map_err(|why| {
            let Position { partition, next_offset, .. } = positions[at];
            let message =
                format!("the batch at offset {next_offset} of partition {partition} is damaged: {why}");
            ApiError::kafka(ErrorCode::CorruptMessage, message)
        })?;
        decoded_bytes += decoded.records.iter().map(|record| record.bytes).sum::<usize>();
        queues.push((at, decoded));
        if decoded_bytes > 2 * MAX_RECORD_BYTES {
            break;
        }
    }
    let head = |nth: usize, decoded: &Decoded| {
        decoded.records.front().map(|first| Reverse((first.timestamp, first.partition, nth)))
    };
    let mut heads: BinaryHeap<_> =
        queues.iter().enumerate().filter_map(|(nth, it)| head(nth, &it.1)).collect();
    let (mut merged, mut bytes) = (Vec::new(), 0);
    while let Some(Reverse((.., nth))) = heads.pop() {
        let (at, decoded) = &mut queues[nth];
        bytes += decoded.records[0].bytes;
        if merged.len() == bounds.records || (bytes > bounds.bytes && !merged.is_empty()) {
            break;
        }
        merged.extend(decoded.records.pop_front());
        // What this partition has beyond the decoded part may be older than the others' next records.
        if decoded.records.is_empty()
            && decoded.scanned_to < positions[*at].end_offset.min(positions[*at].until)
        {
            break;
        }
        heads.extend(head(nth, decoded));
    }
    for (at, decoded) in queues {
        let position = &mut positions[at];
        position.next_offset = decoded.records.front().map_or(decoded.scanned_to, |first| first.offset);
        position.end_offset = position.end_offset.max(decoded.scanned_to);
    }
    Ok(merged)
}
