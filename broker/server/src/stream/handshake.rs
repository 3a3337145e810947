//! The TLS handshake on a shard, within a time and a number of bytes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use millrace_runtime::{self as runtime, Socket, timeout};
use millrace_security::Principal;
use millrace_security::tls::{self, Acceptor};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConnection};

use super::session::{Session, write_pending};

const MAX_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 4 << 10;
const HANDSHAKE_RECORD: u8 = 0x16;

fn failed(why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the TLS handshake failed: {why}"))
}

pub async fn accept(
    socket: &Socket,
    acceptor: &Acceptor,
    patience: Duration,
) -> io::Result<(Box<Session>, Principal)> {
    let mut connection = ServerConnection::new(acceptor.config.clone()).map_err(failed)?.into();
    let shaken = timeout(patience, shake(socket, &mut connection)).await;
    let unread = shaken.ok_or_else(|| failed("it took longer than socket.request.read.timeout.ms"))??;
    let principal =
        acceptor.principal(connection.peer_certificates().and_then(<[_]>::first)).map_err(failed)?;
    Ok((Session::new(connection, unread), principal))
}

pub async fn connect(
    socket: &Socket,
    config: Arc<ClientConfig>,
    host: &str,
    patience: Duration,
) -> io::Result<Box<Session>> {
    let mut connection = ClientConnection::new(config, tls::server_name(host)?).map_err(failed)?.into();
    let unread = timeout(patience, shake(socket, &mut connection)).await.ok_or(io::ErrorKind::TimedOut)??;
    Ok(Session::new(connection, unread))
}

/// Gives the bytes that came behind the handshake and that rustls has not seen.
async fn shake(socket: &Socket, connection: &mut Connection) -> io::Result<Vec<u8>> {
    let is_server = matches!(connection, Connection::Server(_));
    let (mut buffer, mut received) = (BytesMut::new(), 0);
    loop {
        while !write_pending(socket, connection, false)? {
            socket.writable().await;
        }
        if !connection.is_handshaking() {
            return Ok(buffer.to_vec());
        }
        runtime::pause().await;
        if buffer.is_empty() {
            socket.readable().await;
            buffer.reserve(READ_BYTES);
            match socket.try_receive(&mut buffer, READ_BYTES)? {
                None => continue,
                // A health check opens a connection and closes it.
                Some(0) if is_server && received == 0 => return Err(io::ErrorKind::ConnectionReset.into()),
                Some(0) if is_server => return Err(failed("it hung up; it may not trust this certificate")),
                Some(0) => return Err(failed("it hung up; its listener may have no TLS")),
                Some(_) if is_server && received == 0 && buffer[0] != HANDSHAKE_RECORD => {
                    return Err(io::Error::other(stranger(&buffer)));
                }
                Some(count) => received += count,
            }
            if received > MAX_BYTES {
                return Err(failed(format_args!("it takes more than {MAX_BYTES} bytes")));
            }
        }
        let taken = connection.read_tls(&mut &buffer[..]).map_err(failed)?;
        bytes::Buf::advance(&mut buffer, taken);
        if connection
            .process_new_packets()
            .map_err(|error| alert(socket, connection, &error))?
            .peer_has_closed()
            && connection.is_handshaking()
        {
            return Err(failed("it gave up"));
        }
    }
}

fn alert(socket: &Socket, connection: &mut Connection, error: &rustls::Error) -> io::Error {
    let _ = write_pending(socket, connection, false);
    failed(tls::explain(error))
}

fn stranger(first_bytes: &[u8]) -> &'static str {
    match first_bytes.first_chunk() {
        Some(b"GET " | b"POST" | b"HEAD") => {
            "it speaks HTTP, and this listener speaks Kafka's protocol over TLS"
        }
        _ => {
            "it speaks plain text, and this listener has TLS; give the client security.protocol=SSL or SASL_SSL"
        }
    }
}
