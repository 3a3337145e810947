//! `millrace configs` for users, client ids and addresses: their quotas, and users' SCRAM credentials.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use millrace_client::{Cluster, text};
use millrace_security::sasl::scram::{Hash, MIN_ITERATIONS};
use serde_json::{Map, Value, json};

use crate::connect::check;
use crate::output::{Output, join, printable};
use crate::users;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    User,
    Client,
    Ip,
}

impl Part {
    /// Its name in the protocol, in a description, and in a confirmation.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::User => ["user", "user-principal", "user"],
            Self::Client => ["client-id", "client-id", "client"],
            Self::Ip => ["ip", "ip", "ip"],
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Default,
    Given(String),
    /// To describe all of them.
    Any,
}

impl Name {
    fn given(&self) -> Option<&str> {
        if let Self::Given(name) = self { Some(name) } else { None }
    }
}

pub type Entity = BTreeMap<Part, Name>;

fn document(entity: &Entity, configs: Value) -> Value {
    let parts = entity.iter().map(|(part, name)| (part.names()[0].to_owned(), name.given().into()));
    json!({ "entity": parts.collect::<Map<_, _>>(), "configs": configs })
}

fn label(entity: &Entity) -> String {
    let part = |(part, name): (&Part, &Name)| match name.given() {
        Some(name) => format!("{} '{}'", part.names()[1], printable(name)),
        None => format!("the default {}", part.names()[1]),
    };
    join(entity.iter().map(part), ", ")
}

pub fn describe(cluster: &mut Cluster, entity: &Entity, as_json: bool, out: &mut Output) -> Result<()> {
    let mut found: Vec<_> =
        quotas(cluster, entity)?.into_iter().map(|(entity, it)| ("Quota", entity, it)).collect();
    if let Some(name) = entity.get(&Part::User).filter(|&name| entity.len() == 1 && *name != Name::Default) {
        for credentials in users::list(cluster, name.given())?.chunk_by(|a, b| a.user == b.user) {
            let user = Entity::from([(Part::User, Name::Given(credentials[0].user.clone()))]);
            let values = credentials
                .iter()
                .map(|it| (it.hash.name().into(), format!("iterations={}", it.iterations).into()));
            found.push(("SCRAM credential", user, values.collect()));
        }
    }
    if as_json {
        return Ok(out.json(
            found.into_iter().map(|(_, entity, it)| document(&entity, it.into())).collect::<Value>(),
        )?);
    }
    for (kind, entity, values) in found {
        let pair = |(key, value): (&String, &Value)| {
            format!("{key}={}", value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        writeln!(out, "{kind} configs for {} are {}", label(&entity), join(values.iter().map(pair), ", "))?;
    }
    Ok(())
}

fn quotas(cluster: &mut Cluster, entity: &Entity) -> Result<BTreeMap<Entity, Map<String, Value>>> {
    let component = |(part, name): (&Part, &Name)| {
        let match_type = match name {
            Name::Given(_) => 0,
            Name::Default => 1,
            Name::Any => 2,
        };
        let component = ComponentData::default().with_entity_type(text(part.names()[0]));
        component.with_match_type(match_type).with_match(name.given().map(text))
    };
    let request =
        DescribeClientQuotasRequest::default().with_components(entity.iter().map(component).collect());
    let response = cluster.any()?.request(&request.with_strict(true), 0..=1)?;
    check(response.error_code, response.error_message.as_ref()).context("cannot read the quotas")?;
    let entries = response.entries.unwrap_or_default().into_iter().map(|mut entry| {
        let name_of = |&part: &Part| {
            let found = entry.entity.iter().find(|it| it.entity_type.as_str() == part.names()[0])?;
            Some((
                part,
                found.entity_name.as_ref().map_or(Name::Default, |name| Name::Given(name.to_string())),
            ))
        };
        let named = entity.keys().filter_map(name_of).collect();
        entry.values.sort_by(|a, b| a.key.cmp(&b.key));
        (named, entry.values.iter().map(|it| (it.key.to_string(), it.value.into())).collect())
    });
    Ok(entries.collect())
}

pub fn alter(
    cluster: &mut Cluster,
    entity: &Entity,
    changes: &BTreeMap<String, Option<String>>,
    as_json: bool,
    out: &mut Output,
) -> Result<()> {
    ensure!(
        !entity.values().any(|name| *name == Name::Any),
        "--alter needs --entity-name or --entity-default"
    );
    let credentials: Vec<_> =
        changes.iter().filter_map(|(key, value)| Some((Hash::named(key)?, value.as_deref()))).collect();
    let mut shown = json!(changes);
    if credentials.is_empty() {
        alter_quotas(cluster, entity, changes)?;
    } else {
        ensure!(
            credentials.len() == changes.len(),
            "change quotas and SCRAM credentials in separate commands"
        );
        let user = entity.get(&Part::User).and_then(Name::given).filter(|_| entity.len() == 1);
        let user = user.context("only a named user has SCRAM credentials")?;
        let parsed = credentials
            .iter()
            .map(|&(hash, value)| Ok((hash, value.map(password_and_iterations).transpose()?)));
        for (hash, password) in parsed.collect::<Result<Vec<_>>>()? {
            users::alter(cluster, user, hash, password)?;
            shown[hash.name()] = password.map(|(_, iterations)| format!("iterations={iterations}")).into();
        }
    }
    let (part, name) = entity.first_key_value().context("name a user, a client or an ip")?;
    let message = match name.given() {
        Some(name) => format!("Completed updating config for {} {}.", part.names()[2], printable(name)),
        None => format!("Completed updating default config for {}s in the cluster.", part.names()[2]),
    };
    Ok(out.confirm(as_json, document(entity, shown), Some(message))?)
}

fn password_and_iterations(value: &str) -> Result<(&str, u32)> {
    let parsed = || {
        let value = value.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(value);
        let (iterations, rest) = match value.strip_prefix("iterations=") {
            Some(rest) => {
                rest.split_once(',').and_then(|(number, rest)| Some((number.parse().ok()?, rest)))?
            }
            None => (MIN_ITERATIONS, value),
        };
        let password = rest.strip_prefix("password=")?;
        (!password.is_empty() && !password.contains(",iterations=")).then_some((password, iterations))
    };
    parsed().context("write a credential as [password=SECRET] or [iterations=N,password=SECRET]")
}

fn alter_quotas(
    cluster: &mut Cluster,
    entity: &Entity,
    changes: &BTreeMap<String, Option<String>>,
) -> Result<()> {
    let mut ops = Vec::new();
    for (key, value) in changes {
        let Ok(number) = value.as_deref().map_or(Ok(0.0), str::parse) else {
            bail!("{key:?} is no SCRAM mechanism, and a quota's value must be a number");
        };
        ops.push(OpData::default().with_key(text(key)).with_value(number).with_remove(value.is_none()));
    }
    let part = |(part, name): (&Part, &Name)| {
        EntityData::default().with_entity_type(text(part.names()[0])).with_entity_name(name.given().map(text))
    };
    let entry = EntryData::default().with_entity(entity.iter().map(part).collect()).with_ops(ops);
    let response =
        cluster.any()?.request(&AlterClientQuotasRequest::default().with_entries(vec![entry]), 0..=1)?;
    let result = response.entries.first().context("the broker's answer names no entity")?;
    check(result.error_code, result.error_message.as_ref())
        .with_context(|| format!("cannot change the quotas of {}", label(entity)))
}
