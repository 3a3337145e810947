//! The properties of the line reader and the formatter. Unlike client settings, their values keep spaces.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use crate::output::warn_all;

#[derive(Default)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// The `KEY=VALUE` pairs take precedence over the file.
    pub fn load(file: Option<&Path>, pairs: &[impl AsRef<str>]) -> Result<Self> {
        let mut properties = BTreeMap::new();
        if let Some(path) = file {
            let context = || format!("cannot read {path:?}");
            let parsed = millrace_wire::properties::parse(&fs::read(path).with_context(context)?);
            properties
                .extend(parsed.with_context(context)?.into_iter().map(|entry| (entry.key, entry.value)));
        }
        for pair in pairs.iter().map(AsRef::as_ref) {
            let (key, value) = pair
                .split_once('=')
                .with_context(|| format!("{pair:?} is not a property: write KEY=VALUE"))?;
            properties.insert(key.trim().to_owned(), value.to_owned());
        }
        Ok(Self(properties))
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    pub fn take_or(&mut self, key: &str, default: &str) -> String {
        self.take(key).unwrap_or_else(|| default.to_owned())
    }

    pub fn take_switch(&mut self, key: &str, default: bool) -> Result<bool> {
        let Some(value) = self.take(key) else { return Ok(default) };
        value
            .trim()
            .to_ascii_lowercase()
            .parse()
            .map_err(|_| anyhow!("{key} must be true or false, not {value:?}"))
    }

    pub fn into_map(self) -> BTreeMap<String, String> {
        self.0
    }

    /// Kafka ignores these, and people do pass the producer's properties to the consumer.
    pub fn warn_of_the_rest(self, owner: &str) {
        warn_all(self.0.keys().map(|key| {
            format!("the {owner} has no property {key:?}. Client settings go in --command-property")
        }));
    }
}
