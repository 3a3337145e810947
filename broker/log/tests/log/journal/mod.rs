//! Several logs on one journal.

mod crashes;
mod damage;
mod fixture;

use std::rc::Rc;

use futures_util::future::join_all;
use millrace_log::journal::{Journal, JournalLimits, replay};
use millrace_log::sim::{JOURNAL_LIMITS, Operation, SimDisk, run};
use millrace_log::{Disk, Log, LogConfig, LogError, Store};

use crate::support::*;

const FOLDER: &str = "/millrace-journal";

fn flushing() -> LogConfig {
    LogConfig { flush_messages: 1, ..LogConfig::default() }
}

fn dir(partition: usize) -> String {
    format!("/t-{partition}")
}

fn texts(log: &SimLog) -> Vec<String> {
    records(log).into_iter().map(|record| record.text).collect()
}

fn replay_and_open(disk: &SimDisk, limits: JournalLimits, partition: usize) -> Result<SimLog, LogError> {
    run(replay(disk, &["/".into()], limits))?;
    run(Log::open(store(disk), dir(partition).into(), TOPIC, flushing(), NOW_MS))
}

struct Shard {
    disk: SimDisk,
    journal: Rc<Journal<SimDisk>>,
    logs: Vec<SimLog>,
}

impl Shard {
    /// Each log has two records, of which the second went through the journal.
    fn new(partitions: usize, limits: JournalLimits) -> Self {
        let disk = SimDisk::new(0);
        let journal = Journal::new(disk.clone(), "/".as_ref(), 0xfeed, limits);
        let store =
            Store::new(disk.clone(), millrace_log::StoreLimits { open_files: 2000, tail_cache_bytes: 0 });
        let open = |at| run(Log::open(store.clone(), dir(at).into(), TOPIC, flushing(), NOW_MS)).unwrap();
        let logs: Vec<_> = (0..partitions).map(open).collect();
        logs.iter().for_each(|log| log.use_journal(journal.clone()));
        let shard = Self { disk, journal, logs };
        for _ in 0..2 {
            run(shard.journal.add_file()).unwrap();
            shard.write_all().unwrap();
        }
        shard
    }

    /// A record for each log, which holds its offset.
    fn write_all(&self) -> Result<(), LogError> {
        for log in &self.logs {
            queue(log, plain(&[&format!("k={}", log.end_offset())]), 0).unwrap();
        }
        run(join_all(self.logs.iter().map(|log| log.commit(NOW_MS)))).into_iter().collect()
    }

    fn syncs_of_a_round(&self) -> u64 {
        self.disk.take_counts();
        self.write_all().unwrap();
        let counts = self.disk.take_counts();
        counts[&Operation::Sync] + counts.get(&Operation::SyncDir).unwrap_or(&0)
    }

    fn keep_up(&self) {
        run(self.journal.add_file()).unwrap();
        for log in self.logs.iter().filter(|log| log.holds_up_journal()) {
            run(log.release_journal()).unwrap();
        }
    }
}

fn counted(count: usize) -> Vec<String> {
    (0..count).map(|offset| format!("k={offset}")).collect()
}

#[test]
fn one_sync_commits_any_number_of_partitions() {
    for partitions in [1, 1000] {
        let shard = Shard::new(partitions, JournalLimits { file_bytes: 2 << 20, ..JournalLimits::default() });
        assert_eq!(shard.syncs_of_a_round(), 1);
    }
}

#[test]
fn nothing_is_made_until_a_log_flushes_and_nothing_is_left_by_a_stop() {
    let disk = SimDisk::new(0);
    let (log, journal) = (open(&disk, &small()), Journal::new(disk.clone(), "/".as_ref(), 1, JOURNAL_LIMITS));
    log.use_journal(journal.clone());
    write(&log, plain(&["a"]), 0);
    run(journal.add_file()).unwrap();
    assert_eq!(disk.names("/"), ["t-0"]);

    let shard = Shard::new(1, JOURNAL_LIMITS);
    assert_eq!((shard.disk.names(FOLDER).len(), names_ending(&shard.disk, ".journaled").len()), (1, 1));
    run(shard.logs[0].close()).unwrap();
    run(shard.journal.close()).unwrap();
    assert_eq!((shard.disk.names(FOLDER).len(), names_ending(&shard.disk, ".journaled").len()), (0, 0));
}

#[test]
fn files_are_reused_and_a_full_journal_only_costs_syncs() {
    let shard = Shard::new(6, JOURNAL_LIMITS);
    for _ in 0..100 {
        shard.keep_up();
        // A new lap takes two more, and may split a group.
        assert!(shard.syncs_of_a_round() <= 4);
    }
    assert!(shard.disk.names(FOLDER).len() <= JOURNAL_LIMITS.max_files);

    let unattended: Vec<_> = (0..30).map(|_| shard.syncs_of_a_round()).collect();
    assert!(unattended.iter().any(|&syncs| syncs > 4) && unattended[20..].contains(&1), "{unattended:?}");
    shard.disk.lose_power();
    for partition in 0..6 {
        assert_eq!(texts(&replay_and_open(&shard.disk, JOURNAL_LIMITS, partition).unwrap()), counted(132));
    }
}

#[test]
fn a_failed_journal_acknowledges_nothing_and_is_not_written_again() {
    let shard = Shard::new(2, JOURNAL_LIMITS);
    shard.disk.fail_next(Operation::Sync);
    assert!(shard.write_all().unwrap_err().to_string().contains(".journal"));
    assert!(shard.logs.iter().all(|log| log.end_offset() == 2 && !log.is_offline()));

    let contents = || shard.disk.file(format!("{FOLDER}/{}", shard.disk.names(FOLDER)[0]));
    let failed = contents();
    assert_eq!(shard.syncs_of_a_round(), 2);
    assert!(contents() == failed);
    shard.disk.lose_power();
    assert_eq!(texts(&replay_and_open(&shard.disk, JOURNAL_LIMITS, 1).unwrap()), counted(3));
}

/// Of this many markers whose removal is not synced, a power loss brings back some.
const MANY: usize = 24;
const ROOMY: JournalLimits = JournalLimits { file_bytes: 16 << 10, ..JOURNAL_LIMITS };

fn replay_and_lose_power(disk: &SimDisk) {
    run(replay(disk, &["/".into()], ROOMY)).unwrap();
    run(disk.sync_dir(FOLDER.as_ref())).unwrap();
    disk.lose_power();
    for partition in 0..MANY {
        assert_eq!(texts(&replay_and_open(disk, ROOMY, partition).unwrap()), counted(2));
    }
}

#[test]
fn a_marker_that_replay_removed_does_not_outlive_its_journal() {
    let disk = Shard::new(MANY, ROOMY).disk.clone();
    disk.lose_power();
    replay_and_lose_power(&disk);
}

#[test]
fn nor_does_one_that_a_killed_broker_removed() {
    let shard = Shard::new(MANY, ROOMY);
    for (partition, log) in shard.logs.iter().enumerate() {
        run(log.release_journal()).unwrap();
        let marker = shard.disk.names(dir(partition)).into_iter().find(|name| name.ends_with(".journaled"));
        run(shard.disk.remove_file(&log.dir().join(marker.unwrap()))).unwrap();
    }
    let disk = shard.disk.clone();
    drop(shard);
    disk.kill();
    replay_and_lose_power(&disk);
}

#[test]
fn the_entries_of_a_log_that_was_given_up_are_kept_for_replay() {
    let mut shard = Shard::new(2, JOURNAL_LIMITS);
    run(shard.logs.remove(0).abandon());
    for _ in 0..100 {
        shard.keep_up();
        shard.write_all().unwrap();
    }
    let segment = path(&names_ending(&shard.disk, ".log")[0]);
    shard.disk.set_file(&segment, Some(&shard.disk.file(&segment).unwrap()[..plain(&["k=0"]).len()]));
    assert_eq!(texts(&replay_and_open(&shard.disk, JOURNAL_LIMITS, 0).unwrap()), counted(2));
}

#[test]
fn a_log_that_was_emptied_leaves_no_journal_at_a_stop() {
    let shard = Shard::new(1, JOURNAL_LIMITS);
    run(shard.logs[0].abandon());
    let emptied = run(Log::open_emptied(store(&shard.disk), DIR.into(), TOPIC, flushing(), NOW_MS)).unwrap();
    emptied.use_journal(shard.journal.clone());
    run(emptied.close()).unwrap();
    run(shard.journal.close()).unwrap();
    assert_eq!(shard.disk.names(FOLDER), [""; 0]);
}
