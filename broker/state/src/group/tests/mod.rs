//! Tests of the coordinator on a virtual clock.

mod classic;
mod consumer;
mod offsets;
mod records;
mod requests;
mod rig;
mod simulation;
mod transactions;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use millrace_wire::{Id128, TopicId};
use uuid::Uuid;

use super::Caller;
use super::env::text;
use crate::metadata::{Image, PartitionImage, TopicImage};

const GROUP: &str = "g";

/// A topic's number and a partition. Topic 3 is named `t3`.
type Slot = (u8, i32);
type Slots = BTreeSet<Slot>;

fn caller(version: i16) -> Caller<'static> {
    Caller { client_id: "client", host: "/127.0.0.1", version }
}

fn topic_name(topic: u8) -> TopicName {
    TopicName(text(&format!("t{topic}")))
}

fn topic_number(name: &str) -> u8 {
    name[1..].parse().unwrap()
}

fn topic_uuid(topic: u8) -> Uuid {
    Uuid::from_bytes([topic + 1; 16])
}

/// Takes each topic's partition count, where 0 stands for a topic that doesn't exist.
pub(crate) fn image(sizes: &[i32]) -> Arc<Image> {
    let mut image = Image::default();
    for (topic, &size) in (0..).zip(sizes).filter(|(_, size)| **size > 0) {
        let id = TopicId(Id128(topic_uuid(topic).into_bytes()));
        let name: Arc<str> = topic_name(topic).as_str().into();
        let partitions = vec![PartitionImage::default(); size as usize];
        image.topic_ids.insert(name.clone(), id);
        let topic = TopicImage { id, name, partitions, configs: Default::default(), grows_to: 0 };
        image.topics.insert(id, Arc::new(topic));
    }
    Arc::new(image)
}

fn slots_of(topic: u8, partitions: &[i32]) -> impl Iterator<Item = Slot> {
    partitions.iter().map(move |&partition| (topic, partition))
}

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = 1i16.to_be_bytes().to_vec();
    message.encode(&mut bytes, 1).unwrap();
    bytes.into()
}

fn unversioned<M: Decodable>(bytes: &Bytes) -> M {
    let mut bytes = bytes.clone();
    let version = bytes.get_i16();
    M::decode(&mut bytes, version).unwrap()
}

fn encode_subscription(topics: &[u8], owned: &Slots) -> Bytes {
    let owned = owned.iter().map(|&(topic, partition)| {
        let each = consumer_protocol_subscription::TopicPartition::default();
        each.with_topic(topic_name(topic)).with_partitions(vec![partition])
    });
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(topics.iter().map(|&topic| topic_name(topic).0).collect())
        .with_owned_partitions(owned.collect());
    versioned(&subscription)
}

fn decode_subscription(bytes: &Bytes) -> (Vec<u8>, Slots) {
    let ConsumerProtocolSubscription { topics, owned_partitions, .. } = unversioned(bytes);
    let owned =
        owned_partitions.iter().flat_map(|each| slots_of(topic_number(&each.topic), &each.partitions));
    (topics.iter().map(|name| topic_number(name)).collect(), owned.collect())
}

fn encode_assignment(slots: &Slots) -> Bytes {
    let assigned = slots.iter().map(|&(topic, partition)| {
        let each = consumer_protocol_assignment::TopicPartition::default();
        each.with_topic(topic_name(topic)).with_partitions(vec![partition])
    });
    versioned(&ConsumerProtocolAssignment::default().with_assigned_partitions(assigned.collect()))
}

fn decode_assignment(bytes: &Bytes) -> Slots {
    let assigned = unversioned::<ConsumerProtocolAssignment>(bytes).assigned_partitions;
    assigned.iter().flat_map(|each| slots_of(topic_number(&each.topic), &each.partitions)).collect()
}
