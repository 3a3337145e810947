//! The broker's data folders: whose they are, and that no other process uses them.
//!
//! Every folder is checked before any is stamped, so a refused start claims nothing.

mod error;
mod identity;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use error::FolderError;
use identity::{IDENTITY_FILE, Identity};
use millrace_wire::Id128;
use rustix::fs::{Access, AtFlags, CWD};

use crate::config::BrokerConfig;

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
    _locks: Vec<File>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogDir {
    /// Absolute.
    pub path: PathBuf,
    pub id: Id128,
}

pub fn open(config: &BrokerConfig) -> Result<Folders, FolderError> {
    Folders::open(&config.log_dirs, &config.metadata_log_dir, config.node_id)
}

impl Folders {
    pub(crate) fn open(
        log_dirs: &[PathBuf],
        metadata_dir: &Path,
        node_id: Option<i32>,
    ) -> Result<Self, FolderError> {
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

        let mut dirs = Vec::new();
        for (path, identity) in paths.into_iter().zip(stored) {
            let id = match identity {
                Some(identity) => identity.directory_id,
                None => Identity { cluster_id, node_id, directory_id: Id128::random() }.write(&path)?,
            };
            dirs.push(LogDir { path, id });
        }
        dirs.truncate(log_dirs.len());
        Ok(Self { node_id, cluster_id, log_dirs: dirs, metadata, _locks: locks })
    }
}

/// The folders named `<topic>-<partition>`.
pub(crate) fn partition_folders(log_dirs: &[LogDir]) -> Result<Vec<PathBuf>, FolderError> {
    let mut found = Vec::new();
    for dir in log_dirs {
        let names = list(&dir.path)?.into_iter().filter(|name| is_partition_name(name));
        found.extend(names.map(|name| dir.path.join(name)).filter(|path| path.is_dir()));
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

fn sync_folder(path: &Path) -> io::Result<()> {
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
) -> Result<(Id128, i32), FolderError> {
    let stamped: Vec<_> =
        paths.iter().zip(stored).filter_map(|(path, it)| Some((path, it.as_ref()?))).collect();
    let Some(&(first_path, first)) = stamped.first() else {
        return Ok((Id128::random(), configured.unwrap_or(DEFAULT_NODE_ID)));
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
    Ok((first.cluster_id, first.node_id))
}
