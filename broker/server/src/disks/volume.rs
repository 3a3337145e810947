//! One file system's free space, and how much of it writers may still take.
//!
//! Writers claim bytes before they write, and settle them afterwards. A measurement shows all that was
//! settled before it, so only later claims count against it. Thus no writer outruns the measuring, however
//! late that is.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::Thread;

const LEAST_RESERVE_BYTES: u64 = 16 << 20;
const MOST_RESERVE_BYTES: u64 = 1 << 30;
const MOST_PORTION_BYTES: u64 = 16 << 20;
const MOST_RESERVED_INODES: u64 = 1000;
/// On a volume with less than this above its reserve, the partitions need the room more than a journal.
const JOURNAL_MARGIN_BYTES: u64 = 256 << 20;

/// The space that produces leave free on a volume of this size, unless `log.dir.reserved.bytes` is set.
pub fn reserve_of(total_bytes: u64) -> u64 {
    (total_bytes / 20).clamp(LEAST_RESERVE_BYTES, MOST_RESERVE_BYTES).min(total_bytes / 4)
}

#[derive(Clone, Copy, Debug)]
pub enum Use {
    Records,
    /// It frees space in the end, so it may take most of the reserve.
    Compaction,
    Journal,
}

/// What `statvfs` says. A total of zero stands for no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub total_inodes: u64,
    pub free_inodes: u64,
}

#[derive(Default)]
pub struct Volume {
    configured_reserve: Option<u64>,
    shards: u64,
    total_bytes: AtomicU64,
    free_bytes: AtomicU64,
    is_full: AtomicBool,
    /// These two only rise.
    claimed: AtomicU64,
    settled: AtomicU64,
    /// What `claimed` would be with no byte left.
    ceiling: AtomicU64,
    /// The value of `claimed` at which half of the room is gone, and a measurement is due.
    halfway: AtomicU64,
    pub(super) monitor: OnceLock<Thread>,
}

impl Volume {
    /// It has no room until it is measured.
    pub(super) fn new(configured_reserve: Option<u64>, shards: usize) -> Self {
        Self { configured_reserve, shards: shards as u64, ..Self::default() }
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes.load(Relaxed)
    }

    pub fn free_bytes(&self) -> u64 {
        self.free_bytes.load(Relaxed)
    }

    pub fn reserve_bytes(&self) -> u64 {
        self.configured_reserve.unwrap_or_else(|| reserve_of(self.total_bytes()))
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Whether even the reserve is all but gone.
    pub fn is_exhausted(&self) -> bool {
        self.is_full() && self.free_bytes() < self.floor_bytes(Use::Compaction)
    }

    /// How much a shard claims and settles at a time. All that shards hold idle is an eighth of the reserve.
    pub(super) fn portion_bytes(&self) -> u64 {
        match self.total_bytes() {
            0 => MOST_PORTION_BYTES,
            _ => (self.reserve_bytes() / 16 / self.shards).min(MOST_PORTION_BYTES),
        }
    }

    /// If this succeeds, [`Self::settle`] must follow once the bytes are written or given up.
    pub fn claim(&self, bytes: u64, purpose: Use) -> bool {
        let floor_bytes = self.floor_bytes(purpose);
        let limit = self.ceiling.load(SeqCst).saturating_sub(floor_bytes);
        let add = |claimed: u64| Some(claimed + bytes).filter(|&sum| sum <= limit);
        let before = self.claimed.fetch_update(SeqCst, SeqCst, add);
        let is_due = before.map_or(true, |before| before + bytes >= self.halfway.load(Relaxed));
        if let Some(monitor) = self.monitor.get().filter(|_| is_due) {
            monitor.unpark();
        }
        before.is_ok()
    }

    pub fn settle(&self, bytes: u64) {
        self.settled.fetch_add(bytes, SeqCst);
    }

    /// Records have a floor below the reserve, so that writers make the volume full instead of stopping
    /// just short of that.
    fn floor_bytes(&self, purpose: Use) -> u64 {
        let reserve_bytes = self.reserve_bytes();
        match purpose {
            Use::Records => reserve_bytes / 4 * 3,
            Use::Compaction => reserve_bytes / 4,
            Use::Journal => reserve_bytes.saturating_add(JOURNAL_MARGIN_BYTES),
        }
    }

    /// For one thread at a time. Returns whether [`Self::is_full`] has changed.
    pub(super) fn measure<E>(&self, look: impl FnOnce() -> Result<Space, E>) -> Result<bool, E> {
        let settled = self.settled.load(SeqCst);
        let Space { total_bytes, free_bytes, total_inodes, free_inodes } = look()?;
        self.total_bytes.store(total_bytes, Relaxed);
        self.free_bytes.store(free_bytes, Relaxed);
        let free_bytes = if total_bytes == 0 { u64::MAX } else { free_bytes };
        let room_bytes = free_bytes.saturating_sub(self.floor_bytes(Use::Records));
        self.ceiling.store(settled.saturating_add(free_bytes), SeqCst);
        self.halfway.store(settled.saturating_add(room_bytes / 2), Relaxed);

        // It takes a little more to stop being full, or the state would flicker.
        let needed =
            |reserve: u64| if self.is_full() { reserve.saturating_add(reserve / 8) } else { reserve };
        let is_full = free_bytes < needed(self.reserve_bytes())
            || free_inodes < needed((total_inodes / 20).min(MOST_RESERVED_INODES));
        Ok(self.is_full.swap(is_full, Relaxed) != is_full)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn measure(volume: &Volume, free_bytes: u64) {
        volume
            .measure(|| Ok::<_, ()>(Space { total_bytes: 200 * MIB, free_bytes, ..Space::default() }))
            .unwrap();
    }

    fn claim_all(volume: &Volume, purpose: Use) -> usize {
        (0..1000).take_while(|_| volume.claim(MIB, purpose)).count()
    }

    #[test]
    fn the_reserve_scales_with_the_volume() {
        let reserves = [32, 200, 10_000, 4_000_000].map(|total| reserve_of(total * MIB) / MIB);
        assert_eq!(reserves, [8, 16, 500, 1024]);
    }

    #[test]
    fn claims_count_until_a_measurement_can_have_seen_them() {
        let volume = Volume::new(None, 2);
        measure(&volume, 112 * MIB);
        assert_eq!(claim_all(&volume, Use::Records), 100);
        measure(&volume, 112 * MIB);
        assert_eq!(claim_all(&volume, Use::Records), 0);
        volume.settle(100 * MIB);
        measure(&volume, 42 * MIB);
        let claims = [Use::Journal, Use::Records, Use::Compaction].map(|it| claim_all(&volume, it));
        assert_eq!(claims, [0, 30, 8]);
    }

    #[test]
    fn it_takes_more_than_the_reserve_to_stop_being_full() {
        let volume = Volume::new(None, 2);
        let states = [17, 15, 17, 18].map(|free| {
            measure(&volume, free * MIB);
            volume.is_full()
        });
        assert_eq!(states, [false, true, true, false]);
    }

    #[test]
    fn a_volume_without_a_size_is_full_only_for_want_of_inodes() {
        let volume = Volume::new(None, 2);
        assert_eq!(volume.measure(|| Ok::<_, ()>(Space::default())), Ok(false));
        assert_eq!(claim_all(&volume, Use::Records), 1000);
        let crowded = Space { total_inodes: 1000, free_inodes: 49, ..Space::default() };
        assert_eq!(volume.measure(|| Ok::<_, ()>(crowded)), Ok(true));
    }
}
