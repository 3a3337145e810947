//! The values of Kafka's `ConsumerGroup...` records.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use millrace_wire::TopicPartition;

use super::Value;
use super::codec::{Decoded, Reader, RecordError, Writer};
use crate::group::topics::by_topic;
use crate::group::{Assignor, Name};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupEpoch {
    pub epoch: i32,
    /// Of the subscribed topics' ids and sizes, so that a change during a restart is noticed.
    pub topics_hash: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TargetEpoch {
    /// The group epoch that the target assignment was computed for.
    pub epoch: i32,
    pub time_ms: i64,
}

/// What a member has said about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub instance_id: Option<Name>,
    pub rack_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    /// Sorted and distinct.
    pub topics: Vec<Name>,
    pub pattern: Option<Name>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Assignor>,
    /// Set if the member speaks the classic protocol.
    pub classic: Option<ClassicProfile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicProfile {
    pub session_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
}

/// One of the protocols that a classic member offers, such as an assignor.
#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    pub name: Name,
    pub metadata: Bytes,
}

pub type Partitions = BTreeSet<TopicPartition>;

/// Partitions, each with the member epoch at which the member got it.
pub type Held = BTreeMap<TopicPartition, i32>;

/// What a member owns now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holding {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Held,
    /// Taken from the member, which has not confirmed that yet.
    pub revoking: Held,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Settled = 0,
    Revoking = 1,
    /// Part of the member's target still belongs to others.
    Waiting = 2,
}

impl Value for GroupEpoch {
    fn encode(&self) -> Writer {
        encode_epoch(self.epoch, self.topics_hash)
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        decode_epoch(reader).map(|(epoch, topics_hash)| Self { epoch, topics_hash })
    }
}

impl Value for TargetEpoch {
    fn encode(&self) -> Writer {
        encode_epoch(self.epoch, self.time_ms)
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        decode_epoch(reader).map(|(epoch, time_ms)| Self { epoch, time_ms })
    }
}

fn encode_epoch(epoch: i32, tagged: i64) -> Writer {
    let mut out = Writer::flexible(0);
    out.i32(epoch);
    match tagged {
        0 => out.end_struct(),
        _ => out.end_struct_with(|out| out.i64(tagged)),
    }
    out
}

fn decode_epoch(reader: &mut Reader) -> Decoded<(i32, i64)> {
    reader.version(0, 0)?;
    Ok((reader.i32()?, reader.end_struct()?.map_or(Ok(0), |mut field| field.i64())?))
}

impl Value for Profile {
    fn encode(&self) -> Writer {
        let mut out = Writer::flexible(0);
        out.nullable_string(self.instance_id.as_deref());
        out.nullable_string(self.rack_id.as_deref());
        out.string(&self.client_id);
        out.string(&self.client_host);
        out.array(&self.topics, |out, topic| out.string(topic));
        out.string(self.pattern.as_deref().unwrap_or_default());
        out.i32(self.rebalance_timeout_ms);
        out.nullable_string(self.assignor.map(Assignor::name));
        out.end_struct_with(|out| {
            // Kafka reads an absent field as a classic member that offers nothing, so null is spelled out.
            let Some(classic) = &self.classic else { return out.varint(0) };
            out.varint(1); // Not null.
            out.i32(classic.session_timeout_ms);
            out.array(&classic.protocols, |out, protocol| {
                out.string(&protocol.name);
                out.bytes(&protocol.metadata);
                out.end_struct();
            });
            out.end_struct();
        });
        out
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        reader.version(0, 0)?;
        Ok(Self {
            instance_id: reader.nullable_string()?,
            rack_id: reader.nullable_string()?,
            client_id: reader.string()?,
            client_host: reader.string()?,
            topics: reader.array(Reader::string)?,
            pattern: reader.nullable_string()?.filter(|pattern| !pattern.is_empty()),
            rebalance_timeout_ms: reader.i32()?,
            assignor: reader.nullable_string()?.and_then(|name| Assignor::named(&name)),
            classic: reader.end_struct()?.map_or(Ok(None), decode_classic_profile)?,
        })
    }
}

fn decode_classic_profile(mut reader: Reader) -> Decoded<Option<ClassicProfile>> {
    if reader.varint()? == 0 {
        return Ok(None);
    }
    let session_timeout_ms = reader.i32()?;
    let protocols = reader.array(|reader| {
        let protocol = Protocol { name: reader.string()?, metadata: reader.bytes()? };
        reader.end_struct().map(|_| protocol)
    })?;
    Ok(Some(ClassicProfile { session_timeout_ms, protocols }))
}

impl Value for Partitions {
    fn encode(&self) -> Writer {
        let mut out = Writer::flexible(0);
        out.array(&by_topic(self), |out, (topic, partitions)| {
            out.topic_id(*topic);
            out.array(partitions, |out, &partition| out.i32(partition));
            out.end_struct();
        });
        out.end_struct();
        out
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        reader.version(0, 0)?;
        Ok(decode_held(reader, 0)?.into_keys().collect())
    }
}

impl Value for Holding {
    fn encode(&self) -> Writer {
        let mut out = Writer::flexible(0);
        out.i32(self.epoch);
        out.i32(self.previous_epoch);
        out.i8(self.progress as i8);
        encode_held(&mut out, &self.assigned);
        encode_held(&mut out, &self.revoking);
        out.end_struct();
        out
    }

    fn decode(reader: &mut Reader) -> Decoded<Self> {
        reader.version(0, 0)?;
        let epoch = reader.i32()?;
        Ok(Self {
            epoch,
            previous_epoch: reader.i32()?,
            progress: match reader.i8()? {
                0 => Progress::Settled,
                1 => Progress::Revoking,
                2 => Progress::Waiting,
                _ => return Err(RecordError::Invalid("an unknown member state")),
            },
            assigned: decode_held(reader, epoch.max(0))?,
            revoking: decode_held(reader, epoch.max(0))?,
        })
    }
}

fn encode_held(out: &mut Writer, held: &Held) {
    out.array(&by_topic(held.keys()), |out, &(topic, ref partitions)| {
        out.topic_id(topic);
        out.array(partitions, |out, &partition| out.i32(partition));
        out.end_struct_with(|out| {
            out.array(partitions, |out, &partition| out.i32(held[&TopicPartition { topic, partition }]));
        });
    });
}

fn decode_held(reader: &mut Reader, default_epoch: i32) -> Decoded<Held> {
    let mut held = Held::new();
    reader.array(|reader| {
        let topic = reader.topic_id()?;
        let partitions = reader.array(Reader::i32)?;
        let epochs = reader.end_struct()?.map_or(Ok(Vec::new()), |mut field| field.array(Reader::i32))?;
        let epochs = epochs.into_iter().chain(std::iter::repeat(default_epoch));
        held.extend(partitions.into_iter().map(|partition| TopicPartition { topic, partition }).zip(epochs));
        Ok(())
    })?;
    Ok(held)
}
