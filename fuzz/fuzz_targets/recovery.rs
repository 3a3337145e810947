//! Any history of a log, then any damage to its files. It must open or report damage, and then keep
//! working without a panic. Unless checksums were forged, it serves no record that was not written.

#![no_main]

use libfuzzer_sys::fuzz_target;
use millrace_log::sim::{SimDisk, run};
use millrace_log::{Log, LogConfig, LogError, Store, StoreLimits};
use millrace_wire::batch::{self, BatchBuilder, BatchHeader, Compression, ProducerStamp, Records};
use millrace_wire::{Id128, TopicId, envelope};

const DIR: &str = "/t-0";
const VALUE: &[u8] = b"a value that was written";
const NOW_MS: i64 = 1000;

fuzz_target!(|data: &[u8]| {
    let &[seed, steps, forges, ref rest @ ..] = data else { return };
    let (history, edits) = rest.split_at(rest.len().min(usize::from(steps % 24)));
    let (disk, forges) = (SimDisk::new(seed.into()), forges % 2 == 1);
    let log = open(&disk, false).unwrap();
    history.iter().for_each(|&step| perform(&log, step).unwrap());
    drop(log);
    if seed % 2 == 0 {
        disk.kill()
    } else {
        disk.lose_power()
    }
    edits.as_chunks().0.iter().take(6).for_each(|&edit| damage(&disk, edit, forges));

    let outcome = open(&disk, false).and_then(|log| {
        read(&log, forges)?;
        history.iter().try_for_each(|&step| perform(&log, step))?;
        let before = read(&log, forges)?;
        run(log.close())?;
        disk.lose_power();
        let after = read(&open(&disk, false)?, forges)?;
        assert!(forges || after == before);
        Ok(())
    });
    match outcome {
        Ok(()) | Err(LogError::OtherTopic { .. }) => {}
        Err(error) => {
            assert!(forges || error.is_damage(), "{error}");
            match open(&disk, true) {
                Ok(log) => assert!(log.end_offset() == 0 && log.has_lost_data()),
                Err(error) => assert!(matches!(error, LogError::OtherTopic { .. }), "{error}"),
            }
        }
    }
});

fn open(disk: &SimDisk, emptied: bool) -> Result<Log<SimDisk>, LogError> {
    let store = Store::new(disk.clone(), StoreLimits { open_files: 4, tail_cache_bytes: 1000 });
    let config = LogConfig { segment_bytes: 350, retention_bytes: 500, compact: true, ..Default::default() };
    let topic = TopicId(Id128([7; 16]));
    match emptied {
        false => run(Log::open(store, DIR.into(), topic, config, NOW_MS)),
        true => run(Log::open_emptied(store, DIR.into(), topic, config, NOW_MS)),
    }
}

fn perform(log: &Log<SimDisk>, step: u8) -> Result<(), LogError> {
    let (amount, end_offset) = (step / 16, log.end_offset());
    let earlier = (end_offset - i64::from(amount)).max(0);
    match step % 16 {
        0 => run(log.sync()),
        1 => run(log.retain(NOW_MS)),
        2 | 3 => {
            log.raise_high_watermark(earlier);
            run(log.compact(100, NOW_MS))
        }
        4 => run(log.follow_start(earlier)),
        5 => run(log.truncate_to(earlier)).map(drop),
        6 => run(log.offset_for_time(amount.into())).and(run(log.offset_of_max_timestamp())).map(drop),
        kind => {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.push(amount.into(), Some(&[amount % 3]), (kind != 7).then_some(VALUE), &[]);
            let producer =
                (kind == 8).then_some(ProducerStamp { id: 1, epoch: 0, base_sequence: amount.into() });
            let mut batch = builder.finish(producer);
            let epoch = log.last_epoch().unwrap_or(0).saturating_add((kind == 9).into());
            if kind == 10 {
                batch::assign_offset(&mut batch, end_offset + (1 << (3 * amount)), epoch);
                return run(log.append_replicated(batch.freeze(), epoch, NOW_MS)).map(drop);
            }
            let header = BatchHeader::parse(&batch).unwrap();
            // Most sequences are refused.
            let _ = log.append(batch, &header, epoch, NOW_MS);
            run(log.commit(NOW_MS))
        }
    }
}

fn damage(disk: &SimDisk, [file, how, high, low, byte]: [u8; 5], forges: bool) {
    let names = disk.names(DIR);
    let Some(name) = names.get(usize::from(file) % names.len().max(1)) else { return };
    let path = format!("{DIR}/{name}");
    let mut bytes = disk.file(&path).unwrap();
    let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
    match how % 8 {
        0 => return disk.set_file(path, None),
        1 => return disk.set_file(format!("{DIR}/{byte:020}.log"), Some(&bytes)),
        2 => bytes.truncate(at),
        3 => bytes.resize(bytes.len() + usize::from(low), byte),
        4 => bytes.iter_mut().skip(at).take(8).for_each(|old| *old = byte),
        _ => bytes.iter_mut().skip(at).take(1).for_each(|old| *old = byte),
    }
    if forges && bytes.starts_with(&envelope::MAGIC) && bytes.len() >= envelope::HEADER_BYTES {
        let payload = bytes.split_off(envelope::HEADER_BYTES);
        bytes.clear();
        envelope::seal(1, 1, &payload, &mut bytes);
    } else if forges {
        let mut rest = &mut bytes[..];
        while let Ok(header) = BatchHeader::parse(rest)
            && let Some(batch) = rest.split_off_mut(..header.size_bytes as usize)
        {
            batch::reseal(batch);
        }
    }
    disk.set_file(path, Some(&bytes));
}

/// The offsets of all records.
fn read(log: &Log<SimDisk>, forges: bool) -> Result<Vec<i64>, LogError> {
    let (mut offsets, mut offset) = (Vec::new(), log.start_offset());
    loop {
        let bytes = run(log.read_bytes(offset, 200))?;
        if bytes.is_empty() {
            return Ok(offsets);
        }
        for (header, batch) in batch::split_batches(&bytes).map(Result::unwrap) {
            assert!(header.last_offset() >= offset, "a read must move on");
            offset = header.next_offset();
            let Ok(mut records) = Records::new(batch) else { continue };
            while let Ok(Some(record)) = records.next_record() {
                assert!(forges || record.value.is_none_or(|value| value == VALUE));
                offsets.push(record.offset);
            }
        }
    }
}
