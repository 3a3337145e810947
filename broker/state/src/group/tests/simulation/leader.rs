//! The assignor of a classic group's leader.

use std::collections::BTreeMap;

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::protocol::StrBytes;

use crate::group::tests::{Slot, Slots, decode_subscription};

/// Deals each topic out in turn, but holds back what another member still owns. Tells whether it gave out all.
pub fn assign(members: &[JoinGroupResponseMember], sizes: &[i32]) -> (Vec<(StrBytes, Slots)>, bool) {
    let mut members: Vec<_> = members
        .iter()
        .map(|member| (member.member_id.clone(), decode_subscription(&member.metadata)))
        .collect();
    members.sort();
    let mut owners: BTreeMap<Slot, Vec<usize>> = BTreeMap::new();
    for (index, (_, (_, owned))) in members.iter().enumerate() {
        owned.iter().for_each(|&slot| owners.entry(slot).or_default().push(index));
    }
    let mut assignments: Vec<_> = members.iter().map(|(id, _)| (id.clone(), Slots::new())).collect();
    let mut is_complete = true;
    for (topic, &size) in (0..).zip(sizes) {
        let takers: Vec<_> =
            (0..members.len()).filter(|&index| members[index].1.0.contains(&topic)).collect();
        for (partition, &taker) in (0..size).zip(takers.iter().cycle()) {
            if owners.get(&(topic, partition)).is_none_or(|owners| *owners == [taker]) {
                assignments[taker].1.insert((topic, partition));
            } else {
                is_complete = false;
            }
        }
    }
    (assignments, is_complete)
}
