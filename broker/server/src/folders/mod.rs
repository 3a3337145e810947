//! The broker's data folders: whose they are, and that no other process uses them.
//!
//! Every folder is checked before any is stamped, so a refused start claims nothing.

mod clean_stop;
mod error;
mod identity;
mod inspect;
mod journal_feature;
mod log_dir;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use error::FolderError;
use identity::{IDENTITY_FILE, Identity};
pub(crate) use inspect::{inspect, is_locked};
pub use log_dir::LogDir;
use millrace_runtime::with_descriptor;
use millrace_wire::Id128;
use rustix::fs::{Access, AtFlags, CWD};

/// Holds the metadata log, inside `metadata.log.dir`.
const METADATA_FOLDER: &str = "millrace-metadata";
const LOCK_FILE: &str = ".lock";
const DEFAULT_NODE_ID: i32 = 1;

/// Dropping this releases the folders' locks.
#[derive(Debug)]
pub struct Folders {
    pub node_id: i32,
    pub cluster_id: Id128,
    /// In the order of `log.dirs`.
    pub log_dirs: Vec<LogDir>,
    /// Where the metadata log belongs. It does not exist before the first start.
    pub metadata: PathBuf,
    _locks: Arc<[File]>,
}

/// Folders that are checked and locked, before it is known which cluster this node belongs to.
#[derive(Debug)]
pub struct Claim {
    pub node_id: i32,
    /// `None` if all the folders are new.
    pub cluster_id: Option<Id128>,
    pub metadata: PathBuf,
    /// The log folders, then the metadata's if it is another; without those that have failed.
    pub paths: Vec<PathBuf>,
    /// The place of each path in `log.dirs`. The metadata's own folder comes after the last.
    indexes: Vec<usize>,
    log_dir_count: usize,
    metadata_index: usize,
    failed: Vec<Failed>,
    stored: Vec<Option<Identity>>,
    locks: Arc<[File]>,
}

/// A folder that the system does not let the broker use.
#[derive(Debug)]
struct Failed {
    index: usize,
    path: PathBuf,
    cause: FolderError,
}

impl Failed {
    /// Any other error refuses the start.
    fn unless<T>(
        outcome: Result<T, FolderError>,
        index: usize,
        path: &Path,
        failed: &mut Vec<Self>,
    ) -> Result<Option<T>, FolderError> {
        match outcome {
            Err(cause @ FolderError::Unusable { .. }) => {
                failed.push(Self { index, path: path.to_owned(), cause });
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

/// Keeps the folders locked.
pub struct Hold {
    /// All of them, if none had been used before this run.
    new: Vec<PathBuf>,
    _locks: Arc<[File]>,
}

impl Hold {
    /// For a node whose id was refused: folders that it was the first to use will take another id.
    pub fn disown_new(self) {
        for folder in &self.new {
            // If this fails, the next start says that the folder is another node's.
            let _ = fs::remove_dir_all(folder.join(METADATA_FOLDER));
            let _ = fs::remove_file(folder.join(IDENTITY_FILE));
        }
    }
}

impl Claim {
    pub fn new(log_dirs: &[PathBuf], metadata_dir: &Path, node_id: Option<i32>) -> Result<Self, FolderError> {
        let (mut places, mut failed) = (Vec::<(usize, Place)>::new(), Vec::new());
        let mut metadata_index = log_dirs.iter().position(|path| path == metadata_dir);
        let own_place = Some(metadata_dir).filter(|_| metadata_index.is_none());
        for (index, path) in log_dirs.iter().map(PathBuf::as_path).chain(own_place).enumerate() {
            let path = std::path::absolute(path).map_err(FolderError::unusable(path))?;
            let Some(place) = Failed::unless(Place::create(&path), index, &path, &mut failed)? else {
                continue;
            };
            match places.iter().find(|(_, other)| index == log_dirs.len() && other.inode == place.inode) {
                Some((same, _)) => metadata_index = Some(*same),
                None => {
                    place.check_apart_from(places.iter().map(|(_, other)| other))?;
                    places.push((index, place));
                }
            }
        }
        let mut checked = Vec::new();
        for (index, Place { path, .. }) in places {
            let check = Failed::unless(check_not_foreign(&path), index, &path, &mut failed)?;
            checked.extend(check.map(|()| (index, path)));
        }
        let (mut indexes, mut paths, mut locks, mut stored) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (index, path) in checked {
            let open = lock(&path).and_then(|lock| Ok((lock, Identity::read(&path)?)));
            if let Some((lock, identity)) = Failed::unless(open, index, &path, &mut failed)? {
                indexes.push(index);
                paths.push(path);
                locks.push(lock);
                stored.push(identity);
            }
        }
        let (cluster_id, node_id) = agree(&paths, &stored, node_id)?;
        // On a first start it is more likely a wrong setting than a failed disk.
        if !failed.is_empty() && (cluster_id.is_none() || indexes[0] == log_dirs.len()) {
            return Err(failed.remove(0).cause);
        }
        let metadata_dir = std::path::absolute(metadata_dir).map_err(FolderError::unusable(metadata_dir))?;
        Ok(Self {
            node_id,
            cluster_id,
            metadata: metadata_dir.join(METADATA_FOLDER),
            paths,
            indexes,
            log_dir_count: log_dirs.len(),
            metadata_index: metadata_index.unwrap_or(log_dirs.len()),
            failed,
            stored,
            locks: locks.into(),
        })
    }

    /// A controller can do without any folder but this one.
    pub fn require_metadata_folder(&mut self) -> Result<(), FolderError> {
        let failed = self.failed.extract_if(.., |it| it.index == self.metadata_index).next();
        failed.map_or(Ok(()), |it| Err(it.cause))
    }

    pub fn hold(&self) -> Hold {
        let new = if self.cluster_id.is_none() { self.paths.clone() } else { Vec::new() };
        Hold { new, _locks: self.locks.clone() }
    }

    /// Makes every folder this cluster's. The caller has checked that none holds another's data.
    pub fn stamp(self, cluster_id: Id128) -> Result<Folders, FolderError> {
        let Self { node_id, metadata, mut failed, .. } = self;
        let mut log_dirs = BTreeMap::new();
        for ((index, path), identity) in self.indexes.into_iter().zip(self.paths).zip(self.stored) {
            let id = match identity {
                Some(identity) if identity.cluster_id == cluster_id => identity.directory_id,
                _ => Identity { cluster_id, node_id, directory_id: Id128::random(), needs_journal: false }
                    .write(&path)?,
            };
            log_dirs.insert(index, LogDir::new(path, id));
        }
        failed.retain(|it| it.index < self.log_dir_count);
        for Failed { index, path, cause } in failed {
            let log_dir = LogDir::new(path, Id128::default());
            log_dir.go_offline(match cause {
                FolderError::Unusable { path, cause } => format!("{path:?}: {cause}"),
                other => other.to_string(),
            });
            log_dirs.insert(index, log_dir);
        }
        let log_dirs = log_dirs.into_values().take(self.log_dir_count).collect();
        Ok(Folders { node_id, cluster_id, log_dirs, metadata, _locks: self.locks })
    }
}

/// The folders named `<topic>-<partition>`.
pub(crate) fn partition_folders<'a>(
    log_dirs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<Vec<PathBuf>, FolderError> {
    let mut found = Vec::new();
    for dir in log_dirs {
        let names = list(dir)?.into_iter().filter(|name| is_partition_name(name));
        found.extend(names.map(|name| dir.join(name)).filter(|path| path.is_dir()));
    }
    Ok(found)
}

/// Replaces `folder/name` so that a crash leaves the old contents or the new. Returns the new file.
pub(crate) fn replace_file(folder: &Path, name: &str, contents: &[u8]) -> io::Result<File> {
    let draft = folder.join(format!("{name}.new"));
    let mut file = with_descriptor(|| File::create(&draft))?;
    file.write_all(contents)?;
    file.sync_all()?;
    fs::rename(draft, folder.join(name))?;
    sync_folder(folder)?;
    Ok(file)
}

/// Creates `path` and its missing parents, so that they survive a power loss.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    with_descriptor(|| File::open(path))?.sync_all()
}

/// A folder that exists and is writable.
struct Place {
    path: PathBuf,
    /// With links resolved.
    real_path: PathBuf,
    inode: (u64, u64),
}

impl Place {
    fn create(path: &Path) -> Result<Self, FolderError> {
        let path = path.to_owned();
        if path.exists() && !path.is_dir() {
            return Err(FolderError::NotAFolder { path });
        }
        let find = || {
            create_folder(&path)?;
            rustix::fs::accessat(CWD, &path, Access::WRITE_OK, AtFlags::empty())?;
            let status = fs::metadata(&path)?;
            Ok((fs::canonicalize(&path)?, (status.dev(), status.ino())))
        };
        let (real_path, inode) = find().map_err(FolderError::unusable(&path))?;
        Ok(Self { path, real_path, inode })
    }

    fn check_apart_from<'a>(&self, others: impl Iterator<Item = &'a Self>) -> Result<(), FolderError> {
        for other in others {
            if self.inode == other.inode {
                return Err(FolderError::ListedTwice {
                    first: other.path.clone(),
                    second: self.path.clone(),
                });
            }
            self.check_not_nested(other)?;
        }
        Ok(())
    }

    fn check_not_nested(&self, other: &Self) -> Result<(), FolderError> {
        for (outer, inner) in [(other, self), (self, other)] {
            if inner.real_path.starts_with(&outer.real_path) {
                return Err(FolderError::Nested { outer: outer.path.clone(), inner: inner.path.clone() });
            }
        }
        Ok(())
    }
}

/// The names in a folder, sorted.
fn list(path: &Path) -> Result<Vec<String>, FolderError> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let names = fs::read_dir(path).and_then(|entries| entries.map(name).collect());
    let mut names: Vec<_> = names.map_err(FolderError::unusable(path))?;
    names.sort_unstable();
    Ok(names)
}

fn is_partition_name(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(topic, index)| !topic.is_empty() && index.parse::<u32>().is_ok())
}

pub(crate) fn check_not_foreign(folder: &Path) -> Result<(), FolderError> {
    let path = folder.to_owned();
    if folder.join("meta.properties").exists() {
        return Err(FolderError::OfKafka { path });
    }
    if fs::exists(folder.join(IDENTITY_FILE)).map_err(FolderError::unusable(folder))? {
        return Ok(());
    }
    let is_harmless =
        |name: &str| name.starts_with('.') || name == "lost+found" || name.starts_with(IDENTITY_FILE);
    let names = list(folder)?;
    if names.iter().any(|name| name == METADATA_FOLDER) {
        return Err(FolderError::IdentityMissing { path: folder.join(IDENTITY_FILE) });
    }
    match names.into_iter().find(|name| !is_harmless(name)) {
        Some(example) => Err(FolderError::NotEmpty { path, example }),
        None => Ok(()),
    }
}

/// The kernel drops the lock when the process ends, however it ends, so a left-over file means nothing.
fn lock(folder: &Path) -> Result<File, FolderError> {
    let path = folder.join(LOCK_FILE);
    let file = File::options().write(true).create(true).truncate(false).open(&path);
    let file = file.map_err(FolderError::unusable(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(FolderError::Locked { path: folder.to_owned() }),
        Err(TryLockError::Error(cause)) => Err(FolderError::Unusable { path, cause }),
    }
}

/// The cluster id and node id that the stamped folders and the configuration have in common.
fn agree(
    paths: &[PathBuf],
    stored: &[Option<Identity>],
    configured: Option<i32>,
) -> Result<(Option<Id128>, i32), FolderError> {
    let stamped: Vec<_> =
        paths.iter().zip(stored).filter_map(|(path, it)| Some((path, it.as_ref()?))).collect();
    let Some(&(first_path, first)) = stamped.first() else {
        return Ok((None, configured.unwrap_or(DEFAULT_NODE_ID)));
    };
    for (nth, &(path, identity)) in stamped.iter().enumerate() {
        let path = path.clone();
        if identity.cluster_id != first.cluster_id {
            let (found, expected) = (identity.cluster_id, first.cluster_id);
            return Err(FolderError::OtherCluster { path, found, first: first_path.clone(), expected });
        }
        let expected = configured.unwrap_or(first.node_id);
        if identity.node_id != expected {
            return Err(FolderError::OtherNode { path, found: identity.node_id, expected });
        }
        if let Some((twin, _)) =
            stamped[..nth].iter().find(|(_, it)| it.directory_id == identity.directory_id)
        {
            return Err(FolderError::Copied { first: (*twin).clone(), second: path });
        }
    }
    Ok((Some(first.cluster_id), first.node_id))
}
