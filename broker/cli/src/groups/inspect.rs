//! Asks brokers about groups, and gives one picture for both protocols.

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::messages::consumer_group_describe_response::Assignment;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
};
use millrace_client::group::{
    Committed, Coordinator, Offsets, Partitions, by_topic, decode_assignment, flatten,
};
use millrace_client::{Broker, ClientError, Cluster, Connection};
use millrace_wire::ErrorCode;

use crate::connect::if_served;

pub struct Listing {
    pub id: String,
    pub kind: &'static str,
    pub state: String,
}

#[derive(Default)]
pub struct Group {
    pub state: String,
    pub assignor: String,
    pub epoch: Option<i32>,
    pub target_epoch: Option<i32>,
    pub members: Vec<Member>,
}

#[derive(Default)]
pub struct Member {
    pub id: String,
    pub instance_id: Option<String>,
    pub host: String,
    pub client_id: String,
    pub assignment: Partitions,
    pub target_assignment: Option<Partitions>,
    pub epoch: Option<i32>,
    /// In a group on the newer protocol, whether this member speaks it.
    pub upgraded: Option<bool>,
}

/// The consumer groups of every broker, in order of their names. Connect's and Streams' own kinds are left out.
pub fn list(cluster: &mut Cluster) -> Result<Vec<Listing>> {
    let mut listings = Vec::new();
    for Broker { id, .. } in cluster.brokers()?.to_vec() {
        let groups = cluster.retry(|cluster| {
            let response = cluster.broker(id)?.request(&ListGroupsRequest::default(), 0..=5)?;
            ClientError::check(response.error_code, || format!("listing the groups of broker {id}"))?;
            Ok(response.groups)
        })?;
        for group in groups.iter().filter(|group| ["", "consumer"].contains(&group.protocol_type.as_str())) {
            let kind = match group.group_type.to_ascii_lowercase().as_str() {
                "" | "classic" => "Classic",
                "consumer" => "Consumer",
                _ => continue,
            };
            listings.push(Listing {
                id: group.group_id.to_string(),
                kind,
                state: group.group_state.to_string(),
            });
        }
    }
    listings.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(listings)
}

/// `None` if there is no such group.
pub fn describe(cluster: &mut Cluster, coordinator: &mut Coordinator) -> Result<Option<Group>> {
    let id = coordinator.group_id();
    let ask = |connection: &mut Connection| match describe_consumer(connection, &id)? {
        None => describe_classic(connection, &id),
        found => Ok(found),
    };
    let mut group =
        cluster.retry(|cluster| coordinator.call(cluster, ask))?.filter(|group| group.state != "Dead");
    group.iter_mut().for_each(|group| group.members.sort_by(|a, b| a.id.cmp(&b.id)));
    Ok(group)
}

pub fn committed(
    cluster: &mut Cluster,
    coordinator: &mut Coordinator,
) -> Result<BTreeMap<(String, i32), Committed>> {
    Ok(cluster.retry(|cluster| coordinator.committed(cluster))?)
}

/// The offsets at `time`. Leaves out partitions that are gone, have no leader, or have no record that late.
pub fn offsets_at(cluster: &mut Cluster, partitions: &Partitions, time: i64) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    for (name, mut queries) in
        by_topic(partitions.iter().map(|(topic, index)| (topic.as_str(), (*index, time))))
    {
        let topic = match cluster.topic(name) {
            Err(ClientError::UnknownTopic(_)) => continue,
            topic => topic?,
        };
        queries
            .retain(|&(index, _)| topic.partition(index).is_some_and(|partition| partition.leader.is_some()));
        let listed = queries
            .iter()
            .zip(cluster.list_offsets(name, &queries, false)?)
            .filter(|(_, listed)| listed.offset >= 0);
        offsets.extend(listed.map(|(&(index, _), listed)| ((name.to_owned(), index), listed.offset)));
    }
    Ok(offsets)
}

/// Whether the coordinator knows the group as one of the kind that was asked for.
fn is_found(error_code: i16, id: &GroupId) -> Result<bool, ClientError> {
    if [ErrorCode::GroupIdNotFound.code(), ErrorCode::UnsupportedVersion.code()].contains(&error_code) {
        return Ok(false);
    }
    ClientError::check(error_code, || format!("describing group {:?}", id.as_str())).map(|()| true)
}

fn describe_consumer(connection: &mut Connection, id: &GroupId) -> Result<Option<Group>, ClientError> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id.clone()]);
    let response = if_served(connection.request(&request, 0..=1))?;
    let Some(group) = response.as_ref().and_then(|response| response.groups.first()) else { return Ok(None) };
    let partitions = |assignment: &Assignment| {
        flatten(assignment.topic_partitions.iter().map(|topic| (&topic.topic_name, &topic.partitions)))
    };
    let members = group.members.iter().map(|member| Member {
        id: member.member_id.to_string(),
        instance_id: member.instance_id.as_deref().map(str::to_owned),
        host: member.client_host.to_string(),
        client_id: member.client_id.to_string(),
        assignment: partitions(&member.assignment),
        target_assignment: Some(partitions(&member.target_assignment)),
        epoch: Some(member.member_epoch),
        upgraded: (member.member_type >= 0).then_some(member.member_type == 1),
    });
    Ok(is_found(group.error_code, id)?.then(|| Group {
        state: group.group_state.to_string(),
        assignor: group.assignor_name.to_string(),
        epoch: Some(group.group_epoch),
        target_epoch: Some(group.assignment_epoch),
        members: members.collect(),
    }))
}

fn describe_classic(connection: &mut Connection, id: &GroupId) -> Result<Option<Group>, ClientError> {
    let response =
        connection.request(&DescribeGroupsRequest::default().with_groups(vec![id.clone()]), 0..=6)?;
    let Some(group) = response.groups.first() else { return Ok(None) };
    let has_consumers = group.protocol_type.as_str() == "consumer";
    let members = group.members.iter().map(|member| Member {
        id: member.member_id.to_string(),
        instance_id: member.group_instance_id.as_deref().map(str::to_owned),
        host: member.client_host.to_string(),
        client_id: member.client_id.to_string(),
        assignment: decode_assignment(&member.member_assignment)
            .filter(|_| has_consumers)
            .unwrap_or_default(),
        ..Member::default()
    });
    Ok(is_found(group.error_code, id)?.then(|| Group {
        state: group.group_state.to_string(),
        assignor: group.protocol_data.to_string(),
        members: members.collect(),
        ..Group::default()
    }))
}
