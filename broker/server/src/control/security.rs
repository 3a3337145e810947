//! Encryption and proof of identity on the controller listener, for both ends.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use millrace_security::{Principal, tls};
use millrace_state::metadata::Image;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::hub::{Hub, compute};
use super::login::{self, OwnUser};
use super::protocol::{Link, LinkError};
use crate::authorize;
use crate::caller::Caller;
use crate::config::{Address, BrokerConfig};
use crate::tls::{Contexts, Renewal};

pub struct Security {
    config: BrokerConfig,
    tls: Arc<Contexts>,
    renewal: Option<Mutex<Renewal>>,
    own_user: Option<OwnUser>,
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
        let own_user = config.channels.controllers.login.as_ref().and_then(OwnUser::of);
        Self { config: config.clone(), renewal: Renewal::of(&tls).map(Mutex::new), tls, own_user }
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
        if let Some(login) = &channel.login {
            login::log_in(&mut link, login).await?;
        }
        link.greet().await?;
        Ok(link)
    }

    /// Reads only small messages.
    pub async fn accept(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        image: &Image,
    ) -> Result<(Link, Caller), LinkError> {
        let listener = self.config.channels.controllers.listener.as_str();
        stream.set_nodelay(true)?;
        let (mut link, mut principal) = match self.tls.acceptor(listener) {
            None => (Link::new(stream), Principal::anonymous()),
            Some(acceptor) => {
                let stream = TlsAcceptor::from(acceptor.config.clone()).accept(stream).await;
                let stream = stream.map_err(handshake_failed)?;
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let principal = acceptor.principal(certificate).map_err(refused)?;
                (Link::new(stream), principal)
            }
        };
        if let Some(sasl) = self.config.sasl.listener(listener) {
            let mut users = image.clone();
            self.own_user.iter().for_each(|user| user.add_to(&mut users));
            let failure_delay = Duration::from_millis(self.config.sasl.failure_delay_ms);
            principal = login::demand(&mut link, sasl, &users, failure_delay).await?;
        }
        link.answer_greeting().await?;
        Ok((link, Caller { principal, peer, listener: listener.into() }))
    }

    pub fn admits(&self, image: &Image, caller: &Caller) -> bool {
        authorize::admits_node(&self.config, image, caller)
    }
}

/// Takes up the stores that have changed, of all listeners.
pub async fn renew_stores(hub: Arc<Hub>) {
    if hub.security.renewal.is_some() {
        compute(move || {
            let Some(renewal) = &hub.security.renewal else { return };
            let mut renewal = renewal.lock().expect("a panic ends the process");
            renewal.look(&hub.image().broker_configs.get(&Some(hub.node_id)).cloned().unwrap_or_default());
        })
        .await;
    }
}

pub async fn keep_stores_current(hub: Arc<Hub>) {
    while hub.security.renewal.is_some() {
        tokio::time::sleep(Renewal::INTERVAL).await;
        renew_stores(hub.clone()).await;
    }
}
