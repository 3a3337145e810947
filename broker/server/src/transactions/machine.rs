//! The transaction coordinator as its host sees it.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use millrace_runtime::{self as runtime, Signal};
use millrace_state::controller::{Layout, NewTopic};
use millrace_state::group::Ticket;
use millrace_state::metadata::TRANSACTION_STATE_TOPIC;
use millrace_state::transaction::{Coordinator, Delivery, Loader, Output, Time};
use millrace_wire::ErrorCode;
use millrace_wire::batch::BatchHeader;

use super::delivery::deliver;
use crate::config::BrokerConfig;
use crate::hosting::storage::{self, LoadError};
use crate::hosting::{Host, Machine, compacted_topic};
use crate::partition::Partition;
use crate::shard::Shard;

/// Long enough for a follower that has died to leave the in-sync set, and below the clients' request timeouts.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Hosted {
    pub(super) coordinator: Coordinator,
    /// Raised when a transaction may have completed, and when this coordinator has gone. It also tells this
    /// coordinator from the next one of the same host.
    pub(super) progress: Rc<Signal>,
}

impl Drop for Hosted {
    fn drop(&mut self) {
        self.progress.raise();
    }
}

impl Machine for Hosted {
    const TOPIC: &str = TRANSACTION_STATE_TOPIC;
    const CONTENTS: &str = "transactional ids";

    type Loader = Loader;
    type Output = (Output, Rc<Signal>);
    type Reply = Infallible;

    fn new_topic(config: &BrokerConfig) -> NewTopic {
        let settings = &config.transactions;
        let layout = Layout::internal(settings.topic_partitions, settings.topic_replication_factor);
        let mut topic = compacted_topic(Self::TOPIC, layout, settings.topic_segment_bytes);
        let configs = [
            ("min.insync.replicas", settings.topic_min_isr.to_string()),
            ("unclean.leader.election.enable", "false".to_owned()),
        ];
        topic.configs.extend(configs.map(|(name, value)| (name.to_owned(), value)));
        topic
    }

    fn load_buffer_bytes(config: &BrokerConfig) -> u32 {
        config.transactions.load_buffer_bytes
    }

    fn commit_timeout(_: &BrokerConfig) -> Duration {
        COMMIT_TIMEOUT
    }

    fn replay(loader: &mut Loader, header: &BatchHeader, batch: &[u8]) -> Result<(), LoadError> {
        if header.has(BatchHeader::CONTROL) {
            return Ok(());
        }
        storage::replay(header, batch, |key, value| loader.replay(key, value))
    }

    fn loaded(loader: Loader, shard: &Shard, partition: &Partition, now: Time) -> Self {
        let config = shard.node.config.transactions.coordinator.clone();
        let coordinator = loader.finish(config, shard.image(), now, partition.leader_epoch());
        Self { coordinator, progress: Rc::default() }
    }

    fn count(&self) -> usize {
        self.coordinator.id_count()
    }

    fn advance(&mut self, now: Time) {
        self.coordinator.advance(now);
    }

    fn next_deadline_ms(&self) -> Option<i64> {
        self.coordinator.next_deadline_ms()
    }

    fn has_output(&self) -> bool {
        self.coordinator.has_output()
    }

    fn take_output(&mut self) -> Self::Output {
        (self.coordinator.take_output(), self.progress.clone())
    }

    async fn write(
        shard: &Rc<Shard>,
        host: &Rc<Host<Self>>,
        (output, progress): Self::Output,
    ) -> Result<Vec<(Ticket, Infallible)>, ErrorCode> {
        storage::append(&host.partition, output.records).await?;
        for delivery in output.deliveries {
            runtime::spawn(carry_out(shard.clone(), host.clone(), progress.clone(), delivery));
        }
        Ok(Vec::new())
    }
}

async fn carry_out(shard: Rc<Shard>, host: Rc<Host<Hosted>>, progress: Rc<Signal>, delivery: Delivery) {
    let results = deliver(&shard, &delivery).await;
    // The next coordinator sends markers of its own.
    let _ = host.tell(|hosted| {
        if Rc::ptr_eq(&hosted.progress, &progress) {
            hosted.coordinator.delivered(&delivery, &results);
        }
    });
    progress.raise();
}
