//! Bounds the memory of a shard's large replies that wait for their clients to read.
//!
//! A connection holds one such reply at most, but there can be many connections. Making new requests wait
//! would let those that never read hold up everybody, so the longest waiting are closed instead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures_channel::oneshot;
use millrace_runtime::timeout;

use super::Closing;

const UNCOUNTED_BYTES: usize = 64 << 10;
/// The newest reply may exceed it alone.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Unsent {
    /// By ticket, with their sizes. Dropping the sender ends the wait.
    waiting: RefCell<BTreeMap<u64, (usize, oneshot::Sender<()>)>>,
    bytes: Cell<usize>,
    next_ticket: Cell<u64>,
}

struct Ticket<'a>(&'a Unsent, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if let Some((bytes, _)) = self.0.waiting.borrow_mut().remove(&self.1) {
            self.0.bytes.update(|sum| sum - bytes);
        }
    }
}

impl Unsent {
    /// Waits for `sending`, which holds about `bytes` of memory until it ends.
    pub async fn deliver(
        &self,
        bytes: usize,
        patience: Duration,
        sending: impl Future<Output = io::Result<()>>,
    ) -> Result<(), Closing> {
        let sent = async { Ok(timeout(patience, sending).await.ok_or_else(Closing::not_reading)??) };
        // This starts only if the reply does not leave at once.
        let displaced = async {
            if bytes <= UNCOUNTED_BYTES {
                return std::future::pending().await;
            }
            let (place, lost) = oneshot::channel();
            let _ticket = self.admit(bytes, place);
            let _ = lost.await;
            Err(Closing::Because("it left a large reply unread while others need the memory".into()))
        };
        futures_lite::future::or(sent, displaced).await
    }

    fn admit(&self, bytes: usize, place: oneshot::Sender<()>) -> Ticket<'_> {
        let mut waiting = self.waiting.borrow_mut();
        self.bytes.update(|sum| sum + bytes);
        while self.bytes.get() > MAX_BYTES
            && let Some((_, (freed, _))) = waiting.pop_first()
        {
            self.bytes.update(|sum| sum - freed);
        }
        let number = self.next_ticket.replace(self.next_ticket.get() + 1);
        waiting.insert(number, (bytes, place));
        Ticket(self, number)
    }
}
