//! Group lag on one broker.

use kafka_protocol::messages::DeleteGroupsRequest;
use millrace_tests::groups::{Seat, group_id, join};
use millrace_tests::records::{batch, batch_of, timed};
use millrace_tests::{now_ms, requests};

use super::with_http;

const HOUR_MS: i64 = 3_600_000;
const RECORDS: &str = r#"millrace_group_lag_records{group="g",topic="t"}"#;
const SECONDS: &str = r#"millrace_group_lag_seconds{group="g",topic="t"}"#;

#[test]
fn lag_is_the_sum_of_the_records_and_the_age_of_the_oldest() {
    let broker = with_http().set("group.initial.rebalance.delay.ms", 0).start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 2, &[("internal.segment.bytes", "200")]);
    for hours in [9, 7, 5, 3] {
        client.append(&topic, 0, batch_of([timed(now_ms() - hours * HOUR_MS)]));
    }
    client.append(&topic, 1, batch(&["a", "b", "c"]));
    client.await_coordinators();
    let seat = client.found_group(join("g", "other", "").with_session_timeout_ms(600_000), b"");
    let hours_at = |records| (broker.await_metrics(&[(RECORDS, records)]).value(SECONDS) / 3600.0).floor();

    assert_eq!(
        [(0, 1), (1, 1)].map(|(index, offset)| client.commit(&seat.commit("t", index, offset))),
        [0, 0]
    );
    assert_eq!(hours_at(3 + 2), 7.0);
    assert_eq!(broker.metrics().value(r#"millrace_group_members{group="g"}"#), 1.0);
    client.call(&requests::delete_records(&topic, 0, 3), 2);
    client.commit(&seat.commit("t", 1, 2));
    assert_eq!(hours_at(3 + 1), 3.0);
    client.commit(&seat.commit("t", 0, 4));
    client.commit(&seat.commit("t", 1, i64::MAX));
    broker.await_metrics(&[(RECORDS, 0), (SECONDS, 0), ("millrace_group_unmeasured_offsets", 0)]);
}

#[test]
fn a_marker_at_the_end_has_no_age_and_a_record_without_a_time_is_unmeasured() {
    let broker = with_http().set("transaction.partition.verification.enable", false).start();
    let mut client = broker.client();
    let (topic, producer) = (client.create_topic("t", 1, &[]), client.init_producer());
    client.append_transactional(&topic, producer, 0, &["a"]);
    client.mark(&topic, producer, true);
    client.await_coordinators();
    client.commit(&Seat::outside("g").commit("t", 0, 1));
    broker.await_metrics(&[(RECORDS, 1), (SECONDS, 0)]);
    client.append(&topic, 0, batch_of([timed(-1)]));
    let metrics = broker.await_metrics(&[(RECORDS, 2), ("millrace_group_unmeasured_offsets", 1)]);
    assert_eq!(metrics.find(SECONDS), None);
}

#[test]
fn group_ids_stay_text_and_only_the_worst_lags_are_shown() {
    let broker = with_http().set("http.metrics.max.group.lags", 1).start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append(&topic, 0, batch(&["a", "b", "c"]));
    client.await_coordinators();
    let odd = "é\"} 1\nforged{a=\"\\\x1b";
    for (group, offset) in [(odd, 0), ("g", 2), (&"long".repeat(1000), 0)] {
        assert_eq!(client.commit(&Seat::outside(group).commit("t", 0, offset)), 0);
    }
    let metrics = broker.await_metrics(&[
        (r#"millrace_group_lag_records{group="é\"} 1\nforged{a=\"\\\\u001b",topic="t"}"#, 3),
        ("millrace_groups", 3),
        ("millrace_group_lags_left_out", 1),
        ("millrace_group_unmeasured_offsets", 1),
    ]);
    assert_eq!(metrics.find(RECORDS), None);
    client.call(&DeleteGroupsRequest::default().with_groups_names(vec![group_id(odd)]), 2);
    assert!(!broker.await_metrics(&[(RECORDS, 1)]).0.contains("forged"));
}
