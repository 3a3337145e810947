//! The stored format is permanent: `tests/fixtures/journal-v1` must replay, and be what a journal still writes.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

const FOLDERS: [&str; 3] = ["millrace-journal", "t-0", "t-1"];

fn fixture_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/journal-v1")
}

/// Two laps in small files, with a truncation of `t-1`. The segments are as a power loss could leave them.
fn write_sample() -> SimDisk {
    let limits = JournalLimits {
        file_bytes: 20 << 10,
        max_group_bytes: 4096,
        max_entry_bytes: 1000,
        ..Default::default()
    };
    let shard = Shard::new(2, limits);
    shard.write_all().unwrap();
    run(shard.logs[1].truncate_to(1)).unwrap();
    for _ in 0..2 {
        shard.keep_up();
        write(&shard.logs[0], plain(&[&format!("k={}", shard.logs[0].end_offset())]), 0);
    }
    write(&shard.logs[1], plain(&["k=1"]), 0);
    for segment in [0, 1].map(|at| format!("{}/{:020}.log", dir(at), 0)) {
        shard.disk.set_file(&segment, Some(&shard.disk.file(&segment).unwrap()[..plain(&["k=0"]).len()]));
    }
    shard.disk
}

#[test]
fn the_fixture_replays() {
    let disk = SimDisk::new(0);
    for folder in FOLDERS {
        for entry in fs::read_dir(fixture_dir().join(folder)).unwrap().map(Result::unwrap) {
            disk.set_file(Path::new(folder).join(entry.file_name()), Some(&fs::read(entry.path()).unwrap()));
        }
    }
    for (partition, count) in [(0, 5), (1, 2)] {
        assert_eq!(
            texts(&replay_and_open(&disk, JournalLimits::default(), partition).unwrap()),
            counted(count)
        );
    }
}

#[test]
fn the_journal_still_writes_the_fixture() {
    let disk = write_sample();
    for folder in FOLDERS {
        assert_eq!(disk.names(folder).len(), fs::read_dir(fixture_dir().join(folder)).unwrap().count());
        for file in disk.names(folder).iter().map(|name| Path::new(folder).join(name)) {
            assert!(disk.file(&file) == fs::read(fixture_dir().join(&file)).ok(), "{file:?} differs");
        }
    }
}
