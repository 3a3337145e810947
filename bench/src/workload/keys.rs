//! The keys of one workload. Reading a key removes it, so that those left over are mistakes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Context, anyhow};

pub struct Keys(pub BTreeMap<String, String>);

impl Keys {
    /// `KEY@POINT` replaces `KEY` at that point, and `{}` in a value stands for the point.
    pub fn at(all: &BTreeMap<String, String>, point: &str) -> Self {
        let general = all.iter().filter(|(key, _)| !key.contains('@')).map(|(key, value)| (&key[..], value));
        let own =
            all.iter().filter_map(|(key, value)| Some((key.strip_suffix(point)?.strip_suffix('@')?, value)));
        Self(general.chain(own).map(|(key, value)| (key.to_owned(), value.replace("{}", point))).collect())
    }

    pub fn optional<T: FromStr<Err: Display>>(&mut self, key: &str) -> anyhow::Result<Option<T>> {
        let parse = |text: String| text.parse().map_err(|error| anyhow!("{key} cannot be {text:?}: {error}"));
        self.0.remove(key).map(parse).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&mut self, key: &str) -> anyhow::Result<T> {
        self.optional(key)?.with_context(|| format!("{key} is missing"))
    }

    pub fn flag(&mut self, key: &str) -> anyhow::Result<bool> {
        Ok(self.optional(key)?.unwrap_or(false))
    }

    pub fn choice<T: Clone>(&mut self, key: &str, choices: &[(&str, T)]) -> anyhow::Result<Option<T>> {
        let find = |text: String| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let found = choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| choice.clone());
            found.with_context(|| format!("{key} must be one of {}, not {text:?}", names.join(", ")))
        };
        self.0.remove(key).map(find).transpose()
    }

    /// Those that start with one of the prefixes.
    pub fn under(&mut self, prefixes: &[&str]) -> BTreeMap<String, String> {
        self.0.extract_if(.., |key, _| prefixes.iter().any(|prefix| key.starts_with(prefix))).collect()
    }
}
