//! A bounded queue from any thread to one task.

use std::future::poll_fn;
use std::sync::atomic::{Ordering, fence};
use std::task::{Poll, Waker};

use crossbeam_queue::{ArrayQueue, SegQueue};
use futures_util::task::AtomicWaker;

pub struct Mailbox<T> {
    messages: ArrayQueue<T>,
    receiver: AtomicWaker,
    held_back: SegQueue<Waker>,
}

impl<T> Mailbox<T> {
    pub fn new(capacity: usize) -> Self {
        Self { messages: ArrayQueue::new(capacity), receiver: AtomicWaker::new(), held_back: SegQueue::new() }
    }

    /// Waits for room. One sender's messages arrive in order.
    pub async fn send(&self, message: T) {
        let mut unsent = self.messages.push(message).err();
        poll_fn(|cx| {
            if let Some(message) = unsent.take() {
                self.held_back.push(cx.waker().clone());
                // Pairs with the fence in `receive`: either there is room now, or it sees our waker.
                fence(Ordering::SeqCst);
                unsent = self.messages.push(message).err();
            }
            if unsent.is_some() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        self.receiver.wake();
    }

    /// Only one task may receive.
    pub async fn receive(&self) -> T {
        let message = poll_fn(|cx| {
            let message = self.messages.pop().or_else(|| {
                self.receiver.register(cx.waker());
                self.messages.pop()
            });
            message.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        fence(Ordering::SeqCst);
        for _ in 0..self.held_back.len() {
            if let Some(sender) = self.held_back.pop() {
                sender.wake();
            }
        }
        message
    }
}
