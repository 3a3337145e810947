//! The settings that limit the copying of replicas, as `kafka-reassign-partitions` makes and clears them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use millrace_client::Cluster;
use millrace_client::group::by_topic;

use super::moves::Move;
use crate::configs::entries::{self, Kind};
use crate::output::join;

const RATES: [&str; 2] = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const REPLICAS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

pub fn set(cluster: &mut Cluster, moves: &[Move], bytes_per_second: i64) -> Result<()> {
    let copying: Vec<_> = moves.iter().filter(|each| each.added().next().is_some()).collect();
    for (topic, moves) in by_topic(copying.iter().map(|&each| (each.topic.as_str(), each))) {
        let senders = moves.iter().flat_map(|each| each.from.iter().map(|&id| (each.partition, id)));
        let fetchers = moves.iter().flat_map(|each| each.added().map(|id| (each.partition, id)));
        let lists = [Some(replica_list(senders)), Some(replica_list(fetchers))];
        entries::alter(cluster, Kind::Topics, topic, &changes(REPLICAS, lists))?;
    }
    let involved: BTreeSet<_> = copying.iter().flat_map(|each| each.from.iter().chain(&each.to)).collect();
    let rates = changes(RATES, RATES.map(|_| Some(bytes_per_second.to_string())));
    for broker in cluster.brokers()?.to_vec().iter().filter(|broker| involved.contains(&broker.id)) {
        entries::alter(cluster, Kind::Brokers, &broker.id.to_string(), &rates)?;
    }
    Ok(())
}

/// Also clears what an interrupted run left, on topics whose moves have ended since.
pub fn clear(cluster: &mut Cluster, moves: &[Move]) -> Result<()> {
    for broker in cluster.brokers()?.to_vec() {
        entries::alter(cluster, Kind::Brokers, &broker.id.to_string(), &changes(RATES, [None, None]))?;
    }
    // The broker that describes them may not know of this run's settings yet.
    let moved: BTreeSet<_> = moves.iter().map(|each| each.topic.as_str()).collect();
    let topics = cluster.topics()?;
    let names: Vec<_> = topics.iter().map(|topic| &*topic.name).collect();
    for (name, settings) in names.iter().zip(entries::describe(cluster, Kind::Topics, &names)?) {
        let is_throttled =
            settings.iter().any(|entry| REPLICAS.contains(&&*entry.name) && !entry.is_default());
        if is_throttled || moved.contains(name) {
            entries::alter(cluster, Kind::Topics, name, &changes(REPLICAS, [None, None]))?;
        }
    }
    Ok(())
}

fn changes(keys: [&str; 2], values: [Option<String>; 2]) -> BTreeMap<String, Option<String>> {
    keys.map(str::to_owned).into_iter().zip(values).collect()
}

/// `PARTITION:BROKER,...`, or all replicas if that is too long for a setting.
fn replica_list(replicas: impl Iterator<Item = (i32, i32)>) -> String {
    let list = join(replicas.map(|(partition, broker)| format!("{partition}:{broker}")), ",");
    if list.len() > i16::MAX as usize { "*".to_owned() } else { list }
}
