//! Several nodes on loopback, each a process with a folder and ports of its own.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::PartitionData as QuorumState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{DescribeQuorumRequest, MetadataRequest, MetadataResponse};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use crate::{Broker, Client, ErrorCode, Setup, Signal, Topic, requests, topic_name, wait_for, wait_until};

/// Controllers that are no brokers have ids from here on.
pub const FIRST_CONTROLLER: i32 = 101;

/// A free port, which stays its holder's across restarts. Until a node listens on it, it refuses connections.
pub struct Port {
    _bound: OwnedFd,
    pub address: SocketAddr,
}

impl Port {
    pub fn reserve() -> Self {
        let reserve = || {
            let socket = rustix::net::socket_with(
                AddressFamily::INET,
                SocketType::STREAM,
                SocketFlags::CLOEXEC,
                None,
            )?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0)))?;
            let address = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?;
            rustix::io::Result::Ok(Self { _bound: socket, address })
        };
        reserve().expect("a loopback port is free")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Broker,
    Controller,
    Both,
}

struct Member {
    process: Broker,
    role: Role,
    for_clients: Port,
    for_nodes: Port,
}

/// Brokers have the ids from 1 on, and one shard each. Nothing runs before `started` or `start`.
#[derive(Default)]
pub struct Cluster {
    members: BTreeMap<i32, Member>,
    settings: Vec<(String, String)>,
}

impl Cluster {
    /// Nodes that are each a broker and a controller.
    pub fn combined(nodes: i32) -> Self {
        Self::of((1..=nodes).map(|id| (id, Role::Both)))
    }

    pub fn separate(controllers: i32, brokers: i32) -> Self {
        let controllers = (0..controllers).map(|nth| (FIRST_CONTROLLER + nth, Role::Controller));
        Self::of(controllers.chain((1..=brokers).map(|id| (id, Role::Broker))))
    }

    fn of(nodes: impl Iterator<Item = (i32, Role)>) -> Self {
        let mut cluster = Self::default();
        for (id, role) in nodes {
            cluster.add(id, role);
        }
        let voters = cluster.voters_setting();
        cluster.members.values_mut().for_each(|it| it.process.set("controller.quorum.voters", &voters));
        cluster
    }

    /// A setting for the next start of every node, and of those added later.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.members.values_mut().for_each(|member| member.process.set(key, &value));
        self.settings.push((key.to_owned(), value.to_string()));
        self
    }

    /// Starts every node, and waits until all brokers know of each other.
    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start(&self.ids());
        self.await_brokers();
        self
    }

    /// Sets up one more node, whose file names all controllers so far. It does not start yet.
    pub fn add(&mut self, id: i32, role: Role) -> &mut Broker {
        let (for_clients, for_nodes) = (Port::reserve(), Port::reserve());
        let process = self.setup(id, role, &for_clients, &for_nodes).stopped();
        self.members.insert(id, Member { process, role, for_clients, for_nodes });
        let voters = self.voters_setting();
        self.node_mut(id).set("controller.quorum.voters", voters);
        self.node_mut(id)
    }

    /// The settings of a node of this cluster, for a process that the test keeps itself.
    pub fn setup(&self, id: i32, role: Role, for_clients: &Port, for_nodes: &Port) -> Setup {
        let clients = format!("PLAINTEXT://{}", for_clients.address);
        let nodes = format!("CONTROLLER://{}", for_nodes.address);
        let (roles, listeners) = match role {
            Role::Broker => ("broker", clients),
            Role::Controller => ("controller", nodes),
            Role::Both => ("broker,controller", format!("{clients},{nodes}")),
        };
        let setup = Broker::setup()
            .set("node.id", id)
            .set("process.roles", roles)
            .set("listeners", listeners)
            .set("controller.listener.names", "CONTROLLER")
            .set("controller.quorum.voters", self.voters_setting())
            .set("num.shards", 1);
        self.settings.iter().fold(setup, |setup, (key, value)| setup.set(key, value))
    }

    fn voters_setting(&self) -> String {
        let controllers = self.members.iter().filter(|(_, member)| member.role != Role::Broker);
        controllers
            .map(|(id, member)| format!("{id}@{}", member.for_nodes.address))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn ids(&self) -> Vec<i32> {
        self.members.keys().copied().collect()
    }

    /// Those that run and are not paused.
    pub fn running_brokers(&self) -> Vec<i32> {
        let brokers =
            self.members.iter().filter(|(_, it)| it.role != Role::Controller && it.process.is_awake());
        brokers.map(|(&id, _)| id).collect()
    }

    pub fn node(&self, id: i32) -> &Broker {
        &self.members[&id].process
    }

    pub fn node_mut(&mut self, id: i32) -> &mut Broker {
        &mut self.members.get_mut(&id).expect("the cluster has a node with this id").process
    }

    /// A broker's `HOST:PORT`, which never changes.
    pub fn address(&self, id: i32) -> String {
        self.members[&id].for_clients.address.to_string()
    }

    pub fn controller_address(&self, id: i32) -> String {
        self.members[&id].for_nodes.address.to_string()
    }

    /// The addresses of all brokers, running or not.
    pub fn bootstrap_servers(&self) -> String {
        let brokers = self.members.iter().filter(|(_, member)| member.role != Role::Controller);
        brokers.map(|(&id, _)| self.address(id)).collect::<Vec<_>>().join(",")
    }

    pub fn client(&self, id: i32) -> Client {
        Client::connect(&self.address(id))
    }

    pub fn any_client(&self) -> Client {
        self.client(*self.running_brokers().first().expect("a broker runs"))
    }

    /// Starts these nodes together, and waits until each serves.
    #[track_caller]
    pub fn start(&mut self, ids: &[i32]) {
        for &id in ids {
            self.node_mut(id).launch();
        }
        for &id in ids {
            self.node_mut(id).await_start();
        }
    }

    /// SIGTERM, expecting a clean exit.
    #[track_caller]
    pub fn stop(&mut self, id: i32) {
        self.node_mut(id).stop();
    }

    #[track_caller]
    pub fn kill(&mut self, id: i32) {
        self.node_mut(id).kill();
    }

    /// SIGSTOP.
    pub fn pause(&mut self, id: i32) {
        self.node_mut(id).signal(Signal::STOP);
    }

    pub fn resume(&mut self, id: i32) {
        self.node_mut(id).signal(Signal::CONT);
    }

    /// Kills the node if it runs, and removes its data folder.
    #[track_caller]
    pub fn wipe(&mut self, id: i32) {
        let node = self.node_mut(id);
        if node.is_running() {
            node.kill();
        }
        std::fs::remove_dir_all(node.data_dir()).expect("the data folder is removed");
    }

    /// Waits until each running broker lists just the running ones.
    #[track_caller]
    pub fn await_brokers(&self) {
        let running = self.running_brokers();
        for &id in &running {
            let mut client = self.client(id);
            wait_until(&format!("broker {id} to list the brokers {running:?}"), || {
                client.live_brokers() == running
            });
        }
    }

    /// Waits until a running node is the active controller.
    #[track_caller]
    pub fn quorum(&self) -> QuorumState {
        wait_for("an active controller", || {
            let mut response = self.any_client().call(&describe_quorum(), 2);
            let state = response.topics.pop()?.partitions.pop()?;
            self.members.get(&state.leader_id.0).is_none_or(|it| it.process.is_awake()).then_some(state)
        })
    }

    #[track_caller]
    pub fn active_controller(&self) -> i32 {
        self.quorum().leader_id.0
    }

    #[track_caller]
    pub fn voters(&self) -> Vec<i32> {
        self.quorum().current_voters.iter().map(|voter| voter.replica_id.0).collect()
    }

    /// Waits until every running broker knows the topic. It tries again while brokers or controllers are away.
    #[track_caller]
    pub fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        replicas: i16,
        configs: &[(&str, &str)],
    ) -> Topic {
        let mut request = requests::create_topic(name, partitions, configs);
        request.topics[0].replication_factor = replicas;
        let mut is_repeat = false;
        wait_until("the topic's creation", || {
            let created = self.any_client().call(&request, 7).topics.remove(0);
            match ErrorCode::try_from_code(created.error_code) {
                None => true,
                Some(ErrorCode::TopicAlreadyExists) if is_repeat => true,
                Some(ErrorCode::RequestTimedOut | ErrorCode::InvalidReplicationFactor) => {
                    is_repeat = true;
                    false
                }
                Some(code) => panic!("{code}: {:?}", created.error_message),
            }
        });
        let known = |id| {
            wait_for("the topic to be known", || {
                self.client(id).metadata(&[name]).topics.pop().filter(|it| it.error_code == 0)
            })
        };
        let ids: Vec<_> = self.running_brokers().into_iter().map(|id| known(id).topic_id).collect();
        Topic { name: name.to_owned(), id: ids[0] }
    }

    /// As the first running broker sees it.
    #[track_caller]
    pub fn partition(&self, topic: &Topic, partition: i32) -> MetadataResponsePartition {
        self.any_client().partition(topic, partition).expect("the partition exists")
    }

    /// Waits for a running broker that knows itself to lead the partition.
    #[track_caller]
    pub fn leader(&self, topic: &Topic, partition: i32) -> i32 {
        let leads =
            |&id: &i32| self.client(id).partition(topic, partition).is_some_and(|it| it.leader_id.0 == id);
        wait_for("a leader", || self.running_brokers().into_iter().find(leads))
    }
}

pub fn describe_quorum() -> DescribeQuorumRequest {
    let topic = TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
    DescribeQuorumRequest::default().with_topics(vec![topic.with_partitions(vec![PartitionData::default()])])
}

impl Client {
    /// It creates no topic.
    #[track_caller]
    pub fn metadata(&mut self, topics: &[&str]) -> MetadataResponse {
        let topics =
            topics.iter().map(|name| MetadataRequestTopic::default().with_name(Some(topic_name(name))));
        self.call(
            &MetadataRequest::default()
                .with_topics(Some(topics.collect()))
                .with_allow_auto_topic_creation(false),
            12,
        )
    }

    #[track_caller]
    pub fn partition(&mut self, topic: &Topic, partition: i32) -> Option<MetadataResponsePartition> {
        self.metadata(&[&topic.name])
            .topics
            .pop()?
            .partitions
            .into_iter()
            .find(|it| it.partition_index == partition)
    }

    /// By rising id.
    #[track_caller]
    pub fn live_brokers(&mut self) -> Vec<i32> {
        let mut ids: Vec<_> = self.metadata(&[]).brokers.iter().map(|broker| broker.node_id.0).collect();
        ids.sort_unstable();
        ids
    }
}
