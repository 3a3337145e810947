//! Limits how many validations on one thread are suspended while they hold a codec's memory.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Poll, Waker};

const TURNS: usize = 4;

thread_local! {
    static TAKEN: Cell<usize> = const { Cell::new(0) };
    /// At most one entry for each waiting task.
    static WAITING: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

/// Belongs to the thread that took it.
pub struct Turn(PhantomData<*const ()>);

impl Turn {
    pub fn try_take() -> Option<Self> {
        (TAKEN.get() < TURNS).then(|| {
            TAKEN.set(TAKEN.get() + 1);
            Self(PhantomData)
        })
    }

    pub async fn take() -> Self {
        poll_fn(|context| {
            if let Some(turn) = Self::try_take() {
                return Poll::Ready(turn);
            }
            WAITING.with_borrow_mut(|waiting| {
                if !waiting.iter().any(|waker| waker.will_wake(context.waker())) {
                    waiting.push(context.waker().clone());
                }
            });
            Poll::Pending
        })
        .await
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TAKEN.set(TAKEN.get() - 1);
        // All of them, as some may have been dropped since.
        WAITING.take().into_iter().for_each(Waker::wake);
    }
}
