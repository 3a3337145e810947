//! `GET /api/v1/groups`, and one group with its members and lag.

mod members;
mod progress;

use std::collections::BTreeMap;

use axum::{Extension, Json};
use futures_util::future::{join, join_all};
use kafka_protocol::messages::{GroupId, ListGroupsRequest};
use kafka_protocol::protocol::StrBytes;
use millrace_state::access::{Operation, ResourceType};
use millrace_state::metadata::{CONSUMER_OFFSETS_TOPIC, NO_LEADER, NodeId};
use millrace_wire::ErrorCode;
use serde::{Deserialize, Serialize};

use super::input::{Name, Nothing, Paging, Parameters};
use super::{ApiError, Session, Visit};
use members::{Member, Membership};
use progress::Progress;

#[derive(Serialize)]
pub struct Listing {
    groups: Vec<Summary>,
    total: usize,
    next: Option<String>,
    /// Why groups may be missing.
    errors: Vec<ApiError>,
}

#[derive(Serialize)]
struct Summary {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    protocol_type: String,
    state: String,
    coordinator: NodeId,
    member_count: Option<usize>,
    topics: Option<Vec<String>>,
    lag: Option<u64>,
    lag_seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    summary: Summary,
    assignor: String,
    members: Vec<Member>,
    offsets: Vec<Progress>,
}

impl Summary {
    fn add_up(&mut self, offsets: &[Progress]) {
        let mut topics: Vec<_> = offsets.iter().map(|it| it.topic.clone()).collect();
        topics.dedup();
        self.topics = Some(topics);
        self.lag = offsets.iter().map(|it| it.lag).sum::<Option<_>>().filter(|_| !offsets.is_empty());
        self.lag_seconds = offsets.iter().filter_map(|it| it.lag_seconds).max_by(f64::total_cmp);
    }
}

pub async fn list(
    Extension(session): Visit,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<Listing>, ApiError> {
    let (mut all, errors) = list_everywhere(&*session).await;
    let may_describe = |id: &str| session.may(Operation::Describe, ResourceType::Group, id);
    if !session.may_describe_cluster() {
        all.retain(|id, _| may_describe(id));
    }
    let mut page = paging.cut(all.into_values(), |group| &group.id)?;
    let mut by_coordinator = BTreeMap::<_, Vec<_>>::new();
    for group in page.items.iter_mut().filter(|group| may_describe(&group.id)) {
        by_coordinator.entry(group.coordinator).or_default().push(group);
    }
    let filling: Vec<_> =
        by_coordinator.into_iter().map(|(at, groups)| fill(&*session, at, groups)).collect();
    join_all(filling).await;
    Ok(Json(Listing { groups: page.items, total: page.total, next: page.next, errors }))
}

async fn list_everywhere(session: &(dyn Session + 'static)) -> (BTreeMap<String, Summary>, Vec<ApiError>) {
    let image = session.image();
    let homes = image.topic_named(CONSUMER_OFFSETS_TOPIC).map_or(&[][..], |topic| &topic.partitions);
    let mut brokers: Vec<_> = homes.iter().map(|home| home.leader).collect();
    brokers.sort_unstable();
    brokers.dedup();
    let (mut groups, mut errors) = (BTreeMap::new(), Vec::new());
    if brokers.first() == Some(&NO_LEADER) {
        brokers.remove(0);
        errors.push(ApiError::kafka(ErrorCode::CoordinatorNotAvailable, "some groups have no coordinator"));
    }
    let asking: Vec<_> = brokers.iter().map(|&it| session.ask(it, 5, ListGroupsRequest::default())).collect();
    for (coordinator, answer) in brokers.into_iter().zip(join_all(asking).await) {
        let listed = answer.and_then(|answer| {
            ApiError::check(answer.error_code, coordinator, "to list its groups").map(|()| answer.groups)
        });
        for group in listed.map_err(|error| errors.push(error)).unwrap_or_default() {
            let summary = Summary {
                id: group.group_id.to_string(),
                kind: group.group_type.to_string(),
                protocol_type: group.protocol_type.to_string(),
                state: group.group_state.to_string(),
                coordinator,
                member_count: None,
                topics: None,
                lag: None,
                lag_seconds: None,
            };
            groups.insert(summary.id.clone(), summary);
        }
    }
    (groups, errors)
}

type Inspection = (Result<Membership, ApiError>, Result<Vec<Progress>, ApiError>);

async fn inspect(
    session: &(dyn Session + 'static),
    coordinator: NodeId,
    ids: Vec<String>,
) -> Result<Vec<Inspection>, ApiError> {
    let ids: Vec<_> = ids.into_iter().map(|id| GroupId(StrBytes::from_string(id))).collect();
    let (members, offsets) =
        join(members::describe(session, coordinator, &ids), progress::measure(session, coordinator, &ids))
            .await;
    Ok(members?.into_iter().zip(offsets?).collect())
}

async fn fill(session: &(dyn Session + 'static), coordinator: NodeId, groups: Vec<&mut Summary>) {
    let ids = groups.iter().map(|group| group.id.clone()).collect();
    let found = inspect(session, coordinator, ids).await.unwrap_or_default();
    for (group, (membership, offsets)) in groups.into_iter().zip(found) {
        group.member_count = membership.ok().map(|it| it.members.len());
        if let Ok(offsets) = offsets {
            group.add_up(&offsets);
        }
    }
}

pub async fn describe_by_path(
    Extension(session): Visit,
    Name(id): Name,
    _: Parameters<Nothing>,
) -> Result<Json<Detail>, ApiError> {
    describe(&*session, id).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chosen {
    id: String,
}

/// No URL's path can hold the ids ``, `.` and `..`.
pub async fn describe_by_query(
    Extension(session): Visit,
    Parameters(Chosen { id }): Parameters<Chosen>,
) -> Result<Json<Detail>, ApiError> {
    describe(&*session, id).await.map(Json)
}

async fn describe(session: &(dyn Session + 'static), id: String) -> Result<Detail, ApiError> {
    session.require(Operation::Describe, ResourceType::Group, &id)?;
    let coordinator = session.coordinator(&id).ok_or_else(|| members::not_found(&id))?;
    if coordinator == NO_LEADER {
        let message = format!("group {id:?} has no coordinator");
        return Err(ApiError::kafka(ErrorCode::CoordinatorNotAvailable, message));
    }
    let (membership, offsets) = inspect(session, coordinator, vec![id.clone()]).await?.remove(0);
    let (Membership { kind, protocol_type, state, assignor, members }, offsets) = (membership?, offsets?);
    let mut summary = Summary {
        id,
        kind: kind.to_owned(),
        protocol_type,
        state,
        coordinator,
        member_count: Some(members.len()),
        topics: None,
        lag: None,
        lag_seconds: None,
    };
    summary.add_up(&offsets);
    Ok(Detail { summary, assignor, members, offsets })
}
