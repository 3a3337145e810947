//! The data folders: who may write there, on which file system, and with how much room.

use std::io;
use std::path::{Path, PathBuf};

use millrace_server::config::BrokerConfig;
use millrace_server::{disks, preflight};
use rustix::fs::{Access, AtFlags, CWD, accessat, statfs, statvfs};
use rustix::io::Errno;

use super::finding::{Finding, Level, shell_word};

const LOW_PERCENT: u64 = 10;
/// So much is not little, however large the volume.
const AMPLE_BYTES: u64 = 100 << 30;

const VOLATILE: Option<&str> = Some("its data is gone after a reboot");
const REMOTE: Option<&str> = Some("its writes are slow, and its locks and syncs may not hold");
/// The magic numbers of `statfs(2)`, each with a name and what is wrong with it.
const FILE_SYSTEMS: [(u32, &str, Option<&str>); 13] = [
    (0xef53, "ext4", None),
    (0x5846_5342, "XFS", None),
    (0x9123_683e, "Btrfs", None),
    (0x2fc1_2fc1, "ZFS", None),
    (0x0102_1994, "tmpfs", VOLATILE),
    (0x8584_58f6, "ramfs", VOLATILE),
    (0x794c_7630, "overlayfs", Some("its data goes with the container")),
    (0x6969, "NFS", REMOTE),
    (0xff53_4d42, "CIFS", REMOTE),
    (0xfe53_4d42, "SMB", REMOTE),
    (0x00c3_6400, "CephFS", REMOTE),
    (0x0102_1997, "9p", REMOTE),
    (0x6573_5546, "FUSE", REMOTE),
];

pub fn examine(config: &BrokerConfig) -> Vec<Finding> {
    let apart = Some(&config.metadata_log_dir).filter(|folder| !config.log_dirs.contains(folder));
    let absolute = |folder: &PathBuf| std::path::absolute(folder).unwrap_or_else(|_| folder.clone());
    let each = |folder| examine_one(&absolute(folder), config.reserved_bytes);
    let mut findings: Vec<_> = config.log_dirs.iter().chain(apart).flat_map(each).collect();
    if let Err(message) = preflight::check_folders(config) {
        findings.push(Finding::quoting(Level::Failure, "folder", &message, "Correct log.dirs"));
    }
    findings
}

fn examine_one(folder: &Path, reserved_bytes: Option<u64>) -> Vec<Finding> {
    // The node makes its folder inside the nearest one that exists.
    let existing = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(folder);
    let mut findings = vec![access(folder, existing)];
    if let (Ok(kind), Ok(usage)) = (statfs(existing), statvfs(existing)) {
        findings.push(file_system(folder, kind.f_type as u32));
        let bytes = |blocks: u64| blocks.saturating_mul(usage.f_frsize);
        let (free_bytes, total_bytes) = (bytes(usage.f_bavail), bytes(usage.f_blocks));
        let free_files = (usage.f_files > 0).then_some(usage.f_favail);
        let reserve_bytes = reserved_bytes.unwrap_or_else(|| disks::reserve_of(total_bytes));
        findings.push(space(folder, Room { free_bytes, total_bytes, reserve_bytes, free_files }));
    }
    findings
}

fn may(path: &Path, access: Access) -> Result<(), Errno> {
    accessat(CWD, path, access, AtFlags::EACCESS)
}

fn access(folder: &Path, existing: &Path) -> Finding {
    let failure = |text: String, cure: &str| Finding::failure("folder", text, cure);
    if !existing.is_dir() {
        return failure(format!("{existing:?} is not a folder"), "Name a folder in log.dirs");
    }
    let give_away = give_away(folder, existing);
    match may(existing, Access::WRITE_OK | Access::EXEC_OK) {
        Err(Errno::ROFS) => failure(
            format!("{existing:?} is read-only"),
            "Mount it for writing, or under systemd add it to the unit's ReadWritePaths",
        ),
        Err(error) => {
            failure(format!("cannot write in {existing:?}: {}", io::Error::from(error)), &give_away)
        }
        Ok(()) if existing != folder => Finding::ok("folder", format!("{folder:?} can be made")),
        Ok(()) => match foreign_entry(folder) {
            Some(entry) => failure(format!("cannot write to {entry:?}"), &give_away),
            None => Finding::ok("folder", format!("{folder:?} is writable")),
        },
    }
}

/// It names the user by number, since whoever pastes the command is often another.
fn give_away(folder: &Path, existing: &Path) -> String {
    let (word, user) = (shell_word(folder), rustix::process::geteuid().as_raw());
    let command = if existing != folder {
        format!("sudo mkdir -p {word} && sudo chown {user} {word}")
    } else if preflight::is_free_or_ours(folder) {
        format!("sudo chown -R {user} {word}")
    } else {
        return "Set log.dirs to a new or empty folder, or run as the node's user".into();
    };
    format!("Run as the node's user, or: {command}")
}

/// What a run as root, or a careless restore, leaves behind.
fn foreign_entry(folder: &Path) -> Option<PathBuf> {
    let entries = folder.read_dir().ok()?.flatten().filter(|entry| entry.file_name() != "lost+found");
    entries.map(|entry| entry.path()).find(|path| may(path, Access::WRITE_OK) == Err(Errno::ACCESS))
}

fn file_system(folder: &Path, magic: u32) -> Finding {
    match FILE_SYSTEMS.iter().find(|(known, ..)| *known == magic) {
        Some((_, name, Some(flaw))) => Finding::warning(
            "file system",
            format!("{folder:?} is on {name}: {flaw}"),
            "Put log.dirs on a local volume with XFS or ext4",
        ),
        Some((_, name, None)) => Finding::ok("file system", format!("{folder:?} is on {name}")),
        None => Finding::ok("file system", format!("{folder:?} is on one of type {magic:#x}")),
    }
}

struct Room {
    free_bytes: u64,
    total_bytes: u64,
    reserve_bytes: u64,
    /// `None` if the file system sets no number.
    free_files: Option<u64>,
}

fn space(folder: &Path, Room { free_bytes, total_bytes, reserve_bytes, free_files }: Room) -> Finding {
    const CURE: &str = "Grow the volume, delete topics, or lower retention.ms or retention.bytes";
    let text = format!("{folder:?} has {} of {} MiB free", free_bytes >> 20, total_bytes >> 20);
    if free_files == Some(0) {
        let cure = "Delete files, raise segment.bytes, or make the file system with more inodes";
        Finding::failure("free space", format!("{folder:?} has no inode left"), cure)
    } else if free_bytes < reserve_bytes.max(1) && total_bytes > 0 {
        let text =
            format!("{text}, under the reserve of {} MiB, so records are refused", reserve_bytes >> 20);
        Finding::failure("free space", text, format!("{CURE}. log.dir.reserved.bytes sets the reserve"))
    } else if free_bytes < AMPLE_BYTES.min(total_bytes / 100 * LOW_PERCENT) {
        Finding::warning("free space", text, CURE)
    } else {
        Finding::ok("free space", text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volatile_and_remote_file_systems_get_a_warning() {
        let level = |magic| file_system(Path::new("/data"), magic).level;
        assert_eq!([0xef53, 0x5846_5342, 0x1234].map(level), [Level::Ok; 3]);
        assert_eq!([0x0102_1994, 0x794c_7630, 0x6969].map(level), [Level::Warning; 3]);
    }

    #[test]
    fn room_is_judged_by_share_size_and_inodes() {
        let level = |free_mib: u64, total_mib: u64, free_files| {
            let (free_bytes, total_bytes) = (free_mib << 20, total_mib << 20);
            let room =
                Room { free_bytes, total_bytes, reserve_bytes: disks::reserve_of(total_bytes), free_files };
            space(Path::new("/data"), room).level
        };
        assert_eq!(level(150, 200, Some(9)), Level::Ok);
        assert_eq!(level(200_000, 16_000_000, None), Level::Ok);
        assert_eq!(level(9_000, 100_000, None), Level::Warning);
        assert_eq!(level(15, 200, None), Level::Failure);
        assert_eq!(level(150, 200, Some(0)), Level::Failure);
    }
}
