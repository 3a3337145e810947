//! The key store and the trust store. A file's content tells its format, whatever `ssl.*.type` says: the
//! default there is JKS, under which Java opens PKCS#12 too.

use std::fs::{self, File};
use std::io::{self, Read};

use ring::digest::{Context, SHA256};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::certificate::Certificate;
use super::{Lookup, TlsError, pem, pkcs12, value};

pub const KEYSTORE: &str = "ssl.keystore.location";
pub const TRUSTSTORE: &str = "ssl.truststore.location";
const KEYSTORE_PASSWORD: &str = "ssl.keystore.password";
const TRUSTSTORE_PASSWORD: &str = "ssl.truststore.password";
const INLINE_KEY: &str = "ssl.keystore.key";
const INLINE_CHAIN: &str = "ssl.keystore.certificate.chain";
const INLINE_TRUSTED: &str = "ssl.truststore.certificates";
const MAX_FILE_BYTES: u64 = 4 << 20;

type Certificates = Vec<CertificateDer<'static>>;

enum Content {
    Pem(String),
    Binary(Vec<u8>),
}

fn read(path: &str) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over 4 MiB"));
    }
    Ok(bytes)
}

fn content(path: &str) -> Result<Content, String> {
    let bytes = read(path).map_err(|error| format!("cannot read it: {error}"))?;
    let text = match bytes[..] {
        [] => return Err("it is empty".into()),
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => {
            return Err(
                "it is in Java's own JKS format; convert it with `keytool -importkeystore -srckeystore \
                        OLD -destkeystore NEW.p12 -deststoretype PKCS12`"
                    .into(),
            );
        }
        // Windows PowerShell redirects into UTF-16.
        [0xff, 0xfe, ..] => bytes[2..].iter().step_by(2).map(|&byte| char::from(byte)).collect(),
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    };
    Ok(if pem::is_pem(&text) { Content::Pem(text) } else { Content::Binary(bytes) })
}

/// A digest of the store files, which changes when they do.
pub fn fingerprint(get: Lookup) -> Vec<u8> {
    let mut digest = Context::new(&SHA256);
    for path in [KEYSTORE, TRUSTSTORE].into_iter().filter_map(|key| value(get, key)) {
        digest.update(&read(&path).unwrap_or_else(|error| error.to_string().into_bytes()));
    }
    digest.finish().as_ref().to_vec()
}

/// This side's key, with its certificate first in the chain.
pub fn identity(get: Lookup, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, TlsError> {
    let store_password = value(get, KEYSTORE_PASSWORD);
    let key_password = value(get, "ssl.key.password");
    match (value(get, KEYSTORE), value(get, INLINE_KEY), value(get, INLINE_CHAIN)) {
        (None, None, None) => Ok(None),
        (Some(path), None, None) => {
            let from_file = || match content(&path)? {
                Content::Pem(text) => {
                    let key = pem::key(&text, key_password.or(store_password).as_deref())?;
                    let key =
                        key.ok_or("it has no private key; put the key and the certificates in one file")?;
                    certify(key, pem::certificates(&text)?, provider)
                }
                Content::Binary(bytes) => {
                    let password = store_password.or(key_password);
                    let store = pkcs12::Store::open(&bytes, password.as_deref(), KEYSTORE_PASSWORD)?;
                    let (key, all) = store.key().ok_or("it has no private key; is it the trust store?")?;
                    let mut identity = certify(key, all, provider)?;
                    identity.cert = issuers_only(identity.cert);
                    Ok(identity)
                }
            };
            from_file().map(Some).map_err(|why| TlsError::new(KEYSTORE, format!("{path:?}: {why}")))
        }
        (Some(_), ..) => {
            Err(TlsError::new(KEYSTORE, format!("set either this or {INLINE_KEY} and its chain")))
        }
        (None, None, Some(_)) => Err(TlsError::new(INLINE_KEY, format!("{INLINE_CHAIN} needs its key"))),
        (None, Some(_), None) => {
            Err(TlsError::new(INLINE_CHAIN, format!("{INLINE_KEY} needs its certificate")))
        }
        (None, Some(key), Some(chain)) => {
            let bad_key = |why| TlsError::new(INLINE_KEY, why);
            let chain = pem::certificates(&chain).map_err(|why| TlsError::new(INLINE_CHAIN, why))?;
            let key = pem::key(&key, key_password.as_deref()).map_err(bad_key)?;
            let key = key.ok_or_else(|| bad_key("it has no PEM block with a private key".into()))?;
            certify(key, chain, provider).map(Some).map_err(bad_key)
        }
    }
}

fn certify(
    key: PrivateKeyDer<'static>,
    mut chain: Certificates,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, String> {
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        "the key is not supported; use RSA of 2048 to 4096 bits, EC on P-256 or P-384, or Ed25519".to_owned()
    })?;
    check(&chain)?;
    let public = key.public_key();
    let is_own = |der: &CertificateDer| {
        Certificate::parse(der).zip(public.as_ref()).is_some_and(|(it, public)| it.has_key(public))
    };
    let own = chain.iter().position(is_own).ok_or("none of the certificates belongs to the key")?;
    chain[..=own].rotate_right(1);
    Ok(CertifiedKey::new(chain, key))
}

/// Keeps the first certificate and its issuers, in order.
fn issuers_only(mut others: Certificates) -> Certificates {
    let mut chain = vec![others.remove(0)];
    while let Some(last) =
        chain.last().and_then(|der| Certificate::parse(der)).filter(|it| !it.is_self_issued())
        && let Some(next) =
            others.iter().position(|der| Certificate::parse(der).is_some_and(|it| last.names_as_issuer(&it)))
    {
        chain.push(others.remove(next));
    }
    chain
}

fn check(certificates: &[CertificateDer]) -> Result<(), String> {
    match certificates.iter().position(|der| Certificate::parse(der).is_none()) {
        _ if certificates.is_empty() => Err("there is no certificate".into()),
        Some(index) => Err(format!("certificate {} is malformed", index + 1)),
        None => Ok(()),
    }
}

/// Never empty.
pub fn trusted(get: Lookup) -> Result<Option<Certificates>, TlsError> {
    let checked = |all: Certificates| check(&all).map(|()| Some(all));
    match (value(get, TRUSTSTORE), value(get, INLINE_TRUSTED)) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(TlsError::new(TRUSTSTORE, format!("set either this or {INLINE_TRUSTED}"))),
        (None, Some(text)) => {
            pem::certificates(&text).and_then(checked).map_err(|why| TlsError::new(INLINE_TRUSTED, why))
        }
        (Some(path), None) => {
            let from_file = || match content(&path)? {
                Content::Pem(text) => pem::certificates(&text),
                Content::Binary(der) if Certificate::parse(&der).is_some() => Ok(vec![der.into()]),
                Content::Binary(bytes) => {
                    let password = value(get, TRUSTSTORE_PASSWORD);
                    Ok(pkcs12::Store::open(&bytes, password.as_deref(), TRUSTSTORE_PASSWORD)?.trusted())
                }
            };
            from_file().and_then(checked).map_err(|why| TlsError::new(TRUSTSTORE, format!("{path:?}: {why}")))
        }
    }
}
