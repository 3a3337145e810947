//! Field-by-field reading and writing for the hand-written codecs.
//!
//! Flexible versions (KIP-482) write lengths as varints and end each struct with tagged fields.

use bytes::{BufMut, Bytes};

use crate::{ErrorCode, Id128, TopicId, TopicRef, WireError, varint};

/// The most topics and partitions, together, that one Produce or Fetch request may name.
pub const MAX_REQUEST_ENTRIES: usize = 200_000;
const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// Longer arrays grow as their elements arrive, so that a false length reserves little.
const MAX_RESERVED_ENTRIES: usize = 1024;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

type Result<T> = std::result::Result<T, WireError>;

#[cold]
fn truncated() -> WireError {
    WireError::new("the message ends inside a field")
}

pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
    entries_left: usize,
}

impl<'a> Reader<'a> {
    pub fn request(bytes: &'a [u8], flexible: bool) -> Self {
        Self { rest: bytes, flexible, entries_left: MAX_REQUEST_ENTRIES }
    }

    pub fn response(bytes: &'a [u8], flexible: bool) -> Self {
        Self { rest: bytes, flexible, entries_left: usize::MAX }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (field, rest) = self.rest.split_first_chunk().ok_or_else(truncated)?;
        self.rest = rest;
        Ok(*field)
    }

    #[inline]
    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..size).ok_or_else(truncated)
    }

    #[inline]
    pub fn i8(&mut self) -> Result<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn error(&mut self) -> Result<Option<ErrorCode>> {
        self.i16().map(ErrorCode::try_from_code)
    }

    #[inline]
    fn varint(&mut self) -> Result<u32> {
        varint::get_u32(&mut self.rest).ok_or_else(|| WireError::new("a varint is cut short or too long"))
    }

    /// `None` stands for null.
    #[inline]
    fn length(&mut self) -> Result<Option<usize>> {
        if self.flexible {
            return Ok((self.varint()? as usize).checked_sub(1));
        }
        Ok(self.i32()?.try_into().ok())
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        self.length()?.map(|size| self.take(size)).transpose()
    }

    /// A string, not checked to be UTF-8.
    pub fn raw_string(&mut self) -> Result<Option<&'a [u8]>> {
        let length = if self.flexible { self.length()? } else { self.i16()?.try_into().ok() };
        match length {
            Some(size) if size > MAX_STRING_BYTES => {
                Err(WireError::new(format_args!("a string has {size} bytes, over {MAX_STRING_BYTES}")))
            }
            length => length.map(|size| self.take(size)).transpose(),
        }
    }

    pub fn string(&mut self) -> Result<Option<&'a str>> {
        self.raw_string()?
            .map(str::from_utf8)
            .transpose()
            .map_err(|_| WireError::new("a string is not UTF-8"))
    }

    pub fn topic(&mut self, version: i16) -> Result<TopicRef> {
        if version >= FIRST_VERSION_WITH_TOPIC_IDS {
            return Ok(TopicRef::Id(TopicId(Id128(self.fixed()?))));
        }
        let name = self.string()?.ok_or_else(|| WireError::new("a topic's name is null"))?;
        Ok(TopicRef::Name(name.into()))
    }

    #[inline]
    pub fn nullable_array<T>(
        &mut self,
        mut entry: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        let Some(count) = self.length()? else { return Ok(None) };
        if count > self.rest.len() {
            return Err(WireError::new(format_args!(
                "an array of {count} entries is longer than its message"
            )));
        }
        self.entries_left = self.entries_left.checked_sub(count).ok_or_else(|| {
            WireError::new(format_args!("the request names over {MAX_REQUEST_ENTRIES} topics and partitions"))
        })?;
        let mut entries = Vec::with_capacity(count.min(MAX_RESERVED_ENTRIES));
        for _ in 0..count {
            entries.push(entry(self)?);
        }
        Ok(Some(entries))
    }

    #[inline]
    pub fn array<T>(&mut self, entry: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.nullable_array(entry)?.ok_or_else(|| WireError::new("a required array is null"))
    }

    /// Ends a struct, showing each tagged field to `visit`.
    #[inline]
    pub fn tags(&mut self, mut visit: impl FnMut(u32, Reader<'a>) -> Result<()>) -> Result<()> {
        if !self.flexible {
            return Ok(());
        }
        let count = self.varint()? as usize;
        // They cost time, if not memory.
        self.entries_left = (self.entries_left.checked_sub(count))
            .ok_or_else(|| WireError::new("the request has too many tagged fields"))?;
        for _ in 0..count {
            let (tag, size) = (self.varint()?, self.varint()?);
            visit(tag, Reader { rest: self.take(size as usize)?, ..*self })?;
        }
        Ok(())
    }

    #[inline]
    pub fn skip_tags(&mut self) -> Result<()> {
        self.tags(|_, _| Ok(()))
    }
}

/// Writes one frame, starting with room for its length.
pub struct Writer {
    pub out: Vec<u8>,
    pub flexible: bool,
}

impl Writer {
    pub fn new(capacity_bytes: usize, flexible: bool) -> Self {
        let mut out = Vec::with_capacity(capacity_bytes);
        out.put_i32(0);
        Self { out, flexible }
    }

    pub fn response(capacity_bytes: usize, flexible: bool, correlation_id: i32) -> Self {
        let mut writer = Self::new(capacity_bytes, flexible);
        writer.i32(correlation_id);
        writer.no_tags();
        writer
    }

    #[inline]
    pub fn i16(&mut self, value: i16) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    pub fn i32(&mut self, value: i32) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    pub fn i64(&mut self, value: i64) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    pub fn error(&mut self, error: Option<ErrorCode>) {
        self.i16(error.map_or(0, |error| error.code()));
    }

    /// The length of an array or of bytes.
    #[inline]
    pub fn length(&mut self, length: usize) {
        if self.flexible {
            varint::put_unsigned(&mut self.out, length as u64 + 1);
        } else {
            self.i32(length as i32);
        }
    }

    #[inline]
    pub fn null_array(&mut self) {
        if self.flexible { self.out.push(0) } else { self.i32(-1) }
    }

    /// Cuts text that is longer than the protocol allows.
    #[inline]
    pub fn string(&mut self, text: Option<&str>) {
        self.raw_string(text.map(|text| &text.as_bytes()[..text.floor_char_boundary(MAX_STRING_BYTES)]));
    }

    #[inline]
    pub fn raw_string(&mut self, text: Option<&[u8]>) {
        let text = text.map(|text| &text[..text.len().min(MAX_STRING_BYTES)]);
        match (text, self.flexible) {
            (None, true) => self.out.push(0),
            (None, false) => self.i16(-1),
            (Some(text), true) => self.length(text.len()),
            (Some(text), false) => self.i16(text.len() as i16),
        }
        self.out.extend_from_slice(text.unwrap_or_default());
    }

    /// A reference of the wrong kind for `version` is written as one that names no topic.
    pub fn topic(&mut self, topic: &TopicRef, version: i16) {
        match (topic, version >= FIRST_VERSION_WITH_TOPIC_IDS) {
            (TopicRef::Id(id), true) => self.out.put_slice(&id.0.0),
            (TopicRef::Name(_), true) => self.out.put_slice(&Id128::ZERO.0),
            (TopicRef::Name(name), false) => self.string(Some(name)),
            (TopicRef::Id(_), false) => self.string(Some("")),
        }
    }

    #[inline]
    pub fn no_tags(&mut self) {
        if self.flexible {
            self.out.push(0);
        }
    }

    /// Ends a struct whose one tagged field is the struct of an `i32` and an `i64`.
    pub fn tagged_pair(&mut self, tag: u8, (first, second): (i32, i64)) {
        const SIZE_BYTES: u8 = 4 + 8 + 1;
        self.out.put_slice(&[1, tag, SIZE_BYTES]);
        self.i32(first);
        self.i64(second);
        self.no_tags();
    }

    /// `spliced_bytes` are part of the frame, but are sent from elsewhere.
    pub fn finish(mut self, spliced_bytes: usize) -> Bytes {
        let length = (self.out.len() - 4 + spliced_bytes) as u32;
        self.out[..4].copy_from_slice(&length.to_be_bytes());
        self.out.into()
    }
}

/// An upper bound for a topic's own fields, to size a buffer with.
pub fn topic_size_hint(topic: &TopicRef) -> usize {
    match topic {
        TopicRef::Name(name) => name.len() + 8,
        TopicRef::Id(_) => 24,
    }
}
