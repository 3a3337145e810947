//! How a partition tells a waiting fetch, on any shard, that it has changed.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;

/// One fetch session's news: which of its partitions, by their slots, have changed.
#[derive(Default)]
pub struct Watch {
    /// Bounded by the session's size, as each subscription fires at most twice.
    changed: SegQueue<usize>,
    fetch: AtomicWaker,
}

impl Watch {
    pub fn next_changed(&self) -> Option<usize> {
        self.changed.pop()
    }

    pub async fn news(&self) {
        poll_fn(|cx| {
            self.fetch.register(cx.waker());
            if self.changed.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }
}

/// The watches that want to hear of one partition's next change.
#[derive(Default)]
pub struct Watchers(Vec<Watcher>);

struct Watcher {
    watch: Weak<Watch>,
    slot: usize,
    is_hinted: bool,
}

impl Watchers {
    pub fn add(&mut self, watch: &Arc<Watch>, slot: usize) {
        // A session has one slot for a partition, and is often the only one that watches it.
        let watch = Arc::downgrade(watch);
        if let Some(known) =
            self.0.iter_mut().rev().take(4).find(|it| it.watch.ptr_eq(&watch) && it.slot == slot)
        {
            known.is_hinted = false;
            return;
        }
        // An idle partition never fires, so ended and repeated subscriptions go before the list grows.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|it| it.watch.strong_count() > 0);
            self.0.sort_unstable_by_key(|it| (it.watch.as_ptr(), it.slot, it.is_hinted));
            self.0.dedup_by_key(|it| (it.watch.as_ptr(), it.slot));
            self.0.reserve(self.0.len());
        }
        self.0.push(Watcher { watch, slot, is_hinted: false });
    }

    pub fn tell(&mut self) {
        for Watcher { watch, slot, .. } in self.0.drain(..) {
            if let Some(watch) = watch.upgrade() {
                watch.changed.push(slot);
                watch.fetch.wake();
            }
        }
    }

    /// For news that can wait until the fetch looks anyway. The subscriptions stay.
    pub fn hint(&mut self) {
        for watcher in self.0.iter_mut().filter(|it| !it.is_hinted) {
            watcher.is_hinted = true;
            watcher.watch.upgrade().inspect(|watch| watch.changed.push(watcher.slot));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_partition_keeps_few_subscriptions() {
        let (mut watchers, session) = (Watchers::default(), Arc::<Watch>::default());
        for _ in 0..1000 {
            watchers.add(&session, 7);
            watchers.add(&Arc::default(), 0);
        }
        assert!(watchers.0.len() <= 8);
        watchers.tell();
        assert_eq!(session.next_changed(), Some(7));
    }
}
