//! Deciding a transaction: by EndTxn, by its timeout, or for a new instance of its producer.

use millrace_wire::ErrorCode;

use super::producers::{LAST_EPOCH, check_producer};
use super::record::{Status, Transaction};
use super::{Coordinator, Flow, Hitch, Name, Producer};

impl Coordinator {
    /// Gives the producer that the client goes on as. The decision is final once its record is committed, so
    /// neither this answer nor that to a retry waits for the markers.
    pub fn end(&mut self, id: &str, asker: Producer, commits: bool, flow: Flow) -> Result<Producer, Hitch> {
        let (id, known) = self.find(id)?;
        let (id, current, decision) = (id.clone(), known.successor(), known.status.decision());
        let is_retry = decision.is_some()
            && match flow {
                Flow::SameEpoch => asker == current,
                Flow::NewEpoch => Some(asker) == known.last,
            };
        if is_retry && decision != Some(commits) {
            return Err(ErrorCode::InvalidTxnState.into());
        }
        if is_retry {
            return if current.epoch > LAST_EPOCH { self.replace_fenced(id) } else { Ok(current) };
        }
        check_producer(current, asker)?;
        self.check_not_completing(&id)?;
        // A client that doesn't know whether a broker has added a partition for it must be able to abort.
        if known.status != Status::Ongoing && (commits || flow == Flow::SameEpoch) {
            return Err(ErrorCode::InvalidTxnState.into());
        }
        let is_exhausted = flow == Flow::NewEpoch && current.epoch == LAST_EPOCH;
        let next_id = is_exhausted.then(|| self.fresh_producer()).transpose()?.map(|next| next.id);
        Ok(self.prepare(id, commits, flow, next_id))
    }

    /// The markers carry a new epoch, so the partitions refuse what the producer still sends.
    pub(super) fn abort_and_fence(&mut self, id: Name) {
        self.prepare(id, false, Flow::NewEpoch, None);
    }

    /// For a producer that was fenced in its last epoch, and has asked to abort.
    fn replace_fenced(&mut self, id: Name) -> Result<Producer, Hitch> {
        self.check_not_completing(&id)?;
        let producer = self.fresh_producer()?;
        self.store(id.clone(), Transaction { producer, ..self.transactions[&id].clone() });
        Ok(producer)
    }

    fn prepare(&mut self, id: Name, commits: bool, flow: Flow, next_id: Option<i64>) -> Producer {
        let known = &self.transactions[&id];
        let status = if commits { Status::PrepareCommit } else { Status::PrepareAbort };
        let mut prepared = Transaction { status, flow, next_id, ..known.clone() };
        if known.status != Status::Ongoing {
            prepared.started_at_ms = self.now.unix_ms;
        }
        match flow {
            Flow::SameEpoch => prepared.last = None,
            Flow::NewEpoch => {
                prepared.last = Some(known.producer);
                prepared.producer.epoch = known.producer.epoch.saturating_add(1);
            }
        }
        let successor = prepared.successor();
        self.store(id.clone(), prepared);
        self.start_completion(id);
        successor
    }
}
