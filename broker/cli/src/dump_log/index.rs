//! Kafka's `.index` and `.timeindex` files.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use millrace_wire::batch::BatchHeader;
use serde_json::json;

use super::Args;
use super::segment::Segment;
use crate::output::Output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Offsets,
    Times,
}

/// An offset, and the position or the timestamp of its batch.
type Entry = (i64, i64);

pub fn dump(path: &Path, kind: Kind, base_offset: i64, args: &Args, out: &mut Output) -> Result<()> {
    let bytes = fs::read(path).context("cannot read it")?;
    let entry_bytes = if kind == Kind::Offsets { 8 } else { 12 };
    ensure!(bytes.len() % entry_bytes == 0, "its size is not a multiple of {entry_bytes} bytes");
    // The index of an active segment is allocated ahead, and ends in zeros.
    let used = bytes.chunks_exact(entry_bytes).take_while(|entry| entry.iter().any(|&byte| byte != 0));
    let entries = used.map(|mut entry| match kind {
        Kind::Offsets => (base_offset.saturating_add(entry.get_i32().into()), entry.get_i32().into()),
        Kind::Times => (base_offset.saturating_add((&entry[8..]).get_i32().into()), entry.get_i64()),
    });
    let entries: Vec<Entry> = entries.collect();

    if !args.index_sanity_check && !args.verify_index_only {
        for &(offset, other) in &entries {
            let file = path.to_string_lossy();
            match (kind, args.json) {
                (Kind::Offsets, false) => writeln!(out, "offset: {offset} position: {other}")?,
                (Kind::Times, false) => writeln!(out, "timestamp: {other} offset: {offset}")?,
                (Kind::Offsets, true) => {
                    writeln!(out, "{}", json!({ "file": file, "offset": offset, "position": other }))?
                }
                (Kind::Times, true) => {
                    writeln!(out, "{}", json!({ "file": file, "offset": offset, "timestamp": other }))?
                }
            }
        }
    }
    ensure!(entries.is_sorted_by(|a, b| a.0 <= b.0 && a.1 <= b.1), "its entries are out of order");
    if !args.index_sanity_check {
        return verify(
            &path.with_extension("log"),
            kind,
            &entries,
            args.max_message_size.unwrap_or(u32::MAX),
        );
    }
    if !args.json {
        writeln!(out, "{} passed sanity check.", path.display())?;
    }
    Ok(())
}

/// Each entry must describe the batch that holds its offset.
fn verify(log: &Path, kind: Kind, entries: &[Entry], max_batch_bytes: u32) -> Result<()> {
    let mut segment =
        Segment::open(log, u64::MAX).with_context(|| format!("cannot check it against {log:?}"))?;
    let mut batch: Option<BatchHeader> = None;
    for &(offset, indexed) in entries {
        let header = loop {
            match batch.filter(|header| header.last_offset() >= offset) {
                Some(header) => break header,
                None => {
                    batch = Some(
                        segment
                            .next_batch()?
                            .with_context(|| format!("its segment has no offset {offset}"))?,
                    )
                }
            }
        };
        let (what, actual) = match kind {
            Kind::Offsets => ("position", segment.position as i64 - i64::from(header.size_bytes)),
            Kind::Times => ("timestamp", header.max_timestamp),
        };
        ensure!(
            actual == indexed,
            "it gives offset {offset} the {what} {indexed}, but the segment has {actual}"
        );
        ensure!(
            header.size_bytes <= max_batch_bytes,
            "the batch of offset {offset} is larger than --max-message-size"
        );
    }
    Ok(())
}
