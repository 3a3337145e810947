//! Compresses records in the framing that every Kafka client reads.

use std::cell::Cell;
use std::io::Write;

use bytes::{Bytes, BytesMut};
use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective;
use zstd::zstd_safe::{CCtx, CParameter, InBuffer, OutBuffer, ResetDirective, compress_bound};

use super::decompress::XERIAL_HEADER;
use super::{Compression, HEADER_BYTES};

const SNAPPY_BLOCK_BYTES: usize = 32 << 10;
const MAX_KEPT_BYTES: usize = 5 << 20;
/// From this level up, a stream of unknown length would get a window over 8 MiB and vast tables.
const FIRST_ZSTD_ULTRA_LEVEL: i32 = 20;
const INFALLIBLE: &str = "compressing into memory succeeds";

thread_local! {
    static SPARE_ZSTD: Cell<Option<CCtx<'static>>> = const { Cell::new(None) };
    static SPARE_SNAPPY: Cell<Option<Box<snap::raw::Encoder>>> = const { Cell::new(None) };
}

/// Kafka's `compression.gzip.level` (-1 is the default) and `compression.zstd.level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Levels {
    pub gzip: i32,
    pub zstd: i32,
}

impl Default for Levels {
    fn default() -> Self {
        Self { gzip: -1, zstd: 3 }
    }
}

/// Its output starts with room for a batch's header.
pub enum Compressor {
    None(Vec<u8>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Snappy(Vec<u8>),
    Lz4(Box<FrameEncoder<Vec<u8>>>),
    Zstd { context: CCtx<'static>, level: i32, out: Vec<u8> },
}

impl Compressor {
    pub fn new(compression: Compression, levels: Levels) -> Self {
        let mut out = vec![0; HEADER_BYTES];
        match compression {
            Compression::None => Self::None(out),
            Compression::Gzip => {
                let level = u32::try_from(levels.gzip).map(|level| flate2::Compression::new(level.min(9)));
                Self::Gzip(Box::new(GzEncoder::new(out, level.unwrap_or_default())))
            }
            Compression::Snappy => {
                out.extend_from_slice(&XERIAL_HEADER);
                Self::Snappy(out)
            }
            Compression::Lz4 => {
                let info = FrameInfo::new().block_size(BlockSize::Max64KB);
                Self::Lz4(Box::new(FrameEncoder::with_frame_info(info, out)))
            }
            Compression::Zstd => {
                let mut context = SPARE_ZSTD.take().unwrap_or_default();
                context.reset(ResetDirective::SessionOnly).expect(INFALLIBLE);
                context.set_parameter(CParameter::CompressionLevel(levels.zstd)).expect(INFALLIBLE);
                Self::Zstd { context, level: levels.zstd, out }
            }
        }
    }

    /// What has come out so far, which lags what went in.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::None(out) | Self::Snappy(out) | Self::Zstd { out, .. } => out.len(),
            Self::Gzip(encoder) => encoder.get_ref().len(),
            Self::Lz4(encoder) => encoder.get_ref().len(),
        }
    }

    pub fn write(&mut self, plain: &[u8]) {
        match self {
            Self::None(out) => out.extend_from_slice(plain),
            Self::Gzip(encoder) => encoder.write_all(plain).expect(INFALLIBLE),
            Self::Snappy(out) => write_snappy(plain, out),
            Self::Lz4(encoder) => encoder.write_all(plain).expect(INFALLIBLE),
            Self::Zstd { context, level, out } => {
                if *level >= FIRST_ZSTD_ULTRA_LEVEL {
                    *level = FIRST_ZSTD_ULTRA_LEVEL - 1;
                    context.set_parameter(CParameter::CompressionLevel(*level)).expect(INFALLIBLE);
                }
                write_zstd(context, plain, out, ZSTD_EndDirective::ZSTD_e_continue);
            }
        }
    }

    /// Given all of its input here, zstd sizes its tables to fit, and records the size in the frame.
    pub fn finish(mut self, last: &[u8]) -> BytesMut {
        if !matches!(self, Self::Zstd { .. }) {
            self.write(last);
        }
        let out = match self {
            Self::None(out) | Self::Snappy(out) => out,
            Self::Gzip(encoder) => encoder.finish().expect(INFALLIBLE),
            Self::Lz4(encoder) => encoder.finish().expect(INFALLIBLE),
            Self::Zstd { mut context, mut out, .. } => {
                write_zstd(&mut context, last, &mut out, ZSTD_EndDirective::ZSTD_e_end);
                if context.sizeof() <= MAX_KEPT_BYTES {
                    SPARE_ZSTD.set(Some(context));
                }
                out
            }
        };
        Bytes::from(out).into()
    }
}

fn write_snappy(plain: &[u8], out: &mut Vec<u8>) {
    let mut encoder = SPARE_SNAPPY.take().unwrap_or_else(|| Box::new(snap::raw::Encoder::new()));
    for block in plain.chunks(SNAPPY_BLOCK_BYTES) {
        let start = out.len() + 4;
        out.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let size = encoder.compress(block, &mut out[start..]).expect(INFALLIBLE);
        out[start - 4..start].copy_from_slice(&(size as u32).to_be_bytes());
        out.truncate(start + size);
    }
    SPARE_SNAPPY.set(Some(encoder));
}

fn write_zstd(context: &mut CCtx<'static>, plain: &[u8], out: &mut Vec<u8>, directive: ZSTD_EndDirective) {
    let mut source = InBuffer::around(plain);
    loop {
        out.reserve(compress_bound(plain.len() - source.pos()));
        let start = out.len();
        let unflushed = context
            .compress_stream2(&mut OutBuffer::around_pos(out, start), &mut source, directive)
            .expect(INFALLIBLE);
        if source.pos() == plain.len() && unflushed == 0 {
            return;
        }
    }
}
