//! The control plane: the metadata quorum, the controller that writes to it, and a broker's ties to both.
//!
//! The control thread runs openraft and all connections to controllers on a single-threaded tokio
//! runtime. It never waits for the disk, which has a thread of its own, and leaves deciding, replaying
//! and encoding to helper threads. So its pings are never late. Shards use it through [`Control`].
//!
//! A lone node is a quorum of one. It needs no timers, so its threads sleep until a command arrives.

mod arrival;
mod assurance;
mod contacts;
mod election;
mod error;
mod follow;
mod format;
mod forward;
mod founding;
mod hub;
mod io_thread;
mod journal;
mod listener;
mod log_store;
mod login;
mod machine;
mod membership;
mod network;
mod pings;
mod protocol;
mod raft;
mod recovery;
mod seat;
mod security;
mod service;
mod session;
mod standing;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use arrival::{Arrival, start};
pub use error::ControlError;
use forward::Forwarder;
use hub::Hub;
use millrace_state::controller::{Command, Outcome, Refusal, Registration};
use millrace_state::metadata::{BrokerDefaults, Directory, Endpoint, FEATURE_LEVEL, Image, NodeId};
use millrace_state::settings::{Layers, Value};
use millrace_wire::ErrorCode;
use protocol::messages::RemoveVoterV1;
pub use protocol::messages::{ProgressV1 as NodeProgress, QuorumV1 as QuorumState};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};

use crate::config::BrokerConfig;
use crate::folders::Folders;

const WAITING_REQUESTS: usize = 1024;
const PRODUCER_ID_WITHIN: Duration = Duration::from_secs(5);
const STOP_WITHIN: Duration = Duration::from_secs(10);
const STACK_BYTES: usize = 1 << 20;

/// A broker's way to the active controller. Its futures run on any executor.
#[derive(Clone)]
pub struct Control {
    runtime: Handle,
    forwarder: Arc<Forwarder>,
    room: Arc<Semaphore>,
    producer_ids: Arc<(mpsc::Sender<i64>, Mutex<mpsc::Receiver<i64>>)>,
}

impl Control {
    /// Answers once the command's records are committed. The position is their image's; if nothing
    /// changed, it is that of the image which the command was decided on. Waits for 30 s at most, and
    /// for 5 s while no controller is active.
    ///
    /// After `RequestTimedOut` the command may still take effect.
    pub async fn submit(&self, command: Command) -> Result<(Outcome, u64), ErrorCode> {
        self.request(|it| async move { it.submit(command).await }).await
    }

    pub async fn describe_quorum(&self) -> Result<QuorumState, ErrorCode> {
        self.request(|it| async move { it.describe_quorum().await }).await
    }

    pub async fn remove_voter(
        &self,
        node_id: NodeId,
        raft_id: u64,
    ) -> Result<Result<(), Refusal>, ErrorCode> {
        self.request(|it| async move { it.remove_voter(RemoveVoterV1 { node_id, raft_id }).await }).await
    }

    /// The epoch of this broker's registration.
    pub fn broker_epoch(&self) -> i64 {
        self.hub().heartbeat.borrow().map_or(-1, |it| it.broker_epoch)
    }

    /// Whether this broker is out of touch with the active controller, or has yet to catch up on such a time, and
    /// so may have lost its partitions unawares. A client that is ahead of its logs may then be right, and must be
    /// sent to look for the leader. It takes locks.
    pub fn is_cut_off(&self) -> bool {
        !self.hub().is_assured()
    }

    /// Every shard has applied the image at this position.
    pub fn applied(&self, position: u64) {
        self.hub().heartbeat.send_modify(|it| it.iter_mut().for_each(|it| it.applied_position = position));
        // A broker that hands over waits to hear this.
        if self.hub().image().brokers.values().any(|broker| broker.shutting_down && !broker.fenced) {
            self.hub().hurry.send_replace(());
        }
    }

    /// An id that no producer of this cluster has had.
    pub async fn next_producer_id(&self) -> Result<i64, ErrorCode> {
        let ids = self.producer_ids.clone();
        self.request(|_| async move {
            let next = tokio::time::timeout(PRODUCER_ID_WITHIN, async { ids.1.lock().await.recv().await });
            next.await.ok().flatten().ok_or(ErrorCode::RequestTimedOut)
        })
        .await
    }

    /// Registers this broker, fenced. `publish` gets an image that holds the registration, and from then
    /// on the newest, on the control thread.
    pub async fn register(
        &self,
        config: &BrokerConfig,
        folders: &Folders,
        endpoints: Vec<Endpoint>,
        publish: impl Fn(Arc<Image>) + Send + 'static,
    ) -> Result<(), ControlError> {
        let setting = |name| Layers::of_file(&config.written).broker_value(name);
        let directories = folders.online();
        let registration = Registration {
            cluster_id: folders.cluster_id,
            id: folders.node_id,
            incarnation: self.hub().run,
            endpoints,
            rack: config.rack.clone(),
            directories: directories
                .map(|dir| Directory { id: dir.id, path: dir.path.display().to_string() })
                .collect(),
            clean_epoch: folders.clean_epoch(),
            started_at_ms: millrace_runtime::now_ms() as u64,
            max_feature_level: FEATURE_LEVEL,
            defaults: BrokerDefaults {
                min_insync_replicas: setting("min.insync.replicas").and_then(Value::integer).unwrap_or(1)
                    as u32,
                unclean_leader_election: setting("unclean.leader.election.enable")
                    == Some(Value::Boolean(true)),
            },
        };
        let roll_call = recovery::RollCall::new(folders);
        self.while_starting(|it| async move {
            let why = || "for an active controller to register with".to_owned();
            it.hub.explaining(why, session::register(&it, registration, roll_call)).await
        })
        .await?;
        folders.unmark_clean()?;
        // No client meets a store that was replaced at run time.
        self.run(|it| security::renew_stores(it.hub.clone())).await;
        let mut must_warn = config.groups.offsets_topic_replication_factor == Some(1);
        self.runtime.spawn(session::publish_images(self.hub().clone(), move |image| {
            if image.brokers.len() > 1 && std::mem::take(&mut must_warn) {
                tracing::warn!(
                    "offsets.topic.replication.factor=1 in a cluster: groups stop while their broker is down, and \
                     lose their offsets with its disk. Remove the setting, or reassign __consumer_offsets if it exists"
                );
            }
            publish(image);
        }));
        Ok(())
    }

    /// Asks to be unfenced, and ends once the shards have applied that.
    pub async fn serve(&self) -> Result<(), ControlError> {
        let stock = self.producer_ids.0.clone();
        self.while_starting(|it| async move {
            let why = || "for the active controller to let this broker serve".to_owned();
            it.hub.explaining(why, session::serve(it.clone(), stock)).await;
            Ok(())
        })
        .await
    }

    /// `probe` ends once every shard has shown that it makes progress.
    pub fn watch_shards<F: Future<Output = ()> + Send + 'static>(
        &self,
        probe: impl Fn() -> F + Send + 'static,
    ) {
        self.runtime.spawn(session::watch_shards(self.hub().clone(), Duration::from_secs(1), probe));
    }

    /// Moves this broker's leaderships to others, within a bounded time.
    pub async fn hand_over(&self) {
        self.run(|it| async move { session::hand_over(&it).await }).await;
    }

    fn hub(&self) -> &Arc<Hub> {
        &self.forwarder.hub
    }

    /// Runs `work` on the control thread until it ends or this future is dropped. `None` if that thread stops.
    async fn run<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Forwarder>) -> F,
    ) -> Option<T> {
        let (mut reply, result) = oneshot::channel();
        let work = work(self.forwarder.clone());
        self.runtime.spawn(async move {
            tokio::select! {
                value = work => drop(reply.send(value)),
                () = reply.closed() => {}
            }
        });
        result.await.ok()
    }

    async fn request<T: Send + 'static, F: Future<Output = Result<T, ErrorCode>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Forwarder>) -> F,
    ) -> Result<T, ErrorCode> {
        let _place = self.room.try_acquire().map_err(|_| ErrorCode::RequestTimedOut)?;
        self.run(work).await.unwrap_or(Err(ErrorCode::NotController))
    }

    async fn while_starting<
        T: Send + 'static,
        F: Future<Output = Result<T, ControlError>> + Send + 'static,
    >(
        &self,
        step: impl FnOnce(Arc<Forwarder>) -> F,
    ) -> Result<T, ControlError> {
        let (hub, step) = (self.hub().clone(), Box::pin(step(self.forwarder.clone())));
        let guarded = self.run(|_| async move { arrival::guarded(&hub, step).await });
        guarded.await.expect("the control thread outlives the start")
    }
}

/// Dropping this stops the control plane. An active controller first lets another take over.
pub struct ControlThread {
    control: Control,
    failures: mpsc::Receiver<ControlError>,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl ControlThread {
    fn spawn(hub: Arc<Hub>, failures: mpsc::Receiver<ControlError>) -> Result<(Self, Control), ControlError> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().thread_name("control-work").thread_stack_size(STACK_BYTES).build();
        let runtime = runtime.map_err(ControlError::Thread)?;
        let (stock, ids) = mpsc::channel(session::PRODUCER_IDS_IN_STOCK);
        let control = Control {
            runtime: runtime.handle().clone(),
            forwarder: Arc::new(Forwarder::new(hub.clone())),
            room: Arc::new(Semaphore::new(WAITING_REQUESTS)),
            producer_ids: Arc::new((stock, Mutex::new(ids))),
        };
        let (stop, stopped) = oneshot::channel();
        let work = move || {
            runtime.block_on(async {
                let _ = stopped.await;
                if tokio::time::timeout(STOP_WITHIN, seat::leave(&hub)).await.is_err() {
                    tracing::warn!("the metadata log did not close in time: check its disk");
                }
            });
            // A name lookup can't be cancelled.
            runtime.shutdown_background();
        };
        let builder = thread::Builder::new().name("control".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(work).map_err(ControlError::Thread)?;
        Ok((Self { control: control.clone(), failures, stop: Some((stop, thread)) }, control))
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Ends if this node must not go on.
    pub async fn failure(&mut self) -> ControlError {
        self.failures.recv().await.expect("the hub outlives this")
    }
}

impl Drop for ControlThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            // A panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}
