//! Turns the records of `__consumer_offsets` into the JSON that Kafka's tools print.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use millrace_client::group::decode_versioned;
use millrace_state::group::records::{
    ClassicSnapshot, CommittedOffset, ConsumerEntry, Entry, Held, Holding, MemberSnapshot, Profile,
};
use millrace_wire::TopicPartition;
use serde_json::{Value, json};

/// How to show the subscriptions and assignments of classic members.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemberBytes {
    Base64,
    Decoded,
}

pub struct DecodedRecord {
    pub kind: i16,
    pub key: Value,
    /// With its version. `None` for a tombstone.
    pub value: Option<(i16, Value)>,
    pub is_offset: bool,
}

/// A key's type, or a value's version.
pub fn prefix(bytes: &[u8]) -> i16 {
    bytes.first_chunk().map_or(-1, |bytes| i16::from_be_bytes(*bytes))
}

/// `None` for a type of record that the coordinator does not write, such as a share group's.
pub fn decode(key: &[u8], value: Option<&[u8]>, members: MemberBytes) -> Result<Option<DecodedRecord>> {
    let decoded = Entry::decode(key, value).context("it is not a record of __consumer_offsets")?;
    let Some((group, entry)) = decoded else { return Ok(None) };
    let version = prefix(value.unwrap_or_default());
    let is_offset = matches!(entry, Entry::Offset { .. });
    let (key_fields, data) = match entry {
        Entry::Offset { topic, partition, value } => (
            json!({ "group": &*group, "topic": &*topic, "partition": partition }),
            value.map(|value| offset(&value, version)),
        ),
        Entry::Classic(value) => {
            (json!({ "group": &*group }), value.map(|value| classic_group(&value, version, members)))
        }
        Entry::Consumer(entry) => consumer_group(&group, entry),
    };
    Ok(Some(DecodedRecord {
        kind: prefix(key),
        key: key_fields,
        value: data.map(|data| (version, data)),
        is_offset,
    }))
}

/// Keeps each of `fields` only if its condition holds: Kafka leaves out what a version lacks, and tagged
/// numbers and ids that are zero.
pub fn only_if<const N: usize>(mut object: Value, fields: [(&str, bool); N]) -> Value {
    if let Some(object) = object.as_object_mut() {
        object.retain(|key, _| !fields.contains(&(key, false)));
    }
    object
}

fn offset(committed: &CommittedOffset, version: i16) -> Value {
    let object = json!({
        "offset": committed.offset,
        "leaderEpoch": committed.leader_epoch,
        "metadata": &*committed.metadata,
        "commitTimestamp": committed.commit_time_ms,
        "expireTimestamp": committed.expire_time_ms.unwrap_or(-1),
        "topicId": committed.topic_id.map(|id| id.to_string()),
    });
    let has_id = committed.topic_id.is_some();
    only_if(object, [("leaderEpoch", version >= 3), ("expireTimestamp", version == 1), ("topicId", has_id)])
}

fn classic_group(group: &ClassicSnapshot, version: i16, members: MemberBytes) -> Value {
    let decodes = members == MemberBytes::Decoded && &*group.protocol_type == "consumer";
    let object = json!({
        "protocolType": &*group.protocol_type,
        "generation": group.generation,
        "protocol": group.protocol.as_deref(),
        "leader": group.leader.as_deref(),
        "currentStateTimestamp": group.state_time_ms.unwrap_or(-1),
        "members": group.members.iter().map(|member| classic_member(member, version, decodes)).collect::<Value>(),
    });
    only_if(object, [("currentStateTimestamp", version >= 2)])
}

fn classic_member(member: &MemberSnapshot, version: i16, decodes: bool) -> Value {
    let show = |bytes: &Bytes, decode: fn(&Bytes) -> Option<Value>| {
        decodes.then(|| decode(bytes)).flatten().unwrap_or_else(|| base64(bytes))
    };
    let object = json!({
        "memberId": &*member.id,
        "groupInstanceId": member.instance_id.as_deref(),
        "clientId": &*member.client_id,
        "clientHost": &*member.client_host,
        "rebalanceTimeout": member.rebalance_timeout_ms,
        "sessionTimeout": member.session_timeout_ms,
        "subscription": show(&member.subscription, subscription),
        "assignment": show(&member.assignment, assignment),
    });
    only_if(object, [("groupInstanceId", version >= 3), ("rebalanceTimeout", version >= 1)])
}

fn subscription(bytes: &Bytes) -> Option<Value> {
    let (subscription, version) =
        (decode_versioned::<ConsumerProtocolSubscription>(bytes, 3)?, prefix(bytes));
    let owned = subscription.owned_partitions.iter().map(|owned| named(&owned.topic, &owned.partitions));
    let object = json!({
        "topics": subscription.topics.iter().map(|topic| topic.as_str()).collect::<Value>(),
        "userData": subscription.user_data.as_ref().map(base64),
        "ownedPartitions": owned.collect::<Value>(),
        "generationId": subscription.generation_id,
        "rackId": subscription.rack_id.as_deref(),
    });
    Some(only_if(
        object,
        [("ownedPartitions", version >= 1), ("generationId", version >= 2), ("rackId", version >= 3)],
    ))
}

fn assignment(bytes: &Bytes) -> Option<Value> {
    let assignment: ConsumerProtocolAssignment = decode_versioned(bytes, 0)?;
    let topics = assignment.assigned_partitions.iter().map(|topic| named(&topic.topic, &topic.partitions));
    Some(json!({
        "assignedPartitions": topics.collect::<Value>(),
        "userData": assignment.user_data.as_ref().map(base64),
    }))
}

fn named(topic: &str, partitions: &[i32]) -> Value {
    json!({ "topic": topic, "partitions": partitions })
}

fn base64(bytes: &Bytes) -> Value {
    STANDARD.encode(bytes).into()
}

/// The key and the value.
fn consumer_group(group: &str, entry: ConsumerEntry) -> (Value, Option<Value>) {
    let epoch = |name: &str, epoch: i32, tag: &str, tagged: i64| {
        only_if(json!({ name: epoch, tag: tagged }), [(tag, tagged != 0)])
    };
    let (member, value) = match entry {
        ConsumerEntry::GroupEpoch(value) => {
            (None, value.map(|value| epoch("epoch", value.epoch, "metadataHash", value.topics_hash)))
        }
        ConsumerEntry::TargetEpoch(value) => (
            None,
            value.map(|value| epoch("assignmentEpoch", value.epoch, "assignmentTimestamp", value.time_ms)),
        ),
        ConsumerEntry::Profile(member, value) => (Some(member), value.as_ref().map(profile)),
        ConsumerEntry::Target(member, value) => {
            (Some(member), value.map(|target| json!({ "topicPartitions": by_id(target.iter(), None) })))
        }
        ConsumerEntry::Holding(member, value) => (Some(member), value.as_ref().map(holding)),
    };
    let key = json!({ "groupId": group, "memberId": member.as_deref() });
    (only_if(key, [("memberId", member.is_some())]), value)
}

fn profile(profile: &Profile) -> Value {
    let classic = profile.classic.as_ref().map(|classic| {
        let protocols = classic.protocols.iter();
        let protocols = protocols.map(|offer| json!({ "name": &*offer.name, "metadata": base64(&offer.metadata) }));
        json!({ "sessionTimeoutMs": classic.session_timeout_ms, "supportedProtocols": protocols.collect::<Value>() })
    });
    json!({
        "instanceId": profile.instance_id.as_deref(),
        "rackId": profile.rack_id.as_deref(),
        "clientId": &*profile.client_id,
        "clientHost": &*profile.client_host,
        "subscribedTopicNames": profile.topics.iter().map(|topic| &**topic).collect::<Value>(),
        "subscribedTopicRegex": profile.pattern.as_deref().unwrap_or_default(),
        "rebalanceTimeoutMs": profile.rebalance_timeout_ms,
        "serverAssignor": profile.assignor.map(|assignor| assignor.name()),
        "classicMemberMetadata": classic,
    })
}

fn holding(holding: &Holding) -> Value {
    json!({
        "memberEpoch": holding.epoch,
        "previousMemberEpoch": holding.previous_epoch,
        "state": holding.progress as i8,
        "assignedPartitions": by_id(holding.assigned.keys(), Some(&holding.assigned)),
        "partitionsPendingRevocation": by_id(holding.revoking.keys(), Some(&holding.revoking)),
    })
}

fn by_id<'a>(sorted: impl Iterator<Item = &'a TopicPartition>, epochs: Option<&Held>) -> Value {
    let topic = |partitions: &[&TopicPartition]| {
        let mut object = json!({
            "topicId": partitions[0].topic.to_string(),
            "partitions": partitions.iter().map(|each| each.partition).collect::<Value>(),
        });
        if let Some(epochs) = epochs {
            object["assignmentEpochs"] = partitions.iter().map(|&each| epochs[each]).collect();
        }
        object
    };
    sorted.collect::<Vec<_>>().chunk_by(|a, b| a.topic == b.topic).map(topic).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_the_version_lacks_is_left_out() {
        let value = [&[0, 0][..], &5i64.to_be_bytes(), b"\0\x01m", &7i64.to_be_bytes()].concat();
        let record =
            decode(b"\0\x01\0\x01g\0\x01t\0\0\0\x02", Some(&value), MemberBytes::Base64).unwrap().unwrap();
        assert_eq!(record.key, json!({ "group": "g", "topic": "t", "partition": 2 }));
        assert_eq!(record.value, Some((0, json!({ "offset": 5, "metadata": "m", "commitTimestamp": 7 }))));
    }

    #[test]
    fn a_tagged_field_is_shown_unless_it_has_its_default() {
        for (hash, expected) in [(7i64, json!({ "epoch": 9, "metadataHash": 7 })), (0, json!({ "epoch": 9 }))]
        {
            let value = [&[0, 0, 0, 0, 0, 9, 1, 0, 8][..], &hash.to_be_bytes()].concat();
            let record = decode(b"\0\x03\0\x01g", Some(&value), MemberBytes::Base64).unwrap().unwrap();
            assert_eq!((record.key, record.value), (json!({ "groupId": "g" }), Some((0, expected))));
        }
    }
}
