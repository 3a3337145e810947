//! The simulated disk's operations, faults and counters.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use futures_lite::future::yield_now;

use super::tree::{Dir, File, Node};
use crate::disk::{DirEntry, Disk, Open};

const MAX_WRITE_PARTS: usize = 1024;
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Open,
    Read,
    Write,
    Sync,
    Truncate,
    List,
    CreateDir,
    SyncDir,
    Rename,
    Remove,
}

/// By default there are none, and every operation is ready at its first poll.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// An operation yields up to this often before it takes effect, and again after.
    pub max_delay_polls: u32,
    pub short_writes_per_mille: u32,
    pub failures_per_mille: u32,
    /// Writes stop, and then fail, when the named files hold this much.
    pub capacity_bytes: Option<u64>,
}

/// Only the root, `/`, exists at first. Unlike on a real disk, dropping a future stops its operation.
#[derive(Clone)]
pub struct SimDisk(Rc<Shared>);

struct Shared {
    root: Rc<RefCell<Dir>>,
    rng: RefCell<Rng>,
    faults: Cell<Faults>,
    now_ms: Cell<i64>,
    /// The number of operations so far, which orders changes and syncs.
    time: Cell<u64>,
    halt_time: Cell<u64>,
    doomed: RefCell<Vec<Operation>>,
    counts: RefCell<BTreeMap<Operation, u64>>,
    /// Each open file holds a clone.
    open_token: Rc<()>,
    peak_open_files: Cell<usize>,
}

#[derive(Clone)]
pub struct SimFile(Rc<(Rc<RefCell<File>>, Rc<()>)>);

impl SimFile {
    fn node(&self) -> &RefCell<File> {
        &self.0.0
    }

    /// What `sendfile` would send, without delays or faults.
    pub fn contents(&self, position: u64, len: usize) -> Bytes {
        let contents = &self.node().borrow().contents;
        let rest = contents.get(position as usize..).unwrap_or_default();
        Bytes::copy_from_slice(&rest[..len.min(rest.len())])
    }
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(Shared {
            root: Rc::default(),
            rng: RefCell::new(Rng::with_seed(seed)),
            faults: Cell::default(),
            now_ms: Cell::new(0),
            time: Cell::new(0),
            halt_time: Cell::new(u64::MAX),
            doomed: RefCell::default(),
            counts: RefCell::default(),
            open_token: Rc::new(()),
            peak_open_files: Cell::new(0),
        }))
    }

    pub fn set_faults(&self, faults: Faults) {
        self.0.faults.set(faults);
    }

    /// The modification time of files that are written from now on.
    pub fn set_now_ms(&self, now_ms: i64) {
        self.0.now_ms.set(now_ms);
    }

    pub fn fail_next(&self, operation: Operation) {
        self.0.doomed.borrow_mut().push(operation);
    }

    /// After this many more operations, all fail without effect until `kill` or `lose_power`.
    pub fn halt_after(&self, operations: u64) {
        self.0.halt_time.set(self.0.time.get().saturating_add(operations));
    }

    /// Whether an operation has failed for `halt_after`.
    pub fn has_halted(&self) -> bool {
        self.0.time.get() > self.0.halt_time.get()
    }

    /// The process dies, and what it had not synced stays unsynced in the page cache. Drop its logs first.
    pub fn kill(&self) {
        self.restart(false);
    }

    /// Drops any of the unsynced pages, lengths and directory entries. Drop the logs first.
    pub fn lose_power(&self) {
        self.restart(true);
    }

    /// How often each operation was tried since the last call.
    pub fn take_counts(&self) -> BTreeMap<Operation, u64> {
        self.0.counts.take()
    }

    pub fn peak_open_files(&self) -> usize {
        self.0.peak_open_files.get()
    }

    /// A file's contents. This and the next two look and edit from outside: at once, durably, without faults.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let Ok(Node::File(file)) = self.find(path.as_ref()) else { return None };
        Some(file.borrow().contents.clone())
    }

    pub fn names(&self, dir: impl AsRef<Path>) -> Vec<String> {
        self.find_dir(dir.as_ref()).map_or(Vec::new(), |dir| dir.borrow().entries.keys().cloned().collect())
    }

    /// Replaces a file, or with `None` removes it, making the directories above it.
    pub fn set_file(&self, path: impl AsRef<Path>, contents: Option<&[u8]>) {
        let time = self.0.time.get();
        let mut names = names_in(path.as_ref());
        let name = names.pop().expect("a file has a name");
        let mut dir = self.0.root.clone();
        for name in names {
            let child = match dir.borrow().entries.get(&name) {
                Some(Node::Dir(child)) => child.clone(),
                _ => Rc::default(),
            };
            dir.borrow_mut().relink(time, None, Some((name, Node::Dir(child.clone()))));
            dir.borrow_mut().sync(time);
            dir = child;
        }
        let added = contents.map(|contents| {
            let mut file = File::default();
            file.modified_ms = self.0.now_ms.get();
            file.change(time, 0, Some(contents.to_vec()));
            file.sync(time);
            (name.clone(), Node::File(Rc::new(RefCell::new(file))))
        });
        dir.borrow_mut().relink(time, Some(name), added);
        dir.borrow_mut().sync(time);
    }

    fn restart(&self, power_lost: bool) {
        self.0.halt_time.set(u64::MAX);
        Node::Dir(self.0.root.clone()).restart(power_lost, &mut self.0.rng.borrow_mut());
    }

    fn happens(&self, per_mille: u32) -> bool {
        per_mille > 0 && self.0.rng.borrow_mut().u32(..1000) < per_mille
    }

    async fn delay(&self) {
        let polls = self.0.rng.borrow_mut().u32(..=self.0.faults.get().max_delay_polls);
        for _ in 0..polls {
            yield_now().await;
        }
    }

    async fn perform<T>(
        &self,
        operation: Operation,
        effect: impl FnOnce(u64) -> io::Result<T>,
    ) -> io::Result<T> {
        self.perform_or(operation, effect, || ()).await
    }

    async fn perform_or<T>(
        &self,
        operation: Operation,
        effect: impl FnOnce(u64) -> io::Result<T>,
        effect_of_failure: impl FnOnce(),
    ) -> io::Result<T> {
        self.delay().await;
        *self.0.counts.borrow_mut().entry(operation).or_default() += 1;
        self.0.time.update(|time| time + 1);
        let doomed = self.0.doomed.borrow_mut().extract_if(.., |doomed| *doomed == operation).next();
        let outcome = if self.has_halted() {
            Err(io::Error::other("the simulated machine has stopped"))
        } else if doomed.is_some() || self.happens(self.0.faults.get().failures_per_mille) {
            effect_of_failure();
            Err(io::Error::other("simulated I/O error"))
        } else {
            effect(self.0.time.get())
        };
        self.delay().await;
        outcome
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        names_in(path).iter().try_fold(Node::Dir(self.0.root.clone()), |node, name| match node {
            Node::Dir(dir) => dir.borrow().entries.get(name).cloned().ok_or(ErrorKind::NotFound.into()),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        })
    }

    fn find_dir(&self, path: &Path) -> io::Result<Rc<RefCell<Dir>>> {
        match self.find(path)? {
            Node::Dir(dir) => Ok(dir),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn find_place(&self, path: &Path) -> io::Result<(Rc<RefCell<Dir>>, String)> {
        let name = names_in(path).pop().filter(|name| name.len() <= MAX_NAME_BYTES);
        let name = name.ok_or(ErrorKind::InvalidFilename)?;
        Ok((self.find_dir(path.parent().unwrap_or(path))?, name))
    }

    fn link(&self, time: u64, path: &Path, node: Node) -> io::Result<()> {
        let (dir, name) = self.find_place(path)?;
        dir.borrow_mut().relink(time, None, Some((name, node)));
        Ok(())
    }

    fn unlink(&self, time: u64, path: &Path) -> io::Result<()> {
        self.find(path)?;
        let (dir, name) = self.find_place(path)?;
        dir.borrow_mut().relink(time, Some(name), None);
        Ok(())
    }

    fn change(&self, time: u64, file: &RefCell<File>, position: u64, bytes: Option<Vec<u8>>) {
        file.borrow_mut().change(time, position as usize, bytes);
        file.borrow_mut().modified_ms = self.0.now_ms.get();
    }
}

fn names_in(path: &Path) -> Vec<String> {
    let names = path.components().filter(|component| matches!(component, Component::Normal(_)));
    names.map(|name| name.as_os_str().to_string_lossy().into_owned()).collect()
}

impl Disk for SimDisk {
    type File = SimFile;
    type BlockFile = SimFile;

    async fn open(&self, path: &Path, how: Open) -> io::Result<SimFile> {
        self.perform(Operation::Open, |time| {
            let file = match self.find(path) {
                Ok(Node::File(file)) => file,
                Ok(Node::Dir(_)) => return Err(ErrorKind::IsADirectory.into()),
                Err(error) if how == Open::Existing => return Err(error),
                Err(_) => {
                    let file = Rc::<RefCell<File>>::default();
                    self.link(time, path, Node::File(file.clone()))?;
                    file
                }
            };
            if how == Open::Empty {
                self.change(time, &file, 0, None);
            }
            self.0.peak_open_files.update(|peak| peak.max(Rc::strong_count(&self.0.open_token)));
            Ok(SimFile(Rc::new((file, self.0.open_token.clone()))))
        })
        .await
    }

    async fn read_at(&self, file: &SimFile, position: u64, len: usize) -> io::Result<Bytes> {
        self.perform(Operation::Read, |_| Ok(file.contents(position, len))).await
    }

    async fn write_at(&self, file: &SimFile, position: u64, parts: Vec<Bytes>) -> io::Result<usize> {
        self.perform(Operation::Write, |time| {
            if parts.len() > MAX_WRITE_PARTS {
                return Err(ErrorKind::InvalidInput.into());
            }
            let (mut bytes, faults) = (parts.concat(), self.0.faults.get());
            if let Some(capacity_bytes) = faults.capacity_bytes {
                match capacity_bytes.saturating_sub(Node::Dir(self.0.root.clone()).size_bytes()) {
                    0 => return Err(ErrorKind::StorageFull.into()),
                    free_bytes => bytes.truncate(free_bytes as usize),
                }
            }
            if bytes.len() > 1 && self.happens(faults.short_writes_per_mille) {
                bytes.truncate(self.0.rng.borrow_mut().usize(1..bytes.len()));
            }
            let written = bytes.len();
            self.change(time, file.node(), position, Some(bytes));
            Ok(written)
        })
        .await
    }

    async fn sync(&self, file: &SimFile) -> io::Result<()> {
        let called = self.0.time.get();
        let effect = |_| {
            file.node().borrow_mut().sync(called);
            Ok(())
        };
        let effect_of_failure = || file.node().borrow_mut().fail_sync(&mut self.0.rng.borrow_mut());
        self.perform_or(Operation::Sync, effect, effect_of_failure).await
    }

    async fn truncate(&self, file: &SimFile, len: u64) -> io::Result<()> {
        self.perform(Operation::Truncate, |time| {
            self.change(time, file.node(), len, None);
            Ok(())
        })
        .await
    }

    async fn open_blocks(&self, path: &Path) -> io::Result<SimFile> {
        self.open(path, Open::Existing).await
    }

    async fn write_durably(&self, file: &SimFile, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        crate::files::write_all(self, file, position, [&parts.concat().into()].into_iter()).await?;
        self.sync(file).await
    }

    async fn list_dir(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let entry = |(name, node): (&String, &Node)| {
            let (is_dir, size_bytes, modified_ms) = match node {
                Node::File(file) => (false, node.size_bytes(), file.borrow().modified_ms),
                Node::Dir(_) => (true, 0, 0),
            };
            DirEntry { name: name.clone(), is_dir, size_bytes, modified_ms }
        };
        self.perform(Operation::List, |_| {
            let mut entries: Vec<_> = self.find_dir(path)?.borrow().entries.iter().map(entry).collect();
            self.0.rng.borrow_mut().shuffle(&mut entries);
            Ok(entries)
        })
        .await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.perform(Operation::CreateDir, |time| match self.find(path) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => self.link(time, path, Node::Dir(Rc::default())),
        })
        .await
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let called = self.0.time.get();
        self.perform(Operation::SyncDir, |_| self.find_dir(path).map(|dir| dir.borrow_mut().sync(called)))
            .await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.perform(Operation::Rename, |time| {
            let (node, (dir, old_name)) = (self.find(from)?, self.find_place(from)?);
            let (new_dir, new_name) = self.find_place(to)?;
            if !Rc::ptr_eq(&dir, &new_dir) {
                return Err(ErrorKind::CrossesDevices.into());
            }
            if self.find_dir(to).is_ok_and(|target| !target.borrow().entries.is_empty()) {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            dir.borrow_mut().relink(time, Some(old_name), Some((new_name, node)));
            Ok(())
        })
        .await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.perform(Operation::Remove, |time| self.unlink(time, path)).await
    }

    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.perform(Operation::Remove, |time| self.unlink(time, path)).await
    }

    async fn pause(&self) {
        if self.0.faults.get().max_delay_polls > 0 && self.happens(100) {
            yield_now().await;
        }
    }
}
