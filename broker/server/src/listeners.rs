//! Listening sockets, and handing each new connection to the least loaded shard.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use millrace_runtime as runtime;
use millrace_state::metadata::Endpoint;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use crate::admission::{Admission, CurrentLimits, Gate, Pace, Spare, Ticket, is_out_of_files};
use crate::config::{BrokerConfig, Listener};
use crate::connection;
use crate::metrics::{self, Event};
use crate::shard::{Shard, ShardId};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);
const PATIENCE_FOR_PORT: Duration = Duration::from_secs(2);
const PAUSE_FOR_PORT: Duration = Duration::from_millis(2);

/// It refuses connections until it listens, so that clients of a node that is still starting try another.
pub struct Bound {
    socket: OwnedFd,
    pub address: SocketAddr,
    pub advertised: Endpoint,
}

impl Bound {
    pub fn listen(self, config: &BrokerConfig) -> Result<(TcpListener, Endpoint), String> {
        match rustix::net::listen(&self.socket, config.socket_listen_backlog) {
            Ok(()) => Ok((self.socket.into(), self.advertised)),
            Err(error) => {
                Err(explain("listeners", &self.address.ip().to_string(), self.address.port(), &error.into()))
            }
        }
    }
}

pub fn bind(config: &BrokerConfig, listener: &Listener) -> Result<Bound, String> {
    bind_one(config, listener).map_err(|error| explain("listeners", &listener.host, listener.port, &error))
}

fn bind_address(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

/// An empty host stands for every interface.
pub fn bind_socket(host: &str, port: u16) -> io::Result<OwnedFd> {
    match host {
        "" => match bind_host("::", port) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => bind_host("0.0.0.0", port),
            other => other,
        },
        host => bind_host(host, port),
    }
}

/// A killed broker's port outlives it for some milliseconds, until the kernel has torn down its io_uring.
fn bind_once_free(host: &str, port: u16, patience: Duration) -> io::Result<OwnedFd> {
    let deadline = Instant::now() + patience;
    loop {
        match bind_socket(host, port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(PAUSE_FOR_PORT);
            }
            outcome => return outcome,
        }
    }
}

fn bind_one(config: &BrokerConfig, listener: &Listener) -> io::Result<Bound> {
    let socket = bind_once_free(&listener.host, listener.port, PATIENCE_FOR_PORT)?;
    // Accepted sockets inherit the sizes. Left unset, the kernel tunes them to each connection.
    if let Some(bytes) = config.socket_receive_buffer_bytes {
        sockopt::set_socket_recv_buffer_size(&socket, bytes)?;
    }
    if let Some(bytes) = config.socket_send_buffer_bytes {
        sockopt::set_socket_send_buffer_size(&socket, bytes)?;
    }
    sockopt::set_socket_keepalive(&socket, true)?;
    let address = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?;
    let (host, port) = listener.advertised_address(address.port());
    let advertised = Endpoint { listener: listener.name.clone(), host, port };
    Ok(Bound { socket, address, advertised })
}

/// Only one of a name's addresses is tried, IPv4 first as in Java: falling back to another would let a
/// second broker start on `localhost` beside the first.
fn bind_host(host: &str, port: u16) -> io::Result<OwnedFd> {
    let address = std::net::ToSocketAddrs::to_socket_addrs(&(host, port))?.min_by_key(SocketAddr::is_ipv6);
    bind_address(address.ok_or(io::ErrorKind::AddrNotAvailable)?)
}

pub fn explain(key: &str, host: &str, port: u16, error: &io::Error) -> String {
    let why = match error.kind() {
        io::ErrorKind::AddrInUse => format!(
            "port {port} is already in use. Stop the program that holds it (`ss -ltnp 'sport = {port}'` shows it), \
             or choose another port in {key}"
        ),
        io::ErrorKind::PermissionDenied => {
            format!("this user may not bind port {port}. Choose a port from 1024 up in {key}")
        }
        _ => format!("{error}. In {key}, name an address of this machine"),
    };
    format!("cannot listen on {}:{port}: {why}", host.escape_debug())
}

/// What the listeners of a broker share.
struct Acceptor {
    shard: Rc<Shard>,
    admission: Arc<Admission>,
    limits: CurrentLimits,
    pace: Pace,
    spare: Spare,
}

/// Accepts on this shard until it stops.
pub fn accept(shard: &Rc<Shard>, bound: Vec<Bound>) -> Result<(), String> {
    let acceptor = Rc::new(Acceptor {
        shard: shard.clone(),
        admission: Arc::default(),
        limits: CurrentLimits::default(),
        pace: Pace::default(),
        spare: Spare::open(),
    });
    for bound in bound {
        let address = bound.address;
        let (socket, advertised) = bound.listen(&shard.node.config)?;
        let listener =
            runtime::Listener::new(socket).map_err(|error| format!("cannot accept on {address}: {error}"))?;
        let gate = Gate::new(&shard.node.config, &advertised.listener, &shard.node.descriptors);
        let acceptor = acceptor.clone();
        runtime::spawn(
            async move { or(acceptor.shard.stopping(), acceptor.accept_from(&listener, &gate)).await },
        );
    }
    runtime::spawn(async move {
        let Acceptor { shard, admission, spare, .. } = &*acceptor;
        or(shard.stopping(), admission.shed_while_short(shard, spare)).await;
    });
    Ok(())
}

impl Acceptor {
    async fn accept_from(&self, listener: &runtime::Listener, gate: &Gate) {
        let (complaints, own_pace) = (&self.shard.complaints, Pace::default());
        loop {
            runtime::pause().await;
            let (stream, peer) = match listener.accept().await {
                Ok((stream, peer)) => (stream, SocketAddr::new(peer.ip().to_canonical(), peer.port())),
                Err(error) => {
                    self.recover(listener, &error).await;
                    continue;
                }
            };
            let limits = self.limits.get(&self.shard).await;
            let ticket = match self.admission.admit(gate, peer.ip(), &limits) {
                Ok(ticket) => ticket,
                Err(reason) => {
                    metrics::count(Event::RefusedConnection);
                    complaints.warn(format_args!("refused {peer}: {reason}"));
                    continue;
                }
            };
            let quotas = &self.shard.node.quotas;
            let wait = if gate.is_protected {
                Some(Duration::ZERO)
            } else {
                quotas.admit(&self.shard.image(), peer.ip())
            };
            let Some(wait) = wait else {
                metrics::count(Event::RefusedConnection);
                complaints
                    .warn(format_args!("refused {peer}: its address is over its connection_creation_rate"));
                continue;
            };
            // Meanwhile the later ones wait in the kernel's backlog.
            let (now, brokers_rate) = (Instant::now(), limits.per_second.filter(|_| !gate.is_protected));
            let delay = self.pace.delay(brokers_rate, now).max(own_pace.delay(gate.per_second, now));
            if !delay.is_zero() {
                runtime::sleep(delay).await;
            }
            self.hand_over(stream, peer, gate.name.clone(), ticket, wait).await;
        }
    }

    async fn recover(&self, listener: &runtime::Listener, error: &io::Error) {
        let complaints = &self.shard.complaints;
        if !is_out_of_files(error) {
            complaints.warn(format_args!("cannot accept a connection: {error}"));
        } else if self.spare.turn_away(listener).await {
            metrics::count(Event::RefusedConnection);
            return complaints
                .warn(format_args!("refused a connection: {error}. Raise `ulimit -n` or fs.file-max"));
        }
        runtime::sleep(PAUSE_AFTER_FAILURE).await;
    }

    /// The connection is served after `wait`, which holds up no other.
    async fn hand_over(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        listener: Arc<str>,
        mut ticket: Ticket,
        wait: Duration,
    ) {
        let doors = &self.shard.node.doors;
        let least = (0..doors.len()).min_by_key(|&index| doors[index].load()).expect("there is a shard");
        doors[least].connections.fetch_add(1, Ordering::Relaxed);
        let serve = move |shard: &Rc<Shard>| {
            // A task of its own, so that its requests never poll the ticket.
            let (shard, node) = (shard.clone(), shard.node.clone());
            let mut serving = runtime::task(async move {
                if !wait.is_zero() {
                    runtime::sleep(wait).await;
                }
                connection::serve(shard, stream, peer, listener).await;
            });
            runtime::spawn(async move {
                or(&mut serving, ticket.shed()).await;
                drop(serving);
                node.doors[least].connections.fetch_sub(1, Ordering::Relaxed);
            });
        };
        self.shard.post(ShardId(least), serve).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_in_use_is_waited_for_but_not_for_ever() {
        // No outgoing connection has this source address, so none takes the port meanwhile.
        let host = "127.0.0.77";
        let holder = TcpListener::bind((host, 0)).unwrap();
        let port = holder.local_addr().unwrap().port();
        let refusal = bind_once_free(host, port, Duration::from_millis(10)).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::AddrInUse);
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(50));
            drop(holder);
        });
        bind_once_free(host, port, Duration::from_secs(120)).unwrap();
    }
}
