//! The node's id, and the check that its controller quorum is itself alone.

use super::listeners::{Listeners, split_address};
use super::{ConfigError, Input};

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";
const ALONE: &str = "Millrace runs as a lone node";

pub(super) fn node_id(input: &Input) -> Result<Option<i32>, ConfigError> {
    let broker_id = input.optional("broker.id").filter(|&id: &i32| id >= 0);
    match (input.optional("node.id"), broker_id) {
        (Some(node_id), Some(broker_id)) if node_id != broker_id => {
            Err(input.refuse("broker.id", format!("this contradicts node.id={node_id}; remove one of them")))
        }
        (node_id, broker_id) => Ok(node_id.or(broker_id)),
    }
}

pub(super) fn check_alone(
    input: &Input,
    node_id: Option<i32>,
    listeners: &Listeners,
) -> Result<(), ConfigError> {
    let roles = input.list("process.roles");
    if !(roles.contains(&"broker") && roles.contains(&"controller")) {
        return Err(input.refuse("process.roles", format!("{ALONE}; set it to broker,controller")));
    }
    for (index, voter) in input.list(VOTERS).into_iter().enumerate() {
        let id = voter.split_once('@').and_then(|(id, address)| split_address(address).and(id.parse().ok()));
        let complaint = match id {
            None => format!("{voter:?} is not ID@HOST:PORT; write it like 1@localhost:9093"),
            Some(_) if index > 0 => format!("{ALONE}, without other voters; remove this setting"),
            Some(id) if Some(id) != node_id => {
                format!("{ALONE} and is its own voter; set node.id={id}, or remove this setting")
            }
            Some(_) => continue,
        };
        return Err(input.refuse(VOTERS, complaint));
    }
    for (index, server) in input.list(BOOTSTRAP_SERVERS).into_iter().enumerate() {
        let complaint = match split_address(server) {
            None => format!("{server:?} is not HOST:PORT; write it like localhost:9093"),
            Some((host, port)) if index == 0 && listeners.is_own_controller(host, port) => continue,
            Some(_) => format!("{ALONE} and cannot join other controllers; remove this setting"),
        };
        return Err(input.refuse(BOOTSTRAP_SERVERS, complaint));
    }
    Ok(())
}
