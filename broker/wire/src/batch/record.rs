//! One record inside a batch: a length, then attributes, timestamp and offset deltas, key, value and
//! headers.

use bytes::{BufMut, BytesMut};

use crate::varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers as keys and values, in order. Keys may repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        Some((get_field(&mut self.bytes)??, get_field(&mut self.bytes)?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl Headers<'_> {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

/// The outer `None` means malformed, the inner one null.
#[inline(always)]
fn get_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::get_i32(input)? {
        -1 => Some(None),
        size => input.split_off(..usize::try_from(size).ok()?).map(Some),
    }
}

/// Takes one record's bytes off `input`, if all of them are there.
#[inline(always)]
pub(super) fn split_body<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = *input;
    let body = get_field(&mut rest)??;
    *input = rest;
    Some(body)
}

/// Parses what follows a record's length. The offset and timestamp are still relative to the batch's.
#[inline(always)]
pub(super) fn parse(body: &[u8]) -> Option<Record<'_>> {
    let mut input = body.get(1..)?;
    let timestamp = varint::get_i64(&mut input)?;
    let offset = varint::get_i32(&mut input)?.into();
    let key = get_field(&mut input)?;
    let value = get_field(&mut input)?;
    let headers = Headers { count: varint::get_i32(&mut input)?.try_into().ok()?, bytes: input };
    for _ in 0..headers.count {
        get_field(&mut input)??;
        get_field(&mut input)?;
    }
    input.is_empty().then_some(Record { offset, timestamp, key, value, headers })
}

/// A record about to be written.
pub(super) struct Draft<'a, H> {
    pub offset_delta: i64,
    pub timestamp_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: H,
}

impl<'h, H: ExactSizeIterator<Item = (&'h [u8], Option<&'h [u8]>)> + Clone> Draft<'_, H> {
    #[inline]
    fn body_bytes(&self) -> usize {
        let headers = self.headers.clone().map(|(key, value)| field_size(Some(key)) + field_size(value));
        1 + varint::signed_size(self.timestamp_delta)
            + varint::signed_size(self.offset_delta)
            + field_size(self.key)
            + field_size(self.value)
            + varint::signed_size(self.headers.len() as i64)
            + headers.sum::<usize>()
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        let body_bytes = self.body_bytes();
        varint::signed_size(body_bytes as i64) + body_bytes
    }

    #[inline]
    pub fn write(self, out: &mut BytesMut) {
        let body_bytes = self.body_bytes();
        out.reserve(varint::signed_size(body_bytes as i64) + body_bytes);
        varint::put_signed(out, body_bytes as i64);
        out.put_u8(0); // No record attribute is defined.
        varint::put_signed(out, self.timestamp_delta);
        varint::put_signed(out, self.offset_delta);
        put_field(out, self.key);
        put_field(out, self.value);
        varint::put_signed(out, self.headers.len() as i64);
        for (key, value) in self.headers {
            put_field(out, Some(key));
            put_field(out, value);
        }
    }
}

#[inline]
fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::signed_size(bytes.len() as i64) + bytes.len())
}

#[inline]
fn put_field(out: &mut BytesMut, field: Option<&[u8]>) {
    varint::put_signed(out, field.map_or(-1, |bytes| bytes.len() as i64));
    if let Some(bytes) = field {
        out.extend_from_slice(bytes);
    }
}
