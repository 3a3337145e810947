//! One client connection.
//!
//! Consecutive Produce requests overlap. Any other request waits until the replies before it have left,
//! and the next frame is read only after its own reply has.

mod frames;
mod login;
mod memory;
mod replies;
mod unsent;

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use millrace_runtime::{self as runtime, timeout};
use millrace_wire::WireError;
use millrace_wire::frame::{HeadError, RequestHead, split_head};
use millrace_wire::throttle::with_throttle;

use frames::{Frame, Frames};
use login::Lease;
pub use memory::RequestMemory;
use replies::Replies;

use crate::caller::Caller;
use crate::handlers::{self, Call, api_versions, fetch, produce};
use crate::metrics::{self, Event, Kind};
use crate::quotas::{Meters, Throttle, timed};
use crate::shard::Shard;
use crate::stream::Stream;

/// How long a large request keeps its memory while the client leaves earlier replies unread.
const PATIENCE_HOLDING_MEMORY: Duration = Duration::from_secs(5);

/// A client may still name partitions that have been deleted.
const SPARE_ENTRIES: usize = 10_000;

/// Why a connection ends.
#[derive(Debug)]
pub enum Closing {
    /// The client left, or stayed idle.
    Quietly,
    Because(String),
}

impl Closing {
    fn not_reading() -> Self {
        Self::Because("it does not read its replies".into())
    }
}

impl From<io::Error> for Closing {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, TimedOut};
        match error.kind() {
            BrokenPipe | ConnectionReset | NotConnected | TimedOut => Self::Quietly,
            _ => Self::Because(error.to_string()),
        }
    }
}

impl From<WireError> for Closing {
    fn from(error: WireError) -> Self {
        Self::Because(format!("a request is malformed: {error}"))
    }
}

/// A setting as a duration that is safe to add to the time.
fn duration(ms: u64) -> Duration {
    Duration::from_millis(ms.min(u64::from(u32::MAX) * 1000))
}

pub async fn serve(shard: Rc<Shard>, stream: TcpStream, peer: SocketAddr, listener: Arc<str>) {
    let closing = match Connection::open(&shard, stream, peer, listener).await {
        Ok(connection) => connection.run().await,
        Err(closing) => closing,
    };
    if let Closing::Because(reason) = closing {
        metrics::count(Event::DroppedConnection);
        shard.complaints.warn(format_args!("closed the connection from {peer}: {reason}"));
    }
}

struct Connection<'a> {
    shard: &'a Rc<Shard>,
    socket: Stream,
    caller: Caller,
    /// How long a reply may take to leave.
    patience: Duration,
    replies: Rc<Replies>,
    lease: Option<Lease<'a>>,
    throttle: Throttle,
    carries_data: Cell<bool>,
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if self.carries_data.get() {
            self.data_connections().fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl<'a> Connection<'a> {
    /// Ends once the client has proved who it is, in the ways that the listener asks for.
    async fn open(
        shard: &'a Rc<Shard>,
        stream: TcpStream,
        peer: SocketAddr,
        listener: Arc<str>,
    ) -> Result<Self, Closing> {
        let socket = Stream::accept(stream, &shard.node, &listener).await?;
        let (principal, lease) = match shard.node.config.sasl.listener(&listener) {
            None => (socket.peer_principal(), None),
            Some(sasl) => {
                let session = Box::pin(login::first(shard, &socket, sasl)).await?;
                (session.principal.clone(), Lease::of(sasl, session))
            }
        };
        let patience = duration(shard.node.config.connections_max_idle_ms);
        let caller = Caller { principal, peer, listener };
        Ok(Self {
            shard,
            socket,
            caller,
            patience,
            replies: Rc::default(),
            lease,
            throttle: Throttle::default(),
            carries_data: Cell::new(false),
        })
    }

    fn data_connections(&self) -> &AtomicUsize {
        &self.shard.node.doors[self.shard.id.0].data_connections
    }

    async fn run(&self) -> Closing {
        let reading = async {
            let mut frames = Frames::new(&self.socket, &self.shard.memory, &self.shard.node.config);
            let mut sessions = fetch::Sessions::default();
            let closing = loop {
                self.replies.has_room().await;
                if let Err(closing) = self.handle_next(&mut frames, &mut sessions).await {
                    break closing;
                }
                runtime::pause().await;
            };
            drop(frames);
            self.replies.all_sent().await;
            closing
        };
        let sending = self.replies.send_all(&self.socket, &self.shard.memory.unsent, self.patience);
        futures_lite::future::or(sending, reading).await
    }

    async fn handle_next(
        &self,
        frames: &mut Frames<'_>,
        sessions: &mut fetch::Sessions,
    ) -> Result<(), Closing> {
        let mut frame = frames.next().await?;
        let head = match split_head(&mut frame.bytes) {
            Ok(head) => head,
            Err(HeadError::UnservedVersion { api: ApiKey::ApiVersions, correlation_id, .. }) => {
                drop(frame);
                self.replies.all_sent().await;
                return self.send(api_versions::refuse_version(correlation_id)?).await;
            }
            Err(error) => return Err(Closing::Because(error.to_string())),
        };
        if let Some(lease) = self.lease.as_ref().filter(|lease| lease.intercepts(head.api)) {
            return Box::pin(lease.renew(self, (head, frame), frames)).await;
        }
        if matches!(head.api, ApiKey::Produce | ApiKey::Fetch) && !self.carries_data.replace(true) {
            self.data_connections().fetch_add(1, Ordering::Relaxed);
        }
        let meters = self.throttle.meters(self.shard, &self.caller, &head);
        let meters = meters.as_deref();
        match head.api {
            ApiKey::Produce => self.produce(head, frame, meters).await?,
            ApiKey::Fetch => self.fetch(head, frame, sessions, meters).await?,
            _ => Box::pin(self.other(head, frame, meters)).await?,
        }
        match meters.filter(|meters| meters.is_muted()) {
            Some(meters) => Box::pin(meters.sit_out(self.shard, &self.socket, self.patience)).await,
            None => Ok(()),
        }
    }

    async fn fetch(
        &self,
        head: RequestHead,
        frame: Frame,
        sessions: &mut fetch::Sessions,
        meters: Option<&Meters>,
    ) -> Result<(), Closing> {
        let mut request = millrace_wire::fetch::decode_request(&frame.bytes, head.version)?;
        self.check_entries(request.topics.iter().map(|topic| topic.partitions.len()))?;
        let RequestHead { version, correlation_id, .. } = head;
        let is_followed = frame.is_followed;
        drop((head, frame));
        self.replies.all_sent().await;
        let (shard, caller) = (self.shard, &self.caller);
        let meters = meters.filter(|_| !fetch::is_from_follower(shard, caller, &request));
        let mut response = match meters.and_then(Meters::fetch_allowance) {
            Some(0) => fetch::withhold(shard, sessions, &request, version),
            allowance => {
                request.max_bytes = request.max_bytes.min(allowance.unwrap_or(i32::MAX));
                let handling =
                    fetch::handle(shard, caller, sessions, request, version, Some(&self.socket), is_followed);
                timed(meters, handling).await
            }
        };
        let bytes = response.framing_bytes();
        response.throttle_ms =
            meters.map_or(0, |it| it.settle(ApiKey::Fetch, bytes + response.records_bytes()));
        let sending = response.send(correlation_id, version, &self.socket);
        shard.memory.unsent.deliver(bytes, self.patience, sending).await
    }

    /// An entry takes tens of times its size on the wire to answer, so made-up ones must not fill the memory.
    fn check_entries(&self, partitions_by_topic: impl Iterator<Item = usize>) -> Result<(), Closing> {
        let entries: usize = partitions_by_topic.map(|partitions| 1 + partitions).sum();
        if entries <= SPARE_ENTRIES || entries <= SPARE_ENTRIES + 2 * self.shard.image().partition_count {
            return Ok(());
        }
        Err(Closing::Because(format!(
            "a request names {entries} topics and partitions, far more than there are"
        )))
    }

    async fn produce(&self, head: RequestHead, frame: Frame, meters: Option<&Meters>) -> Result<(), Closing> {
        let RequestHead { version, correlation_id, .. } = head;
        drop(head);
        let (began, bytes) = (runtime::polled_at(), frame.bytes.len());
        let request = millrace_wire::produce::decode_request(frame.bytes, version)?;
        self.check_entries(request.topics.iter().map(|topic| topic.partitions.len()))?;
        let appending = timed(meters, produce::begin(self.shard, &self.caller, request, version)).await;
        let throttle_ms = meters.map_or(0, |it| it.settle(ApiKey::Produce, bytes));
        let place = self.replies.take_place(appending.partition_count());
        // A task of its own gives the memory back even while the client leaves earlier replies unread.
        runtime::spawn(async move {
            let reply = appending.finish(frame.permit, correlation_id, version).await;
            place.fill(reply.map(|reply| with_throttle(reply, ApiKey::Produce, version, throttle_ms)));
            metrics::note_request(Kind::Api(ApiKey::Produce), runtime::polled_at() - began);
        });
        Ok(())
    }

    async fn other(&self, head: RequestHead, frame: Frame, meters: Option<&Meters>) -> Result<(), Closing> {
        let RequestHead { api, version, correlation_id, .. } = head;
        let client_id =
            head.client_id.map_or_else(String::new, |id| String::from_utf8_lossy(&id).into_owned());
        let Frame { bytes, permit, .. } = frame;
        // A request that may park for long holds neither a shared buffer nor a part of the budget.
        let (body, permit) = if bytes.len() <= memory::SMALL_FRAME_BYTES {
            drop(permit);
            (Bytes::copy_from_slice(&{ bytes }), None)
        } else {
            (bytes.freeze(), Some(permit).filter(|_| !matches!(api, ApiKey::JoinGroup | ApiKey::SyncGroup)))
        };
        let earlier_sent = self.replies.all_sent();
        let patience = if permit.is_some() { PATIENCE_HOLDING_MEMORY } else { self.patience };
        timeout(patience, earlier_sent).await.ok_or_else(Closing::not_reading)?;
        let call = Call { shard: self.shard.clone(), version, client_id, caller: self.caller.clone() };
        let permit = match permit {
            Some(permit) => Some((permit, self.shard.memory.room_to_decode(body.len()).await)),
            None => None,
        };
        let began = std::time::Instant::now();
        let reply = timed(meters, handlers::dispatch(&call, api, correlation_id, body)).await?;
        metrics::note_request(Kind::Api(api), began.elapsed());
        drop(permit);
        self.send(with_throttle(reply, api, version, meters.map_or(0, |it| it.settle(api, 0)))).await
    }

    async fn send(&self, reply: Bytes) -> Result<(), Closing> {
        let parts = &mut [IoSlice::new(&reply)];
        self.shard.memory.unsent.deliver(reply.len(), self.patience, self.socket.send(parts, false)).await
    }
}
