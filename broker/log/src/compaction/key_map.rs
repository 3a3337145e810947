//! The latest offset of each key, in a fixed amount of memory.

use std::hash::{BuildHasher, RandomState};

/// Two words of digest, then the offset plus one. All zero is free, so untouched pages cost nothing.
type Slot = [u64; 3];

/// Keys are known only by a 128-bit SipHash under a fresh secret. A collision would drop a live record:
/// nobody can construct one, and among a billion keys the chance is below 10^-20.
pub struct KeyMap {
    secrets: [RandomState; 2],
    slots: Vec<Slot>,
    room: usize,
}

impl KeyMap {
    /// Holds at least one key, and is no larger than `max_keys` need.
    pub fn new(max_bytes: usize, max_keys: u64) -> Self {
        let needed = usize::try_from(max_keys.saturating_mul(2)).unwrap_or(usize::MAX);
        let mut len = needed.min(max_bytes / size_of::<Slot>()).max(2);
        // Under a limit on address space, more passes are better than an abort.
        while len >= 4 && Vec::<Slot>::new().try_reserve_exact(len * 2).is_err() {
            len /= 2;
        }
        let room = len - len.div_ceil(10);
        Self { secrets: [RandomState::new(), RandomState::new()], slots: vec![[0; 3]; len], room }
    }

    /// Returns false if the key is new and the map is full.
    pub fn insert(&mut self, key: &[u8], offset: i64) -> bool {
        let (at, [high, low]) = self.find(key);
        if self.slots[at][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[at] = [high, low, offset as u64 + 1];
        true
    }

    pub fn latest(&self, key: &[u8]) -> Option<i64> {
        self.slots[self.find(key).0][2].checked_sub(1).map(|offset| offset as i64)
    }

    /// The key's slot or the free one that it would take. There is always a free slot.
    fn find(&self, key: &[u8]) -> (usize, [u64; 2]) {
        let digest = self.secrets.each_ref().map(|secret| secret.hash_one(key));
        let mut at = (digest[0] % self.slots.len() as u64) as usize;
        while self.slots[at][2] != 0 && self.slots[at][..2] != digest {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        (at, digest)
    }
}
