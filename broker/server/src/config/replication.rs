//! How followers copy their leaders, and how fast.

use millrace_state::metadata::{Image, NodeId};
use millrace_state::settings::Value;

use super::broker::duration_ms;
use super::{BrokerConfig, ConfigError, Input, Listener};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicationSettings {
    /// In upper case.
    pub inter_broker_listener: String,
    pub lag_time_max_ms: u64,
    /// For one partition.
    pub fetch_max_bytes: i32,
    pub fetch_response_max_bytes: i32,
    pub fetch_min_bytes: i32,
    pub fetch_wait_max_ms: i32,
    pub fetch_backoff_ms: u64,
    pub socket_timeout_ms: u64,
    pub rack_aware_reads: bool,
}

impl ReplicationSettings {
    pub(super) fn read(input: &Input, listeners: &[Listener]) -> Result<Self, ConfigError> {
        input.require_order("replica.fetch.wait.max.ms", "replica.lag.time.max.ms")?;
        input.require_order("replica.fetch.wait.max.ms", "replica.socket.timeout.ms")?;
        Ok(Self {
            inter_broker_listener: inter_broker_listener(input, listeners)?,
            lag_time_max_ms: duration_ms(input, "replica.lag.time.max.ms"),
            fetch_max_bytes: input.number("replica.fetch.max.bytes"),
            fetch_response_max_bytes: input.number("replica.fetch.response.max.bytes"),
            fetch_min_bytes: input.number("replica.fetch.min.bytes"),
            fetch_wait_max_ms: input.number("replica.fetch.wait.max.ms"),
            fetch_backoff_ms: input.number("replica.fetch.backoff.ms"),
            socket_timeout_ms: input.number("replica.socket.timeout.ms"),
            rack_aware_reads: input.is_set("replica.selector.class"),
        })
    }
}

fn inter_broker_listener(input: &Input, listeners: &[Listener]) -> Result<String, ConfigError> {
    const BY_NAME: &str = "inter.broker.listener.name";
    const BY_PROTOCOL: &str = "security.inter.broker.protocol";
    // Earlier releases accepted the default of the second, and it chose nothing.
    let by_protocol = input.text(BY_PROTOCOL).is_some_and(|name| !name.eq_ignore_ascii_case("PLAINTEXT"));
    if by_protocol && input.is_set(BY_NAME) {
        return Err(input.refuse(BY_PROTOCOL, format!("{BY_NAME} is set too; remove one of them")));
    }
    let key = if by_protocol { BY_PROTOCOL } else { BY_NAME };
    let names: Vec<_> = listeners.iter().map(|listener| listener.name.as_str()).collect();
    match input.text(key).map(str::to_uppercase) {
        Some(name) if names.is_empty() || names.contains(&name.as_str()) => Ok(name),
        Some(_) => {
            Err(input
                .refuse(key, format!("this is no listener for clients; name one of {}", names.join(", "))))
        }
        None if names.is_empty() || names.contains(&"PLAINTEXT") => Ok("PLAINTEXT".into()),
        None => Ok(names[0].into()),
    }
}

/// The replicas of one topic whose copying is throttled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThrottledReplicas {
    all: bool,
    /// Partitions and brokers, sorted.
    pairs: Vec<(i32, NodeId)>,
}

impl ThrottledReplicas {
    pub(super) fn parse(items: &[&str]) -> Self {
        let pair = |item: &&str| {
            let (partition, broker) = item.split_once(':')?;
            partition.parse().ok().zip(broker.parse().ok())
        };
        let mut pairs: Vec<_> = items.iter().filter_map(pair).collect();
        pairs.sort_unstable();
        Self { all: items == ["*"], pairs }
    }

    pub fn covers(&self, partition: i32, broker: NodeId) -> bool {
        self.all || self.pairs.binary_search(&(partition, broker)).is_ok()
    }
}

impl BrokerConfig {
    /// The bytes per second that this broker may send, and fetch, for throttled replicas.
    pub fn throttle_rates(&self, image: &Image, node_id: NodeId) -> (Option<u64>, Option<u64>) {
        let rate = |name| {
            let rate = self.layers(image, node_id).broker_value(name).and_then(Value::integer);
            rate.filter(|&rate| rate < i64::MAX).map(i64::unsigned_abs)
        };
        (rate("leader.replication.throttled.rate"), rate("follower.replication.throttled.rate"))
    }
}
