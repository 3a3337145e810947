//! A shard's and a partition's share of a volume. They touch its shared counters only once for each portion.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use millrace_log::Refusal;
use millrace_wire::ErrorCode;

use super::{Use, Volume};
use crate::folders::LogDir;

/// A write may start a block, however small it is.
const BLOCK_BYTES: u64 = 4096;

/// One shard's access to one log folder.
pub struct Room {
    pub log_dir: LogDir,
    pub volume: Arc<Volume>,
    /// Claimed, and not yet given to a partition.
    spare_bytes: Cell<u64>,
    /// Written, and not yet settled.
    written_bytes: Cell<u64>,
}

impl Room {
    pub fn new(log_dir: LogDir, volume: Arc<Volume>) -> Rc<Self> {
        Rc::new(Self { log_dir, volume, spare_bytes: Cell::new(0), written_bytes: Cell::new(0) })
    }

    fn take(&self, bytes: u64) -> bool {
        if self.volume.is_full() {
            return false;
        }
        if let Some(lacking_bytes) = bytes.checked_sub(self.spare_bytes.get()) {
            let wanted_bytes = lacking_bytes.max(self.volume.portion_bytes());
            if !self.volume.claim(wanted_bytes, Use::Records) {
                return false;
            }
            self.spare_bytes.update(|spare| spare + wanted_bytes);
        }
        self.spare_bytes.update(|spare| spare - bytes);
        true
    }

    fn wrote(&self, bytes: u64) {
        self.written_bytes.update(|written| written + bytes);
        if self.written_bytes.get() >= self.volume.portion_bytes() {
            self.volume.settle(self.written_bytes.take());
        }
    }
}

fn refusal(message: &str) -> Refusal {
    Refusal { code: ErrorCode::KafkaStorageError, message: message.to_owned() }
}

/// What one partition is about to write, and for how long it has been writing.
pub struct Tab {
    pub room: Rc<Room>,
    /// Groups and transactions go on while a volume is full.
    may_use_reserve: bool,
    unwritten_bytes: Cell<u64>,
    was_refused: Cell<bool>,
    writing_since_ms: Cell<Option<i64>>,
}

impl Tab {
    pub fn new(room: Rc<Room>, may_use_reserve: bool) -> Self {
        let (unwritten_bytes, was_refused, writing_since_ms) = Default::default();
        Self { room, may_use_reserve, unwritten_bytes, was_refused, writing_since_ms }
    }

    pub fn check_online(&self) -> Result<(), Refusal> {
        match self.room.log_dir.is_offline() {
            true => Err(refusal("the partition's log folder is offline")),
            false => Ok(()),
        }
    }

    /// Takes room for records of the next [`Self::write`].
    pub fn charge(&self, bytes: usize) -> Result<(), Refusal> {
        let bytes = bytes as u64 + if self.unwritten_bytes.get() == 0 { BLOCK_BYTES } else { 0 };
        if !self.may_use_reserve {
            if !self.room.take(bytes) {
                self.was_refused.set(true);
                return Err(refusal("the broker's disk is nearly full"));
            }
            self.unwritten_bytes.update(|unwritten| unwritten + bytes);
        }
        Ok(())
    }

    /// Gives up what was charged, for when no write is to come.
    pub fn cancel(&self) {
        self.room.wrote(self.unwritten_bytes.take());
    }

    /// To be held while all that was charged is written.
    pub fn write(&self, steady_ms: i64) -> Writing<'_> {
        self.writing_since_ms.set(Some(steady_ms));
        Writing { tab: self, bytes: self.unwritten_bytes.take() }
    }

    /// Whether a write that began before this time is still under way.
    pub fn is_writing_since(&self, steady_ms: i64) -> bool {
        self.writing_since_ms.get().is_some_and(|since_ms| since_ms < steady_ms)
    }

    /// Whether records were turned away since the last call, and still would be.
    pub fn take_refusal(&self) -> bool {
        self.was_refused.take() && self.is_full()
    }

    pub fn is_full(&self) -> bool {
        !self.may_use_reserve && self.room.volume.is_full()
    }
}

pub struct Writing<'a> {
    tab: &'a Tab,
    bytes: u64,
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.tab.writing_since_ms.set(None);
        self.tab.room.wrote(self.bytes);
    }
}
