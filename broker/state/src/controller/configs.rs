//! Changes to the settings of topics and brokers.

use std::collections::BTreeMap;

use millrace_wire::ErrorCode;

use super::brokers::not_registered;
use super::policy::MIN_INSYNC_REPLICAS;
use super::topics::check_size;
use super::{ConfigChange, ConfigEdit, ConfigResource, Draft, Refusal};
use crate::metadata::records::{BrokerConfigsV1, TopicConfigsV1};
use crate::settings::{validate_broker_configs, validate_topic_configs};

/// The longest string that the older versions of DescribeConfigs can carry.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

type Configs = BTreeMap<String, String>;

impl Draft<'_> {
    pub(super) fn alter_configs(&mut self, changes: Vec<ConfigChange>) -> Vec<Result<(), Refusal>> {
        if let Err(refusal) = check_size(changes.len(), 0) {
            return vec![Err(refusal); changes.len()];
        }
        changes.into_iter().map(|change| self.alter_resource(change)).collect()
    }

    fn alter_resource(
        &mut self,
        ConfigChange { resource, replace_all, edits }: ConfigChange,
    ) -> Result<(), Refusal> {
        match resource {
            ConfigResource::Topic(name) => {
                let topic = self.topic_named(&name)?;
                let configs = edited(&topic.configs, replace_all, edits)?;
                check_topic_configs(&configs)?;
                let moves_min_isr =
                    configs.get(MIN_INSYNC_REPLICAS) != topic.configs.get(MIN_INSYNC_REPLICAS);
                if configs != topic.configs {
                    self.emit(TopicConfigsV1 { topic: topic.id.0.0, configs: configs.into_iter().collect() });
                }
                if moves_min_isr {
                    self.revise_topic(&self.image.topics[&topic.id].clone(), |_| true, |_| {});
                }
            }
            ConfigResource::Broker(Some(id)) if !self.image.brokers.contains_key(&id) => {
                return Err(not_registered(id));
            }
            ConfigResource::Broker(broker) => {
                let before = self.image.broker_configs.get(&broker).cloned().unwrap_or_default();
                let configs = edited(&before, replace_all, edits)?;
                // Kafka's code for a broker's bad setting differs from that for a topic's.
                validate_broker_configs(&configs)
                    .map_err(|why| Refusal::new(ErrorCode::InvalidRequest, why))?;
                let moves_min_isr = configs.get(MIN_INSYNC_REPLICAS) != before.get(MIN_INSYNC_REPLICAS);
                if configs != *before {
                    self.emit(BrokerConfigsV1 { broker, configs: configs.into_iter().collect() });
                }
                if moves_min_isr {
                    self.revise_replicas_of(&Vec::from_iter(self.image.brokers.keys().copied()), |_| {});
                }
            }
        }
        Ok(())
    }
}

pub(super) fn check_topic_configs(configs: &Configs) -> Result<(), Refusal> {
    configs.iter().try_for_each(|(key, value)| check_length(key, value))?;
    validate_topic_configs(configs).map_err(invalid_config)
}

fn check_length(key: &str, value: &str) -> Result<(), Refusal> {
    if key.len().max(value.len()) > MAX_VALUE_BYTES {
        let key: String = key.chars().take(100).collect();
        return Err(invalid_config(format!("The setting {key:?} is longer than {MAX_VALUE_BYTES} bytes.")));
    }
    Ok(())
}

fn invalid_config(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidConfig, message)
}

fn edited(before: &Configs, replace_all: bool, edits: Vec<(String, ConfigEdit)>) -> Result<Configs, Refusal> {
    let mut configs = if replace_all { Configs::new() } else { before.clone() };
    for (key, edit) in edits {
        let value = match edit {
            ConfigEdit::Set(value) => value,
            ConfigEdit::Delete => {
                configs.remove(&key);
                continue;
            }
            ConfigEdit::Append { items, inherited } => {
                check_length(&key, &items)?;
                let mut list: Vec<_> = split_list(configs.get(&key).unwrap_or(&inherited)).collect();
                for item in split_list(&items) {
                    if !list.contains(&item) {
                        list.push(item);
                    }
                }
                list.join(",")
            }
            ConfigEdit::Subtract { items, inherited } => {
                check_length(&key, &items)?;
                let dropped: Vec<_> = split_list(&items).collect();
                let list = split_list(configs.get(&key).unwrap_or(&inherited));
                list.filter(|item| !dropped.contains(item)).collect::<Vec<_>>().join(",")
            }
        };
        check_length(&key, &value)?;
        configs.insert(key, value);
    }
    Ok(configs)
}

fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
