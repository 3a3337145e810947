//! Blocking access to a whole cluster: which brokers there are, who leads what, and a connection to each.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, ListOffsetsRequest, MetadataResponse};
use millrace_wire::ErrorCode;

use crate::witnesses::Witnesses;
use crate::{
    Broker, ClientError, Connection, Dialer, NetworkConfig, Topic, metadata, parse_addresses, text,
    topic_name,
};

/// Special timestamps of [`Cluster::list_offsets`].
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

pub(crate) const LIST_OFFSETS_VERSIONS: RangeInclusive<i16> = 2..=9;

/// Both are -1 when no record is as late as the time asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedOffset {
    pub offset: i64,
    pub timestamp: i64,
}

pub struct Cluster {
    bootstrap: Vec<String>,
    timeout: Duration,
    /// By address, so that a bootstrap connection also serves the broker behind it.
    connections: BTreeMap<String, Connection>,
    /// Without addresses for as long as only one broker is known.
    witnesses: Witnesses,
    brokers: Vec<Broker>,
    controller_id: i32,
    topics: BTreeMap<Arc<str>, Arc<Topic>>,
}

impl Cluster {
    /// Connects to the first bootstrap broker that answers. Fails at once if none does.
    pub fn open(network: &NetworkConfig) -> Result<Self, ClientError> {
        Self::dial(network.bootstrap.clone(), network.dialer(), network.request_timeout)
    }

    /// As [`Self::open`], in plaintext, for a comma-separated list of brokers.
    pub fn connect(bootstrap: &str, client_id: &str, timeout: Duration) -> Result<Self, ClientError> {
        Self::dial(parse_addresses(bootstrap)?, Dialer::plaintext(client_id), timeout)
    }

    fn dial(bootstrap: Vec<String>, dialer: Dialer, timeout: Duration) -> Result<Self, ClientError> {
        if bootstrap.is_empty() {
            return Err(ClientError::Config("no broker was named".into()));
        }
        let mut cluster = Self {
            bootstrap,
            timeout,
            connections: BTreeMap::new(),
            witnesses: Witnesses { dialer, addresses: Arc::default() },
            brokers: Vec::new(),
            controller_id: -1,
            topics: BTreeMap::new(),
        };
        cluster.update_witnesses();
        cluster.any()?;
        Ok(cluster)
    }

    fn addresses(&self) -> Vec<String> {
        let known = self.brokers.iter().map(Broker::address).filter(|it| !self.bootstrap.contains(it));
        self.bootstrap.iter().cloned().chain(known).collect()
    }

    fn update_witnesses(&mut self) {
        if self.bootstrap.len().max(self.brokers.len()) > 1 {
            self.witnesses.addresses = self.addresses().into();
            self.connections
                .values_mut()
                .for_each(|connection| connection.witnesses = self.witnesses.clone());
        }
    }

    /// A connection to whichever broker answers.
    pub fn any(&mut self) -> Result<&mut Connection, ClientError> {
        self.connections.retain(|_, connection| !connection.is_broken());
        if self.connections.is_empty() {
            self.open_any()?;
        }
        Ok(self.connections.values_mut().next().expect("a connection was kept or just opened"))
    }

    fn open_any(&mut self) -> Result<(), ClientError> {
        let mut failures = Vec::new();
        for address in self.addresses() {
            match self.at(&address) {
                Ok(_) => return Ok(()),
                Err(error) if error.is_denial() => return Err(error),
                Err(error) => failures.push(error),
            }
        }
        Err(failures.swap_remove(0))
    }

    /// A connection to `HOST:PORT`, such as the coordinator that FindCoordinator named.
    pub fn at(&mut self, address: &str) -> Result<&mut Connection, ClientError> {
        if self.connections.get(address).is_none_or(Connection::is_broken) {
            let connection = Connection::open_among(self.witnesses.clone(), address, self.timeout)?;
            self.connections.insert(address.to_owned(), connection);
        }
        Ok(self.connections.get_mut(address).expect("it was there or just inserted"))
    }

    pub fn broker(&mut self, id: i32) -> Result<&mut Connection, ClientError> {
        if !self.brokers.iter().any(|broker| broker.id == id) {
            self.metadata(Some(&[]), false)?;
        }
        let broker = self.brokers.iter().find(|broker| broker.id == id).ok_or_else(|| {
            ClientError::broker(ErrorCode::BrokerNotAvailable, format!("no live broker has the id {id}"))
        })?;
        self.at(&broker.address())
    }

    /// The broker that takes administrative requests.
    pub fn controller(&mut self) -> Result<&mut Connection, ClientError> {
        if self.controller_id < 0 {
            self.metadata(Some(&[]), false)?;
        }
        if self.controller_id < 0 { self.any() } else { self.broker(self.controller_id) }
    }

    /// The live brokers, freshly asked, in order of their ids.
    pub fn brokers(&mut self) -> Result<&[Broker], ClientError> {
        self.metadata(Some(&[]), false)?;
        Ok(&self.brokers)
    }

    /// One attempt. `key_type` is 0 for a group and 1 for a transactional id.
    pub(crate) fn find_coordinator(&mut self, key: &str, key_type: i8) -> Result<Broker, ClientError> {
        // These are whom to ask when the coordinator fails, which may be the only bootstrap broker too.
        self.brokers()?;
        let request = FindCoordinatorRequest::default().with_key(text(key)).with_key_type(key_type);
        let found = self.any()?.request(&request, 1..=3)?;
        let kind = if key_type == 0 { "group" } else { "the transactional id" };
        ClientError::check(found.error_code, || format!("finding the coordinator of {kind} {key:?}"))?;
        Ok(Broker { id: found.node_id.0, host: found.host.to_string(), port: found.port, rack: None })
    }

    /// Asks about some topics, or all, and updates the cache.
    pub fn metadata(
        &mut self,
        topics: Option<&[&str]>,
        create: bool,
    ) -> Result<MetadataResponse, ClientError> {
        let request = metadata::request(topics.map(|names| names.iter().copied()), create);
        let response = self.any()?.request(&request, metadata::VERSIONS)?;
        self.brokers = response.brokers.iter().map(Broker::from_response).collect();
        self.brokers.sort_by_key(|broker| broker.id);
        self.update_witnesses();
        self.controller_id = response.controller_id.0;
        match topics {
            Some(names) => names.iter().for_each(|name| drop(self.topics.remove(*name))),
            None => self.topics.clear(),
        }
        for topic in response.topics.iter().filter_map(|topic| Topic::from_response(topic).ok()) {
            self.topics.insert(topic.name.clone(), Arc::new(topic));
        }
        Ok(response)
    }

    /// Every topic, freshly asked, in order of their names.
    pub fn topics(&mut self) -> Result<Vec<Arc<Topic>>, ClientError> {
        self.metadata(None, false)?;
        Ok(self.topics.values().cloned().collect())
    }

    /// From the cache if it is there. Never creates the topic.
    pub fn topic(&mut self, name: &str) -> Result<Arc<Topic>, ClientError> {
        if let Some(topic) = self.topics.get(name) {
            return Ok(topic.clone());
        }
        let response = self.metadata(Some(&[name]), false)?;
        let topic = response.topics.first().ok_or_else(|| ClientError::UnknownTopic(name.to_owned()))?;
        Topic::from_response(topic).map(Arc::new)
    }

    /// Drops what is cached about topics and the controller, so that it is asked again.
    pub fn forget(&mut self) {
        self.topics.clear();
        self.controller_id = -1;
    }

    /// Repeats `attempt` with fresh metadata while it fails retriably, up to the timeout.
    pub fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let deadline = Instant::now() + self.timeout;
        let mut pause = Duration::from_millis(5);
        loop {
            match attempt(self) {
                Err(error) if error.is_retriable() && Instant::now() + pause < deadline => {
                    thread::sleep(pause);
                    pause = (pause * 2).min(Duration::from_millis(500));
                    self.forget();
                }
                outcome => return outcome,
            }
        }
    }

    /// For each `(partition, timestamp)`, in that order, the first offset at or after the timestamp, which may
    /// also be [`EARLIEST`], [`LATEST`] or [`MAX_TIMESTAMP`]. Waits out changes of leader.
    pub fn list_offsets(
        &mut self,
        topic: &str,
        queries: &[(i32, i64)],
        read_committed: bool,
    ) -> Result<Vec<ListedOffset>, ClientError> {
        self.retry(|cluster| cluster.list_offsets_once(topic, queries, read_committed))
    }

    fn list_offsets_once(
        &mut self,
        name: &str,
        queries: &[(i32, i64)],
        read_committed: bool,
    ) -> Result<Vec<ListedOffset>, ClientError> {
        let topic = self.topic(name)?;
        let context = |index: i32| format!("listing the offsets of partition {index} of {name:?}");
        let mut by_leader = BTreeMap::<i32, Vec<_>>::new();
        for &(index, timestamp) in queries {
            let partition = topic.partition(index).ok_or_else(|| {
                let count = topic.partitions.len();
                ClientError::Config(format!(
                    "topic {name:?} has no partition {index}: it has {count}, from 0"
                ))
            })?;
            let leader = partition
                .leader
                .ok_or_else(|| ClientError::broker(ErrorCode::LeaderNotAvailable, context(index)))?;
            let query = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
            by_leader.entry(leader).or_default().push(query);
        }
        let needs_version_7 = queries.iter().any(|&(_, timestamp)| timestamp == MAX_TIMESTAMP);
        let versions = if needs_version_7 { 7..=*LIST_OFFSETS_VERSIONS.end() } else { LIST_OFFSETS_VERSIONS };
        let mut found = BTreeMap::new();
        for (leader, partitions) in by_leader {
            let topics =
                vec![ListOffsetsTopic::default().with_name(topic_name(name)).with_partitions(partitions)];
            let response = self
                .broker(leader)?
                .request(&list_offsets_request(topics, read_committed), versions.clone())?;
            for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                ClientError::check(answer.error_code, || context(answer.partition_index))?;
                let listed = ListedOffset { offset: answer.offset, timestamp: answer.timestamp };
                found.insert(answer.partition_index, listed);
            }
        }
        let missing = |index| ClientError::Other(format!("{}: the broker left it out", context(index)));
        queries.iter().map(|(index, _)| found.get(index).copied().ok_or_else(|| missing(*index))).collect()
    }
}

pub(crate) fn list_offsets_request(
    topics: Vec<ListOffsetsTopic>,
    read_committed: bool,
) -> ListOffsetsRequest {
    ListOffsetsRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_isolation_level(read_committed.into())
        .with_topics(topics)
}
