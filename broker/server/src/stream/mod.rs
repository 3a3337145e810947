//! A connection's bytes, with or without TLS. One task may read while another sends.

mod handshake;
mod session;

use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use millrace_runtime::{File, Socket};
use millrace_security::Principal;
use rustls::ClientConfig;
use session::Session;

use crate::metrics::{self, Event};
use crate::node::Node;

pub struct Stream {
    socket: Socket,
    /// Its futures are boxed as well, so that a plain connection's stay small.
    tls: Option<Box<Session>>,
    principal: Principal,
}

impl Stream {
    /// Ends after the handshake, if the listener has TLS.
    pub async fn accept(stream: TcpStream, node: &Node, listener: &str) -> io::Result<Self> {
        let socket = Socket::new(stream)?;
        let Some(acceptor) = node.tls.acceptor(listener) else { return Ok(Self::plain(socket)) };
        let patience = Duration::from_millis(node.config.request_read_timeout_ms);
        let shaken = Box::pin(handshake::accept(&socket, &acceptor, patience)).await;
        let (session, principal) = shaken.inspect_err(|_| metrics::count(Event::FailedHandshake))?;
        Ok(Self { socket, tls: Some(session), principal })
    }

    /// To a server that must prove to be `host`, if `tls` is given.
    pub async fn open(
        socket: Socket,
        tls: Option<Arc<ClientConfig>>,
        host: &str,
        patience: Duration,
    ) -> io::Result<Self> {
        let Some(config) = tls else { return Ok(Self::plain(socket)) };
        let session = Box::pin(handshake::connect(&socket, config, host, patience)).await?;
        Ok(Self { socket, tls: Some(session), principal: Principal::anonymous() })
    }

    fn plain(socket: Socket) -> Self {
        Self { socket, tls: None, principal: Principal::anonymous() }
    }

    /// Anonymous unless the client has shown a certificate.
    pub fn peer_principal(&self) -> Principal {
        self.principal.clone()
    }

    pub async fn readable(&self) {
        if !self.tls.as_ref().is_some_and(|tls| tls.has_unread()) {
            self.socket.readable().await;
        }
    }

    /// Ends once the peer will send no more.
    pub async fn hung_up(&self) {
        self.socket.hung_up().await;
    }

    /// Appends up to `limit` bytes, within the capacity that `buffer` has. `None`: nothing yet. 0: the end.
    pub fn try_receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<Option<usize>> {
        match &self.tls {
            None => self.socket.try_receive(buffer, limit),
            Some(tls) => tls.try_receive(&self.socket, buffer, limit),
        }
    }

    /// Sends all of `parts`. With `more`, the end may wait for what follows.
    pub async fn send(&self, parts: &mut [IoSlice<'_>], more: bool) -> io::Result<()> {
        match &self.tls {
            None => self.socket.send(parts, more).await,
            Some(tls) => Box::pin(tls.send(&self.socket, parts, more)).await,
        }
    }

    /// While corked, only full packets leave. TLS gathers its records by itself.
    pub fn cork(&self, corked: bool) -> io::Result<()> {
        if self.tls.is_some() { Ok(()) } else { self.socket.cork(corked) }
    }

    /// A `send` must follow. Pages that are not cached are read off the shard.
    pub async fn send_file(&self, file: &File, position: u64, len: usize) -> io::Result<()> {
        match &self.tls {
            None => self.socket.send_file(file, position, len).await,
            Some(tls) => Box::pin(tls.send_file(&self.socket, file, position, len)).await,
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(tls) = &self.tls {
            tls.close(&self.socket);
        }
    }
}
