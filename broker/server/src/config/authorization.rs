//! Whether ACLs are enforced, and on whom.

use millrace_security::Principal;

use super::{ConfigError, Input};

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuthorizationSettings {
    pub is_on: bool,
    /// Whether a resource that no ACL covers is open to all.
    pub allows_without_acls: bool,
    super_users: Vec<Principal>,
}

impl AuthorizationSettings {
    pub fn is_super_user(&self, principal: &Principal) -> bool {
        self.super_users.contains(principal)
    }

    /// Whether ACLs decide what this principal may do.
    #[inline]
    pub fn binds(&self, principal: &Principal) -> bool {
        self.is_on && !self.is_super_user(principal)
    }

    pub(super) fn read(input: &Input) -> Result<Self, ConfigError> {
        const KEY: &str = "authorizer.class.name";
        let is_on = match input.text(KEY).unwrap_or_default() {
            "" => false,
            AUTHORIZER => true,
            _ => {
                return Err(input.refuse(KEY, format!("Millrace cannot load Java classes; use {AUTHORIZER}")));
            }
        };
        let allows_without_acls = input.flag("allow.everyone.if.no.acl.found");
        Ok(Self { is_on, allows_without_acls, super_users: super_users(input)? })
    }

    /// For a file that looks as if it restricted access, and does not.
    pub(super) fn warning(&self, input: &Input) -> Option<String> {
        const KEY: &str = "allow.everyone.if.no.acl.found";
        (!self.is_on && input.is_set(KEY) && !self.allows_without_acls)
            .then(|| input.about(KEY, format!("no ACL is enforced; set authorizer.class.name={AUTHORIZER}")))
    }
}

/// Semicolons separate them, since a certificate's name has commas.
fn super_users(input: &Input) -> Result<Vec<Principal>, ConfigError> {
    const KEY: &str = "super.users";
    let items = input.text(KEY).unwrap_or_default().split(';').map(str::trim).filter(|it| !it.is_empty());
    let parse = |item: &str| match item.strip_prefix("User:") {
        Some(name) if name.replace(", ", ",").contains(",User:") => {
            Err(input.refuse(KEY, "a comma is part of a name; separate users with semicolons"))
        }
        Some(name) if !name.is_empty() => Ok(Principal::user(name)),
        _ => Err(input.refuse(KEY, format!("{item:?} is not User:NAME; write it like User:admin;User:ops"))),
    };
    items.map(parse).collect()
}
