//! The limits on connections, of which the broker's own can change while it runs.

use std::cell::RefCell;
use std::net::{IpAddr, ToSocketAddrs};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use millrace_runtime::{off_shard, timeout};
use millrace_state::metadata::Image;
use millrace_state::settings::{Value, connection_counts, listener_key};

use crate::config::{BrokerConfig, connection_limit};
use crate::node::Node;
use crate::shard::Shard;

const OVERRIDES: &str = "max.connections.per.ip.overrides";
const RATE: &str = "max.connection.creation.rate";
const PATIENCE_FOR_NAMES: Duration = Duration::from_secs(5);

type Overrides = HashMap<IpAddr, usize>;

pub struct Limits {
    pub max_connections: usize,
    pub per_second: Option<u32>,
    per_address: usize,
    overrides: Rc<Overrides>,
}

impl Limits {
    pub fn for_address(&self, address: IpAddr) -> usize {
        self.overrides.get(&address).copied().unwrap_or(self.per_address)
    }
}

/// Keeps the overrides with the text that they came from, so that names are looked up once for each change.
#[derive(Default)]
pub struct CurrentLimits(RefCell<(String, Rc<Overrides>)>);

impl CurrentLimits {
    pub async fn get(&self, shard: &Shard) -> Limits {
        let (node, image) = (&shard.node, shard.image());
        let layers = node.config.layers(&image, node.id);
        let number = |key| connection_limit(layers.broker_value(key).and_then(Value::integer));
        let text = layers.broker_value(OVERRIDES).and_then(Value::text).unwrap_or_default();
        if self.0.borrow().0 != text {
            let overrides = resolve(text).await;
            self.0.replace((text.into(), Rc::new(overrides)));
        }
        Limits {
            max_connections: count(number("max.connections")),
            per_second: number(RATE),
            per_address: count(number("max.connections.per.ip")),
            overrides: self.0.borrow().1.clone(),
        }
    }
}

/// Of all listeners together.
pub fn most_connections(node: &Node, image: &Image) -> usize {
    let setting = node.config.layers(image, node.id).broker_value("max.connections");
    count(connection_limit(setting.and_then(Value::integer))).min(node.descriptors.client_connections)
}

/// A listener's own limits on number and rate, which hold beside the broker's.
pub fn of_listener(config: &BrokerConfig, name: &str) -> (usize, Option<u32>) {
    let number = |key| config.written_limit(&listener_key(name, key));
    (count(number("max.connections")), number(RATE))
}

fn count(limit: Option<u32>) -> usize {
    limit.map_or(usize::MAX, |limit| limit as usize)
}

async fn resolve(text: &str) -> Overrides {
    let counts = connection_counts(text).unwrap_or_default();
    let mut overrides = Overrides::default();
    let deadline = Instant::now() + PATIENCE_FOR_NAMES;
    for (host, count) in counts {
        let addresses = match host.parse::<IpAddr>() {
            Ok(address) => vec![address],
            Err(_) => look_up(host, deadline.saturating_duration_since(Instant::now())).await,
        };
        if addresses.is_empty() {
            tracing::warn!("{OVERRIDES}: found no address for {host:?}, so its limit is ignored");
        }
        overrides.extend(addresses.into_iter().map(|address| (address.to_canonical(), count)));
    }
    overrides
}

async fn look_up(host: &str, patience: Duration) -> Vec<IpAddr> {
    if patience.is_zero() {
        return Vec::new();
    }
    let host = host.to_owned();
    let found = timeout(patience, off_shard(move || (host, 0).to_socket_addrs())).await;
    found.into_iter().flatten().flatten().map(|address| address.ip()).collect()
}
