//! Random transactions under failures, crashes, truncation, deletion and compaction, checked after each
//! step against a list of what was written.

use std::collections::BTreeMap;

use fastrand::Rng;
use millrace_log::sim::{Faults, SimDisk, run};
use millrace_log::{LogConfig, LogError};
use millrace_wire::batch::{BatchHeader, Marker};

use crate::support::*;

const PRODUCERS: i64 = 3;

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
    Reopen,
    DamageIndex,
}
use Step::*;

#[derive(Clone, Debug)]
struct Written {
    header: BatchHeader,
    marker: Option<Marker>,
    records: Vec<Stored>,
}

#[derive(Clone, Debug, Default)]
struct Model(Vec<Written>);

impl Model {
    fn by(&self, producer_id: i64) -> impl DoubleEndedIterator<Item = &Written> {
        self.0.iter().filter(move |it| it.header.producer_id == producer_id)
    }

    /// The marker that follows a transactional batch, with its offset.
    fn end_of(&self, batch: &BatchHeader) -> Option<(i64, Marker)> {
        let mut later = self.by(batch.producer_id).filter(|it| it.header.base_offset > batch.base_offset);
        later.find_map(|it| Some((it.header.base_offset, it.marker?)))
    }

    /// As a log would have it that knows nothing below `known_from`.
    fn stable_offset(&self, known_from: i64, high_watermark: i64) -> i64 {
        let data = self.0.iter().filter(|it| it.header.producer_id >= 0 && it.marker.is_none());
        let mut known = data.map(|it| &it.header).filter(|it| it.last_offset() >= known_from);
        let unstable = known.find(|it| self.end_of(it).is_none_or(|(offset, _)| offset >= high_watermark));
        unstable.map_or(high_watermark, |it| it.base_offset.min(high_watermark))
    }

    fn committed(&self, from: i64, to: i64) -> Vec<Stored> {
        let counts = |it: &&Written| {
            it.header.producer_id < 0 || self.end_of(&it.header).is_some_and(|(_, marker)| marker.commits)
        };
        let batches = self.0.iter().filter(|it| it.header.next_offset() <= to).filter(counts);
        batches.flat_map(|it| it.records.clone()).filter(|record| record.offset >= from).collect()
    }
}

struct Run {
    rng: Rng,
    disk: SimDisk,
    config: LogConfig,
    log: SimLog,
    model: Model,
    now_ms: i64,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = LogConfig {
            segment_bytes: rng.u64(250..1500),
            retention_bytes: rng.i64(500..5000),
            flush_messages: [1, u64::MAX][rng.usize(..2)],
            compact: seed.is_multiple_of(2),
            delete_retention_ms: 30,
            ..small()
        };
        let disk = SimDisk::new(seed);
        disk.set_now_ms(NOW_MS);
        Self { log: open(&disk, &config), rng, disk, config, model: Model::default(), now_ms: NOW_MS }
    }

    /// Producer 0 keeps its epoch. The others raise it with each marker.
    fn write(&mut self, step: Step) -> Result<(), LogError> {
        let known = self.log.producers();
        let mut next: BTreeMap<_, _> =
            known.iter().map(|it| (it.id, (it.epoch, it.last_sequence + 1))).collect();
        let (mut sent, mut offset) = (Vec::new(), self.log.end_offset());
        for _ in 0..self.rng.usize(1..14) {
            let id = self.rng.i64(-1..PRODUCERS);
            let (epoch, sequence) = *next.entry(id).or_default();
            let texts = [(); 2].map(|()| format!("k{}={}", self.rng.u8(..8), self.rng.u32(..)));
            let texts: Vec<_> = texts[..self.rng.usize(1..=2)].iter().map(String::as_str).collect();
            // The last producer's transactions are long.
            let ends = id >= 0 && self.rng.u8(..if id == PRODUCERS - 1 { 7 } else { 3 }) == 0;
            let marker = ends.then(|| marker((id, epoch + i16::from(id > 0)), self.rng.bool()));
            let (batch, after) = match marker {
                Some(marker) => {
                    (marker.to_batch(NOW_MS), (marker.producer_epoch, if id > 0 { 0 } else { sequence }))
                }
                None if id < 0 => (plain(&texts), (0, 0)),
                None => {
                    (transactional((id, epoch), sequence, &texts), (epoch, sequence + texts.len() as i32))
                }
            };
            next.insert(id, after);
            let stored = placed(batch.clone(), offset, 0);
            let header = BatchHeader::parse(&stored).unwrap();
            self.model.0.push(Written {
                header,
                marker,
                records: if ends { Vec::new() } else { decode(&stored) },
            });
            sent.extend_from_slice(&stored);
            if step == Lead {
                let appended = match marker {
                    Some(marker) => self.log.append_marker(marker, if id > 0 { 2 } else { 0 }, 0, NOW_MS),
                    None => queue(&self.log, batch, 0),
                };
                assert_eq!(appended.unwrap().base_offset, offset);
            }
            offset = header.next_offset();
        }
        match step {
            Lead => run(self.log.commit(NOW_MS)),
            _ => run(self.log.append_replicated(sent.into(), 0, NOW_MS)).map(drop),
        }
    }

    fn perform(&mut self, step: Step) -> Result<(), LogError> {
        let (log, high_watermark) = (&self.log, self.log.high_watermark());
        match step {
            Lead | Follow => self.write(step),
            Replicated => {
                let ends = self.model.0.iter().rev().map(|it| it.header.next_offset());
                log.raise_high_watermark(ends.take(self.rng.usize(1..8)).next_back().unwrap_or(0));
                Ok(())
            }
            Sync => run(log.sync()),
            Reopen => run(log.close()),
            Retain => run(log.retain(self.now_ms)),
            DeleteBefore => run(log.delete_before((high_watermark - self.rng.i64(0..60)).max(0))).map(drop),
            Compact => run(log.compact(self.rng.usize(..600), self.now_ms)),
            Truncate => {
                let lowest = if self.config.compact { high_watermark } else { log.start_offset() };
                run(log.truncate_to((log.end_offset() - self.rng.i64(0..30)).max(lowest))).map(drop)
            }
            DamageIndex => {
                if let Some(name) = self.rng.choice(names_ending(&self.disk, ".txnindex")) {
                    let mut bytes = self.disk.file(path(&name)).unwrap();
                    let at = self.rng.usize(..=bytes.len());
                    bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1);
                    let damaged = [None, Some(&bytes[..]), Some(&bytes[..at])][self.rng.usize(..3)];
                    self.disk.set_file(path(&name), damaged);
                }
                Ok(())
            }
        }
    }

    fn step(&mut self, step: Step, failures_per_mille: u32, crash_after: Option<u64>) {
        self.now_ms += 10;
        let stable_offset = self.log.last_stable_offset();
        self.disk.set_faults(Faults { short_writes_per_mille: 100, failures_per_mille, ..Faults::default() });
        self.disk.halt_after(crash_after.unwrap_or(u64::MAX));
        let outcome = self.perform(step);
        assert!(outcome.is_ok() || self.disk.has_halted() || failures_per_mille > 0, "{step:?}: {outcome:?}");
        self.disk.set_faults(Faults::default());
        if crash_after.is_some() || self.log.is_offline() || step == Reopen {
            if self.rng.bool() && !self.log.is_offline() {
                self.disk.kill()
            } else {
                self.disk.lose_power()
            }
            self.log = open(&self.disk, &self.config);
            assert!(!self.log.has_lost_data());
        } else if step != Truncate {
            assert!(self.log.last_stable_offset() >= stable_offset, "{step:?}");
        }
        let end_offset = self.log.end_offset();
        self.model.0.retain(|it| it.header.next_offset() <= end_offset);
        self.check_producers(step);
        Self::check_reads(&self.log, &self.model, &mut self.rng, &self.config, step);
    }

    fn check_producers(&self, step: Step) {
        let known = self.log.producers();
        for id in 0..PRODUCERS {
            let found = known.iter().find(|it| it.id == id);
            let Some(last) = self.model.by(id).next_back() else {
                assert_eq!(found, None, "{step:?}");
                continue;
            };
            let open = self.model.by(id).rev().take_while(|it| it.marker.is_none()).last();
            let last_data = self.model.by(id).rfind(|it| it.marker.is_none()).map(|it| it.header);
            let last_data = last_data.filter(|it| it.producer_epoch == last.header.producer_epoch);
            let needed = [Some(last.header), open.map(|it| it.header), last_data];
            // A truncation may forget what was deleted.
            if needed.iter().flatten().all(|it| it.base_offset >= self.log.start_offset()) {
                let found = found.map(|it| (it.epoch, it.last_sequence, it.transaction_first_offset));
                let last_sequence = last_data.map_or(-1, |it| it.last_sequence());
                let expected =
                    (last.header.producer_epoch, last_sequence, open.map(|it| it.header.base_offset));
                assert_eq!(found, Some(expected), "{step:?}, producer {id}");
            }
        }
    }

    fn check_reads(log: &SimLog, model: &Model, rng: &mut Rng, config: &LogConfig, step: Step) {
        let (start_offset, stable_offset) = (log.start_offset(), log.last_stable_offset());
        let [least, most] =
            [0, start_offset].map(|from| model.stable_offset(from, log.high_watermark()).max(start_offset));
        assert!((least..=most).contains(&stable_offset), "{step:?}: {stable_offset}, not {least} to {most}");
        // Reading checks the indexes, and some must meet the next step unchecked.
        if rng.u8(..4) == 0 {
            return;
        }
        for from in [start_offset, rng.i64(start_offset..=stable_offset)] {
            let (found, expected) =
                (committed(log, from, rng.u32(..900)), model.committed(from, stable_offset));
            let may_go = |gone: &Stored| {
                config.compact && expected.iter().any(|it| it.key() == gone.key() && it.offset > gone.offset)
            };
            assert!(
                found.iter().all(|it| expected.contains(it))
                    && expected.iter().all(|it| found.contains(it) || may_go(it)),
                "{step:?} from {from}: {found:?}\nexpected {expected:?}"
            );
        }
    }

    /// A new replica learns all that it knows from the batches.
    fn check_copy(&mut self) {
        let copy = open(&SimDisk::new(0), &self.config);
        run(copy.restart_at(self.log.start_offset())).unwrap();
        run(copy.append_replicated(contents(&self.log).into(), 0, NOW_MS)).unwrap();
        copy.raise_high_watermark(self.log.high_watermark());
        Self::check_reads(&copy, &self.model, &mut self.rng, &self.config, Follow);
    }
}

fn random_run(seed: u64, has_crashes: bool, failures_per_mille: u32) {
    const OFTEN: [Step; 6] = [Lead, Lead, Follow, Replicated, Compact, Truncate];
    const SELDOM: [Step; 5] = [Sync, Retain, DeleteBefore, Reopen, DamageIndex];
    let mut run = Run::new(seed);
    for _ in 0..40 {
        let steps = if run.rng.u8(..3) == 0 { &SELDOM[..] } else { &OFTEN[..] };
        let step = steps[run.rng.usize(..steps.len())];
        let crash_after = (has_crashes && run.rng.u8(..4) == 0).then(|| run.rng.u64(..40));
        run.step(step, failures_per_mille, crash_after);
    }
    run.check_copy();
}

#[test]
fn transactions_agree_with_the_model() {
    for_seeds(40, |seed| random_run(seed, false, 0));
}

#[test]
fn transactions_survive_crashes_and_failed_operations() {
    for_seeds(80, |seed| random_run(seed, seed % 8 < 6, if seed % 8 < 4 { 0 } else { 25 }));
}
