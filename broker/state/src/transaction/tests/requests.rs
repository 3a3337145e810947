//! Each request in each state.

use kafka_protocol::messages::ListTransactionsRequest;

use super::super::producers::LAST_EPOCH;
use super::*;

fn next(producer: Producer) -> Producer {
    Producer { epoch: producer.epoch + 1, ..producer }
}

#[test]
fn a_new_instance_aborts_the_open_transaction_and_fences_the_old_one() {
    let mut rig = Rig::new();
    let old = rig.open_at(0);
    assert_eq!(rig.init(None), Err(Hitch::Completing { for_ms: 0 }));
    let marker = rig.deliver().marker;
    assert_eq!((marker.commits, marker.producer_epoch), (false, 1));
    assert_eq!(rig.init(None), Ok(Producer { epoch: 2, ..old }));
    assert_eq!(rig.add(old, &[0]), refused(ProducerFenced));
    assert_eq!(rig.init(Some(old)), refused(ProducerFenced));
    for flow in [SameEpoch, NewEpoch] {
        assert_eq!(rig.end(old, false, flow), refused(ProducerFenced));
    }
}

#[test]
fn a_fenced_instance_cannot_abort_its_successors_transaction() {
    let mut rig = Rig::new();
    let old = rig.init(None).unwrap();
    rig.open_at(1);
    assert_eq!((rig.init(Some(old)), rig.status()), (refused(ProducerFenced), Status::Ongoing));
}

#[test]
fn a_request_for_a_new_epoch_may_be_repeated_with_the_next_coordinator() {
    for (epoch, expected) in [(7, Producer { id: 1, epoch: 8 }), (LAST_EPOCH, Producer { id: 2, epoch: 0 })] {
        let mut rig = Rig::new();
        let producer = rig.open_at(epoch);
        rig.end(producer, true, SameEpoch).unwrap();
        rig.deliver();
        for _ in 0..3 {
            assert_eq!(rig.init(Some(producer)), Ok(expected));
            rig.fail_over();
        }
    }
}

#[test]
fn the_older_flow_ends_only_an_open_transaction_and_keeps_its_epoch() {
    let mut rig = Rig::new();
    let producer = rig.init(None).unwrap();
    for commits in [true, false] {
        assert_eq!(rig.end(producer, commits, SameEpoch), refused(InvalidTxnState));
    }
    for commits in [true, false] {
        rig.add(producer, &[0]).unwrap();
        assert_eq!(rig.end(producer, commits, SameEpoch), Ok(producer));
        let delivery = rig.deliver();
        let marker = delivery.marker;
        assert_eq!((marker.commits, marker.producer_epoch, delivery.transaction_version), (commits, 0, 0));
        assert_eq!(rig.end(producer, commits, SameEpoch), Ok(producer));
        assert_eq!(rig.end(producer, !commits, SameEpoch), refused(InvalidTxnState));
    }
}

#[test]
fn a_delayed_end_cannot_end_the_next_transaction() {
    let mut rig = Rig::new();
    let first = rig.open_at(0);
    for _ in 0..2 {
        assert_eq!(rig.end(first, true, NewEpoch), Ok(next(first)));
        assert_eq!(rig.end(first, false, NewEpoch), refused(InvalidTxnState));
    }
    assert_eq!(rig.deliver().marker.producer_epoch, 1);
    rig.add(next(first), &[2]).unwrap();
    assert_eq!((rig.end(first, true, NewEpoch), rig.status()), (refused(ProducerFenced), Status::Ongoing));
}

#[test]
fn the_newer_flow_may_abort_nothing_but_not_commit_it() {
    let mut rig = Rig::new();
    let producer = rig.init(None).unwrap();
    assert_eq!(rig.end(producer, true, NewEpoch), refused(InvalidTxnState));
    assert_eq!(rig.end(producer, false, NewEpoch), Ok(next(producer)));
    assert_eq!((rig.stored().producer, rig.deliveries.len()), (next(producer), 0));
    assert_eq!(rig.add(producer, &[0]), refused(ProducerFenced));
}

#[test]
fn the_last_epochs_transaction_ends_with_a_new_producer_id() {
    let mut rig = Rig::new();
    let (old, new) = (rig.open_at(LAST_EPOCH), Producer { id: 2, epoch: 0 });
    assert_eq!(rig.end(old, true, NewEpoch), Ok(new));
    rig.fail_over();
    assert_eq!(rig.end(old, true, NewEpoch), Ok(new));
    assert_eq!(rig.add(new, &[0]), Err(Hitch::Completing { for_ms: 0 }));
    let marker = rig.deliver().marker;
    assert_eq!((marker.producer_id, marker.producer_epoch), (old.id, i16::MAX));
    rig.pass(1000);
    rig.fail_over();
    assert_eq!((rig.end(old, true, NewEpoch), rig.add(new, &[0])), (Ok(new), Ok(())));
}

#[test]
fn a_producer_that_times_out_in_its_last_epoch_goes_on_with_a_new_id() {
    let recoveries: [fn(&mut Rig, Producer) -> _; 2] =
        [|rig, old| rig.init(Some(old)), |rig, old| rig.end(old, false, NewEpoch)];
    for recover in recoveries {
        let mut rig = Rig::new();
        let old = rig.open_at(LAST_EPOCH);
        rig.pass(TIMEOUT_MS);
        rig.deliver();
        assert_eq!(rig.add(next(old), &[0]), refused(ProducerFenced));
        for _ in 0..2 {
            assert_eq!(recover(&mut rig, old), Ok(Producer { id: 2, epoch: 0 }));
        }
    }
}

#[test]
fn a_timeout_counts_from_the_first_partition_whoever_coordinates() {
    let mut rig = Rig::new();
    let producer = rig.open_at(0);
    rig.pass(1000);
    rig.add(producer, &[2]).unwrap();
    rig.fail_over();
    rig.pass(TIMEOUT_MS - 1001);
    assert_eq!(rig.status(), Status::Ongoing);
    rig.pass(1);
    assert!(!rig.deliver().marker.commits);
    assert_eq!(rig.end(producer, true, NewEpoch), refused(InvalidTxnState));
    assert_eq!(rig.init(Some(producer)), Ok(next(producer)));
}

#[test]
fn a_transaction_takes_two_writes_when_another_follows() {
    let mut rig = Rig::new();
    let mut producer = rig.init(None).unwrap();
    for _ in 0..10 {
        rig.add(producer, &[0]).unwrap();
        rig.add(producer, &[0]).unwrap();
        producer = rig.end(producer, true, NewEpoch).unwrap();
        rig.deliver();
    }
    assert_eq!((rig.writes, rig.stored().status), (21, Status::PrepareCommit));
    rig.pass(rig.coordinator.next_deadline_ms().unwrap());
    assert_eq!(rig.stored().status, Status::CompleteCommit);
}

#[test]
fn markers_are_sent_again_until_each_partition_has_one_or_is_gone() {
    let mut rig = Rig::new();
    let producer = rig.open_at(0);
    rig.add(producer, &[2]).unwrap();
    rig.end(producer, true, NewEpoch).unwrap();
    let first = rig.answer(&[Ok(()), Err(NotLeaderOrFollower), Err(UnknownTopicOrPartition)]);
    assert!(rig.deliveries.is_empty());
    rig.pass(10);
    rig.coordinator.delivered(&first, &[Ok(()); 3]);
    assert_eq!(
        rig.answer(&[Err(InvalidProducerEpoch), Err(NetworkException)]).partitions,
        partitions(&[1, 2])
    );
    rig.coordinator.apply_image(image(&TOPIC_SIZES));
    rig.commit();
    assert_eq!(rig.answer(&[Err(NetworkException)]).partitions, partitions(&[2]));
    rig.coordinator.apply_image(image(&[0, 4]));
    assert_eq!(rig.status(), Status::CompleteCommit);
}

#[test]
fn the_next_coordinator_sends_a_prepared_transactions_markers() {
    let mut rig = Rig::new();
    let producer = rig.open_at(0);
    rig.end(producer, true, SameEpoch).unwrap();
    rig.fail_over();
    rig.pass(10 * TIMEOUT_MS);
    let Delivery { marker, partitions: sent, .. } = rig.deliver();
    assert_eq!((marker.commits, marker.coordinator_epoch, sent), (true, 1, partitions(&[0, 1])));
}

#[test]
fn verification_adds_nothing() {
    let mut rig = Rig::new();
    let producer = rig.open_at(0);
    let verify =
        |rig: &Rig, id, producer| rig.coordinator.verify_partitions(id, producer, &partitions(&[1, 2]));
    assert_eq!(verify(&rig, ID, producer), Ok(vec![Ok(()), Err(TransactionAbortable)]));
    assert_eq!(verify(&rig, ID, next(producer)), Err(ProducerFenced));
    assert_eq!(verify(&rig, "other", producer), Err(InvalidProducerIdMapping));
    rig.end(producer, true, SameEpoch).unwrap();
    assert_eq!(verify(&rig, ID, producer), Err(ConcurrentTransactions));
    rig.deliver();
    assert_eq!(verify(&rig, ID, producer), Ok(vec![Err(TransactionAbortable); 2]));
}

#[test]
fn an_unused_id_expires_and_gives_its_room_back() {
    let config = TransactionConfig { id_expiration_ms: 100, max_state_bytes: 500, ..Default::default() };
    let mut rig = Rig::with(config);
    let other = |rig: &mut Rig| rig.ask(|coordinator| coordinator.init("other", TIMEOUT_MS, None));
    let producer = rig.open_at(0);
    rig.pass(200);
    assert_eq!(other(&mut rig), refused(PolicyViolation));
    rig.end(producer, true, SameEpoch).unwrap();
    rig.deliver();
    rig.pass(100);
    assert_eq!((rig.log.len(), rig.coordinator.size_bytes), (0, 0));
    assert_eq!(rig.add(producer, &[0]), refused(InvalidProducerIdMapping));
    assert!(other(&mut rig).is_ok());
}

#[test]
fn a_transaction_has_only_so_many_partitions() {
    let mut rig = Rig::with(TransactionConfig { max_partitions_bytes: 20, ..Default::default() });
    let producer = rig.open_at(0);
    assert_eq!(rig.add(producer, &[2, 3]), refused(PolicyViolation));
    rig.end(producer, true, NewEpoch).unwrap();
    assert_eq!(rig.deliver().partitions, partitions(&[0, 1]));
}

#[test]
fn a_list_has_the_ids_that_pass_every_filter() {
    let mut rig = Rig::new();
    rig.open_at(0);
    rig.ask(|coordinator| coordinator.init("zählung", TIMEOUT_MS, None)).unwrap();
    rig.pass(100);
    let list = |request: ListTransactionsRequest| {
        let listed = rig.coordinator.list(&ListFilter::new(&request).unwrap());
        Vec::from_iter(listed.iter().map(|it| it.transactional_id.to_string())).join(" ")
    };
    let all = ListTransactionsRequest::default;
    assert_eq!(list(all()), "payments zählung");
    assert_eq!(list(all().with_state_filters(vec!["Empty".into(), "Dead".into()])), "zählung");
    assert_eq!(list(all().with_state_filters(vec!["empty".into()])), "");
    assert_eq!(list(all().with_producer_id_filters(vec![1.into()])), "payments");
    assert_eq!(list(all().with_transactional_id_pattern(Some("z.hlung|pay".into()))), "zählung");
    let ongoing = || all().with_state_filters(vec!["Ongoing".into()]);
    assert_eq!([99, 100].map(|ms| list(ongoing().with_duration_filter(ms))), ["payments", ""]);
}
