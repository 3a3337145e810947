//! The records of one batch.

use std::borrow::Cow;
use std::io::{self, Write};

use anyhow::Result;
use millrace_wire::batch::{BatchHeader, Record, Records};
use serde_json::{Value, json};

use super::segment::timestamp_type;
use super::{Args, transactions};
use crate::deserializer::Deserializer;
use crate::group_records::{self, MemberBytes};
use crate::output::{Output, join, json_bytes};

type Field<'a> = Option<Cow<'a, [u8]>>;

/// Prints the records, or with `--json` adds them to `rows`. Returns why the batch is unreadable, if it is.
pub fn dump(
    header: &BatchHeader,
    batch: &[u8],
    args: &Args,
    rows: &mut Vec<Value>,
    out: &mut Output,
) -> io::Result<Option<String>> {
    let mut records = match Records::new(batch) {
        Ok(records) => records,
        Err(error) => return Ok(Some(error.to_string())),
    };
    loop {
        match records.next_record() {
            Ok(Some(record)) if args.json => rows.push(to_json(header, &record, args)),
            Ok(Some(record)) => print(header, &record, args, out)?,
            Ok(None) => return Ok(None),
            Err(error) => return Ok(Some(error.to_string())),
        }
    }
}

fn print(header: &BatchHeader, record: &Record, args: &Args, out: &mut Output) -> io::Result<()> {
    out.write_all(b"|")?;
    if !args.skip_record_metadata {
        write!(out, " offset: {} {}: {}", record.offset, timestamp_type(header), record.timestamp)?;
        write!(out, " keySize: {} valueSize: {}", size(record.key), size(record.value))?;
        let header_keys = join(record.headers.map(|(key, _)| String::from_utf8_lossy(key)), ",");
        write!(out, " sequence: {} headerKeys: [{header_keys}]", sequence(header, record))?;
        if let Some((marker, epoch)) = transaction_marker(header, record) {
            write!(out, " endTxnMarker: {marker} coordinatorEpoch: {epoch}")?;
        }
    }
    if args.prints_data() && !header.has(BatchHeader::CONTROL) {
        for (label, field) in [" key: ", " payload: "].into_iter().zip(contents(record, args)) {
            field
                .iter()
                .try_for_each(|field| out.write_all(label.as_bytes()).and_then(|()| out.write_all(field)))?;
        }
    }
    writeln!(out)
}

fn to_json(header: &BatchHeader, record: &Record, args: &Args) -> Value {
    let mut row = json!({});
    if !args.skip_record_metadata {
        row = json!({
            "offset": record.offset,
            "timestamp": record.timestamp,
            "key_size": size(record.key),
            "value_size": size(record.value),
            "sequence": sequence(header, record),
            "header_keys": record.headers.map(|(key, _)| json_bytes(key)).collect::<Vec<_>>(),
        });
    }
    if let Some((marker, epoch)) = transaction_marker(header, record) {
        row["marker"] = marker.into();
        row["coordinator_epoch"] = epoch.into();
    } else if args.prints_data() {
        [row["key"], row["value"]] =
            contents(record, args).map(|field| field.as_deref().map(json_bytes).into());
    }
    row
}

/// The key and the value as text. A record that does not decode is described in place of its key.
fn contents<'a>(record: &Record<'a>, args: &Args) -> [Field<'a>; 2] {
    let decode = |decoder: Option<Deserializer>, field: Option<&'a [u8]>| {
        field.map(|bytes| decoder.unwrap_or_default().text(bytes)).transpose()
    };
    let decoded = if args.offsets_decoder || args.transaction_log_decoder {
        coordinator_record(record, args)
    } else {
        decode(args.key_decoder_class, record.key)
            .and_then(|key| Ok([key, decode(args.value_decoder_class, record.value)?]))
    };
    decoded.unwrap_or_else(|error| {
        [owned(format!("Error at offset {}, skipping. {error:#}", record.offset)), None]
    })
}

fn coordinator_record(record: &Record, args: &Args) -> Result<[Field<'static>; 2]> {
    let key = record.key.unwrap_or_default();
    let decoded = match args.offsets_decoder {
        true => group_records::decode(key, record.value, MemberBytes::Decoded)?,
        false => transactions::decode(key, record.value)?,
    };
    let Some(decoded) = decoded else {
        let kind = group_records::prefix(key);
        return Ok([
            owned(format!("Unknown record type {kind} at offset {}, skipping.", record.offset)),
            None,
        ]);
    };
    let key = json!({ "type": decoded.kind.to_string(), "data": decoded.key });
    let value = decoded
        .value
        .map(|(version, data)| json!({ "version": version.to_string(), "data": data }).to_string());
    Ok([owned(key.to_string()), owned(value.unwrap_or("<DELETE>".to_owned()))])
}

fn owned(text: String) -> Field<'static> {
    Some(text.into_bytes().into())
}

fn size(field: Option<&[u8]>) -> i64 {
    field.map_or(-1, |bytes| bytes.len() as i64)
}

fn sequence(header: &BatchHeader, record: &Record) -> i32 {
    BatchHeader { last_offset_delta: record.offset.wrapping_sub(header.base_offset) as i32, ..*header }
        .last_sequence()
}

/// With the epoch of the coordinator that wrote it.
fn transaction_marker(header: &BatchHeader, record: &Record) -> Option<(&'static str, i32)> {
    let marker = match record.key.filter(|_| header.has(BatchHeader::CONTROL))?.get(2..4)? {
        [0, 0] => "ABORT",
        [0, 1] => "COMMIT",
        _ => return None,
    };
    Some((marker, i32::from_be_bytes(record.value?.get(2..6)?.try_into().ok()?)))
}
