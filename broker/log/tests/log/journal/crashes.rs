//! Logs that change at once in every way that could void an entry, through failures and crashes.

use std::cell::Cell;

use fastrand::Rng;
use futures_lite::future::{yield_now, zip};
use millrace_log::sim::Faults;

use super::*;

const PARTITIONS: usize = 3;

/// After a crash, a log holds the first `durable` or more of `records`, and nothing else.
#[derive(Default)]
struct Model {
    records: Vec<String>,
    durable: usize,
}

struct Life {
    disk: SimDisk,
    store: Rc<Store<SimDisk>>,
    journal: Rc<Journal<SimDisk>>,
    config: LogConfig,
    logs: [std::cell::RefCell<Option<Rc<SimLog>>>; PARTITIONS],
}

impl Life {
    async fn open(&self, at: usize, emptied: bool) -> Result<Rc<SimLog>, LogError> {
        let (store, dir, config) = (self.store.clone(), dir(at).into(), self.config.clone());
        let log = Rc::new(match emptied {
            true => Log::open_emptied(store, dir, TOPIC, config, NOW_MS).await?,
            false => Log::open(store, dir, TOPIC, config, NOW_MS).await?,
        });
        log.use_journal(self.journal.clone());
        self.logs[at].replace(Some(log.clone()));
        Ok(log)
    }

    fn log(&self, at: usize) -> Rc<SimLog> {
        self.logs[at].borrow().clone().unwrap()
    }

    /// Ends at the first error that leaves the outcome in doubt.
    async fn work(&self, at: usize, model: &mut Model, mut rng: Rng) -> Result<(), LogError> {
        let (mut log, mut flushes) = (self.log(at), true);
        for _ in 0..rng.usize(..60) {
            // A sync in the background may have failed.
            log.offline_cause().map_or(Ok(()), Err)?;
            match rng.u8(..50) {
                0 | 1 => {
                    let kept = model.records.len().saturating_sub(rng.usize(1..6));
                    model.durable = model.durable.min(kept);
                    log.truncate_to(kept as i64).await?;
                    model.records.truncate(kept);
                }
                2 => {
                    let emptied = rng.bool();
                    model.durable = 0;
                    if emptied {
                        log.abandon().await
                    } else {
                        log.destroy().await?
                    }
                    log = self.open(at, emptied).await?;
                    (model.records, flushes) = (Vec::new(), true);
                }
                choice if choice == 3 || (choice < 20 && !flushes) => {
                    flushes = !flushes;
                    log.set_config(LogConfig {
                        flush_messages: if flushes { 1 } else { 1000 },
                        ..self.config
                    });
                }
                4 => {
                    log.sync().await?;
                    model.durable = model.records.len();
                }
                _ => {
                    for _ in 0..rng.usize(1..4) {
                        let width = [0, 0, 0, 7, 40, 500][rng.usize(..6)];
                        model.records.push(format!("k={:width$}", rng.u32(..)));
                        queue(&log, plain(&[model.records.last().unwrap()]), 0).unwrap();
                    }
                    match log.commit(NOW_MS).await {
                        Ok(()) if flushes => model.durable = model.records.len(),
                        Ok(()) => {}
                        Err(error) if log.is_offline() || self.disk.has_halted() => return Err(error),
                        Err(_) => model.records.truncate(log.end_offset() as usize),
                    }
                }
            }
        }
        Ok(())
    }

    /// What fails here shows in the logs.
    async fn keep_up(&self, is_over: &Cell<bool>) {
        while !is_over.get() {
            let _ = self.journal.add_file().await;
            for log in (0..PARTITIONS).map(|at| self.log(at)).filter(|log| log.holds_up_journal()) {
                let _ = log.release_journal().await;
            }
            yield_now().await;
        }
    }
}

fn crash(disk: &SimDisk, rng: &mut Rng) {
    if rng.u8(..3) == 0 { disk.kill() } else { disk.lose_power() }
}

fn random_run(seed: u64, failures_per_mille: u32) {
    let (disk, mut rng) = (SimDisk::new(seed), Rng::with_seed(seed));
    let config = LogConfig { segment_bytes: rng.u64(1000..20_000), ..flushing() };
    let mut models: [Model; PARTITIONS] = Default::default();
    for _ in 0..6 {
        let faults =
            Faults { max_delay_polls: rng.u32(..4), short_writes_per_mille: 100, ..Faults::default() };
        while rng.bool() {
            disk.set_faults(Faults { failures_per_mille: failures_per_mille * 5, ..faults });
            disk.halt_after(rng.u64(..100));
            let replayed = run(replay(&disk, &["/".into()], JOURNAL_LIMITS));
            assert!(replayed.is_ok() || disk.has_halted() || failures_per_mille > 0, "{replayed:?}");
            crash(&disk, &mut rng);
        }
        disk.set_faults(Faults::default());
        run(replay(&disk, &["/".into()], JOURNAL_LIMITS)).unwrap();
        assert_eq!(disk.names(FOLDER), [""; 0]);
        for name in disk.names("/").iter().filter(|name| millrace_log::is_deleted_folder(name)) {
            disk.set_file(name, None);
        }

        let journal = Journal::new(disk.clone(), "/".as_ref(), rng.u64(..), JOURNAL_LIMITS);
        let life = Life {
            disk: disk.clone(),
            store: store(&disk),
            journal,
            config: config.clone(),
            logs: Default::default(),
        };
        for (at, model) in models.iter_mut().enumerate() {
            let found = texts(&run(life.open(at, false)).unwrap());
            assert!(found.len() >= model.durable, "t-{at} has {} of {} records", found.len(), model.durable);
            assert!(model.records.starts_with(&found), "t-{at}: {found:?}\n{:?}", model.records);
            model.records = found;
        }

        disk.set_faults(Faults { failures_per_mille, ..faults });
        disk.halt_after(rng.u64(..900));
        let (is_over, closes) = (Cell::new(false), rng.u8(..4) == 0);
        let workers = join_all(models.iter_mut().enumerate().map(|(at, it)| life.work(at, it, rng.fork())));
        let work = async {
            for outcome in workers.await {
                assert!(outcome.is_ok() || disk.has_halted() || failures_per_mille > 0, "{outcome:?}");
            }
            is_over.set(true);
        };
        run(zip(work, life.keep_up(&is_over)));
        if closes {
            (0..PARTITIONS).for_each(|at| drop(run(life.log(at).close())));
            let _ = run(life.journal.close());
        }
        drop(life);
        crash(&disk, &mut rng);
    }
}

#[test]
fn crashes_lose_nothing_acknowledged_and_bring_nothing_back() {
    for_seeds(40, |seed| random_run(seed, 0));
}

#[test]
fn nor_do_failed_operations() {
    for_seeds(40, |seed| random_run(seed, 8));
}
