//! Requests that read and change ACLs, SCRAM users and quotas.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest,
    DescribeAclsRequest, DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
};
use millrace_security::sasl::scram::{self, Hash};

use crate::{Client, Setup, text};

/// In a filter, the code that selects every value.
const ANY: i8 = 1;

impl Setup {
    /// An authorizer that allows everything to callers who do not log in.
    pub fn lenient_authorizer(self) -> Self {
        self.set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .set("super.users", "User:ANONYMOUS")
    }
}

/// Lets the principal read one topic, from anywhere.
pub fn allow_reading(principal: &str, topic: &str) -> CreateAclsRequest {
    let acl = AclCreation::default().with_resource_type(2).with_resource_pattern_type(3);
    let acl = acl.with_operation(3).with_permission_type(3).with_host(text("*"));
    CreateAclsRequest::default()
        .with_creations(vec![acl.with_principal(text(principal)).with_resource_name(text(topic))])
}

pub fn describe_acls() -> DescribeAclsRequest {
    let request = DescribeAclsRequest::default().with_resource_type_filter(ANY).with_pattern_type_filter(ANY);
    let request = request.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None);
    request.with_operation(ANY).with_permission_type(ANY)
}

pub fn delete_acls_of(principal: &str) -> DeleteAclsRequest {
    let filter = DeleteAclsFilter::default().with_resource_type_filter(ANY).with_pattern_type_filter(ANY);
    let filter = filter.with_resource_name_filter(None).with_host_filter(None).with_operation(ANY);
    let filter = filter.with_permission_type(ANY).with_principal_filter(Some(text(principal)));
    DeleteAclsRequest::default().with_filters(vec![filter])
}

/// A SCRAM-SHA-256 credential.
pub fn set_password(user: &str, password: &str) -> AlterUserScramCredentialsRequest {
    let (hash, salt) = (Hash::Sha256, &b"salt"[..]);
    let upsertion = ScramCredentialUpsertion::default().with_name(text(user)).with_mechanism(hash.code());
    let salted = scram::salted_password(hash, password, salt, 4096);
    let upsertion =
        upsertion.with_iterations(4096).with_salt(salt.into()).with_salted_password(salted.into());
    AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])
}

pub fn delete_password(user: &str) -> AlterUserScramCredentialsRequest {
    let deletion =
        ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(Hash::Sha256.code());
    AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion])
}

/// `None` is the type's default entity, or removes the quota.
pub fn alter_quota(
    (kind, name): (&str, Option<&str>),
    key: &str,
    value: Option<f64>,
) -> AlterClientQuotasRequest {
    let entity = EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text));
    let op =
        OpData::default().with_key(text(key)).with_value(value.unwrap_or(0.0)).with_remove(value.is_none());
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![op]);
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

impl Client {
    #[track_caller]
    pub fn set_quota(&mut self, entity: (&str, Option<&str>), key: &str, value: Option<f64>) {
        let result = self.call(&alter_quota(entity, key, value), 1).entries.remove(0);
        assert_eq!(result.error_code, 0, "{result:?}");
    }

    /// A line for each ACL, SCRAM credential and quota.
    pub fn all_access(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for resource in self.call(&describe_acls(), 3).resources {
            lines.extend(
                resource.acls.iter().map(|acl| format!("{} on {}", acl.principal, resource.resource_name)),
            );
        }
        for user in self.call(&DescribeUserScramCredentialsRequest::default(), 0).results {
            lines.extend(user.credential_infos.iter().map(|it| format!("{} by {}", user.user, it.mechanism)));
        }
        for entry in self.call(&DescribeClientQuotasRequest::default(), 1).entries.unwrap_or_default() {
            let name = entry.entity[0].entity_name.as_deref().unwrap_or("default");
            lines.extend(entry.values.iter().map(|it| format!("{name} has {}={}", it.key, it.value)));
        }
        lines
    }
}
