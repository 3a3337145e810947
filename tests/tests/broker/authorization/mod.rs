//! ACLs on every request. The super user is anonymous, and `alice` logs in on a listener of her own.

mod brokers;
mod cluster_cases;
mod group_cases;
mod rules;
mod table;
mod topic_cases;
mod transaction_cases;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest};
use millrace_state::access::{CLUSTER_NAME, Operation, PatternType, Permission, ResourceType};
use millrace_tests::cluster::Port;
use millrace_tests::sasl::plain_jaas;
use millrace_tests::{Broker, Client, Setup, text};

const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
const USERS: &str = "listener.name.sasl_plaintext.plain.sasl.jaas.config";
const ANY: i8 = 1;

struct Guarded {
    broker: Broker,
    admin: Client,
    for_users: Port,
}

impl Guarded {
    fn start() -> Self {
        Self::with(|setup| setup)
    }

    fn with(change: impl FnOnce(Setup) -> Setup) -> Self {
        let for_users = Port::reserve();
        let setup = Broker::setup()
            .set("listeners", format!("PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://{}", for_users.address))
            .set("sasl.enabled.mechanisms", "PLAIN")
            .set(USERS, plain_jaas(&["broker", "alice"]))
            .set(AUTHORIZER.0, AUTHORIZER.1)
            .set("super.users", "User:CN=ops,O=Example ; User:ANONYMOUS;")
            .set("group.consumer.assignment.interval.ms", 0)
            .set("offsets.topic.num.partitions", 2)
            .set("transaction.state.log.num.partitions", 2);
        let broker = change(setup).start();
        Self { admin: broker.client(), broker, for_users }
    }

    fn alice(&self) -> Client {
        log_in(&self.for_users, "alice")
    }

    #[track_caller]
    fn grant(&mut self, operation: Operation, kind: ResourceType, name: &str) {
        self.add(acl(operation, kind, name));
    }

    #[track_caller]
    fn add(&mut self, acl: AclCreation) {
        let response = self.admin.call(&CreateAclsRequest::default().with_creations(vec![acl]), 3);
        assert_eq!(response.results[0].error_code, 0, "{response:?}");
    }

    #[track_caller]
    fn revoke_all(&mut self) {
        assert_eq!(self.admin.call(&delete_acls(None), 3).filter_results[0].error_code, 0);
    }
}

#[track_caller]
fn log_in(port: &Port, user: &str) -> Client {
    Client::connect(&port.address.to_string()).logged_in_as(user)
}

/// Allows it to `alice`, from anywhere.
fn acl(operation: Operation, kind: ResourceType, name: &str) -> AclCreation {
    AclCreation::default()
        .with_resource_type(kind.code())
        .with_resource_name(text(if kind == ResourceType::Cluster { CLUSTER_NAME } else { name }))
        .with_resource_pattern_type(PatternType::Literal.code())
        .with_principal(text("User:alice"))
        .with_host(text("*"))
        .with_operation(operation.code())
        .with_permission_type(Permission::Allow.code())
}

fn delete_acls(name: Option<&str>) -> DeleteAclsRequest {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(name.map(text))
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    DeleteAclsRequest::default().with_filters(vec![filter])
}
