//! A connection to another broker: a follower's to a leader, or one for transactions.

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use millrace_runtime::{self as runtime, Socket, timeout};
use millrace_security::sasl::{Exchange, Login, Progress};
use millrace_state::metadata::NodeId;
use millrace_wire::fetch::{self, Request, Response};
use millrace_wire::frame::{self, RequestHead};

use crate::shard::Shard;
use crate::stream::Stream;

/// The first with the follower's broker epoch. Every release serves it.
const FETCH_VERSION: i16 = 15;
const CLIENT_NAME: &str = "millrace-follower";
const CLIENT_ID: Bytes = Bytes::from_static(CLIENT_NAME.as_bytes());
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const LENGTH_BYTES: usize = size_of::<i32>();
/// A buffer up to this size is kept while the leader has nothing to send.
const IDLE_BUFFER_BYTES: usize = 64 << 10;

pub struct Peer {
    socket: Stream,
    /// How long the leader may send or take nothing in the middle of a frame.
    patience: Duration,
    /// Batches are written from it, and it is used again once they are.
    buffer: BytesMut,
    fetch_id: i32,
    is_nudged: bool,
    /// When the next request must be preceded by a login, if ever.
    login_due: Option<(Login, Instant)>,
}

fn timed_out() -> io::Error {
    io::ErrorKind::TimedOut.into()
}

impl Peer {
    pub async fn connect(shard: &Shard, broker: NodeId, patience: Duration) -> io::Result<Self> {
        let listener = &shard.node.config.replication.inter_broker_listener;
        let endpoint =
            shard.image().brokers.get(&broker).and_then(|broker| broker.endpoint(listener)).cloned();
        let endpoint = endpoint.ok_or_else(|| io::Error::other(format!("it has no listener {listener}")))?;
        let (host, port) = (endpoint.host.clone(), endpoint.port);
        let addresses = match host.parse::<IpAddr>() {
            Ok(ip) => vec![SocketAddr::new(ip, port)],
            Err(_) => runtime::off_shard(move || (host, port).to_socket_addrs()).await?.collect(),
        };
        let mut failure = io::Error::other("its name has no address");
        for address in addresses {
            match timeout(CONNECT_TIMEOUT, Socket::connect(address)).await.unwrap_or_else(|| Err(timed_out()))
            {
                Ok(socket) => {
                    let tls = shard.node.tls.client(listener);
                    let mut peer = Self {
                        socket: Stream::open(socket, tls, &endpoint.host, HANDSHAKE_TIMEOUT).await?,
                        patience,
                        buffer: BytesMut::new(),
                        fetch_id: 0,
                        is_nudged: false,
                        login_due: shard
                            .node
                            .config
                            .channels
                            .brokers
                            .login
                            .clone()
                            .map(|it| (it, Instant::now())),
                    };
                    return peer.log_in_if_due().await.map(|()| peer);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// No request may be in flight.
    async fn log_in_if_due(&mut self) -> io::Result<()> {
        match self.login_due.take_if(|(_, due)| *due <= Instant::now()) {
            Some((login, _)) => Box::pin(self.log_in(login)).await,
            None => Ok(()),
        }
    }

    async fn log_in(&mut self, login: Login) -> io::Result<()> {
        let began = Instant::now();
        let (mut exchange, mut request) = Exchange::start(&login, CLIENT_NAME);
        loop {
            self.send(&request).await?;
            let reply = self.frame(IDLE_BUFFER_BYTES).await?;
            // SCRAM takes milliseconds.
            let progress;
            (progress, exchange) = runtime::off_shard(move || (exchange.step(reply), exchange)).await;
            match progress.map_err(io::Error::other)? {
                Progress::Send(next) => request = next,
                Progress::Done { lifetime } => {
                    self.login_due =
                        lifetime.and_then(|it| began.checked_add(it / 2)).map(|due| (login, due));
                    return Ok(());
                }
            }
        }
    }

    pub async fn ask(&mut self, request: &Request) -> io::Result<()> {
        self.log_in_if_due().await?;
        self.fetch_id = self.fetch_id.checked_add(1).unwrap_or(0);
        let (correlation_id, client_id) = (self.fetch_id, Some(CLIENT_ID));
        let head = RequestHead { api: ApiKey::Fetch, version: FETCH_VERSION, correlation_id, client_id };
        self.is_nudged = false;
        self.send(&fetch::encode_request(&head, request)).await
    }

    /// A leader ends a follower's waiting fetch when any request comes behind it. This is the cheapest.
    pub async fn nudge(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.is_nudged, true) {
            return Ok(());
        }
        let request = frame::encode_request(-1, Some(CLIENT_ID), 0, &ApiVersionsRequest::default());
        self.send(&request.map_err(io::Error::other)?).await
    }

    async fn send(&self, frame: &[u8]) -> io::Result<()> {
        timeout(self.patience, self.socket.send(&mut [IoSlice::new(frame)], false))
            .await
            .ok_or_else(timed_out)?
    }

    /// Ends once the answer has begun to arrive. It may be dropped at any time.
    pub async fn answering(&mut self) -> io::Result<()> {
        while self.buffer.is_empty() {
            self.socket.readable().await;
            self.buffer.reserve(IDLE_BUFFER_BYTES / 4);
            self.receive()?;
        }
        Ok(())
    }

    pub async fn answer(&mut self, max_bytes: usize) -> io::Result<Response> {
        let mut body = self.frame(max_bytes).await?;
        if self.is_nudged {
            self.frame(IDLE_BUFFER_BYTES).await?;
        }
        let answered = frame::split_response_head(&mut body, ApiKey::Fetch, FETCH_VERSION);
        if answered.map_err(io::Error::other)? != self.fetch_id {
            return Err(io::Error::other("it answered another request"));
        }
        fetch::decode_response(body, FETCH_VERSION).map_err(io::Error::other)
    }

    /// Sends a whole frame, and gives the answer's frame without its length.
    pub async fn exchange(&mut self, request: &[u8], max_bytes: usize) -> io::Result<Bytes> {
        self.log_in_if_due().await?;
        self.send(request).await?;
        self.frame(max_bytes).await
    }

    /// Gives back the memory of a large answer, once none follows it.
    pub fn rest(&mut self) {
        if self.buffer.is_empty() && self.buffer.try_reclaim(IDLE_BUFFER_BYTES) {
            self.buffer = BytesMut::new();
        }
    }

    async fn frame(&mut self, max_bytes: usize) -> io::Result<Bytes> {
        self.fill(LENGTH_BYTES).await?;
        let size = self.buffer.get_u32() as usize;
        if size > max_bytes {
            return Err(io::Error::other(format!(
                "its answer has {size} bytes, over the limit of {max_bytes}"
            )));
        }
        self.fill(size).await?;
        Ok(self.buffer.split_to(size).freeze())
    }

    async fn fill(&mut self, wanted: usize) -> io::Result<()> {
        self.buffer.reserve(wanted.saturating_sub(self.buffer.len()));
        while self.buffer.len() < wanted {
            timeout(self.patience, self.socket.readable()).await.ok_or_else(timed_out)?;
            self.receive()?;
            runtime::pause().await;
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<()> {
        match self.socket.try_receive(&mut self.buffer, usize::MAX)? {
            Some(0) => Err(io::ErrorKind::ConnectionReset.into()),
            _ => Ok(()),
        }
    }
}
