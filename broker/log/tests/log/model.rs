//! Random operations, failures and crashes, checked after each step against a list of batches.

use std::rc::Rc;

use bytes::BytesMut;
use fastrand::Rng;
use millrace_log::journal::{Journal, replay};
use millrace_log::sim::{Faults, JOURNAL_LIMITS, SimDisk, run};
use millrace_log::{LogConfig, LogError, Slice};
use millrace_wire::batch::{BatchHeader, Compression};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Lead,
    Follow,
    Replicated,
    Sync,
    Retain,
    DeleteBefore,
    Compact,
    Truncate,
    Restart,
    Reopen,
}
use Step::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Crash {
    Kill,
    PowerLoss,
}

/// What the log should hold. Batches and records stay listed when the start passes them.
#[derive(Clone, Debug, Default)]
struct Model {
    batches: Vec<(BatchHeader, BytesMut)>,
    records: Vec<Stored>,
    start_offset: i64,
    end_offset: i64,
    /// How far a power loss can take the two back.
    durable_start_offset: i64,
    durable_end_offset: i64,
}

impl Model {
    fn add(&mut self, batch: &[u8]) {
        let header = BatchHeader::parse(batch).unwrap();
        self.batches.push((header, batch.into()));
        self.records.extend(decode(batch));
        self.end_offset = header.next_offset();
    }

    fn cut(&mut self, offset: i64) {
        self.batches.retain(|(header, _)| header.next_offset() <= offset);
        let kept_offset = self.batches.last().map_or(0, |(header, _)| header.next_offset());
        self.records.retain(|record| record.offset < kept_offset);
        self.end_offset = self.end_offset.min(offset);
    }

    fn last_batch(&self, producer_id: i64) -> Option<&(BatchHeader, BytesMut)> {
        self.batches.iter().rfind(|(header, _)| header.producer_id == producer_id)
    }

    fn between(&self, from: i64, to: i64) -> impl Iterator<Item = &Stored> {
        self.records.iter().filter(move |record| (from..to).contains(&record.offset))
    }
}

struct Run {
    rng: Rng,
    disk: SimDisk,
    config: LogConfig,
    log: SimLog,
    journal: Rc<Journal<SimDisk>>,
    model: Model,
    epoch: i32,
    now_ms: i64,
}

impl Run {
    fn new(seed: u64, compact: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = LogConfig {
            segment_bytes: rng.u64(250..1200),
            retention_bytes: rng.i64(0..2500),
            flush_messages: [1, 1, 7, u64::MAX][rng.usize(..4)],
            compact,
            delete_retention_ms: 30,
            ..small()
        };
        let disk = SimDisk::new(seed);
        disk.set_now_ms(NOW_MS);
        let log = open(&disk, &config);
        Self {
            journal: attach_journal(&disk, &log, &mut rng),
            log,
            rng,
            disk,
            config,
            model: Model::default(),
            epoch: 0,
            now_ms: NOW_MS,
        }
    }

    fn batch(&mut self, model: &Model) -> BytesMut {
        let rng = &mut self.rng;
        let mut record = |_| match rng.u8(..5) {
            0 => format!("k{}", rng.u8(..6)),
            _ => format!("k{}={}", rng.u8(..6), rng.u32(..)),
        };
        let texts: Vec<_> = (0..3).map(&mut record).collect();
        let texts: Vec<_> = texts[..rng.usize(1..=3)].iter().map(String::as_str).collect();
        let next_sequence = |id| model.last_batch(id).map_or(0, |(last, _)| last.last_sequence() + 1);
        let producer = Some(rng.i64(-1..2)).filter(|&id| id >= 0).map(|id| (id, next_sequence(id)));
        let codec = CODECS.get(rng.usize(..40)).copied().unwrap_or(Compression::None);
        build(codec, self.now_ms - rng.i64(0..40), &texts, producer)
    }

    /// Runs the step, and makes `after` what it leads to.
    fn perform(&mut self, step: Step, after: &mut Model) -> Result<(), LogError> {
        let (high_watermark, end_offset) = (self.log.high_watermark(), self.log.end_offset());
        match step {
            Lead | Follow => {
                self.epoch += i32::from(self.rng.u8(..3) == 0);
                let mut sent = Vec::new();
                for _ in 0..self.rng.usize(1..8) {
                    let gap = [1, 9, 250, 1 << 31].get(self.rng.usize(..20)).filter(|_| step == Follow);
                    let base_offset = after.end_offset + gap.unwrap_or(&0);
                    let batch = self.batch(after);
                    let stored = placed(batch.clone(), base_offset, self.epoch);
                    after.add(&stored);
                    sent.extend_from_slice(&stored);
                    if step == Lead {
                        assert_eq!(queue(&self.log, batch, self.epoch).unwrap().base_offset, base_offset);
                    }
                }
                match step {
                    Lead => run(self.log.commit(NOW_MS))?,
                    _ => run(self.log.append_replicated(sent.into(), self.epoch, NOW_MS)).map(drop)?,
                }
                if self.config.flush_messages == 1 {
                    after.durable_end_offset = after.end_offset;
                }
            }
            Replicated => {
                let ends = after.batches.iter().rev().map(|(header, _)| header.next_offset());
                self.log.raise_high_watermark(ends.take(self.rng.usize(1..8)).next_back().unwrap_or(0));
            }
            Sync | Reopen => {
                if step == Sync {
                    run(self.log.sync())?
                } else {
                    run(self.log.close())?
                }
                after.durable_end_offset = end_offset;
            }
            Retain => {
                // Its exact choice has tests of its own.
                after.start_offset = high_watermark;
                run(self.log.retain(self.now_ms))?;
            }
            DeleteBefore => {
                let near = (high_watermark - self.rng.i64(0..20)).max(after.start_offset);
                let moves = near > std::mem::replace(&mut after.start_offset, near);
                assert_eq!(run(self.log.delete_before(near))?, near);
                if moves {
                    after.durable_start_offset = near;
                }
            }
            Compact => run(self.log.compact(self.rng.usize(..300), self.now_ms))?,
            Truncate => {
                let lowest = if self.config.compact { high_watermark } else { 0 };
                let offset = (end_offset - self.rng.i64(0..25)).max(lowest);
                if offset < end_offset {
                    after.cut(offset);
                    after.start_offset = after.start_offset.min(offset);
                    after.durable_start_offset = after.start_offset;
                    after.durable_end_offset = after.start_offset;
                }
                after.end_offset = run(self.log.truncate_to(offset))?;
                assert!(after.end_offset <= offset);
                if offset < end_offset {
                    assert!(after.records.iter().all(|record| record.offset < after.end_offset));
                    after.durable_end_offset = after.end_offset;
                }
            }
            Restart => {
                let offset = (end_offset + self.rng.i64(-30..10)).max(0);
                *after = Model { start_offset: offset, end_offset: offset, ..Model::default() };
                (after.durable_start_offset, after.durable_end_offset) = (offset, offset);
                run(self.log.restart_at(offset))?;
            }
        }
        Ok(())
    }

    /// With `crash`, the machine stops after that many disk operations. Returns whether that cut the step.
    fn step(&mut self, step: Step, faults: Faults, crash: Option<(Crash, u64)>) -> bool {
        self.now_ms += 10;
        let (before, high_watermark) = (self.model.clone(), self.log.high_watermark());
        let mut after = before.clone();
        run(self.journal.add_file()).unwrap();
        self.disk.set_faults(faults);
        self.disk.halt_after(crash.map_or(u64::MAX, |(_, operations)| operations));
        let outcome = self.perform(step, &mut after);
        let was_cut = self.disk.has_halted();
        assert!(outcome.is_ok() || was_cut || faults.failures_per_mille > 0, "{step:?}: {outcome:?}");
        assert!(!outcome.as_ref().is_err_and(LogError::is_damage), "{step:?}: {outcome:?}");
        self.disk.set_faults(Faults::default());

        // A failed sync may cost what a power loss does.
        let may_lose = crash.is_some_and(|(how, _)| how == Crash::PowerLoss)
            || (outcome.is_err()
                && faults.failures_per_mille > 0
                && (crash.is_some() || self.log.is_offline() || step == Reopen));
        if crash.is_some() || self.log.is_offline() || step == Reopen {
            self.recover(may_lose);
        }

        let (found, start_offset, end_offset) =
            (records(&self.log), self.log.start_offset(), self.log.end_offset());
        let fits = |model: &Model| {
            let lowest_end = match step {
                _ if may_lose => model.durable_end_offset,
                Lead | Follow | Truncate if outcome.is_err() => {
                    before.end_offset.min(model.durable_end_offset)
                }
                _ => model.end_offset,
            };
            let lowest_start = if may_lose { model.durable_start_offset } else { before.start_offset };
            let expected =
                model.between(start_offset, if may_lose || outcome.is_err() { end_offset } else { i64::MAX });
            (lowest_end..=model.end_offset).contains(&end_offset)
                && (lowest_start.min(model.start_offset)..=model.start_offset).contains(&start_offset)
                && match step {
                    Compact => is_compacted(expected.collect(), &found, model, high_watermark),
                    _ => expected.eq(&found),
                }
        };
        self.model = match (fits(&after), outcome.is_err() && fits(&before)) {
            (_, true) => before,
            (true, _) => after,
            _ => {
                panic!("{step:?}, {crash:?}, {outcome:?}: {start_offset}..{end_offset} {found:?}\n{after:?}")
            }
        };
        self.model.cut(end_offset);
        self.model.records.retain(|record| record.offset < start_offset || found.contains(record));
        self.model.start_offset = start_offset;
        self.check_answers(&found);
        was_cut
    }

    /// Recovery may crash too.
    fn recover(&mut self, power_lost: bool) {
        if power_lost {
            self.disk.lose_power()
        } else {
            self.disk.kill()
        }
        if self.rng.bool() {
            self.disk.halt_after(self.rng.u64(..25));
            let outcome =
                replay_journals(&self.disk).and_then(|()| try_open(&self.disk, &self.config).map(drop));
            assert!(outcome.is_ok() || self.disk.has_halted(), "{outcome:?}");
            if power_lost && self.rng.bool() { self.disk.lose_power() } else { self.disk.kill() }
        }
        replay_journals(&self.disk).unwrap();
        self.log = open(&self.disk, &self.config);
        self.journal = attach_journal(&self.disk, &self.log, &mut self.rng);
        assert!(!self.log.has_lost_data());
    }

    fn check_answers(&mut self, found: &[Stored]) {
        let log = &self.log;
        assert!((log.start_offset()..=log.end_offset()).contains(&log.high_watermark()));
        let stored = headers(&contents(log));
        for header in &stored {
            assert_eq!(log.epoch_at(header.last_offset()), Some(header.leader_epoch));
        }
        for (header, batch) in (0..2).filter_map(|producer_id| self.model.last_batch(producer_id)) {
            if header.last_offset() >= log.start_offset() {
                assert!(stored.iter().any(|kept| kept.base_offset == header.base_offset));
                let again = queue(log, batch.clone(), self.epoch).unwrap();
                assert_eq!((again.duplicate, again.base_offset), (true, header.base_offset));
            }
        }

        let timestamp = self.now_ms - self.rng.i64(0..120);
        let first = found.iter().find(|record| record.timestamp >= timestamp);
        let answer = run(log.offset_for_time(timestamp)).unwrap();
        assert_eq!(answer.map(|it| it.offset), first.map(|it| it.offset));
        let latest = found.iter().rev().max_by_key(|record| record.timestamp);
        let answer = run(log.offset_of_max_timestamp()).unwrap();
        assert_eq!(answer.map(|it| it.offset), latest.map(|it| it.offset));

        let Some(near) = self.rng.choice(found) else { return };
        let offset = (near.offset - self.rng.i64(0..3)).max(log.start_offset());
        let (until_offset, max_bytes) = (offset + self.rng.i64(0..20), self.rng.u32(..600));
        let bytes = match run(log.read(offset, until_offset, max_bytes, true)).unwrap() {
            Slice::Empty => Default::default(),
            Slice::Memory(bytes) => bytes,
            Slice::File { file, position, len } => file.contents(position, len as usize),
        };
        let read = headers(&bytes);
        let allowed =
            stored.iter().filter(|it| it.last_offset() >= offset && it.next_offset() <= until_offset);
        assert_eq!(read.is_empty(), allowed.clone().next().is_none());
        assert!(allowed.take(read.len()).eq(&read));
        assert!(read.len() == 1 || bytes.len() <= max_bytes as usize);
    }
}

fn attach_journal(disk: &SimDisk, log: &SimLog, rng: &mut Rng) -> Rc<Journal<SimDisk>> {
    let journal = Journal::new(disk.clone(), "/".as_ref(), rng.u64(..), JOURNAL_LIMITS);
    log.use_journal(journal.clone());
    journal
}

fn replay_journals(disk: &SimDisk) -> Result<(), LogError> {
    run(replay(disk, &["/".into()], JOURNAL_LIMITS))
}

/// A record may go for a later, replicated one of its key. A tombstone may go once it hides nothing.
fn is_compacted(expected: Vec<&Stored>, found: &[Stored], model: &Model, high_watermark: i64) -> bool {
    let may_go = |gone: &Stored| {
        let same_key = |other: &Stored| other.key() == gone.key();
        let hides = found.iter().any(|other| same_key(other) && other.offset < gone.offset);
        model.between(gone.offset + 1, high_watermark).any(same_key)
            || (gone.is_tombstone() && !hides && gone.offset < high_watermark)
    };
    found.iter().all(|record| expected.contains(&record))
        && expected.iter().all(|record| found.contains(record) || may_go(record))
}

const SCRIPT: [Step; 17] = [
    Lead,
    Follow,
    Lead,
    Replicated,
    Sync,
    Follow,
    Replicated,
    Compact,
    Lead,
    Truncate,
    Lead,
    Replicated,
    DeleteBefore,
    Retain,
    Reopen,
    Restart,
    Follow,
];

fn random_run(seed: u64, has_crashes: bool, failures_per_mille: u32) {
    let mut run = Run::new(seed, seed.is_multiple_of(2));
    for _ in 0..30 {
        let step = SCRIPT[run.rng.usize(..SCRIPT.len())];
        let faults = Faults { short_writes_per_mille: 200, failures_per_mille, ..Faults::default() };
        let how = if run.rng.bool() { Crash::Kill } else { Crash::PowerLoss };
        let crash = (has_crashes && run.rng.u8(..3) == 0).then(|| (how, run.rng.u64(..30)));
        run.step(step, faults, crash);
    }
}

#[test]
fn the_log_agrees_with_the_model() {
    for_seeds(60, |seed| random_run(seed, false, 0));
}

#[test]
fn crashes_lose_only_what_was_not_synced() {
    for_seeds(120, |seed| random_run(seed, true, 0));
}

#[test]
fn failed_operations_roll_back_or_take_the_log_offline() {
    for_seeds(120, |seed| random_run(seed, seed % 4 < 2, 25));
}

#[test]
fn a_crash_at_any_disk_operation_is_recovered_from() {
    for_seeds(2, |seed| {
        for (at, how) in (0..SCRIPT.len()).flat_map(|at| [(at, Crash::Kill), (at, Crash::PowerLoss)]) {
            for operations in 0.. {
                let mut run = Run::new(seed, true);
                for &step in &SCRIPT[..at] {
                    run.step(step, Faults::default(), None);
                }
                let was_cut = run.step(SCRIPT[at], Faults::default(), Some((how, operations)));
                run.step(Lead, Faults::default(), Some((Crash::PowerLoss, u64::MAX)));
                if !was_cut {
                    break;
                }
            }
        }
    });
}
