//! The topics that the suite creates, counts and deletes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use millrace_client::{ClientError, EARLIEST, LATEST, text, topic_name};
use millrace_wire::ErrorCode;
use rustix::fs::{Advice, fadvise};

use crate::cluster::{Cluster, PATIENCE, connect};
use crate::rig::Rig;
use crate::workload::Workload;

const MOST_PARTITIONS: i32 = 10_000;
/// Kafka's controller writes at most 10,000 records for a request, the topic's own and its settings among them.
const PARTITIONS_PER_REQUEST: i32 = 5000;

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    /// The workload that it was made for.
    pub workload: String,
    bootstrap: String,
    partitions: i32,
}

impl Topic {
    /// The records that it has ever held, and markers of transactions.
    pub fn end(&self) -> anyhow::Result<u64> {
        self.sum_of_offsets(LATEST)
    }

    /// How many of those were deleted.
    pub fn start(&self) -> anyhow::Result<u64> {
        self.sum_of_offsets(EARLIEST)
    }

    fn sum_of_offsets(&self, which: i64) -> anyhow::Result<u64> {
        let queries: Vec<_> = (0..self.partitions).map(|partition| (partition, which)).collect();
        let listed = connect(&self.bootstrap)?.list_offsets(&self.name, &queries, false)?;
        Ok(listed.iter().map(|listed| listed.offset as u64).sum())
    }

    pub fn check_growth(&self, end_before: u64, records: u64) -> anyhow::Result<()> {
        let stored = self.end()?.saturating_sub(end_before);
        ensure!(stored == records, "the topic grew by {stored} records, though {records} were sent");
        Ok(())
    }

    pub fn delete(&self) -> anyhow::Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(&self.name)])
            .with_timeout_ms(PATIENCE.as_millis() as i32);
        for answer in connect(&self.bootstrap)?.controller()?.request(&request, 1..=5)?.responses {
            ClientError::check(answer.error_code, || format!("deleting topic {}", self.name))?;
        }
        Ok(())
    }
}

impl Cluster {
    /// Those that the workload's earlier runs left, in order of their creation. All others are deleted.
    pub fn topics_of(&mut self, rig: &Rig, workload: &Workload) -> anyhow::Result<Vec<Topic>> {
        if self.topics.iter().any(|topic| topic.workload != workload.name) {
            self.delete_topics(rig)?;
        }
        Ok(self.topics.clone())
    }

    /// With a replica for each of the workload's brokers. Returns once every partition answers.
    pub fn create_topic(&mut self, rig: &Rig, workload: &Workload) -> anyhow::Result<Topic> {
        let partitions = workload.load.partitions;
        ensure!((1..=MOST_PARTITIONS).contains(&partitions), "--partitions must be 1 to {MOST_PARTITIONS}");
        let name = format!("millrace-bench-{:016x}", fastrand::u64(..));
        let mut settings = workload.settings_of("topic");
        if !settings.iter().any(|(key, _)| key == "min.insync.replicas") {
            settings.push(("min.insync.replicas".to_owned(), workload.brokers.min(2).to_string()));
        }
        let config = |(key, value): &(String, String)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let wanted = CreatableTopic::default()
            .with_name(topic_name(&name))
            .with_num_partitions(partitions.min(PARTITIONS_PER_REQUEST))
            .with_replication_factor(workload.brokers as i16)
            .with_configs(settings.iter().map(config).collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![wanted])
            .with_timeout_ms(PATIENCE.as_millis() as i32);
        let mut client = self.client()?;
        let response = client.controller()?.request(&request, 4..=7)?;
        let answer = response.topics.first().context("the broker did not answer for the topic")?;
        // The name is random, so a topic that exists is this one: the request was repeated on its way.
        if answer.error_code != ErrorCode::TopicAlreadyExists.code() {
            ClientError::check(answer.error_code, || {
                format!("creating a topic ({})", answer.error_message.as_deref().unwrap_or(&name))
            })?;
        }
        let topic =
            Topic { name, workload: workload.name.clone(), bootstrap: self.bootstrap.clone(), partitions };
        self.topics.push(topic.clone());
        if partitions > PARTITIONS_PER_REQUEST {
            let all =
                CreatePartitionsTopic::default().with_name(topic_name(&topic.name)).with_count(partitions);
            let request = CreatePartitionsRequest::default()
                .with_topics(vec![all.with_assignments(None)])
                .with_timeout_ms(PATIENCE.as_millis() as i32);
            for answer in client.controller()?.request(&request, 0..=3)?.results {
                ClientError::check(answer.error_code, || format!("adding partitions to {}", topic.name))?;
            }
        }
        // Brokers learn of it one by one.
        let addresses: Vec<_> = client.brokers()?.iter().map(millrace_client::Broker::address).collect();
        for address in addresses {
            rig.wait_until("every broker knows the new topic", PATIENCE, || {
                let known = connect(&address)?.topic(&topic.name);
                Ok(known.is_ok_and(|known| known.partitions.len() == partitions as usize))
            })?;
        }
        topic.end()?;
        Ok(topic)
    }

    /// Returns once their files are gone, so that the next run does not pay for their removal.
    pub fn delete_topics(&mut self, rig: &Rig) -> anyhow::Result<()> {
        while let Some(topic) = self.topics.last().cloned() {
            self.revive(rig)?;
            topic.delete()?;
            self.topics.pop();
            // Both systems rename a deleted partition's folder, keeping its start, and then remove it.
            rig.wait_until("a deleted topic's files are gone", PATIENCE, || {
                Ok(self.folders_of(&topic).is_empty())
            })?;
        }
        Ok(())
    }

    /// Takes the topic out of the page cache. Only pages that are on disk already can go.
    pub fn evict(&self, topic: &Topic) -> anyhow::Result<()> {
        for segment in self.segments_of(topic) {
            fadvise(fs::File::open(segment)?, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }

    /// Of all its replicas.
    pub fn stored_bytes(&self, topic: &Topic) -> u64 {
        self.segments_of(topic).iter().filter_map(|segment| Some(segment.metadata().ok()?.len())).sum()
    }

    fn segments_of(&self, topic: &Topic) -> Vec<PathBuf> {
        let files = self.folders_of(topic).into_iter().flat_map(|folder| list(&folder));
        files.filter(|file| file.extension().is_some_and(|extension| extension == "log")).collect()
    }

    fn folders_of(&self, topic: &Topic) -> Vec<PathBuf> {
        let is_its = |folder: &PathBuf| {
            folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&topic.name))
        };
        self.brokers.iter().flat_map(|broker| list(&broker.data())).filter(is_its).collect()
    }
}

fn list(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
