//! The memory that one shard gives to requests: budgets, and the buffers that they are read into.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::BytesMut;
use millrace_runtime::{Budget, Permit};

use super::unsent::Unsent;
use crate::node::Node;

/// A frame up to this size needs no reservation until all of it has arrived.
pub const SMALL_FRAME_BYTES: usize = 64 << 10;
const MEDIUM_FRAME_BYTES: usize = 2 << 20;
const DEFAULT_BUDGET_BYTES: usize = 32 << 20;
const RECOMPRESSED_BYTES: usize = 16 << 20;
const LOGIN_BYTES: usize = 4 << 20;
const DECODED_BYTES: usize = 32 << 20;
/// What a request of short entries and its response take as structs.
const DECODED_PER_BYTE: usize = 64;

const SCRATCH_BYTES: usize = 2 * SMALL_FRAME_BYTES;
/// Pooled buffers come in these steps, from `SCRATCH_BYTES` up.
const STEP_BYTES: usize = 128 << 10;
const STEPS: usize = MEDIUM_FRAME_BYTES / STEP_BYTES + 1;
const POOLED_BYTES: usize = 24 << 20;
/// How many of a size's oldest buffers are checked for being free again.
const CANDIDATES: usize = 4;

/// Three budgets by frame size, so that senders of large frames can't starve those of smaller ones.
pub struct RequestMemory {
    small: Rc<Budget>,
    medium: Rc<Budget>,
    /// A frame over its capacity takes all of it, so the largest are read one at a time.
    large: Rc<Budget>,
    /// For batches that change codec, and so may far outgrow their frame, until they are written.
    recompressed: Rc<Budget>,
    decoded: Rc<Budget>,
    /// For the unusually large frames of clients that have not logged in.
    logins: Rc<Budget>,
    /// Handles to buffers whose frames may still be in use, oldest first.
    pools: RefCell<[VecDeque<BytesMut>; STEPS]>,
    pooled_bytes: Cell<usize>,
    /// The unused rest of a buffer. Idle connections hold none: they borrow this to read.
    scratch: Cell<BytesMut>,
    pub(super) unsent: Unsent,
}

impl RequestMemory {
    pub fn new(node: &Node) -> Self {
        let configured = node.config.queued_max_request_bytes.map(|bytes| bytes / node.doors.len());
        let bytes = configured.unwrap_or(DEFAULT_BUDGET_BYTES).max(4);
        Self {
            small: Budget::new(bytes / 4),
            medium: Budget::new(bytes / 2),
            large: Budget::new(bytes / 4),
            recompressed: Budget::new(RECOMPRESSED_BYTES),
            decoded: Budget::new(DECODED_BYTES),
            logins: Budget::new(LOGIN_BYTES),
            pools: RefCell::default(),
            pooled_bytes: Cell::new(0),
            scratch: Cell::default(),
            unsent: Unsent::default(),
        }
    }

    pub fn budget_for(&self, frame_bytes: usize) -> &Rc<Budget> {
        match frame_bytes {
            ..=SMALL_FRAME_BYTES => &self.small,
            _ if frame_bytes <= MEDIUM_FRAME_BYTES => &self.medium,
            _ => &self.large,
        }
    }

    /// Room for one recompressed batch. It takes a quarter at most, so that a high limit does not make
    /// small batches go one by one.
    pub async fn room_to_recompress(&self, max_bytes: usize) -> Permit {
        self.recompressed.take(max_bytes.min(RECOMPRESSED_BYTES / 4)).await
    }

    pub(super) async fn room_to_decode(&self, frame_bytes: usize) -> Permit {
        self.decoded.take(frame_bytes.saturating_mul(DECODED_PER_BYTE)).await
    }

    pub(super) async fn room_to_log_in(&self, frame_bytes: usize) -> Permit {
        self.logins.take(frame_bytes).await
    }

    /// An empty buffer with room for a small frame and its length.
    pub(super) fn borrow_scratch(&self) -> BytesMut {
        let scratch = self.scratch.take();
        if scratch.capacity() > SMALL_FRAME_BYTES + size_of::<i32>() {
            return scratch;
        }
        self.buffer(SCRATCH_BYTES).unwrap_or_else(|| BytesMut::with_capacity(SCRATCH_BYTES))
    }

    pub(super) fn return_scratch(&self, mut rest: BytesMut) {
        // If no frame uses it any more, the same warm bytes serve the next read.
        let _ = rest.try_reclaim(SCRATCH_BYTES);
        let other = self.scratch.take();
        self.scratch.set(if other.capacity() > rest.capacity() { other } else { rest });
    }

    /// An empty buffer of at least `bytes`. `None` if the process has no memory for it.
    pub(super) fn buffer(&self, bytes: usize) -> Option<BytesMut> {
        let steps = bytes.div_ceil(STEP_BYTES).max(1);
        if steps > STEPS {
            return allocate(bytes);
        }
        let size = steps * STEP_BYTES;
        let mut pools = self.pools.borrow_mut();
        let pool = &mut pools[steps - 1];
        let free = pool.iter_mut().take(CANDIDATES).position(|handle| handle.try_reclaim(size));
        let mut buffer = match free.and_then(|index| pool.remove(index)) {
            Some(reused) => reused,
            None => {
                let fresh = allocate(size)?;
                self.pooled_bytes.set(self.pooled_bytes.get() + size);
                fresh
            }
        };
        // The empty handle keeps the allocation, and can reclaim it once every part is dropped.
        pool.push_back(buffer.split_off(buffer.capacity()));
        while self.pooled_bytes.get() > POOLED_BYTES {
            let sized = pools.iter_mut().zip(1..).max_by_key(|(pool, steps)| pool.len() * steps);
            let (fullest, steps) = sized.expect("there are pools");
            fullest.pop_front();
            self.pooled_bytes.set(self.pooled_bytes.get() - steps * STEP_BYTES);
        }
        Some(buffer)
    }
}

fn allocate(bytes: usize) -> Option<BytesMut> {
    let mut vec = Vec::new();
    vec.try_reserve_exact(bytes).ok()?;
    // `Bytes` keeps a vector's spare capacity only when it holds something, and gives it back uncopied.
    vec.push(0);
    let mut buffer = BytesMut::from(bytes::Bytes::from(vec));
    buffer.clear();
    Some(buffer)
}
