//! The settings that choose versions, cipher suites and checks.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::{Lookup, TlsError, value};

const PROTOCOLS: &str = "ssl.enabled.protocols";
const SUITES: &str = "ssl.cipher.suites";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Server,
    Client,
}

pub struct Options {
    pub provider: Arc<CryptoProvider>,
    /// Never empty, and each has a cipher suite.
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

impl Options {
    pub fn read(get: Lookup, side: Side) -> Result<Self, TlsError> {
        let mut versions = versions(get, side)?;
        let mut provider = provider();
        provider.cipher_suites.retain(|suite| versions.contains(&suite.version()));
        if let Some(list) = value(get, SUITES) {
            // Lists written for Java name suites that rustls has left behind, beside some that it has.
            let known = std::mem::take(&mut provider.cipher_suites);
            let named = |name| known.iter().find(|suite| java_name(suite) == name).copied();
            provider.cipher_suites = items(&list).filter_map(named).collect();
            if provider.cipher_suites.is_empty() {
                let names: Vec<_> = known.iter().map(java_name).collect();
                return Err(TlsError::new(SUITES, format!("name at least one of {}", names.join(", "))));
            }
        }
        versions.retain(|version| provider.cipher_suites.iter().any(|suite| suite.version() == *version));
        Ok(Self { provider: Arc::new(provider), versions })
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds wherever Rust and cc do")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

fn versions(get: Lookup, side: Side) -> Result<Vec<&'static SupportedProtocolVersion>, TlsError> {
    let mut versions = Vec::new();
    for name in items(value(get, PROTOCOLS).as_deref().unwrap_or("TLSv1.2,TLSv1.3")) {
        match name {
            "TLSv1.3" => versions.push(&TLS13),
            "TLSv1.2" => versions.push(&TLS12),
            // Java has switched these off as well.
            "TLSv1.1" | "TLSv1" | "SSLv3" | "SSLv2Hello" => {}
            _ => return Err(TlsError::new(PROTOCOLS, format!("{name:?} is neither TLSv1.2 nor TLSv1.3"))),
        }
    }
    match value(get, "ssl.protocol").as_deref() {
        Some("TLSv1.2") if side == Side::Client && versions.contains(&&TLS12) => versions = vec![&TLS12],
        None | Some("TLS" | "SSL" | "TLSv1.2" | "TLSv1.3") => {}
        Some(_) => return Err(TlsError::new("ssl.protocol", "write TLSv1.2 or TLSv1.3")),
    }
    if versions.is_empty() {
        return Err(TlsError::new(PROTOCOLS, "older versions are not supported; add TLSv1.2 or TLSv1.3"));
    }
    Ok(versions)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

impl ClientAuth {
    pub fn read(get: Lookup) -> Result<Self, TlsError> {
        const KEY: &str = "ssl.client.auth";
        match value(get, KEY).map(|text| text.to_lowercase()).as_deref() {
            None | Some("none") => Ok(Self::None),
            Some("requested") => Ok(Self::Requested),
            Some("required") => Ok(Self::Required),
            Some(_) => Err(TlsError::new(KEY, "write none, requested or required")),
        }
    }
}

/// Whether a client compares the server's certificate with the name that it dialled.
pub fn checks_names(get: Lookup) -> Result<bool, TlsError> {
    const KEY: &str = "ssl.endpoint.identification.algorithm";
    match get(KEY).map(|text| text.trim().to_lowercase()).as_deref() {
        None | Some("https") => Ok(true),
        // librdkafka's files say `none`.
        Some("" | "none") => Ok(false),
        Some(_) => Err(TlsError::new(KEY, "write https, or nothing to accept any name")),
    }
}
