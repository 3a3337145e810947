//! All deadlines of a coordinator, in one structure.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;

/// A deadline, and a serial number that orders equal ones.
type Place = (i64, u64);

struct Slot {
    deadline_ms: i64,
    place: Place,
}

/// A postponed timer keeps its place in the queue until that comes up, so a heartbeat costs one hash look-up.
pub(crate) struct Timers<Timer> {
    slots: HashMap<Timer, Slot>,
    queue: BTreeMap<Place, Timer>,
    serial: u64,
}

impl<Timer> Default for Timers<Timer> {
    fn default() -> Self {
        Self { slots: HashMap::default(), queue: BTreeMap::new(), serial: 0 }
    }
}

impl<Timer: Clone + Eq + Hash> Timers<Timer> {
    pub fn set(&mut self, timer: Timer, deadline_ms: i64) {
        if let Some(slot) = self.slots.get_mut(&timer) {
            if slot.place.0 <= deadline_ms {
                slot.deadline_ms = deadline_ms;
                return;
            }
            self.queue.remove(&slot.place);
        }
        self.serial += 1;
        let place = (deadline_ms, self.serial);
        self.queue.insert(place, timer.clone());
        self.slots.insert(timer, Slot { deadline_ms, place });
    }

    pub fn cancel(&mut self, timer: &Timer) {
        if let Some(slot) = self.slots.remove(timer) {
            self.queue.remove(&slot.place);
        }
    }

    pub fn is_set(&self, timer: &Timer) -> bool {
        self.slots.contains_key(timer)
    }

    /// Nothing is due before this time.
    pub fn next_check_ms(&self) -> Option<i64> {
        self.queue.first_key_value().map(|(place, _)| place.0)
    }

    pub fn pop_due(&mut self, now_ms: i64) -> Option<Timer> {
        while self.next_check_ms()? <= now_ms {
            let (_, timer) = self.queue.pop_first()?;
            let slot = self.slots.remove(&timer)?;
            if slot.deadline_ms == slot.place.0 {
                return Some(timer);
            }
            self.set(timer, slot.deadline_ms);
        }
        None
    }
}
