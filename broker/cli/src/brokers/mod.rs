//! `millrace brokers`.

mod moves;
mod planner;
mod quorum;
mod roster;
mod throttle;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, value_parser};
use kafka_protocol::messages::UnregisterBrokerRequest;
use millrace_client::Cluster;
use serde_json::json;

use self::planner::Goal;
use self::roster::Roster;
use crate::connect::{Connect, check};
use crate::output::{Output, note};

const INSTANT_ACTIONS: [&str; 4] = ["list", "describe", "quorum", "unregister"];

#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").args(INSTANT_ACTIONS).args(["rebalance", "drain"])))]
#[command(group(ArgGroup::new("moves").args(["rebalance", "drain"])))]
pub struct Args {
    /// List the brokers (the default)
    #[arg(long)]
    list: bool,
    /// Show one broker and its replicas
    #[arg(long, value_name = "ID")]
    describe: Option<i32>,
    /// Show the controllers, and how far each node has read their log
    #[arg(long)]
    quorum: bool,
    /// Make the cluster forget a stopped broker
    #[arg(long, value_name = "ID")]
    unregister: Option<i32>,
    /// Spread replicas over racks and brokers, and even out the leaders
    #[arg(long)]
    rebalance: bool,
    /// Move every replica off this broker
    #[arg(long, value_name = "ID")]
    drain: Option<i32>,
    /// The most bytes a second that each broker sends, and fetches, for the moves
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(i64).range(1..))]
    #[arg(requires = "moves", conflicts_with_all = INSTANT_ACTIONS)]
    throttle: Option<i64>,
    /// Only show the moves
    #[arg(long, requires = "moves", conflicts_with_all = INSTANT_ACTIONS)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: Connect,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let cluster = &mut args.connect.admin()?;
    if args.quorum {
        return quorum::run(cluster, args.json, out);
    }
    if let Some(goal) = args.drain.map(Goal::Drain).or(args.rebalance.then_some(Goal::Rebalance)) {
        return moves::run(args, cluster, goal, out);
    }
    let roster = Roster::ask(cluster)?;
    match (args.describe, args.unregister) {
        (Some(id), _) => roster.describe(id, args.json, out),
        (_, Some(id)) => unregister(cluster, &roster, id, args.json, out),
        _ => roster.list(args.json, out),
    }
}

fn unregister(
    cluster: &mut Cluster,
    roster: &Roster,
    id: i32,
    as_json: bool,
    out: &mut Output,
) -> Result<()> {
    let member = roster.member(id)?;
    ensure!(!member.is_up, "broker {id} is running. Stop it first");
    let request = UnregisterBrokerRequest::default().with_broker_id(id.into());
    let response = cluster.controller()?.request(&request, 0..=0)?;
    check(response.error_code, response.error_message.as_ref())
        .with_context(|| format!("cannot unregister broker {id}"))?;
    if member.replicas > 0 {
        let count = member.replicas;
        note!(
            "warning: {count} partitions still name it as a replica. `millrace brokers --drain {id}` moves those"
        );
    }
    let message = format!("Broker {id} is no longer registered.");
    Ok(out.confirm(as_json, json!({ "unregistered": id }), Some(message))?)
}
