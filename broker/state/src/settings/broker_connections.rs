//! Broker settings that limit connections.

use super::Configs;
use super::setting::{Allowed, Section, Support, key};
use super::value::Kind::{Int, String};

const NO_LIMIT: &str = "2147483647";

/// All can change at run time.
pub(super) const CONNECTION_LIMITS: [&str; 4] = [
    "max.connections",
    "max.connections.per.ip",
    "max.connections.per.ip.overrides",
    "max.connection.creation.rate",
];

pub(super) const SECTIONS: &[Section] = &[Section {
    title: "Connection limits",
    support: Support::Honoured,
    settings: &[
        key("max.connections", Int, NO_LIMIT)
            .at_least(0)
            .doc("Most open connections. The inter-broker listener may exceed it, if there is another."),
        key("max.connections.per.ip", Int, NO_LIMIT)
            .at_least(0)
            .doc("Most open connections from one address."),
        key("max.connections.per.ip.overrides", String, "")
            .allow(Allowed::ConnectionCounts)
            .doc("Limits for single addresses or hosts, as `HOST:COUNT,...`."),
        key("max.connection.creation.rate", Int, NO_LIMIT)
            .at_least(0)
            .doc("Most new connections in a second. The others wait."),
    ],
}];

/// Reads `HOST:COUNT,...`. An IPv6 address may have brackets.
pub fn connection_counts(text: &str) -> Option<Vec<(&str, usize)>> {
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(connection_count).collect()
}

fn connection_count(item: &str) -> Option<(&str, usize)> {
    let (host, count) = item.rsplit_once(':')?;
    let host = host.trim();
    let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
    let is_name = (1..=255).contains(&host.len())
        && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
    (is_name || host.parse::<std::net::Ipv6Addr>().is_ok()).then_some((host, count.trim().parse().ok()?))
}

/// Refuses limits that let nobody in.
pub fn check_connection_limits(configs: &Configs) -> Result<(), &'static str> {
    let overrides = configs.get("max.connections.per.ip.overrides").and_then(|text| connection_counts(text));
    if is_zero(configs, "max.connections.per.ip")
        && overrides.into_iter().flatten().all(|(_, count)| count == 0)
    {
        return Err(
            "max.connections.per.ip can be 0 only if max.connections.per.ip.overrides lets some host in",
        );
    }
    Ok(())
}

pub(super) fn check_changed_connection_limits(configs: &Configs) -> Result<(), &'static str> {
    if is_zero(configs, "max.connections") {
        return Err("max.connections must be at least 1, or nobody could connect to raise it");
    }
    check_connection_limits(configs)
}

fn is_zero(configs: &Configs, name: &str) -> bool {
    configs.get(name).is_some_and(|text| text.trim().parse() == Ok(0))
}
