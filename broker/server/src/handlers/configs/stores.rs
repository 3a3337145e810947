//! A change of a listener's key store or trust store is tried on this broker before it is recorded.

use std::collections::BTreeSet;

use millrace_state::controller::{ConfigChange, ConfigEdit, ConfigResource, Refusal};
use millrace_state::settings::{Configs, store_listener};
use millrace_wire::ErrorCode;

use crate::handlers::Call;
use crate::handlers::admin::invalid_request;

pub async fn check(call: &Call, change: ConfigChange) -> Result<ConfigChange, Refusal> {
    let ConfigResource::Broker(scope) = change.resource else { return Ok(change) };
    let before =
        call.shard.image().broker_configs.get(&scope).map(|it| Configs::clone(it)).unwrap_or_default();
    let mut after = if change.replace_all { Configs::new() } else { before.clone() };
    for (key, edit) in &change.edits {
        match edit {
            ConfigEdit::Set(value) => after.insert(key.clone(), value.clone()),
            _ => after.remove(key),
        };
    }
    // Setting the same value again asks whether the file is good. What is removed may be of a former listener.
    let edited = change.edits.iter().map(|(key, _)| key).filter(|key| after.contains_key(*key));
    let removed = before.keys().filter(|key| !after.contains_key(*key));
    let tls = call.shard.node.tls.clone();
    let removed = removed.filter_map(|key| store_listener(key)).filter(|name| tls.has(name));
    let listeners: BTreeSet<_> =
        edited.filter_map(|key| store_listener(key)).chain(removed).map(String::from).collect();
    if listeners.is_empty() {
        return Ok(change);
    }
    if scope.is_none() {
        return Err(invalid_request("A listener's stores are set for one broker at a time: name its id."));
    }
    let checked =
        millrace_runtime::off_shard(move || listeners.iter().try_for_each(|it| tls.check(it, &after)));
    checked
        .await
        .map(|()| change)
        .map_err(|why| Refusal::new(ErrorCode::InvalidConfig, format!("{why:.1000}")))
}
