//! The subscriptions and assignments that members exchange through the coordinator, which does not check them.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use millrace_wire::frame::decode_embedded;

use super::{Partitions, indexes_by_topic};
use crate::{text, topic_name};

/// The first version that says which generation a claim is from.
const CLAIM_VERSION: i16 = 2;

/// What a member asks of the group's leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Interest {
    pub topics: BTreeSet<String>,
    /// What the member read in `generation`. Only cooperative members say so.
    pub owned: Partitions,
    pub generation: i32,
}

impl Interest {
    /// Version 0, which every client reads, unless there is a claim to make.
    pub fn encode(&self, cooperative: bool) -> Bytes {
        let topics = self.topics.iter().map(|topic| text(topic)).collect();
        let subscription = ConsumerProtocolSubscription::default().with_topics(topics).with_user_data(None);
        if !cooperative {
            return encode(&subscription, 0);
        }
        let owned = indexes_by_topic(&self.owned).into_iter().map(|(topic, indexes)| {
            consumer_protocol_subscription::TopicPartition::default()
                .with_topic(topic_name(topic))
                .with_partitions(indexes)
        });
        encode(
            &subscription.with_owned_partitions(owned.collect()).with_generation_id(self.generation),
            CLAIM_VERSION,
        )
    }

    pub fn decode(bytes: &Bytes) -> Option<Self> {
        let subscription: ConsumerProtocolSubscription = decode_versioned(bytes, CLAIM_VERSION)?;
        Some(Self {
            topics: subscription.topics.iter().map(ToString::to_string).collect(),
            owned: flatten(
                subscription.owned_partitions.iter().map(|owned| (&owned.topic, &owned.partitions)),
            ),
            generation: subscription.generation_id,
        })
    }
}

pub(super) fn encode_assignment(partitions: &Partitions) -> Bytes {
    let topics = indexes_by_topic(partitions).into_iter().map(|(topic, indexes)| {
        consumer_protocol_assignment::TopicPartition::default()
            .with_topic(topic_name(topic))
            .with_partitions(indexes)
    });
    encode(
        &ConsumerProtocolAssignment::default()
            .with_assigned_partitions(topics.collect())
            .with_user_data(None),
        0,
    )
}

/// `None` if the bytes are not an assignment. A member that was given nothing may have no bytes at all.
pub fn decode_assignment(bytes: &Bytes) -> Option<Partitions> {
    if bytes.is_empty() {
        return Some(Partitions::new());
    }
    let assignment: ConsumerProtocolAssignment = decode_versioned(bytes, 0)?;
    Some(flatten(assignment.assigned_partitions.iter().map(|topic| (&topic.topic, &topic.partitions))))
}

/// The reverse of [`indexes_by_topic`].
pub fn flatten<'a>(topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>) -> Partitions {
    topics.flat_map(|(topic, indexes)| indexes.iter().map(|&index| (topic.to_string(), index))).collect()
}

fn encode(message: &impl Encodable, version: i16) -> Bytes {
    let mut out = version.to_be_bytes().to_vec();
    message.encode(&mut out, version).expect("its topic names have been in a Metadata request, so they fit");
    out.into()
}

/// A subscription or an assignment. Later versions only add fields at the end, and some clients raise the
/// version without writing them.
pub fn decode_versioned<M: Decodable>(bytes: &Bytes, newest_needed: i16) -> Option<M> {
    let mut body = bytes.clone();
    let version = body.try_get_i16().ok()?.min(newest_needed);
    (0..=version).rev().find_map(|version| decode_embedded(body.clone(), version).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interest() -> Interest {
        Interest {
            topics: ["a".into()].into(),
            owned: [("a".into(), 0), ("a".into(), 2)].into(),
            generation: 7,
        }
    }

    #[test]
    fn a_subscription_of_a_future_version_is_read() {
        let future = [&[0, 9], &interest().encode(true)[2..], b"new fields"].concat();
        assert_eq!(Interest::decode(&future.into()), Some(interest()));
    }

    #[test]
    fn a_subscription_that_overstates_its_version_is_read() {
        let overstated = [&[0, 1], &interest().encode(false)[2..]].concat();
        assert_eq!(Interest::decode(&overstated.into()).unwrap().topics, interest().topics);
    }

    #[test]
    fn lengths_beyond_the_bytes_are_refused() {
        let huge = Bytes::from_static(&[0, 0, 0x7f, 0xff, 0xff, 0xff, 0, 1, b'a']);
        assert_eq!(Interest::decode(&huge), None);
        assert_eq!(decode_assignment(&huge), None);
    }
}
