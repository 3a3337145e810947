//! The controller: the one place that decides how the metadata changes.
//!
//! A [`Draft`] starts from the committed image and decides commands one after another, each seeing the
//! effect of those before it. Its records go to the metadata log as one entry, and only replaying that
//! entry changes the image that others see. Outcomes hold only once the entry is committed.

mod brokers;
mod command;
mod configs;
mod placement;
#[cfg(test)]
mod tests;
mod topics;

pub use command::{
    Command, ConfigChange, ConfigEdit, ConfigResource, Growth, Layout, NewTopic, Outcome, Refusal,
    Registration,
};
use millrace_wire::Id128;

use crate::metadata::{Image, Record};

/// The most partitions that one command adds.
pub const MAX_PARTITIONS_PER_COMMAND: usize = 10_000;
/// The most topics or other resources that one command names.
pub const MAX_ITEMS_PER_COMMAND: usize = 10_000;
/// The most partitions of all topics together.
pub const MAX_PARTITIONS: usize = 200_000;
/// How many producer ids a broker gets at a time.
pub const PRODUCER_ID_BLOCK: i64 = 1_000;

pub struct Draft<'a> {
    image: Image,
    sealed: Vec<u8>,
    fresh_id: &'a mut dyn FnMut() -> Id128,
}

impl<'a> Draft<'a> {
    /// `fresh_id` is the only source of chance: it names topics, and so picks their first broker.
    pub fn new(image: Image, fresh_id: &'a mut dyn FnMut() -> Id128) -> Self {
        Self { image, sealed: Vec::new(), fresh_id }
    }

    pub fn decide(&mut self, command: Command) -> Outcome {
        match command {
            Command::RegisterBroker(registration) => Outcome::Registered(self.register(registration)),
            Command::AllocateProducerIds { broker, incarnation } => {
                Outcome::ProducerIds(self.allocate_producer_ids(broker, incarnation))
            }
            Command::CreateTopics { topics, validate_only } => {
                Outcome::Topics(self.unless_trial(validate_only, |draft| draft.create_topics(topics)))
            }
            Command::CreatePartitions { topics, validate_only } => {
                Outcome::Topics(self.unless_trial(validate_only, |draft| draft.grow_topics(topics)))
            }
            Command::DeleteTopics(topics) => Outcome::Topics(self.delete_topics(topics)),
            Command::AlterConfigs { changes, validate_only } => {
                Outcome::Configs(self.unless_trial(validate_only, |draft| draft.alter_configs(changes)))
            }
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.sealed.len()
    }

    /// The records decided, back to back in their envelopes. Empty if nothing changes.
    pub fn finish(self) -> Vec<u8> {
        self.sealed
    }

    fn emit(&mut self, record: impl Into<Record>) {
        let record = record.into();
        record.seal(&mut self.sealed);
        self.image.replay(record).expect("the controller decides only records that fit its image");
    }

    /// Keeps what `decide` emits, unless this is a trial. A trial thus answers exactly as the real run.
    fn unless_trial<T>(&mut self, is_trial: bool, decide: impl FnOnce(&mut Self) -> T) -> T {
        let before = is_trial.then(|| (self.image.clone(), self.sealed.len()));
        let outcome = decide(self);
        if let Some((image, size_bytes)) = before {
            self.image = image;
            self.sealed.truncate(size_bytes);
        }
        outcome
    }
}
