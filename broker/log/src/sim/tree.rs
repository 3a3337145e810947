//! Files and directories, each as it is now, as it is durably, and the changes in between.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

/// Far smaller than a real page, so that short test batches tear too.
const PAGE_BYTES: usize = 64;

#[derive(Clone)]
pub enum Node {
    File(Rc<RefCell<File>>),
    Dir(Rc<RefCell<Dir>>),
}

impl Node {
    pub fn size_bytes(&self) -> u64 {
        match self {
            Self::File(file) => file.borrow().contents.len() as u64,
            Self::Dir(dir) => dir.borrow().entries.values().map(Self::size_bytes).sum(),
        }
    }

    /// With `power_lost`, any unsynced change may go. Without, only those that a failed sync gave up.
    pub fn restart(&self, power_lost: bool, rng: &mut Rng) {
        match self {
            Self::File(file) if power_lost || file.borrow().sync_failed => file.borrow_mut().lose_power(rng),
            Self::File(_) => {}
            Self::Dir(dir) => {
                if power_lost {
                    dir.borrow_mut().lose_power(rng);
                }
                dir.borrow().entries.values().for_each(|node| node.restart(power_lost, rng));
            }
        }
    }
}

/// A write, or with no bytes a truncation.
struct Change {
    time: u64,
    position: usize,
    bytes: Option<Vec<u8>>,
}

impl Change {
    fn apply(&self, contents: &mut Vec<u8>) {
        let Some(bytes) = &self.bytes else { return contents.resize(self.position, 0) };
        contents.resize(self.len_after(contents.len()), 0);
        contents[self.position..][..bytes.len()].copy_from_slice(bytes);
    }

    fn len_after(&self, len: usize) -> usize {
        self.bytes.as_ref().map_or(self.position, |bytes| len.max(self.position + bytes.len()))
    }
}

#[derive(Default)]
pub struct File {
    pub contents: Vec<u8>,
    pub modified_ms: i64,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    sync_failed: bool,
}

impl File {
    pub fn change(&mut self, time: u64, position: usize, bytes: Option<Vec<u8>>) {
        let change = Change { time, position, bytes };
        change.apply(&mut self.contents);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self, time: u64) {
        let covered = self.unsynced.partition_point(|change| change.time <= time);
        self.unsynced.drain(..covered).for_each(|change| change.apply(&mut self.durable));
    }

    /// As on Linux, the pages count as clean afterwards: they can be read, but no sync will store them.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.write_back_some(rng);
        self.sync_failed = true;
    }

    fn lose_power(&mut self, rng: &mut Rng) {
        if self.unsynced.is_empty() && !self.sync_failed {
            return;
        }
        self.write_back_some(rng);
        self.contents.clone_from(&self.durable);
        self.sync_failed = false;
    }

    /// The length, and each page on its own, reach the disk as they were after some number of changes.
    fn write_back_some(&mut self, rng: &mut Rng) {
        let changes = std::mem::take(&mut self.unsynced);
        let stale_percent = [0, 3, 30, 100][rng.usize(..4)];
        let mut applied = |stale_percent| {
            if rng.u8(..100) < stale_percent { rng.usize(..=changes.len()) } else { changes.len() }
        };
        let len = changes[..applied(50)].iter().fold(self.durable.len(), |len, change| change.len_after(len));
        self.durable.resize(len, 0);
        for (page_index, page) in self.durable.chunks_mut(PAGE_BYTES).enumerate() {
            let (start, end) = (page_index * PAGE_BYTES, page_index * PAGE_BYTES + page.len());
            for Change { position, bytes, .. } in &changes[..applied(stale_percent)] {
                let from = start.max(*position);
                let to = bytes.as_ref().map_or(end, |bytes| end.min(position + bytes.len()));
                let Some(part) = page.get_mut(from - start..to.saturating_sub(start)).filter(|_| from < to)
                else {
                    continue;
                };
                match bytes {
                    Some(bytes) => part.copy_from_slice(&bytes[from - position..to - position]),
                    None => part.fill(0),
                }
            }
        }
    }
}

/// A rename does both at once.
struct Relink {
    time: u64,
    removed: Option<String>,
    added: Option<(String, Node)>,
}

impl Relink {
    fn apply(&self, entries: &mut BTreeMap<String, Node>) {
        if let Some(name) = &self.removed {
            entries.remove(name);
        }
        entries.extend(self.added.clone());
    }
}

#[derive(Default)]
pub struct Dir {
    pub entries: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
    unsynced: Vec<Relink>,
}

impl Dir {
    pub fn relink(&mut self, time: u64, removed: Option<String>, added: Option<(String, Node)>) {
        let relink = Relink { time, removed, added };
        relink.apply(&mut self.entries);
        self.unsynced.push(relink);
    }

    pub fn sync(&mut self, time: u64) {
        let covered = self.unsynced.partition_point(|relink| relink.time <= time);
        self.unsynced.drain(..covered).for_each(|relink| relink.apply(&mut self.durable));
    }

    fn lose_power(&mut self, rng: &mut Rng) {
        let lost_percent = [0, 20, 50, 100][rng.usize(..4)];
        let kept = self.unsynced.drain(..).filter(|_| rng.u8(..100) >= lost_percent);
        kept.for_each(|relink| relink.apply(&mut self.durable));
        self.entries.clone_from(&self.durable);
    }
}
