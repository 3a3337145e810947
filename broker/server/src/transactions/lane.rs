//! A shard's connections to another broker, for one kind of request.
//!
//! A broker answers a connection's requests one at a time, and these wait for replicas. So a connection carries
//! one request, and others are opened as they are needed. Once all are busy, errands gather and share a request.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use kafka_protocol::messages::ApiKey;
use millrace_runtime::{self as runtime, Signal, timeout};
use millrace_state::metadata::NodeId;
use millrace_state::transaction::NamedPartition;
use millrace_wire::frame::{RequestHead, split_response_head};
use millrace_wire::{ErrorCode, WireError};

use super::Results;
use crate::replication::Peer;
use crate::shard::Shard;

const MAX_CONNECTIONS: usize = 8;
const MAX_QUEUED: usize = 10_000;
/// One errand may exceed it alone.
const REQUEST_BYTES: usize = 48 << 10;
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// Above a coordinator's wait for its replicas.
const PATIENCE: Duration = Duration::from_secs(15);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const CLIENT_ID: Bytes = Bytes::from_static(b"millrace-transactions");

/// What one transaction wants of a broker, for some partitions.
pub trait Errand: Sized + 'static {
    const API: ApiKey;
    const VERSION: i16;

    /// Those of a topic are next to each other.
    fn partitions(&self) -> &[NamedPartition];
    /// What it takes in a request besides its partitions.
    fn head_bytes(&self) -> usize;
    fn encode(head: RequestHead, errands: &[Self]) -> Result<Bytes, WireError>;
    /// The error code of each partition of each errand, in their order.
    fn decode(body: Bytes) -> Result<Vec<i16>, WireError>;
}

/// Each run of partitions of one topic, as its name and their indexes.
pub fn by_topic(partitions: &[NamedPartition]) -> impl Iterator<Item = (&str, Vec<i32>)> {
    let runs = partitions.chunk_by(|a, b| a.0 == b.0);
    runs.map(|run| (&*run[0].0, run.iter().map(|&(_, index)| index).collect()))
}

fn size_bytes(errand: &impl Errand) -> usize {
    let runs = errand.partitions().chunk_by(|a, b| a.0 == b.0);
    errand.head_bytes() + runs.map(|run| run[0].0.len() + size_of::<i32>() * (1 + run.len())).sum::<usize>()
}

pub struct Lanes<E> {
    lanes: RefCell<BTreeMap<NodeId, Rc<Lane<E>>>>,
}

impl<E> Default for Lanes<E> {
    fn default() -> Self {
        Self { lanes: RefCell::default() }
    }
}

impl<E: Errand> Lanes<E> {
    /// `NetworkException` stands for any failure to get an answer. An errand whose future is dropped is not
    /// sent, unless it has been already.
    pub async fn send(&self, shard: &Rc<Shard>, broker: NodeId, errand: E) -> Results {
        let count = errand.partitions().len();
        let lane = self.lanes.borrow_mut().entry(broker).or_insert_with(|| Lane::new(broker)).clone();
        let (answer, answered) = oneshot::channel();
        if lane.queue.borrow().len() < MAX_QUEUED {
            lane.queue.borrow_mut().push_back((errand, answer));
            lane.find_worker(shard);
        } else {
            drop(answer);
        }
        answered.await.unwrap_or_else(|_| vec![Err(ErrorCode::NetworkException); count])
    }
}

struct Lane<E> {
    broker: NodeId,
    queue: RefCell<VecDeque<(E, oneshot::Sender<Results>)>>,
    /// Each has one connection.
    workers: Cell<usize>,
    busy: Cell<usize>,
    queued: Signal,
}

impl<E: Errand> Lane<E> {
    fn new(broker: NodeId) -> Rc<Self> {
        let (workers, busy) = Default::default();
        Rc::new(Self { broker, queue: RefCell::default(), workers, busy, queued: Signal::default() })
    }

    fn has_errands(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    fn find_worker(self: &Rc<Self>, shard: &Rc<Shard>) {
        if self.busy.get() < self.workers.get() {
            self.queued.raise();
        } else if self.workers.get() < MAX_CONNECTIONS {
            self.workers.update(|count| count + 1);
            runtime::spawn(self.clone().work(shard.clone()));
        }
    }

    async fn work(self: Rc<Self>, shard: Rc<Shard>) {
        let mut connection = None;
        while self.await_errands(&mut connection).await {
            let (errands, answers) = self.take_batch();
            if errands.is_empty() {
                continue;
            }
            self.busy.update(|count| count + 1);
            if self.has_errands() {
                self.find_worker(&shard);
            }
            match self.exchange(&shard, &mut connection, &errands).await {
                Ok(codes) => {
                    let mut results =
                        codes.into_iter().map(|code| ErrorCode::try_from_code(code).map_or(Ok(()), Err));
                    for (errand, answer) in errands.iter().zip(answers) {
                        // Whoever has stopped waiting has tried elsewhere.
                        let _ = answer.send(results.by_ref().take(errand.partitions().len()).collect());
                    }
                }
                Err(error) => {
                    connection = None;
                    let (api, broker) = (E::API, self.broker);
                    shard.complaints.warn(format_args!("broker {broker} did not answer {api:?}: {error}"));
                }
            }
            self.busy.update(|count| count - 1);
        }
        self.workers.update(|count| count - 1);
    }

    /// False once there have been none for long. It drops a connection that the other side closes meanwhile.
    async fn await_errands(&self, connection: &mut Option<Peer>) -> bool {
        let watching = async {
            if let Some(peer) = connection.as_mut() {
                peer.rest();
                let _ = peer.answering().await;
                *connection = None;
            }
            std::future::pending().await
        };
        timeout(IDLE_TIMEOUT, self.queued.until(|| self.has_errands()).or(watching)).await.is_some()
    }

    fn take_batch(&self) -> (Vec<E>, Vec<oneshot::Sender<Results>>) {
        let (mut queue, mut batch, mut bytes) = (self.queue.borrow_mut(), Vec::new(), 0);
        while let Some((errand, answer)) =
            queue.pop_front_if(|(errand, _)| bytes == 0 || bytes + size_bytes(errand) <= REQUEST_BYTES)
        {
            if !answer.is_canceled() {
                bytes += size_bytes(&errand);
                batch.push((errand, answer));
            }
        }
        batch.into_iter().unzip()
    }

    async fn exchange(
        &self,
        shard: &Shard,
        connection: &mut Option<Peer>,
        errands: &[E],
    ) -> io::Result<Vec<i16>> {
        let peer = match connection {
            Some(peer) => peer,
            None => connection.insert(Peer::connect(shard, self.broker, PATIENCE).await?),
        };
        // A connection is dropped with a request that has had no answer, so answers can't be mixed up.
        let head =
            RequestHead { api: E::API, version: E::VERSION, correlation_id: 0, client_id: Some(CLIENT_ID) };
        let request = E::encode(head, errands).map_err(io::Error::other)?;
        let mut response = peer.exchange(&request, MAX_RESPONSE_BYTES).await?;
        split_response_head(&mut response, E::API, E::VERSION).map_err(io::Error::other)?;
        let codes = E::decode(response).map_err(io::Error::other)?;
        if codes.len() != errands.iter().map(|errand| errand.partitions().len()).sum::<usize>() {
            return Err(io::Error::other("its answer is about other partitions"));
        }
        Ok(codes)
    }
}
