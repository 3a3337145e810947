//! Client properties, under the names that Java's clients use.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs};

use millrace_wire::properties;

use crate::ClientError;

/// Java's clients know these, and nothing that a broker or a user sees here depends on them.
const WITHOUT_EFFECT: &[&str] = &[
    "auto.include.jmx.reporter",
    "client.dns.lookup",
    "client.rack",
    "connections.max.idle.ms",
    "enable.metrics.push",
    "metadata.max.idle.ms",
    "metadata.recovery.rebootstrap.trigger.ms",
    "metadata.recovery.strategy",
    "metric.reporters",
    "metrics.num.samples",
    "metrics.recording.level",
    "metrics.sample.window.ms",
    "retry.backoff.max.ms",
    "security.providers",
    "socket.connection.setup.timeout.max.ms",
    "ssl.keymanager.algorithm",
    "ssl.keystore.type",
    "ssl.provider",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.type",
];

/// Properties as text. Each reader takes out its own, and what is left over earns a warning.
#[derive(Clone, Default)]
pub struct Settings(BTreeMap<String, String>);

/// Values may be secrets.
impl fmt::Debug for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.0.keys().filter(|key| is_a_name(key))).finish()
    }
}

/// Text that is not may be a piece of a password or a key, which a missing quote or backslash has cut off.
fn is_a_name(text: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
    };
    text.contains('.') && text.split('.').all(is_word)
}

impl Settings {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn set(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) {
        self.0.insert(key.as_ref().trim().to_owned(), value.as_ref().trim().to_owned());
    }

    pub fn set_default(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) {
        if self.get(key.as_ref()).is_none() {
            self.set(key, value);
        }
    }

    /// Sets `KEY=VALUE`.
    pub fn set_pair(&mut self, pair: &str) -> Result<(), ClientError> {
        match pair.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => self.set(key, value),
            _ => {
                let named = if is_a_name(pair) { format!("{pair:?}") } else { "an argument".to_owned() };
                return Err(ClientError::Config(format!("{named} is not a property: write KEY=VALUE")));
            }
        }
        Ok(())
    }

    /// Sets all that a Java properties file holds.
    pub fn load_file(&mut self, path: &Path) -> Result<(), ClientError> {
        let unreadable = |cause: String| ClientError::Config(format!("cannot read {path:?}: {cause}"));
        let bytes = fs::read(path).map_err(|cause| unreadable(cause.to_string()))?;
        for property in properties::parse(&bytes).map_err(|cause| unreadable(cause.to_string()))? {
            self.set(property.key, property.value);
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    pub fn take_parsed<T: FromStr>(&mut self, key: &str) -> Result<Option<T>, ClientError> {
        let parse = |value: String| {
            // Java reads booleans in any case.
            let parsed = value.parse().or_else(|_| value.to_ascii_lowercase().parse());
            parsed.map_err(|_| ClientError::Config(format!("{value:?} is not a valid value for {key}")))
        };
        self.take(key).map(parse).transpose()
    }

    pub fn take_number(&mut self, key: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, ClientError> {
        let parse = |value: String| {
            value.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let (low, high) = (range.start(), range.end());
                ClientError::Config(format!(
                    "{key} must be a whole number from {low} to {high}, not {value:?}"
                ))
            })
        };
        self.take(key).map(parse).transpose()
    }

    /// A size or count that fits the protocol's 32 bits.
    pub fn take_size(&mut self, key: &str, least: usize, default: usize) -> Result<usize, ClientError> {
        Ok(self.take_number(key, least as i64..=i32::MAX.into())?.map_or(default, |size| size as usize))
    }

    /// Anything longer than the protocol's 24 days counts as that long.
    pub fn take_millis(&mut self, key: &str, default_ms: u64) -> Result<Duration, ClientError> {
        let millis =
            self.take_number(key, 0..=i64::MAX)?.map_or(default_ms, |ms| ms.min(i32::MAX.into()) as u64);
        Ok(Duration::from_millis(millis))
    }

    pub fn take_choice<T: Copy>(
        &mut self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ClientError> {
        let choose = |value: String| {
            let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value));
            found.map(|(_, choice)| *choice).ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                ClientError::Config(format!("{key} must be one of {}, not {value:?}", names.join(", ")))
            })
        };
        self.take(key).map(choose).transpose()
    }

    /// For a setting that would be wrong to ignore.
    pub(crate) fn refuse(&mut self, key: &str, reason: &str) -> Result<(), ClientError> {
        match self.take(key) {
            Some(value) if !value.is_empty() => {
                Err(ClientError::Config(format!("{key}={value:?} is not supported: {reason}")))
            }
            _ => Ok(()),
        }
    }

    /// One warning for each property that nobody took, but for the `harmless` ones.
    pub(crate) fn into_warnings(self, harmless: &[&str]) -> Vec<String> {
        let is_known = |key: &str| WITHOUT_EFFECT.contains(&key) || harmless.contains(&key);
        let warning = |(key, value): (&String, &String)| {
            let is_a_word = key.chars().all(|it| it.is_ascii_lowercase()) && !value.is_empty();
            if !is_a_name(key) && !is_a_word {
                "ignoring a line that is not a property. A value goes on only after a backslash".to_owned()
            } else if key.starts_with("ssl.") || key.starts_with("sasl.") {
                format!("ignoring {key:?}, which is unknown or not used with this security.protocol")
            } else {
                format!("ignoring the unknown property {key:?}")
            }
        };
        let mut warnings: Vec<_> = self.0.iter().filter(|(key, _)| !is_known(key)).map(warning).collect();
        warnings.dedup();
        warnings
    }
}
