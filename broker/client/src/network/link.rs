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
use crate::security::{self, LoggingIn, LoginStep};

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
    logging_in: Option<Box<LoggingIn>>,
    /// When the login is due again.
    renew_at: Option<Instant>,
    /// The broker reads nothing from this connection until then.
    throttled_until: Option<Instant>,
    in_flight: VecDeque<InFlight<T>>,
    correlation_id: i32,
    /// The name's other addresses, to try before giving up on it.
    untried: Vec<SocketAddr>,
    /// Also when the login was last renewed.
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
            logging_in: None,
            renew_at: None,
            throttled_until: None,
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
        self.versions.is_some() && self.logging_in.is_none()
    }

    /// Honours a response's `throttle_time_ms`. The wait does not count against the broker.
    pub fn throttle(&mut self, time_ms: i32, config: &NetworkConfig) {
        if time_ms <= 0 || self.socket.is_none() {
            return;
        }
        let until = Instant::now() + Duration::from_millis(time_ms as u64);
        self.throttled_until = self.throttled_until.max(Some(until));
        self.heard_at = self.heard_at.max(until);
        for InFlight { request, .. } in &mut self.in_flight {
            request.deadline = request.deadline.max(until + config.request_timeout);
        }
    }

    pub fn throttled_until(&mut self, now: Instant) -> Option<Instant> {
        self.throttled_until.take_if(|until| *until <= now);
        self.throttled_until
    }

    /// Whether requests must wait for a new login. That begins once those in flight have ended.
    pub fn renews_login(&mut self, now: Instant, config: &NetworkConfig) -> bool {
        let is_due = self.renew_at.is_some_and(|at| at <= now);
        if is_due && self.in_flight.is_empty() {
            self.opened_at = now;
            self.log_in(config);
        }
        is_due
    }

    fn log_in(&mut self, config: &NetworkConfig) {
        if let (Some(login), Some(socket)) = (&config.security.login, &mut self.socket) {
            let (logging_in, frame) =
                LoggingIn::start(login, &config.client_id, self.renew_at.take().is_some());
            socket.queue(frame);
            self.logging_in = Some(Box::new(logging_in));
        }
    }

    /// Takes an answer to ApiVersions, or to a step of the login.
    fn shake_hands(&mut self, frame: Bytes, config: &NetworkConfig) -> Result<(), ClientError> {
        let (Some(logging_in), Some(socket)) = (&mut self.logging_in, &mut self.socket) else {
            self.versions = Some(Versions::from_frame(frame, &self.address)?);
            self.untried.clear();
            self.log_in(config);
            return Ok(());
        };
        match logging_in.step(frame, &self.address)? {
            LoginStep::Send(frame) => socket.queue(frame),
            LoginStep::Done { renew_at } => (self.logging_in, self.renew_at) = (None, renew_at),
        }
        Ok(())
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
        let tls = config.dialer().start_tls(&self.address)?;
        let mut socket = Socket::connect(self.untried.remove(0), tls, registry, token, config)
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
        match outcome {
            // A broker that refuses this client's certificate says so, and hangs up.
            Err(cause) if self.versions.is_none() && socket.tls.is_some() => {
                let alert = socket.fill(0).err().filter(|error| error.kind() == io::ErrorKind::InvalidData);
                Err(self.explain(&alert.unwrap_or(cause)))
            }
            outcome => outcome.map_err(|cause| self.explain(&cause)),
        }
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
        self.heard_at = self.heard_at.max(now);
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
                None => self.shake_hands(frame, config)?,
            }
        }
        Ok(())
    }

    fn next_frame_length(&self) -> Result<Option<usize>, ClientError> {
        let Some(socket) = &self.socket else { return Ok(None) };
        if self.versions.is_none() {
            security::check_plaintext(socket.unread(), &self.address)?;
        }
        let Some(start) = socket.frame_start() else { return Ok(None) };
        let correlation_id = match self.in_flight.front() {
            Some(oldest) => oldest.correlation_id,
            None if !self.is_ready() => self.logging_in.as_ref().map_or(0, |login| login.correlation_id),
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
        if self.versions.is_some() {
            return ClientError::disconnected(&self.address, cause);
        }
        let tls = self.socket.as_ref().and_then(|socket| socket.tls.as_deref());
        security::explain_greeting(cause, tls, &self.address)
            .unwrap_or_else(|| ClientError::connect(&self.address, cause))
    }

    /// Fails all that is in flight, oldest first, and backs off.
    pub fn close(&mut self, error: &ClientError, config: &NetworkConfig, mut on_reply: impl FnMut(Reply<T>)) {
        self.socket = None;
        (self.versions, self.logging_in, self.renew_at, self.throttled_until) = (None, None, None, None);
        self.heard_at = self.heard_at.min(Instant::now());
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
