//! Any bytes as a produced batch. Whatever validation accepts must be readable, and say the truth about
//! itself in its header.

#![no_main]

use bytes::BytesMut;
use futures_lite::future::block_on;
use libfuzzer_sys::fuzz_target;
use millrace_wire::batch::{
    BatchBuilder, BatchError, BatchHeader, Compression, HEADER_BYTES, NO_TIMESTAMP, Records, Rules,
    crc_matches, reseal, retain, validate,
};

const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

fuzz_target!(|data: &[u8]| {
    let &[shape, source, target, flags, ref bytes @ ..] = data else { return };
    let source = CODECS[usize::from(source) % CODECS.len()];
    // Blind mutation gets past neither a CRC nor a codec's framing, so most shapes start from a real batch.
    let mut batch = match shape % 3 {
        0 => BytesMut::from(bytes),
        1 => with_payload(source, i32::from(shape / 64) + 1, bytes),
        _ => damaged(source, usize::from(shape / 64), bytes),
    };
    if batch.len() >= HEADER_BYTES {
        reseal(&mut batch);
    }
    let rules = Rules {
        compacted: flags & 1 != 0,
        log_append_time: flags & 2 != 0,
        target_compression: CODECS.get(usize::from(target) % 16).copied(),
        ..Rules::default()
    };
    let sent = read(&batch);
    if let Ok(header) = block_on(validate(&mut batch, 13, &rules, 1000, async || {})) {
        assert!(crc_matches(&batch) && header.size_bytes as usize == batch.len());
        assert_eq!(BatchHeader::parse(&batch), Ok(header));
        let stored = read(&batch).unwrap();
        assert!(stored.iter().map(|record| record.offset).eq(0..=header.last_offset()));
        assert_eq!(
            stored.iter().map(|record| record.timestamp).fold(NO_TIMESTAMP, i64::max),
            header.max_timestamp
        );
        assert!(
            stored
                .iter()
                .map(|record| &record.content)
                .eq(sent.unwrap().iter().map(|record| &record.content))
        );

        let horizon = (flags & 4 != 0).then_some(5000);
        let odd = read(&retain(&batch, horizon, |record| record.offset % 2 == 1).unwrap()).unwrap();
        assert!(odd.iter().eq(stored.iter().skip(1).step_by(2)));
    }
});

fn with_payload(codec: Compression, record_count: i32, payload: &[u8]) -> BytesMut {
    let mut batch = BatchBuilder::new(Compression::None).finish(None);
    batch.extend_from_slice(payload);
    let header = BatchHeader {
        size_bytes: batch.len() as u32,
        attributes: codec as i16,
        record_count,
        last_offset_delta: record_count - 1,
        ..BatchHeader::parse(&batch).unwrap()
    };
    header.write(&mut batch);
    batch
}

/// `bytes` holds a place and a new value for each change, then the records.
fn damaged(codec: Compression, changes: usize, bytes: &[u8]) -> BytesMut {
    let (changes, records) = bytes.split_at(bytes.len().min(2 * changes));
    let mut builder = BatchBuilder::new(codec);
    for (timestamp, record) in (0..).zip(records.split(|&byte| byte == b'\n').take(16)) {
        // A record that starts with 0xff outgrows what validation holds in memory.
        let value = if record.starts_with(&[0xff]) { &vec![0; 70_000] } else { record };
        let headers = [(record, None)];
        builder.push(timestamp, record.get(1..), Some(value), &headers[..record.len() % 2]);
    }
    let mut batch = builder.finish(None);
    for &[place, byte] in changes.as_chunks().0 {
        let place = usize::from(place) % batch.len();
        batch[place] = byte;
    }
    batch
}

type Field = Option<Vec<u8>>;

#[derive(Debug, PartialEq)]
struct Read {
    offset: i64,
    timestamp: i64,
    content: Vec<Field>,
}

fn read(batch: &[u8]) -> Result<Vec<Read>, BatchError> {
    let mut all = Vec::new();
    let mut records = Records::new(batch)?;
    while let Some(record) = records.next_record()? {
        let headers = record.headers.flat_map(|(key, value)| [Some(key), value]);
        let content = [record.key, record.value].into_iter().chain(headers).map(|field| field.map(Vec::from));
        all.push(Read { offset: record.offset, timestamp: record.timestamp, content: content.collect() });
    }
    Ok(all)
}
