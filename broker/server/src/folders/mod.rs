//! The broker's data folders: whose they are, and that no other process uses them.
//!
//! Every folder is checked before any is stamped, so a refused start claims nothing.

mod clean_stop;
mod error;
mod identity;
mod journal_feature;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use error::FolderError;
use identity::{IDENTITY_FILE, Identity};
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogDir {
    /// Absolute.
    pub path: PathBuf,
    pub id: Id128,
}

/// Folders that are checked and locked, before it is known which cluster this node belongs to.
#[derive(Debug)]
pub struct Claim {
    pub node_id: i32,
    /// `None` if all the folders are new.
    pub cluster_id: Option<Id128>,
    pub metadata: PathBuf,
    /// The log folders, then the metadata's if it is another.
    pub paths: Vec<PathBuf>,
    log_dir_count: usize,
    stored: Vec<Option<Identity>>,
    locks: Arc<[File]>,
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
        let mut places: Vec<Place> = Vec::new();
        for path in log_dirs {
            let place = Place::create(path)?;
            place.check_apart_from(&places)?;
            places.push(place);
        }
        let place = Place::create(metadata_dir)?;
        let metadata = place.path.join(METADATA_FOLDER);
        if !places.iter().any(|other| other.inode == place.inode) {
            place.check_apart_from(&places)?;
            places.push(place);
        }

        let paths: Vec<_> = places.into_iter().map(|place| place.path).collect();
        paths.iter().try_for_each(|path| check_not_foreign(path))?;
        let locks = paths.iter().map(|path| lock(path)).collect::<Result<_, _>>()?;
        let stored: Vec<_> = paths.iter().map(|path| Identity::read(path)).collect::<Result<_, _>>()?;
        let (cluster_id, node_id) = agree(&paths, &stored, node_id)?;
        Ok(Self { node_id, cluster_id, metadata, paths, log_dir_count: log_dirs.len(), stored, locks })
    }

    pub fn hold(&self) -> Hold {
        let new = if self.cluster_id.is_none() { self.paths.clone() } else { Vec::new() };
        Hold { new, _locks: self.locks.clone() }
    }

    /// Makes every folder this cluster's. The caller has checked that none holds another's data.
    pub fn stamp(self, cluster_id: Id128) -> Result<Folders, FolderError> {
        let Self { node_id, metadata, .. } = self;
        let mut log_dirs = Vec::new();
        for (path, identity) in self.paths.into_iter().zip(self.stored) {
            let id = match identity {
                Some(identity) if identity.cluster_id == cluster_id => identity.directory_id,
                _ => Identity { cluster_id, node_id, directory_id: Id128::random(), needs_journal: false }
                    .write(&path)?,
            };
            log_dirs.push(LogDir { path, id });
        }
        log_dirs.truncate(self.log_dir_count);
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
    let mut file = File::create(&draft)?;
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
    File::open(path)?.sync_all()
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
        let path = std::path::absolute(path).map_err(FolderError::unusable(path))?;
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

    fn check_apart_from(&self, others: &[Self]) -> Result<(), FolderError> {
        for other in others {
            let (first, second) = (other.path.clone(), self.path.clone());
            if self.inode == other.inode {
                return Err(FolderError::ListedTwice { first, second });
            } else if self.real_path.starts_with(&other.real_path) {
                return Err(FolderError::Nested { outer: first, inner: second });
            } else if other.real_path.starts_with(&self.real_path) {
                return Err(FolderError::Nested { outer: second, inner: first });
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

fn check_not_foreign(folder: &Path) -> Result<(), FolderError> {
    let path = folder.to_owned();
    if folder.join("meta.properties").exists() {
        return Err(FolderError::OfKafka { path });
    }
    if folder.join(IDENTITY_FILE).exists() {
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
