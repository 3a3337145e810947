//! The pipelined connection to one broker, which is opened on demand and again after a failure.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Request, StrBytes};
use millrace_wire::frame::RequestHead;
use mio::{Registry, Token};

use super::NetworkConfig;
use super::socket::Socket;
use crate::ClientError;
use crate::protocol::{self, API_VERSIONS_VERSION, Versions};

/// How one request ended.
pub struct Reply<T> {
    pub tag: T,
    pub version: i16,
    /// The response without its length prefix. Empty for a request that gets none, once it is written.
    pub frame: Result<Bytes, ClientError>,
}

pub struct Pending<T> {
    pub tag: T,
    pub version: i16,
    pub deadline: Instant,
    pub expects_response: bool,
}

struct InFlight<T> {
    request: Pending<T>,
    correlation_id: i32,
    sent_at: Instant,
    /// Where the request ends in the stream.
    end_bytes: u64,
}

pub struct Link<T> {
    pub address: String,
    client_id: StrBytes,
    pub socket: Option<Socket>,
    /// `None` until the broker has answered ApiVersions on this socket.
    versions: Option<Versions>,
    in_flight: VecDeque<InFlight<T>>,
    correlation_id: i32,
    /// The name's other addresses, to try before giving up on it.
    untried: Vec<SocketAddr>,
    opened_at: Instant,
    heard_at: Instant,
    pub reconnect_at: Instant,
    failures: u32,
}

impl<T> Link<T> {
    pub fn new(address: String, config: &NetworkConfig) -> Self {
        let now = Instant::now();
        Self {
            address,
            client_id: protocol::text(&config.client_id),
            socket: None,
            versions: None,
            in_flight: VecDeque::new(),
            correlation_id: 0,
            untried: Vec::new(),
            opened_at: now,
            heard_at: now,
            reconnect_at: now,
            failures: 0,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.versions.is_some()
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn has_untried_addresses(&self) -> bool {
        !self.untried.is_empty()
    }

    pub fn version_for<R: Request>(&self, ours: RangeInclusive<i16>) -> Result<i16, ClientError> {
        self.versions.as_ref().expect("only ready links are used").pick::<R>(ours, &self.address)
    }

    pub fn open(
        &mut self,
        registry: &Registry,
        token: Token,
        config: &NetworkConfig,
    ) -> Result<(), ClientError> {
        if self.untried.is_empty() {
            self.untried = protocol::resolve(&self.address)?;
        }
        let mut socket = Socket::connect(self.untried.remove(0), registry, token, config)
            .map_err(|cause| ClientError::connect(&self.address, cause))?;
        let hello = protocol::encode_request(&Versions::request(), API_VERSIONS_VERSION, 0, &self.client_id)?;
        socket.queue(hello);
        self.socket = Some(socket);
        self.opened_at = Instant::now();
        Ok(())
    }

    /// The header that the next request must carry.
    pub fn next_head(&self, api: ApiKey, version: i16) -> RequestHead {
        let client_id = Some(self.client_id.clone().into_bytes());
        RequestHead { api, version, correlation_id: self.next_correlation_id(), client_id }
    }

    fn next_correlation_id(&self) -> i32 {
        self.correlation_id.wrapping_add(1)
    }

    /// Queues one frame, given in pieces.
    pub fn send_pieces(
        &mut self,
        pieces: impl IntoIterator<Item = Bytes>,
        request: Pending<T>,
        now: Instant,
    ) {
        self.correlation_id = self.next_correlation_id();
        let socket = self.socket.as_mut().expect("only ready links are used");
        pieces.into_iter().for_each(|piece| socket.queue(piece));
        let (correlation_id, end_bytes) = (self.correlation_id, socket.queued_bytes);
        self.in_flight.push_back(InFlight { request, correlation_id, sent_at: now, end_bytes });
    }

    pub fn send<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        tag: T,
        timeout: Duration,
    ) -> Result<(), ClientError> {
        let frame = protocol::encode_request(request, version, self.next_correlation_id(), &self.client_id)?;
        let now = Instant::now();
        let pending = Pending { tag, version, deadline: now + timeout, expects_response: true };
        self.send_pieces([frame], pending, now);
        Ok(())
    }

    pub fn deadline(&self, config: &NetworkConfig) -> Option<Instant> {
        match self.socket {
            Some(_) if !self.is_ready() => Some(self.opened_at + config.connect_timeout),
            _ => self.in_flight.front().map(|oldest| oldest.request.deadline),
        }
    }

    pub fn write(&mut self, mut on_reply: impl FnMut(Reply<T>)) -> Result<(), ClientError> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        let outcome = socket.flush();
        let written_bytes = socket.written_bytes;
        while let Some(InFlight { request, .. }) = self
            .in_flight
            .pop_front_if(|oldest| !oldest.request.expects_response && oldest.end_bytes <= written_bytes)
        {
            on_reply(Reply { tag: request.tag, version: request.version, frame: Ok(Bytes::new()) });
        }
        outcome.map_err(|cause| self.explain(&cause))
    }

    /// Reads once, hands over whole responses, and notices a broker that has gone silent.
    pub fn read(
        &mut self,
        now: Instant,
        config: &NetworkConfig,
        mut on_reply: impl FnMut(Reply<T>),
    ) -> Result<(), ClientError> {
        let length = self.next_frame_length()?.unwrap_or(0);
        let Some(socket) = &mut self.socket else { return Ok(()) };
        let filled = if socket.readable { socket.fill(length + 4) } else { Ok(false) };
        if !filled.map_err(|cause| self.explain(&cause))? {
            return self.check_deadline(now, config);
        }
        self.heard_at = now;
        // The caller may have been away for long, which is not the broker's fault.
        if let Some(oldest) = self.in_flight.front_mut() {
            oldest.request.deadline =
                oldest.request.deadline.max(now + config.request_timeout.min(Duration::from_secs(1)));
        }
        while let Some(length) = self.next_frame_length()?
            && let Some(frame) = self.socket.as_mut().and_then(|socket| socket.take_frame(length))
        {
            match self.in_flight.pop_front() {
                Some(InFlight { request, .. }) => {
                    on_reply(Reply { tag: request.tag, version: request.version, frame: Ok(frame) });
                    self.failures = 0;
                }
                None => {
                    self.versions = Some(Versions::from_frame(frame, &self.address)?);
                    self.untried.clear();
                }
            }
        }
        Ok(())
    }

    fn next_frame_length(&self) -> Result<Option<usize>, ClientError> {
        let Some(start) = self.socket.as_ref().and_then(Socket::frame_start) else { return Ok(None) };
        let correlation_id = match self.in_flight.front() {
            Some(oldest) => oldest.correlation_id,
            None if !self.is_ready() => 0,
            None => return Err(ClientError::protocol(&self.address, "it answered without being asked")),
        };
        protocol::response_length(start, correlation_id, &self.address).map(Some)
    }

    fn check_deadline(&self, now: Instant, config: &NetworkConfig) -> Result<(), ClientError> {
        if self.deadline(config).is_none_or(|deadline| now < deadline) {
            return Ok(());
        }
        Err(self.timed_out(now))
    }

    /// When the oldest unanswered request was made, be it the handshake.
    fn asked_at(&self) -> Option<Instant> {
        match self.socket {
            Some(_) if !self.is_ready() => Some(self.opened_at),
            _ => self.in_flight.front().map(|oldest| oldest.sent_at),
        }
    }

    /// Since when the broker has owed an answer and sent nothing.
    pub fn silent_since(&self) -> Option<Instant> {
        Some(self.asked_at()?.max(self.heard_at))
    }

    pub fn timed_out(&self, now: Instant) -> ClientError {
        let doing = format!("waiting for an answer from {}", self.address);
        ClientError::Timeout { doing, after: now - self.asked_at().unwrap_or(now) }
    }

    fn explain(&self, cause: &io::Error) -> ClientError {
        if self.is_ready() || cause.kind() == io::ErrorKind::UnexpectedEof {
            ClientError::disconnected(&self.address, cause)
        } else {
            ClientError::connect(&self.address, cause)
        }
    }

    /// Fails all that is in flight, oldest first, and backs off.
    pub fn close(&mut self, error: &ClientError, config: &NetworkConfig, mut on_reply: impl FnMut(Reply<T>)) {
        self.socket = None;
        self.versions = None;
        for InFlight { request, .. } in self.in_flight.drain(..) {
            on_reply(Reply { tag: request.tag, version: request.version, frame: Err(error.clone()) });
        }
        self.reconnect_at = Instant::now();
        if self.untried.is_empty() {
            let longest = config.reconnect_backoff_max.max(config.reconnect_backoff);
            let pause = (config.reconnect_backoff * (1 << self.failures.min(16))).min(longest);
            self.reconnect_at += pause.mul_f64(0.8 + 0.4 * fastrand::f64());
            self.failures += 1;
        }
    }
}
