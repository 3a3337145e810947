//! The records of `__consumer_offsets`, in Kafka's formats. `docs/groups.md` lists their types.

mod classic;
mod consumer;
mod offset;

pub use classic::{ClassicSnapshot, MemberSnapshot};
pub use codec::RecordError;
use codec::{Decoded, Reader, Writer};
pub use consumer::{
    ClassicProfile, GroupEpoch, Held, Holding, Partitions, Profile, Progress, Protocol, TargetEpoch,
};
pub use offset::CommittedOffset;

use super::Name;
use crate::codec;

const LEGACY_OFFSET: i16 = 0;
const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const GROUP_EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const HOLDING: i16 = 8;

/// One fact about a group. A value of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Offset { topic: Name, partition: i32, value: Option<CommittedOffset> },
    Classic(Option<ClassicSnapshot>),
    Consumer(ConsumerEntry),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConsumerEntry {
    GroupEpoch(Option<GroupEpoch>),
    TargetEpoch(Option<TargetEpoch>),
    Profile(Name, Option<Profile>),
    Target(Name, Option<Partitions>),
    Holding(Name, Option<Holding>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct EncodedRecord {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    /// False if this record must be committed together with the one before it.
    pub may_start_batch: bool,
    /// Set if the record belongs in a transactional batch.
    pub transaction: Option<Transactor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transactor {
    pub producer_id: i64,
    pub producer_epoch: i16,
}

trait Value: Sized {
    fn encode(&self) -> Writer;
    fn decode(reader: &mut Reader) -> Decoded<Self>;
}

fn encode_value<V: Value>(value: &Option<V>) -> Option<Vec<u8>> {
    value.as_ref().map(|value| value.encode().finish())
}

fn decode_value<V: Value>(bytes: Option<&[u8]>) -> Decoded<Option<V>> {
    bytes.map(|bytes| V::decode(&mut Reader::new(bytes))).transpose()
}

impl Entry {
    pub fn encode(&self, group: &str) -> EncodedRecord {
        use ConsumerEntry::{GroupEpoch, Holding, Profile, Target, TargetEpoch};
        let (kind, name, value) = match self {
            Self::Offset { topic, value, .. } => (OFFSET, Some(topic), encode_value(value)),
            Self::Classic(value) => (CLASSIC, None, encode_value(value)),
            Self::Consumer(GroupEpoch(value)) => (GROUP_EPOCH, None, encode_value(value)),
            Self::Consumer(TargetEpoch(value)) => (TARGET_EPOCH, None, encode_value(value)),
            Self::Consumer(Profile(member, value)) => (PROFILE, Some(member), encode_value(value)),
            Self::Consumer(Target(member, value)) => (TARGET, Some(member), encode_value(value)),
            Self::Consumer(Holding(member, value)) => (HOLDING, Some(member), encode_value(value)),
        };
        let mut key = Writer::plain(kind);
        key.string(group);
        if let Some(name) = name {
            key.string(name);
        }
        if let Self::Offset { partition, .. } = self {
            key.i32(*partition);
        }
        EncodedRecord { key: key.finish(), value, may_start_batch: true, transaction: None }
    }

    /// The group and the entry in a record, or `None` for a type of record that we have no use for.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<(Name, Self)>, RecordError> {
        use ConsumerEntry::{GroupEpoch, Holding, Profile, Target, TargetEpoch};
        let mut key = Reader::new(key);
        let kind = key.i16()?;
        let mut name = || key.string();
        Ok(Some(match kind {
            LEGACY_OFFSET | OFFSET => {
                let (group, topic) = (name()?, name()?);
                (group, Self::Offset { topic, partition: key.i32()?, value: decode_value(value)? })
            }
            CLASSIC => (name()?, Self::Classic(decode_value(value)?)),
            GROUP_EPOCH => (name()?, Self::Consumer(GroupEpoch(decode_value(value)?))),
            TARGET_EPOCH => (name()?, Self::Consumer(TargetEpoch(decode_value(value)?))),
            PROFILE => (name()?, Self::Consumer(Profile(name()?, decode_value(value)?))),
            TARGET => (name()?, Self::Consumer(Target(name()?, decode_value(value)?))),
            HOLDING => (name()?, Self::Consumer(Holding(name()?, decode_value(value)?))),
            _ => return Ok(None),
        }))
    }
}

impl ConsumerEntry {
    pub(super) fn is_tombstone(&self) -> bool {
        matches!(
            self,
            Self::GroupEpoch(None)
                | Self::TargetEpoch(None)
                | Self::Profile(_, None)
                | Self::Target(_, None)
                | Self::Holding(_, None)
        )
    }
}
