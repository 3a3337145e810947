//! Where in each partition a read starts.

use std::collections::BTreeMap;

use futures_util::future::join3;
use millrace_state::metadata::TopicImage;

use crate::api::offsets::{self, EARLIEST, LATEST};
use crate::api::{ApiError, Session};

/// An offset for each partition, written `0:17,1:4`.
pub type Cursor = BTreeMap<i32, i64>;

pub fn parse_cursor(name: &str, text: &str) -> Result<Cursor, ApiError> {
    let pair = |pair: &str| {
        let (partition, offset) = pair.split_once(':')?;
        Some((partition.parse().ok()?, offset.parse().ok().filter(|&offset| offset >= 0)?))
    };
    let cursor: Option<_> = text.split(',').map(pair).collect();
    cursor.ok_or_else(|| ApiError::invalid(format!("{name} must list PARTITION:OFFSET, as in 0:17,1:4")))
}

pub enum Start {
    Offset(i64),
    BeforeEnd(i64),
    Time(i64),
    Cursor(Cursor),
}

impl Start {
    pub fn parse(offset: Option<&str>, time: Option<&str>, cursor: Option<&str>) -> Result<Self, ApiError> {
        match (offset, time, cursor) {
            (None | Some("earliest"), None, None) => Ok(Self::Offset(0)),
            (Some("latest"), None, None) => Ok(Self::BeforeEnd(0)),
            (Some(offset), None, None) => match offset.parse::<i64>() {
                Ok(offset @ 0..) => Ok(Self::Offset(offset)),
                Ok(back) => Ok(Self::BeforeEnd(back.saturating_neg())),
                Err(_) => {
                    Err(ApiError::invalid(format!("offset is {offset:?}, not a number, earliest or latest")))
                }
            },
            (None, Some(time), None) => parse_time(time).map(Self::Time),
            (None, None, Some(cursor)) => parse_cursor("cursor", cursor).map(Self::Cursor),
            _ => Err(ApiError::invalid("give only one of offset, time and cursor")),
        }
    }
}

fn parse_time(text: &str) -> Result<i64, ApiError> {
    // A query turns the plus of `+02:00` into a space.
    let date = || Some(text.replace(' ', "+").parse::<jiff::Timestamp>().ok()?.as_millisecond());
    text.parse().ok().or_else(date).filter(|&ms| ms >= 0).ok_or_else(|| {
        let forms = "milliseconds since 1970, or a date like 2026-01-31T09:30:00Z";
        ApiError::invalid(format!("time is {text:?}; give {forms}"))
    })
}

/// A read's place in one partition.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Position {
    pub partition: i32,
    pub start_offset: i64,
    pub end_offset: i64,
    /// Where this read began.
    pub first_offset: i64,
    pub next_offset: i64,
    #[serde(skip)]
    pub until: i64,
}

impl Position {
    pub fn is_behind(&self) -> bool {
        self.next_offset < self.end_offset.min(self.until)
    }
}

/// An offset outside a partition's records becomes the nearest one inside.
pub async fn locate(
    session: &(dyn Session + 'static),
    topic: &TopicImage,
    indexes: &[i32],
    start: &Start,
    read_committed: bool,
) -> Result<Vec<Position>, ApiError> {
    let all: Vec<_> = indexes.iter().map(|&index| (topic, index)).collect();
    let (timed, time) = match *start {
        Start::Time(time) => (&all[..], time),
        _ => (&[][..], 0),
    };
    let (starts, ends, at_time) = join3(
        offsets::at_time(session, &all, EARLIEST, read_committed),
        offsets::at_time(session, &all, LATEST, read_committed),
        offsets::at_time(session, timed, time, read_committed),
    )
    .await;
    let position = |(nth, &partition): (usize, &i32)| {
        let (start_offset, end_offset) = (starts[nth].clone()?, ends[nth].clone()?);
        let wanted = match start {
            Start::Offset(offset) => *offset.min(&end_offset),
            Start::BeforeEnd(count) => end_offset.saturating_sub(*count),
            Start::Time(_) => Some(at_time[nth].clone()?).filter(|&found| found >= 0).unwrap_or(end_offset),
            Start::Cursor(cursor) => cursor[&partition].min(end_offset),
        };
        let first_offset = wanted.max(start_offset);
        Ok(Position {
            partition,
            start_offset,
            end_offset,
            first_offset,
            next_offset: first_offset,
            until: i64::MAX,
        })
    };
    indexes.iter().enumerate().map(position).collect()
}
