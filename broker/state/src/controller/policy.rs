//! The two settings that the controller acts on, as they apply to a partition.

use crate::metadata::{BrokerImage, Image, NodeId, TopicImage};

pub(super) const MIN_INSYNC_REPLICAS: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

/// Where the replicas' brokers disagree, the greatest value counts.
pub(super) fn min_isr(image: &Image, topic: &TopicImage, replicas: &[NodeId]) -> usize {
    let of_broker = |broker: &BrokerImage| {
        let set = setting(image, topic, broker.id, MIN_INSYNC_REPLICAS).and_then(|text| text.parse().ok());
        set.unwrap_or(broker.defaults.min_insync_replicas) as usize
    };
    registered(image, replicas).map(of_broker).max().unwrap_or(1).min(replicas.len()).max(1)
}

/// Where the replicas' brokers disagree, it is off.
pub(super) fn allows_unclean_election(image: &Image, topic: &TopicImage, replicas: &[NodeId]) -> bool {
    registered(image, replicas).all(|broker| {
        let set = setting(image, topic, broker.id, UNCLEAN_ELECTION);
        set.map_or(broker.defaults.unclean_leader_election, |text| text.eq_ignore_ascii_case("true"))
    })
}

fn registered<'a>(image: &'a Image, replicas: &'a [NodeId]) -> impl Iterator<Item = &'a BrokerImage> {
    replicas.iter().filter_map(|id| image.brokers.get(id)).map(|broker| &**broker)
}

/// The value that was set at run time: on the topic, on the broker or on all brokers.
fn setting<'a>(image: &'a Image, topic: &'a TopicImage, broker: NodeId, name: &str) -> Option<&'a str> {
    let of = |scope| image.broker_configs.get(&scope)?.get(name);
    topic.configs.get(name).or_else(|| of(Some(broker))).or_else(|| of(None)).map(|text| text.trim())
}
