//! Payloads as other clients frame them, damaged ones, and bombs.

use std::cell::Cell;
use std::io::{Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::CParameter;

use super::*;
use crate::batch::MAX_DECOMPRESSED_BYTES;
use crate::varint;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::GzBuilder::new().filename("name").write(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn raw_snappy(bytes: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(bytes).unwrap()
}

fn xerial(bytes: &[u8]) -> Vec<u8> {
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in bytes.chunks(32 << 10).map(raw_snappy) {
        framed.extend((block.len() as u32).to_be_bytes());
        framed.extend(block);
    }
    framed
}

fn lz4(info: FrameInfo, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd_stream(window_log: u32, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.set_parameter(CParameter::WindowLog(window_log)).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn framings(payload: &[u8]) -> Vec<(Compression, Vec<u8>)> {
    let (front, back) = payload.split_at(payload.len() / 2);
    let checked = FrameInfo::new()
        .block_size(BlockSize::Max4MB)
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(payload.len() as u64));
    vec![
        (Compression::Gzip, gzip(payload)),
        (Compression::Gzip, [gzip(front), gzip(&[]), gzip(back)].concat()),
        (Compression::Snappy, raw_snappy(payload)),
        (Compression::Snappy, xerial(payload)),
        (Compression::Snappy, [xerial(front), xerial(back)].concat()),
        (Compression::Lz4, lz4(FrameInfo::new().block_size(BlockSize::Max64KB), payload)),
        (Compression::Lz4, lz4(checked, payload)),
        (Compression::Zstd, zstd::bulk::compress(payload, 3).unwrap()),
        (Compression::Zstd, [zstd_stream(20, front), zstd_stream(20, &[]), zstd_stream(27, back)].concat()),
    ]
}

#[test]
fn every_clients_framing_is_read() {
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..150_000).map(|_| rng.u8(..)).collect();
    for records in [vec![plain("a")], vec![plain(vec![0; 900_000]), plain(noise), plain("z")]] {
        let batch = build(Compression::None, &records);
        for (index, (codec, payload)) in framings(&batch[HEADER_BYTES..]).into_iter().enumerate() {
            let framed = with_payload(&batch, codec, &payload);
            assert!(read(&framed).unwrap().1 == records, "framing {index}");
            assert_eq!(refusal(framed), None, "framing {index}");
        }
    }
}

#[test]
fn a_payload_that_is_cut_or_padded_is_refused() {
    let batch = build(Compression::None, &[plain("first value"), plain("second value")]);
    for (index, (codec, payload)) in framings(&batch[HEADER_BYTES..]).into_iter().enumerate() {
        let padded = [&payload[..], b"padding"].concat();
        for size in (0..=padded.len()).filter(|&size| size != payload.len()) {
            let refused = refusal(with_payload(&batch, codec, &padded[..size]));
            assert_eq!(refused, Some(ErrorCode::InvalidRecord), "framing {index}, {size} bytes");
        }
    }
}

#[test]
fn linked_lz4_blocks_are_refused_because_java_consumers_cannot_read_them() {
    let batch = build(Compression::None, &[plain("a")]);
    let linked = lz4(FrameInfo::new().block_mode(BlockMode::Linked), &batch[HEADER_BYTES..]);
    assert_eq!(refusal(with_payload(&batch, Compression::Lz4, &linked)), Some(ErrorCode::InvalidRecord));
}

#[test]
fn each_codecs_library_reads_what_is_built() {
    let records = [plain(vec![7; 100_000]), plain("a")];
    let expected = build(Compression::None, &records).split_off(HEADER_BYTES);
    let payload = |codec| build(codec, &records).split_off(HEADER_BYTES).to_vec();
    let drain = |reader: &mut dyn Read| {
        let mut all = Vec::new();
        reader.read_to_end(&mut all).unwrap();
        all
    };
    assert!(drain(&mut flate2::read::GzDecoder::new(&payload(Compression::Gzip)[..])) == expected);
    assert!(drain(&mut lz4_flex::frame::FrameDecoder::new(&payload(Compression::Lz4)[..])) == expected);
    assert!(payload(Compression::Snappy) == xerial(&expected));
    let frame = payload(Compression::Zstd);
    assert!(zstd::decode_all(&frame[..]).unwrap() == expected);
    assert_eq!(zstd::zstd_safe::get_frame_content_size(&frame).unwrap(), Some(expected.len() as u64));
}

/// A valid batch of one record, whose value is this many MiB of zeros.
fn zeros(mebibytes: usize) -> BytesMut {
    let mut fields = vec![0, 0, 0, 1];
    varint::put_signed(&mut fields, (mebibytes << 20) as i64);
    let mut start = Vec::new();
    varint::put_signed(&mut start, (fields.len() + (mebibytes << 20) + 1) as i64);
    start.extend(fields);
    let frame = |bytes: &[u8]| zstd::bulk::compress(bytes, 1).unwrap();
    let payload = [frame(&start), frame(&vec![0; 1 << 20]).repeat(mebibytes), frame(&[0])].concat();
    with_payload(&build(Compression::None, &[plain("")]), Compression::Zstd, &payload)
}

#[test]
fn a_bomb_is_given_up_at_the_limit_and_pauses_on_the_way() {
    assert_eq!(refusal(zeros(20)), None);
    let (mut bomb, rules, pauses) = (zeros(900), Rules::default(), Cell::new(0));
    let validation = validate(&mut bomb, 13, &rules, NOW_MS, async || pauses.set(pauses.get() + 1));
    let outcome = pin!(validation).poll(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(outcome, Poll::Ready(Err(Rejection { code: ErrorCode::MessageTooLarge, .. }))));
    let most = MAX_DECOMPRESSED_BYTES / (256 << 10);
    assert!((most / 2..=most + 1).contains(&pauses.get()), "{pauses:?}");
    assert_eq!(read(&zeros(900)), Err(crate::batch::BatchError::TooLarge(MAX_DECOMPRESSED_BYTES)));
}

#[test]
fn a_bomb_is_not_inflated_for_a_topic_that_stores_plain_batches() {
    let rules = Rules { target_compression: Some(Compression::None), ..Rules::default() };
    for mebibytes in [2, 20] {
        assert_eq!(check(&mut zeros(mebibytes), &rules).unwrap_err().code, ErrorCode::MessageTooLarge);
    }
}

#[test]
fn a_snappy_block_cannot_claim_memory_that_it_could_not_fill() {
    let mut claim = Vec::new();
    varint::put_unsigned(&mut claim, 100 << 20);
    let mut batch = with_payload(&build(Compression::None, &[plain("")]), Compression::Snappy, &claim);
    assert!(check(&mut batch, &Rules::default()).unwrap_err().message.unwrap().contains("claims more"));
}

#[test]
fn few_large_batches_are_in_progress_at_once_and_small_ones_pass_them() {
    let (suspended, most_suspended) = (Cell::new(0), Cell::new(0));
    let pause = async |holds_a_decoder: bool| {
        if !holds_a_decoder {
            return;
        }
        suspended.set(suspended.get() + 1);
        most_suspended.set(most_suspended.get().max(suspended.get()));
        let mut first_poll = true;
        std::future::poll_fn(
            |_| if std::mem::take(&mut first_poll) { Poll::Pending } else { Poll::Ready(()) },
        )
        .await;
        suspended.set(suspended.get() - 1);
    };
    let job = async || {
        let started = Cell::new(false);
        let pause = async || pause(started.replace(true)).await;
        validate(&mut zeros(1), 13, &Rules::default(), NOW_MS, pause).await.unwrap()
    };
    let mut jobs: Vec<_> = (0..10).map(|_| Box::pin(job())).collect();
    while !jobs.is_empty() {
        jobs.retain_mut(|job| job.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!(refusal(build(Compression::Zstd, &[plain("small")])), None);
    }
    assert_eq!(most_suspended.get(), 4);
}
