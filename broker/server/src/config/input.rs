//! What the user wrote, and where.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use millrace_state::settings::{BROKER, Configs, Kind, LISTENER_PREFIX, Layers, Value, broker_setting};
use millrace_wire::properties;

use super::ConfigError;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Input {
    /// The settings that Kafka or Millrace knows.
    pub known: Configs,
    /// The others.
    pub unknown: Configs,
    /// Warnings about lines that a later line of the file contradicts.
    pub repeats: Vec<String>,
    origins: BTreeMap<String, String>,
}

impl Input {
    pub fn add_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let bytes =
            read_bounded(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        let entries =
            properties::parse(&bytes).map_err(|cause| ConfigError::Syntax { path: path.into(), cause })?;
        for entry in entries {
            if self.known.get(&entry.key).is_some_and(|earlier| earlier != entry.value.trim()) {
                let complaint = format!("line {} sets it again, and wins", entry.line);
                self.repeats.push(self.about(&entry.key, complaint));
            }
            self.add(&entry.key, &entry.value, format!("{}:{}", path.display(), entry.line));
        }
        Ok(())
    }

    pub fn add_override(&mut self, argument: &str) -> Result<(), ConfigError> {
        let pair = argument.split_once('=').filter(|(key, _)| !key.trim().is_empty());
        let (key, value) = pair.ok_or_else(|| ConfigError::Override(leading_name(argument)))?;
        self.add(key, value, "--override".into());
        Ok(())
    }

    fn add(&mut self, key: &str, value: &str, origin: String) {
        let (key, value) = (key.trim(), value.trim());
        // Kafka would skip `listener.name.INTERNAL.ssl.client.auth` in silence.
        let key: &str = &if key.starts_with(LISTENER_PREFIX) { key.to_lowercase() } else { key.into() };
        self.origins.insert(key.into(), origin);
        match broker_setting(key) {
            // Templates leave unused settings empty, and an override has no other way to unset one.
            Some(setting) if value.is_empty() && setting.default.is_none() => drop(self.known.remove(key)),
            Some(_) => drop(self.known.insert(key.into(), value.into())),
            None => drop(self.unknown.insert(key.into(), value.into())),
        }
    }

    /// Gives an unset setting a value that follows from `source`, where messages then point.
    pub fn derive(&mut self, key: &str, value: &str, source: &str) {
        if !self.is_set(key) {
            let origin = self.origins.get(source).map(|origin| format!("{origin}: {source}"));
            self.add(key, value, origin.unwrap_or("by default".into()));
        }
    }

    /// A message that leads the user to a setting.
    pub fn about(&self, key: &str, complaint: impl Display) -> String {
        let origin = self.origins.get(key).map_or("by default", String::as_str);
        let setting = broker_setting(key);
        match self.known.get(key).map(String::as_str).or(setting.and_then(|setting| setting.default)) {
            Some(value) if setting.is_some_and(|setting| setting.kind != Kind::Password) => {
                format!("{origin}: {key}={value:?}: {complaint}")
            }
            _ => format!("{origin}: {}: {complaint}", key.escape_debug()),
        }
    }

    /// A line that is neither a known nor a likely setting may be a stray part of a secret, so it is not quoted.
    pub fn about_stray_line(&self, key: &str) -> Option<String> {
        let has_value = !self.unknown.get(key)?.trim_matches('=').is_empty();
        let is_name = key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
        let complaint =
            "this is no setting, so it is ignored; to continue a value, end the line before with `\\`";
        let origin = self.origins.get(key)?;
        (!is_name || !has_value && !key.contains('.')).then(|| format!("{origin}: {complaint}"))
    }

    pub fn refuse(&self, key: &str, complaint: impl Display) -> ConfigError {
        ConfigError::Settings(vec![self.about(key, complaint)])
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.known.contains_key(key)
    }

    pub fn value(&self, key: &str) -> Option<Value<'_>> {
        debug_assert!(BROKER.get(key).is_some(), "{key} is not in the table");
        Layers::of_file(&self.known).broker_value(key)
    }

    /// `None` if the setting is unset, or out of `T`'s range, as -1 is for a size.
    pub fn optional<T: TryFrom<i64>>(&self, key: &str) -> Option<T> {
        self.value(key)?.integer()?.try_into().ok()
    }

    pub fn number<T: TryFrom<i64>>(&self, key: &str) -> T {
        self.optional(key).expect("the table gives this setting a default and a range")
    }

    pub fn flag(&self, key: &str) -> bool {
        self.value(key) == Some(Value::Boolean(true))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.value(key)?.text()
    }

    /// Without the empty items that stray commas make.
    pub fn list(&self, key: &str) -> Vec<&str> {
        let items = self.value(key).and_then(Value::list).unwrap_or_default();
        items.into_iter().filter(|item| !item.is_empty()).collect()
    }

    /// Refuses the settings unless the first is at most the second.
    pub fn require_order(&self, low: &str, high: &str) -> Result<(), ConfigError> {
        let (low_value, high_value): (i64, i64) = (self.number(low), self.number(high));
        if low_value <= high_value {
            Ok(())
        } else if self.is_set(low) {
            Err(self.refuse(low, format!("this exceeds {high}={high_value}; lower this or raise that")))
        } else {
            Err(self.refuse(high, format!("this is below {low}={low_value}; raise this or lower that")))
        }
    }
}

/// What follows a setting's name may be a password.
fn leading_name(argument: &str) -> String {
    match argument.split_once(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_' | '-')) {
        Some((name, _)) => format!("{name}..."),
        None => argument.into(),
    }
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over 1 MiB, too large for a server.properties"));
    }
    Ok(bytes)
}
