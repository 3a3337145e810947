//! Who a caller has proved to be.

use std::fmt;
use std::sync::Arc;

const USER_PREFIX: &str = "User:";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(format!("{USER_PREFIX}{name}").into())
    }

    /// Any caller on a listener that asks for no proof.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    /// `User:NAME`, as ACLs and `super.users` write it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        &self.0[USER_PREFIX.len()..]
    }
}

/// For logs: a name can't begin a new line.
impl fmt::Display for Principal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(out)
    }
}
