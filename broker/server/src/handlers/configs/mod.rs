//! The APIs that read and change the settings of topics and brokers.

pub mod alter;
pub mod describe;
mod stores;

use millrace_state::access::Operation;
use millrace_state::controller::{ConfigResource, Refusal};
use millrace_state::metadata::{NodeId, validate_topic_name};
use millrace_wire::ErrorCode;

use super::Call;
use super::admin::{invalid_request, unauthorized};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

/// What [`resource`] gives, if the caller has `operation` on it.
fn permitted_resource(
    call: &Call,
    operation: Operation,
    kind: i8,
    name: &str,
) -> Result<ConfigResource, Refusal> {
    let admission = match kind {
        TOPIC => call.require_on_topic(operation, name),
        GROUP => call.require_on_group(operation, name),
        BROKER | BROKER_LOGGER | CLIENT_METRICS => call.require_on_cluster(operation),
        _ => Ok(()),
    };
    admission.map_err(unauthorized)?;
    resource(kind, name, call.shard.node.id)
}

/// What a request's type and name stand for. A broker speaks only for itself, as only it knows its file.
fn resource(kind: i8, name: &str, this_broker: NodeId) -> Result<ConfigResource, Refusal> {
    let complaint = match kind {
        TOPIC => {
            validate_topic_name(name).map_err(|why| Refusal::new(ErrorCode::InvalidTopicException, why))?;
            return Ok(ConfigResource::Topic(name.to_owned()));
        }
        BROKER if name.is_empty() => return Ok(ConfigResource::Broker(None)),
        BROKER => match name.parse::<NodeId>() {
            Ok(id) if id == this_broker => return Ok(ConfigResource::Broker(Some(id))),
            Ok(id) => {
                format!("Unexpected broker id, expected {this_broker} or empty string, but received {id}")
            }
            Err(_) => format!("Broker id must be an integer, but it is: {name:.256}"),
        },
        BROKER_LOGGER => "Millrace has no loggers to configure.".into(),
        CLIENT_METRICS => "Millrace does not collect client metrics.".into(),
        GROUP => "Millrace has no settings for single groups: use the broker's group.* settings.".into(),
        _ => format!("Unknown resource type {kind}."),
    };
    Err(invalid_request(&complaint))
}
