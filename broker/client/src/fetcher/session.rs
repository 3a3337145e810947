//! An incremental fetch session (KIP-227): after the first request, only changes travel.

use foldhash::{HashMap, HashSet};
use millrace_wire::{TopicRef, fetch};

use super::{FetcherConfig, Slot};

const FIRST_VERSION_BY_ID: i16 = 13;

#[derive(Default)]
pub struct Session {
    id: i32,
    /// Zero asks for a new session, and closes the old one if `id` names it.
    epoch: i32,
    version: i16,
    /// For each slot that the broker knows, the offset and the leader epoch that it was told.
    told: HashMap<usize, (i64, i32)>,
    full_requests: usize,
}

impl Session {
    pub fn restart(&mut self) {
        self.epoch = 0;
    }

    /// The offset that the latest response answers for.
    pub fn asked_offset(&self, slot: usize) -> Option<i64> {
        self.told.get(&slot).map(|(offset, _)| *offset)
    }

    pub fn answered(&mut self, session_id: i32) {
        self.id = session_id;
        self.epoch = if session_id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
    }

    pub fn request(
        &mut self,
        wanted: &mut [usize],
        slots: &[Slot],
        config: &FetcherConfig,
        version: i16,
    ) -> fetch::Request {
        if self.epoch == 0 || self.version != version {
            (self.epoch, self.version) = (0, version);
            self.told.clear();
            // Partitions are served in order until the response is full, so each gets a turn in front.
            wanted.rotate_left(self.full_requests % wanted.len());
            self.full_requests += 1;
        }
        let by_id = version >= FIRST_VERSION_BY_ID;
        let mut topics: Vec<fetch::Topic> = Vec::new();
        for &index in wanted.iter() {
            let slot = &slots[index];
            let state = (slot.fetch_offset, slot.leader_epoch);
            if self.told.insert(index, state) == Some(state) {
                continue;
            }
            let partition = fetch::Partition {
                index: slot.partition,
                current_leader_epoch: slot.leader_epoch,
                fetch_offset: slot.fetch_offset,
                last_fetched_epoch: -1,
                log_start_offset: -1,
                max_bytes: config.max_partition_bytes,
            };
            let topic = slot.topic_ref(by_id);
            match topics.last_mut() {
                Some(last) if last.topic == topic => last.partitions.push(partition),
                _ => topics.push(fetch::Topic { topic, partitions: vec![partition] }),
            }
        }
        fetch::Request {
            replica_id: -1,
            replica_epoch: -1,
            rack: String::new(),
            max_wait_ms: config.max_wait.as_millis() as i32,
            min_bytes: config.min_bytes,
            max_bytes: config.max_bytes,
            read_committed: config.read_committed,
            session_id: self.id,
            session_epoch: self.epoch,
            topics,
            forgotten: self.forget_all_but(wanted, slots, by_id),
        }
    }

    fn forget_all_but(&mut self, wanted: &[usize], slots: &[Slot], by_id: bool) -> Vec<(TopicRef, Vec<i32>)> {
        if self.told.len() == wanted.len() {
            return Vec::new();
        }
        let wanted: HashSet<_> = wanted.iter().copied().collect();
        let forgotten = self.told.extract_if(|index, _| !wanted.contains(index));
        forgotten.map(|(index, _)| (slots[index].topic_ref(by_id), vec![slots[index].partition])).collect()
    }
}
