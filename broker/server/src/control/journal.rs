//! The file that holds the Raft log and the vote.
//!
//! Each write is synced, and then followed by a mark that says so. Unreadable bytes with a mark after
//! them were once durable, and so are damage; without one they are a write that a crash tore.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use millrace_state::metadata::stored::{DecodeError, Stored};
use millrace_wire::{Id128, envelope};
use openraft::EntryPayload;
use rustix::fs::FallocateFlags;

use super::ControlError;
use super::format::{JournalHeadV1, SyncedV1, VoteV1, decode_entry, seal_entry};
use super::machine::Applied;
use super::raft::{Entry, LogId, Membership, RaftId, Vote};
use crate::folders::replace_file;

pub const JOURNAL_FILE: &str = "journal";
/// Set aside past the file's end, so that a broker on a full disk can still start and delete a topic.
const RESERVE_BYTES: u64 = 1 << 20;

/// What a journal holds. Snapshots keep it small enough to stay in memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    pub cluster_id: Id128,
    pub raft_id: RaftId,
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub entries: VecDeque<Entry>,
}

impl Contents {
    pub fn last_id(&self) -> Option<LogId> {
        self.entries.back().map(|entry| entry.log_id).or(self.purged)
    }

    /// The newest, committed or not.
    pub fn membership<'a>(&'a self, snapshot: &'a Applied) -> &'a Membership {
        let later = self.entries.iter().rev().take_while(|it| Some(it.log_id) > snapshot.meta.last_log_id);
        let mut memberships = later.filter_map(|entry| match &entry.payload {
            EntryPayload::Membership(membership) => Some(membership),
            _ => None,
        });
        memberships.next().unwrap_or(snapshot.meta.last_membership.membership())
    }
}

pub struct Journal {
    folder: PathBuf,
    file: File,
    size_bytes: u64,
    /// Where the reserve ends.
    reserved_bytes: u64,
}

impl Journal {
    /// Writes a new journal, which takes the place of any earlier one.
    pub fn create(folder: &Path, contents: &Contents) -> io::Result<Self> {
        let Contents { cluster_id, raft_id, vote, purged, entries } = contents;
        let mut bytes = Vec::new();
        JournalHeadV1 { cluster_id: cluster_id.0, raft_id: *raft_id, purged: purged.map(Into::into) }
            .seal(&mut bytes);
        if let Some(vote) = vote {
            VoteV1::from(vote).seal(&mut bytes);
        }
        entries.iter().for_each(|entry| seal_entry(entry, &mut bytes));
        // The file gets its name only once it is synced, so the mark can go with the rest.
        bytes.extend(mark(bytes.len() as u64));
        let file = replace_file(folder, JOURNAL_FILE, &bytes)?;
        Ok(Self::reserving(folder, file, bytes.len() as u64))
    }

    /// Cuts off a torn tail. Changes nothing if it finds damage.
    pub fn open(folder: &Path) -> Result<(Self, Contents), ControlError> {
        let path = folder.join(JOURNAL_FILE);
        let bytes = fs::read(&path).map_err(ControlError::io(&path))?;
        let (contents, size_bytes) = parse(&path, &bytes)?;
        let resume = || {
            let file = File::options().write(true).open(&path)?;
            if size_bytes < bytes.len() {
                let torn_bytes = bytes.len() - size_bytes;
                tracing::warn!("cut {torn_bytes} bytes of an unfinished write from the end of {path:?}");
                file.set_len(size_bytes as u64)?;
            }
            let mut journal = Self::reserving(folder, file, size_bytes as u64);
            // Entries after the last mark may be in the page cache only, and Raft counts them as durable.
            if size_bytes < bytes.len() || !is_mark_at(&bytes, size_bytes.saturating_sub(mark(0).len())) {
                journal.append(&[])?;
            }
            Ok(journal)
        };
        Ok((resume().map_err(ControlError::io(&path))?, contents))
    }

    fn reserving(folder: &Path, file: File, size_bytes: u64) -> Self {
        let mut journal = Self { folder: folder.to_owned(), file, size_bytes, reserved_bytes: 0 };
        journal.renew_reserve();
        journal
    }

    /// The journal works without the reserve, which some file systems don't offer.
    fn renew_reserve(&mut self) {
        if self.reserved_bytes < self.size_bytes + RESERVE_BYTES / 4 * 3
            && rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.size_bytes, RESERVE_BYTES)
                .is_ok()
        {
            self.reserved_bytes = self.size_bytes + RESERVE_BYTES;
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Appends envelopes. They are durable when this returns.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes)?;
        self.renew_reserve();
        self.file.sync_data()?;
        self.write(&mark(self.size_bytes))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.size_bytes)?;
        self.size_bytes += bytes.len() as u64;
        Ok(())
    }
}

fn mark(position: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    SyncedV1 { position }.seal(&mut bytes);
    bytes
}

fn is_mark_at(bytes: &[u8], position: usize) -> bool {
    bytes[position..].starts_with(&mark(position as u64))
}

fn has_mark_after(bytes: &[u8], start: usize) -> bool {
    (start..bytes.len()).any(|at| bytes[at..].starts_with(&envelope::MAGIC) && is_mark_at(bytes, at))
}

/// Returns the length of the readable part too.
fn parse(path: &Path, bytes: &[u8]) -> Result<(Contents, usize), ControlError> {
    let unreadable = |cause: DecodeError| ControlError::unreadable(path, cause);
    let (head, mut rest) = JournalHeadV1::open(bytes).map_err(unreadable)?;
    let mut contents = Contents {
        cluster_id: Id128(head.cluster_id),
        raft_id: head.raft_id,
        vote: None,
        purged: head.purged.map(Into::into),
        entries: VecDeque::new(),
    };
    while !rest.is_empty() {
        let position = bytes.len() - rest.len();
        let damaged = |cause: &dyn std::fmt::Display| {
            ControlError::damaged(path, format!("at byte {position}, {cause}"))
        };
        let (envelope, after) = match envelope::open(rest) {
            Ok(opened) => opened,
            Err(cause) if has_mark_after(bytes, position) => return Err(damaged(&cause)),
            Err(_) => break,
        };
        match (envelope.kind, envelope.version) {
            SyncedV1::TAG if is_mark_at(bytes, position) => {}
            SyncedV1::TAG => return Err(damaged(&"a record is not where it was written")),
            VoteV1::TAG => contents.vote = Some(VoteV1::decode(&envelope).map_err(unreadable)?.into()),
            _ => {
                let entry = decode_entry(&envelope).map_err(unreadable)?;
                let expected = contents.last_id().map_or(0, |last| last.index + 1);
                if entry.log_id.index != expected {
                    return Err(damaged(&format!(
                        "entry {} stands for entry {expected}",
                        entry.log_id.index
                    )));
                }
                contents.entries.push_back(entry);
            }
        }
        rest = after;
    }
    Ok((contents, bytes.len() - rest.len()))
}
