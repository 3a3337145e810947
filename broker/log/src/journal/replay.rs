//! After a crash: putting what the journals hold into the segments, before any log is opened.
//!
//! An entry is bytes for a place that nothing else was written to, so it can be applied in any order and
//! any number of times. A log's marker goes once its segment is synced, and a journal after its last marker.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use millrace_wire::TopicId;

use super::JournalLimits;
use super::format::{self, Entry, FOLDER, Group};
use crate::checkpoint::Checkpoint;
use crate::disk::{DirEntry, Disk, Open};
use crate::error::LogError;
use crate::files;
use crate::names::{self, SegmentFile};
use crate::topic_id::read_topic_id;

const FOLDERS_AT_ONCE: usize = 16;
/// Far above what is written. It bounds the memory that a wrong size could ask for.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// A journal's files, by index.
type Files = BTreeMap<u64, (PathBuf, u64)>;

/// A partition's folder that has a marker.
struct Tenant {
    dir: PathBuf,
    partition: i32,
    topic: Option<TopicId>,
    journal: u64,
    tenancy: u64,
    segments: RefCell<BTreeSet<PathBuf>>,
    outcome: RefCell<Result<(), LogError>>,
}

/// Entries that follow each other in a segment.
struct Stretch {
    first: Entry,
    end_position: u64,
    parts: Vec<Bytes>,
}

/// Whether a log folder has journal files, which [`replay`] may need.
pub fn has_journal_files(log_dir: &Path) -> io::Result<bool> {
    let is_file =
        |entry: &std::fs::DirEntry| format::parse_file_name(&entry.file_name().to_string_lossy()).is_some();
    match std::fs::read_dir(log_dir.join(FOLDER)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        entries => Ok(entries?.collect::<io::Result<Vec<_>>>()?.iter().any(is_file)),
    }
}

/// Replays and removes the journals of all log folders. A log that this could not make whole keeps a marker,
/// and fails to open. An error means that a log folder or a journal can't be read.
pub async fn replay<D: Disk>(disk: &D, log_dirs: &[PathBuf], limits: JournalLimits) -> Result<(), LogError> {
    let mut journals = BTreeMap::<u64, Files>::new();
    for dir in log_dirs.iter().map(|log_dir| log_dir.join(FOLDER)) {
        let entries = match list(disk, &dir).await {
            Err(error) if error.is_missing_file() => continue,
            listed => listed?,
        };
        for DirEntry { name, size_bytes, .. } in entries {
            if let Some((id, index)) = format::parse_file_name(&name) {
                journals.entry(id).or_default().insert(index, (dir.join(name), size_bytes));
            }
        }
    }
    if journals.is_empty() {
        return Ok(());
    }
    let (all_tenants, saw_all) = find_tenants(disk, log_dirs).await?;
    for (id, files) in journals {
        let tenants: Vec<_> = all_tenants.iter().filter(|tenant| tenant.journal == id).collect();
        let mut damage = None;
        if !tenants.is_empty() {
            damage = apply_journal(disk, id, &files, &tenants, limits.block_bytes).await?;
            if let Some(damage) = &damage {
                tracing::error!("{damage}. The journal's files are kept as *.aside");
            }
            let finish = async |tenant: &&Tenant| {
                let finished = tenant.finish(disk, damage.is_some()).await;
                let _ = tenant.outcome.replace(finished.inspect_err(|error| tracing::error!("{error}")));
            };
            stream::iter(&tenants).for_each_concurrent(FOLDERS_AT_ONCE, finish).await;
            tracing::info!("replayed journal {id:016x} into {} partitions", tenants.len());
        }
        if saw_all && tenants.iter().all(|tenant| tenant.outcome.borrow().is_ok()) {
            for (path, _) in files.values() {
                match damage {
                    Some(_) => files::rename(disk, path, &path.with_extension("aside")).await?,
                    None => files::remove(disk, path).await?,
                }
            }
        }
    }
    Ok(())
}

async fn list<D: Disk>(disk: &D, dir: &Path) -> Result<Vec<DirEntry>, LogError> {
    disk.list_dir(dir).await.map_err(|error| LogError::io("list", dir, error))
}

/// Also says whether every folder could be looked into.
async fn find_tenants<D: Disk>(disk: &D, log_dirs: &[PathBuf]) -> Result<(Vec<Tenant>, bool), LogError> {
    let (tenants, saw_all) = (RefCell::new(Vec::new()), Cell::new(true));
    let inspect = async |dir: PathBuf, partition| -> Result<(), LogError> {
        // A killed broker may have removed a marker without syncing. It must not return without its journal.
        files::sync_dir(disk, &dir).await?;
        let entries = list(disk, &dir).await?;
        for (journal, tenancy) in entries.iter().filter_map(|entry| format::parse_marker_name(&entry.name)) {
            let (dir, topic) = (dir.clone(), read_topic_id(disk, &dir).await?);
            let (segments, outcome) = (RefCell::default(), RefCell::new(Ok(())));
            tenants.borrow_mut().push(Tenant { dir, partition, topic, journal, tenancy, segments, outcome });
        }
        Ok(())
    };
    for log_dir in log_dirs {
        files::sync_dir(disk, log_dir).await?;
        let entries = list(disk, log_dir).await?.into_iter().filter(|entry| entry.is_dir);
        let folders =
            entries.filter_map(|it| Some((log_dir.join(&it.name), format::partition_of(&it.name)?)));
        let look = async |(dir, partition)| {
            if let Err(error) = inspect(dir, partition).await {
                tracing::error!("{error}");
                saw_all.set(false);
            }
        };
        stream::iter(folders).for_each_concurrent(FOLDERS_AT_ONCE, look).await;
    }
    Ok((tenants.into_inner(), saw_all.get()))
}

/// Applies all that is intact, and says what is damaged.
async fn apply_journal<D: Disk>(
    disk: &D,
    id: u64,
    files: &Files,
    tenants: &[&Tenant],
    block_bytes: usize,
) -> Result<Option<String>, LogError> {
    let read = async |path: &Path, len: u64| {
        let file = files::open(disk, path, Open::Existing).await?;
        let contents = disk.read_at(&file, 0, len.min(MAX_FILE_BYTES) as usize).await;
        contents.map_err(|error| LogError::io("read", path, error))
    };
    // A lap's first group is empty and fills one block. If that is torn or damaged, the second tells.
    let (mut laps, mut file_count, mut damage) = (Vec::new(), 1, None);
    for (&index, (path, size_bytes)) in files {
        let mut head = Group::decode(&read(path, block_bytes as u64).await?, id, 0);
        if head.is_none() {
            head = Group::decode(&read(path, *size_bytes).await?, id, block_bytes);
        }
        if let Some((group, ..)) = head {
            file_count = file_count.max(group.file_count);
            laps.push((group.lap, index, group.file_bytes));
        }
    }
    laps.sort_unstable();

    let mut oldest_lap = 1;
    for &(lap, index, file_bytes) in laps.iter().rev() {
        if lap < oldest_lap {
            break;
        }
        let (path, size_bytes) = &files[&index];
        let (groups, gap) = read_lap(&read(path, *size_bytes).await?, id, lap, block_bytes);
        if let Some(position) = gap {
            damage = Some(format!("{path:?} is damaged at byte {position}"));
        } else if *size_bytes != file_bytes {
            damage = Some(format!("{path:?} has {size_bytes} bytes, but {file_bytes} were synced"));
        }
        for (group, _) in &groups {
            (oldest_lap, file_count) = (oldest_lap.max(group.oldest_lap), file_count.max(group.file_count));
        }
        let stretches = join_entries(groups);
        let apply = async |tenant: &&Tenant| {
            let Some(stretches) = stretches.get(&tenant.tenancy) else { return };
            if let Err(error) = tenant.apply(disk, stretches).await {
                let _ = tenant.outcome.replace(Err(error));
            }
        };
        stream::iter(tenants).for_each_concurrent(FOLDERS_AT_ONCE, apply).await;
    }
    let unread = (0..file_count.into()).find(|&index| !laps.iter().any(|&(_, found, _)| found == index));
    Ok(damage.or(unread.map(|index| {
        let (any_path, _) = files.values().next().expect("a journal is known by a file");
        format!("{:?} is missing or damaged", any_path.with_file_name(format::file_name(id, index as usize)))
    })))
}

/// The lap's groups with their data, and the first place before the last of them that holds none.
fn read_lap(file: &Bytes, id: u64, lap: u64, block_bytes: usize) -> (Vec<(Group, Bytes)>, Option<usize>) {
    let (mut groups, mut gap) = (Vec::new(), None);
    let (mut position, mut expected) = (block_bytes, block_bytes);
    while position < file.len() {
        match Group::decode(file, id, position).filter(|(group, ..)| group.lap == lap) {
            Some((group, data, end)) => {
                gap = gap.or((position != expected).then_some(expected));
                groups.push((group, data));
                position = end.next_multiple_of(block_bytes);
                expected = position;
            }
            None => position += block_bytes,
        }
    }
    (groups, gap)
}

/// By tenancy.
fn join_entries(groups: Vec<(Group, Bytes)>) -> HashMap<u64, Vec<Stretch>> {
    let mut joined = HashMap::<u64, Vec<Stretch>>::default();
    for (group, mut data) in groups {
        for entry in group.entries {
            let stretches = joined.entry(entry.tenancy).or_default();
            let (part, end_position) =
                (data.split_to(entry.len as usize), entry.position + u64::from(entry.len));
            match stretches.last_mut().filter(|last| last.end_position == entry.position) {
                Some(last) => {
                    last.parts.push(part);
                    last.end_position = end_position;
                }
                None => stretches.push(Stretch { first: entry, end_position, parts: vec![part] }),
            }
        }
    }
    joined
}

impl Tenant {
    async fn apply<D: Disk>(&self, disk: &D, stretches: &[Stretch]) -> Result<(), LogError> {
        for Stretch { first, parts, .. } in stretches {
            if first.partition != self.partition
                || self.topic.is_some_and(|topic| topic.0.0 != first.topic_id)
            {
                return Err(LogError::damaged(self.marker(), "it is another partition's"));
            }
            let path = self.dir.join(SegmentFile::Batches.name(first.base_offset));
            let file = files::open(disk, &path, Open::Existing).await?;
            self.check_synced_before(disk, &file, &path, first).await?;
            let written = files::write_all(disk, &file, first.position, parts.iter()).await;
            written.map_err(|error| LogError::io("write", &path, error))?;
            self.segments.borrow_mut().insert(path);
        }
        Ok(())
    }

    /// A write past the end would pad a segment that has lost synced bytes, and recovery trusts those by their size.
    async fn check_synced_before<D: Disk>(
        &self,
        disk: &D,
        file: &D::File,
        path: &Path,
        entry: &Entry,
    ) -> Result<(), LogError> {
        let reaches = async |end: u64| {
            let Some(last) = end.checked_sub(1) else { return Ok(true) };
            let byte = disk.read_at(file, last, 1).await;
            byte.map(|byte| !byte.is_empty()).map_err(|error| LogError::io("read", path, error))
        };
        if reaches(entry.position).await? {
            return Ok(());
        }
        let checkpoint = match Checkpoint::read(disk, &self.dir).await {
            // Recovery reports a checkpoint that can't be decoded.
            Err(LogError::Damaged { .. } | LogError::UnknownFormat { .. }) => None,
            read => read?,
        };
        let mut segments = checkpoint.iter().flat_map(|checkpoint| &checkpoint.segments);
        let synced_bytes =
            segments.find(|it| it.base_offset == entry.base_offset).map_or(0, |it| it.end.position);
        if reaches(synced_bytes.min(entry.position)).await? {
            return Ok(());
        }
        Err(LogError::damaged(
            path.to_owned(),
            format!("it lacks some of the {synced_bytes} bytes that were synced"),
        ))
    }

    async fn finish<D: Disk>(&self, disk: &D, mut lacks_entries: bool) -> Result<(), LogError> {
        match self.outcome.replace(Ok(())) {
            Err(error) if error.is_missing_file() || error.is_damage() => {
                tracing::error!("cannot replay the journal into {:?}: {error}", self.dir);
                lacks_entries = true;
            }
            applied => applied?,
        }
        for path in self.segments.take() {
            files::sync(disk, &files::open(disk, &path, Open::Existing).await?, &path).await?;
        }
        match lacks_entries {
            true => files::rename(disk, &self.marker(), &self.dir.join(names::DAMAGED_JOURNAL)).await?,
            false => files::remove(disk, &self.marker()).await?,
        }
        files::sync_dir(disk, &self.dir).await
    }

    fn marker(&self) -> PathBuf {
        self.dir.join(format::marker_name(self.journal, self.tenancy))
    }
}
