//! Checks of the settings that clients send. The messages are Kafka's where it has one.
//!
//! They quote only the start of a client's text, so that a response can always carry them.

use super::broker_connections::{CONNECTION_LIMITS, check_changed_connection_limits};
use super::{Configs, Layers, Setting, TOPIC, Value, broker_setting, store_listener};

/// Whether a broker setting can change at run time: throttles, limits on connections, the defaults of
/// topics and a listener's stores can.
pub fn is_dynamic(name: &str) -> bool {
    const OTHERS: [&str; 5] = [
        "producer.id.expiration.ms",
        "transaction.partition.verification.enable",
        "leader.replication.throttled.rate",
        "follower.replication.throttled.rate",
        "replica.alter.log.dirs.io.max.bytes.per.second",
    ];
    OTHERS.contains(&name)
        || CONNECTION_LIMITS.contains(&name)
        || store_listener(name).is_some()
        || TOPIC.iter().any(|setting| setting.inherits.first() == Some(&name))
}

/// Checks all the settings that a topic would have.
pub fn validate_topic_configs(configs: &Configs) -> Result<(), String> {
    for (name, text) in configs {
        check(TOPIC.get(name).ok_or_else(|| format!("Unknown topic config name: {name:.256}"))?, text)?;
    }
    check_compaction_lags(&Configs::new(), configs)
}

/// Checks all the run-time settings that a broker, or the cluster, would have.
pub fn validate_broker_configs(configs: &Configs) -> Result<(), String> {
    let mut fixed = Vec::new();
    for (name, text) in configs {
        match broker_setting(name) {
            None => return Err(format!("Unknown broker config name: {name:.256}")),
            Some(setting) if is_dynamic(name) => check(setting, text)?,
            Some(_) => fixed.push(format!("{name:.256}")),
        }
    }
    if !fixed.is_empty() {
        return Err(format!("Cannot update these configs dynamically: [{}]", fixed.join(", ")));
    }
    if Layers::of_file(configs).broker_value("log.retention.ms") == Some(Value::Integer(0)) {
        return Err("log.retention.ms must be at least 1, or -1 for no limit".into());
    }
    check_changed_connection_limits(configs)?;
    check_compaction_lags(configs, &Configs::new())
}

fn check(setting: &Setting, text: &str) -> Result<(), String> {
    const MAX_VALUE_BYTES: usize = i16::MAX as usize;
    let checked = match text.len() {
        // The older versions of DescribeConfigs could not carry it.
        length if length > MAX_VALUE_BYTES => {
            Err(format!("Value must be no longer than {MAX_VALUE_BYTES} bytes"))
        }
        _ => setting.accept(text).map(drop),
    };
    let text = if setting.is_sensitive() { "[hidden]" } else { text };
    checked.map_err(|why| format!("Invalid value {text:.256} for configuration {}: {why}", setting.name))
}

fn check_compaction_lags(broker: &Configs, topic: &Configs) -> Result<(), String> {
    let lag_ms = |name| Layers::of_file(broker).topic_value(topic, name).and_then(Value::integer);
    match (lag_ms("min.compaction.lag.ms"), lag_ms("max.compaction.lag.ms")) {
        (Some(min), Some(max)) if min > max => Err(format!(
            "conflict topic config setting min.compaction.lag.ms ({min}) > max.compaction.lag.ms ({max})"
        )),
        _ => Ok(()),
    }
}
