//! The body of `POST /api/v1/topics/TOPIC/batch`. It takes the answer of a read as it is.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::content::{Encoding, decode};
use super::produce::NewRecord;
use crate::api::ApiError;
use crate::api::input::within;

const MAX_RECORDS: usize = 10_000;

#[derive(Deserialize)]
struct Body<'a> {
    /// Each is parsed after they have been counted: `{}` takes a hundred times its size as a struct.
    #[serde(borrow)]
    records: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"key\": \"k\", \"value\": \"v\"}")]
struct Given<'a> {
    partition: Option<i32>,
    timestamp: Option<i64>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_encoding: Option<Encoding>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_encoding: Option<Encoding>,
    #[serde(borrow, default)]
    headers: Vec<Header<'a>>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"key\": \"k\", \"value\": \"v\"}")]
struct Header<'a> {
    #[serde(borrow)]
    key: &'a RawValue,
    key_encoding: Option<Encoding>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_encoding: Option<Encoding>,
}

pub fn parse(body: &[u8]) -> Result<Vec<NewRecord>, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let Body { records } = serde_json::from_slice(body).map_err(|why| {
        ApiError::invalid(format!("the body is not JSON like {{\"records\": [...]}}: {why}"))
    })?;
    within("the number of records", records.len(), 0..=MAX_RECORDS)?;
    let parsed = records.into_iter().enumerate();
    parsed
        .map(|(nth, it)| record(it).map_err(|why| ApiError::invalid(format!("record {nth}: {why}"))))
        .collect()
}

fn record(json: &RawValue) -> Result<NewRecord, String> {
    let given: Given = serde_json::from_str(json.get()).map_err(|why| why.to_string())?;
    let field = |name, json, encoding| decode(json, encoding).map_err(|why| format!("{name} {why}"));
    let header = |it: Header<'_>| {
        let key = decode(Some(it.key), it.key_encoding).map_err(|why| format!("a header's key {why}"))?;
        let value = decode(it.value, it.value_encoding).map_err(|why| format!("a header's value {why}"))?;
        Ok((key.unwrap_or_default(), value))
    };
    if given.timestamp.is_some_and(|timestamp| timestamp < -1) {
        return Err("the timestamp is negative".to_owned());
    }
    Ok(NewRecord {
        partition: given.partition,
        timestamp: given.timestamp,
        key: field("the key", given.key, given.key_encoding)?,
        value: field("the value", given.value, given.value_encoding)?,
        headers: given.headers.into_iter().map(header).collect::<Result<_, String>>()?,
    })
}
