//! `listeners`, `advertised.listeners` and the protocols behind their names.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use millrace_security::Protocol;
use millrace_state::settings::{BROKER, Configs, listener_key};

use super::{ConfigError, Input, Roles};

const PROTOCOL_MAP: &str = "listener.security.protocol.map";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// Empty for all interfaces. An IPv6 address has no brackets.
    pub host: String,
    /// 0 for any free port.
    pub port: u16,
    /// As written in `advertised.listeners`. `advertised_address` fills in what it leaves open.
    pub advertised: Option<(String, u16)>,
    pub protocol: Protocol,
}

impl Listener {
    /// Where clients are told to connect, once the listener is bound to `bound_port`.
    pub fn advertised_address(&self, bound_port: u16) -> (String, u16) {
        let (host, port) = self.advertised.clone().unwrap_or_else(|| (self.host.clone(), 0));
        (if is_wildcard(&host) { machine_name() } else { host }, if port == 0 { bound_port } else { port })
    }

    pub(super) fn is_advertised_to_others(&self) -> bool {
        self.advertised.as_ref().is_some_and(|(host, _)| !is_loopback(host))
    }

    /// `NAME://HOST:PORT`
    fn parse(text: &str) -> Option<Self> {
        let (name, address) = text.split_once("://")?;
        let (host, port) = split_address(address)?;
        let listener = Self {
            name: name.to_uppercase(),
            host: host.into(),
            port,
            advertised: None,
            protocol: Protocol::Plaintext,
        };
        (!name.is_empty() && name.chars().all(is_name_character)).then_some(listener)
    }
}

/// All listeners, split by whom they are for.
pub(super) struct Listeners {
    pub clients: Vec<Listener>,
    pub controllers: Vec<Listener>,
    /// The name and protocol of the controllers' listener, which a broker needs too.
    pub to_controllers: Option<(String, Protocol)>,
}

impl Listeners {
    pub fn read(input: &Input, roles: Roles) -> Result<Self, ConfigError> {
        let controller_names: Vec<_> =
            input.list("controller.listener.names").into_iter().map(str::to_uppercase).collect();
        let mut all = parse_list(input, "listeners")?;
        check_ports(input, &all)?;
        let protocols = protocols(input, &all, &controller_names)?;
        for Listener { name, protocol, .. } in &mut all {
            *protocol = *protocols.get(name).ok_or_else(|| no_protocol(input, "listeners", name))?;
        }
        for Listener { name, host, port, .. } in parse_list(input, "advertised.listeners")? {
            let refuse = |complaint| Err(input.refuse("advertised.listeners", complaint));
            if !host.is_empty() && is_wildcard(&host) {
                return refuse(format!(
                    "clients cannot connect to {host}; give this machine's name or address"
                ));
            }
            match all.iter_mut().find(|listener| listener.name == name) {
                Some(listener) => listener.advertised = Some((host, port)),
                None if controller_names.contains(&name) => {}
                None => {
                    return refuse(format!("{name} is not in listeners; add it there, or remove it here"));
                }
            }
        }
        let (controllers, clients): (Vec<_>, _) =
            all.into_iter().partition(|l| controller_names.contains(&l.name));
        let is_open = clients.iter().all(|it| it.protocol == Protocol::Plaintext);
        let to_controllers = match controllers.first().map(|it| &it.name).or(controller_names.first()) {
            Some(_) if roles.controller && controllers.is_empty() => None,
            Some(name) if !is_open && !protocols.contains_key(name) => {
                return Err(no_protocol(input, "controller.listener.names", name));
            }
            name => name.map(|name| (name.clone(), protocols.get(name).copied().unwrap_or_default())),
        };
        let complaint = match (&clients[..], &controllers[..]) {
            ([], _) if roles.broker => {
                "none of these is for clients; add one such as PLAINTEXT://127.0.0.1:9092".into()
            }
            ([Listener { name, .. }, ..], _) if !roles.broker => format!(
                "a controller that is no broker serves no clients; name {name} in controller.listener.names, or remove it"
            ),
            (_, [Listener { name, .. }, ..]) if !roles.controller => {
                format!("{name} is for controllers; remove it, or add controller to process.roles")
            }
            (_, [_, Listener { name, .. }, ..]) => format!("a controller has one listener; remove {name}"),
            _ => return Ok(Self { clients, controllers, to_controllers }),
        };
        Err(input.refuse("listeners", complaint))
    }

    /// Whether the address is plainly this node's own controller listener. Names are not resolved.
    pub fn is_own_controller(&self, host: &str, port: u16) -> bool {
        let Some(own) = self.controllers.first() else { return is_loopback(host) };
        let is_here = is_loopback(host) && (is_loopback(&own.host) || is_wildcard(&own.host));
        let is_same_ip =
            |ip: IpAddr| own.host.parse().ok().is_none_or(|own: IpAddr| own.is_unspecified() || own == ip);
        own.advertised.as_ref().is_some_and(|(name, at)| name.eq_ignore_ascii_case(host) && *at == port)
            || own.port == port
                && (own.host.eq_ignore_ascii_case(host)
                    || is_here && host.parse().ok().is_none_or(is_same_ip))
    }
}

fn parse_list(input: &Input, key: &str) -> Result<Vec<Listener>, ConfigError> {
    let mut listeners: Vec<Listener> = Vec::new();
    for item in input.list(key) {
        let listener = Listener::parse(item).ok_or_else(|| {
            let examples = "PLAINTEXT://localhost:9092 or PLAINTEXT://[::1]:9092";
            input.refuse(key, format!("{item:?} is not NAME://HOST:PORT; write it like {examples}"))
        })?;
        if listeners.iter().any(|earlier| earlier.name == listener.name) {
            return Err(input.refuse(key, format!("{} appears twice; give each its own name", listener.name)));
        }
        listeners.push(listener);
    }
    Ok(listeners)
}

/// As in Kafka, only an IPv4 and an IPv6 address may share a port.
fn check_ports(input: &Input, listeners: &[Listener]) -> Result<(), ConfigError> {
    let is_v6 = |listener: &Listener| listener.host.parse::<IpAddr>().ok().map(|address| address.is_ipv6());
    for (index, a) in listeners.iter().enumerate() {
        for b in listeners[index + 1..].iter().filter(|b| b.port == a.port && a.port != 0) {
            if is_v6(a).zip(is_v6(b)).is_none_or(|(a_is_v6, b_is_v6)| a_is_v6 == b_is_v6) {
                let complaint = format!("{} and {} share port {}; give each its own", a.name, b.name, a.port);
                return Err(input.refuse("listeners", complaint));
            }
        }
    }
    Ok(())
}

/// By listener name.
fn protocols(
    input: &Input,
    listeners: &[Listener],
    controller_names: &[String],
) -> Result<BTreeMap<String, Protocol>, ConfigError> {
    let map = input.text(PROTOCOL_MAP).unwrap_or_default().to_uppercase();
    let mut protocols = BTreeMap::new();
    // Beside a secured listener, the controllers' must not be left open by an oversight.
    let is_secured = |it: &Listener| Protocol::named(&it.name).is_some_and(|it| it != Protocol::Plaintext);
    if !input.is_set(PROTOCOL_MAP) && !listeners.iter().any(is_secured) {
        protocols.extend(controller_names.iter().map(|name| (name.clone(), Protocol::Plaintext)));
    }
    for item in map.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let pair =
            item.split_once(':').and_then(|(name, protocol)| Some((name, Protocol::named(protocol.trim())?)));
        let (name, protocol) = pair.ok_or_else(|| {
            input.refuse(
                PROTOCOL_MAP,
                format!("{item:?} is not NAME:PROTOCOL; write it like INTERNAL:PLAINTEXT"),
            )
        })?;
        protocols.insert(name.trim().to_owned(), protocol);
    }
    Ok(protocols)
}

fn no_protocol(input: &Input, key: &str, name: &str) -> ConfigError {
    input.refuse(
        key,
        format!(
            "{name} has no protocol; add {name}:PLAINTEXT to {PROTOCOL_MAP}, or SSL or SASL_SSL in its place"
        ),
    )
}

/// `listener.name.NAME.KEY`, or else `KEY`, or else its default.
pub fn value_for_listener(settings: &Configs, name: &str, key: &str) -> Option<String> {
    let written = settings.get(&listener_key(name, key)).or(settings.get(key)).map(String::as_str);
    written.or_else(|| BROKER.get(key)?.default).map(String::from)
}

/// `HOST:PORT`, where the host may be empty or an IPv6 address.
pub(super) fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
    let without_zone = host.split('%').next()?;
    let is_name = host.len() <= 255 && host.chars().all(is_name_character);
    (is_name || without_zone.parse::<Ipv6Addr>().is_ok()).then_some((host, port.parse().ok()?))
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')
}

pub(super) fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|address: IpAddr| address.is_unspecified())
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn machine_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").map_or("localhost".into(), |name| name.trim().into())
}
