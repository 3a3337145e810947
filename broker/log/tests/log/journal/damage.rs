//! A journal that is not as it was written.

use super::*;

const RECORDS: usize = 16;

/// The segment has lost all but its first record, and the rest lie in two files of the journal.
fn crashed() -> SimDisk {
    let shard = Shard::new(1, JournalLimits { max_files: 8, ..JOURNAL_LIMITS });
    for _ in 2..RECORDS {
        shard.keep_up();
        shard.write_all().unwrap();
    }
    let segment = path(&names_ending(&shard.disk, ".log")[0]);
    shard.disk.set_file(&segment, Some(&shard.disk.file(&segment).unwrap()[..plain(&["k=0"]).len()]));
    assert_eq!(shard.disk.names(FOLDER).len(), 2);
    shard.disk
}

fn file(disk: &SimDisk, index: usize) -> String {
    format!("{FOLDER}/{}", disk.names(FOLDER)[index])
}

#[test]
fn a_changed_byte_is_harmless_or_reported_unless_it_is_in_the_last_group() {
    let (mut reported, mut torn) = (0, 0);
    let places = (0..JOURNAL_LIMITS.file_bytes).step_by(JOURNAL_LIMITS.block_bytes);
    for (index, position) in places.flat_map(|position| [(0, position + 20), (1, position + 20)]) {
        let disk = crashed();
        let mut contents = disk.file(file(&disk, index)).unwrap();
        contents[position] ^= 1;
        disk.set_file(file(&disk, index), Some(&contents));
        match replay_and_open(&disk, JOURNAL_LIMITS, 0) {
            Ok(log) if texts(&log) == counted(RECORDS) => {}
            Ok(log) => {
                assert_eq!(texts(&log), counted(RECORDS - 1));
                torn += 1;
            }
            Err(error) => {
                assert!(error.is_damage(), "{error}");
                reported += 1;
            }
        }
    }
    // Each group with a record takes two blocks.
    assert_eq!((reported, torn), (2 * (RECORDS - 2), 2));
}

#[test]
fn a_missing_short_or_blank_file_is_damage_that_an_operator_or_a_replica_gets_past() {
    for (index, len) in (0..2).flat_map(|index| [(index, None), (index, Some(1024)), (index, Some(0))]) {
        let disk = crashed();
        let contents = disk.file(file(&disk, index)).unwrap();
        let left = len.map(|len| if len == 0 { vec![0; contents.len()] } else { contents[..len].to_vec() });
        disk.set_file(file(&disk, index), left.as_deref());
        for _ in 0..2 {
            let error = replay_and_open(&disk, JOURNAL_LIMITS, 0).map(drop).unwrap_err();
            assert!(error.is_damage() && error.to_string().contains("damaged-journal.marker"), "{error}");
        }
        assert!(disk.names(FOLDER).iter().all(|name| name.ends_with(".aside")));
        if index == 0 {
            let emptied = run(Log::open_emptied(store(&disk), DIR.into(), TOPIC, flushing(), NOW_MS));
            assert!(emptied.unwrap().has_lost_data());
        } else {
            disk.set_file(path("damaged-journal.marker"), None);
            let kept = texts(&open(&disk, &flushing()));
            assert!(kept.len() > 10 && counted(RECORDS).starts_with(&kept));
        }
    }
}

#[test]
fn replay_does_not_pad_a_segment_that_has_lost_synced_bytes() {
    for lost_bytes in [1, plain(&["k=0"]).len(), 2 * plain(&["k=0"]).len()] {
        let shard = Shard::new(1, JournalLimits { max_files: 8, ..JOURNAL_LIMITS });
        run(shard.logs[0].close()).unwrap();
        let log = open(&shard.disk, &flushing());
        let segment = path(&names_ending(&shard.disk, ".log")[0]);
        let synced = shard.disk.file(&segment).unwrap();
        log.use_journal(shard.journal.clone());
        let shard = Shard { logs: vec![log], ..shard };
        (0..3).for_each(|_| shard.write_all().unwrap());
        assert_eq!(names_ending(&shard.disk, ".journaled").len(), 1);

        shard.disk.set_file(&segment, Some(&synced[..synced.len() - lost_bytes]));
        for _ in 0..2 {
            let error = replay_and_open(&shard.disk, JOURNAL_LIMITS, 0).map(drop).unwrap_err();
            assert!(error.is_damage(), "{error}");
        }
    }
}

#[test]
fn a_log_waits_for_its_journal_and_finds_it_in_any_log_folder() {
    let disk = crashed();
    for name in disk.names(FOLDER).iter().map(|name| format!("{FOLDER}/{name}")) {
        disk.set_file(format!("/other{name}"), disk.file(&name).as_deref());
        disk.set_file(name, None);
    }
    let error = replay_and_open(&disk, JOURNAL_LIMITS, 0).map(drop).unwrap_err();
    assert!(matches!(error, LogError::JournalNotReplayed { .. }) && !error.is_damage(), "{error}");
    run(replay(&disk, &["/".into(), "/other".into()], JOURNAL_LIMITS)).unwrap();
    assert_eq!(texts(&open(&disk, &flushing())), counted(RECORDS));
}
