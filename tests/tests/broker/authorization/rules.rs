//! What the table of APIs does not show: settings, hosts, changes under way, patterns and the log.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, FindCoordinatorRequest, InitProducerIdRequest,
};
use millrace_state::access::Operation::{Create, Describe, IdempotentWrite, Read, Write};
use millrace_state::access::{PatternType, Permission, ResourceType};
use millrace_tests::groups::subscribe;
use millrace_tests::markers::transactional_batch;
use millrace_tests::records::batch;
use millrace_tests::requests::{self, FETCH_VERSION, LATEST};
use millrace_tests::{Client, ErrorCode, markers, text, wait_until};
use uuid::Uuid;

use super::topic_cases::metadata;
use super::{Guarded, acl, delete_acls};

const DENIED: i16 = 29;
const TOPIC: ResourceType = ResourceType::Topic;

#[test]
fn a_denial_outweighs_a_grant_and_each_holds_for_its_host_only() {
    let mut guarded = Guarded::start();
    let (topic, mut alice) = (guarded.admin.create_topic("orders", 1, &[]), guarded.alice());
    let mut write = || alice.produce(&topic, 0, batch(&["a"])).error_code;
    let from = |host| {
        acl(Write, TOPIC, "ord")
            .with_resource_pattern_type(PatternType::Prefixed.code())
            .with_host(text(host))
    };
    guarded.add(from("127.0.0.2"));
    assert_eq!(write(), DENIED);
    guarded.add(from("127.0.0.1"));
    guarded.add(from("127.0.0.2").with_permission_type(Permission::Deny.code()));
    assert_eq!(write(), 0);
    guarded.add(from("*").with_principal(text("User:*")).with_permission_type(Permission::Deny.code()));
    assert_eq!(write(), DENIED);
    assert_eq!(guarded.admin.append(&topic, 0, batch(&["a super user's"])), 1);
    guarded.broker.restart();
    assert_eq!(guarded.alice().produce(&topic, 0, batch(&["a"])).error_code, DENIED);
    assert_eq!(guarded.broker.client().offset(&topic, 0, LATEST), 2);
}

#[test]
fn with_allow_everyone_a_resource_is_open_until_its_first_acl() {
    let mut guarded = Guarded::with(|setup| setup.set("allow.everyone.if.no.acl.found", true));
    let mut alice = guarded.alice();
    let (open, closed) = (alice.create_topic("open", 1, &[]), alice.create_topic("closed", 1, &[]));
    guarded.add(acl(Read, TOPIC, "closed").with_principal(text("User:bob")));
    alice.init_producer();
    alice.append(&open, 0, batch(&["a"]));
    assert_eq!(alice.produce(&closed, 0, batch(&["a"])).error_code, DENIED);
}

#[test]
fn a_denied_user_has_no_topic_created() {
    let mut guarded = Guarded::start();
    let mut alice = guarded.alice();
    for key_type in [0, 1] {
        assert_ne!(alice.call(&FindCoordinatorRequest::default().with_key_type(key_type), 3).error_code, 0);
    }
    let mut first_use = || alice.call(&metadata("new"), 12).topics[0].error_code;
    for operation in [Create, Describe] {
        guarded.revoke_all();
        guarded.grant(operation, TOPIC, "new");
        assert_eq!(first_use(), DENIED);
    }
    assert_eq!(guarded.admin.call(&metadata("").with_topics(None), 12).topics, []);
    guarded.grant(Create, ResourceType::Cluster, "");
    assert_eq!(first_use(), 0);
}

#[test]
fn a_producer_id_takes_the_right_to_write_somewhere_and_a_transaction_that_to_its_id() {
    let mut guarded = Guarded::start();
    let (topic, mut alice) = (guarded.admin.create_topic("orders", 1, &[]), guarded.alice());
    let anonymous = InitProducerIdRequest::default().with_transactional_id(None);
    guarded.grant(Read, TOPIC, "*");
    assert_eq!(alice.call(&anonymous, 4).error_code, ErrorCode::ClusterAuthorizationFailed.code());
    for (operation, kind) in [(IdempotentWrite, ResourceType::Cluster), (Write, TOPIC)] {
        guarded.revoke_all();
        guarded.grant(operation, kind, "orders");
        alice.init_producer();
    }
    let request =
        markers::produce("id", &topic, [(0, transactional_batch(alice.init_producer(), 0, &["a"]))]);
    let code = alice.call(&request, 12).responses[0].partition_responses[0].error_code;
    assert_eq!(code, ErrorCode::TransactionalIdAuthorizationFailed.code());
    assert_eq!(guarded.admin.offset(&topic, 0, LATEST), 0);
}

#[test]
fn a_fetch_session_stops_serving_a_topic_whose_acl_has_gone() {
    let mut guarded = Guarded::start();
    let (topic, mut alice) = (guarded.admin.create_topic("orders", 2, &[]), guarded.alice());
    guarded.grant(Read, TOPIC, "orders");
    let session_id = alice
        .call(&requests::fetch(&topic, [(0, 0), (1, 0)]).with_session_epoch(0), FETCH_VERSION)
        .session_id;
    let mut epochs = 1..;
    let mut next = || {
        let request = requests::fetch(&topic, []).with_topics(Vec::new()).with_session_id(session_id);
        let response = alice.call(&request.with_session_epoch(epochs.next().unwrap()), FETCH_VERSION);
        let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
        BTreeSet::from_iter(
            partitions
                .map(|it| (it.partition_index, it.error_code, it.records.is_some_and(|it| !it.is_empty()))),
        )
    };
    assert_eq!(next(), [].into());
    guarded.revoke_all();
    guarded.admin.append(&topic, 0, batch(&["secret"]));
    assert_eq!(next(), [(0, DENIED, false), (1, DENIED, false)].into(), "the idle partition too");
    guarded.grant(Read, TOPIC, "orders");
    assert_eq!(next(), [(0, 0, true), (1, 0, false)].into());
}

/// Subscribes to all topics that begin with `t`, and gives up at once what it is told to.
struct Member {
    request: ConsumerGroupHeartbeatRequest,
    topics: BTreeSet<Uuid>,
}

impl Member {
    fn new(id: &str) -> Self {
        let request = subscribe("group", id, &[]).with_subscribed_topic_regex(Some(text("t.*")));
        Self { request, topics: BTreeSet::new() }
    }

    fn beat(&mut self, client: &mut Client) -> &BTreeSet<Uuid> {
        let response = client.call(&self.request, 1);
        assert_eq!(response.error_code, 0);
        self.request.member_epoch = response.member_epoch;
        let assigned = response.assignment.expect("a full heartbeat is answered in full").topic_partitions;
        self.topics = assigned.iter().map(|it| it.topic_id).collect();
        let owned = assigned
            .into_iter()
            .map(|it| TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions));
        self.request.topic_partitions = Some(owned.collect());
        &self.topics
    }
}

#[test]
fn a_pattern_gives_each_member_only_the_topics_that_it_may_describe() {
    let mut guarded = Guarded::start();
    guarded.admin.await_coordinators();
    let [seen, hidden] = ["t-seen", "t-hidden"].map(|name| guarded.admin.create_topic(name, 4, &[]).id);
    guarded.grant(Read, ResourceType::Group, "group");
    guarded.grant(Describe, TOPIC, "t-seen");
    let (mut alice, mut hers, mut his) = (guarded.alice(), Member::new("hers"), Member::new("his"));
    assert_eq!(hers.beat(&mut alice), &[seen].into());

    // The other member's heartbeats compute targets, which must not hand her the newer topic either.
    let newer = guarded.admin.create_topic("t-newer", 4, &[]).id;
    wait_until("the super user to get the rest", || {
        let has_rest = his.beat(&mut guarded.admin).is_superset(&[hidden, newer].into());
        assert!(hers.beat(&mut alice).is_subset(&[seen].into()));
        has_rest
    });
    assert_eq!(guarded.admin.call(&his.request.with_member_epoch(-1), 1).error_code, 0);
    wait_until("her to be alone", || hers.beat(&mut alice) == &[seen].into());
    guarded.admin.call(&delete_acls(Some("t-seen")), 3);
    assert_eq!(hers.beat(&mut alice), &[].into());
    hers.beat(&mut alice);

    // The next coordinator never knew what was hidden from her.
    guarded.grant(Describe, TOPIC, "*");
    guarded.broker.restart();
    guarded.broker.client().await_coordinators();
    assert_eq!(hers.beat(&mut guarded.alice()), &[seen, hidden, newer].into());
}

#[test]
fn denials_are_logged_as_single_lines_and_cannot_flood_the_log() {
    let guarded = Guarded::start();
    let names: Vec<_> = (0..5_000).map(|nth| format!("line\nbreak-{nth}")).collect();
    guarded.alice().metadata(&Vec::from_iter(names.iter().map(String::as_str)));
    guarded.broker.wait_for_log(r#"denied User:alice from 127.0.0.1: Describe on Topic "line\nbreak-0""#);
    assert!(guarded.broker.log().matches("denied").count() < names.len() / 2);
}
