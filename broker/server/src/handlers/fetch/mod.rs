//! Fetch: gathers ranges from the owning shards, and waits until there is enough or the time is up.

mod clearance;
mod lease;
mod read;
mod response;
mod session;

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use indexmap::IndexMap;
use millrace_log::Slice;
use millrace_runtime::timeout_at;
use millrace_wire::ErrorCode;
use millrace_wire::fetch::{PartitionResponse, Request, TopicResponse};

use clearance::Clearance;
use lease::Lease;
use read::{Allowance, Asker, Detour, Reading, Wanted};
use response::Response;
use session::Session;
pub use session::Sessions;

use super::by_owner::ByOwner;
use crate::caller::Caller;
use crate::metrics::{self, Kind};
use crate::replica_log::Reader;
use crate::shard::Shard;
use crate::stream::Stream;

const INSPECTOR_ID: i32 = -2;
const FIRST_VERSION_WITH_RACKS: i16 = 11;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
/// With the framing, a response must fit its 31-bit length.
const MAX_RESPONSE_BYTES: usize = 1 << 30;

/// By slot, in the order of the response. `None` only while a read is under way.
type Readings = IndexMap<usize, Option<Result<Reading, ErrorCode>>, foldhash::fast::RandomState>;

/// Whether a broker replicates by this request. Anyone can claim to.
pub fn is_from_follower(shard: &Shard, caller: &Caller, request: &Request) -> bool {
    let reader = Reader::Follower { id: request.replica_id, broker_epoch: request.replica_epoch };
    request.replica_id >= 0 && Clearance::new(&shard.node.config, &shard.view(), caller, reader).is_broker()
}

/// The answer to a client that is over its quota. It names no partition, and an existing session goes on.
pub fn withhold(shard: &Shard, sessions: &mut Sessions, request: &Request, version: i16) -> Response {
    match sessions.open(shard, request, version >= FIRST_VERSION_WITH_TOPIC_IDS, || false) {
        // A new session would have to tell of all its partitions.
        Ok(_) if request.session_epoch <= 0 => Response::default(),
        Ok(session) => {
            let response = Response { session_id: session.id, ..Response::default() };
            sessions.keep(session);
            response
        }
        Err(code) => Response { error: Some(code), ..Response::default() },
    }
}

/// `is_followed` says that another request has come behind this one. Without a `socket`, only time ends a wait.
pub async fn handle(
    shard: &Rc<Shard>,
    caller: &Caller,
    sessions: &mut Sessions,
    request: Request,
    version: i16,
    socket: Option<&Stream>,
    is_followed: bool,
) -> Response {
    let reader = match request.replica_id {
        id @ 0.. => Reader::Follower { id, broker_epoch: request.replica_epoch },
        INSPECTOR_ID => Reader::Inspector,
        _ if version < FIRST_VERSION_WITH_RACKS => Reader::LeaderOnlyConsumer,
        _ => Reader::Consumer,
    };
    let is_follower = matches!(reader, Reader::Follower { .. });
    let is_proven = || is_from_follower(shard, caller, &request);
    let mut session = match sessions.open(shard, &request, version >= FIRST_VERSION_WITH_TOPIC_IDS, is_proven)
    {
        Ok(session) => session,
        Err(code) => {
            metrics::note_error(Kind::of_fetch(request.replica_id >= 0), code);
            return Response { error: Some(code), ..Response::default() };
        }
    };
    let has_rack = reader == Reader::Consumer && shard.node.config.replication.rack_aware_reads;
    let rack = (has_rack && !request.rack.is_empty()).then(|| request.rack.as_str().into());
    let read_committed =
        request.read_committed && matches!(reader, Reader::Consumer | Reader::LeaderOnlyConsumer);
    session.set_isolation(read_committed);
    let asker = Asker { reader, rack, read_committed, watch: session.watch.clone() };
    let Request { max_wait_ms, min_bytes, max_bytes, .. } = request;
    drop(request);
    let config = &shard.node.config;
    let max_bytes = (max_bytes.max(0) as usize).min(config.fetch_max_bytes).min(MAX_RESPONSE_BYTES) as u32;
    let min_bytes = (min_bytes.max(0) as usize).min(config.fetch_max_bytes) as u64;
    let (began, kind) = (Instant::now(), Kind::of_fetch(is_follower));
    let deadline = began + Duration::from_millis(max_wait_ms.max(0) as u64);

    let mut readings = Readings::default();
    let mut tally = Tally { bytes: 0, ranges: 0, lease: Lease::new(shard), is_final: false };
    loop {
        let ranges = shard.node.descriptors.ranges_per_fetch;
        let allowance = Allowance { bytes: max_bytes, ranges, first_is_free: true, may_hold_files: true };
        read_due(shard, caller, &mut session, &asker, allowance, &mut readings, &mut tally).await;
        if tally.is_final || tally.bytes >= min_bytes || tally.ranges >= ranges || session.entries.is_empty()
        {
            break;
        }
        let news = session.watch.news().map(Some);
        // A follower with more partitions to ask for sends a request behind its fetch, to end the wait.
        let interrupted = async {
            match socket {
                None => std::future::pending().await,
                Some(_) if is_follower && is_followed => {}
                Some(socket) if is_follower => socket.readable().await,
                Some(socket) => socket.hung_up().await,
            }
            None
        };
        let woken = timeout_at(deadline, futures_lite::future::or(news, interrupted)).await.flatten();
        if woken.is_none() || Instant::now() >= deadline {
            break;
        }
    }
    let mut response = assemble(&mut session, readings, max_bytes, read_committed, kind);
    metrics::note_request(kind, began.elapsed());
    response.lease = Some(tally.lease);
    sessions.keep(session);
    response
}

/// What the readings so far add up to.
struct Tally {
    bytes: u64,
    ranges: usize,
    lease: Lease,
    /// Something must be told at once.
    is_final: bool,
}

fn weigh(reading: &Result<Reading, ErrorCode>) -> (u64, usize) {
    reading
        .as_ref()
        .map_or((0, 0), |it| (it.records.len().into(), matches!(it.records, Slice::File { .. }).into()))
}

async fn read_due(
    shard: &Rc<Shard>,
    caller: &Caller,
    session: &mut Session,
    asker: &Asker,
    allowance: Allowance,
    readings: &mut Readings,
    tally: &mut Tally,
) {
    let view = shard.view();
    let mut clearance = Clearance::new(&shard.node.config, &view, caller, asker.reader);
    clearance.review(session);
    let mut by_owner = ByOwner::new(shard);
    for slot in session.take_due() {
        let (asked, topic) = (session.entries[slot].asked, clearance.resolve(&session.entries[slot].topic));
        let routed = topic.and_then(|topic| Ok((topic.owner(asked.index)?, topic.image.id)));
        match routed {
            Ok((owner, topic)) => by_owner.push(owner, Wanted { slot, topic, asked }),
            Err(_) => tally.is_final = true,
        }
        if let Some(Some(earlier)) = readings.insert(slot, routed.err().map(Err)) {
            let (bytes, ranges) = weigh(&earlier);
            (tally.bytes, tally.ranges) = (tally.bytes - bytes, tally.ranges - ranges);
        }
    }
    let groups = by_owner.into_groups(shard.id);
    let widest = groups.iter().map(|(_, wanted)| wanted.len()).max().unwrap_or(0);
    let each = widest.min(allowance.ranges.div_ceil(groups.len().max(1)));
    let leased = tally.lease.resize(tally.ranges + each * groups.len()) - tally.ranges;
    let allowance = allowance.with_files(leased / groups.len().max(1));
    let calls = groups.into_iter().map(|(owner, wanted)| {
        let asker = asker.clone();
        shard.call(owner, move |owner| read::read_all(owner, wanted, asker, allowance))
    });
    for (slot, reading) in join_all(calls).await.into_iter().flatten() {
        let (bytes, ranges) = weigh(&reading);
        (tally.bytes, tally.ranges) = (tally.bytes + bytes, tally.ranges + ranges);
        tally.is_final |= reading.as_ref().map_or(true, |it| it.held_back || it.detour.is_some());
        if let (Reader::Follower { .. }, Ok(reading)) = (asker.reader, &reading) {
            tally.is_final |= is_urgent_for_follower(shard, session.entries[slot].told, reading);
        }
        readings[&slot] = Some(reading);
    }
    tally.lease.resize(tally.ranges);
}

/// DeleteRecords waits until followers have the new start, and their consumers wait for the high watermark.
fn is_urgent_for_follower(shard: &Shard, told: Option<(i64, i64)>, reading: &Reading) -> bool {
    told.is_none_or(|(high_watermark, log_start_offset)| {
        log_start_offset != reading.log_start_offset
            || (high_watermark != reading.high_watermark && shard.replication.serves_consumers_from_followers)
    })
}

/// Applies the response's byte limit, which each owner had all of, and leaves out what the client knows.
fn assemble(
    session: &mut Session,
    readings: Readings,
    max_bytes: u32,
    read_committed: bool,
    kind: Kind,
) -> Response {
    let mut response = Response { session_id: session.id, ..Response::default() };
    let mut room = max_bytes;
    let mut served = Vec::new();
    for (slot, reading) in readings {
        let entry = &mut session.entries[slot];
        let mut partition = PartitionResponse {
            index: entry.asked.index,
            error: None,
            high_watermark: -1,
            last_stable_offset: -1,
            log_start_offset: -1,
            aborted: None,
            diverging_epoch: None,
            preferred_replica: None,
            records_bytes: 0,
        };
        let (mut unfinished, mut must_tell) = (true, true);
        match reading.expect("every read has ended") {
            Err(code) => partition.error = Some(code),
            Ok(reading) => {
                let size = reading.records.len();
                let fits = size <= room.min(entry.asked.max_bytes.max(0) as u32);
                partition.aborted = read_committed.then(Vec::new);
                if size > 0 && (fits || response.records.is_empty()) {
                    room = room.saturating_sub(size);
                    partition.records_bytes = size;
                    partition.aborted = read_committed.then_some(reading.aborted);
                    metrics::note_fetched(
                        kind,
                        reading.topic,
                        size,
                        reading.next_offset - entry.asked.fetch_offset,
                    );
                    response.records.push(reading.records);
                }
                partition.high_watermark = reading.high_watermark;
                partition.last_stable_offset = reading.last_stable_offset;
                partition.log_start_offset = reading.log_start_offset;
                match reading.detour {
                    Some(Detour::Truncate(epoch, end_offset)) => {
                        partition.diverging_epoch = Some((epoch, end_offset))
                    }
                    Some(Detour::Restart) => partition.error = Some(ErrorCode::OffsetOutOfRange),
                    Some(Detour::FetchFrom(broker)) => partition.preferred_replica = Some(broker),
                    None => {
                        (unfinished, must_tell) = (entry.asked.fetch_offset < reading.limit_offset, false)
                    }
                }
            }
        }
        partition.error.inspect(|&error| metrics::note_error(kind, error));
        let told = Some((partition.high_watermark, partition.log_start_offset));
        let is_news = std::mem::replace(&mut entry.told, told) != told;
        let has_records = partition.records_bytes > 0;
        if is_news || has_records || must_tell {
            match response.topics.last_mut().filter(|topic| topic.topic == entry.topic) {
                Some(topic) => topic.partitions.push(partition),
                None => response
                    .topics
                    .push(TopicResponse { topic: entry.topic.clone(), partitions: vec![partition] }),
            }
        }
        if has_records {
            served.push(slot);
        } else if unfinished {
            session.make_due(slot);
        }
    }
    // Those that were served go to the back, so that a full response starves no partition.
    served.into_iter().for_each(|slot| session.make_due(slot));
    response
}
