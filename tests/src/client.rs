//! One blocking connection that speaks through `kafka-protocol` alone.

use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use millrace_security::tls;
use rustls::ClientConnection;

use crate::{PATIENCE, text};

pub struct Client {
    stream: TcpStream,
    tls: Option<ClientConnection>,
    next_correlation_id: i32,
}

/// A request that was sent, and whose response can be received.
pub struct Sent<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Client {
    pub const ID: &str = "millrace-tests";

    #[track_caller]
    pub fn connect(address: &str) -> Self {
        Self::try_connect(address).expect("the broker accepts a connection")
    }

    pub fn try_connect(address: &str) -> io::Result<Self> {
        Self::over(TcpStream::connect(address)?)
    }

    pub fn over(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, tls: None, next_correlation_id: 1 })
    }

    /// `settings` are Kafka's `ssl.*`.
    #[track_caller]
    pub fn connect_tls(address: &str, settings: &[(String, String)]) -> Self {
        Self::try_connect_tls(address, settings).expect("the broker accepts a TLS connection")
    }

    /// In TLS 1.3 a client hears that its certificate was refused only when it reads.
    pub fn try_connect_tls(address: &str, settings: &[(String, String)]) -> io::Result<Self> {
        let get = |key: &str| settings.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.clone());
        let config = tls::client_config(&get).expect("the settings are valid");
        let (host, _) = address.rsplit_once(':').expect("the address has a port");
        let mut tls = ClientConnection::new(config, tls::server_name(host)?).map_err(io::Error::other)?;
        let mut client = Self::try_connect(address)?;
        while tls.is_handshaking() || tls.wants_write() {
            tls.complete_io(&mut client.stream).map_err(tls::explain_io)?;
        }
        client.tls = Some(tls);
        Ok(client)
    }

    pub fn tls(&mut self) -> &mut ClientConnection {
        self.tls.as_mut().expect("the connection has TLS")
    }

    /// Through TLS, if the connection has it.
    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return self.stream.write_all(bytes) };
        let mut stream = rustls::Stream::new(tls, &mut self.stream);
        stream.write_all(bytes).and_then(|()| stream.flush())
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.stream).read_exact(bytes),
            None => self.stream.read_exact(bytes),
        }
    }

    /// For bytes that no codec would write.
    pub fn stream(&mut self) -> &mut TcpStream {
        &mut self.stream
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.try_call(request, version).expect("the broker answers")
    }

    pub fn try_call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        let sent = self.try_send(request, version)?;
        self.try_receive(sent)
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> Sent<R> {
        self.try_send(request, version).expect("the request is sent")
    }

    pub fn try_send<R: Request>(&mut self, request: &R, version: i16) -> io::Result<Sent<R>> {
        let (frame, sent) = self.frame(request, version);
        self.write_all(&frame)?;
        Ok(sent)
    }

    /// For a version that `kafka-protocol` lacks, whose response is laid out as that of `known_version`.
    /// `edit` changes the frame of that version.
    pub fn call_edited<R: Request>(
        &mut self,
        request: &R,
        (known_version, version): (i16, i16),
        edit: impl FnOnce(&mut Vec<u8>),
    ) -> R::Response {
        let (mut frame, sent) = self.frame(request, known_version);
        edit(&mut frame);
        let length = frame.len() as u32 - 4;
        (&mut frame[..]).put_u32(length);
        (&mut frame[6..]).put_i16(version);
        self.write_all(&frame).expect("the request is sent");
        self.receive(sent)
    }

    /// The request's whole frame, for the caller to send.
    pub fn frame<R: Request>(&mut self, request: &R, version: i16) -> (Vec<u8>, Sent<R>) {
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(text(Self::ID)));
        let mut frame = vec![0; 4];
        header.encode(&mut frame, R::header_version(version)).expect("the header encodes");
        request.encode(&mut frame, version).expect("the request encodes at this version");
        let length = frame.len() as u32 - 4;
        (&mut frame[..]).put_u32(length);
        (frame, Sent { correlation_id, version, request: PhantomData })
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, sent: Sent<R>) -> R::Response {
        self.try_receive(sent).expect("the broker answers")
    }

    /// Panics on a response that is out of order, malformed, or longer than its fields.
    pub fn try_receive<R: Request>(&mut self, sent: Sent<R>) -> io::Result<R::Response> {
        let mut frame = self.read_frame()?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(sent.version));
        assert_eq!(header.expect("the header decodes").correlation_id, sent.correlation_id);
        let response = R::Response::decode(&mut frame, sent.version).expect("the response decodes");
        assert!(frame.is_empty(), "{} bytes follow the response", frame.len());
        Ok(response)
    }

    /// The next frame, without its length.
    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    /// Whether nothing arrives for `duration`. A slow machine can only make this true.
    pub fn stays_silent(&mut self, duration: Duration) -> bool {
        self.stream.set_read_timeout(Some(duration)).expect("a timeout is set");
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_read_timeout(Some(PATIENCE)).expect("a timeout is set");
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Waits for the broker to close the connection without having answered.
    #[track_caller]
    pub fn expect_closed(mut self) {
        match self.read_exact(&mut [0]) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {}
            Ok(()) => panic!("the broker answered, and should have closed the connection"),
            Err(error) => panic!("the broker did not close the connection: {error}"),
        }
    }
}
