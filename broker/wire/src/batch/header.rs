//! The fixed part of a batch.

use bytes::{Buf, BufMut};

pub const HEADER_BYTES: usize = 61;
/// The base offset and the length field, which the length does not count.
pub const LOG_OVERHEAD_BYTES: usize = 12;
pub const NO_PRODUCER_ID: i64 = -1;
pub const NO_TIMESTAMP: i64 = -1;

const MAGIC: u8 = 2;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const CRC_COVERS_FROM: usize = 21;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("the batch ends inside its header")]
    Truncated,
    #[error("the batch has format version {0}, and only version 2 is supported")]
    Magic(u8),
    #[error("the batch has the impossible length {0}")]
    Length(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: i64,
    /// The whole batch, this header included.
    pub size_bytes: u32,
    pub leader_epoch: i32,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    /// With `DELETE_HORIZON` set, this is also the time after which tombstones may go.
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    pub const CODEC_MASK: i16 = 0x07;
    pub const LOG_APPEND_TIME: i16 = 0x08;
    pub const TRANSACTIONAL: i16 = 0x10;
    pub const CONTROL: i16 = 0x20;
    pub const DELETE_HORIZON: i16 = 0x40;

    /// Reads the header at the start of `bytes`, which need not hold the whole batch.
    pub fn parse(mut bytes: &[u8]) -> Result<Self, HeaderError> {
        match bytes.get(MAGIC_AT) {
            Some(&MAGIC) if bytes.len() >= HEADER_BYTES => {}
            Some(&MAGIC) | None => return Err(HeaderError::Truncated),
            Some(&magic) => return Err(HeaderError::Magic(magic)),
        }
        let base_offset = bytes.get_i64();
        let length = bytes.get_i32();
        let size_bytes = match length.checked_add(LOG_OVERHEAD_BYTES as i32) {
            Some(size) if size >= HEADER_BYTES as i32 => size as u32,
            _ => return Err(HeaderError::Length(length)),
        };
        let leader_epoch = bytes.get_i32();
        bytes.advance(1);
        Ok(Self {
            base_offset,
            size_bytes,
            leader_epoch,
            crc: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: bytes.get_i64(),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
        })
    }

    /// Overwrites the first `HEADER_BYTES` of `out`.
    pub fn write(&self, mut out: &mut [u8]) {
        out.put_i64(self.base_offset);
        out.put_u32(self.size_bytes - LOG_OVERHEAD_BYTES as u32);
        out.put_i32(self.leader_epoch);
        out.put_u8(MAGIC);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
    }

    pub fn last_offset(&self) -> i64 {
        self.base_offset.saturating_add(self.last_offset_delta.into())
    }

    pub fn next_offset(&self) -> i64 {
        self.last_offset().saturating_add(1)
    }

    /// Sequences wrap at 2^31.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 {
            return -1;
        }
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    /// `None` for a codec that Kafka has not defined.
    pub fn compression(&self) -> Option<Compression> {
        Some(match self.attributes & Self::CODEC_MASK {
            0 => Compression::None,
            1 => Compression::Gzip,
            2 => Compression::Snappy,
            3 => Compression::Lz4,
            4 => Compression::Zstd,
            _ => return None,
        })
    }

    pub fn has(&self, flag: i16) -> bool {
        self.attributes & flag != 0
    }
}

pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// `batch` is one whole batch.
pub fn crc_matches(batch: &[u8]) -> bool {
    batch.len() >= HEADER_BYTES
        && batch[CRC_AT..CRC_COVERS_FROM] == crc32c(&batch[CRC_COVERS_FROM..]).to_be_bytes()
}

/// Recomputes the CRC of one whole batch, and returns it.
pub fn reseal(batch: &mut [u8]) -> u32 {
    let crc = crc32c(&batch[CRC_COVERS_FROM..]);
    batch[CRC_AT..CRC_COVERS_FROM].copy_from_slice(&crc.to_be_bytes());
    crc
}

/// Both fields lie outside the CRC.
pub fn assign_offset(batch: &mut [u8], base_offset: i64, leader_epoch: i32) {
    batch[..8].copy_from_slice(&base_offset.to_be_bytes());
    batch[LOG_OVERHEAD_BYTES..MAGIC_AT].copy_from_slice(&leader_epoch.to_be_bytes());
}
