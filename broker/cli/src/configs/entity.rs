//! The flags of `millrace configs` that say whose settings are meant.

use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, ValueEnum};

use super::clients::{Entity, Name, Part};
use super::entries::Kind;

#[derive(Clone, Copy, ValueEnum)]
enum EntityType {
    Topics,
    Brokers,
    BrokerLoggers,
    ClientMetrics,
    Groups,
    Users,
    Clients,
    Ips,
}

impl EntityType {
    /// Kafka has one API for resources, and another for clients.
    fn split(self) -> Result<Kind, Part> {
        match self {
            Self::Topics => Ok(Kind::Topics),
            Self::Brokers => Ok(Kind::Brokers),
            Self::BrokerLoggers => Ok(Kind::BrokerLoggers),
            Self::ClientMetrics => Ok(Kind::ClientMetrics),
            Self::Groups => Ok(Kind::Groups),
            Self::Users => Err(Part::User),
            Self::Clients => Err(Part::Client),
            Self::Ips => Err(Part::Ip),
        }
    }
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("entity").required(true).multiple(true)))]
#[command(group(ArgGroup::new("shorthand").conflicts_with_all(["entity_type", "entity_name", "entity_default", "caller"])))]
#[command(group(ArgGroup::new("caller").multiple(true).conflicts_with_all(["entity_type", "entity_name", "entity_default"])))]
pub struct EntityArgs {
    /// The kind of entity. For a quota, users and clients may both be given
    #[arg(long, value_name = "TYPE", group = "entity")]
    entity_type: Vec<EntityType>,
    /// The topic's name, the broker's id, and so on. Without it, --describe shows all of the type
    #[arg(long, value_name = "NAME")]
    entity_name: Vec<String>,
    /// The defaults of all brokers, users, clients or ips
    #[arg(long, action = clap::ArgAction::Count)]
    entity_default: u8,
    /// Short for --entity-type topics --entity-name TOPIC
    #[arg(long, groups = ["entity", "shorthand"])]
    topic: Option<String>,
    /// Short for --entity-type brokers --entity-name ID
    #[arg(long, value_name = "ID", groups = ["entity", "shorthand"])]
    broker: Option<String>,
    /// Short for --entity-type brokers --entity-default
    #[arg(long, groups = ["entity", "shorthand"])]
    broker_defaults: bool,
    /// Short for --entity-type broker-loggers --entity-name ID
    #[arg(long, value_name = "ID", groups = ["entity", "shorthand"])]
    broker_logger: Option<String>,
    /// Short for --entity-type groups --entity-name GROUP
    #[arg(long, groups = ["entity", "shorthand"])]
    group: Option<String>,
    /// Short for --entity-type client-metrics --entity-name NAME
    #[arg(long, value_name = "NAME", groups = ["entity", "shorthand"])]
    client_metrics: Option<String>,
    /// Short for --entity-type users --entity-name NAME
    #[arg(long, value_name = "NAME", groups = ["entity", "caller"])]
    user: Option<String>,
    /// Short for --entity-type users --entity-default
    #[arg(long, groups = ["entity", "caller"], conflicts_with = "user")]
    user_defaults: bool,
    /// Short for --entity-type clients --entity-name ID
    #[arg(long, value_name = "ID", groups = ["entity", "caller"])]
    client: Option<String>,
    /// Short for --entity-type clients --entity-default
    #[arg(long, groups = ["entity", "caller"], conflicts_with = "client")]
    client_defaults: bool,
    /// Short for --entity-type ips --entity-name ADDRESS
    #[arg(long, value_name = "ADDRESS", groups = ["entity", "caller"])]
    ip: Option<String>,
    /// Short for --entity-type ips --entity-default
    #[arg(long, groups = ["entity", "caller"], conflicts_with = "ip")]
    ip_defaults: bool,
}

pub enum Subject {
    /// Without a name, every one of the kind. The broker named "" is the cluster's default.
    Resource(Kind, Option<String>),
    Clients(Entity),
}

impl EntityArgs {
    pub fn subject(&self) -> Result<Subject> {
        let mut entity = Entity::new();
        let named = self.named()?;
        for (entity_type, name) in named.iter().cloned() {
            // An unset shell variable must not reach the defaults of the whole cluster.
            let is_empty = name == Name::Given(String::new());
            let kind = match entity_type.split() {
                Ok(kind) if named.len() == 1 => kind,
                Ok(_) => bail!("only users and clients can be given together"),
                Err(part) => {
                    ensure!(!is_empty, "an entity's name is empty");
                    ensure!(entity.insert(part, name).is_none(), "an entity type is given twice");
                    continue;
                }
            };
            ensure!(!is_empty, "the {}'s name is empty", kind.singular());
            return Ok(match name {
                Name::Given(name) => Subject::Resource(kind, Some(name)),
                Name::Any => Subject::Resource(kind, None),
                Name::Default if kind == Kind::Brokers => Subject::Resource(kind, Some(String::new())),
                Name::Default => bail!(
                    "only brokers, users, clients and ips have --entity-default: name the {} with --entity-name",
                    kind.singular()
                ),
            });
        }
        Ok(Subject::Clients(entity))
    }

    fn named(&self) -> Result<Vec<(EntityType, Name)>> {
        let shorthands = [
            (EntityType::Topics, &self.topic, false),
            (EntityType::Brokers, &self.broker, self.broker_defaults),
            (EntityType::BrokerLoggers, &self.broker_logger, false),
            (EntityType::Groups, &self.group, false),
            (EntityType::ClientMetrics, &self.client_metrics, false),
            (EntityType::Users, &self.user, self.user_defaults),
            (EntityType::Clients, &self.client, self.client_defaults),
            (EntityType::Ips, &self.ip, self.ip_defaults),
        ];
        let shorthands = shorthands.into_iter().filter_map(|(entity_type, name, is_default)| {
            Some((entity_type, name.clone().map(Name::Given).or(is_default.then_some(Name::Default))?))
        });
        let mut names: Vec<_> = self.entity_name.iter().cloned().map(Name::Given).collect();
        // Names and defaults pair with the types in the order of the command line, which clap does not keep.
        let place = |flag: &str| {
            std::env::args_os().position(|word| word.as_encoded_bytes().starts_with(flag.as_bytes()))
        };
        let at = if place("--entity-d") < place("--entity-n") { 0 } else { names.len() };
        names.splice(at..at, vec![Name::Default; self.entity_default.into()]);
        ensure!(
            names.len() <= self.entity_type.len(),
            "each --entity-type takes one --entity-name or --entity-default"
        );
        names.resize(self.entity_type.len(), Name::Any);
        Ok(self.entity_type.iter().copied().zip(names).chain(shorthands).collect())
    }
}
