//! Which broker and which topic a run uses.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use millrace_client::{ClientError, Cluster, Connection, LATEST, NetworkConfig, Settings, Topic, topic_name};
use millrace_wire::ErrorCode;

use crate::embedded::Embedded;
use crate::options::CommonOptions;
use crate::output::note;

pub const DEFAULT_ADDRESS: &str = "localhost:9092";
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const DEFAULT_PARTITIONS: i32 = 100;

pub struct Target {
    pub cluster: Cluster,
    /// As `security.protocol` names it.
    pub protocol: &'static str,
    pub embedded: Option<Embedded>,
}

impl Target {
    /// Connects to the broker that `settings` name, and else puts the default or an embedded one there.
    pub fn reach(options: &CommonOptions, settings: &mut Settings) -> anyhow::Result<Self> {
        let is_named = settings.get("bootstrap.servers").is_some();
        if is_named && options.embedded {
            bail!("--embedded and bootstrap.servers exclude each other");
        }
        let is_secured =
            settings.get("security.protocol").is_some_and(|it| !it.eq_ignore_ascii_case("PLAINTEXT"));
        if is_secured && options.embedded {
            bail!("the embedded broker has no TLS or SASL: remove --embedded or security.protocol");
        }
        let is_absent =
            || Connection::open(DEFAULT_ADDRESS, "loadgen", PROBE_TIMEOUT).is_err_and(|it| !it.is_denial());
        let mut embedded = None;
        if options.embedded || (!is_named && !is_secured && is_absent()) {
            if !options.embedded {
                note!("No broker answers at {DEFAULT_ADDRESS}.");
            }
            let broker = embedded.insert(Embedded::start(&options.overrides)?);
            note!(
                "Started an embedded Millrace broker on {}, with temporary data in {:?}.",
                broker.address,
                broker.folder()
            );
            settings.set("bootstrap.servers", &broker.address);
        } else if !is_named {
            note!("Using the broker at {DEFAULT_ADDRESS}.");
            settings.set("bootstrap.servers", DEFAULT_ADDRESS);
        }
        let network = NetworkConfig::take_from(&mut settings.clone())?;
        Ok(Self { cluster: Cluster::open(&network)?, protocol: network.security.protocol.name(), embedded })
    }

    /// Creates the topic if it is missing.
    pub fn ensure_topic(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
    ) -> anyhow::Result<Arc<Topic>> {
        let topic = match self.cluster.retry(|cluster| cluster.topic(name)) {
            Err(ClientError::UnknownTopic(_)) => self.create_topic(
                name,
                partitions.unwrap_or(DEFAULT_PARTITIONS),
                replication_factor.unwrap_or(-1),
            )?,
            found => found?,
        };
        let count = topic.partitions.len();
        let replicas = topic.partitions.first().map_or(0, |partition| partition.replicas.len());
        if partitions.is_some_and(|asked| asked as usize != count)
            || replication_factor.is_some_and(|asked| asked as usize != replicas)
        {
            note!(
                "warning: topic {name:?} exists, and keeps its {count} partitions and replication factor {replicas}"
            );
        }
        Ok(topic)
    }

    fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        replication_factor: i16,
    ) -> anyhow::Result<Arc<Topic>> {
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions)
            .with_replication_factor(replication_factor);
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
        let response = self.cluster.controller()?.request(&request, 4..=7)?;
        let answer = response.topics.first().context("the broker did not answer for the topic")?;
        if answer.error_code != ErrorCode::TopicAlreadyExists.code() {
            ClientError::check(answer.error_code, || match &answer.error_message {
                Some(message) => format!("cannot create topic {name:?} ({:?})", message.as_str()),
                None => format!("cannot create topic {name:?}"),
            })?;
            note!(
                "Created topic {name:?} with {partitions} partition{}.",
                if partitions == 1 { "" } else { "s" }
            );
        }
        // Brokers learn of the topic one by one, and the run should not time its start-up.
        let all: Vec<_> = (0..partitions).map(|partition| (partition, LATEST)).collect();
        Ok(self.cluster.retry(|cluster| {
            let topic = cluster.topic(name);
            let listed = topic.and_then(|topic| {
                cluster
                    .list_offsets(name, &all[..all.len().min(topic.partitions.len())], false)
                    .map(|_| topic)
            });
            listed.map_err(|error| match error {
                ClientError::UnknownTopic(_) => {
                    ClientError::broker(ErrorCode::LeaderNotAvailable, format!("waiting for topic {name:?}"))
                }
                other => other,
            })
        })?)
    }

    /// The end of each partition, by index.
    pub fn end_offsets(&mut self, topic: &Topic) -> anyhow::Result<Vec<i64>> {
        // Leaders may have moved during the run, and an old one may be frozen.
        self.cluster.forget();
        let all: Vec<_> = topic.partitions.iter().map(|partition| (partition.index, LATEST)).collect();
        Ok(self.cluster.list_offsets(&topic.name, &all, false)?.iter().map(|listed| listed.offset).collect())
    }
}
