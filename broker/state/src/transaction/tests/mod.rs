//! Tests of the coordinator on a virtual clock.

mod records;
mod requests;
mod storms;

use std::collections::BTreeMap;

use millrace_wire::ErrorCode::{self, *};

use super::Flow::{NewEpoch, SameEpoch};
use super::record::Transaction;
use super::*;
use crate::group::tests::image;

const ID: &str = "payments";
const TIMEOUT_MS: i32 = 5000;
const TOPIC_SIZES: [i32; 2] = [4, 4];

/// Partitions of the topic `t0`.
fn partitions(indexes: &[i32]) -> Vec<NamedPartition> {
    indexes.iter().map(|&index| ("t0".into(), index)).collect()
}

fn refused<T>(code: ErrorCode) -> Result<T, Hitch> {
    Err(code.into())
}

/// One coordinator whose records are committed at once, to a log that is compacted at once.
struct Rig {
    coordinator: Coordinator,
    log: BTreeMap<Vec<u8>, Vec<u8>>,
    deliveries: Vec<Delivery>,
    writes: usize,
    last_producer_id: i64,
}

impl Rig {
    fn new() -> Self {
        Self::with(TransactionConfig::default())
    }

    fn with(config: TransactionConfig) -> Self {
        let now = Time { steady_ms: 0, unix_ms: 1_700_000_000_000 };
        let coordinator = Loader::default().finish(config, image(&TOPIC_SIZES), now, 0);
        Self { coordinator, log: BTreeMap::new(), deliveries: Vec::new(), writes: 0, last_producer_id: 0 }
    }

    fn commit(&mut self) {
        let Output { records, deliveries } = self.coordinator.take_output();
        self.writes += usize::from(!records.is_empty());
        for record in records {
            match record.value {
                Some(value) => self.log.insert(record.key, value),
                None => self.log.remove(&record.key),
            };
        }
        self.deliveries.extend(deliveries);
    }

    /// The next leader takes over, without what was not committed.
    fn fail_over(&mut self) {
        let (mut loader, old) = (Loader::default(), &self.coordinator);
        self.log.iter().for_each(|(key, value)| loader.replay(key, Some(value)).unwrap());
        self.coordinator = loader.finish(old.config.clone(), old.image.clone(), old.now, old.epoch + 1);
        self.deliveries.clear();
        self.commit();
    }

    fn pass(&mut self, ms: impl Into<i64>) {
        let (ms, now) = (ms.into(), self.coordinator.now);
        self.coordinator.advance(Time { steady_ms: now.steady_ms + ms, unix_ms: now.unix_ms + ms });
        self.commit();
    }

    fn decide<T>(&mut self, step: impl Fn(&mut Coordinator) -> Result<T, Hitch>) -> Result<T, Hitch> {
        match step(&mut self.coordinator) {
            Err(Hitch::NeedsProducerId) => {
                self.last_producer_id += 1;
                self.coordinator.supply_producer_id(self.last_producer_id);
                step(&mut self.coordinator)
            }
            result => result,
        }
    }

    fn ask<T>(&mut self, step: impl Fn(&mut Coordinator) -> Result<T, Hitch>) -> Result<T, Hitch> {
        let result = self.decide(step);
        self.commit();
        result
    }

    fn init(&mut self, was: Option<Producer>) -> Result<Producer, Hitch> {
        self.ask(|coordinator| coordinator.init(ID, TIMEOUT_MS, was))
    }

    fn add(&mut self, producer: Producer, indexes: &[i32]) -> Result<(), Hitch> {
        self.ask(|coordinator| coordinator.add_partitions(ID, producer, &partitions(indexes), NewEpoch))
    }

    fn end(&mut self, producer: Producer, commits: bool, flow: Flow) -> Result<Producer, Hitch> {
        self.ask(|coordinator| coordinator.end(ID, producer, commits, flow))
    }

    /// A producer in this epoch, with a transaction open in partitions 0 and 1.
    fn open_at(&mut self, epoch: i16) -> Producer {
        let producer = Producer { epoch, ..self.init(None).unwrap() };
        self.coordinator.transactions[ID].producer = producer;
        self.add(producer, &[0, 1]).unwrap();
        producer
    }

    /// Answers the one delivery that is under way.
    fn answer(&mut self, results: &[Result<(), ErrorCode>]) -> Delivery {
        assert_eq!(self.deliveries.len(), 1);
        let delivery = self.deliveries.remove(0);
        assert_eq!(delivery.partitions.len(), results.len());
        self.coordinator.delivered(&delivery, results);
        self.commit();
        delivery
    }

    fn deliver(&mut self) -> Delivery {
        self.answer(&vec![Ok(()); self.deliveries[0].partitions.len()])
    }

    fn status(&self) -> Status {
        self.coordinator.transactions[ID].status
    }

    fn stored(&self) -> Transaction {
        Transaction::decode(&self.log[&record::encode(ID, None).key]).unwrap()
    }
}
