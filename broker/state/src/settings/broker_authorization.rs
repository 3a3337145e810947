//! Broker settings that turn ACLs on.

use super::setting::{Section, Support, key, unset};
use super::value::Kind::{Boolean, String};

pub(super) const SECTIONS: &[Section] = &[Section {
    title: "Authorization",
    support: Support::Honoured,
    settings: &[
        key("authorizer.class.name", String, "")
            .doc("`org.apache.kafka.metadata.authorizer.StandardAuthorizer` enforces ACLs."),
        unset("super.users", String)
            .internal()
            .doc("Who may do anything, whatever the ACLs say: `User:admin;User:broker`."),
        key("allow.everyone.if.no.acl.found", Boolean, "false")
            .internal()
            .doc("Whether a resource that no ACL covers is open to all."),
    ],
}];
