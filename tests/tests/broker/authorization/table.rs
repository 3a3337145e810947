//! Each served API against its row in `docs/security-acls.md`.

use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, DescribeTransactionsRequest, ListTransactionsRequest,
    OffsetFetchRequest,
};
use kafka_protocol::protocol::Request;
use millrace_state::access::{Operation, ResourceType};
use millrace_tests::cluster::describe_quorum;
use millrace_tests::groups::group_id;
use millrace_tests::records::batch;
use millrace_tests::requests::{EARLIEST, LATEST};
use millrace_tests::transactions::{Flow, Transactor};
use millrace_tests::{Client, ErrorCode, Topic, text, wait_until};
use millrace_wire::api::{Api, SERVED};

use super::{Guarded, cluster_cases, group_cases, topic_cases, transaction_cases};

const MANUAL: &str = include_str!("../../../../docs/security-acls.md");

/// Sends a request at some version, and gives its error code.
pub type Probe = Box<dyn Fn(&mut Client, i16) -> i16>;
/// Prepares what the request needs, as the super user.
pub type Case = (ApiKey, fn(&mut Scene) -> Probe);

/// A case's group and transactional id have the name of its topic, which has one record.
pub struct Scene<'a> {
    pub guarded: &'a mut Guarded,
    pub topic: Topic,
    pub name: &'a str,
}

impl Scene<'_> {
    pub fn transactor(&self) -> Transactor {
        Transactor::start(self.guarded.broker.address(), self.name, Flow::Older)
    }
}

pub fn probe<R: Request + 'static>(request: R, code: impl Fn(R::Response) -> i16 + 'static) -> Probe {
    Box::new(move |client, version| code(client.call(&request, version)))
}

/// For a request whose answer, once it is allowed, is this error.
pub fn expecting(expected: ErrorCode, code: i16) -> i16 {
    if code == expected.code() { 0 } else { code }
}

/// For an answer that denies by leaving out.
pub fn unless_shown(is_shown: bool, kind: ResourceType) -> i16 {
    if is_shown { 0 } else { denial(kind) }
}

fn denial(kind: ResourceType) -> i16 {
    let code = match kind {
        ResourceType::Topic => ErrorCode::TopicAuthorizationFailed,
        ResourceType::Group => ErrorCode::GroupAuthorizationFailed,
        ResourceType::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
        _ => ErrorCode::ClusterAuthorizationFailed,
    };
    code.code()
}

fn documented_needs(api: ApiKey) -> Vec<(Operation, ResourceType)> {
    fn named<T: Copy + std::fmt::Debug>(values: &[T], name: &str) -> T {
        *values.iter().find(|it| format!("{it:?}") == name).unwrap_or_else(|| panic!("{name} is unknown"))
    }
    let row = MANUAL.lines().find_map(|line| line.strip_prefix(&format!("| {api:?} | ")));
    let (needs, _) = row.and_then(|row| row.split_once(" |")).unwrap_or_else(|| panic!("{api:?} has no row"));
    let need = |need: &str| {
        let (operation, kind) = need.split_once(" on ").expect("a need is OPERATION on TYPE");
        (named(Operation::VALUES, operation), named(ResourceType::VALUES, kind))
    };
    needs.split(", ").filter(|&need| need != "nothing").map(need).collect()
}

/// All that a case's request could change.
fn state(admin: &mut Client, topic: &Topic) -> String {
    let group = group_id(&topic.name);
    let metadata_end = admin.call(&describe_quorum(), 2).topics[0].partitions[0].high_watermark;
    let offsets = [EARLIEST, LATEST].map(|timestamp| admin.list_offset(topic, 0, timestamp));
    let classic = admin.describe_group(&topic.name);
    let members = admin.call(&ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()]), 1);
    let all_commits = OffsetFetchRequest::default().with_group_id(group).with_topics(None);
    let commits = admin.call(&all_commits.with_require_stable(true), 7);
    let ids = vec![text(&topic.name).into()];
    let transaction = admin.call(&DescribeTransactionsRequest::default().with_transactional_ids(ids), 0);
    format!("{metadata_end} {offsets:?} {classic:?} {members:?} {commits:?} {transaction:?}")
}

fn check(guarded: &mut Guarded, api: &Api, prepare: fn(&mut Scene) -> Probe) {
    let (name, needs) = (&format!("{:?}", api.key), documented_needs(api.key));
    let topic = guarded.admin.create_topic(name, 1, &[]);
    guarded.admin.append(&topic, 0, batch(&["first"]));
    let probe = prepare(&mut Scene { guarded, topic: topic.clone(), name });
    let mut alice = guarded.alice();
    for &missing in &needs {
        guarded.revoke_all();
        needs.iter().filter(|&&need| need != missing).for_each(|need| guarded.grant(need.0, need.1, name));
        let before = state(&mut guarded.admin, &topic);
        for version in api.min..=api.max {
            assert_eq!(
                probe(&mut alice, version),
                denial(missing.1),
                "{name} v{version} without {missing:?}"
            );
        }
        assert_eq!(state(&mut guarded.admin, &topic), before, "{name} without {missing:?}");
    }
    guarded.revoke_all();
    needs.iter().for_each(|need| guarded.grant(need.0, need.1, name));
    assert_eq!(probe(&mut alice, api.max), 0, "{name} with {needs:?}");
}

#[test]
fn each_api_refuses_a_user_who_lacks_any_of_its_acls_and_serves_one_who_has_them() {
    let cases =
        [topic_cases::CASES, group_cases::CASES, transaction_cases::CASES, cluster_cases::CASES].concat();
    let mut guarded = Guarded::start();
    guarded.admin.await_coordinators();
    // With both coordinators loaded, no answer changes by itself.
    Transactor::start(guarded.broker.address(), "first", Flow::Older);
    wait_until("the transactions to load", || {
        guarded.admin.call(&ListTransactionsRequest::default(), 0).error_code == 0
    });
    for api in SERVED {
        let case = cases.iter().find(|(key, _)| *key == api.key);
        check(&mut guarded, api, case.unwrap_or_else(|| panic!("{:?} has no case", api.key)).1);
    }
}
