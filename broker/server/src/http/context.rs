//! What the HTTP thread can reach of a node. It fills up as the node starts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use millrace_http::Snapshot;
use millrace_http::metrics::{Groups, Phase};
use millrace_state::metadata::{Image, NodeId};

use super::cached::Cached;
use crate::config::BrokerConfig;
use crate::console_backend::Logins;
use crate::control::Control;
use crate::metrics::Gatherer;
use crate::node::Node;
use crate::tls::Contexts;

const SNAPSHOT_LIFE: Duration = Duration::from_millis(250);
const LAG_LIFE: Duration = Duration::from_secs(1);

pub struct Context {
    pub config: BrokerConfig,
    pub tls: Arc<Contexts>,
    pub logins: Logins,
    control: OnceLock<Control>,
    node_id: OnceLock<NodeId>,
    /// Set once the node serves. A controller alone has no `Node`.
    serving: OnceLock<Option<Arc<Node>>>,
    is_stopping: AtomicBool,
    gatherer: Gatherer,
    snapshot: Cached<Arc<Snapshot>>,
    pub(super) groups: Cached<Option<Arc<Groups>>>,
    pub(super) page: Cached<Bytes>,
}

impl Context {
    pub fn new(config: BrokerConfig, tls: Arc<Contexts>, shard_cpus: &[usize]) -> Arc<Self> {
        Arc::new(Self {
            config,
            tls,
            logins: Logins::default(),
            control: OnceLock::new(),
            node_id: OnceLock::new(),
            serving: OnceLock::new(),
            is_stopping: AtomicBool::new(false),
            gatherer: Gatherer::new(shard_cpus),
            snapshot: Cached::new(SNAPSHOT_LIFE),
            groups: Cached::new(LAG_LIFE),
            page: Cached::new(SNAPSHOT_LIFE),
        })
    }

    pub fn note_control(&self, control: Control) {
        let _ = self.control.set(control);
    }

    pub fn note_joined(&self, node_id: NodeId) {
        let _ = self.node_id.set(node_id);
    }

    pub fn note_serving(&self, node: Option<Arc<Node>>) {
        let _ = self.serving.set(node);
    }

    pub fn note_stopping(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn phase(&self) -> Phase {
        match self.serving.get() {
            _ if self.is_stopping.load(Ordering::Relaxed) => Phase::Stopping,
            Some(_) => Phase::Serving,
            None => Phase::Starting,
        }
    }

    pub fn control(&self) -> Option<&Control> {
        self.control.get()
    }

    /// `None` until the node has joined its cluster.
    pub fn node_id(&self) -> Option<NodeId> {
        self.node_id.get().copied()
    }

    /// `None` on a controller alone, and until a broker serves.
    pub fn node(&self) -> Option<&Arc<Node>> {
        self.serving.get()?.as_ref()
    }

    /// `None` until the node has joined its cluster and has some of its metadata.
    pub fn image(&self) -> Option<Arc<Image>> {
        self.node_id().and(self.control()).map(Control::image).filter(|image| image.position > 0)
    }

    pub async fn snapshot(self: &Arc<Self>) -> Arc<Snapshot> {
        let context = self.clone();
        self.snapshot.get(async move { Arc::new(context.gatherer.gather(&context).await) }).await
    }
}
