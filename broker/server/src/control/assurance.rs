//! Whether a broker can have been fenced, and have lost its partitions, without knowing it.
//!
//! This goes by real time, since the others' clocks run on while this process is paused.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Assurance {
    /// No controller fences this broker for silence before then.
    until: Option<Instant>,
    /// The metadata up to here tells what happened during the last lapse.
    catch_up_to: u64,
}

impl Assurance {
    /// The active controller, whose metadata is at `position`, has answered a ping that left at `asked_at`.
    pub fn renew(&mut self, asked_at: Instant, now: Instant, session_timeout: Duration, position: u64) {
        if self.until.is_none_or(|until| until <= now) {
            self.end_lapse(position);
        }
        self.until = self.until.max(Some(asked_at + session_timeout));
    }

    pub fn end_lapse(&mut self, position: u64) {
        self.catch_up_to = self.catch_up_to.max(position);
    }

    pub fn is_caught_up(&self, applied_position: u64) -> bool {
        applied_position >= self.catch_up_to
    }

    pub fn holds(&self, now: Instant, applied_position: u64) -> bool {
        self.until.is_some_and(|until| now < until) && self.is_caught_up(applied_position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_lapse_it_takes_a_fresh_answer_and_that_answers_metadata() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let session = Duration::from_secs(2);
        let mut assurance = Assurance::default();
        assert!(!assurance.holds(at(0), 5));
        assurance.renew(at(0), at(0), session, 5);
        assurance.renew(at(1), at(1), session, 6);
        assert!(assurance.holds(at(2), 5), "metadata on its way is no lapse");
        assert!(!assurance.holds(at(3), 6));

        assurance.renew(at(2), at(9), session, 6);
        assert!(!assurance.holds(at(9), 6), "this answer waited out the pause");
        assurance.renew(at(9), at(9), session, 8);
        assert!(!assurance.holds(at(9), 7));
        assert!(assurance.holds(at(9), 8));
    }
}
