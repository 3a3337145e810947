//! Offsets that are committed in transactions.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, TxnOffsetCommitRequest};
use millrace_wire::ErrorCode::{self, *};

use super::requests::{Seat, committed_offsets, group_id};
use super::rig::{NOTHING, Rig, error};
use super::*;

const SLOT: Slot = (0, 0);

fn request(seat: &Seat, producer_id: i64, (topic, partition): Slot, offset: i64) -> TxnOffsetCommitRequest {
    let partition = TxnOffsetCommitRequestPartition::default().with_partition_index(partition);
    let topic = TxnOffsetCommitRequestTopic::default().with_name(topic_name(topic));
    TxnOffsetCommitRequest::default()
        .with_group_id(group_id())
        .with_producer_id(producer_id.into())
        .with_member_id(seat.id.clone())
        .with_group_instance_id(seat.instance.clone())
        .with_generation_id(seat.epoch)
        .with_topics(vec![topic.with_partitions(vec![partition.with_committed_offset(offset)])])
}

impl Rig {
    fn offer_as(&mut self, seat: &Seat, producer_id: i64, slot: Slot, offset: i64) -> Option<ErrorCode> {
        let topics =
            self.coordinator.commit_in_transaction(&request(seat, producer_id, slot, offset), Ok(()));
        error(topics[0].partitions[0].error_code)
    }

    #[track_caller]
    fn offer(&mut self, producer_id: i64, slot: Slot, offset: i64) {
        assert_eq!(self.offer_as(&Seat::outside(), producer_id, slot, offset), None);
    }

    fn fetch(&self, (topic, partition): Slot, require_stable: bool) -> Result<i64, ErrorCode> {
        let topic = OffsetFetchRequestTopics::default().with_name(topic_name(topic));
        let topics = Some(vec![topic.with_partition_indexes(vec![partition])]);
        let request = OffsetFetchRequestGroup::default().with_group_id(group_id()).with_topics(topics);
        let found = &self.coordinator.fetch_offsets(&request, require_stable)?[0].partitions[0];
        error(found.error_code).map_or(Ok(found.committed_offset), Err)
    }

    fn delete(&mut self, (topic, partition): Slot) {
        let partitions = vec![OffsetDeleteRequestPartition::default().with_partition_index(partition)];
        let topic = OffsetDeleteRequestTopic::default().with_name(topic_name(topic));
        let request = OffsetDeleteRequest::default().with_group_id(group_id());
        let _ =
            self.coordinator.delete_offsets(&request.with_topics(vec![topic.with_partitions(partitions)]));
    }
}

#[test]
fn an_offset_is_unstable_until_its_marker_and_counts_only_if_that_commits() {
    let mut rig = Rig::new();
    for (offset, commits, before, after) in [(5, false, -1, -1), (6, true, -1, 6), (7, false, 6, 6)] {
        rig.offer(1, SLOT, offset);
        rig.end_transaction(2, true);
        rig.reload();
        assert_eq!((rig.fetch(SLOT, false), rig.fetch(SLOT, true)), (Ok(before), Err(UnstableOffsetCommit)));
        assert_eq!(rig.fetch((0, 1), true), Ok(-1));
        rig.end_transaction(1, commits);
        assert_eq!(rig.fetch(SLOT, true), Ok(after));
    }
}

#[test]
fn a_marker_waits_until_its_producers_offsets_are_written() {
    let mut rig = Rig::new();
    rig.offer(1, SLOT, 5);
    assert!(rig.coordinator.may_end_transaction(2));
    for _ in 0..2 {
        assert!(rig.coordinator.has_output() && !rig.coordinator.may_end_transaction(1));
        rig.pass(0);
    }
    assert!(!rig.coordinator.has_output() && rig.coordinator.may_end_transaction(1));
}

#[test]
fn a_refusal_by_the_partition_leaves_no_group() {
    let mut rig = Rig::new();
    let topics =
        rig.coordinator.commit_in_transaction(&request(&Seat::outside(), 1, SLOT, 5), Err(InvalidTxnState));
    assert_eq!(error(topics[0].partitions[0].error_code), Some(InvalidTxnState));
    assert_eq!(rig.offer_as(&Seat::named("a").at(1), 1, SLOT, 5), Some(IllegalGeneration));
    assert_eq!(rig.offer_as(&Seat::outside(), 1, (0, 4), 5), Some(UnknownTopicOrPartition));
    assert_eq!((rig.coordinator.group_count(), rig.coordinator.has_output()), (0, false));
}

#[test]
fn a_classic_group_fences_by_member_generation_and_instance() {
    let mut rig = Rig::new();
    let [seat, other] = rig.classic_pair([Seat::default().with_instance("i"), Seat::default()]);
    for (who, expected) in [
        (seat.clone(), None),
        (Seat::outside(), None),
        (seat.at(seat.epoch - 1), Some(IllegalGeneration)),
        (seat.at(-1), Some(IllegalGeneration)),
        (Seat::named("stranger").at(seat.epoch), Some(UnknownMemberId)),
        (other.with_instance("i"), Some(FencedInstanceId)),
    ] {
        assert_eq!(rig.offer_as(&who, 1, SLOT, 5), expected, "{who:?}");
    }
}

#[test]
fn a_consumer_group_fences_by_member_and_epoch() {
    let (mut rig, mut seat) = (Rig::new(), Seat::named("a"));
    rig.step(&mut seat, |seat| seat.subscribe(&[0], NOTHING));
    for (who, expected) in [
        (seat.clone(), None),
        (Seat::outside(), None),
        (seat.at(seat.epoch + 1), Some(IllegalGeneration)),
        (seat.at(seat.epoch - 1), Some(IllegalGeneration)),
        (Seat::named("stranger").at(seat.epoch), Some(UnknownMemberId)),
    ] {
        assert_eq!(rig.offer_as(&who, 1, SLOT, 5), expected, "{who:?}");
    }
}

#[test]
fn pending_offsets_outlast_a_change_of_protocol() {
    let (mut rig, mut seat) = (Rig::new(), Seat::named("a"));
    rig.offer(1, SLOT, 5);
    rig.step(&mut seat, |seat| seat.subscribe(&[0], NOTHING));
    rig.reload();
    rig.end_transaction(1, true);
    assert_eq!(committed_offsets(&rig.coordinator), [(SLOT, 5)].into());
}

#[test]
fn a_pending_offset_holds_off_expiry() {
    let mut rig = Rig::with(|config| config.offsets_retention_ms = 1000);
    for slot in [SLOT, (0, 1)] {
        rig.commit(&Seat::outside().commit(slot, 1));
    }
    rig.offer(1, SLOT, 5);
    rig.pass(600_000);
    assert_eq!(committed_offsets(&rig.coordinator), [(SLOT, 1)].into());
    rig.end_transaction(1, false);
    rig.pass(600_000);
    assert_eq!(rig.coordinator.group_count(), 0);
}

#[test]
fn pending_offsets_go_with_their_topic() {
    let mut rig = Rig::new();
    rig.offer(1, SLOT, 5);
    rig.offer(1, (1, 0), 6);
    rig.resize(&[0, 4]);
    assert_eq!((rig.fetch(SLOT, true), rig.fetch((1, 0), true)), (Ok(-1), Err(UnstableOffsetCommit)));
    rig.reload_with(image(&[4, 0]));
    rig.end_transaction(1, true);
    assert_eq!(committed_offsets(&rig.coordinator), [].into());
}

#[test]
fn pending_offsets_are_charged_until_their_marker() {
    let mut rig = Rig::with(|config| config.max_state_bytes = 2200);
    for producer_id in 0..10 {
        rig.offer(producer_id, SLOT, 1);
        rig.offer(producer_id, SLOT, 2);
        assert_eq!(rig.offer_as(&Seat::outside(), 99, SLOT, 3), Some(InvalidCommitOffsetSize));
        rig.end_transaction(producer_id, false);
    }
}

/// A record of the model: its producer while its transaction is open, and its offset.
type Written = (Option<i64>, i64);

#[test]
fn the_last_committed_record_in_the_log_counts_whatever_the_order_of_markers() {
    for seed in 0..200 {
        let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let mut model: BTreeMap<Slot, Vec<Written>> = [(SLOT, vec![]), ((0, 1), vec![])].into();
        for offset in 0..60 {
            let (slot, producer_id) = ((0, rng.i32(0..2)), rng.i64(0..3));
            let records = model.get_mut(&slot).unwrap();
            match rng.u8(0..20) {
                0..8 => {
                    rig.offer(producer_id, slot, offset);
                    records.push((Some(producer_id), offset));
                }
                8..10 => {
                    rig.commit(&Seat::outside().commit(slot, offset));
                    records.push((None, offset));
                }
                10 => {
                    rig.delete(slot);
                    records.clear();
                }
                11 => {
                    let _ = rig.coordinator.delete_group(GROUP);
                    model.values_mut().for_each(Vec::clear);
                }
                12..18 => {
                    let commits = rng.u8(0..3) > 0;
                    rig.end_transaction(producer_id, commits);
                    for records in model.values_mut() {
                        records
                            .retain_mut(|(by, _)| by.take_if(|by| *by == producer_id).is_none() || commits);
                    }
                }
                _ => rig.reload(),
            }
            for (&slot, records) in &model {
                let last = records.iter().rfind(|(by, _)| by.is_none()).map(|record| record.1);
                let is_open = records.iter().any(|(by, _)| by.is_some());
                let found = (rig.fetch(slot, false), rig.fetch(slot, true).is_err());
                assert_eq!(found, (Ok(last.unwrap_or(-1)), is_open), "seed {seed}, step {offset}");
            }
        }
    }
}
