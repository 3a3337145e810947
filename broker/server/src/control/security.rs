//! Encryption and proof of identity on the controller listener, for both ends.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use millrace_security::{Principal, tls};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::hub::{Hub, compute};
use super::protocol::{Link, LinkError};
use crate::caller::Caller;
use crate::config::{Address, BrokerConfig};
use crate::tls::{Contexts, Renewal};

pub struct Security {
    config: BrokerConfig,
    tls: Arc<Contexts>,
}

fn refused(why: impl ToString) -> LinkError {
    LinkError::Insecure(why.to_string())
}

fn handshake_failed(error: io::Error) -> LinkError {
    match error.kind() {
        io::ErrorKind::InvalidData => refused(tls::explain_io(error)),
        _ => LinkError::Io(error),
    }
}

impl Security {
    pub fn new(config: &BrokerConfig, tls: Arc<Contexts>) -> Self {
        Self { config: config.clone(), tls }
    }

    pub async fn connect(&self, address: &Address) -> Result<Link, LinkError> {
        let channel = &self.config.channels.controllers;
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
        stream.set_nodelay(true)?;
        let mut link = match self.tls.client(&channel.listener) {
            None => Link::new(stream),
            Some(config) => {
                let shaken =
                    TlsConnector::from(config).connect(tls::server_name(&address.host)?, stream).await;
                Link::new(shaken.map_err(|error| match handshake_failed(error) {
                    LinkError::Io(_) => {
                        refused("it hung up on a TLS handshake; its listener may have no TLS")
                    }
                    other => other,
                })?)
            }
        };
        link.greet().await?;
        Ok(link)
    }

    /// Reads only small messages.
    pub async fn accept(&self, stream: TcpStream, peer: SocketAddr) -> Result<(Link, Caller), LinkError> {
        let listener = self.config.channels.controllers.listener.as_str();
        stream.set_nodelay(true)?;
        let (mut link, principal) = match self.tls.acceptor(listener) {
            None => (Link::new(stream), Principal::anonymous()),
            Some(acceptor) => {
                let stream = TlsAcceptor::from(acceptor.config.clone()).accept(stream).await;
                let stream = stream.map_err(handshake_failed)?;
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let principal = acceptor.principal(certificate).map_err(refused)?;
                (Link::new(stream), principal)
            }
        };
        link.answer_greeting().await?;
        Ok((link, Caller { principal, peer, listener: listener.into() }))
    }
}

/// Keeps the stores of all listeners current.
pub async fn renew_stores(hub: Arc<Hub>) {
    let Some(mut renewal) = Renewal::of(&hub.security.tls) else { return };
    loop {
        tokio::time::sleep(Renewal::INTERVAL).await;
        let changed = hub.image().broker_configs.get(&Some(hub.node_id)).cloned().unwrap_or_default();
        renewal = compute(move || {
            renewal.look(&changed);
            renewal
        })
        .await;
    }
}
