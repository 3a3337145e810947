//! Listing, describing and deleting groups.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    GroupId, ListGroupsRequest, consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;
use millrace_wire::ErrorCode;

use super::Coordinator;
use super::classic::CONSUMER_PROTOCOL_TYPE;
use super::entity::Membership;
use super::env::text;

impl Coordinator {
    pub fn list(&self, request: &ListGroupsRequest) -> Vec<ListedGroup> {
        // The filters are run once for each word, not once for each group.
        let passing = |filter: &[StrBytes], words: &[&'static str]| -> Vec<&'static str> {
            let is_named = |word: &str| filter.iter().any(|named| named.trim().eq_ignore_ascii_case(word));
            words.iter().copied().filter(|word| filter.is_empty() || is_named(word)).collect()
        };
        let types = passing(&request.types_filter, &["classic", "consumer"]);
        let states =
            ["Empty", "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling", "Stable"];
        let states = passing(&request.states_filter, &states);
        let listed = self.groups.values().filter_map(|group| {
            let (group_type, state, protocol_type) = match &group.membership {
                Membership::Classic(classic) => ("classic", classic.state_name(), classic.protocol_type()),
                Membership::Consumer(consumer) => ("consumer", consumer.state_name(), CONSUMER_PROTOCOL_TYPE),
            };
            (types.contains(&group_type) && states.contains(&state)).then(|| {
                ListedGroup::default()
                    .with_group_id(GroupId(text(&group.id)))
                    .with_protocol_type(text(protocol_type))
                    .with_group_state(state.into())
                    .with_group_type(group_type.into())
            })
        });
        listed.collect()
    }

    pub fn describe_classic(&self, version: i16, id: &str) -> describe_groups_response::DescribedGroup {
        let problem = match self.groups.get(id).map(|group| &group.membership) {
            Some(Membership::Classic(classic)) => return classic.describe(),
            Some(Membership::Consumer(_)) => "is not a classic group",
            None => "not found",
        };
        let dead = describe_groups_response::DescribedGroup::default()
            .with_group_id(GroupId(text(id)))
            .with_group_state("Dead".into());
        if version < 6 {
            return dead;
        }
        dead.with_error_code(ErrorCode::GroupIdNotFound.code())
            .with_error_message(Some(format!("Group {id} {problem}.").into()))
    }

    pub fn describe_consumer(&self, id: &str) -> consumer_group_describe_response::DescribedGroup {
        let refused =
            consumer_group_describe_response::DescribedGroup::default().with_group_id(GroupId(text(id)));
        let problem = match self.groups.get(id).map(|group| &group.membership) {
            _ if id.is_empty() => return refused.with_error_code(ErrorCode::InvalidGroupId.code()),
            Some(Membership::Consumer(consumer)) => return consumer.describe(&self.env),
            Some(Membership::Classic(_)) => "is not a consumer group",
            None => "not found",
        };
        refused
            .with_error_code(ErrorCode::GroupIdNotFound.code())
            .with_error_message(Some(format!("Group {id} {problem}.").into()))
    }

    pub fn delete_group(&mut self, id: &str) -> Result<(), ErrorCode> {
        if !self.groups.get(id).ok_or(ErrorCode::GroupIdNotFound)?.is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        self.remove_group(id);
        Ok(())
    }
}
