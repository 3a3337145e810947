//! All of a log's operations at once, on a disk that completes them in any order.

use std::cell::Cell;

use fastrand::Rng;
use futures_lite::future::{yield_now, zip};
use millrace_log::sim::{Faults, SimDisk, run};
use millrace_log::{LogConfig, LogError};

use crate::support::*;

async fn repeat(done: &Cell<bool>, mut work: impl AsyncFnMut()) {
    while !done.get() {
        work().await;
        for _ in 0..10 {
            yield_now().await;
        }
    }
}

#[test]
fn overlapping_operations_neither_fail_nor_deadlock() {
    for_seeds(30, |seed| {
        let (disk, done, mut rng) = (SimDisk::new(seed), Cell::new(false), Rng::with_seed(seed));
        let config = LogConfig { compact: true, retention_bytes: 900, ..small() };
        let log = open(&disk, &config);
        disk.set_faults(Faults { max_delay_polls: 3, short_writes_per_mille: 100, ..Faults::default() });

        let mut reader_rng = rng.fork();
        let reader = repeat(&done, async || {
            let offset = reader_rng.i64(log.start_offset()..=log.end_offset());
            match log.read_bytes(offset, 200).await {
                Ok(bytes) => {
                    assert!(decode(&bytes).iter().all(|it| it.text.contains(&format!("={}:", it.offset))));
                }
                Err(error) => assert!(matches!(error, LogError::OffsetOutOfRange { .. }), "{error}"),
            }
            log.offset_for_time(NOW_MS).await.unwrap();
        });
        let cleaner = repeat(&done, async || log.compact(200, NOW_MS).await.unwrap());
        let retainer = repeat(&done, async || log.retain(NOW_MS).await.unwrap());
        let syncer = repeat(&done, async || log.sync().await.unwrap());
        let writer = async {
            for _ in 0..80 {
                let end_offset = log.end_offset();
                match rng.u8(..40) {
                    0 => log.restart_at(end_offset + 2).await.unwrap(),
                    1..5 => drop(log.truncate_to((end_offset - 4).max(0)).await.unwrap()),
                    _ => {
                        let text = format!("k{}={end_offset}:{:2$}", rng.u8(..4), "", rng.usize(..30));
                        queue(&log, plain(&[&text]), 0).unwrap();
                        log.commit(NOW_MS).await.unwrap();
                        log.raise_high_watermark(end_offset - 2);
                    }
                }
            }
            done.set(true);
        };
        run(zip(zip(writer, reader), zip(cleaner, zip(retainer, syncer))));

        let before = (log.start_offset(), log.end_offset(), contents(&log));
        run(log.close()).unwrap();
        disk.lose_power();
        let log = open(&disk, &config);
        assert_eq!((log.start_offset(), log.end_offset(), contents(&log)), before);
        assert!(disk.peak_open_files() <= 6, "{} files were open", disk.peak_open_files());
    });
}
