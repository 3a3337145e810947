//! What all shards of one broker share. Nothing here is locked on the usual path of a Produce or Fetch.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_channel::oneshot;
use futures_util::task::AtomicWaker;
use millrace_runtime::Mailbox;
use millrace_state::metadata::{Image, NodeId};

use crate::config::BrokerConfig;
use crate::control::Control;
use crate::descriptors::Descriptors;
use crate::folders::Folders;
use crate::shard::Shard;

/// In idle connections. A far higher one would send a whole burst of new connections to one shard.
const DATA_WEIGHT: usize = 3;

/// Work for a shard. It runs without waiting, and spawns a task for whatever has to wait.
pub type Job = Box<dyn FnOnce(&Rc<Shard>) + Send>;

const MAILBOX_JOBS: usize = 1024;

pub struct Node {
    pub config: BrokerConfig,
    pub id: NodeId,
    pub folders: Folders,
    pub volumes: crate::disks::Volumes,
    pub control: Control,
    pub descriptors: Descriptors,
    pub tls: Arc<crate::tls::Contexts>,
    /// By shard.
    pub doors: Box<[Door]>,
    pub fetch_sessions: AtomicUsize,
    pub quotas: crate::quotas::Ledger,
    pub throttles: crate::replication::Throttles,
    pub setbacks: crate::setbacks::Setbacks,
    /// The files that fetches keep open.
    pub leased_files: AtomicUsize,
}

/// The way in to one shard.
pub struct Door {
    pub mailbox: Mailbox<Job>,
    pub connections: AtomicUsize,
    /// Those of them that have produced or fetched.
    pub data_connections: AtomicUsize,
}

impl Door {
    /// A client opens idle connections beside each that carries records. Counted alike, those that
    /// carry records would fall into step and land on the same few shards.
    pub fn load(&self) -> usize {
        self.connections.load(Ordering::Relaxed) + DATA_WEIGHT * self.data_connections.load(Ordering::Relaxed)
    }
}

impl Default for Door {
    fn default() -> Self {
        Self { mailbox: Mailbox::new(MAILBOX_JOBS), connections: 0.into(), data_connections: 0.into() }
    }
}

/// Runs `work` on a shard, for a thread that is none.
pub async fn on_shard<T: Send + 'static, F: Future<Output = T> + 'static>(
    door: &Door,
    work: impl FnOnce(Rc<Shard>) -> F + Send + 'static,
) -> Result<T, oneshot::Canceled> {
    let (reply, result) = oneshot::channel();
    let job = move |shard: &Rc<Shard>| {
        let working = work(shard.clone());
        millrace_runtime::spawn(async move { drop(reply.send(working.await)) });
    };
    door.mailbox.send(Box::new(job)).await;
    result.await
}

/// The newest image from the control thread. A later one replaces one that has not been taken.
#[derive(Default)]
pub struct ImageInbox {
    newest: Mutex<Option<Arc<Image>>>,
    taker: AtomicWaker,
}

impl ImageInbox {
    pub fn put(&self, image: Arc<Image>) {
        *self.newest.lock().expect("no holder panics") = Some(image);
        self.taker.wake();
    }

    pub async fn take(&self) -> Arc<Image> {
        std::future::poll_fn(|cx| {
            self.taker.register(cx.waker());
            let newest = self.newest.lock().expect("no holder panics").take();
            newest.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}
