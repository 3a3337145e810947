//! Who a client is to the brokers, and how it tells a refusal from a broken connection.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::SaslHandshakeRequest;
use millrace_security::sasl::{Exchange, Login, LoginError, Progress};
use millrace_security::{ClientSecurity, tls};
use millrace_wire::ErrorCode;

use crate::tls::Tls;
use crate::witnesses::Witnesses;
use crate::{ClientError, Connection, Settings};

/// Ignoring one of these would change how the client logs in, or whom it trusts.
const JAVA_CLASSES: [&str; 4] = [
    "sasl.client.callback.handler.class",
    "sasl.login.callback.handler.class",
    "sasl.login.class",
    "ssl.engine.factory.class",
];
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The rest is for the requests that are on their way.
const USED_SHARE_OF_SESSION: f64 = 0.8;
/// A record of type alert, in any version of TLS.
const TLS_ALERT: [u8; 2] = [0x15, 3];

/// All that opening a connection takes, but for the address.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    pub client_id: Arc<str>,
    pub security: Arc<ClientSecurity>,
}

impl Dialer {
    pub fn plaintext(client_id: &str) -> Self {
        Self { client_id: client_id.into(), security: Arc::default() }
    }

    /// Connects, negotiates versions and logs in. `timeout` bounds each wait, now and in later calls.
    pub fn open(&self, address: &str, timeout: Duration) -> Result<Connection, ClientError> {
        Connection::open_among(
            Witnesses { dialer: self.clone(), addresses: Arc::default() },
            address,
            timeout,
        )
    }

    pub(crate) fn start_tls(&self, address: &str) -> Result<Option<Box<Tls>>, ClientError> {
        let started = self.security.tls.as_ref().map(|config| Tls::to(address, config));
        started.transpose().map_err(|cause| ClientError::refused(address, cause))
    }

    /// Explains a hang-up at a connection's first request, which is all that a broker says to a client that
    /// should have logged in.
    pub(crate) fn missing_login(&self, address: &str, error: &ClientError) -> Option<ClientError> {
        if self.security.login.is_some() || !matches!(error, ClientError::Disconnected { .. }) {
            return None;
        }
        let mut probe = self.open(address, PROBE_TIMEOUT).ok()?;
        probe.is_used = true;
        let answer = probe.request(&SaslHandshakeRequest::default(), 1..=1).ok()?;
        (answer.error_code == ErrorCode::UnsupportedSaslMechanism.code()).then(|| {
            let protocol = if self.security.tls.is_some() { "SASL_SSL" } else { "SASL_PLAINTEXT" };
            let offered: Vec<_> = answer.mechanisms.iter().map(|name| name.escape_debug().to_string()).collect();
            let cure = format!(
                "it needs a login. Set security.protocol={protocol}, sasl.mechanism ({}) and sasl.jaas.config",
                offered.join(" or ")
            );
            ClientError::refused(address, cure)
        })
    }
}

/// Takes `security.protocol` out of `settings`, with the keys that this protocol uses.
pub(crate) fn take_from(settings: &mut Settings) -> Result<ClientSecurity, ClientError> {
    let asked = RefCell::new(Vec::new());
    let security = ClientSecurity::from_properties(&|key: &str| {
        asked.borrow_mut().push(key.to_owned());
        settings.get(key).map(str::to_owned)
    });
    if security.as_ref().map_or(true, |it| it.tls.is_some() || it.login.is_some()) {
        JAVA_CLASSES.iter().try_for_each(|key| settings.refuse(key, "this client loads no Java classes"))?;
    }
    asked.into_inner().iter().for_each(|key| drop(settings.take(key)));
    security.map_err(|cause| ClientError::Config(cause.to_string()))
}

/// A login that is under way, on a connection with nothing else in flight.
pub(crate) struct LoggingIn {
    exchange: Exchange,
    user: String,
    is_renewal: bool,
    pub correlation_id: i32,
}

pub(crate) enum LoginStep {
    Send(Bytes),
    Done { renew_at: Option<Instant> },
}

impl LoggingIn {
    /// With the first frame to send.
    pub fn start(login: &Login, client_id: &str, is_renewal: bool) -> (Self, Bytes) {
        let (exchange, frame) = Exchange::start(login, client_id);
        let correlation_id = i32::from_be_bytes(*frame[8..].first_chunk().expect("a request has a header"));
        (Self { exchange, user: login.user.clone(), is_renewal, correlation_id }, frame)
    }

    pub fn step(&mut self, reply: Bytes, address: &str) -> Result<LoginStep, ClientError> {
        match self.exchange.step(reply) {
            Ok(Progress::Send(frame)) => Ok(LoginStep::Send(frame)),
            Ok(Progress::Done { lifetime }) => {
                let renew_at =
                    lifetime.map(|lifetime| Instant::now() + lifetime.mul_f64(USED_SHARE_OF_SESSION));
                Ok(LoginStep::Done { renew_at })
            }
            // Kafka allows a connection one renewal in a second. A new connection is always allowed.
            Err(error @ LoginError::NotAsked) if self.is_renewal => {
                Err(ClientError::disconnected(address, &io::Error::other(error.to_string())))
            }
            Err(error) => {
                Err(ClientError::refused(address, format!("logging in as {:?}: {error}", self.user)))
            }
        }
    }
}

/// `start` is what a broker has sent first to a client without TLS.
pub(crate) fn check_plaintext(start: &[u8], address: &str) -> Result<(), ClientError> {
    match start.starts_with(&TLS_ALERT) {
        true => Err(ClientError::refused(address, "it speaks TLS. Set security.protocol to SSL or SASL_SSL")),
        false => Ok(()),
    }
}

/// For a failure before the broker's first answer, if TLS or the lack of it may be the cause.
pub(crate) fn explain_greeting(cause: &io::Error, tls: Option<&Tls>, address: &str) -> Option<ClientError> {
    if let Some(error) = cause.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        return Some(ClientError::refused(address, format!("TLS failed: {}", tls::explain(error))));
    }
    // A broker that is stopping or full does the same, so these may be tried again.
    let cause = match (cause.kind(), tls) {
        (ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe, tls) => match tls {
            Some(tls) if tls.is_handshaking() => {
                "the broker closed it during the TLS handshake. If this port has no TLS, set security.protocol \
                 to PLAINTEXT or SASL_PLAINTEXT"
            }
            Some(_) => "the broker closed it after the TLS handshake. It may need another client certificate",
            None => {
                "the broker closed it at once. If this port has TLS, set security.protocol to SSL or SASL_SSL"
            }
        },
        _ => return None,
    };
    Some(ClientError::Disconnected { address: address.to_owned(), cause: cause.to_owned() })
}
