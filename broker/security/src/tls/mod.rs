//! rustls configurations from Kafka's `ssl.*` settings. Making one reads files.

mod certificate;
mod error;
mod options;
mod pem;
mod pkcs12;
mod rules;
mod stores;
mod subject;
#[cfg(test)]
mod tests;
mod trust;

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use certificate::Certificate;
pub use error::{TlsError, explain, explain_io};
use options::{ClientAuth, Options, Side};
use rules::Rules;
pub use stores::fingerprint;
use trust::{ClientVerifier, ServerVerifier, Trust};

use crate::Principal;

/// Gives the value of a Kafka setting, such as `ssl.keystore.location`.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The server's side of TLS.
pub struct Acceptor {
    pub config: Arc<ServerConfig>,
    /// Of the server's own certificate.
    pub subject: String,
    pub expires: SystemTime,
    rules: Rules,
}

impl Acceptor {
    pub fn new(get: Lookup) -> Result<Self, TlsError> {
        let options = Options::read(get, Side::Server)?;
        let identity = stores::identity(get, &options.provider)?.ok_or_else(|| {
            TlsError::new(stores::KEYSTORE, "TLS needs a key and a certificate; name a PEM or PKCS#12 file")
        })?;
        let own = Certificate::parse(&identity.cert[0]).expect("the store has parsed it");
        let (subject, expires) = (own.subject_name(), own.expires());
        let builder = ServerConfig::builder_with_provider(options.provider.clone())
            .with_protocol_versions(&options.versions)
            .expect("each version has a cipher suite");
        let builder = match ClientAuth::read(get)? {
            ClientAuth::None => builder.with_no_client_auth(),
            demand => {
                // The system's authorities would let in anybody who has bought a certificate.
                let trusted = stores::trusted(get)?.ok_or_else(|| {
                    TlsError::new(stores::TRUSTSTORE, "ssl.client.auth needs a trust store; name one")
                })?;
                let trust = Trust::of(trusted, &options.provider);
                builder.with_client_cert_verifier(ClientVerifier::new(trust, demand == ClientAuth::Required))
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.ignore_client_order = true;
        // Connections last long. A resumed one would skip the check of the certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { config: Arc::new(config), subject, expires, rules: Rules::read(get)? })
    }

    /// Who a client is, given the certificate that the handshake has verified.
    pub fn principal(&self, certificate: Option<&CertificateDer>) -> Result<Principal, String> {
        let Some(certificate) = certificate else { return Ok(Principal::anonymous()) };
        let subject = Certificate::parse(certificate).ok_or("its certificate is malformed")?.subject_name();
        match self.rules.apply(&subject) {
            Some(name) if name.is_empty() => {
                Err(format!("its certificate, for {subject:?}, gives no user name"))
            }
            Some(name) => Ok(Principal::user(&name)),
            None => {
                Err(format!("none of ssl.principal.mapping.rules matches its certificate, for {subject:?}"))
            }
        }
    }

    /// Shakes hands in memory with a client that calls this server `host`.
    pub fn rehearse(&self, client: Arc<ClientConfig>, host: &str) -> Result<(), String> {
        let name = server_name(host).map_err(|error| error.to_string())?;
        let mut server =
            Connection::from(ServerConnection::new(self.config.clone()).map_err(|e| explain(&e))?);
        let mut client = Connection::from(ClientConnection::new(client, name).map_err(|e| explain(&e))?);
        while client.wants_write() || server.wants_write() {
            carry(&mut client, &mut server)?;
            carry(&mut server, &mut client)?;
        }
        self.principal(server.peer_certificates().and_then(<[_]>::first)).map(drop)
    }
}

fn carry(from: &mut Connection, to: &mut Connection) -> Result<(), String> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).map_err(|error| error.to_string())?;
    }
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest).map_err(|error| error.to_string())?;
        to.process_new_packets().map_err(|error| explain(&error))?;
    }
    Ok(())
}

pub fn server_config(get: Lookup) -> Result<Arc<ServerConfig>, TlsError> {
    Ok(Acceptor::new(get)?.config)
}

pub fn client_config(get: Lookup) -> Result<Arc<ClientConfig>, TlsError> {
    let options = Options::read(get, Side::Client)?;
    let trust = match stores::trusted(get)? {
        Some(trusted) => Trust::of(trusted, &options.provider),
        None => Trust::of_system(&options.provider)?,
    };
    let builder = ClientConfig::builder_with_provider(options.provider.clone())
        .with_protocol_versions(&options.versions)
        .expect("each version has a cipher suite")
        .dangerous()
        .with_custom_certificate_verifier(ServerVerifier::new(trust, options::checks_names(get)?));
    let mut config = match stores::identity(get, &options.provider)? {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// The key store's certificates, its own first. Empty without a key store.
pub fn certificates(get: Lookup) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let identity = stores::identity(get, &options::provider())?;
    Ok(identity.map(|it| it.cert).unwrap_or_default())
}

/// The name that a server at `host` must show. An IPv6 address has no brackets.
pub fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    let without_zone = host.split('%').next().unwrap_or(host);
    ServerName::try_from(without_zone.to_owned())
        .map_err(|_| io::Error::other(format!("{host:?} is not a name that a certificate can have")))
}

/// A setting that is empty counts as unset.
fn value(get: Lookup, key: &str) -> Option<String> {
    get(key).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}
