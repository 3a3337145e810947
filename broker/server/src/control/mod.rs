//! The control plane: the metadata quorum, and the controller that writes to it.
//!
//! The control thread runs openraft and the controller on a single-threaded tokio runtime. It never
//! waits for the disk: a second thread does its writes and syncs, in order. Shards send commands
//! through [`Control`], and get images through the `publish` function given to [`start`].
//!
//! A lone node is a quorum of one. It needs no timers, so both threads sleep until a command arrives.

mod error;
mod format;
mod io_thread;
mod journal;
mod log_store;
mod machine;
mod quorum;
mod recovery;
mod service;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, mpsc as std_mpsc};
use std::thread::{self, JoinHandle};

pub use error::ControlError;
use io_thread::IoThread;
use millrace_state::controller::{Command, Outcome, Registration};
use millrace_state::metadata::{BrokerDefaults, Directory, Endpoint, FEATURE_LEVEL, Image, NodeId};
use millrace_wire::{ErrorCode, Id128};
use service::{Queued, Service};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::config::BrokerConfig;
use crate::folders::Folders;

const QUEUED_COMMANDS: usize = 1024;
const STACK_BYTES: usize = 1 << 20;

/// Sends commands to the controller. Its futures run on any executor.
#[derive(Clone)]
pub struct Control {
    commands: mpsc::Sender<Queued>,
    broker: NodeId,
    incarnation: Id128,
    broker_epoch: Arc<AtomicI64>,
    applied: Arc<AtomicU64>,
    /// What is left of this broker's block. Held while the next block is fetched.
    producer_ids: Arc<Mutex<Range<i64>>>,
}

impl Control {
    /// Answers once the command's records are durable and their image is published. The position is that
    /// image's; if nothing changed, it is that of the image which the command was decided on.
    ///
    /// After `RequestTimedOut` the command may still take effect.
    pub async fn submit(&self, command: Command) -> Result<(Outcome, u64), ErrorCode> {
        let (reply, answer) = oneshot::channel();
        self.commands.try_send(Queued { command, reply }).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => ErrorCode::RequestTimedOut,
            mpsc::error::TrySendError::Closed(_) => ErrorCode::NotController,
        })?;
        answer.await.unwrap_or(Err(ErrorCode::NotController))
    }

    /// The epoch of this broker's registration.
    pub fn broker_epoch(&self) -> i64 {
        self.broker_epoch.load(Ordering::Relaxed)
    }

    /// Every shard has applied the image at this position.
    pub fn applied(&self, position: u64) {
        self.applied.store(position, Ordering::Relaxed);
    }

    /// An id that no producer of this cluster has had.
    pub async fn next_producer_id(&self) -> Result<i64, ErrorCode> {
        let mut block = self.producer_ids.lock().await;
        loop {
            if let Some(id) = block.next() {
                return Ok(id);
            }
            let command = Command::AllocateProducerIds { broker: self.broker, incarnation: self.incarnation };
            *block = self.submit(command).await?.0.into_producer_ids().map_err(|refusal| refusal.code)?;
        }
    }
}

/// Dropping this stops the threads too.
pub struct ControlThread {
    stop: Option<oneshot::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

impl ControlThread {
    /// Waits for a write in progress. Commands that are still queued get `NotController`.
    pub fn stop(self) {}
}

impl Drop for ControlThread {
    fn drop(&mut self) {
        self.stop.take();
        for thread in self.threads.drain(..) {
            // A panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}

/// Recovers the metadata and registers this broker. `publish` gets the image in which it leads its
/// partitions before this returns, and then every later one, in order, on the control thread.
pub fn start(
    config: &BrokerConfig,
    folders: &Folders,
    endpoints: Vec<Endpoint>,
    publish: impl Fn(Arc<Image>) + Send + Sync + 'static,
) -> Result<(Control, ControlThread), ControlError> {
    launch(folders, config.rack.clone(), endpoints, Box::new(publish))
}

fn launch(
    folders: &Folders,
    rack: Option<String>,
    endpoints: Vec<Endpoint>,
    publish: machine::Publish,
) -> Result<(Control, ControlThread), ControlError> {
    let recovered = recovery::recover(folders)?;
    let (broker, incarnation) = (folders.node_id, Id128::random());
    let directories = folders.log_dirs.iter();
    let directories = directories.map(|dir| Directory { id: dir.id, path: dir.path.display().to_string() });
    let registration = Registration {
        cluster_id: folders.cluster_id,
        id: broker,
        incarnation,
        endpoints,
        rack,
        directories: directories.collect(),
        clean_epoch: None,
        started_at_ms: 0,
        max_feature_level: FEATURE_LEVEL,
        defaults: BrokerDefaults::default(),
    };
    let roll_call = recovery::RollCall::new(folders);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.map_err(ControlError::Thread)?;
    let (io, io_thread) = IoThread::spawn(recovered.journal).map_err(ControlError::Thread)?;
    let (commands, queue) = mpsc::channel(QUEUED_COMMANDS);
    let (stop, stopped) = oneshot::channel();
    let (report, started) = std_mpsc::sync_channel(1);
    let broker_epoch = Arc::new(AtomicI64::new(-1));
    let epoch = broker_epoch.clone();
    let publish = Box::new(move |image: Arc<Image>| {
        epoch.store(image.brokers.get(&broker).map_or(-1, |it| it.epoch), Ordering::Relaxed);
        publish(image);
    });
    let work = async move {
        let service = match Service::start(io, recovered.log, recovered.snapshot).await {
            Ok(service) => service,
            Err(error) => return drop(report.send(Err(error))),
        };
        let registered = service.register(registration, roll_call, publish).await;
        let is_registered = registered.is_ok();
        if report.send(registered).is_ok() && is_registered {
            tokio::select! {
                () = service.serve(queue) => {}
                _ = stopped => {}
            }
        }
        service.shut_down().await;
    };
    let builder = thread::Builder::new().name("control".into()).stack_size(STACK_BYTES);
    let control_thread =
        builder.spawn(move || runtime.block_on(Box::pin(work))).map_err(ControlError::Thread)?;
    let threads = ControlThread { stop: Some(stop), threads: vec![control_thread, io_thread] };

    let producer_ids = started.recv().expect("the control thread reports before it ends")?;
    Ok((
        Control {
            commands,
            broker,
            incarnation,
            broker_epoch,
            applied: Arc::default(),
            producer_ids: Arc::new(Mutex::new(producer_ids)),
        },
        threads,
    ))
}
