//! What clients were told, and whether all of it can be true at once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use millrace_wire::batch::{self, Records};

pub type Checked<T = ()> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Unknown,
    Failed,
    /// Acknowledged with `acks=all`, or read.
    At(i64),
}

#[derive(Default)]
pub struct History {
    /// By value, with the id of its producer if that is idempotent.
    writes: RefCell<Vec<(Option<i64>, Write)>>,
    values: RefCell<BTreeMap<i64, u64>>,
    /// An operator has asked to delete the records below this offset.
    pub deleted_below: Cell<i64>,
    /// The run has left the conditions of the promise. The cluster must still heal, and its replicas agree.
    is_forfeit: Cell<bool>,
}

impl History {
    pub fn forfeit(&self) {
        self.is_forfeit.set(true);
    }

    pub fn is_forfeit(&self) -> bool {
        self.is_forfeit.get()
    }

    pub fn begin(&self, producer: Option<i64>, count: u64) -> Range<u64> {
        let mut writes = self.writes.borrow_mut();
        let first = writes.len() as u64;
        writes.extend((0..count).map(|_| (producer, Write::Unknown)));
        first..first + count
    }

    /// One past the highest offset that a client knows of.
    pub fn end_offset(&self) -> i64 {
        self.values.borrow().last_key_value().map_or(0, |(offset, _)| offset + 1)
    }

    pub fn acknowledge(&self, values: Range<u64>, base_offset: i64) -> Checked {
        values.zip(base_offset..).try_for_each(|(value, offset)| self.place(value, offset))
    }

    pub fn settle(&self, mut values: Range<u64>, write: Write) -> Checked {
        values.try_for_each(|value| {
            let known = &mut self.writes.borrow_mut()[value as usize].1;
            match (*known, write) {
                (Write::Unknown, _) => *known = write,
                _ if *known == write || self.is_forfeit() => {}
                // A replica that never had the deleted original can't recognise a repeat.
                (Write::At(one), Write::At(other)) if one.min(other) < self.deleted_below.get() => {
                    *known = Write::At(one.min(other));
                }
                _ => return Err(format!("the write of value {value} is both {known:?} and {write:?}")),
            }
            Ok(())
        })
    }

    fn place(&self, value: u64, offset: i64) -> Checked {
        let known = *self.values.borrow_mut().entry(offset).or_insert(value);
        if known != value && !self.is_forfeit() {
            return Err(format!("offset {offset} held value {known}, and now holds {value}"));
        }
        self.settle(value..value + 1, Write::At(offset))
    }

    /// Takes the answer to a read from `offset`, and returns the offset to go on from.
    pub fn read(&self, mut offset: i64, bytes: &[u8]) -> Checked<i64> {
        for found in batch::split_batches(bytes) {
            let intact = found.ok().filter(|(_, batch)| batch::crc_matches(batch));
            let Some((header, batch)) = intact.filter(|(header, _)| header.base_offset <= offset) else {
                return if self.is_forfeit() {
                    Ok(offset)
                } else {
                    Err(format!("no batch holds offset {offset}"))
                };
            };
            let mut records = Records::new(batch).unwrap();
            while let Some(record) = records.next_record().unwrap() {
                self.place(u64::from_be_bytes(record.value.unwrap().try_into().unwrap()), record.offset)?;
            }
            offset = header.next_offset();
        }
        Ok(offset)
    }

    /// Each idempotent producer's values must lie in the order in which it wrote them.
    pub fn check_order(&self) -> Checked {
        let mut last_offsets = BTreeMap::new();
        for (value, write) in self.writes.borrow().iter().enumerate() {
            if let (Some(producer), Write::At(offset)) = *write
                && last_offsets.insert(producer, offset).is_some_and(|last| last >= offset)
                && offset >= self.deleted_below.get()
                && !self.is_forfeit()
            {
                return Err(format!("value {value} lies at {offset}, before its producer's previous one"));
            }
        }
        Ok(())
    }
}
