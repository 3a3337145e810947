//! Opening a partition's folder, in whatever state a stop or a crash left it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use millrace_wire::{Id128, TopicId};

use crate::aborted::Aborts;
use crate::checkpoint::Checkpoint;
use crate::config::LogConfig;
use crate::disk::{DirEntry, Disk, Open};
use crate::epochs::Epochs;
use crate::error::LogError;
use crate::files;
use crate::journal::check_replayed;
use crate::log::{Log, SegmentRef};
use crate::names::{self, SegmentFile};
use crate::producers::Producers;
use crate::scan::Scanner;
use crate::segment::Segment;
use crate::store::Store;
use crate::topic_id::{read_topic_id, write_topic_id};

const COPY_BYTES: usize = 256 << 10;

/// The folder's segment files, by base offset.
type Listing = BTreeMap<(i64, SegmentFile), DirEntry>;

impl<D: Disk> Log<D> {
    /// Creates the log in `dir`, or recovers the one that is there. Creating syncs nothing.
    ///
    /// Damage before the synced point is an error, and leaves the segments as they are.
    pub async fn open(
        store: Rc<Store<D>>,
        dir: PathBuf,
        topic: TopicId,
        config: LogConfig,
        now_ms: i64,
    ) -> Result<Self, LogError> {
        let log = Self::new(store, dir, topic, config);
        match log.disk().create_dir(&log.dir).await {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(LogError::io("create", &log.dir, error));
            }
            _ => Box::pin(log.recover(now_ms)).await?,
        }
        Ok(log)
    }

    async fn recover(&self, now_ms: i64) -> Result<(), LogError> {
        let permit = self.store.file_permit().await;
        let mut entries = self.list().await?;
        if entries.iter().any(|entry| entry.name == names::SETTING_ASIDE) {
            self.finish_setting_aside(&entries, now_ms).await?;
            entries = self.list().await?;
        }
        let has = |name| entries.iter().any(|entry| entry.name == name);
        let checkpoint =
            if has(names::CHECKPOINT) { Checkpoint::read(self.disk(), &self.dir).await? } else { None };
        let is_labelled = has(names::TOPIC_ID) && self.check_label().await?;
        self.check_topic(checkpoint.as_ref().map(|checkpoint| TopicId(Id128(checkpoint.topic_id))))?;
        check_replayed(&self.dir, &entries)?;
        self.state.borrow_mut().is_new = !is_labelled && checkpoint.is_none();
        self.state.borrow_mut().has_lost_data = has(names::LOST_DATA);
        let mut listing: Listing =
            entries.into_iter().filter_map(|entry| Some((SegmentFile::parse(&entry.name)?, entry))).collect();
        if !is_labelled {
            if checkpoint.is_none() {
                self.disown(&mut listing, now_ms).await?;
            }
            write_topic_id(self.disk(), &self.dir, self.topic).await?;
        }
        drop(permit);

        match checkpoint {
            Some(checkpoint) => {
                self.state.borrow_mut().progress.folder_is_durable = is_labelled;
                self.resume(checkpoint, listing, now_ms).await?;
            }
            None => self.salvage(listing, now_ms).await?,
        }
        let state = &mut *self.state.borrow_mut();
        state.next_offset = state.end_offset();
        state.epochs.forget_before(state.start_offset);
        state.producers.stabilize(state.high_watermark);
        if state.next_offset > state.progress.flushed_offset {
            state.progress.unflushed_since_ms = Some(now_ms);
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<DirEntry>, LogError> {
        self.disk().list_dir(&self.dir).await.map_err(|error| LogError::io("list", &self.dir, error))
    }

    /// Whether the folder has this topic's id. Another's is an error. The caller holds a file permit.
    pub(crate) async fn check_label(&self) -> Result<bool, LogError> {
        let labelled = read_topic_id(self.disk(), &self.dir).await?;
        self.check_topic(labelled).map(|()| labelled.is_some())
    }

    fn check_topic(&self, found: Option<TopicId>) -> Result<(), LogError> {
        match found.filter(|&found| found != self.topic) {
            Some(found) => Err(LogError::OtherTopic { dir: self.dir.clone(), found, expected: self.topic }),
            None => Ok(()),
        }
    }

    /// Without a topic id nothing here was ever synced, and it may be from an earlier topic of this name.
    async fn disown(&self, listing: &mut Listing, now_ms: i64) -> Result<(), LogError> {
        let mut moved = false;
        for ((base_offset, _), entry) in listing.extract_if(.., |(_, file), _| *file == SegmentFile::Batches)
        {
            let (path, aside) = (self.dir.join(entry.name), names::set_aside(base_offset, 0, now_ms));
            tracing::warn!("{path:?} is set aside as {aside:?}, because its folder has no topic id");
            files::rename(self.disk(), &path, &self.dir.join(aside)).await?;
            moved = true;
        }
        if moved { files::sync_dir(self.disk(), &self.dir).await } else { Ok(()) }
    }

    /// Trusts what the checkpoint lists, and checks all that follows.
    async fn resume(
        &self,
        mut checkpoint: Checkpoint,
        mut listing: Listing,
        now_ms: i64,
    ) -> Result<(), LogError> {
        let has_compacted = listing.keys().any(|(_, file)| matches!(file, SegmentFile::Compacted { .. }));
        let is_listed = |base_offset: i64| {
            checkpoint.segments.binary_search_by_key(&base_offset, |summary| summary.base_offset).is_ok()
        };
        let ends_cleanly = checkpoint.written_at_close;
        let is_truncating = checkpoint.is_truncating;
        if has_compacted || is_truncating || !listing.keys().all(|&(base_offset, _)| is_listed(base_offset)) {
            // A killed broker may have renamed the checkpoint without syncing, and files will now go on its word.
            self.sync_folder().await?;
        }
        self.finish_compaction(&checkpoint, &mut listing).await?;
        let listed_segments = checkpoint.segments.len();
        self.check_listed(&mut checkpoint, &listing)?;
        if checkpoint.segments.len() < listed_segments {
            self.note_loss().await?;
        }

        let last = *checkpoint.segments.last().expect("a checkpoint lists a segment");
        let mut last_entry = None;
        for summary in &checkpoint.segments {
            last_entry = listing.remove(&(summary.base_offset, SegmentFile::Batches));
            listing.remove(&(summary.base_offset, SegmentFile::Index));
        }
        {
            let mut state = self.state.borrow_mut();
            state.segments = checkpoint.segments.into_iter().map(Segment::synced).collect();
            state.start_offset = checkpoint.start_offset;
            state.high_watermark = checkpoint.high_watermark.max(checkpoint.start_offset);
            state.progress.checkpointed_high_watermark = checkpoint.high_watermark;
            state.compacted_offset = checkpoint.compacted_offset;
            state.epochs = Epochs::restore(checkpoint.epochs);
            state.producers = Producers::restore(checkpoint.producers, checkpoint.transactions.state);
            for listed in checkpoint.transactions.aborts {
                let at = state.segments.binary_search_by_key(&listed.base_offset, |it| it.base_offset);
                let segment = at.ok().map(|at| &state.segments[at]);
                if let Some(segment) = segment.filter(|it| it.summary().generation == listed.generation) {
                    segment.aborts.replace(Aborts::stored(listed.digest));
                    listing.remove(&(listed.base_offset, SegmentFile::Aborted));
                }
            }
            state.progress.flushed_offset = last.end.offset;
            state.progress.checkpointed_segment = Some(last.base_offset);
        }
        // The checkpoint's name may be unsynced, and a truncation's must not return after the next flush.
        self.active().name_is_durable.set(false);
        if is_truncating {
            for entry in listing.values() {
                files::remove(self.disk(), &self.dir.join(&entry.name)).await?;
            }
            return self.finish_truncation().await;
        }
        self.replay_or_cut(&self.active(), &last_entry.expect("it was checked"), None).await?;

        let mut removed = false;
        for ((base_offset, file), entry) in listing {
            if file == SegmentFile::Batches && base_offset > last.base_offset {
                if base_offset == self.end_offset() {
                    let segment = Segment::empty(base_offset, true);
                    self.state.borrow_mut().segments.push(segment.clone());
                    self.state.borrow_mut().progress.sync_is_due = true;
                    self.replay_or_cut(&segment, &entry, None).await?;
                    continue;
                }
                let (path, end_offset) = (self.dir.join(&entry.name), self.end_offset());
                tracing::warn!(
                    "removing {path:?}: it was never synced, and the log is torn at offset {end_offset}"
                );
            }
            files::remove(self.disk(), &self.dir.join(entry.name)).await?;
            removed = true;
        }
        if removed {
            self.sync_folder().await?;
        }
        let state = &mut *self.state.borrow_mut();
        state.producers.expire(now_ms, state.config.producer_expiration_ms);
        if !ends_cleanly || state.progress.bytes_past_checkpoint > 0 {
            tracing::debug!("recovered {} bytes in {:?}", state.progress.bytes_past_checkpoint, self.dir);
        }
        Ok(())
    }

    /// Gives compacted files their names if the checkpoint has adopted them.
    async fn finish_compaction(
        &self,
        checkpoint: &Checkpoint,
        listing: &mut Listing,
    ) -> Result<(), LogError> {
        for summary in &checkpoint.segments {
            let compacted = SegmentFile::Compacted { generation: summary.generation };
            if let Some(entry) = listing.remove(&(summary.base_offset, compacted)) {
                let path = self.path(summary.base_offset, SegmentFile::Batches);
                files::rename(self.disk(), &self.dir.join(&entry.name), &path).await?;
                listing.insert((summary.base_offset, SegmentFile::Batches), entry);
            }
        }
        Ok(())
    }

    /// Compares the files' sizes with the checkpoint. Only the oldest segments may be missing.
    fn check_listed(&self, checkpoint: &mut Checkpoint, listing: &Listing) -> Result<(), LogError> {
        let entry = |base_offset| listing.get(&(base_offset, SegmentFile::Batches));
        let segments = &mut checkpoint.segments;
        let first_found = segments.iter().position(|summary| entry(summary.base_offset).is_some());
        segments.drain(..first_found.unwrap_or(0));
        for (at, summary) in segments.iter().enumerate() {
            let (synced_bytes, is_last) = (summary.end.position, at + 1 == segments.len());
            let problem = match entry(summary.base_offset).map(|entry| entry.size_bytes) {
                None => "it is missing".to_owned(),
                Some(size_bytes) if size_bytes == synced_bytes || (is_last && size_bytes > synced_bytes) => {
                    continue;
                }
                Some(size_bytes) => format!("it has {size_bytes} bytes, but {synced_bytes} were synced"),
            };
            return Err(LogError::damaged(self.path(summary.base_offset, SegmentFile::Batches), problem));
        }
        if first_found != Some(0) {
            checkpoint.start_offset = checkpoint.start_offset.max(segments[0].base_offset);
            let (dir, start_offset) = (&self.dir, checkpoint.start_offset);
            tracing::warn!(
                "the oldest segments in {dir:?} are gone; the log now starts at offset {start_offset}"
            );
            self.state.borrow_mut().progress.sync_is_due = true;
        }
        Ok(())
    }

    /// Without a checkpoint, the log is young or an operator asks for this. Either way nothing is known
    /// to be torn rather than damaged: each segment is kept as far as it is intact, and the rest set aside.
    async fn salvage(&self, listing: Listing, now_ms: i64) -> Result<(), LogError> {
        let is_young =
            listing.keys().all(|file| matches!(file, (0, SegmentFile::Batches | SegmentFile::Aborted)));
        if !is_young {
            self.note_loss().await?;
        }
        let mut first = true;
        for ((base_offset, file), entry) in listing {
            let (path, aside) = (self.dir.join(&entry.name), names::set_aside(base_offset, 0, now_ms));
            match file {
                SegmentFile::Index | SegmentFile::Aborted => files::remove(self.disk(), &path).await?,
                SegmentFile::Batches if first || base_offset >= self.end_offset() => {
                    let segment = Segment::empty(base_offset, true);
                    if std::mem::take(&mut first) {
                        let mut state = self.state.borrow_mut();
                        state.segments.clear();
                        (state.start_offset, state.high_watermark) = (base_offset, base_offset);
                    }
                    self.state.borrow_mut().segments.push(segment.clone());
                    self.replay_or_cut(&segment, &entry, Some(now_ms)).await?;
                }
                _ => {
                    tracing::warn!("{path:?} is set aside as {aside:?}, because it overlaps another segment");
                    files::rename(self.disk(), &path, &self.dir.join(aside)).await?;
                }
            }
        }
        if is_young { Ok(()) } else { self.ensure_checkpoint().await }
    }

    /// Adds the file's intact batches to the segment and cuts off the rest, first copying it aside if
    /// there is a time to name the copy by.
    async fn replay_or_cut(
        &self,
        segment: &SegmentRef<D>,
        entry: &DirEntry,
        aside_ms: Option<i64>,
    ) -> Result<(), LogError> {
        let problem = match self.replay(segment, entry).await {
            Err(LogError::Damaged { problem, .. }) => problem,
            outcome => return outcome,
        };
        let (path, intact_bytes) = (self.path_of(segment), segment.size_bytes());
        if !self.is_zero_tail(segment, entry.size_bytes).await? {
            let cut_bytes = entry.size_bytes - intact_bytes;
            if let Some(now_ms) = aside_ms {
                let aside = names::set_aside(segment.base_offset, intact_bytes, now_ms);
                self.copy_tail(segment, entry.size_bytes, &aside).await?;
                tracing::warn!("moving the last {cut_bytes} bytes of {path:?} to {aside:?}: {problem}");
            } else {
                tracing::warn!("cutting a torn tail of {cut_bytes} bytes off {path:?}: {problem}");
            }
        }
        self.cut_file(segment).await
    }

    async fn replay(&self, segment: &SegmentRef<D>, entry: &DirEntry) -> Result<(), LogError> {
        let density = self.density();
        let mut scanner = Scanner::new(self, segment, segment.end(), entry.size_bytes);
        while let Some(header) = scanner.peek().await? {
            scanner.verify(&header).await?;
            let control_batch = scanner.control_batch(&header).await?;
            let state = &mut *self.state.borrow_mut();
            if state.epochs.latest().is_some_and(|latest| header.leader_epoch < latest) {
                return Err(scanner.damage("the leader epoch falls"));
            }
            state.epochs.begin(header.leader_epoch, header.base_offset);
            state.producers.add(&header, &control_batch, entry.modified_ms);
            state.progress.bytes_past_checkpoint += u64::from(header.size_bytes);
            segment.add(&header, density, entry.modified_ms);
            state.settle(segment);
            scanner.skip(&header);
        }
        Ok(())
    }

    async fn is_zero_tail(&self, segment: &SegmentRef<D>, file_bytes: u64) -> Result<bool, LogError> {
        for position in (segment.size_bytes()..file_bytes).step_by(COPY_BYTES) {
            let len = COPY_BYTES.min((file_bytes - position) as usize);
            if self.read_exact(segment, position, len).await?.iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
            self.disk().pause().await;
        }
        Ok(true)
    }

    async fn copy_tail(&self, segment: &SegmentRef<D>, file_bytes: u64, name: &str) -> Result<(), LogError> {
        let (disk, path, source_path) = (self.disk(), self.dir.join(name), self.path_of(segment));
        let _permit = self.store.file_permit().await;
        let source = files::open(disk, &source_path, Open::Existing).await?;
        let copy = files::open(disk, &path, Open::Empty).await?;
        for position in (segment.size_bytes()..file_bytes).step_by(COPY_BYTES) {
            let part = disk.read_at(&source, position, COPY_BYTES).await;
            let part = part.map_err(|error| LogError::io("read", &source_path, error))?;
            let written =
                files::write_all(disk, &copy, position - segment.size_bytes(), [&part].into_iter()).await;
            written.map_err(|error| LogError::io("write", &path, error))?;
        }
        files::sync(disk, &copy, &path).await?;
        files::sync_dir(disk, &self.dir).await
    }

    pub(crate) async fn sync_folder(&self) -> Result<(), LogError> {
        let _permit = self.store.file_permit().await;
        files::sync_dir(self.disk(), &self.dir).await
    }
}
