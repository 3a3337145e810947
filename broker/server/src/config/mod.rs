//! The broker's settings: a Kafka `server.properties` and `--override` arguments, checked and typed.
//!
//! `millrace_state::settings` defines each setting alone. This module checks how they fit together.

mod access;
mod authorization;
mod broker;
mod channels;
mod groups;
mod http;
mod input;
mod listeners;
mod quorum;
mod replication;
mod review;
mod sasl;
mod topic;
mod transactions;
mod zookeeper;

use std::path::{Path, PathBuf};

pub use access::AccessSettings;
pub use authorization::AuthorizationSettings;
pub use broker::BrokerConfig;
pub use channels::{Channel, Channels};
pub use groups::{GroupSettings, MigrationPolicy};
pub use http::{HttpSettings, LoggingSettings};
use input::Input;
pub use listeners::{Listener, value_for_listener};
use millrace_wire::properties::PropertiesError;
pub use quorum::{Address, QuorumSettings, Roles};
pub use replication::{ReplicationSettings, ThrottledReplicas};
pub use sasl::{ListenerSasl, SaslSettings};
pub use topic::TopicSettings;
pub use transactions::TransactionSettings;

#[derive(Debug)]
pub struct Loaded {
    pub config: BrokerConfig,
    /// Settings that are valid and have no effect.
    pub notices: Vec<String>,
    /// Settings that are probably mistakes.
    pub warnings: Vec<String>,
    /// Settings that messages name, each with what the user's file calls it.
    pub own_names: Vec<(&'static str, &'static str)>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the settings file {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{}: {cause}", path.display())]
    Syntax { path: PathBuf, cause: PropertiesError },
    #[error("--override {0:?} is not of the form KEY=VALUE")]
    Override(String),
    /// One line for each bad setting: where it is, its name, what is wrong and the cure.
    #[error("{}", .0.join("\n"))]
    Settings(Vec<String>),
}

pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<Loaded, ConfigError> {
    check(&gather(file, overrides)?)
}

/// For a controller alone, whose file may be a `zookeeper.properties`.
pub fn load_controller(file: Option<&Path>, overrides: &[String]) -> Result<Loaded, ConfigError> {
    let mut input = gather(file, overrides)?;
    let own_names = [("log.dirs", "dataDir"), ("listeners", "clientPort")];
    let own_names = own_names.into_iter().filter(|(ours, _)| !input.is_set(ours)).collect();
    let ignored = zookeeper::adapt(&mut input)?;
    let mut loaded = Loaded { own_names, ..check(&input)? };
    if !ignored.is_empty() {
        loaded.notices.push(format!("ignoring {} (they tune ZooKeeper)", ignored.join(", ")));
    }
    Ok(loaded)
}

/// Kafka writes "no limit" as the largest number.
pub fn connection_limit(number: Option<i64>) -> Option<u32> {
    number.filter(|&number| number < i32::MAX.into())?.try_into().ok()
}

fn gather(file: Option<&Path>, overrides: &[String]) -> Result<Input, ConfigError> {
    let mut input = Input::default();
    if let Some(path) = file {
        input.add_file(path)?;
    }
    for argument in overrides {
        input.add_override(argument)?;
    }
    Ok(input)
}

fn check(input: &Input) -> Result<Loaded, ConfigError> {
    review::check_values(input)?;
    let config = BrokerConfig::read(input)?;
    let warnings = review::warnings(input, &config);
    Ok(Loaded { config, notices: review::notices(input), warnings, own_names: Vec::new() })
}

#[cfg(test)]
mod tests;
