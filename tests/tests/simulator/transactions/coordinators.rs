//! The two coordinators as a broker drives them, and the way of markers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use millrace_state::group::{self, GroupConfig, Time};
use millrace_state::metadata::Image;
use millrace_state::transaction::{self, Delivery, Hitch, TransactionConfig};
use millrace_wire::batch::{BatchHeader, Marker, Records, split_batches};
use millrace_wire::{ErrorCode, TopicPartition};

use super::hosting::{Host, Machine};
use super::{Bug, OFFSETS, STATES, Step};
use crate::broker::{Broker, Replica};
use crate::world::trace;

const MARKER_TIMEOUT_MS: u64 = 1_500;
const COMPLETION_PATIENCE_MS: u64 = 1_000;

fn each_record(batch: &[u8], mut visit: impl FnMut(&[u8], Option<&[u8]>)) {
    let mut records = Records::new(batch).unwrap();
    while let Some(record) = records.next_record().unwrap() {
        visit(record.key.unwrap(), record.value);
    }
}

fn image_of(broker: &Broker) -> Arc<Image> {
    Arc::new(Image::clone(&broker.image.borrow()))
}

macro_rules! delegate {
    ($host:ident) => {
        fn host(broker: &Broker) -> &Host<Self> {
            &broker.hosts.$host
        }

        fn advance(&mut self, now: Time) {
            self.advance(now);
        }

        fn next_deadline_ms(&self) -> Option<i64> {
            self.next_deadline_ms()
        }

        fn has_output(&self) -> bool {
            self.has_output()
        }

        fn take_output(&mut self) -> Self::Output {
            self.take_output()
        }
    };
}

impl Machine for group::Coordinator {
    const PARTITION: TopicPartition = OFFSETS;
    type Output = group::Output;
    delegate!(groups);

    fn load(broker: &Broker, batches: &[u8], _: i32) -> Self {
        let mut loader = group::Loader::default();
        for (header, batch) in split_batches(batches).map(Result::unwrap) {
            if let Some(marker) = Marker::parse(batch) {
                loader.replay_marker(marker.producer_id, marker.commits);
            } else if header.has(BatchHeader::TRANSACTIONAL) {
                each_record(batch, |key, value| {
                    loader.replay_pending(header.producer_id, key, value).unwrap()
                });
            } else {
                each_record(batch, |key, value| loader.replay(key, value).unwrap());
            }
        }
        loader.finish(GroupConfig::default(), image_of(broker), broker.coordinator_time(), 0)
    }

    async fn write(broker: &Rc<Broker>, replica: &Replica, output: Self::Output) -> Option<()> {
        broker.append_records(replica, &output.records, async || {}).await
    }
}

impl Machine for transaction::Coordinator {
    const PARTITION: TopicPartition = STATES;
    type Output = transaction::Output;
    delegate!(transactions);

    fn load(broker: &Broker, batches: &[u8], epoch: i32) -> Self {
        let mut loader = transaction::Loader::default();
        for (_, batch) in split_batches(batches).map(Result::unwrap) {
            each_record(batch, |key, value| loader.replay(key, value).unwrap());
        }
        loader.finish(TransactionConfig::default(), image_of(broker), broker.coordinator_time(), epoch)
    }

    async fn write(broker: &Rc<Broker>, replica: &Replica, output: Self::Output) -> Option<()> {
        let transaction::Output { records, mut deliveries } = output;
        let decides = !records.is_empty() && !deliveries.is_empty();
        let completes = !records.is_empty() && broker.world.ledger.has_completion.take();
        if broker.world.has_bug(Bug::MarkBeforeCommit) {
            deliveries.drain(..).for_each(|delivery| broker.spawn(|this| this.deliver(delivery)));
            broker.world.executor.sleep(50).await;
        }
        broker.pass(Step::Decided, decides).await;
        let written = async || {
            broker.pass(Step::DecisionWritten, decides).await;
            broker.pass(Step::CompletionWritten, completes).await;
        };
        broker.append_records(replica, &records, written).await?;
        broker.pass(Step::DecisionCommitted, decides).await;
        deliveries.into_iter().for_each(|delivery| broker.spawn(|this| this.deliver(delivery)));
        Some(())
    }
}

impl Broker {
    pub fn start_coordinators(self: &Rc<Self>) {
        self.spawn(Self::host::<transaction::Coordinator>);
        self.spawn(Self::host::<group::Coordinator>);
    }

    pub fn show_coordinators_the_image(&self) {
        let _ = self.tell(|it: &mut transaction::Coordinator| it.apply_image(image_of(self)));
    }

    /// May never return.
    async fn pass(&self, step: Step, is_reached: bool) {
        let world = &self.world;
        if is_reached && world.script().kills_at == Some(step) && world.mishap(200) {
            trace!(world, "FAULT: the coordinator is killed at {step:?}");
            world.ledger.count(|tally| tally.kills += 1);
            world.take_down(world.machine(self.id), world.now_ms() + world.between(0, 4_000));
            std::future::pending().await
        }
    }

    /// As the server: it supplies producer ids, and waits a while for the last transaction's markers.
    pub async fn ask_transactions<T>(
        &self,
        step: impl Fn(&mut transaction::Coordinator) -> Result<T, Hitch>,
    ) -> Result<T, ErrorCode> {
        let deadline_ms = self.world.now_ms() + COMPLETION_PATIENCE_MS;
        while self.world.now_ms() < deadline_ms {
            match self.ask(&step).await? {
                Ok(answer) => return Ok(answer),
                Err(Hitch::Refused(code)) => return Err(code),
                Err(Hitch::Completing { .. }) => self.world.executor.sleep(20).await,
                Err(Hitch::NeedsProducerId) => {
                    let id = self.world.between(0, 1 << 60) as i64;
                    self.tell(|it: &mut transaction::Coordinator| it.supply_producer_id(id))?;
                }
            }
        }
        Err(ErrorCode::ConcurrentTransactions)
    }

    async fn deliver(self: Rc<Self>, delivery: Delivery) {
        let (world, host, delivery) = (&self.world, &self.hosts.transactions, Rc::new(delivery));
        let run = host.run.get();
        let results = Rc::new(RefCell::new(vec![None; delivery.partitions.len()]));
        for at in 0..delivery.partitions.len() {
            let (delivery, results) = (delivery.clone(), results.clone());
            self.spawn(async move |this| {
                let result =
                    this.send_marker(&delivery, at, run).await.unwrap_or(Err(ErrorCode::NetworkException));
                this.pass(Step::FirstMarkerCommitted, result.is_ok() && delivery.partitions.len() > 1).await;
                let is_forgotten = this.world.has_bug(Bug::ForgetMarkersInFlight);
                results.borrow_mut()[at] = Some(if is_forgotten { Ok(()) } else { result });
                this.world.executor.notify(&this.changed);
            });
        }
        let all = || results.borrow().iter().copied().collect::<Option<Vec<_>>>();
        let results = world.executor.watch(&self.changed, u32::MAX.into(), all).await.unwrap();
        let is_complete = results.iter().all(Result::is_ok);
        self.pass(Step::AllMarkersCommitted, is_complete).await;
        if host.run.get() == run {
            world.ledger.has_completion.update(|had| had || is_complete);
            let _ = self.tell(|it: &mut transaction::Coordinator| it.delivered(&delivery, &results));
        }
    }

    async fn send_marker(
        self: &Rc<Self>,
        delivery: &Delivery,
        at: usize,
        run: u64,
    ) -> Option<Result<(), ErrorCode>> {
        let ((topic, partition), marker) = (&delivery.partitions[at], delivery.marker);
        let id = TopicPartition { topic: self.image.borrow().topic_named(topic)?.id, partition: *partition };
        let leader = self.leader_of(id)?;
        let (version, is_over) = (delivery.transaction_version, Rc::new(Cell::new(false)));
        let serve = || {
            let (sender, is_over) = (self.clone(), is_over.clone());
            // In the older flow, only a later coordinator epoch fences a marker that its sender has given up.
            let is_lost = move || {
                let host = &sender.hosts.transactions;
                let is_reloaded = host.run.get() != run && host.epoch.get() == marker.coordinator_epoch;
                version < 2 && (is_over.get() || is_reloaded)
            };
            leader.clone().write_marker(id, marker, version, is_lost)
        };
        let result = self.world.call(self.id, &leader.process, MARKER_TIMEOUT_MS, serve).await;
        is_over.set(true);
        result
    }
}
