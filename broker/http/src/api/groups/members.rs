//! A group's members, in one form for both group protocols.

use std::collections::HashMap;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest, GroupId,
    consumer_group_describe_response as consumer, describe_groups_response as classic,
};
use millrace_state::metadata::NodeId;
use millrace_wire::ErrorCode;
use millrace_wire::frame::decode_embedded;
use serde::Serialize;

use crate::api::{ApiError, Session};

const CONSUMER: &str = "consumer";

pub struct Membership {
    pub kind: &'static str,
    pub protocol_type: String,
    pub state: String,
    pub assignor: String,
    pub members: Vec<Member>,
}

#[derive(Serialize)]
pub struct Member {
    id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    assignment: Vec<Assigned>,
}

#[derive(Serialize)]
struct Assigned {
    topic: String,
    partitions: Vec<i32>,
}

pub fn not_found(id: &str) -> ApiError {
    ApiError::kafka(ErrorCode::GroupIdNotFound, format!("group {id:?} does not exist"))
}

/// One result for each id, in order.
pub async fn describe(
    session: &(dyn Session + 'static),
    coordinator: NodeId,
    ids: &[GroupId],
) -> Result<Vec<Result<Membership, ApiError>>, ApiError> {
    let is_absent =
        |code| [ErrorCode::GroupIdNotFound.code(), ErrorCode::UnsupportedVersion.code()].contains(&code);
    let mut found = HashMap::new();
    let request = DescribeGroupsRequest::default().with_groups(ids.to_vec());
    for group in session.ask(coordinator, 6, request).await?.groups {
        if !is_absent(group.error_code) {
            let checked = ApiError::check(group.error_code, coordinator, "to describe the group");
            found.insert(group.group_id.clone(), checked.map(|()| of_classic(group)));
        }
    }
    let others: Vec<_> =
        ids.iter().filter(|id| !id.is_empty() && !found.contains_key(*id)).cloned().collect();
    if !others.is_empty() {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(others);
        for group in session.ask(coordinator, 0, request).await?.groups {
            if !is_absent(group.error_code) {
                let checked = match ErrorCode::try_from_code(group.error_code) {
                    Some(code @ ErrorCode::TopicAuthorizationFailed) => {
                        Err(ApiError::kafka(code, "it takes Describe on each topic that the group reads"))
                    }
                    _ => ApiError::check(group.error_code, coordinator, "to describe the group"),
                };
                found.insert(group.group_id.clone(), checked.map(|()| of_consumer(group)));
            }
        }
    }
    let visible = |id: &GroupId| {
        let mut membership = found.remove(id).ok_or_else(|| not_found(id))??;
        membership.members.sort_by(|a, b| a.id.cmp(&b.id));
        for member in &mut membership.members {
            member.assignment.retain(|it| session.may_describe_topic(&it.topic));
            member.assignment.iter_mut().for_each(|it| it.partitions.sort_unstable());
        }
        Ok(membership)
    };
    Ok(ids.iter().map(visible).collect())
}

fn of_classic(group: classic::DescribedGroup) -> Membership {
    let has_consumers = group.protocol_type.as_str() == CONSUMER;
    let members = group.members.into_iter().map(|member| Member {
        id: member.member_id.to_string(),
        instance_id: member.group_instance_id.as_deref().map(str::to_owned),
        client_id: member.client_id.to_string(),
        host: member.client_host.trim_start_matches('/').to_owned(),
        assignment: has_consumers.then(|| assigned(member.member_assignment)).flatten().unwrap_or_default(),
    });
    Membership {
        kind: "classic",
        protocol_type: group.protocol_type.to_string(),
        state: group.group_state.to_string(),
        assignor: group.protocol_data.to_string(),
        members: members.collect(),
    }
}

/// A group's leader wrote these bytes, so they may be anything. Every version starts like the first.
fn assigned(mut bytes: Bytes) -> Option<Vec<Assigned>> {
    bytes.try_get_i16().ok()?;
    let topics = decode_embedded::<ConsumerProtocolAssignment>(bytes, 0).ok()?.assigned_partitions;
    Some(
        topics
            .into_iter()
            .map(|it| Assigned { topic: it.topic.to_string(), partitions: it.partitions })
            .collect(),
    )
}

fn of_consumer(group: consumer::DescribedGroup) -> Membership {
    let members = group.members.into_iter().map(|member| {
        let topics = member.assignment.topic_partitions.into_iter();
        Member {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.trim_start_matches('/').to_owned(),
            assignment: topics
                .map(|it| Assigned { topic: it.topic_name.to_string(), partitions: it.partitions })
                .collect(),
        }
    });
    Membership {
        kind: CONSUMER,
        protocol_type: CONSUMER.to_owned(),
        state: group.group_state.to_string(),
        assignor: group.assignor_name.to_string(),
        members: members.collect(),
    }
}
