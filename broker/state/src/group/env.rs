//! What a group sees of its coordinator while it handles one event, and where its effects go.

use std::sync::Arc;

use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_wire::ErrorCode;

use super::config::{MAX_CLIENT_ID_BYTES, MAX_NAME_BYTES};
use super::records::{EncodedRecord, Entry};
use super::timers::{Timer, TimerKind, Timers};
use super::{GroupConfig, Name};
use crate::metadata::Image;

#[derive(Clone, Copy, Debug, Default)]
pub struct Time {
    /// From a clock that never jumps. Timeouts run on it.
    pub steady_ms: i64,
    /// Stored timestamps come from it.
    pub unix_ms: i64,
}

/// Names a JoinGroup or SyncGroup request, whose answer may come many events later. Each gets exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Debug)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

#[derive(Debug, Default)]
pub struct Output {
    pub records: Vec<EncodedRecord>,
    pub replies: Vec<(Ticket, Reply)>,
}

/// Who sent a request, and in which version.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub client_id: &'a str,
    pub host: &'a str,
    pub version: i16,
}

impl Caller<'_> {
    pub(super) fn short_client_id(&self) -> &str {
        &self.client_id[..self.client_id.floor_char_boundary(MAX_CLIENT_ID_BYTES)]
    }
}

pub(super) struct Env {
    pub config: GroupConfig,
    pub image: Arc<Image>,
    pub now: Time,
    pub timers: Timers,
    pub output: Output,
    /// How much the group at hand may grow.
    pub room_bytes: usize,
    random: fastrand::Rng,
    is_amid_change: bool,
}

impl Env {
    pub fn new(config: GroupConfig, image: Arc<Image>, now: Time, seed: u64) -> Self {
        Self {
            config,
            image,
            now,
            timers: Timers::default(),
            output: Output::default(),
            room_bytes: 0,
            random: fastrand::Rng::with_seed(seed),
            is_amid_change: false,
        }
    }

    /// What one event does to a group's membership is committed as a whole. Offsets stand alone.
    pub fn begin_event(&mut self) {
        self.is_amid_change = false;
    }

    pub fn append(&mut self, group: &Name, entry: &Entry) {
        let mut record = entry.encode(group);
        let is_offset = matches!(entry, Entry::Offset { .. });
        record.may_start_batch = is_offset || !self.is_amid_change;
        self.is_amid_change |= !is_offset;
        // A wave of restarting static members would otherwise queue a snapshot of the whole group for each.
        if matches!(entry, Entry::Classic(_))
            && let Some(last) = self.output.records.last_mut().filter(|last| last.key == record.key)
        {
            last.value = record.value;
        } else {
            self.output.records.push(record);
        }
    }

    pub fn answer_join(&mut self, ticket: Ticket, response: JoinGroupResponse) {
        self.output.replies.push((ticket, Reply::Join(response)));
    }

    pub fn refuse_join(&mut self, ticket: Ticket, member_id: &str, code: ErrorCode) {
        let response = JoinGroupResponse::default().with_member_id(text(member_id));
        self.answer_join(ticket, response.with_error_code(code.code()));
    }

    pub fn answer_sync(&mut self, ticket: Ticket, response: SyncGroupResponse) {
        self.output.replies.push((ticket, Reply::Sync(response)));
    }

    pub fn refuse_sync(&mut self, ticket: Ticket, code: ErrorCode) {
        self.answer_sync(ticket, SyncGroupResponse::default().with_error_code(code.code()));
    }

    pub fn set_timer(&mut self, group: &Name, kind: TimerKind, after_ms: impl Into<i64>) {
        let deadline_ms = self.now.steady_ms.saturating_add(after_ms.into().max(0));
        self.timers.set(Timer { group: group.clone(), kind }, deadline_ms);
    }

    pub fn cancel_timer(&mut self, group: &Name, kind: TimerKind) {
        self.timers.cancel(&Timer { group: group.clone(), kind });
    }

    pub fn has_timer(&self, group: &Name, kind: TimerKind) -> bool {
        self.timers.is_set(&Timer { group: group.clone(), kind })
    }

    pub fn random_uuid(&mut self) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_le_bytes()).into_uuid()
    }
}

/// A copy of `value` for a response.
pub(super) fn text(value: &str) -> StrBytes {
    StrBytes::from_string(value.to_owned())
}

pub(super) fn error_code<T>(result: &Result<T, ErrorCode>) -> i16 {
    result.as_ref().err().map_or(0, ErrorCode::code)
}

pub(super) fn is_storable(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
}
