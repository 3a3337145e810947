//! A share of memory, or of any other amount, that the tasks of one shard take in turn.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

pub struct Budget {
    capacity: usize,
    free: Cell<usize>,
    /// By ticket: first come, first served, so that small takers can't starve a large one.
    line: RefCell<BTreeMap<u64, Waker>>,
    next_ticket: Cell<u64>,
}

/// Gives its amount back when dropped.
pub struct Permit {
    budget: Rc<Budget>,
    amount: usize,
}

struct Ticket<'a> {
    budget: &'a Budget,
    number: u64,
}

impl Budget {
    pub fn new(capacity: usize) -> Rc<Self> {
        Rc::new(Self {
            capacity,
            free: Cell::new(capacity),
            line: RefCell::default(),
            next_ticket: Cell::new(0),
        })
    }

    /// An amount over the capacity takes all of it.
    pub async fn take(self: &Rc<Self>, amount: usize) -> Permit {
        let amount = amount.min(self.capacity);
        if self.is_contended() || self.free.get() < amount {
            let ticket =
                Ticket { budget: self, number: self.next_ticket.replace(self.next_ticket.get() + 1) };
            poll_fn(|cx| {
                let mut line = self.line.borrow_mut();
                line.insert(ticket.number, cx.waker().clone());
                let first = line.keys().next() == Some(&ticket.number);
                if first && self.free.get() >= amount { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
        self.free.set(self.free.get() - amount);
        Permit { budget: self.clone(), amount }
    }

    pub fn is_contended(&self) -> bool {
        !self.line.borrow().is_empty()
    }

    fn wake_first(&self) {
        if let Some((_, first)) = self.line.borrow().first_key_value() {
            first.wake_by_ref();
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.budget.line.borrow_mut().remove(&self.number);
        self.budget.wake_first();
    }
}

impl Permit {
    /// Gives back what it holds over `amount`.
    pub fn shrink_to(&mut self, amount: usize) {
        let spare = self.amount.saturating_sub(amount);
        self.amount -= spare;
        drop(Self { budget: self.budget.clone(), amount: spare });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.free.set(self.budget.free.get() + self.amount);
        self.budget.wake_first();
    }
}
