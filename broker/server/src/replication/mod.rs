//! A shard's part in replication: it copies from leaders, and tells the controller about its replicas.
//!
//! The decisions are [`crate::replica_log`]'s. A leader's side of copying is the Fetch handler.

mod link;
mod overseer;
mod peer;
mod throttle;

use std::rc::Rc;

use millrace_runtime as runtime;
use millrace_state::replica::ReplicaConfig;
use millrace_state::safety::Rules;

pub use self::peer::Peer;
pub use self::throttle::Throttles;
use crate::node::Node;
use crate::shard::Shard;

pub struct Replication {
    pub config: ReplicaConfig,
    pub serves_consumers_from_followers: bool,
    pub links: link::Links,
    pub overseer: overseer::Overseer,
}

impl Replication {
    pub fn new(node: &Node) -> Rc<Self> {
        let settings = &node.config.replication;
        let lag_time_max_ms = i64::try_from(settings.lag_time_max_ms).unwrap_or(i64::MAX);
        Rc::new(Self {
            config: ReplicaConfig { node: node.id, lag_time_max_ms, rules: Rules::ALL },
            serves_consumers_from_followers: settings.rack_aware_reads,
            links: link::Links::default(),
            overseer: overseer::Overseer::default(),
        })
    }
}

pub fn start(shard: &Rc<Shard>) {
    runtime::spawn(link::start_links(shard.clone()));
    runtime::spawn(overseer::run(shard.clone()));
}
