//! Which leader epoch wrote which offsets (KIP-101).

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct EpochStart {
    pub leader_epoch: i32,
    pub start_offset: i64,
}

/// Epochs and their start offsets both rise.
#[derive(Default)]
pub struct Epochs(Vec<EpochStart>);

impl Epochs {
    pub fn restore(starts: Vec<EpochStart>) -> Self {
        Self(starts)
    }

    /// The epochs that hold records below `end_offset`. The next leader replaces any other.
    pub fn snapshot(&self, end_offset: i64) -> Vec<EpochStart> {
        self.0.iter().copied().take_while(|epoch| epoch.start_offset < end_offset).collect()
    }

    pub fn latest(&self) -> Option<i32> {
        self.0.last().map(|epoch| epoch.leader_epoch)
    }

    /// Does nothing unless the epoch is new.
    pub fn begin(&mut self, leader_epoch: i32, start_offset: i64) {
        if leader_epoch > self.latest().unwrap_or(-1) {
            self.cut(start_offset);
            self.0.push(EpochStart { leader_epoch, start_offset });
        }
    }

    pub fn at(&self, offset: i64) -> Option<i32> {
        let started = self.0.partition_point(|epoch| epoch.start_offset <= offset);
        self.0[..started].last().map(|epoch| epoch.leader_epoch)
    }

    /// The greatest epoch up to `leader_epoch`, and the offset at which it ends.
    pub fn end_of(&self, leader_epoch: i32, end_offset: i64) -> Option<(i32, i64)> {
        if leader_epoch < 0 {
            return None;
        }
        if self.latest() == Some(leader_epoch) {
            return Some((leader_epoch, end_offset));
        }
        let (earlier, later) =
            self.0.split_at(self.0.partition_point(|epoch| epoch.leader_epoch <= leader_epoch));
        let found = earlier.last().map_or(leader_epoch, |epoch| epoch.leader_epoch);
        Some((found, later.first()?.start_offset.min(end_offset)))
    }

    /// The epoch just before the start stays, so that a log without records still knows its last one.
    pub fn forget_before(&mut self, start_offset: i64) {
        let started = self.0.partition_point(|epoch| epoch.start_offset < start_offset);
        self.0.drain(..started.saturating_sub(1));
    }

    /// Keeps the epochs that hold records below `end_offset`.
    pub fn cut(&mut self, end_offset: i64) {
        while self.0.pop_if(|epoch| epoch.start_offset >= end_offset).is_some() {}
    }

    /// The latest epoch stays current, and now starts no later than `end_offset`.
    pub fn roll_back(&mut self, end_offset: i64) {
        let Some(latest) = self.latest() else { return };
        self.cut(end_offset);
        self.begin(latest, end_offset);
    }
}
