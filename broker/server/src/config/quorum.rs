//! The node's id and roles, and where it finds the controllers.

use std::fmt;
use std::time::Duration;

use millrace_state::metadata::NodeId;

use super::broker::duration_ms;
use super::listeners::{Listeners, is_wildcard, split_address};
use super::{ConfigError, Input, Listener, zookeeper};

pub(super) const ROLES: &str = "process.roles";
const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

/// Where a controller listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (host, port) = split_address(text).filter(|&(host, port)| !host.is_empty() && port != 0)?;
        Some(Self { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}:{}", self.host.escape_debug(), self.port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
}

impl Roles {
    pub(super) fn read(input: &Input) -> Result<Self, ConfigError> {
        if input.is_set(zookeeper::CONNECT) && !input.is_set(ROLES) {
            return Ok(Self { broker: true, controller: false });
        }
        match input.list(ROLES) {
            roles if roles.is_empty() => Err(input.refuse(ROLES, "name broker, controller or both")),
            roles => {
                Ok(Self { broker: roles.contains(&"broker"), controller: roles.contains(&"controller") })
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuorumSettings {
    pub roles: Roles,
    /// `None` for a broker, and for a lone node that cannot be joined.
    pub listener: Option<Listener>,
    /// The controllers that the file names. Empty if it names none but this node.
    pub seeds: Vec<Address>,
    /// The setting that names them, for messages.
    pub seeds_key: &'static str,
    pub heartbeat_interval: Duration,
    pub session_timeout_ms: u64,
    /// The silence after which a controller counts as gone.
    pub silence_ms: u64,
    pub registration_timeout: Duration,
    pub controlled_shutdown: bool,
    pub auto_leader_rebalance: bool,
    pub leader_imbalance_check_interval_ms: u64,
}

impl QuorumSettings {
    pub(super) fn read(
        input: &Input,
        node_id: Option<NodeId>,
        roles: Roles,
        listeners: &Listeners,
    ) -> Result<Self, ConfigError> {
        let mut listener = listeners.controllers.first().cloned();
        let voters = voters(input)?;
        let own = voters.iter().find(|(id, _)| Some(*id) == node_id).map(|(_, address)| address);
        let (seeds_key, mut seeds) = match voters.is_empty() {
            false => (VOTERS, voters.iter().map(|(_, address)| address.clone()).collect()),
            true if input.is_set(zookeeper::CONNECT) => (zookeeper::CONNECT, zookeeper::addresses(input)?),
            true => (BOOTSTRAP_SERVERS, bootstrap_servers(input)?),
        };
        let refuse = |complaint: String| Err(input.refuse(seeds_key, complaint));
        if let Some(twice) = seeds.iter().enumerate().find(|(nth, seed)| seeds[..*nth].contains(seed)) {
            return refuse(format!("{} appears twice; give each controller its own address", twice.1));
        }
        let is_own = |seed: &Address| match voters.is_empty() {
            true => listeners.is_own_controller(&seed.host, seed.port),
            false => own.is_some(),
        };
        if !roles.controller {
            if own.is_some() {
                return refuse("this names node.id, but process.roles has no controller; give the broker an id of its own".into());
            } else if seeds.is_empty() {
                return Err(input.refuse(
                    ROLES,
                    format!("a broker needs a controller; set {VOTERS}, or add controller here"),
                ));
            }
        } else if matches!(&seeds[..], [only] if is_own(only)) {
            seeds.clear();
        } else if let (None, [(id, _), ..]) = (node_id, &voters[..]) {
            return refuse(format!("this node's id is not given; set node.id={id}, or whichever it has"));
        }
        if roles.controller && listener.is_none() && !(roles.broker && seeds.is_empty()) {
            let cure = "add CONTROLLER://HOST:PORT to listeners and set controller.listener.names=CONTROLLER";
            let key = if seeds.is_empty() { ROLES } else { seeds_key };
            return Err(input.refuse(key, format!("other nodes cannot reach this controller; {cure}")));
        }
        if let (Some(listener), Some(own)) = (&mut listener, own)
            && listener.advertised.is_none()
            && is_wildcard(&listener.host)
        {
            listener.advertised = Some((own.host.clone(), own.port));
        }
        let check_interval_s: u64 = input.number("leader.imbalance.check.interval.seconds");
        Ok(Self {
            roles,
            listener,
            seeds,
            seeds_key,
            heartbeat_interval: Duration::from_millis(input.number("broker.heartbeat.interval.ms")),
            session_timeout_ms: input.number("broker.session.timeout.ms"),
            silence_ms: input.number("controller.quorum.fetch.timeout.ms"),
            registration_timeout: Duration::from_millis(duration_ms(
                input,
                "initial.broker.registration.timeout.ms",
            )),
            controlled_shutdown: input.flag("controlled.shutdown.enable"),
            auto_leader_rebalance: input.flag("auto.leader.rebalance.enable"),
            leader_imbalance_check_interval_ms: check_interval_s.min(u32::MAX.into()) * 1000,
        })
    }
}

pub(super) fn node_id(input: &Input) -> Result<Option<NodeId>, ConfigError> {
    let broker_id = input.optional("broker.id").filter(|&id: &i32| id >= 0);
    match (input.optional("node.id"), broker_id) {
        (Some(node_id), Some(broker_id)) if node_id != broker_id => {
            Err(input.refuse("broker.id", format!("this contradicts node.id={node_id}; remove one of them")))
        }
        (node_id, broker_id) => Ok(node_id.or(broker_id)),
    }
}

fn voters(input: &Input) -> Result<Vec<(NodeId, Address)>, ConfigError> {
    let mut voters: Vec<(NodeId, Address)> = Vec::new();
    for item in input.list(VOTERS) {
        let parts = item.split_once('@');
        let voter = parts.and_then(|(id, address)| id.parse().ok().zip(Address::parse(address)));
        let Some(voter) = voter.filter(|(id, _)| *id >= 0) else {
            return Err(
                input.refuse(VOTERS, format!("{item:?} is not ID@HOST:PORT; write it like 1@localhost:9093"))
            );
        };
        if voters.iter().any(|(id, _)| *id == voter.0) {
            return Err(
                input.refuse(VOTERS, format!("id {} appears twice; give each controller its own", voter.0))
            );
        }
        voters.push(voter);
    }
    Ok(voters)
}

fn bootstrap_servers(input: &Input) -> Result<Vec<Address>, ConfigError> {
    let parse = |item| {
        Address::parse(item).ok_or_else(|| {
            input
                .refuse(BOOTSTRAP_SERVERS, format!("{item:?} is not HOST:PORT; write it like localhost:9093"))
        })
    };
    input.list(BOOTSTRAP_SERVERS).into_iter().map(parse).collect()
}
