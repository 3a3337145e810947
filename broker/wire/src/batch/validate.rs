//! Decides whether a client's batch may enter a log, in the order of Kafka's checks.

use bytes::BytesMut;

use super::rewrite::Rewriter;
use super::survey::Survey;
use super::turns::Turn;
use super::{
    BatchError, BatchHeader, Compression, HEADER_BYTES, HeaderError, Levels, NO_PRODUCER_ID, Record, Records,
    crc_matches, reseal, split_batches,
};
use crate::ErrorCode;

const FIRST_PRODUCE_VERSION_WITH_ZSTD: i16 = 7;
/// Rewriting holds a whole record: up to this size, or the topic's limit for a batch if that is larger.
const MAX_REWRITTEN_RECORD_BYTES: usize = 16 << 20;

/// A topic's settings, as far as they concern a produced batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub max_message_bytes: u32,
    pub compacted: bool,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `None` keeps the producer's codec.
    pub target_compression: Option<Compression>,
    pub compression_levels: Levels,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_message_bytes: 1_048_588,
            compacted: false,
            log_append_time: false,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 3_600_000,
            target_compression: None,
            compression_levels: Levels::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: Option<String>,
    /// Each with the record's position in the batch.
    pub record_errors: Vec<(i32, String)>,
}

#[cold]
fn reject(code: ErrorCode, message: impl std::fmt::Display) -> Rejection {
    Rejection { code, message: Some(message.to_string()), record_errors: Vec::new() }
}

impl From<BatchError> for Rejection {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::TooLarge(_) => ErrorCode::MessageTooLarge,
            BatchError::Header(HeaderError::Length(_) | HeaderError::Magic(2..)) => ErrorCode::CorruptMessage,
            _ => ErrorCode::InvalidRecord,
        };
        reject(code, error)
    }
}

/// Checks one partition's records from a Produce request, and leaves in `records` the batch to append.
///
/// That is the batch as it came, unless its max timestamp, its records' offsets or its codec have to
/// change. `pause` is awaited before a codec starts, and after about every 256 KiB of its work.
pub async fn validate(
    records: &mut BytesMut,
    produce_version: i16,
    rules: &Rules,
    now_ms: i64,
    pause: impl AsyncFn(),
) -> Result<BatchHeader, Rejection> {
    let mut header = only_batch(records, produce_version)?;
    records.truncate(header.size_bytes as usize);
    check_header(&header, records, rules)?;
    let survey = Survey::run(&header, &records[HEADER_BYTES..], rules, now_ms, &pause).await?;
    if survey.bad_timestamps + survey.missing_keys > 0 {
        return Err(reject_records(survey));
    }

    let source = header.compression().unwrap_or_default();
    let target = rules.target_compression.unwrap_or(source);
    if target != source || !survey.offsets_in_order {
        // Boxed to keep the common path's future small.
        (header, *records) = Box::pin(rewrite(records, header, target, rules, &pause)).await?;
    }
    let (attributes, max_timestamp) = if rules.log_append_time {
        (header.attributes | BatchHeader::LOG_APPEND_TIME, now_ms)
    } else {
        (header.attributes & !BatchHeader::LOG_APPEND_TIME, survey.max_timestamp)
    };
    if (attributes, max_timestamp) != (header.attributes, header.max_timestamp) {
        header = BatchHeader { attributes, max_timestamp, ..header };
        header.write(records);
        header.crc = reseal(records);
    }
    Ok(header)
}

/// Like Kafka, ignores a partial batch after the first.
fn only_batch(records: &[u8], produce_version: i16) -> Result<BatchHeader, Rejection> {
    let mut batches = split_batches(records);
    let Some((header, _)) = batches.next().transpose()? else {
        return Err(reject(ErrorCode::InvalidRecord, "the request has no whole batch for this partition"));
    };
    if header.compression() == Some(Compression::Zstd) && produce_version < FIRST_PRODUCE_VERSION_WITH_ZSTD {
        return Err(reject(ErrorCode::UnsupportedCompressionType, "zstd needs Produce v7 or later"));
    }
    if batches.next().transpose()?.is_some() {
        return Err(reject(
            ErrorCode::InvalidRecord,
            "the request has more than one batch for this partition",
        ));
    }
    Ok(header)
}

fn check_header(header: &BatchHeader, batch: &[u8], rules: &Rules) -> Result<(), Rejection> {
    let invalid = |message: std::fmt::Arguments<'_>| Err(reject(ErrorCode::InvalidRecord, message));
    if header.base_offset != 0 {
        return invalid(format_args!("the batch's base offset is {}, and must be 0", header.base_offset));
    }
    check_size(batch.len(), rules)?;
    if !crc_matches(batch) {
        return Err(reject(ErrorCode::CorruptMessage, "the batch's CRC does not match"));
    }
    let (count, last) = (header.record_count, header.last_offset_delta);
    if count <= 0 || count - 1 != last {
        return invalid(format_args!("the batch declares {count} records with the offsets 0 to {last}"));
    }
    if header.has(BatchHeader::CONTROL) {
        return invalid(format_args!("clients may not write control batches"));
    }
    if header.producer_id > NO_PRODUCER_ID && header.base_sequence < 0 {
        return invalid(format_args!(
            "the batch has a producer id, and the sequence {}",
            header.base_sequence
        ));
    }
    if rules.log_append_time && header.has(BatchHeader::LOG_APPEND_TIME) {
        return Err(reject(ErrorCode::InvalidTimestamp, "producers may not set the type LogAppendTime"));
    }
    Ok(())
}

fn check_size(size_bytes: usize, rules: &Rules) -> Result<(), Rejection> {
    let limit = rules.max_message_bytes;
    if size_bytes > limit as usize {
        let message = format_args!("the batch has {size_bytes} bytes, and max.message.bytes is {limit}");
        return Err(reject(ErrorCode::MessageTooLarge, message));
    }
    Ok(())
}

fn reject_records(survey: Survey) -> Rejection {
    let (code, count, cause) = match survey.bad_timestamps {
        0 => (ErrorCode::InvalidRecord, survey.missing_keys, "have no key, which a compacted topic needs"),
        count => (ErrorCode::InvalidTimestamp, count, "have a timestamp that is out of range"),
    };
    Rejection {
        record_errors: survey.record_errors,
        ..reject(code, format_args!("{count} record(s) {cause}"))
    }
}

async fn rewrite(
    batch: &mut [u8],
    mut header: BatchHeader,
    target: Compression,
    rules: &Rules,
    pause: &impl AsyncFn(),
) -> Result<(BatchHeader, BytesMut), Rejection> {
    // With this flag, the reader would hide the records' own timestamps.
    header.attributes &= !BatchHeader::LOG_APPEND_TIME;
    header.write(batch);
    pause().await;
    let _turn = Turn::take().await;
    let max_record_bytes = MAX_REWRITTEN_RECORD_BYTES.max(rules.max_message_bytes as usize);
    let mut records = Records::with_record_limit(batch, max_record_bytes)?;
    let mut rewriter = Rewriter::new(header, target, rules.compression_levels);
    let mut offset = 0;
    while let Some(record) = records.next_record()? {
        if rewriter.push(&Record { offset, ..record }) {
            check_size(rewriter.size_bytes(), rules)?;
            pause().await;
        }
        offset += 1;
    }
    let (header, batch) = rewriter.finish();
    check_size(batch.len(), rules)?;
    Ok((header, batch))
}
