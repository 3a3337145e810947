//! Killing one of three nodes under load.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use millrace_client::topic_name;

use super::{Outcome, Turn};
use crate::cluster::PATIENCE;
use crate::driver::Driver;
use crate::measure::{FALSE_FAILOVERS, LONGEST_WAIT, RATE};
use crate::topic::Topic;

const LONGEST_SETTLING: Duration = Duration::from_secs(3);

impl Turn<'_> {
    /// Kills the active controller, which also leads a third of the partitions.
    pub(super) fn fail_over(&mut self, after: Duration, spinners_per_cpu: usize) -> anyhow::Result<Outcome> {
        // This also brings back the node that the last run killed.
        self.cluster.delete_topics(self.rig)?;
        let topic = self.filled_topic(1)?;
        self.rig.write_back()?;
        self.cluster.settle(self.rig, LONGEST_SETTLING)?;
        let load = &self.workload.load;
        let (driven, upset) = with_spinners(spinners_per_cpu * self.rig.broker_cpus.len(), || {
            let mut driver = Driver::produce(self.rig, self.cluster, &topic, load)?;
            let mut controller = None;
            self.rig
                .wait_until("the load begins", PATIENCE, || Ok(driver.has_ended()? || topic.end()? > 1))?;
            self.rig.pause(after)?;
            let upset = self.upset_partitions(&topic)?;
            self.rig.wait_until("a controller is active", PATIENCE, || {
                controller = self.active_controller()?;
                Ok(controller.is_some())
            })?;
            let victim = controller.and_then(|id| self.cluster.brokers.get_mut(id));
            victim.context("the active controller is none of the nodes")?.kill();
            let was_running = !driver.has_ended()?;
            let driven = driver.finish()?;
            ensure!(was_running, "the load ended before the crash");
            anyhow::Ok((driven, upset))
        })?;
        topic.check_growth(1, load.records)?;
        let longest_us =
            driven.loadgen["latency_us"]["send"]["max"].as_f64().context("no latency was saved")?;
        let mut outcome = Outcome::with(&[
            (LONGEST_WAIT, longest_us / 1e3),
            (FALSE_FAILOVERS, upset as f64),
            (RATE, driven.records as f64 / driven.elapsed_s),
        ]);
        (outcome.run.loadgen, outcome.histograms) = (driven.loadgen, driven.histograms);
        Ok(outcome)
    }

    /// How many have ever changed their leader, or lack a replica.
    pub(super) fn upset_partitions(&self, topic: &Topic) -> anyhow::Result<usize> {
        let partitions = &self.cluster.client()?.topic(&topic.name)?.partitions;
        Ok(partitions.iter().filter(|it| it.leader_epoch > 0 || it.in_sync_replicas.len() < 3).count())
    }

    fn active_controller(&self) -> anyhow::Result<Option<usize>> {
        let topic = TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
        let topics = vec![topic.with_partitions(vec![PartitionData::default()])];
        let request = DescribeQuorumRequest::default().with_topics(topics);
        let quorum = self.cluster.client()?.any()?.request(&request, 0..=1)?;
        let answer = quorum.topics.first().and_then(|topic| topic.partitions.first());
        Ok(answer.filter(|it| it.error_code == 0).and_then(|it| it.leader_id.0.try_into().ok()))
    }
}

fn with_spinners<T>(count: usize, work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        outcome
    })
}
