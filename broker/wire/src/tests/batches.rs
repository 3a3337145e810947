use kafka_protocol::records::RecordBatchDecoder;

use super::*;
use crate::batch::{BatchError, HeaderError, ProducerStamp, crc_matches, restamp, retain, split_batches};

const STAMP: ProducerStamp = ProducerStamp { id: 12, epoch: 3, base_sequence: 40 };

proptest! {
    #![proptest_config(config(128))]

    #[test]
    fn built_batches_are_valid_and_read_back(codec in any_codec(), records in any_records()) {
        let batch = build(codec, &records);
        let mut checked = batch.clone();
        prop_assert_eq!(check(&mut checked, &Rules::default()), Ok(BatchHeader::parse(&batch).unwrap()));
        prop_assert_eq!(checked, &batch);
        prop_assert_eq!(read(&batch), Ok(((0..records.len() as i64).collect(), records)));
    }

    #[test]
    fn the_oracle_reads_built_batches(records in any_records()) {
        let mut batch = build(Compression::None, &records);
        restamp(&mut batch, STAMP);
        let decoded = RecordBatchDecoder::decode(&mut batch).unwrap().records;
        prop_assert_eq!(decoded.len(), records.len());
        for (offset, (found, sent)) in decoded.iter().zip(&records).enumerate() {
            prop_assert_eq!((found.offset, found.timestamp), (offset as i64, sent.timestamp));
            prop_assert_eq!((found.producer_id, found.producer_epoch, found.sequence), (12, 3, 40 + offset as i32));
            prop_assert_eq!((found.key.as_deref(), found.value.as_deref()), (sent.key.as_deref(), sent.value.as_deref()));
            // Of a repeated key, the oracle keeps the last value.
            if let Some((key, value)) = sent.headers.last() {
                prop_assert_eq!(found.headers[&key[..]].as_deref(), value.as_deref());
            }
        }
    }

    #[test]
    fn validation_accepts_only_what_can_be_read(codec in any_codec(), records in any_records(), damage in any_damage()) {
        let mut batch = build(codec, &records);
        apply(&damage, &mut batch[HEADER_BYTES..]);
        reseal(&mut batch);
        let readable = read(&batch);
        let checked = check(&mut batch, &Rules { timestamp_after_max_ms: i64::MAX, timestamp_before_max_ms: i64::MAX, ..Rules::default() });
        match checked {
            Ok(_) => prop_assert_eq!(read(&batch), Ok(((0..records.len() as i64).collect(), readable.unwrap().1))),
            Err(rejection) => prop_assert!(readable.is_err() || rejection.code == ErrorCode::InvalidTimestamp),
        }
    }

    #[test]
    fn retain_keeps_offsets_and_the_producer(
        codec in any_codec(), records in any_records(), mask: u8, horizon in prop::option::of(0..2 * NOW_MS),
    ) {
        let mut batch = edited(build(codec, &records), |header| header.base_offset = 100);
        restamp(&mut batch, STAMP);
        let wanted = |offset: i64| mask >> (offset - 100) & 1 == 1;
        let kept = retain(&batch, horizon, |record| wanted(record.offset)).unwrap();
        let (offsets, expected): (Vec<_>, Vec<_>) = (100..).zip(records).filter(|(offset, _)| wanted(*offset)).unzip();

        let (before, after) = (BatchHeader::parse(&batch).unwrap(), BatchHeader::parse(&kept).unwrap());
        prop_assert!(crc_matches(&kept));
        prop_assert_eq!(after.size_bytes as usize, kept.len());
        prop_assert_eq!((after.base_offset, after.last_offset()), (100, before.last_offset()));
        prop_assert_eq!((after.producer_id, after.last_sequence()), (12, before.last_sequence()));
        prop_assert_eq!(after.compression(), Some(if expected.is_empty() { Compression::None } else { codec }));
        prop_assert_eq!(after.max_timestamp, expected.iter().map(|r| r.timestamp).max().unwrap_or(before.max_timestamp));
        let again = BatchHeader::parse(&retain(&kept, None, |_| true).unwrap()).unwrap();
        prop_assert_eq!(again.has(BatchHeader::DELETE_HORIZON).then_some(again.base_timestamp), horizon);
        prop_assert_eq!(read(&kept), Ok((offsets, expected)));
    }
}

#[test]
fn splitting_ends_quietly_at_a_partial_batch_and_loudly_at_a_bad_one() {
    let batch = build(Compression::None, &[plain("a")]);
    let mut two = batch.repeat(2);
    for size in 0..=two.len() {
        let found: Vec<_> = split_batches(&two[..size]).map(|found| found.unwrap().1).collect();
        assert_eq!(found, vec![&batch[..]; size / batch.len()]);
    }
    two[batch.len() + 16] = 1;
    let errors: Vec<_> = split_batches(&two).map(Result::err).collect();
    assert_eq!(errors, [None, Some(BatchError::Header(HeaderError::Magic(1)))]);
}

#[test]
fn records_of_every_size_cross_the_decoders_pieces() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut records: Vec<_> = (0..300).map(|index| plain(vec![index as u8; rng.usize(..3000)])).collect();
    for size in [65_000, 66_000, 140_000, 700_000] {
        let headers = vec![(vec![1; size / 8], None), (Vec::new(), Some(vec![2; 9]))];
        records.insert(
            rng.usize(..300),
            Owned { key: Some(vec![3; size / 8]), headers, ..plain(vec![4; size]) },
        );
    }
    let rules = Rules { max_message_bytes: u32::MAX, ..Rules::default() };
    for codec in CODECS {
        let mut batch = build(codec, &records);
        assert_eq!(check(&mut batch, &rules).unwrap().record_count, 304);
        assert!(read(&batch).unwrap().1 == records);
        assert!(read(&retain(&batch, None, |_| true).unwrap()).unwrap().1 == records);
    }
}
