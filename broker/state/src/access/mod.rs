//! Who may connect, what they may do, and how fast: SCRAM credentials, ACLs and quotas.

mod acl;
mod acls;
mod hosts;
mod quotas;
pub mod records;
mod scram;
#[cfg(test)]
mod tests;

pub use acl::{
    ANY, Acl, AclFilter, CLUSTER_NAME, Operation, PatternFilter, PatternType, Permission, ResourceType,
};
pub use acls::{Acls, Verdict};
pub use hosts::Hosts;
pub use quotas::{EntityName, QuotaEntity, QuotaKey, Quotas};
pub use scram::{MAX_ITERATIONS, MIN_ITERATIONS, ScramCredential, ScramMechanism, ScramUsers};

/// Declares an enum whose values have a code in Kafka's protocol, and a name in its tools.
macro_rules! coded {
    ($(#[$about:meta])* $name:ident { $($variant:ident = $code:literal $label:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(i8)]
        pub enum $name {
            $($variant = $code,)*
        }

        impl $name {
            pub const VALUES: &[Self] = &[$(Self::$variant,)*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::VALUES.iter().copied().find(|value| value.code() == code)
            }

            pub fn code(self) -> i8 {
                self as i8
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }
        }
    };
}
use coded;
