//! The LZ4 frame format, around `lz4_flex`'s block decoder.
//!
//! That crate's own frame decoder clears a whole block's buffer for each frame, 4 MiB for Go clients,
//! and accepts frames that Kafka's consumers can't read: unfinished ones, and ones with linked blocks.

use std::hash::Hasher;

use bytes::Buf;
use twox_hash::XxHash32;

const MAGIC: u32 = 0x184d_2204;
const VERSION_MASK: u8 = 0xc0;
const VERSION: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const RESERVED_OR_DICTIONARY: u8 = 0x03;
const STORED_BLOCK: u32 = 1 << 31;
const MAX_RATIO: usize = 255;
const CUT_SHORT: &str = "the frame is cut short";

pub struct Frame {
    flags: u8,
    max_block_bytes: usize,
    declared_bytes: Option<u64>,
    decoded_bytes: u64,
    content_hash: XxHash32,
}

pub struct Block<'a> {
    bytes: &'a [u8],
    stored: bool,
    /// The most that it can decode to.
    pub bound_bytes: usize,
}

fn get_u32(input: &mut &[u8]) -> Result<u32, &'static str> {
    input.try_get_u32_le().map_err(|_| CUT_SHORT)
}

impl Frame {
    pub fn start(input: &mut &[u8]) -> Result<Self, &'static str> {
        if get_u32(input)? != MAGIC {
            return Err("the magic number is wrong");
        }
        let descriptor = *input;
        let [flags, block_code] = input.try_get_u16().map_err(|_| CUT_SHORT)?.to_be_bytes();
        if flags & (VERSION_MASK | RESERVED_OR_DICTIONARY) != VERSION || block_code & 0xcf != 0x40 {
            return Err("the frame's descriptor is not supported");
        }
        if flags & INDEPENDENT_BLOCKS == 0 {
            return Err("the frame's blocks are linked");
        }
        let declared_bytes =
            (flags & CONTENT_SIZE != 0).then(|| input.try_get_u64_le()).transpose().map_err(|_| CUT_SHORT)?;
        let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - input.len()]);
        if input.try_get_u8().ok() != Some((hash >> 8) as u8) {
            return Err("the descriptor's checksum does not match");
        }
        let max_block_bytes = 1 << (8 + 2 * (block_code >> 4));
        Ok(Self {
            flags,
            max_block_bytes,
            declared_bytes,
            decoded_bytes: 0,
            content_hash: XxHash32::with_seed(0),
        })
    }

    /// `None` at the frame's end, which must be the input's too.
    pub fn next_block<'a>(&self, input: &mut &'a [u8]) -> Result<Option<Block<'a>>, &'static str> {
        let mark = get_u32(input)?;
        if mark == 0 {
            return self.end(input).map(|()| None);
        }
        let size = (mark & !STORED_BLOCK) as usize;
        if size > self.max_block_bytes {
            return Err("a block is larger than its frame allows");
        }
        let bytes = input.split_off(..size).ok_or(CUT_SHORT)?;
        if self.flags & BLOCK_CHECKSUMS != 0 && get_u32(input)? != XxHash32::oneshot(0, bytes) {
            return Err("a block's checksum does not match");
        }
        let stored = mark & STORED_BLOCK != 0;
        let bound_bytes = if stored { size } else { self.max_block_bytes.min(size * MAX_RATIO) };
        Ok(Some(Block { bytes, stored, bound_bytes }))
    }

    /// `out` is `block.bound_bytes` long. Returns how much of it was filled.
    pub fn decode(&mut self, block: &Block<'_>, out: &mut [u8]) -> Result<usize, &'static str> {
        let size = if block.stored {
            out.copy_from_slice(block.bytes);
            out.len()
        } else {
            lz4_flex::block::decompress_into(block.bytes, out).map_err(|_| "a block is malformed")?
        };
        self.decoded_bytes += size as u64;
        if self.flags & CONTENT_CHECKSUM != 0 {
            self.content_hash.write(&out[..size]);
        }
        Ok(size)
    }

    fn end(&self, input: &mut &[u8]) -> Result<(), &'static str> {
        if self.flags & CONTENT_CHECKSUM != 0 && get_u32(input)? != self.content_hash.finish_32() {
            return Err("the content's checksum does not match");
        }
        if self.declared_bytes.is_some_and(|declared| declared != self.decoded_bytes) {
            return Err("the content's size is not the declared one");
        }
        if input.is_empty() { Ok(()) } else { Err("bytes follow the frame") }
    }
}
