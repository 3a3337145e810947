//! `GET /api/v1/topics/TOPIC/records`.

use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Json};
use millrace_state::access::Operation;
use millrace_state::metadata::TopicImage;
use millrace_wire::ErrorCode;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::content::Encoding;
use super::fetch::Fetcher;
use super::merge::{Bounds, MAX_RECORD_BYTES, Shown, merge};
use super::start::{Cursor, Position, Start, locate, parse_cursor};
use super::{RETRY_PAUSES_MS, Turns};
use crate::api::input::{Name, Parameters, within};
use crate::api::offsets::leader;
use crate::api::{ApiError, Flow, Session, Visit};

/// Their cursor still fits a request's head.
const MAX_PARTITIONS: usize = 512;
/// A fetch goes on after its reader has left or another leader has answered, so each waits only briefly.
const WATCH_STEP: Duration = Duration::from_secs(1);
/// Bounds the work of one read. Aborted records and uneven partitions can make a round yield little.
const MAX_ROUNDS: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asked {
    partition: Option<i32>,
    offset: Option<String>,
    time: Option<String>,
    cursor: Option<String>,
    until: Option<String>,
    limit: Option<usize>,
    max_bytes: Option<usize>,
    wait_ms: Option<usize>,
    isolation: Option<Isolation>,
    #[serde(default)]
    encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Isolation {
    ReadCommitted,
    ReadUncommitted,
}

#[derive(Serialize)]
pub struct Answer {
    records: Vec<Shown>,
    cursor: String,
    caught_up: bool,
    partitions: Vec<Position>,
}

struct Reading<'a> {
    session: &'a (dyn Session + 'static),
    turns: &'a Turns,
    name: &'a str,
    read_committed: bool,
    bounds: Bounds,
    deadline: Instant,
    positions: Vec<Position>,
    records: Vec<Shown>,
}

pub async fn read(
    Extension(session): Visit,
    Extension(turns): Extension<Arc<Turns>>,
    Name(name): Name,
    Parameters(asked): Parameters<Asked>,
) -> Result<Json<Answer>, ApiError> {
    let bounds = Bounds {
        records: within("limit", asked.limit.unwrap_or(100), 1..=10_000)?,
        bytes: within("max_bytes", asked.max_bytes.unwrap_or(1 << 20), 1..=MAX_RECORD_BYTES)?,
        encoding: asked.encoding,
    };
    let wait = Duration::from_millis(within("wait_ms", asked.wait_ms.unwrap_or(0), 0..=30_000)? as u64);
    let mut start = Start::parse(asked.offset.as_deref(), asked.time.as_deref(), asked.cursor.as_deref())?;
    let until = asked.until.as_deref().map(|it| parse_cursor("until", it)).transpose()?.unwrap_or_default();
    let indexes = choose(&*session.topic(Operation::Read, &name)?, asked.partition, &start)?;
    session.require_quota(Flow::Consumed)?;
    let mut reading = Reading {
        session: &*session,
        turns: &turns,
        name: &name,
        read_committed: asked.isolation == Some(Isolation::ReadCommitted),
        bounds,
        deadline: Instant::now() + wait,
        positions: Vec::new(),
        records: Vec::new(),
    };
    let mut pauses = RETRY_PAUSES_MS.into_iter();
    while let Err(error) = reading.run(&indexes, &start, &until).await {
        if !reading.records.is_empty() {
            break;
        }
        let ms = pauses.next().filter(|_| is_passing(&error)).ok_or(error)?;
        if !reading.positions.is_empty() {
            start =
                Start::Cursor(reading.positions.iter().map(|it| (it.partition, it.next_offset)).collect());
        }
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
    let Reading { positions, records, .. } = reading;
    session.charge(Flow::Consumed, records.iter().map(|record| record.bytes).sum());
    let cursor: Vec<_> = positions.iter().map(|it| format!("{}:{}", it.partition, it.next_offset)).collect();
    let caught_up = !positions.iter().any(Position::is_behind);
    Ok(Json(Answer { records, cursor: cursor.join(","), caught_up, partitions: positions }))
}

fn is_passing(error: &ApiError) -> bool {
    use ErrorCode::*;
    [UnknownTopicOrPartition, NotLeaderOrFollower, OffsetNotAvailable, OffsetOutOfRange]
        .into_iter()
        .any(|code| error.is(code))
}

fn choose(topic: &TopicImage, partition: Option<i32>, start: &Start) -> Result<Vec<i32>, ApiError> {
    let indexes: Vec<_> = match (partition, start) {
        (Some(_), Start::Cursor(_)) => return Err(ApiError::invalid("a cursor names its partitions itself")),
        (None, Start::Cursor(cursor)) => cursor.keys().copied().collect(),
        (Some(index), _) => vec![index],
        (None, _) => (0..topic.partitions.len() as i32).collect(),
    };
    if indexes.len() > MAX_PARTITIONS {
        let message = format!("one read takes at most {MAX_PARTITIONS} partitions; choose a partition");
        return Err(ApiError::invalid(message));
    }
    indexes.iter().try_for_each(|&index| leader(topic, index).map(drop))?;
    Ok(indexes)
}

impl Reading<'_> {
    async fn run(&mut self, indexes: &[i32], start: &Start, until: &Cursor) -> Result<(), ApiError> {
        let (session, read_committed) = (self.session, self.read_committed);
        let topic = session.topic(Operation::Read, self.name)?;
        self.positions = locate(session, &topic, indexes, start, read_committed).await?;
        for position in &mut self.positions {
            position.until = until.get(&position.partition).copied().unwrap_or(i64::MAX);
        }
        let mut rounds = 0;
        while rounds < MAX_ROUNDS {
            // While a read waits, leaders move and rights are taken away.
            let topic = session.topic(Operation::Read, self.name)?;
            let fetcher = Fetcher { session, topic: &topic, read_committed };
            let mut wanted: Vec<_> = self.positions.iter().copied().filter(Position::is_behind).collect();
            if wanted.is_empty() {
                wanted.extend(self.positions.iter().filter(|it| it.next_offset < it.until));
                let wait = self.deadline.saturating_duration_since(Instant::now()).min(WATCH_STEP);
                if wanted.is_empty() || !self.records.is_empty() || wait.as_millis() == 0 {
                    break;
                }
                if !fetcher.watch(&wanted, wait).await? {
                    continue;
                }
            }
            rounds += 1;
            if !self.take(&fetcher, &wanted).await? {
                break;
            }
        }
        Ok(())
    }

    /// Adds what one round of fetches gives, and tells whether there is room for more.
    async fn take(&mut self, fetcher: &Fetcher<'_>, wanted: &[Position]) -> Result<bool, ApiError> {
        let turn = self.turns.take().await?;
        let fetched = fetcher.fetch(wanted, self.bounds.bytes).await?;
        let (mut positions, bounds) = (self.positions.clone(), self.bounds);
        // Decompressing may take long, and this thread also answers health checks.
        let merging = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            merge(fetched, &mut positions, bounds).map(|records| (records, positions))
        });
        let stopping = |_| ApiError::kafka(ErrorCode::BrokerNotAvailable, "the broker is stopping");
        let (records, positions) = merging.await.map_err(stopping)??;
        let bytes: usize = records.iter().map(|record| record.bytes).sum();
        if bytes > bounds.bytes && !self.records.is_empty() {
            return Ok(false);
        }
        self.bounds = Bounds {
            records: bounds.records - records.len(),
            bytes: bounds.bytes.saturating_sub(bytes),
            ..bounds
        };
        self.positions = positions;
        self.records.extend(records);
        Ok(self.bounds.records > 0 && self.bounds.bytes > 0)
    }
}
