//! The replies to a connection's overlapping Produce requests, sent in the order of the requests.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::IoSlice;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use millrace_runtime::Signal;

use super::Closing;
use super::unsent::Unsent;
use crate::stream::Stream;

/// A client that does not read is held back once its unsent replies weigh this much. A reply weighs its
/// partitions, and `REQUEST_WEIGHT` more.
const MAX_WEIGHT: usize = 16_384;
const REQUEST_WEIGHT: usize = 256;

/// Empty for a request that gets no reply.
pub type Reply = Result<Bytes, Closing>;

#[derive(Default)]
pub struct Replies {
    /// With their weights. `None` until the request is done.
    queue: RefCell<VecDeque<(Option<Reply>, usize)>>,
    /// How many have left the front of the queue.
    taken: Cell<usize>,
    /// Of those queued and those being sent.
    weight: Cell<usize>,
    completed: Signal,
    sent: Signal,
}

/// A place in the order of replies.
pub struct Place {
    replies: Rc<Replies>,
    number: usize,
}

impl Place {
    pub fn fill(self, reply: Reply) {
        let index = self.number - self.replies.taken.get();
        self.replies.queue.borrow_mut()[index].0 = Some(reply);
        if index == 0 {
            self.replies.completed.raise();
        }
    }
}

impl Replies {
    pub fn take_place(self: &Rc<Self>, partitions: usize) -> Place {
        let mut queue = self.queue.borrow_mut();
        queue.push_back((None, REQUEST_WEIGHT + partitions));
        self.weight.set(self.weight.get() + REQUEST_WEIGHT + partitions);
        Place { replies: self.clone(), number: self.taken.get() + queue.len() - 1 }
    }

    pub async fn has_room(&self) {
        self.sent.until(|| self.weight.get() < MAX_WEIGHT).await;
    }

    pub async fn all_sent(&self) {
        self.sent.until(|| self.weight.get() == 0).await;
    }

    /// Sends replies as they become due, until the connection has to close.
    pub async fn send_all(&self, socket: &Stream, unsent: &Unsent, patience: Duration) -> Closing {
        let mut due = Vec::new();
        loop {
            self.completed.until(|| matches!(self.queue.borrow().front(), Some((Some(_), _)))).await;
            let (mut weight, mut closing) = (0, None);
            while let Some((Some(reply), reply_weight)) =
                self.queue.borrow_mut().pop_front_if(|it| it.0.is_some())
            {
                self.taken.set(self.taken.get() + 1);
                weight += reply_weight;
                match reply {
                    Ok(bytes) => due.push(bytes),
                    Err(reason) => {
                        closing = Some(reason);
                        break;
                    }
                }
            }
            let mut parts: Vec<_> = due.iter().map(|bytes| IoSlice::new(bytes)).collect();
            let bytes = due.iter().map(Bytes::len).sum();
            let failure = unsent.deliver(bytes, patience, socket.send(&mut parts, false)).await.err();
            if let Some(closing) = closing.or(failure) {
                return closing;
            }
            due.clear();
            self.weight.set(self.weight.get() - weight);
            self.sent.raise();
        }
    }
}
