//! The batches of a `.log` file.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use millrace_wire::batch::{BatchHeader, HEADER_BYTES, crc_matches};
use serde_json::{Value, json};

use super::{Args, records};
use crate::output::Output;

/// Reads whole batches, until the end of the file or bytes that are not a batch.
pub struct Segment {
    file: BufReader<File>,
    size_bytes: u64,
    /// Of the next batch.
    pub position: u64,
    pub batch: Vec<u8>,
}

impl Segment {
    pub fn open(path: &Path, max_bytes: u64) -> io::Result<Self> {
        let file = File::open(path)?;
        let size_bytes = file.metadata()?.len().min(max_bytes);
        Ok(Self {
            file: BufReader::with_capacity(256 << 10, file),
            size_bytes,
            position: 0,
            batch: Vec::new(),
        })
    }

    pub fn next_batch(&mut self) -> io::Result<Option<BatchHeader>> {
        let left = self.size_bytes - self.position;
        if left < HEADER_BYTES as u64 {
            return Ok(None);
        }
        self.batch.resize(HEADER_BYTES, 0);
        self.file.read_exact(&mut self.batch)?;
        let header =
            BatchHeader::parse(&self.batch).ok().filter(|header| u64::from(header.size_bytes) <= left);
        if let Some(header) = header {
            self.batch.resize(header.size_bytes as usize, 0);
            self.file.read_exact(&mut self.batch[HEADER_BYTES..])?;
            self.position += u64::from(header.size_bytes);
        }
        Ok(header)
    }
}

pub fn dump(path: &Path, base_offset: Option<i64>, args: &Args, out: &mut Output) -> Result<()> {
    let mut segment = Segment::open(path, args.max_bytes.unwrap_or(u64::MAX)).context("cannot open it")?;
    if let Some(offset) = base_offset.filter(|_| !args.json) {
        writeln!(out, "Log starting offset: {offset}")?;
    }
    let mut first_damage = None;
    while let Some(header) = segment.next_batch()? {
        let position = segment.position - u64::from(header.size_bytes);
        let is_valid = crc_matches(&segment.batch);
        let mut damage = (!is_valid).then(|| "its checksum is wrong".to_owned());
        let mut rows = Vec::new();
        if !args.json {
            print(&header, position, is_valid, out)?;
        }
        if args.deep_iteration || args.prints_data() {
            damage = damage.or(records::dump(&header, &segment.batch, args, &mut rows, out)?);
        }
        if args.json {
            let mut document = to_json(path, &header, position, is_valid);
            if args.deep_iteration || args.prints_data() {
                document["records"] = rows.into();
            }
            writeln!(out, "{document}")?;
        }
        first_damage = first_damage
            .or(damage.map(|cause| format!("the batch at position {position} is damaged: {cause}")));
    }
    let invalid_bytes = segment.size_bytes - segment.position;
    if invalid_bytes > 0 && args.max_bytes != Some(segment.size_bytes) {
        if !args.json {
            let name = path.file_name().unwrap_or_default().display();
            writeln!(out, "Found {invalid_bytes} invalid bytes at the end of {name}")?;
        }
        first_damage.get_or_insert(format!(
            "the {invalid_bytes} bytes from position {} are not a batch",
            segment.position
        ));
    }
    ensure!(first_damage.is_none(), "{}", first_damage.unwrap_or_default());
    Ok(())
}

pub fn timestamp_type(header: &BatchHeader) -> &'static str {
    if header.has(BatchHeader::LOG_APPEND_TIME) { "LogAppendTime" } else { "CreateTime" }
}

fn codec(header: &BatchHeader) -> String {
    header.compression().map_or("unknown".to_owned(), |codec| format!("{codec:?}").to_ascii_lowercase())
}

fn delete_horizon_ms(header: &BatchHeader) -> Option<i64> {
    header.has(BatchHeader::DELETE_HORIZON).then_some(header.base_timestamp)
}

fn print(header: &BatchHeader, position: u64, is_valid: bool, out: &mut Output) -> io::Result<()> {
    let BatchHeader {
        base_offset,
        record_count,
        base_sequence,
        producer_id,
        producer_epoch,
        leader_epoch,
        max_timestamp,
        size_bytes,
        crc,
        ..
    } = header;
    writeln!(
        out,
        "baseOffset: {base_offset} lastOffset: {} count: {record_count} baseSequence: {base_sequence} \
         lastSequence: {} producerId: {producer_id} producerEpoch: {producer_epoch} \
         partitionLeaderEpoch: {leader_epoch} isTransactional: {} isControl: {} deleteHorizonMs: {} \
         position: {position} {}: {max_timestamp} size: {size_bytes} magic: 2 compresscodec: {} crc: {crc} \
         isvalid: {is_valid}",
        header.last_offset(),
        header.last_sequence(),
        header.has(BatchHeader::TRANSACTIONAL),
        header.has(BatchHeader::CONTROL),
        delete_horizon_ms(header).map_or("OptionalLong.empty".to_owned(), |ms| format!("OptionalLong[{ms}]")),
        timestamp_type(header),
        codec(header),
    )
}

fn to_json(path: &Path, header: &BatchHeader, position: u64, is_valid: bool) -> Value {
    json!({
        "file": path.to_string_lossy(),
        "position": position,
        "size": header.size_bytes,
        "base_offset": header.base_offset,
        "last_offset": header.last_offset(),
        "count": header.record_count,
        "base_sequence": header.base_sequence,
        "last_sequence": header.last_sequence(),
        "producer_id": header.producer_id,
        "producer_epoch": header.producer_epoch,
        "leader_epoch": header.leader_epoch,
        "transactional": header.has(BatchHeader::TRANSACTIONAL),
        "control": header.has(BatchHeader::CONTROL),
        "delete_horizon_ms": delete_horizon_ms(header),
        "max_timestamp": header.max_timestamp,
        "timestamp_type": timestamp_type(header),
        "compression": codec(header),
        "crc": header.crc,
        "valid": is_valid,
    })
}
