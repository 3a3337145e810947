//! The HTTP API's connections to other brokers. Each carries one request at a time.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use millrace_runtime::{self as runtime, timeout};
use millrace_state::metadata::NodeId;

use crate::replication::Peer;
use crate::shard::Shard;

const MAX_ANSWER_BYTES: usize = 128 << 20;
const MAX_IDLE_PEERS: usize = 32;
/// Longer than the console's pauses, and far shorter than the idle time after which a broker hangs up.
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// A connection is kept for its next request, whose patience may be any up to this.
const LONGEST_PATIENCE: Duration = Duration::from_secs(30);

struct Idle {
    /// With its epoch: a broker that has restarted has closed the connection.
    broker: (NodeId, i64),
    since: Instant,
    peer: Peer,
}

#[derive(Default)]
pub struct Peers {
    /// Oldest first.
    idle: RefCell<Vec<Idle>>,
    is_swept: Cell<bool>,
}

/// A request is never sent twice, since a Produce may have been appended.
pub async fn ask(shard: Rc<Shard>, id: NodeId, frame: Bytes, patience: Duration) -> Result<Bytes, String> {
    let epoch = shard.image().brokers.get(&id).filter(|it| !it.fenced).ok_or("it is down")?.epoch;
    let broker = (id, epoch);
    let exchange = async {
        let mut peer = match shard.console_peers.take(broker) {
            Some(peer) => peer,
            None => Peer::connect(&shard, id, LONGEST_PATIENCE).await?,
        };
        let answer = peer.exchange(&frame, MAX_ANSWER_BYTES).await?;
        // The answer's own copy lets the peer give a large buffer back.
        let answer = Bytes::copy_from_slice(&{ answer });
        peer.rest();
        keep(&shard, Idle { broker, since: Instant::now(), peer });
        Ok(answer)
    };
    let answer = timeout(patience, exchange).await.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()));
    answer.map_err(|error: io::Error| error.to_string())
}

impl Peers {
    fn take(&self, broker: (NodeId, i64)) -> Option<Peer> {
        let mut idle = self.idle.borrow_mut();
        let newest = idle.iter().rposition(|it| it.broker == broker && it.since.elapsed() < IDLE_LIFE)?;
        Some(idle.remove(newest).peer)
    }
}

fn keep(shard: &Rc<Shard>, peer: Idle) {
    let mut idle = shard.console_peers.idle.borrow_mut();
    if idle.len() == MAX_IDLE_PEERS {
        idle.remove(0);
    }
    idle.push(peer);
    if !shard.console_peers.is_swept.replace(true) {
        runtime::spawn(sweep(shard.clone()));
    }
}

async fn sweep(shard: Rc<Shard>) {
    let peers = &shard.console_peers;
    while !peers.idle.borrow().is_empty() {
        runtime::sleep(IDLE_LIFE).await;
        peers.idle.borrow_mut().retain(|it| it.since.elapsed() < IDLE_LIFE);
    }
    peers.is_swept.set(false);
}
