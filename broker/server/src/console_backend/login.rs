//! Who sends an HTTP request: a SASL user by Basic authentication, a certificate's owner, or nobody.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_http::Client;
use millrace_http::api::ApiError;
use millrace_security::Principal;
use millrace_state::access::{ScramCredential, ScramMechanism};
use millrace_state::metadata::Image;
use ring::hmac;
use tracing::warn;

use crate::authentication::check_password;
use crate::caller::Caller;
use crate::config::{BrokerConfig, HttpSettings, Listener};
use crate::http::Context;
use crate::metrics::{self, Event};

/// An address may fail this often at once, and then once for each `FAILURE_COST`.
const FREE_FAILURES: u32 = 10;
const FAILURE_COST: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 4096;
const MAX_KNOWN: usize = 1024;
const QUEUE_PATIENCE: Duration = Duration::from_secs(10);

type Credentials = Vec<(ScramMechanism, Arc<ScramCredential>)>;

pub struct Logins {
    /// Random, so that what is remembered of a password is of no use outside this process.
    key: hmac::Key,
    memory: Mutex<Memory>,
    /// One password is hashed at a time.
    hashing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Memory {
    /// Logins that were right, by their digest. One holds while its user's credentials stay the same.
    known: HashMap<Vec<u8>, (Principal, Credentials)>,
    /// When each address will have paid for its failures.
    debts: HashMap<IpAddr, Instant>,
}

impl Default for Logins {
    fn default() -> Self {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &ring::rand::SystemRandom::new());
        Self {
            key: key.expect("the kernel gives random bytes"),
            memory: Mutex::default(),
            hashing: Arc::default(),
        }
    }
}

struct Attempt {
    user: String,
    password: String,
    digest: Vec<u8>,
    network: IpAddr,
}

pub async fn log_in(context: &Arc<Context>, request: &Parts) -> Result<Caller, ApiError> {
    let client = request.extensions.get::<Client>().expect("the listener names each request's client");
    let caller = |principal| Caller { principal, peer: client.address, listener: HttpSettings::NAME.into() };
    let config = &context.config;
    let takes_passwords = doors(config).any(|listener| listener.protocol.has_sasl());
    // Without SASL, this header is meant for a proxy in front of the broker.
    if let Some(header) = request.headers.get(AUTHORIZATION).filter(|_| takes_passwords) {
        return by_password(context, header.as_bytes(), client.address.ip()).await.map(caller);
    }
    if let (Some(certificate), Some(acceptor)) =
        (&client.certificate, context.tls.acceptor(HttpSettings::NAME))
    {
        let principal = acceptor.principal(Some(&certificate.as_slice().into()));
        return principal
            .map(caller)
            .map_err(|why| ApiError::new(StatusCode::FORBIDDEN, "LOGIN_FAILED", why));
    }
    // One open listener is not enough: it may be the brokers' own, on a network that clients can't reach.
    if doors(config).all(|listener| admits_anyone(config, listener)) {
        return Ok(caller(Principal::anonymous()));
    }
    Err(match takes_passwords {
        true => {
            ApiError::new(StatusCode::UNAUTHORIZED, "LOGIN_REQUIRED", "log in as a SASL user: curl -u USER")
        }
        false => ApiError::new(
            StatusCode::FORBIDDEN,
            "LOGIN_REQUIRED",
            "log in with a client certificate, for which http.listener must use https and ssl.client.auth",
        ),
    })
}

/// The listeners whose rules HTTP follows.
fn doors(config: &BrokerConfig) -> impl Iterator<Item = &Listener> {
    config.listeners.iter().chain(config.quorum.listener.iter().filter(|_| config.listeners.is_empty()))
}

fn admits_anyone(config: &BrokerConfig, listener: &Listener) -> bool {
    let client_auth = config.for_listener(&listener.name, "ssl.client.auth");
    let wants_certificate = client_auth.is_some_and(|it| it.trim().eq_ignore_ascii_case("required"));
    !(listener.protocol.has_sasl() || (listener.protocol.has_tls() && wants_certificate))
}

async fn by_password(context: &Arc<Context>, header: &[u8], address: IpAddr) -> Result<Principal, ApiError> {
    let failed = |message| ApiError::new(StatusCode::UNAUTHORIZED, "LOGIN_FAILED", message);
    let login = basic_login(header).unwrap_or_default();
    let (user, password) =
        login.split_once(':').ok_or_else(|| failed("the login is not Basic USER:PASSWORD"))?;
    let logins = &context.logins;
    let digest = hmac::sign(&logins.key, login.as_bytes()).as_ref().to_vec();
    let attempt = Attempt { user: user.into(), password: password.into(), digest, network: network(address) };
    let image = context.image().ok_or_else(super::starting)?;
    if let Some(principal) = logins.memory().recall(&attempt, &image, Instant::now())? {
        return Ok(principal);
    }
    let turn = tokio::time::timeout(QUEUE_PATIENCE, logins.hashing.clone().lock_owned()).await;
    let turn = turn.map_err(|_| too_many("too many logins are waiting", FAILURE_COST))?;
    // Those before it in the queue may have proved this login, or used up the address's failures.
    if let Some(principal) = logins.memory().recall(&attempt, &image, Instant::now())? {
        return Ok(principal);
    }
    let context = context.clone();
    // It notes the outcome itself, so a client can't avoid the cost of a failure by hanging up.
    let checking = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let principal = check_password(&context.config, &image, &attempt.user, &attempt.password);
        let is_first_failure =
            context.logins.memory().note(attempt, principal.clone(), &image, Instant::now());
        if principal.is_none() {
            metrics::count(Event::FailedLogin);
        }
        if is_first_failure {
            warn!("an HTTP login from {address} failed: wrong user name or password");
        }
        principal
    });
    checking.await.ok().flatten().ok_or_else(|| failed("wrong user name or password"))
}

fn basic_login(header: &[u8]) -> Option<String> {
    let (scheme, encoded) = str::from_utf8(header).ok()?.split_once(' ')?;
    let decoded = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(decoded).ok()
}

/// One IPv6 host may use any address of its /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn too_many(message: &str, wait: Duration) -> ApiError {
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TOO_MANY_LOGINS", message).retry_after(wait)
}

impl Logins {
    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no holder panics")
    }
}

impl Memory {
    /// The debt comes first, or an address could go on guessing at the known logins.
    fn recall(&self, attempt: &Attempt, image: &Image, now: Instant) -> Result<Option<Principal>, ApiError> {
        let debt = self.debts.get(&attempt.network).map_or(Duration::ZERO, |paid| *paid - now);
        let wait = debt.saturating_sub(FAILURE_COST * (FREE_FAILURES - 1));
        if !wait.is_zero() {
            return Err(too_many("too many logins from this address have failed", wait));
        }
        let known = self.known.get(&attempt.digest).filter(|(_, it)| it == image.scram.of(&attempt.user));
        Ok(known.map(|(principal, _)| principal.clone()))
    }

    /// Tells whether this is the first failure of an address that had no debt.
    fn note(&mut self, attempt: Attempt, outcome: Option<Principal>, image: &Image, now: Instant) -> bool {
        if let Some(principal) = outcome {
            if self.known.len() >= MAX_KNOWN {
                self.known.clear();
            }
            self.known.insert(attempt.digest, (principal, image.scram.of(&attempt.user).to_vec()));
            return false;
        }
        self.debts.retain(|_, paid| *paid > now);
        if self.debts.len() >= MAX_ADDRESSES && !self.debts.contains_key(&attempt.network) {
            return false;
        }
        let paid = self.debts.entry(attempt.network).or_insert(now);
        *paid += FAILURE_COST;
        *paid == now + FAILURE_COST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(address: &str, digest: u8) -> Attempt {
        let network = network(address.parse().unwrap());
        Attempt { user: "alice".into(), password: String::new(), digest: vec![digest], network }
    }

    #[test]
    fn failures_shut_out_their_network_for_a_while_even_with_a_known_login() {
        let (mut memory, image, now) = (Memory::default(), Image::default(), Instant::now());
        memory.note(attempt("2001:db8::1", 0), Some(Principal::user("alice")), &image, now);
        for nth in 0..FREE_FAILURES {
            let guess = attempt(&format!("2001:db8::{nth}"), 1);
            assert!(memory.recall(&guess, &image, now).unwrap().is_none());
            assert_eq!(memory.note(guess, None, &image, now), nth == 0);
        }
        assert!(memory.recall(&attempt("2001:db8::1", 0), &image, now).is_err());
        assert!(memory.recall(&attempt("2001:db8:0:1::1", 0), &image, now).unwrap().is_some());
        assert!(memory.recall(&attempt("2001:db8::1", 0), &image, now + FAILURE_COST).unwrap().is_some());
    }
}
