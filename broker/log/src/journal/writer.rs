//! Placing entries in groups, and writing one group at a time.
//!
//! There is no task for it. Whoever waits for a group while none is being written writes the next.

use std::collections::VecDeque;
use std::rc::Rc;

use futures_lite::future::yield_now;

use super::format::{ENTRY_BYTES, Entry, GROUP_BYTES, Group};
use super::{Journal, JournalLimits, Lap};
use crate::disk::Disk;
use crate::error::LogError;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    /// Tasks that are ready to run can still join the next group.
    Gathering,
    Writing,
}

/// A group that has its place.
struct Waiting {
    file: usize,
    lap: Lap,
    position: usize,
    entries: Vec<Entry>,
    data: Vec<u8>,
}

impl Waiting {
    fn size_bytes(&self) -> usize {
        GROUP_BYTES + self.entries.len() * ENTRY_BYTES + self.data.len()
    }
}

pub(super) struct Writer<D: Disk> {
    /// The latest lap of each file.
    pub laps: Vec<Lap>,
    pub lap: u64,
    pub failure: Option<LogError>,
    /// The file of the current lap, and the place for its next group.
    head: Option<(usize, usize)>,
    /// Bounded by the files: each group has its place in one.
    queue: VecDeque<Waiting>,
    queued_groups: u64,
    written_groups: u64,
    phase: Phase,
    open_file: Option<(usize, D::BlockFile)>,
}

impl<D: Disk> Writer<D> {
    pub fn new() -> Self {
        Self {
            laps: Vec::new(),
            lap: 0,
            failure: None,
            head: None,
            queue: VecDeque::new(),
            queued_groups: 0,
            written_groups: 0,
            phase: Phase::Idle,
            open_file: None,
        }
    }

    /// In the current file and, if there is one, the next.
    pub fn room_bytes(&self, limits: &JournalLimits) -> usize {
        let left_bytes = self.head.map_or(0, |(_, position)| limits.file_bytes - position);
        left_bytes + self.free_file().map_or(0, |_| limits.file_bytes)
    }

    fn free_file(&self) -> Option<usize> {
        let is_free = |&file: &usize| {
            Rc::strong_count(&self.laps[file]) == 1 && self.head.is_none_or(|(current, _)| current != file)
        };
        (0..self.laps.len()).filter(is_free).min_by_key(|&file| *self.laps[file])
    }

    fn oldest_lap(&self) -> u64 {
        let held = self.laps.iter().filter(|lap| Rc::strong_count(lap) > 1);
        held.map(|lap| **lap).min().unwrap_or(self.lap)
    }

    fn begin_group(&mut self, limits: &JournalLimits) {
        let Some((file, position)) = self.head else { return };
        let lap = self.laps[file].clone();
        self.queue.push_back(Waiting { file, lap, position, entries: Vec::new(), data: Vec::new() });
        self.queued_groups += 1;
        self.head = Some((file, position + limits.block_bytes));
    }

    /// A lap begins and ends with an empty group. The first disowns what the file held, and the last shows
    /// that the group before it was not torn.
    fn begin_lap(&mut self, limits: &JournalLimits) -> Option<()> {
        let file = self.free_file()?;
        self.begin_group(limits);
        self.lap += 1;
        self.laps[file] = Lap::new(self.lap);
        self.head = Some((file, 0));
        self.begin_group(limits);
        Some(())
    }
}

impl<D: Disk> Journal<D> {
    /// Gives the entry's lap, and the number to wait for. `None` if the journal is full or has failed.
    pub(super) fn add<'a>(&self, entry: Entry, parts: impl Iterator<Item = &'a [u8]>) -> Option<(Lap, u64)> {
        let (writer, limits) = (&mut *self.writer.borrow_mut(), &self.limits);
        if writer.failure.is_some() {
            return None;
        }
        let added_bytes = ENTRY_BYTES + entry.len as usize;
        let fits = |position: usize, size_bytes: usize| {
            size_bytes + added_bytes <= limits.max_group_bytes
                && position + size_bytes + added_bytes <= limits.file_bytes - limits.block_bytes
        };
        if !writer.queue.back().is_some_and(|last| fits(last.position, last.size_bytes())) {
            if !writer.head.is_some_and(|(_, position)| fits(position, GROUP_BYTES)) {
                writer.begin_lap(limits)?;
                self.lap_began.notify_one();
            }
            writer.begin_group(limits);
        }
        let group = writer.queue.back_mut().expect("there is a group with room");
        group.entries.push(entry);
        group.data.reserve(entry.len as usize);
        parts.for_each(|part| group.data.extend_from_slice(part));
        writer.head =
            Some((group.file, (group.position + group.size_bytes()).next_multiple_of(limits.block_bytes)));
        Some((group.lap.clone(), writer.queued_groups))
    }

    /// Ends with the write in flight, if there is one.
    pub(super) async fn next_turn(&self) {
        if self.writer.borrow().phase == Phase::Writing {
            self.write_ended.notified().await;
        }
    }

    pub(super) async fn until_durable(&self, group_number: u64) -> Result<(), LogError> {
        loop {
            let phase = match &*self.writer.borrow() {
                writer if writer.written_groups >= group_number => return Ok(()),
                Writer { failure: Some(failure), .. } => return Err(failure.clone()),
                writer => writer.phase,
            };
            match phase {
                Phase::Idle => Box::pin(self.write_next()).await,
                Phase::Gathering | Phase::Writing => self.write_ended.notified().await,
            }
        }
    }

    async fn write_next(&self) {
        self.writer.borrow_mut().phase = Phase::Gathering;
        yield_now().await;
        let waiting = {
            let mut writer = self.writer.borrow_mut();
            writer.phase = Phase::Writing;
            writer.queue.pop_front().expect("the caller's group is unwritten")
        };
        if self.wants_file() {
            self.file_wanted.notify_one();
        }
        let file = waiting.file;
        let outcome = self.write(waiting).await;
        let writer = &mut *self.writer.borrow_mut();
        writer.phase = Phase::Idle;
        match outcome {
            Ok(()) => writer.written_groups += 1,
            Err(error) => {
                let failure = LogError::io("write", &self.path(file), error);
                tracing::error!(
                    "{failure}. Until a restart, its partitions sync their own files, which is slower"
                );
                writer.failure = Some(failure);
                writer.queue.clear();
                self.max_files.set(writer.laps.len());
            }
        }
        self.write_ended.notify_waiters();
    }

    async fn write(&self, waiting: Waiting) -> std::io::Result<()> {
        let size_bytes = waiting.size_bytes();
        let Waiting { file: index, lap, position, entries, mut data } = waiting;
        let (open_file, oldest_lap, file_count) = {
            let mut writer = self.writer.borrow_mut();
            (writer.open_file.take(), writer.oldest_lap(), writer.laps.len() as u32)
        };
        let file = match open_file.filter(|(open, _)| *open == index) {
            Some((_, file)) => file,
            None => self.disk.open_blocks(&self.path(index)).await?,
        };
        let head = Group { oldest_lap, file_count, entries, ..self.group(*lap, position) }.encode(&data);
        assert_eq!(head.len() + data.len(), size_bytes);
        data.resize(size_bytes.next_multiple_of(self.limits.block_bytes) - head.len(), 0);
        self.disk.write_durably(&file, position as u64, &[&head, &data]).await?;
        self.writer.borrow_mut().open_file = Some((index, file));
        Ok(())
    }
}
