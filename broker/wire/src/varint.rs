//! Variable-length integers: seven bits a byte, lowest first; signed ones are zigzag-encoded.

use bytes::BufMut;

pub const MAX_BYTES: usize = 10;

#[inline(always)]
fn get_bits(input: &mut &[u8], max_bytes: usize) -> Option<u64> {
    match **input {
        [low @ ..0x80, ref rest @ ..] => {
            *input = rest;
            Some(low.into())
        }
        [low, high @ ..0x80, ref rest @ ..] => {
            *input = rest;
            Some(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        _ => {
            let (value, size) = get_long_form(input, max_bytes)?;
            *input = &input[size..];
            Some(value)
        }
    }
}

fn get_long_form(input: &[u8], max_bytes: usize) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(max_bytes).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

#[inline(always)]
pub fn get_u32(input: &mut &[u8]) -> Option<u32> {
    get_bits(input, 5)?.try_into().ok()
}

#[inline(always)]
pub fn get_i32(input: &mut &[u8]) -> Option<i32> {
    get_u32(input).map(|bits| (bits >> 1) as i32 ^ -((bits & 1) as i32))
}

#[inline(always)]
pub fn get_i64(input: &mut &[u8]) -> Option<i64> {
    get_bits(input, MAX_BYTES).map(|bits| (bits >> 1) as i64 ^ -((bits & 1) as i64))
}

#[inline]
pub fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[inline]
pub fn put_signed(out: &mut impl BufMut, value: i64) {
    put_unsigned(out, zigzag(value));
}

#[inline]
pub fn signed_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
