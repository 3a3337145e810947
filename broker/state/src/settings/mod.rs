//! Every broker and topic setting of Kafka 4.4, what Millrace does with each, and which value applies.
//!
//! The tables are the one source for validation, DescribeConfigs and `docs/configuration.md`.

mod broker;
mod broker_access;
mod broker_authorization;
mod broker_cluster;
mod broker_connections;
mod broker_http;
mod broker_ignored;
mod broker_refused;
mod broker_sasl;
mod broker_tls;
mod broker_transactions;
mod layers;
mod listener;
mod setting;
mod topic;
mod validate;
mod value;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use broker_connections::{check_connection_limits, connection_counts};
pub use layers::{Described, Layers, Source, Synonym};
pub use listener::{LISTENER_PREFIX, broker_setting, listener_key, split_listener_key, store_listener};
pub use setting::{Allowed, Section, Setting, Support, Table};
pub use validate::{is_dynamic, validate_broker_configs, validate_topic_configs};
pub use value::{Kind, Value};

/// Settings as a user wrote them, by name.
pub type Configs = BTreeMap<String, String>;

pub static TOPIC: LazyLock<Table> = LazyLock::new(|| Table::new(&[topic::SECTIONS]));
pub static BROKER: LazyLock<Table> = LazyLock::new(|| {
    Table::new(&[
        broker::SECTIONS,
        broker_connections::SECTIONS,
        broker_cluster::SECTIONS,
        broker_transactions::SECTIONS,
        broker_access::SECTIONS,
        broker_http::SECTIONS,
        broker_tls::SECTIONS,
        broker_sasl::SECTIONS,
        broker_authorization::SECTIONS,
        broker_ignored::SECTIONS,
        broker_refused::SECTIONS,
    ])
});

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
