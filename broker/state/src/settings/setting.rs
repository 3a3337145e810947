//! One setting's definition, and tables of them.

use std::collections::BTreeMap;

use super::value::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Honoured,
    /// Accepted, but without effect, for this reason.
    Ignored(&'static str),
    /// Only the default is accepted, for this reason.
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowed {
    Any,
    Between(i64, i64),
    /// For a list, this holds for each item.
    OneOf(&'static [&'static str]),
    OneOfAnyCase(&'static [&'static str]),
    GzipLevel,
    /// `*`, or `PARTITION:BROKER` pairs.
    Replicas,
    /// `HOST:COUNT` pairs.
    ConnectionCounts,
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub allowed: Allowed,
    pub support: Support,
    /// Empty unless the setting is honoured.
    pub doc: &'static str,
    /// Described only where it is set.
    pub internal: bool,
    /// For a topic setting: the broker settings that give its default, the strongest first.
    pub inherits: &'static [&'static str],
}

impl Setting {
    /// The error is the reason alone, in Kafka's words.
    pub fn parse<'a>(&self, text: &'a str) -> Result<Value<'a>, String> {
        let value = self.kind.parse(text)?;
        self.allowed.check(&value)?;
        Ok(value)
    }

    /// Like `parse`, but also refuses a value that Kafka takes and Millrace cannot honour.
    pub fn accept<'a>(&self, text: &'a str) -> Result<Value<'a>, String> {
        let value = self.parse(text)?;
        match self.support {
            Support::Refused(reason)
                if self.kind.parse(self.default.unwrap_or("")).as_ref() != Ok(&value) =>
            {
                Err(match self.default {
                    None | Some("") => format!("{reason}; remove this setting"),
                    Some(default) => format!("{reason}; remove this setting, or set it to {default}"),
                })
            }
            _ => Ok(value),
        }
    }

    pub fn default_value(&self) -> Option<Value<'static>> {
        self.kind.parse(self.default?).ok()
    }

    pub fn is_sensitive(&self) -> bool {
        self.kind == Kind::Password
    }

    pub(super) const fn allow(self, allowed: Allowed) -> Self {
        Self { allowed, ..self }
    }

    pub(super) const fn between(self, min: i64, max: i64) -> Self {
        self.allow(Allowed::Between(min, max))
    }

    pub(super) const fn at_least(self, min: i64) -> Self {
        self.between(min, i64::MAX)
    }

    pub(super) const fn one_of(self, words: &'static [&'static str]) -> Self {
        self.allow(Allowed::OneOf(words))
    }

    pub(super) const fn doc(self, doc: &'static str) -> Self {
        Self { doc, ..self }
    }

    pub(super) const fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    pub(super) const fn inherits(self, inherits: &'static [&'static str]) -> Self {
        Self { inherits, ..self }
    }
}

pub(super) const NO_LIMIT: &str = "9223372036854775807";

/// A setting without a default.
pub(super) const fn unset(name: &'static str, kind: Kind) -> Setting {
    let (allowed, support) = (Allowed::Any, Support::Honoured);
    Setting { name, kind, default: None, allowed, support, doc: "", internal: false, inherits: &[] }
}

pub(super) const fn key(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { default: Some(default), ..unset(name, kind) }
}

impl Allowed {
    fn check(self, value: &Value) -> Result<(), String> {
        let reason = match (self, value) {
            (Self::Replicas, Value::List(items))
                if *items != ["*"] && !items.iter().all(|i| is_replica(i)) =>
            {
                "Expected * or a list of PARTITION:BROKER pairs".into()
            }
            (Self::ConnectionCounts, Value::Text(text)) if super::connection_counts(text).is_none() => {
                "Expected a list of HOST:COUNT pairs".into()
            }
            (Self::OneOf(_), Value::List(items)) => {
                return items.iter().try_for_each(|item| self.check(&Value::Text(item)));
            }
            (Self::OneOf(words), Value::Text(text)) if !words.contains(text) => {
                format!("String must be one of: {}", words.join(", "))
            }
            (Self::OneOfAnyCase(words), Value::Text(text)) if !words.contains(&&*text.to_lowercase()) => {
                format!("String must be one of (case insensitive): {}", words.join(", "))
            }
            (Self::Between(min, max), Value::Integer(number)) => return check_range(*number, min, max),
            (Self::Between(min, max), Value::Double(number)) => {
                return check_range(*number, min as f64, max as f64);
            }
            (Self::GzipLevel, Value::Integer(level)) if !matches!(level, -1 | 1..=9) => {
                "Value must be between 1 and 9 or equal to -1".into()
            }
            _ => return Ok(()),
        };
        Err(reason)
    }
}

fn check_range<T: PartialOrd + std::fmt::Display>(number: T, min: T, max: T) -> Result<(), String> {
    if number < min {
        Err(format!("Value must be at least {min}"))
    } else if number > max {
        Err(format!("Value must be no more than {max}"))
    } else {
        Ok(())
    }
}

fn is_replica(item: &str) -> bool {
    let is_id = |text: &str| text.parse::<u32>().is_ok();
    item.is_empty()
        || item.split_once(':').is_some_and(|(partition, broker)| is_id(partition) && is_id(broker))
}

/// Settings that the reference lists together, and that Millrace treats alike.
#[derive(Debug)]
pub struct Section {
    pub title: &'static str,
    pub support: Support,
    pub(super) settings: &'static [Setting],
}

impl Section {
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        self.settings.iter().map(|setting| Setting { support: self.support, ..*setting })
    }
}

#[derive(Debug)]
pub struct Table {
    pub sections: Vec<&'static Section>,
    by_name: BTreeMap<&'static str, Setting>,
}

impl Table {
    pub(super) fn new(parts: &[&'static [Section]]) -> Self {
        let sections: Vec<_> = parts.iter().copied().flatten().collect();
        let settings = sections.iter().flat_map(|section| section.settings());
        Self { by_name: settings.map(|setting| (setting.name, setting)).collect(), sections }
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.by_name.get(name)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.by_name.values()
    }

    /// The name that a misspelt one most likely means.
    pub fn nearest(&self, name: &str) -> Option<&'static str> {
        const LONGEST_NAME_BYTES: usize = 100;
        if name.len() > LONGEST_NAME_BYTES {
            return None;
        }
        // Container images spell `log.dirs` as `KAFKA_LOG_DIRS`.
        let name = name.to_lowercase().replace(['_', '-'], ".");
        let name = name.strip_prefix("kafka.").unwrap_or(&name);
        let distances = self.by_name.keys().map(|known| (strsim::osa_distance(name, known), *known));
        distances.min().filter(|(distance, _)| distance * 2 <= name.len()).map(|(_, known)| known)
    }
}
