//! Cuts a connection's bytes into frames, within the shard's memory budget and against a deadline.

use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use millrace_runtime::{Budget, Permit, timeout_at};

use super::Closing;
use super::memory::{RequestMemory, SMALL_FRAME_BYTES};
use crate::config::BrokerConfig;
use crate::stream::Stream;

const LENGTH_BYTES: usize = size_of::<i32>();
/// While others wait for memory, a connection that holds some must deliver this much in each period.
const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
const PROGRESS_BYTES: usize = 32 << 10;

pub struct Frame {
    /// Without the length.
    pub bytes: BytesMut,
    pub permit: Permit,
    /// Whether a part of the next frame has been read already.
    pub is_followed: bool,
}

pub struct Frames<'a> {
    socket: &'a Stream,
    memory: &'a RequestMemory,
    max_bytes: usize,
    idle_timeout: Duration,
    read_timeout: Duration,
    /// Received and not yet handed out.
    pending: BytesMut,
}

impl<'a> Frames<'a> {
    pub fn new(socket: &'a Stream, memory: &'a RequestMemory, config: &BrokerConfig) -> Self {
        Self {
            socket,
            memory,
            max_bytes: config.socket_request_max_bytes,
            idle_timeout: super::duration(config.connections_max_idle_ms),
            read_timeout: super::duration(config.request_read_timeout_ms),
            pending: BytesMut::new(),
        }
    }

    pub async fn next(&mut self) -> Result<Frame, Closing> {
        if self.pending.is_empty() {
            self.fill(1, Instant::now() + self.idle_timeout, || Closing::Quietly).await?;
        }
        let deadline = Instant::now() + self.read_timeout;
        self.fill(LENGTH_BYTES, deadline, too_slow).await?;
        let claimed = self.pending.get_i32();
        let Some(size) = usize::try_from(claimed).ok().filter(|&size| size <= self.max_bytes) else {
            return Err(bad_length(claimed, self.max_bytes));
        };
        // Memory is reserved only for a sender that has shown this much, so a bare claim holds none.
        self.fill(size.min(SMALL_FRAME_BYTES), deadline, too_slow).await?;
        let budget = self.memory.budget_for(size);
        let permit = budget.take(size).await;
        if self.pending.len() < size {
            self.read_whole(size, budget).await?;
        }
        let bytes = self.pending.split_to(size);
        if size > SMALL_FRAME_BYTES {
            // What follows must not keep the large buffer from being reused.
            self.pending = BytesMut::from(&self.pending[..]);
        } else if self.pending.is_empty() {
            self.memory.return_scratch(std::mem::take(&mut self.pending));
        }
        Ok(Frame { bytes, permit, is_followed: !self.pending.is_empty() })
    }

    /// Reads until `wanted` bytes, at most a small frame, are pending.
    async fn fill(&mut self, wanted: usize, deadline: Instant, late: fn() -> Closing) -> Result<(), Closing> {
        while self.pending.len() < wanted {
            timeout_at(deadline, self.socket.readable()).await.ok_or_else(late)?;
            if self.pending.capacity() < wanted {
                let mut scratch = self.memory.borrow_scratch();
                scratch.extend_from_slice(&self.pending);
                self.pending = scratch;
            }
            self.receive(SMALL_FRAME_BYTES + LENGTH_BYTES - self.pending.len())?;
            if self.pending.is_empty() {
                self.memory.return_scratch(std::mem::take(&mut self.pending));
            }
        }
        Ok(())
    }

    /// Reads the rest of a frame that has its reservation, into a larger buffer if it needs one.
    async fn read_whole(&mut self, size: usize, budget: &Budget) -> Result<(), Closing> {
        if self.pending.capacity() < size {
            let no_memory = || Closing::Because(format!("there is no memory for a request of {size} bytes"));
            let mut whole = self.memory.buffer(size).ok_or_else(no_memory)?;
            whole.extend_from_slice(&self.pending);
            self.pending.clear();
            self.memory.return_scratch(std::mem::replace(&mut self.pending, whole));
        }

        let began = Instant::now();
        let (mut check_at, mut had_bytes) = (began + PROGRESS_PERIOD, self.pending.len());
        while self.pending.len() < size {
            timeout_at(check_at, self.socket.readable()).await;
            self.receive(size - self.pending.len())?;
            let now = Instant::now();
            if now >= check_at && self.pending.len() < size {
                if now >= began + self.read_timeout {
                    return Err(too_slow());
                }
                if budget.is_contended() && self.pending.len() < had_bytes + PROGRESS_BYTES {
                    return Err(Closing::Because("its request stalled while others wait for memory".into()));
                }
                (check_at, had_bytes) = (now + PROGRESS_PERIOD, self.pending.len());
            }
            millrace_runtime::pause().await;
        }
        Ok(())
    }

    fn receive(&mut self, limit: usize) -> Result<(), Closing> {
        match self.socket.try_receive(&mut self.pending, limit)? {
            Some(0) => Err(Closing::Quietly),
            _ => Ok(()),
        }
    }
}

fn too_slow() -> Closing {
    Closing::Because("a request took longer than socket.request.read.timeout.ms to arrive".into())
}

fn bad_length(claimed: i32, max_bytes: usize) -> Closing {
    other_protocol(claimed.to_be_bytes()).unwrap_or_else(|| {
        Closing::Because(format!(
            "a request claims {claimed} bytes, and socket.request.max.bytes is {max_bytes}"
        ))
    })
}

/// What an impossible length may really be.
pub fn other_protocol(length: [u8; LENGTH_BYTES]) -> Option<Closing> {
    Some(Closing::Because(match &length {
        [0x16, 0x03, ..] => "it speaks TLS, and this listener is PLAINTEXT or SASL_PLAINTEXT".into(),
        b"GET " | b"POST" | b"HEAD" => "it speaks HTTP, and this listener speaks Kafka's protocol".into(),
        _ => return None,
    }))
}
