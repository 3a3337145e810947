//! Decides what a caller may do, from `super.users` and the ACLs of a metadata image.
//!
//! `docs/security-acls.md` has what each request needs.

mod brokers;
mod call;

pub use millrace_state::access::CLUSTER_NAME as CLUSTER;
use millrace_state::access::{Operation, ResourceType, Verdict};
use millrace_state::metadata::Image;
use millrace_wire::{ErrorCode, TopicRef};

pub use self::brokers::{admits_node, require_broker};
use crate::caller::Caller;
use crate::complaints::Complaints;
use crate::config::BrokerConfig;
use crate::metrics::{self, Event};
use crate::shard::{PlacedTopic, View};

/// No topic's name is longer.
const LOGGED_NAME_BYTES: usize = 249;

thread_local! {
    /// Apart from a shard's other warnings, which a denied client must not crowd out.
    static DENIALS: Complaints = Complaints::default();
}

/// Logs nothing, so it suits the filtering of a list.
#[inline]
pub fn allows(
    config: &BrokerConfig,
    image: &Image,
    caller: &Caller,
    operation: Operation,
    kind: ResourceType,
    name: &str,
) -> bool {
    !config.authorization.binds(&caller.principal)
        || match verdict(image, caller, operation, kind, name) {
            Verdict::Allowed => true,
            Verdict::Denied => false,
            Verdict::NoAcls => config.authorization.allows_without_acls,
        }
}

/// As [`allows`], for what the caller has asked for by name. A denial is logged.
#[inline]
pub fn require(
    config: &BrokerConfig,
    image: &Image,
    caller: &Caller,
    operation: Operation,
    kind: ResourceType,
    name: &str,
) -> Result<(), ErrorCode> {
    if allows(config, image, caller, operation, kind, name) {
        Ok(())
    } else {
        Err(deny(caller, operation, kind, name))
    }
}

/// As [`View::resolve`]. A caller without the right does not learn whether a name exists.
#[inline]
pub fn resolve<'a>(
    config: &BrokerConfig,
    view: &'a View,
    caller: &Caller,
    operation: Operation,
    topic: &TopicRef,
) -> Result<&'a PlacedTopic, ErrorCode> {
    let found = view.resolve(topic);
    if config.authorization.is_on {
        let name: &str = match topic {
            TopicRef::Name(name) => name,
            TopicRef::Id(_) => &found?.image.name,
        };
        require(config, &view.image, caller, operation, ResourceType::Topic, name)?;
    }
    found
}

fn verdict(image: &Image, caller: &Caller, operation: Operation, kind: ResourceType, name: &str) -> Verdict {
    image.acls.allows(caller.principal.as_str(), caller.peer.ip().to_canonical(), operation, kind, name)
}

#[cold]
fn deny(caller: &Caller, operation: Operation, kind: ResourceType, name: &str) -> ErrorCode {
    let name = &name[..name.floor_char_boundary(LOGGED_NAME_BYTES)];
    log_denial(caller, format_args!("{operation:?} on {kind:?} {name:?}"));
    match kind {
        ResourceType::Topic => ErrorCode::TopicAuthorizationFailed,
        ResourceType::Group => ErrorCode::GroupAuthorizationFailed,
        ResourceType::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
        _ => ErrorCode::ClusterAuthorizationFailed,
    }
}

fn log_denial(caller: &Caller, what: std::fmt::Arguments) {
    let (principal, host) = (&caller.principal, caller.peer.ip().to_canonical());
    metrics::count(Event::Denial);
    DENIALS.with(|denials| denials.warn(format_args!("denied {principal} from {host}: {what}")));
}
