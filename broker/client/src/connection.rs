//! One blocking connection to one broker.

use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::protocol::{Request, StrBytes};

use crate::protocol::{self, API_VERSIONS_VERSION, Versions};
use crate::security::{self, LoggingIn, LoginStep};
use crate::tls::Tls;
use crate::witnesses::Witnesses;
use crate::{ClientError, Dialer};

pub struct Connection {
    stream: Stream,
    address: String,
    client_id: StrBytes,
    timeout: Duration,
    versions: Versions,
    correlation_id: i32,
    broken: bool,
    is_greeted: bool,
    /// Whether it has carried a request that a broker may need a login for.
    pub(crate) is_used: bool,
    /// When the login is due again.
    renew_at: Option<Instant>,
    throttled_until: Option<Instant>,
    pub(crate) witnesses: Witnesses,
}

impl Connection {
    /// As [`Dialer::open`], in plaintext.
    pub fn open(address: &str, client_id: &str, timeout: Duration) -> Result<Self, ClientError> {
        Dialer::plaintext(client_id).open(address, timeout)
    }

    pub(crate) fn open_among(
        witnesses: Witnesses,
        address: &str,
        timeout: Duration,
    ) -> Result<Self, ClientError> {
        let timeout = timeout.max(Duration::from_millis(1));
        let mut attempt = Err(io::ErrorKind::NotFound.into());
        for socket_address in protocol::resolve(address)? {
            attempt =
                witnesses.wait(address, timeout, |wait| TcpStream::connect_timeout(&socket_address, wait));
            if attempt.is_ok() {
                break;
            }
        }
        let stream = attempt.map_err(|cause| ClientError::connect(address, cause))?;
        stream.set_nodelay(true).map_err(|cause| ClientError::connect(address, cause))?;
        let mut connection = Self {
            stream: Stream { socket: stream, tls: witnesses.dialer.start_tls(address)? },
            address: address.to_owned(),
            client_id: protocol::text(&witnesses.dialer.client_id),
            timeout,
            versions: Versions::default(),
            correlation_id: 0,
            broken: false,
            is_greeted: false,
            is_used: false,
            renew_at: None,
            throttled_until: None,
            witnesses,
        };
        connection.set_timeout(timeout)?;
        let frame = connection.exchange(&Versions::request(), API_VERSIONS_VERSION)?;
        connection.versions = Versions::from_frame(frame, address)?;
        connection.log_in()?;
        Ok(connection)
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// After a failed call the stream is out of step, and the caller must open a new connection.
    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// For calls that the broker parks, such as JoinGroup.
    pub fn set_timeout(&mut self, timeout: Duration) -> Result<(), ClientError> {
        self.timeout = timeout.max(Duration::from_millis(1));
        self.stream
            .socket
            .set_read_timeout(Some(self.timeout))
            .and_then(|()| self.stream.socket.set_write_timeout(Some(self.timeout)))
            .map_err(|cause| ClientError::disconnected(&self.address, &cause))
    }

    /// The highest version among `ours` that the broker serves.
    pub fn version_for<R: Request>(&self, ours: RangeInclusive<i16>) -> Result<i16, ClientError> {
        self.versions.pick::<R>(ours, &self.address)
    }

    pub(crate) fn transaction_version(&self) -> i16 {
        self.versions.transaction_version
    }

    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, ClientError> {
        if let Some(until) = self.throttled_until.take() {
            thread::sleep(until.saturating_duration_since(Instant::now()).min(self.timeout));
        }
        if self.renew_at.is_some_and(|at| at <= Instant::now()) {
            self.log_in()?;
        }
        let is_first = !std::mem::replace(&mut self.is_used, true);
        let frame = self.exchange(request, version).map_err(|error| {
            let cause = is_first.then(|| self.witnesses.dialer.missing_login(&self.address, &error));
            cause.flatten().unwrap_or(error)
        })?;
        self.throttled_until =
            protocol::throttle_time::<R>(frame.clone(), version).map(|time| Instant::now() + time);
        protocol::decode_response::<R>(frame, version, &self.address)
    }

    /// Calls with the highest version among `ours` that the broker serves.
    pub fn request<R: Request>(
        &mut self,
        request: &R,
        ours: RangeInclusive<i16>,
    ) -> Result<R::Response, ClientError> {
        let version = self.version_for::<R>(ours)?;
        self.call(request, version)
    }

    fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<Bytes, ClientError> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame = protocol::encode_request(request, version, self.correlation_id, &self.client_id)?;
        self.round_trip(&frame, self.correlation_id)
    }

    fn log_in(&mut self) -> Result<(), ClientError> {
        let dialer = self.witnesses.dialer.clone();
        let Some(login) = &dialer.security.login else { return Ok(()) };
        let (mut logging_in, mut frame) = LoggingIn::start(login, &dialer.client_id, self.renew_at.is_some());
        loop {
            let reply = self.round_trip(&frame, logging_in.correlation_id)?;
            match logging_in.step(reply, &self.address).inspect_err(|_| self.broken = true)? {
                LoginStep::Send(next) => frame = next,
                LoginStep::Done { renew_at } => {
                    self.renew_at = renew_at;
                    return Ok(());
                }
            }
        }
    }

    fn round_trip(&mut self, frame: &[u8], correlation_id: i32) -> Result<Bytes, ClientError> {
        if std::mem::replace(&mut self.broken, true) {
            return Err(ClientError::disconnected(
                &self.address,
                &io::Error::other("an earlier call failed"),
            ));
        }
        let mut start = [0; 8];
        let begun = self.stream.write_all(frame).and_then(|()| self.read_start(&mut start));
        if !self.is_greeted {
            security::check_plaintext(&start, &self.address)?;
        }
        begun.map_err(|cause| self.explain(&cause))?;
        let mut frame = vec![0; protocol::response_length(start, correlation_id, &self.address)?];
        frame[..4].copy_from_slice(&start[4..]);
        self.stream.read_exact(&mut frame[4..]).map_err(|cause| self.explain(&cause))?;
        (self.broken, self.is_greeted) = (false, true);
        Ok(frame.into())
    }

    fn read_start(&mut self, start: &mut [u8]) -> io::Result<()> {
        let count = self.witnesses.wait(&self.address, self.timeout, |wait| {
            self.stream.socket.set_read_timeout(Some(wait))?;
            self.stream.read(start)
        })?;
        self.stream.socket.set_read_timeout(Some(self.timeout))?;
        self.stream.read_exact(&mut start[count..])
    }

    fn explain(&self, cause: &io::Error) -> ClientError {
        match cause.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => ClientError::Timeout {
                doing: format!("waiting for an answer from {}", self.address),
                after: self.timeout,
            },
            _ => security::explain_greeting(cause, self.stream.tls.as_deref(), &self.address)
                .filter(|_| !self.is_greeted)
                .unwrap_or_else(|| ClientError::disconnected(&self.address, cause)),
        }
    }
}

struct Stream {
    socket: TcpStream,
    tls: Option<Box<Tls>>,
}

impl Stream {
    fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.socket.write_all(bytes) };
        while !bytes.is_empty() {
            bytes = &bytes[tls.encrypt(&[IoSlice::new(bytes)])?..];
            tls.send(&mut self.socket)?;
        }
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.read(&mut self.socket, room),
            None => self.socket.read(room),
        }
    }
}
