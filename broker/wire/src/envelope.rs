//! The wrapper around each record in Millrace's own files, and in its controllers' messages (types from 300).
//!
//! | bytes | field, big-endian                                   |
//! |-------|-----------------------------------------------------|
//! | 4     | magic, `MLRC`                                       |
//! | 2     | type: 1-99 log, 100-199 metadata, 200-299 server    |
//! | 2     | the type's version                                  |
//! | 4     | the payload's length                                |
//! | 4     | CRC-32C of the 12 bytes above, then of the payload  |

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};

pub const HEADER_BYTES: usize = 16;
pub const MAGIC: [u8; 4] = *b"MLRC";
const CRC_AT: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub kind: u16,
    pub version: u16,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnvelopeError {
    #[error("the record is cut short")]
    Truncated,
    #[error("the record does not start with Millrace's magic number")]
    Magic,
    #[error("the record's checksum does not match")]
    Crc,
}

/// Appends one envelope to `out`.
pub fn seal(kind: u16, version: u16, payload: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.reserve(HEADER_BYTES + payload.len());
    out.put_slice(&MAGIC);
    out.put_u16(kind);
    out.put_u16(version);
    out.put_u32(payload.len().try_into().expect("a payload is under 4 GiB"));
    let crc = checksum(&out[start..], payload);
    out.put_u32(crc);
    out.put_slice(payload);
}

/// Reads the first envelope of `bytes`, and returns it with what follows it.
pub fn open(bytes: &[u8]) -> Result<(Envelope<'_>, &[u8]), EnvelopeError> {
    if bytes.iter().zip(MAGIC).any(|(&found, expected)| found != expected) {
        return Err(EnvelopeError::Magic);
    }
    let (header, rest) = bytes.split_at_checked(HEADER_BYTES).ok_or(EnvelopeError::Truncated)?;
    let mut fields = &header[MAGIC.len()..];
    let (kind, version, length, crc) =
        (fields.get_u16(), fields.get_u16(), fields.get_u32(), fields.get_u32());
    let (payload, rest) = rest.split_at_checked(length as usize).ok_or(EnvelopeError::Truncated)?;
    if crc != checksum(&header[..CRC_AT], payload) {
        return Err(EnvelopeError::Crc);
    }
    Ok((Envelope { kind, version, payload }, rest))
}

fn checksum(header: &[u8], payload: &[u8]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(header);
    digest.update(payload);
    digest.finalize() as u32
}
