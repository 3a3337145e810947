//! A transactional id's state, and its record in Kafka's format. Each record holds all of it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Flow, Name, NamedPartition, Producer};
use crate::codec::{Decoded, Reader, RecordError, Writer};
use crate::group::records::EncodedRecord;

const KEY_TYPE: i16 = 0;
const VALUE_VERSION: i16 = 1;
const PREVIOUS_ID_TAG: usize = 0;
const NEXT_ID_TAG: usize = 1;
const FLOW_TAG: usize = 2;
/// Ours, and far from Kafka's, which skips it. Kafka forgets that epoch when the coordinator moves.
const LAST_EPOCH_TAG: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Empty,
    Ongoing,
    PrepareCommit,
    PrepareAbort,
    CompleteCommit,
    CompleteAbort,
}

impl Status {
    /// In the order of their stored codes.
    pub(super) const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }

    pub(super) fn is_prepared(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }

    /// Whether it commits, once that is decided.
    pub(super) fn decision(self) -> Option<bool> {
        match self {
            Self::Empty | Self::Ongoing => None,
            Self::PrepareCommit | Self::CompleteCommit => Some(true),
            Self::PrepareAbort | Self::CompleteAbort => Some(false),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Partitions {
    by_topic: BTreeMap<Name, BTreeSet<i32>>,
    stored_bytes: usize,
}

/// A topic's two lengths and its end, at most.
const STORED_TOPIC_BYTES: usize = 6;

impl Partitions {
    pub fn contains(&self, (topic, index): &NamedPartition) -> bool {
        self.by_topic.get(topic).is_some_and(|indexes| indexes.contains(index))
    }

    pub fn insert(&mut self, (topic, index): &NamedPartition) {
        let indexes = self.by_topic.entry(topic.clone()).or_default();
        if indexes.is_empty() {
            self.stored_bytes += STORED_TOPIC_BYTES + topic.len();
        }
        if indexes.insert(*index) {
            self.stored_bytes += size_of::<i32>();
        }
    }

    pub fn remove(&mut self, (topic, index): &NamedPartition) {
        let Some(indexes) = self.by_topic.get_mut(topic) else { return };
        if indexes.remove(index) {
            self.stored_bytes -= size_of::<i32>();
        }
        if indexes.is_empty() {
            self.by_topic.remove(topic);
            self.stored_bytes -= STORED_TOPIC_BYTES + topic.len();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    pub fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Name, &BTreeSet<i32>)> {
        self.by_topic.iter()
    }

    pub fn iter(&self) -> impl Iterator<Item = NamedPartition> {
        self.topics().flat_map(|(topic, indexes)| indexes.iter().map(|&index| (topic.clone(), index)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Transaction {
    pub producer: Producer,
    /// What the producer was before it last asked for a new epoch, or got one by an abort. A request from
    /// that one is a retry. `None` once another instance has taken the id.
    pub last: Option<Producer>,
    /// Takes over once the markers are written, as the epochs have run out.
    pub next_id: Option<i64>,
    pub flow: Flow,
    pub status: Status,
    /// While it is prepared: those that still lack their marker.
    pub partitions: Partitions,
    pub timeout_ms: i32,
    pub started_at_ms: i64,
    pub updated_at_ms: i64,
}

pub(super) fn encode(id: &str, transaction: Option<&Transaction>) -> EncodedRecord {
    let mut key = Writer::plain(KEY_TYPE);
    key.string(id);
    EncodedRecord {
        key: key.finish(),
        value: transaction.map(Transaction::encode),
        may_start_batch: true,
        transaction: None,
    }
}

/// The id in a key, or `None` for a type of record that we have no use for.
pub fn decode_key(key: &[u8]) -> Decoded<Option<Name>> {
    let mut key = Reader::new(key);
    (key.i16()? == KEY_TYPE).then(|| key.string()).transpose()
}

impl Transaction {
    fn encode(&self) -> Vec<u8> {
        let mut out = Writer::flexible(VALUE_VERSION);
        out.i64(self.producer.id);
        out.i16(self.producer.epoch);
        out.i32(self.timeout_ms);
        out.i8(self.status as i8);
        if self.status == Status::Empty {
            // Null, as Kafka writes it.
            out.varint(0);
        } else {
            out.array(&self.partitions.topics().collect::<Vec<_>>(), |out, (topic, indexes)| {
                out.string(topic);
                out.array(&indexes.iter().collect::<Vec<_>>(), |out, &&index| out.i32(index));
                out.end_struct();
            });
        }
        out.i64(self.updated_at_ms);
        out.i64(self.started_at_ms);
        let previous_id = self.last.map(|last| last.id).filter(|&id| id != self.producer.id);
        let (previous_id, next_id) = (previous_id.map(i64::to_be_bytes), self.next_id.map(i64::to_be_bytes));
        let flow = (self.flow == Flow::NewEpoch).then(|| i16::from(self.flow.version()).to_be_bytes());
        let last_epoch = self.last.map(|last| last.epoch.to_be_bytes());
        let fields = [
            previous_id.as_ref().map(|bytes| (PREVIOUS_ID_TAG, &bytes[..])),
            next_id.as_ref().map(|bytes| (NEXT_ID_TAG, &bytes[..])),
            flow.as_ref().map(|bytes| (FLOW_TAG, &bytes[..])),
            last_epoch.as_ref().map(|bytes| (LAST_EPOCH_TAG, &bytes[..])),
        ];
        out.end_struct_with_fields(&fields.into_iter().flatten().collect::<Vec<_>>());
        out.finish()
    }

    pub fn decode(value: &[u8]) -> Decoded<Self> {
        let stored = StoredTransaction::decode(value)?;
        let StoredTransaction { producer, next_id, status, timeout_ms, started_at_ms, updated_at_ms, .. } =
            stored;
        let mut partitions = Partitions::default();
        for (topic, indexes) in &stored.topics {
            indexes.iter().for_each(|&index| partitions.insert(&(topic.clone(), index)));
        }
        let last =
            stored.last_epoch.map(|epoch| Producer { id: stored.previous_id.unwrap_or(producer.id), epoch });
        let is_newer = stored.transaction_version >= Flow::NewEpoch.version().into();
        let flow = if is_newer { Flow::NewEpoch } else { Flow::SameEpoch };
        Ok(Self {
            producer,
            last,
            next_id,
            flow,
            status,
            partitions,
            timeout_ms,
            started_at_ms,
            updated_at_ms,
        })
    }

    /// Who the producer is once the markers are written.
    pub fn successor(&self) -> Producer {
        self.next_id.map_or(self.producer, |id| Producer { id, epoch: 0 })
    }
}

/// A record's value field by field, whether Millrace or Kafka wrote it.
pub struct StoredTransaction {
    pub producer: Producer,
    pub previous_id: Option<i64>,
    pub next_id: Option<i64>,
    pub last_epoch: Option<i16>,
    pub transaction_version: i16,
    pub status: Status,
    pub topics: Vec<(Name, Vec<i32>)>,
    pub timeout_ms: i32,
    pub started_at_ms: i64,
    pub updated_at_ms: i64,
}

impl StoredTransaction {
    pub fn decode(value: &[u8]) -> Decoded<Self> {
        let mut reader = Reader::new(value);
        reader.version(VALUE_VERSION, 1)?;
        let producer = Producer { id: reader.i64()?, epoch: reader.i16()? };
        let timeout_ms = reader.i32()?;
        let status = usize::try_from(reader.i8()?).ok().and_then(|code| Status::ALL.get(code));
        let status = *status.ok_or(RecordError::Invalid("an unknown transaction state"))?;
        let topics = reader.array(|reader| {
            let topic = (reader.string()?, reader.array(Reader::i32)?);
            reader.end_struct().map(|_| topic)
        })?;
        let (updated_at_ms, started_at_ms) = (reader.i64()?, reader.i64()?);
        let mut stored = Self {
            producer,
            previous_id: None,
            next_id: None,
            last_epoch: None,
            transaction_version: 0,
            status,
            topics,
            timeout_ms,
            started_at_ms,
            updated_at_ms,
        };
        reader.tagged_fields(|tag, mut field| {
            match tag {
                PREVIOUS_ID_TAG => stored.previous_id = Some(field.i64()?).filter(|&id| id >= 0),
                NEXT_ID_TAG => stored.next_id = Some(field.i64()?).filter(|&id| id >= 0),
                FLOW_TAG => stored.transaction_version = field.i16()?,
                LAST_EPOCH_TAG => stored.last_epoch = Some(field.i16()?),
                _ => {}
            }
            Ok(())
        })?;
        Ok(stored)
    }
}
