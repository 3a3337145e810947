//! How this node reaches other nodes: by which listener, with which protocol and as which user.

use millrace_security::Protocol;
use millrace_security::sasl::jaas::Jaas;
use millrace_security::sasl::{Login, Mechanism};
use millrace_state::settings::listener_key;

use super::listeners::Listeners;
use super::{ConfigError, Input, Roles};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Channel {
    /// In upper case.
    pub listener: String,
    pub protocol: Protocol,
    /// With SASL.
    pub login: Option<Login>,
}

/// One that this node never uses is the default, and needs no settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Channels {
    pub brokers: Channel,
    pub controllers: Channel,
}

impl Channels {
    pub(super) fn read(
        input: &Input,
        roles: Roles,
        listeners: &Listeners,
        inter_broker_listener: &str,
    ) -> Result<Self, ConfigError> {
        let mut channels = Self::default();
        if roles.controller && listeners.controllers.is_empty() {
            return Ok(channels);
        }
        if let Some(listener) = listeners.clients.iter().find(|it| it.name == inter_broker_listener) {
            channels.brokers = Channel::read(
                input,
                &listener.name,
                listener.protocol,
                "sasl.mechanism.inter.broker.protocol",
            )?;
        }
        if let Some((name, protocol)) = &listeners.to_controllers {
            channels.controllers =
                Channel::read(input, name, *protocol, "sasl.mechanism.controller.protocol")?;
        }
        Ok(channels)
    }
}

impl Channel {
    fn read(
        input: &Input,
        listener: &str,
        protocol: Protocol,
        mechanism_key: &str,
    ) -> Result<Self, ConfigError> {
        let login = protocol.has_sasl().then(|| login(input, listener, mechanism_key)).transpose()?;
        Ok(Self { listener: listener.into(), protocol, login })
    }
}

fn login(input: &Input, listener: &str, mechanism_key: &str) -> Result<Login, ConfigError> {
    let mechanism = Mechanism::parse(input.text(mechanism_key).unwrap_or_default()).map_err(|why| {
        input.refuse(mechanism_key, format!("nodes log in to {listener} with this, but {why}"))
    })?;
    let key = listener_key(listener, &format!("{}.sasl.jaas.config", mechanism.name().to_lowercase()));
    let Some(text) = input.known.get(&key) else {
        let complaint = format!("this node logs in to {listener}; set this, with a username and a password");
        return Err(input.refuse(&key, complaint));
    };
    let login = Jaas::parse(text).and_then(|jaas| jaas.login(mechanism));
    login.map_err(|why| input.refuse(&key, format!("this node logs in to {listener} with this, but {why}")))
}
