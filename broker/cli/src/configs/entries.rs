//! Reads and changes the settings that brokers keep.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;
use millrace_client::{ClientError, Cluster, Connection, text};
use millrace_wire::ErrorCode;

use crate::connect::check;

const SET: i8 = 0;
const DELETE: i8 = 1;
/// By their number in the protocol.
const SOURCES: [&str; 9] = [
    "UNKNOWN",
    "DYNAMIC_TOPIC_CONFIG",
    "DYNAMIC_BROKER_CONFIG",
    "DYNAMIC_DEFAULT_BROKER_CONFIG",
    "STATIC_BROKER_CONFIG",
    "DEFAULT_CONFIG",
    "DYNAMIC_BROKER_LOGGER_CONFIG",
    "DYNAMIC_CLIENT_METRICS_CONFIG",
    "DYNAMIC_GROUP_CONFIG",
];

/// Kinds of entity, with their resource type in the protocol. The broker named "" is the cluster's default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Topics = 2,
    Brokers = 4,
    BrokerLoggers = 8,
    ClientMetrics = 16,
    Groups = 32,
}

impl Kind {
    pub fn singular(self) -> &'static str {
        match self {
            Self::Topics => "topic",
            Self::Brokers => "broker",
            Self::BrokerLoggers => "broker-logger",
            Self::ClientMetrics => "client-metric",
            Self::Groups => "group",
        }
    }

    /// The source of what was set on the entity itself.
    pub fn own_source(self, name: &str) -> &'static str {
        SOURCES[match self {
            Self::Topics => 1,
            Self::Brokers if name.is_empty() => 3,
            Self::Brokers => 2,
            Self::BrokerLoggers => 6,
            Self::ClientMetrics => 7,
            Self::Groups => 8,
        }]
    }

    /// Only a broker itself knows its settings.
    fn keeper<'a>(self, cluster: &'a mut Cluster, name: &str) -> Result<&'a mut Connection> {
        if !matches!(self, Self::Brokers | Self::BrokerLoggers) || name.is_empty() {
            return Ok(cluster.any()?);
        }
        let id = name
            .parse()
            .ok()
            .with_context(|| format!("a broker is named by its numeric id, not {name:?}"))?;
        Ok(cluster.broker(id)?)
    }

    fn check(self, verb: &str, name: &str, error_code: i16, message: Option<&StrBytes>) -> Result<()> {
        if error_code == ErrorCode::UnknownTopicOrPartition.code() {
            return Err(ClientError::UnknownTopic(name.to_owned()).into());
        }
        check(error_code, message).with_context(|| match name {
            "" => format!("cannot {verb} the default settings of {}s", self.singular()),
            _ => format!("cannot {verb} the settings of {} {name:?}", self.singular()),
        })
    }
}

pub struct Entry {
    pub name: String,
    pub value: Option<String>,
    pub source: &'static str,
    pub sensitive: bool,
    /// The settings that could decide the value, the strongest first.
    pub synonyms: Vec<Entry>,
}

impl Entry {
    fn new(name: &str, value: Option<&str>, source: i8) -> Self {
        let source = SOURCES.get(source as usize).unwrap_or(&SOURCES[0]);
        Self {
            name: name.to_owned(),
            value: value.map(str::to_owned),
            source,
            sensitive: false,
            synonyms: Vec::new(),
        }
    }

    pub fn is_default(&self) -> bool {
        self.source == "DEFAULT_CONFIG"
    }
}

/// For each of `names`, its settings in order of their keys. Ask about brokers one at a time.
pub fn describe(cluster: &mut Cluster, kind: Kind, names: &[&str]) -> Result<Vec<Vec<Entry>>> {
    let Some(first) = names.first() else { return Ok(Vec::new()) };
    let resources = names.iter().map(|name| {
        DescribeConfigsResource::default()
            .with_resource_type(kind as i8)
            .with_resource_name(text(name))
            .with_configuration_keys(None)
    });
    let request =
        DescribeConfigsRequest::default().with_resources(resources.collect()).with_include_synonyms(true);
    let response = kind.keeper(cluster, first)?.request(&request, 1..=4)?;
    let results: BTreeMap<_, _> =
        response.results.iter().map(|result| (result.resource_name.as_str(), result)).collect();
    let entries_of = |name: &&str| {
        let result = results.get(name).with_context(|| format!("the broker's answer leaves out {name:?}"))?;
        kind.check("read", name, result.error_code, result.error_message.as_ref())?;
        let entries = result.configs.iter().map(|config| Entry {
            sensitive: config.is_sensitive,
            synonyms: config
                .synonyms
                .iter()
                .map(|other| Entry::new(&other.name, other.value.as_deref(), other.source))
                .collect(),
            ..Entry::new(&config.name, config.value.as_deref(), config.config_source)
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    };
    names.iter().map(entries_of).collect()
}

/// Sets the keys that have a value, and deletes the others.
pub fn alter(
    cluster: &mut Cluster,
    kind: Kind,
    name: &str,
    changes: &BTreeMap<String, Option<String>>,
) -> Result<()> {
    let configs = changes.iter().map(|(key, value)| {
        AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(if value.is_some() { SET } else { DELETE })
            .with_value(value.as_deref().map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind as i8)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let response = kind.keeper(cluster, name)?.request(&request, 0..=1)?;
    let result = response.responses.first().context("the broker's answer names no entity")?;
    kind.check("change", name, result.error_code, result.error_message.as_ref())
}
