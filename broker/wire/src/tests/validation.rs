use super::*;
use crate::batch::{crc_matches, retain};

fn two_records(codec: Compression) -> BytesMut {
    build(codec, &[plain("a"), Owned { timestamp: NOW_MS - 5, ..plain("b") }])
}

#[test]
fn a_false_header_is_refused() {
    let edits: [fn(&mut BatchHeader); 9] = [
        |header| header.base_offset = 1,
        |header| header.record_count = 1,
        |header| (header.record_count, header.last_offset_delta) = (1, 0),
        |header| (header.record_count, header.last_offset_delta) = (3, 2),
        |header| (header.record_count, header.last_offset_delta) = (0, -1),
        |header| (header.record_count, header.last_offset_delta) = (i32::MIN, i32::MAX),
        |header| header.attributes |= BatchHeader::CONTROL,
        |header| header.attributes |= BatchHeader::CODEC_MASK,
        |header| header.producer_id = 0,
    ];
    for codec in CODECS {
        for (index, edit) in edits.iter().enumerate() {
            assert_eq!(
                refusal(edited(two_records(codec), edit)),
                Some(ErrorCode::InvalidRecord),
                "edit {index}"
            );
        }
    }
}

#[test]
fn there_must_be_exactly_one_whole_v2_batch() {
    let batch = two_records(Compression::None);
    let twice = batch.repeat(2);
    for size in (0..batch.len()).chain([twice.len()]) {
        assert_eq!(refusal(twice[..size].into()), Some(ErrorCode::InvalidRecord));
    }
    let mut with_partial_tail = BytesMut::from(&twice[..twice.len() - 1]);
    check(&mut with_partial_tail, &Rules::default()).unwrap();
    assert_eq!(with_partial_tail, batch);

    let changes = [(16, 1, ErrorCode::InvalidRecord), (16, 3, ErrorCode::CorruptMessage)];
    for (place, byte, code) in
        changes.into_iter().chain([11, 17, 65].map(|p| (p, 9, ErrorCode::CorruptMessage)))
    {
        let mut changed = batch.clone();
        changed[place] = byte;
        assert_eq!(refusal(changed), Some(code), "byte {place}");
    }
}

#[test]
fn the_size_limit_counts_the_whole_batch() {
    let mut batch = two_records(Compression::None);
    let limit = |max_message_bytes| Rules { max_message_bytes, ..Rules::default() };
    let size = batch.len() as u32;
    assert!(check(&mut batch, &limit(size)).is_ok());
    assert_eq!(check(&mut batch, &limit(size - 1)).unwrap_err().code, ErrorCode::MessageTooLarge);
}

#[test]
fn refused_records_are_named_up_to_a_limit() {
    let keyed = |timestamp| Owned { timestamp, key: Some(Vec::new()), ..plain("") };
    let rules = Rules {
        compacted: true,
        timestamp_before_max_ms: 10,
        timestamp_after_max_ms: 20,
        ..Rules::default()
    };
    for codec in CODECS {
        let refused = |records: &[Owned]| {
            let rejection = check(&mut build(codec, records), &rules).err()?;
            Some((rejection.code, rejection.record_errors.iter().map(|error| error.0).collect::<Vec<_>>()))
        };
        assert_eq!(refused(&[NOW_MS - 10, NOW_MS + 20, -1].map(keyed)), None);
        assert_eq!(
            refused(&[keyed(NOW_MS), plain(vec![0; 200_000])]),
            Some((ErrorCode::InvalidRecord, vec![1]))
        );
        let mixed = [plain(""), keyed(NOW_MS - 11), keyed(NOW_MS), keyed(NOW_MS + 21), keyed(i64::MIN)];
        assert_eq!(refused(&mixed), Some((ErrorCode::InvalidTimestamp, vec![0, 1, 3, 4])));
        assert_eq!(refused(&vec![plain(""); 500]), Some((ErrorCode::InvalidRecord, (0..100).collect())));
    }
}

#[test]
fn the_max_timestamp_is_corrected_or_replaced() {
    for codec in CODECS {
        let mut batch = edited(two_records(codec), |header| header.max_timestamp = -1);
        check(&mut batch, &Rules::default()).unwrap();
        assert_eq!(batch, two_records(codec));

        let rules = Rules { log_append_time: true, ..Rules::default() };
        let mut batch = build(codec, &[Owned { timestamp: i64::MAX, ..plain("a") }]);
        let header = check(&mut batch, &rules).unwrap();
        assert!(crc_matches(&batch) && BatchHeader::parse(&batch) == Ok(header));
        assert_eq!(read(&batch).unwrap().1, [plain("a")]);
        assert_eq!(check(&mut batch, &rules).unwrap_err().code, ErrorCode::InvalidTimestamp);
    }
}

#[test]
fn a_topics_codec_replaces_the_producers() {
    for (source, target) in CODECS.into_iter().flat_map(|source| CODECS.map(|target| (source, target))) {
        let mut batch = two_records(source);
        let header =
            check(&mut batch, &Rules { target_compression: Some(target), ..Rules::default() }).unwrap();
        assert_eq!(batch, two_records(target));
        assert_eq!(BatchHeader::parse(&batch), Ok(header));
    }
}

#[test]
fn records_with_wrong_offsets_are_renumbered() {
    for codec in CODECS {
        let gapped =
            retain(&build(codec, &["x", "a", "y", "b"].map(plain)), None, |r| r.offset % 2 == 1).unwrap();
        let mut batch = edited(gapped, |header| header.last_offset_delta = 1);
        check(&mut batch, &Rules::default()).unwrap();
        assert_eq!(batch, build(codec, &["a", "b"].map(plain)));
    }
}

/// Large records take another path, which must be as strict.
#[test]
fn a_record_must_fill_its_length_exactly() {
    for value_bytes in [10, 300_000] {
        let batch = build(Compression::None, &[plain(vec![0; value_bytes])]);
        let mut payload = batch[HEADER_BYTES..].to_vec();
        payload[0] += 2;
        payload.push(0);
        let compressed = zstd::bulk::compress(&payload, 1).unwrap();
        for (codec, payload) in [(Compression::None, payload), (Compression::Zstd, compressed)] {
            assert_eq!(refusal(with_payload(&batch, codec, &payload)), Some(ErrorCode::InvalidRecord));
        }
    }
}
