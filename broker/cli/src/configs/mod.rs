//! `millrace configs`.

mod clients;
mod entity;
pub mod entries;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use millrace_client::Cluster;
use serde_json::{Value, json};

use self::entity::{EntityArgs, Subject};
use self::entries::{Entry, Kind};
use crate::connect::Connect;
use crate::groups::inspect;
use crate::output::{Output, join};
use crate::properties::Properties;

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
#[command(group(ArgGroup::new("action").required(true).args(["describe", "alter"])))]
#[command(group(ArgGroup::new("change").multiple(true).conflicts_with("describe")))]
pub struct Args {
    /// Show the settings made on the entity
    #[arg(long)]
    describe: bool,
    /// Change settings
    #[arg(long, requires = "change")]
    alter: bool,
    /// Also show inherited and default settings
    #[arg(long, conflicts_with = "alter")]
    all: bool,
    #[command(flatten)]
    entity: EntityArgs,
    /// Settings to make. Brackets hold a value with commas: k1=v1,k2=[a,b]
    #[arg(long, value_name = "KEY=VALUE,...", group = "change")]
    add_config: Vec<String>,
    /// A properties file of settings to make
    #[arg(long, value_name = "FILE", group = "change", conflicts_with = "add_config")]
    add_config_file: Option<PathBuf>,
    /// Settings to return to their defaults
    #[arg(long, value_name = "KEY,...", value_delimiter = ',', group = "change")]
    delete_config: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

impl Args {
    fn changes(&self) -> Result<BTreeMap<String, Option<String>>> {
        let pairs: Vec<_> = self.add_config.iter().flat_map(|list| split_pairs(list)).collect();
        if let Some(stray) = pairs.iter().find(|pair| !pair.contains('=')) {
            bail!(
                "{stray:?} in --add-config is not KEY=VALUE. Put a value with commas in brackets: KEY=[a,b]"
            );
        }
        let added = Properties::load(self.add_config_file.as_deref(), &pairs)?.into_map();
        let mut changes: BTreeMap<_, _> =
            added.into_iter().map(|(key, value)| (key, Some(value.trim().to_owned()))).collect();
        for key in self.delete_config.iter().map(|key| key.trim()) {
            ensure!(
                changes.insert(key.to_owned(), None).flatten().is_none(),
                "{key:?} is both added and deleted"
            );
        }
        ensure!(!changes.is_empty(), "there is no setting to add or delete");
        Ok(changes)
    }
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let (kind, name) = match args.entity.subject()? {
        Subject::Resource(kind, name) => (kind, name),
        Subject::Clients(entity) if args.describe => {
            return clients::describe(&mut args.connect.admin()?, &entity, args.json, out);
        }
        Subject::Clients(entity) => {
            let changes = args.changes()?;
            return clients::alter(&mut args.connect.admin()?, &entity, &changes, args.json, out);
        }
    };
    let name = name.as_deref();
    if args.describe {
        return describe(args, &mut args.connect.admin()?, kind, name, out);
    }
    let singular = kind.singular();
    let name = name.with_context(|| format!("--alter needs the {singular}'s name: add --entity-name"))?;
    let changes = args.changes()?;
    entries::alter(&mut args.connect.admin()?, kind, name, &changes)?;
    let message = match name {
        "" => format!("Completed updating default config for {singular}s in the cluster."),
        _ => format!("Completed updating config for {singular} {name}."),
    };
    Ok(out.confirm(args.json, entity_json(kind, name, json!(changes)), Some(message))?)
}

fn describe(
    args: &Args,
    cluster: &mut Cluster,
    kind: Kind,
    name: Option<&str>,
    out: &mut Output,
) -> Result<()> {
    let names: Vec<String> = match (name, kind) {
        (Some(name), _) => vec![name.to_owned()],
        (None, Kind::Topics) => cluster.topics()?.iter().map(|topic| topic.name.to_string()).collect(),
        (None, Kind::Brokers) => {
            cluster.brokers()?.iter().map(|broker| broker.id.to_string()).chain([String::new()]).collect()
        }
        (None, Kind::Groups) => inspect::list(cluster)?.into_iter().map(|group| group.id).collect(),
        (None, _) => bail!("name the {} with --entity-name", kind.singular()),
    };
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut documents = Vec::new();
    for names in names.chunks(if kind == Kind::Topics { 1000 } else { 1 }) {
        for (name, mut entries) in names.iter().zip(entries::describe(cluster, kind, names)?) {
            entries.retain(|entry| args.all || entry.source == kind.own_source(name));
            if args.json {
                documents.push(entity_json(kind, name, entries.iter().map(entry_json).collect()));
            } else {
                print(kind, name, &entries, args.all, out)?;
            }
        }
    }
    if args.json {
        out.json(documents)?;
    }
    Ok(())
}

fn print(kind: Kind, name: &str, entries: &[Entry], all: bool, out: &mut Output) -> io::Result<()> {
    match name {
        "" => writeln!(out, "Default configs for {}s in the cluster are:", kind.singular())?,
        _ => writeln!(
            out,
            "{} configs for {} {name} are:",
            if all { "All" } else { "Dynamic" },
            kind.singular()
        )?,
    }
    let pair = |entry: &Entry| format!("{}={}", entry.name, entry.value.as_deref().unwrap_or("null"));
    entries.iter().try_for_each(|entry| {
        let synonyms =
            join(entry.synonyms.iter().map(|other| format!("{}:{}", other.source, pair(other))), ", ");
        writeln!(out, "  {} sensitive={} synonyms={{{synonyms}}}", pair(entry), entry.sensitive)
    })
}

fn entity_json(kind: Kind, name: &str, configs: Value) -> Value {
    let name = Some(name).filter(|name| !name.is_empty());
    json!({ "entity_type": format!("{}s", kind.singular()), "entity_name": name, "configs": configs })
}

fn entry_json(entry: &Entry) -> Value {
    let fields = |entry: &Entry| json!({ "name": entry.name, "value": entry.value, "source": entry.source });
    let mut document = fields(entry);
    document["sensitive"] = entry.sensitive.into();
    document["synonyms"] = entry.synonyms.iter().map(fields).collect();
    document
}

/// Splits at the commas outside brackets, and drops the brackets.
fn split_pairs(list: &str) -> Vec<String> {
    let mut bracketed = false;
    let pairs = list.split(|letter| {
        bracketed = letter == '[' || (bracketed && letter != ']');
        letter == ',' && !bracketed
    });
    pairs.filter(|pair| !pair.trim().is_empty()).map(|pair| pair.replace(['[', ']'], "")).collect()
}
