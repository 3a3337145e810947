//! The primitives of Kafka's message encoding, in its plain and its "flexible" form.

use bytes::{BufMut, Bytes};
use millrace_wire::{Id128, TopicId};

use crate::group::Name;

/// The plain form gives a string a 16-bit length.
pub(crate) const MAX_STRING_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("it has {0}")]
    Invalid(&'static str),
    #[error("its value has version {0}, which is newer than this broker knows")]
    UnknownVersion(i16),
}

pub(crate) type Decoded<T> = Result<T, RecordError>;

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    /// Reads the version that a value starts with, and takes on that version's form.
    pub fn version(&mut self, newest: i16, flexible_from: i16) -> Decoded<i16> {
        let version = self.i16()?;
        self.flexible = version >= flexible_from;
        if (0..=newest).contains(&version) { Ok(version) } else { Err(RecordError::UnknownVersion(version)) }
    }

    fn take(&mut self, len: usize) -> Decoded<&'a [u8]> {
        self.rest.split_off(..len).ok_or(RecordError::Truncated)
    }

    fn fixed<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| RecordError::Truncated)
    }

    pub fn i8(&mut self) -> Decoded<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Decoded<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Decoded<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Decoded<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn topic_id(&mut self) -> Decoded<TopicId> {
        Ok(TopicId(Id128(self.fixed()?)))
    }

    pub fn varint(&mut self) -> Decoded<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(RecordError::Invalid("an overlong varint"))
    }

    fn length(&mut self, plain: impl FnOnce(&mut Self) -> Decoded<i32>) -> Decoded<Option<usize>> {
        Ok(if self.flexible { self.varint()?.checked_sub(1) } else { plain(self)?.try_into().ok() })
    }

    pub fn nullable_string(&mut self) -> Decoded<Option<Name>> {
        let Some(len) = self.length(|reader| reader.i16().map(i32::from))? else { return Ok(None) };
        let text = str::from_utf8(self.take(len)?);
        Ok(Some(text.map_err(|_| RecordError::Invalid("a string that is not UTF-8"))?.into()))
    }

    pub fn string(&mut self) -> Decoded<Name> {
        self.nullable_string()?.ok_or(RecordError::Invalid("null in place of a string"))
    }

    /// Null reads as empty.
    pub fn bytes(&mut self) -> Decoded<Bytes> {
        let len = self.length(Self::i32)?.unwrap_or(0);
        self.take(len).map(Bytes::copy_from_slice)
    }

    /// Null reads as empty. Memory grows with the items read, not with the length claimed.
    pub fn array<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        (0..self.length(Self::i32)?.unwrap_or(0)).map(|_| item(self)).collect()
    }

    /// Reads the tagged fields that end a flexible struct, and shows each to `field` with its tag.
    pub fn tagged_fields(&mut self, mut field: impl FnMut(usize, Self) -> Decoded<()>) -> Decoded<()> {
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (tag, len) = (self.varint()?, self.varint()?);
            field(tag, Self { rest: self.take(len)?, flexible: true })?;
        }
        Ok(())
    }

    /// Reads the tagged fields that end a flexible struct, and gives the one with tag 0.
    pub fn end_struct(&mut self) -> Decoded<Option<Self>> {
        let mut first = None;
        self.tagged_fields(|tag, field| {
            if tag == 0 {
                first = Some(field);
            }
            Ok(())
        })?;
        Ok(first)
    }
}

pub(crate) struct Writer {
    out: Vec<u8>,
    flexible: bool,
}

impl Writer {
    /// Starts with a version or a key's type.
    pub fn plain(prefix: i16) -> Self {
        Self { out: prefix.to_be_bytes().to_vec(), flexible: false }
    }

    pub fn flexible(version: i16) -> Self {
        Self { flexible: true, ..Self::plain(version) }
    }

    pub fn finish(self) -> Vec<u8> {
        self.out
    }

    pub fn i8(&mut self, value: i8) {
        self.out.put_i8(value);
    }

    pub fn i16(&mut self, value: i16) {
        self.out.put_i16(value);
    }

    pub fn i32(&mut self, value: i32) {
        self.out.put_i32(value);
    }

    pub fn i64(&mut self, value: i64) {
        self.out.put_i64(value);
    }

    pub fn topic_id(&mut self, id: TopicId) {
        self.out.put_slice(&id.0.0);
    }

    pub fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.out.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.put_u8(value as u8);
    }

    fn length(&mut self, len: usize) {
        if self.flexible { self.varint(len + 1) } else { self.i32(len as i32) }
    }

    pub fn nullable_string(&mut self, value: Option<&str>) {
        debug_assert!(
            value.is_none_or(|value| value.len() <= MAX_STRING_BYTES),
            "requests are checked for this"
        );
        if self.flexible {
            self.varint(value.map_or(0, |value| value.len() + 1));
        } else {
            self.out.put_i16(value.map_or(-1, |value| value.len() as i16));
        }
        self.out.put_slice(value.unwrap_or_default().as_bytes());
    }

    pub fn string(&mut self, value: &str) {
        self.nullable_string(Some(value));
    }

    pub fn bytes(&mut self, value: &[u8]) {
        self.length(value.len());
        self.out.put_slice(value);
    }

    pub fn array<T>(&mut self, items: &[T], mut item: impl FnMut(&mut Self, &T)) {
        self.length(items.len());
        items.iter().for_each(|each| item(self, each));
    }

    /// Ends a flexible struct that has no tagged field.
    pub fn end_struct(&mut self) {
        self.varint(0);
    }

    /// Ends a flexible struct with one field, of tag 0.
    pub fn end_struct_with(&mut self, field: impl FnOnce(&mut Self)) {
        let mut inner = Self { out: Vec::new(), flexible: true };
        field(&mut inner);
        self.end_struct_with_fields(&[(0, &inner.out)]);
    }

    /// Ends a flexible struct with encoded fields, whose tags must rise.
    pub fn end_struct_with_fields(&mut self, fields: &[(usize, &[u8])]) {
        self.varint(fields.len());
        for &(tag, bytes) in fields {
            self.varint(tag);
            self.varint(bytes.len());
            self.out.put_slice(bytes);
        }
    }
}
