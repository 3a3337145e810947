use std::ops::{ControlFlow, Range};
use std::time::Duration;

use bytes::BytesMut;
use millrace_client::{ClientError, Fetcher, FetcherConfig, Start};
use millrace_wire::ErrorCode;
use millrace_wire::batch::{self, BatchBuilder, BatchHeader, Compression};

use crate::mock::{BROKERS, Mock, TOPIC};

const PATIENCE: Duration = Duration::from_secs(120);

fn batch_of(records: usize, compression: Compression) -> BytesMut {
    let mut builder = BatchBuilder::new(compression);
    (0..records).for_each(|_| builder.push(1, None, Some(b"value"), &[]));
    builder.finish(None)
}

fn plain(records: usize) -> BytesMut {
    batch_of(records, Compression::None)
}

fn flagged(mut batch: BytesMut, producer_id: i64, attributes: i16) -> BytesMut {
    BatchHeader { producer_id, attributes, ..BatchHeader::parse(&batch).unwrap() }.write(&mut batch);
    batch::reseal(&mut batch);
    batch
}

fn mock_with(batches: impl IntoIterator<Item = BytesMut>) -> Mock {
    let mock = Mock::start(1);
    for batch in batches {
        mock.state().partitions[0].push(batch);
    }
    mock
}

fn fetcher(mock: &Mock, pairs: &str, start: Start) -> Fetcher {
    let mut fetcher = Fetcher::new(FetcherConfig::from_settings(mock.settings(pairs)).unwrap().0).unwrap();
    fetcher.assign(TOPIC, 0, start);
    fetcher
}

/// The offsets that partition 0 yields until its position is `end`.
fn read_to(fetcher: &mut Fetcher, end: i64) -> Result<Vec<i64>, ClientError> {
    let mut offsets = Vec::new();
    for _ in 0..10_000 {
        if fetcher.position(TOPIC, 0) == Some(end) {
            return Ok(offsets);
        }
        fetcher.poll(PATIENCE / 10_000, |fetched| {
            assert_eq!((fetched.topic, fetched.record.value), (TOPIC, Some(&b"value"[..])));
            offsets.extend((fetched.partition == 0).then_some(fetched.record.offset));
            ControlFlow::Continue(())
        })?;
    }
    panic!("stuck after {offsets:?}: {:?}", fetcher.trouble());
}

fn all(offsets: Range<i64>) -> Vec<i64> {
    offsets.collect()
}

#[test]
fn reads_every_codec_by_name_and_by_id_across_cut_batches() {
    let codecs =
        [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    for max_version in [10, 12, 18] {
        let mock = mock_with(codecs.map(|codec| batch_of(10, codec)));
        mock.state().max_version = max_version;
        let mut fetcher = fetcher(&mock, "max.partition.fetch.bytes=250", Start::Offset(3));
        assert_eq!(read_to(&mut fetcher, 50).unwrap(), all(3..50));
        assert_eq!(fetcher.high_watermark(TOPIC, 0), Some(50));
    }
}

#[test]
fn a_batch_larger_than_the_read_buffer_arrives_whole() {
    let mock = mock_with([plain(100_000), plain(1)]);
    assert_eq!(read_to(&mut fetcher(&mock, "", Start::Earliest), 100_001).unwrap(), all(0..100_001));
}

#[test]
fn passes_gaps_empty_batches_and_control_batches() {
    let thinned = batch::retain(&plain(5), None, |record| record.offset == 1).unwrap();
    let emptied = batch::retain(&plain(5), None, |_| false).unwrap();
    let mock = mock_with([thinned, emptied.clone(), flagged(plain(1), 1, BatchHeader::CONTROL)]);
    mock.state().partitions[0].end_offset = 20;
    mock.state().partitions[0].push(plain(1));
    mock.state().partitions[0].push(emptied);
    let mut fetcher = fetcher(&mock, "max.partition.fetch.bytes=1", Start::Earliest);
    assert_eq!(read_to(&mut fetcher, 26).unwrap(), [1, 20]);
}

#[test]
fn read_committed_leaves_out_aborted_transactions() {
    let data = |producer| flagged(plain(1), producer, BatchHeader::TRANSACTIONAL);
    let marker = |producer| flagged(plain(1), producer, BatchHeader::TRANSACTIONAL | BatchHeader::CONTROL);
    let mock = mock_with([data(1), data(2), data(1), marker(1), data(1), marker(1), marker(2)]);
    mock.state().partitions[0].aborted = vec![(1, 0)];
    for (isolation, expected) in [("read_committed", vec![1, 4]), ("read_uncommitted", vec![0, 1, 2, 4])] {
        let mut fetcher = fetcher(&mock, &format!("isolation.level={isolation}"), Start::Earliest);
        assert_eq!(read_to(&mut fetcher, 7).unwrap(), expected);
    }
}

#[test]
fn a_bad_crc_stops_the_reader_at_its_batch() {
    let mut damaged = plain(1);
    damaged[17] ^= 1;
    let mock = mock_with([plain(2), damaged]);
    let mut checking = fetcher(&mock, "", Start::Earliest);
    let message = read_to(&mut checking, 3).unwrap_err().to_string();
    assert!(message.contains("offset 2") && message.contains("CRC"), "{message}");
    assert_eq!(checking.position(TOPIC, 0), Some(2));
    assert_eq!(read_to(&mut fetcher(&mock, "check.crcs=false", Start::Earliest), 3).unwrap(), all(0..3));
}

#[test]
fn an_offset_out_of_range_resets_as_configured() {
    let mock = mock_with([plain(5), plain(5)]);
    mock.state().partitions[0].start_offset = 7;
    let read =
        |policy| read_to(&mut fetcher(&mock, &format!("auto.offset.reset={policy}"), Start::Offset(2)), 10);
    assert_eq!(read("earliest").unwrap(), all(7..10));
    assert_eq!(read("latest").unwrap(), all(10..10));
    assert_eq!(read("none").unwrap_err().code(), Some(ErrorCode::OffsetOutOfRange));
    let error =
        fetcher(&mock, "auto.offset.reset=none", Start::Reset).resolve_positions(PATIENCE).unwrap_err();
    assert!(error.to_string().contains("auto.offset.reset"));
}

#[test]
fn follows_the_leader() {
    let mock = Mock::start(1);
    let mut fetcher = fetcher(&mock, "", Start::Latest);
    fetcher.resolve_positions(PATIENCE).unwrap();
    for round in 0..7 {
        mock.state().partitions[0].leader = round as i32 % BROKERS;
        mock.state().partitions[0].push(plain(2));
        assert_eq!(read_to(&mut fetcher, 2 * round + 2).unwrap(), all(2 * round..2 * round + 2));
    }
}

#[test]
fn a_break_keeps_the_position_exact_and_a_seek_drops_what_was_fetched() {
    let mock = mock_with([plain(4), plain(4), plain(4)]);
    let mut fetcher = fetcher(&mock, "max.partition.fetch.bytes=1", Start::Earliest);
    for expected in 0..6 {
        let mut offset = None;
        let take_one = |fetched: &millrace_client::Fetched| {
            offset = Some(fetched.record.offset);
            ControlFlow::Break(())
        };
        assert_eq!(fetcher.poll(PATIENCE, take_one).unwrap(), 1);
        assert_eq!((offset, fetcher.position(TOPIC, 0)), (Some(expected), Some(expected + 1)));
    }
    fetcher.seek(TOPIC, 0, Start::Offset(1));
    assert_eq!(read_to(&mut fetcher, 12).unwrap(), all(1..12));
}

#[test]
fn an_unassigned_partition_yields_nothing_more() {
    let mock = Mock::start(4);
    mock.state().partitions[3].push(plain(5));
    let mut fetcher = fetcher(&mock, "", Start::Earliest);
    fetcher.assign(TOPIC, 3, Start::Earliest);
    fetcher.poll(PATIENCE, |_| ControlFlow::Break(())).unwrap();
    fetcher.unassign(TOPIC, 3);
    mock.state().partitions[0].push(plain(1));
    let mut partitions = Vec::new();
    let collect = |fetched: &millrace_client::Fetched| {
        partitions.push(fetched.partition);
        ControlFlow::Continue(())
    };
    fetcher.poll(PATIENCE, collect).unwrap();
    assert_eq!((partitions, fetcher.assignment()), (vec![0], vec![(TOPIC.into(), 0)]));
}

#[test]
fn a_missing_topic_is_named_in_the_timeout() {
    let mock = Mock::start(1);
    let mut fetcher = fetcher(&mock, "", Start::Offset(0));
    fetcher.assign("absent", 0, Start::Earliest);
    while fetcher.trouble().is_none() {
        fetcher.poll(Duration::from_millis(1), |_| ControlFlow::Continue(())).unwrap();
    }
    let message = fetcher.resolve_positions(Duration::ZERO).unwrap_err().to_string();
    assert!(message.contains("\"absent\" does not exist"), "{message}");
}
