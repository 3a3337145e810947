//! Which value applies: a topic's own, this broker's, all brokers', the file's, or the default.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{BROKER, Configs, Setting, TOPIC, Value, is_dynamic, split_listener_key};
use crate::metadata::{Image, NodeId};

/// The numbers are those of DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    ThisBroker = 2,
    AllBrokers = 3,
    File = 4,
    Default = 5,
}

/// One place where a setting has a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym<'a> {
    pub name: &'a str,
    pub value: Cow<'a, str>,
    pub source: Source,
}

#[derive(Clone, Debug)]
pub struct Described<'a> {
    /// The setting's, unless this is one listener's value.
    pub name: &'a str,
    pub setting: &'static Setting,
    pub value: Option<String>,
    pub read_only: bool,
    /// The strongest first.
    pub synonyms: Vec<Synonym<'a>>,
}

impl Described<'_> {
    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |synonym| synonym.source)
    }
}

/// The settings of one broker. Every value in them has passed validation.
#[derive(Clone, Copy, Debug)]
pub struct Layers<'a> {
    this_broker: Option<&'a Configs>,
    all_brokers: Option<&'a Configs>,
    file: &'a Configs,
}

impl<'a> Layers<'a> {
    pub fn new(file: &'a Configs, image: &'a Image, node_id: NodeId) -> Self {
        let dynamic = |scope| image.broker_configs.get(&scope).map(|configs| &**configs);
        Self { this_broker: dynamic(Some(node_id)), all_brokers: dynamic(None), file }
    }

    pub fn of_file(file: &'a Configs) -> Self {
        Self { this_broker: None, all_brokers: None, file }
    }

    /// `None` for a setting that is unknown, or unset and without a default.
    pub fn broker_value(self, name: &str) -> Option<Value<'a>> {
        let setting = BROKER.get(name)?;
        let (_, text, _) = self.places(std::slice::from_ref(&setting.name)).next()?;
        setting.kind.parse(text).ok()
    }

    /// `None` for a setting that is unknown, or unset and without a default.
    pub fn topic_value(self, topic: &'a Configs, name: &str) -> Option<Value<'a>> {
        let setting = TOPIC.get(name)?;
        if let Some(text) = topic.get(name) {
            return setting.kind.parse(text).ok();
        }
        let Some((broker_name, text, _)) = self.places(setting.inherits).next() else {
            return setting.default_value();
        };
        Some(match setting.kind.parse(text).ok()? {
            Value::Integer(number) if number < 0 && name == "retention.ms" => Value::Integer(-1),
            Value::Integer(number) => Value::Integer(number.saturating_mul(scale(broker_name))),
            other => other,
        })
    }

    pub fn describe_topic(self, topic: &'a Configs) -> impl Iterator<Item = Described<'a>> {
        let shown = TOPIC.iter().filter(|setting| !setting.internal || topic.contains_key(setting.name));
        shown.map(move |setting| {
            let value = self.topic_value(topic, setting.name).map(|value| value.to_string());
            let own = value.as_ref().filter(|_| topic.contains_key(setting.name));
            let own = own.map(|value| Synonym {
                name: setting.name,
                value: value.clone().into(),
                source: Source::Topic,
            });
            let inherited = setting.inherits.first().map(|name| self.synonyms(name, setting.inherits));
            let synonyms = own.into_iter().chain(inherited.into_iter().flatten()).collect();
            Described { name: setting.name, setting, value, read_only: false, synonyms }
        })
    }

    pub fn describe_broker(self) -> impl Iterator<Item = Described<'a>> {
        let shown = BROKER.iter().filter(|setting| !setting.internal || self.file.contains_key(setting.name));
        let general = shown.map(move |setting| Described {
            name: setting.name,
            setting,
            value: self.broker_value(setting.name).map(|value| value.to_string()),
            read_only: !is_dynamic(setting.name),
            synonyms: self.synonyms(setting.name, family(setting)).collect(),
        });
        let names: BTreeSet<_> =
            self.this_broker.into_iter().chain([self.file]).flat_map(Configs::keys).collect();
        general.chain(names.into_iter().filter_map(move |name| self.describe_for_listener(name)))
    }

    fn describe_for_listener(self, name: &'a str) -> Option<Described<'a>> {
        let (_, setting) = split_listener_key(name)?;
        let own = [Source::ThisBroker, Source::File]
            .into_iter()
            .filter_map(|source| Some(Synonym { name, value: self.text(source, name)?.into(), source }));
        let synonyms: Vec<_> = own.chain(self.synonyms(setting.name, family(setting))).collect();
        let value = Some(synonyms.first()?.value.to_string());
        Some(Described { name, setting, value, read_only: !is_dynamic(name), synonyms })
    }

    /// Only what was set at run time for all brokers.
    pub fn describe_all_brokers(self) -> impl Iterator<Item = Described<'a>> {
        self.all_brokers.into_iter().flatten().filter_map(|(name, value)| {
            let setting = BROKER.get(name)?;
            let synonyms =
                vec![Synonym { name: setting.name, value: value.into(), source: Source::AllBrokers }];
            Some(Described {
                name: setting.name,
                setting,
                value: Some(value.clone()),
                read_only: false,
                synonyms,
            })
        })
    }

    /// Kafka starts the list where `name` itself has a value. So a `retention.ms` that comes from
    /// `log.retention.hours` has no synonyms, and counts as a default.
    fn synonyms(
        self,
        name: &'static str,
        family: &'static [&'static str],
    ) -> impl Iterator<Item = Synonym<'a>> {
        let all =
            self.places(family).map(|(name, text, source)| Synonym { name, value: text.into(), source });
        all.skip_while(move |synonym| synonym.name != name)
    }

    /// Each name, text and source among these broker settings, the strongest first.
    fn places(self, names: &'static [&'static str]) -> impl Iterator<Item = (&'static str, &'a str, Source)> {
        let sources = [Source::ThisBroker, Source::AllBrokers, Source::File, Source::Default];
        sources.into_iter().flat_map(move |source| {
            names.iter().filter_map(move |&name| Some((name, self.text(source, name)?, source)))
        })
    }

    fn text(self, source: Source, name: &str) -> Option<&'a str> {
        let configs = match source {
            Source::Topic => None,
            Source::ThisBroker => self.this_broker,
            Source::AllBrokers => self.all_brokers,
            Source::File => Some(self.file),
            Source::Default => return BROKER.get(name)?.default,
        };
        configs?.get(name).map(String::as_str)
    }
}

/// The broker settings that say the same as this one, itself included.
fn family(setting: &'static Setting) -> &'static [&'static str] {
    let mut families = TOPIC.iter().map(|topic| topic.inherits);
    families.find(|names| names.contains(&setting.name)).unwrap_or(std::slice::from_ref(&setting.name))
}

/// Topic settings count time in milliseconds; some of the broker settings behind them do not.
fn scale(name: &str) -> i64 {
    match name.rsplit('.').next() {
        Some("hours") => 3_600_000,
        Some("minutes") => 60_000,
        _ => 1,
    }
}
