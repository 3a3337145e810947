//! Decodes with `kafka-protocol` in bounded memory, knowing no message's schema.
//!
//! That crate reserves memory for as many elements as an array's length claims, and its structs are
//! far larger than their bytes. It reads everything through `Buf`, so `Guard` stands in between:
//!
//! - It counts the fields read and runs dry at a limit, which bounds what is decoded.
//! - It never lets through a number that would be impossible as an array's length. In flexible
//!   versions every length is a varint and no value is: an oversized one is replaced by "empty", and
//!   unless the very next call asks for bytes, whose true length is then used, decoding fails.
//! - In older versions an `i32` may be a length or a value. An oversized one is lowered to a length
//!   that no array can complete, so a decode that succeeds proves that it was a value. A second
//!   decode, unguarded, then yields the true values.

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::{WireError, varint};

/// The most fields in a request other than Produce and Fetch: enough to commit 100,000 partitions.
pub const MAX_REQUEST_FIELDS: usize = 600_000;
/// Numbers up to this always pass, as a tag may be larger than its message.
const HARMLESS_LENGTH: usize = 1 << 14;

pub fn decode<M: Decodable>(
    mut body: Bytes,
    version: i16,
    flexible: bool,
    max_fields: usize,
) -> Result<M, WireError> {
    let mut guard =
        Guard { rest: body.clone(), flexible, fields_left: max_fields, withheld: None, lowered_any: false };
    let decoded = M::decode(&mut guard, version);
    match decoded {
        _ if guard.awaits_bytes() => Err(WireError::new("a length is larger than the message allows")),
        Err(_) if guard.fields_left == 0 => {
            Err(WireError::new(format_args!("the message has over {max_fields} fields")))
        }
        Err(error) => Err(WireError::new(error)),
        Ok(probe) if guard.lowered_any => {
            drop(probe);
            M::decode(&mut body, version).map_err(WireError::new)
        }
        Ok(message) => Ok(message),
    }
}

struct Guard {
    rest: Bytes,
    flexible: bool,
    fields_left: usize,
    /// By how much the number that was read last was lowered.
    withheld: Option<usize>,
    lowered_any: bool,
}

impl Guard {
    /// Each element takes a byte and a field at least, so an array this long must fail.
    fn ceiling(&self) -> usize {
        (self.rest.len().min(self.fields_left) + 1).max(HARMLESS_LENGTH)
    }

    fn awaits_bytes(&self) -> bool {
        self.flexible && self.withheld.is_some()
    }

    fn require(&self, requested: usize) -> Result<(), TryGetError> {
        let available = self.remaining();
        if available < requested { Err(TryGetError { requested, available }) } else { Ok(()) }
    }
}

impl Buf for Guard {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        if self.fields_left == 0 || self.awaits_bytes() { &[] } else { &self.rest }
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.withheld = None;
        self.rest.advance(count);
    }

    /// Reads a boolean or one byte of a varint. Taking each for a varint's start errs on the safe side.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.require(1)?;
        let byte = self.rest[0];
        if self.flexible && byte >= 0x80 {
            let mut after = &self.rest[..];
            let number = varint::get_u32(&mut after).unwrap_or(u32::MAX) as usize;
            if number > self.ceiling() {
                self.advance(self.rest.len() - after.len());
                self.withheld = Some(number - 1);
                return Ok(1);
            }
        }
        self.advance(1);
        Ok(byte)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.require(4)?;
        let number = (&self.rest[..]).get_i32();
        self.advance(4);
        let ceiling = self.ceiling();
        if self.flexible || number < 0 || number as usize <= ceiling {
            return Ok(number);
        }
        self.withheld = Some(number as usize - ceiling);
        self.lowered_any = true;
        Ok(ceiling as i32)
    }
}

impl ByteBuf for Guard {
    fn peek_bytes(&mut self, range: std::ops::Range<usize>) -> Bytes {
        self.rest.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.rest.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        let size = size + self.withheld.take().unwrap_or(0);
        self.rest.try_get_bytes(size)
    }
}
