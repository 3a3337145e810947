//! One blocking connection to one broker.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::protocol::{Request, StrBytes};

use crate::ClientError;
use crate::protocol::{self, API_VERSIONS_VERSION, Versions};
use crate::witnesses::Witnesses;

pub struct Connection {
    stream: TcpStream,
    address: String,
    client_id: StrBytes,
    timeout: Duration,
    versions: Versions,
    correlation_id: i32,
    broken: bool,
    pub(crate) witnesses: Witnesses,
}

impl Connection {
    /// Connects and negotiates versions. `timeout` bounds each wait, now and in later calls.
    pub fn open(address: &str, client_id: &str, timeout: Duration) -> Result<Self, ClientError> {
        Self::open_among(Witnesses::default(), address, client_id, timeout)
    }

    pub(crate) fn open_among(
        witnesses: Witnesses,
        address: &str,
        client_id: &str,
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
            stream,
            address: address.to_owned(),
            client_id: protocol::text(client_id),
            timeout,
            versions: Versions::default(),
            correlation_id: 0,
            broken: false,
            witnesses,
        };
        connection.set_timeout(timeout)?;
        let frame = connection.exchange(&Versions::request(), API_VERSIONS_VERSION)?;
        connection.versions = Versions::from_frame(frame, address)?;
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
            .set_read_timeout(Some(self.timeout))
            .and_then(|()| self.stream.set_write_timeout(Some(self.timeout)))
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
        let frame = self.exchange(request, version)?;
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
        if self.broken {
            return Err(ClientError::disconnected(
                &self.address,
                &io::Error::other("an earlier call failed"),
            ));
        }
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame = protocol::encode_request(request, version, self.correlation_id, &self.client_id)?;
        self.broken = true;
        let mut start = [0; 8];
        self.stream
            .write_all(&frame)
            .and_then(|()| self.await_answer())
            .and_then(|()| self.stream.read_exact(&mut start))
            .map_err(|cause| self.explain(&cause))?;
        let mut frame = vec![0; protocol::response_length(start, self.correlation_id, &self.address)?];
        frame[..4].copy_from_slice(&start[4..]);
        self.stream.read_exact(&mut frame[4..]).map_err(|cause| self.explain(&cause))?;
        self.broken = false;
        Ok(frame.into())
    }

    fn await_answer(&self) -> io::Result<()> {
        self.witnesses.wait(&self.address, self.timeout, |wait| {
            self.stream.set_read_timeout(Some(wait))?;
            self.stream.peek(&mut [0])
        })?;
        self.stream.set_read_timeout(Some(self.timeout))
    }

    fn explain(&self, cause: &io::Error) -> ClientError {
        match cause.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => ClientError::Timeout {
                doing: format!("waiting for an answer from {}", self.address),
                after: self.timeout,
            },
            _ => ClientError::disconnected(&self.address, cause),
        }
    }
}
