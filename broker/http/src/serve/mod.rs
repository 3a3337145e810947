//! Accepts HTTP/1.1 connections, and keeps their number, sizes and times within bounds.

mod exchange;
mod seats;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use self::exchange::Exchanges;
pub use self::exchange::MAX_BODY_BYTES;
use self::seats::{Seat, Seats};

const MAX_HEAD_BYTES: usize = 32 << 10;
/// For a handshake, and for each request's head. The wait for a connection's next request counts.
const HEAD_WITHIN: Duration = Duration::from_secs(20);
const LINGER: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Gives the configuration in force, which changes when certificates are reloaded.
pub type Tls = Box<dyn Fn() -> Arc<ServerConfig> + Send>;

/// The other end of a connection. Every request has this as an extension.
#[derive(Clone, Debug)]
pub struct Client {
    pub address: SocketAddr,
    /// Whether the connection has TLS.
    pub is_secure: bool,
    /// The verified certificate that it showed, as DER.
    pub certificate: Option<Vec<u8>>,
}

/// Serves `router` for as long as it is polled. Its handlers get bodies that have arrived whole.
pub async fn serve(listener: TcpListener, tls: Option<Tls>, max_connections: usize, router: Router) {
    let (mut seats, exchanges) = (Seats::new(max_connections), Arc::new(Exchanges::new(router)));
    loop {
        let Ok((socket, address)) = listener.accept().await else {
            // Most likely no descriptor is free.
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let (acceptor, exchanges) = (tls.as_ref().map(|it| TlsAcceptor::from(it())), exchanges.clone());
        seats.admit(|seat| connection(socket, address, acceptor, exchanges, seat));
        // A connection that lost its seat closes before the next one opens.
        tokio::task::yield_now().await;
    }
}

async fn connection(
    socket: TcpStream,
    address: SocketAddr,
    acceptor: Option<TlsAcceptor>,
    exchanges: Arc<Exchanges>,
    seat: Arc<Seat>,
) {
    let _ = socket.set_nodelay(true);
    let mut client = Client { address, is_secure: acceptor.is_some(), certificate: None };
    let Some(acceptor) = acceptor else { return converse(socket, client, &exchanges, &seat).await };
    match timeout(HEAD_WITHIN, acceptor.accept(socket)).await {
        Ok(Ok(stream)) => {
            client.certificate =
                stream.get_ref().1.peer_certificates().and_then(|it| Some(it.first()?.to_vec()));
            converse(stream, client, &exchanges, &seat).await;
        }
        Ok(Err(error)) => tracing::debug!("the HTTPS handshake with {address} failed: {error}"),
        Err(_) => {}
    }
}

async fn converse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    client: Client,
    exchanges: &Exchanges,
    seat: &Seat,
) {
    let service = service_fn(|request| exchanges.answer(request, &client, seat));
    let conversation = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_WITHIN)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(&mut stream), service);
    tokio::select! {
        _ = conversation => {}
        () = seat.overstayed() => return,
    }
    // Closing with unread input would reset the connection, and the client might lose the refusal.
    let _ = timeout(LINGER, async {
        let _ = stream.shutdown().await;
        let mut unread = vec![0; MAX_HEAD_BYTES];
        while matches!(stream.read(&mut unread).await, Ok(1..)) {}
    })
    .await;
}
