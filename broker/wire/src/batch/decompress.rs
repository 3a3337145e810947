//! A batch's payload as a stream of plain bytes, decompressed a piece at a time.
//!
//! Each thread keeps its last buffer and zstd context for the next batch.

use std::cell::Cell;
use std::fmt::Display;
use std::io::Read;

use bytes::Buf;
use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer, ResetDirective, get_error_name};

use super::{BatchError, BatchHeader, Compression, lz4};
use crate::varint;

/// The most that a produced batch may decompress to, and so the largest compressed record that is read.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;
pub const XERIAL_HEADER: [u8; 16] = *b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
/// Snappy's densest element copies 64 bytes for 3.
const MAX_SNAPPY_RATIO: usize = 22;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const ZSTD_WINDOW_LOG: u8 = 24;
const PIECE_BYTES: usize = 128 << 10;
const MAX_KEPT_BYTES: usize = 5 << 20;

thread_local! {
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static SPARE_ZSTD: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

pub struct Stream<'a> {
    /// For an uncompressed batch, the bytes not yet consumed; otherwise, those not yet decompressed.
    input: &'a [u8],
    codec: Option<Codec<'a>>,
    window: Window,
    ended: bool,
}

enum Codec<'a> {
    Gzip(Box<MultiGzDecoder<&'a [u8]>>),
    Snappy { xerial: bool },
    Lz4(lz4::Frame),
    Zstd(Zstd),
}

/// Decompressed bytes that were not consumed yet: `buffer[start..end]`.
#[derive(Default)]
struct Window {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    total_bytes: usize,
}

fn damaged<E: Display>(codec: Compression) -> impl Fn(E) -> BatchError {
    move |cause| BatchError::Codec(codec, cause.to_string())
}

impl<'a> Stream<'a> {
    pub fn new(header: &BatchHeader, mut input: &'a [u8]) -> Result<Self, BatchError> {
        let compression = header
            .compression()
            .ok_or(BatchError::UnknownCodec(header.attributes & BatchHeader::CODEC_MASK))?;
        let codec = match compression {
            _ if input.is_empty() => None,
            Compression::None => None,
            Compression::Gzip => Some(Codec::Gzip(Box::new(MultiGzDecoder::new(input)))),
            Compression::Snappy => {
                let xerial = input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]);
                if xerial {
                    input = input.get(XERIAL_HEADER.len()..).ok_or(BatchError::Truncated)?;
                }
                Some(Codec::Snappy { xerial })
            }
            Compression::Lz4 => {
                Some(Codec::Lz4(lz4::Frame::start(&mut input).map_err(damaged(compression))?))
            }
            Compression::Zstd => Some(Codec::Zstd(Zstd::new().map_err(damaged(compression))?)),
        };
        let buffer = if codec.is_some() { SPARE_BUFFER.take() } else { Vec::new() };
        Ok(Self { input, ended: codec.is_none(), codec, window: Window { buffer, ..Window::default() } })
    }

    pub fn decompressed_bytes(&self) -> usize {
        self.window.total_bytes
    }

    #[inline]
    pub fn available(&self) -> &[u8] {
        if self.codec.is_none() {
            self.input
        } else {
            &self.window.buffer[self.window.start..self.window.end]
        }
    }

    #[inline]
    pub fn consume(&mut self, size: usize) {
        if self.codec.is_none() { self.input.advance(size) } else { self.window.start += size }
    }

    /// At least `wanted` bytes, unless the stream ends before.
    #[inline]
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8], BatchError> {
        while !self.ended && self.window.end - self.window.start < wanted {
            self.decompress_piece()?;
        }
        Ok(self.available())
    }

    #[inline]
    pub fn take(&mut self, size: usize) -> Result<&[u8], BatchError> {
        if self.peek(size)?.len() < size {
            return Err(BatchError::MalformedRecord);
        }
        if self.codec.is_none() {
            return self.input.split_off(..size).ok_or(BatchError::MalformedRecord);
        }
        self.window.start += size;
        Ok(&self.window.buffer[self.window.start - size..self.window.start])
    }

    /// Passes over at most `size` bytes, and at most one piece. Returns how many.
    pub fn skip(&mut self, size: usize) -> Result<usize, BatchError> {
        let size = self.peek(1)?.len().min(size);
        self.consume(size);
        if size == 0 { Err(BatchError::MalformedRecord) } else { Ok(size) }
    }

    #[inline]
    pub fn varint<T>(&mut self, get: impl FnOnce(&mut &[u8]) -> Option<T>) -> Result<T, BatchError> {
        let before = self.peek(varint::MAX_BYTES)?;
        let mut after = before;
        let value = get(&mut after).ok_or(BatchError::MalformedRecord)?;
        let size = before.len() - after.len();
        self.consume(size);
        Ok(value)
    }

    /// `None` stands for null.
    #[inline]
    pub fn length(&mut self) -> Result<Option<usize>, BatchError> {
        match self.varint(varint::get_i32)? {
            -1 => Ok(None),
            length => length.try_into().map(Some).map_err(|_| BatchError::MalformedRecord),
        }
    }

    /// How many decompressed bytes were consumed, plus a constant.
    pub fn position(&self) -> usize {
        self.window.total_bytes.wrapping_sub(self.available().len())
    }

    fn decompress_piece(&mut self) -> Result<(), BatchError> {
        let (input, window) = (&mut self.input, &mut self.window);
        let produced = match &mut self.codec {
            None => None,
            Some(Codec::Gzip(decoder)) => {
                let size = decoder.read(window.room(PIECE_BYTES)?).map_err(damaged(Compression::Gzip))?;
                (size > 0).then_some(size)
            }
            Some(Codec::Snappy { xerial }) => snappy_block(input, *xerial, window)?,
            Some(Codec::Lz4(frame)) => match frame.next_block(input).map_err(damaged(Compression::Lz4))? {
                Some(block) => Some(
                    frame
                        .decode(&block, window.room(block.bound_bytes)?)
                        .map_err(damaged(Compression::Lz4))?,
                ),
                None => None,
            },
            Some(Codec::Zstd(zstd)) => {
                zstd.decode(input, window.room(PIECE_BYTES)?).map_err(damaged(Compression::Zstd))?
            }
        };
        self.ended = produced.is_none();
        window.end += produced.unwrap_or(0);
        window.total_bytes += produced.unwrap_or(0);
        Ok(())
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let Some(codec) = self.codec.take() else { return };
        if self.window.buffer.capacity() <= MAX_KEPT_BYTES {
            SPARE_BUFFER.set(std::mem::take(&mut self.window.buffer));
        }
        if let Codec::Zstd(zstd) = codec
            && zstd.context.sizeof() <= MAX_KEPT_BYTES
        {
            SPARE_ZSTD.set(Some(zstd.context));
        }
    }
}

impl Window {
    /// Exactly `size` bytes to decompress into.
    fn room(&mut self, size: usize) -> Result<&mut [u8], BatchError> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let needed = self.end + size;
        if let Some(missing @ 1..) = needed.checked_sub(self.buffer.len()) {
            self.buffer.try_reserve(missing).map_err(|_| BatchError::TooLarge(self.buffer.len()))?;
            self.buffer.resize(needed, 0);
        }
        Ok(&mut self.buffer[self.end..needed])
    }
}

fn snappy_block(input: &mut &[u8], xerial: bool, window: &mut Window) -> Result<Option<usize>, BatchError> {
    let malformed = damaged::<&str>(Compression::Snappy);
    // Kafka's snappy library reads streams that follow one another.
    while xerial
        && input.len() >= XERIAL_HEADER.len()
        && input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES])
    {
        input.advance(XERIAL_HEADER.len());
    }
    if input.is_empty() {
        return Ok(None);
    }
    let block_bytes =
        if xerial { input.try_get_u32().map_or(usize::MAX, |size| size as usize) } else { input.len() };
    let block = input.split_off(..block_bytes).ok_or_else(|| malformed("a block is cut short"))?;
    let size = snap::raw::decompress_len(block).map_err(damaged(Compression::Snappy))?;
    if size > block.len() * MAX_SNAPPY_RATIO {
        return Err(malformed("a block claims more bytes than it can hold"));
    }
    if size > MAX_DECOMPRESSED_BYTES {
        return Err(BatchError::TooLarge(MAX_DECOMPRESSED_BYTES));
    }
    snap::raw::Decoder::new()
        .decompress(block, window.room(size)?)
        .map(Some)
        .map_err(damaged(Compression::Snappy))
}

struct Zstd {
    context: DCtx<'static>,
    between_frames: bool,
}

impl Zstd {
    fn new() -> Result<Self, &'static str> {
        let mut context = SPARE_ZSTD.take().or_else(DCtx::try_create).ok_or("no memory for a decoder")?;
        context.reset(ResetDirective::SessionOnly).map_err(get_error_name)?;
        context.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG.into())).map_err(get_error_name)?;
        Ok(Self { context, between_frames: true })
    }

    /// `None` at the end of the input.
    fn decode(&mut self, input: &mut &[u8], out: &mut [u8]) -> Result<Option<usize>, &'static str> {
        let mut out = OutBuffer::around(out);
        if self.between_frames {
            if input.is_empty() {
                return Ok(None);
            }
            if let Some(start) = narrowed_frame_start(input) {
                self.context
                    .decompress_stream(&mut out, &mut InBuffer::around(&start))
                    .map_err(get_error_name)?;
                input.advance(start.len());
            }
        }
        let mut source = InBuffer::around(input);
        let hint = self.context.decompress_stream(&mut out, &mut source).map_err(get_error_name)?;
        let consumed = source.pos();
        self.between_frames = hint == 0;
        if !self.between_frames && consumed == 0 && out.pos() == 0 {
            return Err("the frame is cut short");
        }
        input.advance(consumed);
        Ok(Some(out.pos()))
    }
}

/// The highest levels declare a window of up to 128 MiB however small the batch is. Declaring our
/// own in its place reads all such frames but those that really refer back further.
fn narrowed_frame_start(input: &[u8]) -> Option<[u8; 6]> {
    const SINGLE_SEGMENT: u8 = 0x20;
    const fn window_descriptor(log: u8) -> u8 {
        (log - 10) << 3
    }
    // Consumers refuse what lies beyond this, by default.
    const WIDEST: u8 = window_descriptor(27);
    const OURS: u8 = window_descriptor(ZSTD_WINDOW_LOG);
    let mut start: [u8; 6] = *input.first_chunk()?;
    let [.., flags, window] = start;
    start[5] = OURS;
    (start.starts_with(&ZSTD_MAGIC) && flags & SINGLE_SEGMENT == 0 && (OURS + 1..=WIDEST).contains(&window))
        .then_some(start)
}
