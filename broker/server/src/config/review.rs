//! Looks at the settings one by one: which are bad, which have no effect, and which look like mistakes.

use millrace_state::settings::{
    BROKER, Kind, LISTENER_PREFIX, Setting, Support, TOPIC, broker_setting, split_listener_key,
};

use super::{BrokerConfig, ConfigError, Input, zookeeper};

/// Settings of older Kafka versions whose loss would change how the broker is reached or what it accepts.
const REPLACED: [(&str, &str); 6] = [
    ("port", "listeners"),
    ("host.name", "listeners"),
    ("advertised.port", "advertised.listeners"),
    ("advertised.host.name", "advertised.listeners"),
    ("log.message.timestamp.difference.max.ms", "log.message.timestamp.before.max.ms"),
    ("reserved.broker.max.id", "node.id"),
];

/// Reports every bad value at once, so that a file needs one round of repairs.
pub(super) fn check_values(input: &Input) -> Result<(), ConfigError> {
    let mut problems = Vec::new();
    for (key, text) in &input.known {
        let Some(setting) = broker_setting(key) else { continue };
        let complaint = match (stray_syntax(setting, text), setting.accept(text)) {
            (Some(complaint), _) => complaint.to_owned(),
            (None, Err(reason)) if setting.kind.parse(text).is_err() => {
                format!("{reason}{}", cure(setting.kind))
            }
            (None, Err(reason)) => reason,
            (None, Ok(_)) => continue,
        };
        problems.push(input.about(key, complaint));
    }
    for key in input.unknown.keys().filter(|key| key.starts_with(LISTENER_PREFIX)) {
        problems.push(
            input.about(key, "a listener has no such setting of its own; correct or remove this setting"),
        );
    }
    if problems.is_empty() { Ok(()) } else { Err(ConfigError::Settings(problems)) }
}

/// Java keeps quotes and trailing comments in the value, where they would end up in a folder's or host's name.
fn stray_syntax(setting: &Setting, text: &str) -> Option<&'static str> {
    if setting.support != Support::Honoured || setting.is_sensitive() {
        None
    } else if text.contains(" #") || text.contains("\t#") {
        Some("a comment here is part of the value; move it to a line of its own")
    } else if text.starts_with(['"', '\'', '“', '‘']) {
        Some("quotes are part of the value; remove them")
    } else {
        None
    }
}

fn cure(kind: Kind) -> String {
    let max = match kind {
        Kind::Short => i16::MAX.into(),
        Kind::Int => i32::MAX.into(),
        Kind::Long => i64::MAX,
        Kind::Double => return "; write a number such as 0.5".into(),
        _ => return String::new(),
    };
    format!("; write a whole number up to {max}, without units or separators")
}

pub(super) fn notices(input: &Input) -> Vec<String> {
    let mut ignored = Vec::new();
    for section in &BROKER.sections {
        let Support::Ignored(reason) = section.support else { continue };
        let names: Vec<_> = section.settings().map(|s| s.name).filter(|name| input.is_set(name)).collect();
        if !names.is_empty() {
            ignored.push(format!("{} ({reason})", names.join(", ")));
        }
    }
    let families = TOPIC.iter().map(|setting| setting.inherits).chain([&["log.dirs", "log.dir"][..]]);
    for family in families {
        let set: Vec<_> = family.iter().copied().filter(|name| input.is_set(name)).collect();
        if let [winner, losers @ ..] = &set[..]
            && !losers.is_empty()
        {
            ignored.push(format!("{} ({winner} takes precedence)", losers.join(", ")));
        }
    }
    Vec::from_iter((!ignored.is_empty()).then(|| format!("ignoring {}", ignored.join("; "))))
}

pub(super) fn warnings(input: &Input, config: &BrokerConfig) -> Vec<String> {
    let mut warnings = input.repeats.clone();
    warnings.extend(
        input
            .unknown
            .keys()
            .map(|key| input.about_stray_line(key).unwrap_or_else(|| input.about(key, unknown(key)))),
    );
    warnings.extend(config.sasl.warning(input));
    warnings.extend(config.authorization.warning(input));
    let quorum = &config.quorum;
    let listeners = config.listeners.iter().chain(&quorum.listener).map(|it| it.name.as_str());
    let names: Vec<_> = listeners.chain(input.list("controller.listener.names")).chain(["HTTP"]).collect();
    for key in input.known.keys() {
        if split_listener_key(key)
            .is_some_and(|(name, _)| !names.iter().any(|it| it.eq_ignore_ascii_case(name)))
        {
            warnings.push(input.about(key, "no listener has this name, so this is ignored"));
        }
    }
    if config.default_replication_factor > 1 && quorum.roles.controller && quorum.listener.is_none() {
        let complaint = "a lone node cannot create topics with this many replicas; set it to 1";
        warnings.push(input.about("default.replication.factor", complaint));
    }
    if zookeeper::chroot(input).is_some() {
        let complaint = "the path is ignored: all brokers that name this controller form one cluster";
        warnings.push(input.about(zookeeper::CONNECT, complaint));
    }
    if !input.is_set("listeners")
        && config.listeners.iter().any(|listener| listener.is_advertised_to_others())
    {
        let complaint =
            "the broker listens on 127.0.0.1 only; for other machines, set listeners=PLAINTEXT://:9092";
        warnings.push(input.about("advertised.listeners", complaint));
    }
    warnings
}

fn unknown(key: &str) -> String {
    if let Some((_, successor)) = REPLACED.iter().find(|(old, _)| *old == key) {
        format!("Kafka 4 dropped this setting, so it is ignored; use {successor}")
    } else if key.starts_with("zookeeper.") {
        "Millrace does not use ZooKeeper, so this is ignored".into()
    } else if let Some(broker_name) = TOPIC.get(key).and_then(|setting| setting.inherits.first()) {
        format!("this is a topic's setting, so it is ignored; its default is set by {broker_name}")
    } else if let Some(nearest) = BROKER.nearest(key) {
        format!("unknown setting, ignored; did you mean {nearest}?")
    } else {
        "unknown setting, ignored".into()
    }
}
