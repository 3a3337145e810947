//! What classic consumers put into their metadata and assignments. The coordinator reads it only to tell which
//! offsets are in use, and to serve classic members in a `consumer` group.

use bytes::Bytes;
use millrace_wire::TopicPartition;

use crate::codec::{Decoded, Reader, Writer};
use crate::group::Name;
use crate::group::records::{Partitions, RecordError};
use crate::group::topics::{by_topic, find_partition};
use crate::metadata::Image;

/// Later versions only add fields at the end.
const NEWEST_VERSION: i16 = 3;
/// A two-byte name costs twenty times that in memory, so the bytes alone are too loose a bound.
const MAX_TOPICS: usize = 200_000;

type NamedPartitions = Vec<(Name, Vec<i32>)>;

fn bounded_array<T>(reader: &mut Reader, item: impl Fn(&mut Reader) -> Decoded<T>) -> Decoded<Vec<T>> {
    let mut count = 0;
    reader.array(|reader| {
        count += 1;
        if count > MAX_TOPICS { Err(RecordError::Invalid("too many topics")) } else { item(reader) }
    })
}

fn named_partitions(reader: &mut Reader) -> Decoded<NamedPartitions> {
    bounded_array(reader, |reader| Ok((reader.string()?, reader.array(Reader::i32)?)))
}

/// Leaves out partitions that don't exist.
pub(in crate::group) fn resolve(image: &Image, named: &NamedPartitions) -> Partitions {
    let each =
        named.iter().flat_map(|(topic, partitions)| partitions.iter().map(move |&index| (topic, index)));
    each.filter_map(|(topic, index)| find_partition(image, topic, index)).collect()
}

pub(in crate::group) struct Subscription {
    pub topics: Vec<Name>,
    pub owned: NamedPartitions,
    pub rack_id: Option<Name>,
}

impl Subscription {
    pub fn decode(bytes: &[u8]) -> Decoded<Self> {
        let mut reader = Reader::new(bytes);
        let version = reader.version(i16::MAX, i16::MAX)?;
        let topics = bounded_array(&mut reader, |reader| reader.string())?;
        let _user_data = reader.bytes()?;
        let owned = if version >= 1 { named_partitions(&mut reader)? } else { Vec::new() };
        let _generation = if version >= 2 { reader.i32()? } else { -1 };
        let rack_id = if version >= 3 { reader.nullable_string()? } else { None };
        Ok(Self { topics, owned, rack_id: rack_id.filter(|rack_id| !rack_id.is_empty()) })
    }
}

#[derive(Default)]
pub(in crate::group) struct Assignment {
    pub partitions: NamedPartitions,
    pub has_user_data: bool,
}

impl Assignment {
    pub fn decode(bytes: &[u8]) -> Decoded<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut reader = Reader::new(bytes);
        reader.version(i16::MAX, i16::MAX)?;
        Ok(Self { partitions: named_partitions(&mut reader)?, has_user_data: !reader.bytes()?.is_empty() })
    }

    /// In the version of the member's `subscription`.
    pub fn encode<'a>(
        image: &Image,
        subscription: &[u8],
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Bytes {
        let mut out = Writer::plain(Reader::new(subscription).i16().unwrap_or(0).clamp(0, NEWEST_VERSION));
        let topics = by_topic(partitions).into_iter();
        let topics: Vec<_> =
            topics.filter_map(|(id, list)| Some((&image.topics.get(&id)?.name, list))).collect();
        out.array(&topics, |out, (name, partitions)| {
            out.string(name);
            out.array(partitions, |out, &partition| out.i32(partition));
        });
        out.i32(-1); // No user data.
        out.finish().into()
    }
}
