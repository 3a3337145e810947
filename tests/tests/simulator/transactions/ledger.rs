//! What the pipelines tried and were told, and whether the output agrees.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use millrace_wire::batch::{Marker, Records, split_batches};

use super::partitions::{Fetched, consumer_at, named};
use super::{FLOWS, OUTPUTS, PARTITIONS};
use crate::history::Checked;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Open,
    /// A commit was asked for.
    MayCommit,
    Committed,
    Aborted,
}

/// One transaction. Its number is its record in each output.
#[derive(Clone, Debug)]
struct Attempt {
    pipeline: usize,
    input: Range<i64>,
    fate: Fate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub commits: u64,
    pub aborts: u64,
    /// At the step that the run has chosen.
    pub kills: u64,
}

#[derive(Default)]
pub struct Ledger {
    attempts: RefCell<Vec<Attempt>>,
    pub tally: Cell<Tally>,
    /// The transaction coordinator's next write says that a transaction is complete.
    pub has_completion: Cell<bool>,
}

/// A reader's place in one output.
#[derive(Default)]
pub struct Cursor {
    pub offset: i64,
    /// How far each pipeline has got in the input.
    reached: [i64; FLOWS.len()],
    attempts: Vec<usize>,
}

impl Ledger {
    pub fn count(&self, change: impl FnOnce(&mut Tally)) {
        let mut tally = self.tally.get();
        change(&mut tally);
        self.tally.set(tally);
    }

    pub fn begin(&self, pipeline: usize, input: Range<i64>) -> usize {
        self.attempts.borrow_mut().push(Attempt { pipeline, input, fate: Fate::Open });
        self.attempts.borrow().len() - 1
    }

    pub fn set_fate(&self, attempt: usize, fate: Fate) {
        self.attempts.borrow_mut()[attempt].fate = fate;
    }

    pub fn is_answered(&self, attempt: usize) -> bool {
        matches!(self.attempts.borrow()[attempt].fate, Fate::Committed | Fate::Aborted)
    }

    /// Goes through a response as a consumer does.
    pub fn read(&self, cursor: &mut Cursor, Fetched { batches, mut aborted }: Fetched) -> Checked {
        for (header, batch) in split_batches(&batches).map(Result::unwrap) {
            cursor.offset = header.next_offset();
            let covers = |&(id, first): &(i64, i64)| id == header.producer_id && first <= header.base_offset;
            if let Some(marker) = Marker::parse(batch) {
                aborted.retain(|it| marker.commits || !covers(it));
            } else if !aborted.iter().any(covers) {
                let mut records = Records::new(batch).unwrap();
                let value = records.next_record().unwrap().unwrap().value.unwrap();
                self.see(cursor, usize::from_be_bytes(value.try_into().unwrap()))?;
            }
        }
        Ok(())
    }

    fn see(&self, cursor: &mut Cursor, number: usize) -> Checked {
        let Attempt { pipeline, input, fate } = self.attempts.borrow()[number].clone();
        if matches!(fate, Fate::Open | Fate::Aborted) {
            return Err(format!("a reader got attempt {number}, which is {fate:?}"));
        }
        let reached = std::mem::replace(&mut cursor.reached[pipeline], input.end);
        cursor.attempts.push(number);
        if reached == input.start {
            return Ok(());
        }
        Err(format!("pipeline {pipeline} had reached {reached}, and attempt {number} covers {input:?}"))
    }
}

impl World {
    /// A partition with a transaction that is open on some replica, or with replicas that are not level.
    pub fn unsettled_partition(&self) -> Option<String> {
        PARTITIONS.into_iter().find_map(|id| {
            let Some(replicas) = self.settled_replicas(id) else {
                return Some(format!(
                    "{:?} has not healed: {:?}",
                    named(id),
                    self.quorum.latest().partition(id)
                ));
            };
            let mut logs = replicas.iter().map(|replica| replica.log());
            let hanging = logs.find(|log| log.last_stable_offset() < log.end_offset())?;
            Some(format!(
                "a transaction hangs in {:?} from offset {}",
                named(id),
                hanging.last_stable_offset()
            ))
        })
    }

    /// Every replica of every output shows the same transactions, among them all that were acknowledged, and
    /// each group's offset is where they end.
    pub async fn audit_pipelines(self: &Rc<Self>) -> Checked {
        let mut views = Vec::new();
        for id in OUTPUTS {
            for &broker in &self.quorum.latest().partition(id).unwrap().replicas {
                let (broker, mut cursor) =
                    (self.machine(broker).broker().ok_or("a broker is down")?, Cursor::default());
                loop {
                    let fetched = broker.clone().fetch_committed(id, consumer_at(id, cursor.offset, 1 << 20));
                    match fetched.await.ok_or("a replica can't be read")? {
                        fetched if fetched.batches.is_empty() => break,
                        fetched => self.ledger.read(&mut cursor, fetched)?,
                    }
                }
                cursor.attempts.sort_unstable();
                views.push(cursor);
            }
        }
        let Cursor { attempts: visible, reached, .. } = &views[0];
        if let Some(other) = views.iter().find(|other| other.attempts != *visible) {
            return Err(format!("a transaction is torn: {visible:?} against {:?}", other.attempts));
        }
        let attempts = self.ledger.attempts.borrow().clone();
        let is_lost =
            |&number: &usize| attempts[number].fate == Fate::Committed && !visible.contains(&number);
        if let Some(number) = (0..attempts.len()).find(is_lost) {
            return Err(format!("attempt {number} was acknowledged, and is not in the output"));
        }
        self.ledger.count(|it| {
            (it.commits, it.aborts) = (visible.len() as u64, (attempts.len() - visible.len()) as u64)
        });
        for (pipeline, &reached) in reached.iter().enumerate() {
            let committed = self.committed_offset(pipeline).await;
            if committed != Ok(reached) {
                return Err(format!(
                    "pipeline {pipeline} has reached {reached}, and committed {committed:?}"
                ));
            }
        }
        Ok(())
    }
}
