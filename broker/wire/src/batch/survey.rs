//! One pass over a produced batch's records, checking each and keeping none.

use super::decompress::{MAX_DECOMPRESSED_BYTES, Stream};
use super::turns::Turn;
use super::{BatchError, BatchHeader, Compression, NO_TIMESTAMP, Rules, record};
use crate::varint;

const PAUSE_EVERY_BYTES: usize = 256 << 10;
/// Up to this size a record is decompressed whole; larger ones are skimmed.
const MAX_BUFFERED_RECORD_BYTES: usize = 64 << 10;
/// Keeps a refusal from being far larger than the batch that it refuses.
const MAX_REPORTED_RECORDS: usize = 100;

pub struct Survey {
    pub max_timestamp: i64,
    pub offsets_in_order: bool,
    pub bad_timestamps: usize,
    pub missing_keys: usize,
    pub record_errors: Vec<(i32, String)>,
    seen: i32,
    base_timestamp: i64,
    earliest_ms: i64,
    latest_ms: i64,
    needs_keys: bool,
}

enum Halt {
    Invalid(BatchError),
    /// The batch is large, and other large ones hold all the turns.
    NoTurn,
}

impl From<BatchError> for Halt {
    fn from(error: BatchError) -> Self {
        Self::Invalid(error)
    }
}

impl Survey {
    pub async fn run(
        header: &BatchHeader,
        payload: &[u8],
        rules: &Rules,
        now_ms: i64,
        pause: &impl AsyncFn(),
    ) -> Result<Self, BatchError> {
        let mut survey = Self::new(header, rules, now_ms);
        if header.compression() == Some(Compression::None) {
            if survey.check_whole_records(payload)? != payload.len() {
                return Err(BatchError::MalformedRecord);
            }
        } else {
            // A request may hold thousands of batches, each too small to pause in.
            pause().await;
            let mut turn = None;
            loop {
                let stream = Stream::new(header, payload)?;
                match (Pass { stream, survey: &mut survey, turn, paused_at_bytes: 0, pause }).run().await {
                    Ok(()) => break,
                    Err(Halt::Invalid(error)) => return Err(error),
                    // The decoder is gone, so waiting holds no memory. Little work is done twice.
                    Err(Halt::NoTurn) => turn = Some(Turn::take().await),
                }
                survey = Self::new(header, rules, now_ms);
            }
        }
        if survey.seen == header.record_count {
            Ok(survey)
        } else {
            Err(BatchError::Count(header.record_count))
        }
    }

    fn new(header: &BatchHeader, rules: &Rules, now_ms: i64) -> Self {
        let (earliest_ms, latest_ms) = if rules.log_append_time {
            (i64::MIN, i64::MAX)
        } else {
            (
                now_ms.saturating_sub(rules.timestamp_before_max_ms),
                now_ms.saturating_add(rules.timestamp_after_max_ms),
            )
        };
        Self {
            max_timestamp: NO_TIMESTAMP,
            offsets_in_order: true,
            bad_timestamps: 0,
            missing_keys: 0,
            record_errors: Vec::new(),
            seen: 0,
            base_timestamp: header.base_timestamp,
            earliest_ms,
            latest_ms,
            needs_keys: rules.compacted,
        }
    }

    /// Returns the size of the whole records at the start of `bytes`.
    fn check_whole_records(&mut self, bytes: &[u8]) -> Result<usize, BatchError> {
        let mut rest = bytes;
        while let Some(body) = record::split_body(&mut rest) {
            let Some(record) = record::parse(body) else { return Err(BatchError::MalformedRecord) };
            self.note(record.offset, record.timestamp, record.key.is_some());
        }
        Ok(bytes.len() - rest.len())
    }

    #[inline(always)]
    fn note(&mut self, offset_delta: i64, timestamp_delta: i64, has_key: bool) {
        let timestamp = self.base_timestamp.wrapping_add(timestamp_delta);
        if self.needs_keys && !has_key {
            self.refuse_missing_key();
        } else if (timestamp < self.earliest_ms || timestamp > self.latest_ms) && timestamp != NO_TIMESTAMP {
            self.refuse_timestamp(timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.offsets_in_order &= offset_delta == i64::from(self.seen);
        self.seen += 1;
    }

    #[cold]
    fn refuse_missing_key(&mut self) {
        self.missing_keys += 1;
        self.report(format_args!("A compacted topic cannot accept a record without a key"));
    }

    #[cold]
    fn refuse_timestamp(&mut self, timestamp: i64) {
        self.bad_timestamps += 1;
        let (earliest, latest) = (self.earliest_ms, self.latest_ms);
        self.report(format_args!(
            "Timestamp {timestamp} is out of range: the topic accepts [{earliest}, {latest}]"
        ));
    }

    fn report(&mut self, message: std::fmt::Arguments<'_>) {
        if self.record_errors.len() < MAX_REPORTED_RECORDS {
            self.record_errors.push((self.seen, message.to_string()));
        }
    }
}

struct Pass<'a, P> {
    stream: Stream<'a>,
    survey: &'a mut Survey,
    turn: Option<Turn>,
    paused_at_bytes: usize,
    pause: &'a P,
}

impl<P: AsyncFn()> Pass<'_, P> {
    async fn run(mut self) -> Result<(), Halt> {
        loop {
            let checked_bytes = self.survey.check_whole_records(self.stream.available())?;
            self.stream.consume(checked_bytes);
            self.pace().await?;
            if self.stream.peek(1)?.is_empty() {
                return Ok(());
            }
            // This record lies across two pieces, or starts the next one.
            let body_bytes = self.stream.length()?.ok_or(BatchError::MalformedRecord)?;
            if body_bytes > MAX_BUFFERED_RECORD_BYTES {
                self.skim_record(body_bytes).await?;
            } else {
                let record =
                    record::parse(self.stream.take(body_bytes)?).ok_or(BatchError::MalformedRecord)?;
                self.survey.note(record.offset, record.timestamp, record.key.is_some());
            }
        }
    }

    /// Checks what `record::parse` checks, without holding the record.
    async fn skim_record(&mut self, body_bytes: usize) -> Result<(), Halt> {
        let start = self.stream.position();
        self.stream.take(1)?;
        let timestamp_delta = self.stream.varint(varint::get_i64)?;
        let offset_delta = self.stream.varint(varint::get_i32)?;
        let has_key = self.skip_field().await?;
        self.skip_field().await?;
        for _ in 0..self.stream.length()?.ok_or(BatchError::MalformedRecord)? {
            if !self.skip_field().await? {
                return Err(BatchError::MalformedRecord.into());
            }
            self.skip_field().await?;
        }
        if self.stream.position().wrapping_sub(start) != body_bytes {
            return Err(BatchError::MalformedRecord.into());
        }
        self.survey.note(offset_delta.into(), timestamp_delta, has_key);
        Ok(())
    }

    /// Returns whether the field is not null.
    async fn skip_field(&mut self) -> Result<bool, Halt> {
        self.pace().await?;
        let Some(mut bytes_left) = self.stream.length()? else { return Ok(false) };
        while bytes_left > 0 {
            bytes_left -= self.stream.skip(bytes_left)?;
            self.pace().await?;
        }
        Ok(true)
    }

    async fn pace(&mut self) -> Result<(), Halt> {
        let total_bytes = self.stream.decompressed_bytes();
        if total_bytes > MAX_DECOMPRESSED_BYTES {
            return Err(BatchError::TooLarge(MAX_DECOMPRESSED_BYTES).into());
        }
        if total_bytes - self.paused_at_bytes >= PAUSE_EVERY_BYTES {
            self.paused_at_bytes = total_bytes;
            if self.turn.is_none() {
                self.turn = Some(Turn::try_take().ok_or(Halt::NoTurn)?);
            }
            (self.pause)().await;
        }
        Ok(())
    }
}
