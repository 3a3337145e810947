//! Files from ZooKeeper's days: a broker's `zookeeper.connect`, and a `zookeeper.properties`.

use super::quorum::{Address, ROLES};
use super::{ConfigError, Input};

pub(super) const CONNECT: &str = "zookeeper.connect";
const DEFAULT_PORT: u16 = 2181;
const DEFAULT_FOLDER: &str = "./millrace-controller-data";
/// Such a file gives no id, and its brokers count theirs from 0 or 1.
const DEFAULT_NODE_ID: &str = "3000";
/// They tune ZooKeeper. A name that ends in a dot stands for all that start with it.
const TUNING: [&str; 15] = [
    "4lw.",
    "admin.",
    "autopurge.",
    "globalOutstandingLimit",
    "initLimit",
    "maxClientCnxns",
    "maxSessionTimeout",
    "metricsProvider.",
    "minSessionTimeout",
    "preAllocSize",
    "snapCount",
    "standaloneEnabled",
    "syncLimit",
    "tickTime",
    "dataLogDir",
];

/// The path that may follow the last address.
pub(super) fn chroot(input: &Input) -> Option<&str> {
    input.text(CONNECT)?.split_once('/').map(|(_, path)| path).filter(|path| !path.is_empty())
}

pub(super) fn addresses(input: &Input) -> Result<Vec<Address>, ConfigError> {
    let text = input.text(CONNECT).unwrap_or_default();
    let bad = |item: &str| {
        input.refuse(CONNECT, format!("{item:?} is not HOST:PORT; write it like localhost:2181"))
    };
    if text.contains("://") {
        return Err(bad(text));
    }
    let items = text.split('/').next().unwrap_or_default().split(',').map(str::trim);
    let parse = |item: &str| {
        let with_port =
            || (!item.contains(':')).then(|| Address::parse(&format!("{item}:{DEFAULT_PORT}")))?;
        Address::parse(item).or_else(with_port).ok_or_else(|| bad(item))
    };
    items.filter(|item| !item.is_empty()).map(parse).collect()
}

/// Turns what `millrace controller` was given into a controller's settings. Returns the names of
/// ZooKeeper's settings that have no effect.
pub(super) fn adapt(input: &mut Input) -> Result<Vec<String>, ConfigError> {
    if input.is_set(ROLES) && input.list(ROLES) != ["controller"] {
        return Err(input.refuse(ROLES, "this runs a controller alone; use `millrace server` for this file"));
    }
    if let Some(key) = [CONNECT, "broker.id"].into_iter().find(|key| input.is_set(key)) {
        return Err(input.refuse(key, "this is a broker's file; use `millrace server` for it"));
    }
    let is_about = |prefix| input.unknown.keys().find(|key| key.starts_with(prefix));
    if let Some(key) = is_about("server.") {
        let cure = "for several controllers, give each a node.id and controller.quorum.voters instead";
        return Err(input.refuse(key, format!("Millrace does not read a ZooKeeper ensemble; {cure}")));
    }
    if let Some(key) =
        ["secureClientPort", "authProvider.", "requireClientAuthScheme"].into_iter().find_map(is_about)
    {
        return Err(input.refuse(key, "Millrace has no encryption or authentication; remove this setting"));
    }
    let text = |key| input.unknown.get(key).filter(|text| !text.is_empty()).cloned();
    let port = text("clientPort").map(|port| port.parse::<u16>()).transpose();
    let port = port.map_err(|_| input.refuse("clientPort", "write a port number, such as 2181"))?;
    // ZooKeeper serves every interface. Where no port is given either, loopback is the safe choice.
    let host =
        text("clientPortAddress").unwrap_or_else(|| if port.is_some() { "" } else { "127.0.0.1" }.into());
    let folder = text("dataDir").unwrap_or_else(|| DEFAULT_FOLDER.into());
    if folder.contains(',') {
        return Err(input.refuse("dataDir", "a folder's path cannot hold a comma; choose another"));
    }
    input.derive(ROLES, "controller", ROLES);
    input.derive(
        "listeners",
        &format!("CONTROLLER://{host}:{}", port.unwrap_or(DEFAULT_PORT)),
        "clientPortAddress",
    );
    input.derive("controller.listener.names", "CONTROLLER", ROLES);
    if !input.is_set("log.dir") {
        input.derive("log.dirs", &folder, "dataDir");
    }
    if !input.is_set("controller.quorum.voters") {
        input.derive("node.id", DEFAULT_NODE_ID, ROLES);
    }
    input.unknown.retain(|key, _| !["clientPort", "clientPortAddress", "dataDir"].contains(&key.as_str()));
    let tunes =
        |key: &str| TUNING.iter().any(|name| key == *name || name.ends_with('.') && key.starts_with(name));
    Ok(input
        .unknown
        .extract_if(.., |key, _| tunes(key))
        .map(|(key, _)| key.escape_debug().to_string())
        .collect())
}
