//! The checks of a start, without making, locking or stamping a folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{FolderError, Identity, LOCK_FILE, Place, agree, check_not_foreign};

/// Passes over folders that this user can't use.
pub fn inspect(log_dirs: &[PathBuf], metadata_dir: &Path, node_id: Option<i32>) -> Result<(), FolderError> {
    let (mut places, mut paths, mut stored) = (Vec::<Place>::new(), Vec::new(), Vec::new());
    for (index, path) in log_dirs.iter().map(PathBuf::as_path).chain([metadata_dir]).enumerate() {
        let Some(place) = foresee(path) else { continue };
        let is_same = |other: &&Place| other.real_path == place.real_path;
        match places.iter().find(is_same) {
            Some(_) if index == log_dirs.len() => continue,
            Some(twin) => {
                return Err(FolderError::ListedTwice { first: twin.path.clone(), second: place.path });
            }
            None => places.iter().try_for_each(|other| place.check_not_nested(other))?,
        }
        match check_not_foreign(&place.path).and_then(|()| Identity::read(&place.path)) {
            Err(FolderError::Unusable { .. }) => {}
            identity => {
                stored.push(identity?);
                paths.push(place.path.clone());
            }
        }
        places.push(place);
    }
    agree(&paths, &stored, node_id).map(drop)
}

/// Where a folder is, or will be once it is made.
fn foresee(path: &Path) -> Option<Place> {
    let path = std::path::absolute(path).ok()?;
    let resolve = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
    let real_path = path.ancestors().find_map(resolve)?;
    Some(Place { path, real_path, inode: (0, 0) })
}

/// Asks the kernel's list, since trying the lock could make a starting node fail.
pub fn is_locked(folder: &Path) -> bool {
    let Ok(lock) = folder.join(LOCK_FILE).metadata() else { return false };
    std::fs::read_to_string("/proc/locks").is_ok_and(|locks| locks.contains(&format!(":{} ", lock.ino())))
}
