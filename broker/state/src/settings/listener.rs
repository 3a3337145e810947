//! Settings for one listener: `listener.name.NAME.KEY`, and `listener.name.NAME.MECHANISM.KEY`.

use super::{BROKER, Setting};

pub const LISTENER_PREFIX: &str = "listener.name.";
const MECHANISMS: [&str; 3] = [".plain", ".scram-sha-256", ".scram-sha-512"];
const FOR_MECHANISMS: [&str; 2] = ["sasl.jaas.config", "connections.max.reauth.ms"];
/// Besides those, and all of `ssl.*`.
const FOR_LISTENERS: [&str; 5] = [
    "sasl.enabled.mechanisms",
    "sasl.server.max.receive.size",
    "max.connections",
    "max.connection.creation.rate",
    "num.network.threads",
];

/// The name under which one listener has its own value of `key`.
pub fn listener_key(listener: &str, key: &str) -> String {
    format!("{LISTENER_PREFIX}{}.{key}", listener.to_lowercase())
}

/// The listener, in lower case, and the setting. A listener's name may have dots.
pub fn split_listener_key(key: &str) -> Option<(&str, &'static Setting)> {
    let rest = key.strip_prefix(LISTENER_PREFIX).filter(|rest| !rest.contains(char::is_uppercase))?;
    rest.match_indices('.').find_map(|(at, _)| {
        let (listener, setting) = (&rest[..at], BROKER.get(&rest[at + 1..])?);
        if FOR_MECHANISMS.contains(&setting.name) {
            let bare = MECHANISMS.iter().find_map(|mechanism| listener.strip_suffix(mechanism));
            return Some((bare.unwrap_or(listener), setting));
        }
        (setting.name.starts_with("ssl.") || FOR_LISTENERS.contains(&setting.name))
            .then_some((listener, setting))
    })
}

/// The definition of a broker's setting, or of one listener's.
pub fn broker_setting(key: &str) -> Option<&'static Setting> {
    BROKER.get(key).or_else(|| Some(split_listener_key(key)?.1))
}

/// The listener whose key store or trust store this names. These may change at run time.
pub fn store_listener(key: &str) -> Option<&str> {
    let (listener, setting) = split_listener_key(key)?;
    let is_store =
        ["ssl.keystore.", "ssl.truststore.", "ssl.key."].iter().any(|it| setting.name.starts_with(it));
    is_store.then_some(listener)
}
