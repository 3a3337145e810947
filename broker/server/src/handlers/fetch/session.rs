//! What a connection's fetches remember, so that each costs by the partitions that changed (KIP-227).
//!
//! A fetch without a session gets one that lasts for that request.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use millrace_state::access::Acls;
use millrace_wire::fetch::{Partition, Request};
use millrace_wire::{ErrorCode, TopicRef};
use slab::Slab;

use crate::node::Node;
use crate::shard::Shard;
use crate::watch::Watch;

const SESSIONS_PER_CONNECTION: usize = 4;
const PARTITIONS_PER_SESSION: usize = 100_000;
/// A client may still name deleted partitions, but made-up ones must not fill the memory.
const UNKNOWN_PARTITIONS_PER_SESSION: usize = 1_000;
const FIRST_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;

pub struct Entry {
    pub topic: TopicRef,
    pub asked: Partition,
    /// The high watermark and log start that the client last heard. The last stable offset moves only with them.
    pub told: Option<(i64, i64)>,
    is_due: bool,
}

#[derive(Default)]
pub struct Session {
    /// 0 if it is not kept.
    pub id: i32,
    pub entries: Slab<Entry>,
    pub watch: Arc<Watch>,
    /// The ACLs that all entries have been checked against.
    pub reviewed_by: Option<Acls>,
    next_epoch: i32,
    by_id: bool,
    read_committed: bool,
    slots: HashMap<(TopicRef, i32), usize>,
    /// The slots to read, in the order of their turns. Every other entry is watched by its partition.
    due: Vec<usize>,
    /// Counts this session against the broker's limit.
    counted_in: Option<Arc<Node>>,
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(node) = &self.counted_in {
            node.fetch_sessions.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Session {
    pub fn make_due(&mut self, slot: usize) {
        if self.entries.get_mut(slot).is_some_and(|entry| !std::mem::replace(&mut entry.is_due, true)) {
            self.due.push(slot);
        }
    }

    /// A change leaves records to read where no partition has news.
    pub fn set_isolation(&mut self, read_committed: bool) {
        if std::mem::replace(&mut self.read_committed, read_committed) && !read_committed {
            (0..self.entries.capacity()).for_each(|slot| self.make_due(slot));
        }
    }

    pub fn take_due(&mut self) -> Vec<usize> {
        while let Some(slot) = self.watch.next_changed() {
            self.make_due(slot);
        }
        let mut due = std::mem::take(&mut self.due);
        due.retain(|&slot| self.entries.get_mut(slot).is_some_and(|entry| std::mem::take(&mut entry.is_due)));
        due
    }

    fn update(&mut self, request: &Request) {
        for topic in &request.topics {
            for &asked in &topic.partitions {
                let new = || Entry { topic: topic.topic.clone(), asked, told: None, is_due: false };
                let slot = self.slots.entry((topic.topic.clone(), asked.index));
                let slot = *slot.or_insert_with(|| self.entries.insert(new()));
                self.entries[slot].asked = asked;
                self.make_due(slot);
            }
        }
    }

    fn forget(&mut self, request: &Request) {
        for (topic, partitions) in &request.forgotten {
            for &index in partitions {
                if let Some(slot) = self.slots.remove(&(topic.clone(), index)) {
                    self.entries.remove(slot);
                }
            }
        }
    }
}

/// The sessions of one connection, the least recently used first. They end with it.
#[derive(Default)]
pub struct Sessions(Vec<Session>);

impl Sessions {
    /// Takes out the request's session, or a new one, updated by the request.
    pub fn open(
        &mut self,
        shard: &Shard,
        request: &Request,
        by_id: bool,
        is_follower: impl FnOnce() -> bool,
    ) -> Result<Session, ErrorCode> {
        let node = &shard.node;
        let most =
            PARTITIONS_PER_SESSION.min(shard.view().image.partition_count + UNKNOWN_PARTITIONS_PER_SESSION);
        let known = self.0.iter().position(|session| session.id == request.session_id);
        if matches!(request.session_epoch, FIRST_EPOCH | FINAL_EPOCH) {
            drop(known.map(|index| self.0.remove(index)));
            let mut session = Session::default();
            session.update(request);
            if request.session_epoch == FIRST_EPOCH
                && (1..=most).contains(&session.entries.len())
                && admit(node, is_follower())
            {
                session.counted_in = Some(node.clone());
                (session.id, session.next_epoch, session.by_id) = (fastrand::i32(1..), 1, by_id);
            }
            return Ok(session);
        }
        let index = known.ok_or(ErrorCode::FetchSessionIdNotFound)?;
        if self.0[index].next_epoch != request.session_epoch {
            return Err(ErrorCode::InvalidFetchSessionEpoch);
        }
        if self.0[index].by_id != by_id {
            return Err(ErrorCode::FetchSessionTopicIdError);
        }
        let mut session = self.0.remove(index);
        session.update(request);
        session.forget(request);
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        match session.entries.len() {
            0 => session.id = 0,
            count if count <= most => {}
            _ => return Err(ErrorCode::FetchSessionIdNotFound),
        }
        Ok(session)
    }

    pub fn keep(&mut self, session: Session) {
        if session.id != 0 {
            if self.0.len() == SESSIONS_PER_CONNECTION {
                self.0.remove(0);
            }
            self.0.push(session);
        }
    }
}

/// A follower always gets a session, as its fetches name thousands of partitions.
fn admit(node: &Node, is_follower: bool) -> bool {
    let one_more = |count| (count < node.config.max_fetch_sessions || is_follower).then_some(count + 1);
    node.fetch_sessions.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok()
}
