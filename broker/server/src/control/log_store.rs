//! openraft's log storage: read from memory, written through to the journal.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, Mutex, MutexGuard};

use millrace_state::metadata::stored::Stored;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};

use super::format::{VoteV1, seal_entry};
use super::io_thread::IoThread;
use super::journal::{Contents, Journal};
use super::raft::{Entry, LogId, Quorum, Vote, size_bytes};

/// A message to a follower takes no further entry once it has this size.
const APPEND_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct LogStore {
    contents: Arc<Mutex<Contents>>,
    io: IoThread,
}

impl LogStore {
    pub fn new(io: IoThread, contents: Contents) -> Self {
        Self { contents: Arc::new(Mutex::new(contents)), io }
    }

    pub fn last_id(&self) -> Option<LogId> {
        self.contents().last_id()
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("nothing panics while it holds the log")
    }

    /// Removing entries is rare and leaves few, so it writes a new journal.
    async fn rewrite(&self, change: impl FnOnce(&mut Contents)) -> io::Result<()> {
        let contents = {
            let mut contents = self.contents();
            change(&mut contents);
            contents.entries.shrink_to_fit();
            contents.clone()
        };
        self.io
            .run(move |journal| Journal::create(journal.folder(), &contents).map(|new| *journal = new))
            .await
    }
}

impl RaftLogReader<Quorum> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let entries = &self.contents().entries;
        let from_start = (range.start_bound(), Bound::Unbounded);
        let first = entries.partition_point(|entry| !from_start.contains(&entry.log_id.index));
        Ok(entries.range(first..).take_while(|entry| range.contains(&entry.log_id.index)).cloned().collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut total_bytes = 0;
        let fits = |entry: &Entry| {
            total_bytes += size_bytes(entry);
            total_bytes - size_bytes(entry) < APPEND_BYTES
        };
        Ok(self.try_get_log_entries(start..end).await?.into_iter().take_while(fits).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.contents().vote)
    }
}

impl RaftLogStorage<Quorum> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Quorum>> {
        let contents = self.contents();
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: contents.last_id() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let mut bytes = Vec::new();
        VoteV1::from(vote).seal(&mut bytes);
        self.io.run(move |journal| journal.append(&bytes)).await?;
        self.contents().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Quorum>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        self.contents().entries.extend(entries.iter().cloned());
        let write = move |journal: &mut Journal| {
            let mut bytes = Vec::new();
            entries.iter().for_each(|entry| seal_entry(entry, &mut bytes));
            journal.append(&bytes)
        };
        self.io.start(write, |result| flushed.io_completed(result)).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let last = last.map(|id| id.index);
        self.rewrite(|contents| contents.entries.retain(|entry| Some(entry.log_id.index) <= last)).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.rewrite(|contents| {
            contents.entries.retain(|entry| entry.log_id.index > last.index);
            contents.purged = Some(last);
        })
        .await
    }
}
