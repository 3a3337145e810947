//! Copies of a segment's last small commits, which spare a reader at the end a `sendfile` for each.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

/// Above this, `sendfile` costs less than two copies.
const MAX_COMMIT_BYTES: u64 = 16 << 10;
/// Copying stops when no reader has come this close to the end.
const READER_REACH_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Tail {
    /// By position, with holes where a commit was not copied.
    copies: VecDeque<(u64, Bytes)>,
    /// Commits that end by this position are worth copying.
    wanted_until: u64,
}

impl Tail {
    pub fn note_reader_at(&mut self, position: u64) {
        self.wanted_until = self.wanted_until.max(position + READER_REACH_BYTES);
    }

    pub fn wants(&self, position: u64, len: u64) -> bool {
        len <= MAX_COMMIT_BYTES && position + len <= self.wanted_until
    }

    pub fn push(&mut self, position: u64, copy: Bytes) {
        self.copies.push_back((position, copy));
    }

    pub fn drop_oldest(&mut self) {
        self.copies.pop_front();
        if self.copies.len() < self.copies.capacity() / 4 {
            self.copies.shrink_to(self.copies.len() * 2);
        }
    }

    pub fn get(&self, from: u64, to: u64) -> Option<Bytes> {
        let len = (to - from) as usize;
        let first = self.copies.partition_point(|(position, _)| *position <= from).checked_sub(1)?;
        let (position, copy) = &self.copies[first];
        let skipped = (from - position) as usize;
        if skipped + len <= copy.len() {
            return Some(copy.slice(skipped..skipped + len));
        }
        if skipped >= copy.len() || len as u64 > READER_REACH_BYTES {
            return None;
        }
        let mut joined = BytesMut::with_capacity(len);
        joined.extend_from_slice(&copy[skipped..]);
        for (position, copy) in self.copies.range(first + 1..) {
            if *position != from + joined.len() as u64 {
                return None;
            }
            joined.extend_from_slice(&copy[..copy.len().min(len - joined.len())]);
            if joined.len() == len {
                return Some(joined.freeze());
            }
        }
        None
    }
}
