//! Gets past a broker that is dead or frozen without waiting for `request.timeout.ms`.
//!
//! Silence alone proves nothing, as the broker may be busy. It prompts Metadata requests, and the link is cut
//! only when those say that the broker no longer leads anything of ours.

use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataResponse;

use super::{ANY_BROKER, LinkId, Network};
use crate::ClientError;

/// How long a broker may owe an answer before others are asked about it.
pub const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(500);

impl<T> Network<T> {
    /// When the link's silence becomes suspicious, if its broker owes an answer.
    fn suspect_at(&self, id: LinkId) -> Option<Instant> {
        let patience =
            if id == ANY_BROKER { self.any_broker_patience } else { SUSPICIOUS_SILENCE + self.long_poll };
        // Without a second broker there is nobody else to ask.
        let has_choice = self.has_connected && self.links.len() > ANY_BROKER + 2;
        Some(self.links[id].silent_since().filter(|_| has_choice)? + patience)
    }

    pub(super) fn is_suspect(&self, id: LinkId, now: Instant) -> bool {
        self.suspect_at(id).is_some_and(|at| at <= now)
    }

    /// Asks for metadata while any link is suspect. Returns when the next one will be.
    pub(super) fn watch_for_silence(&mut self, now: Instant) -> Option<Instant> {
        if (ANY_BROKER + 1..self.links.len()).any(|id| self.is_suspect(id, now)) {
            self.refresh_metadata();
        }
        (0..self.links.len())
            .filter_map(|id| self.suspect_at(id).filter(|&at| at > now || id == ANY_BROKER))
            .min()
    }

    /// The silent broker may be the one that we ask about the others.
    pub(super) fn leave_silent_informant(&mut self, now: Instant) -> Result<(), ClientError> {
        if !self.is_suspect(ANY_BROKER, now) {
            return Ok(());
        }
        // If all brokers are slow, one of them must get the time to answer.
        self.any_broker_patience =
            (self.any_broker_patience * 2).min(self.config.request_timeout.max(SUSPICIOUS_SILENCE));
        self.close(ANY_BROKER, self.links[ANY_BROKER].timed_out(now))
    }

    /// Fails the requests that wait on deposed brokers, so that they go to the new leaders.
    pub(super) fn leave_deposed(&mut self, metadata: &MetadataResponse) -> Result<(), ClientError> {
        let now = Instant::now();
        for id in ANY_BROKER + 1..self.links.len() {
            let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
            if self.is_suspect(id, now)
                && !partitions.any(|it| self.link_of(Some(it.leader_id.0)) == Some(id))
            {
                self.close(id, self.links[id].timed_out(now))?;
            }
        }
        Ok(())
    }
}
