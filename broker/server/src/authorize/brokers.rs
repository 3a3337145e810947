//! Who may act as a broker. A false follower could make a leader commit records that no replica has.

use millrace_security::sasl::Mechanism;
use millrace_security::{Principal, Protocol};
use millrace_state::access::{Operation, ResourceType, Verdict};
use millrace_state::metadata::{ACCESS_LEVEL, BrokerImage, Image};
use millrace_wire::ErrorCode;

use super::{CLUSTER, deny, log_denial, require, verdict};
use crate::caller::Caller;
use crate::config::BrokerConfig;

/// Passes a super user, and a caller whom an ACL gives one of `operations` on the cluster. Where no ACL has a
/// say, the listener decides.
pub fn require_broker(
    config: &BrokerConfig,
    image: &Image,
    caller: &Caller,
    operations: &[Operation],
) -> Result<(), ErrorCode> {
    let settings = &config.authorization;
    let is_open = !settings.is_on && config.listeners.iter().all(|it| it.protocol == Protocol::Plaintext);
    if is_open || settings.is_super_user(&caller.principal) {
        return Ok(());
    }
    if settings.is_on {
        let verdicts =
            || operations.iter().map(|&it| verdict(image, caller, it, ResourceType::Cluster, CLUSTER));
        if verdicts().any(|it| it == Verdict::Allowed) {
            return Ok(());
        }
        if !settings.allows_without_acls || verdicts().any(|it| it == Verdict::Denied) {
            return Err(deny(caller, Operation::ClusterAction, ResourceType::Cluster, CLUSTER));
        }
    }
    let listener = &*caller.listener;
    let mut running = image.brokers.values().filter(|broker| !broker.fenced || broker.starting);
    if listener == config.replication.inter_broker_listener || running.any(|it| connects_to(it, listener)) {
        return Ok(());
    }
    log_denial(caller, format_args!("a broker's request on {listener}, which is no inter-broker listener"));
    Err(ErrorCode::ClusterAuthorizationFailed)
}

/// Brokers disagree while `inter.broker.listener.name` is being changed, so each registers its own first.
fn connects_to(broker: &BrokerImage, listener: &str) -> bool {
    if broker.max_feature_level < ACCESS_LEVEL {
        return broker.endpoint(listener).is_some();
    }
    broker.endpoints.first().is_some_and(|endpoint| endpoint.listener == listener)
}

/// For the controller listener, which serves nodes only.
pub fn admits_node(config: &BrokerConfig, image: &Image, caller: &Caller) -> bool {
    let (settings, operation, kind) =
        (&config.authorization, Operation::ClusterAction, ResourceType::Cluster);
    // Where no ACL has a say, the listener decides. But SCRAM's users are the clients' too.
    let needs_a_grant =
        settings.is_on && !settings.is_super_user(&caller.principal) && may_be_a_client(config, caller);
    if needs_a_grant && verdict(image, caller, operation, kind, CLUSTER) != Verdict::Allowed {
        deny(caller, operation, kind, CLUSTER);
        return false;
    }
    require(config, image, caller, operation, kind, CLUSTER).is_ok()
}

fn may_be_a_client(config: &BrokerConfig, caller: &Caller) -> bool {
    let own = config.channels.controllers.login.as_ref().map(|login| Principal::user(&login.user));
    let mut mechanisms = config.sasl.listener(&caller.listener).into_iter().flat_map(|it| &it.mechanisms);
    mechanisms.any(|it| matches!(it, Mechanism::Scram(_))) && own.as_ref() != Some(&caller.principal)
}
