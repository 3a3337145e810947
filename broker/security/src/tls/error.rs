//! What is wrong with a setting or a handshake, with the cure.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError, Error, InvalidMessage};

/// It quotes no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {reason}")]
pub struct TlsError {
    pub key: &'static str,
    pub reason: String,
}

impl TlsError {
    pub(super) fn new(key: &'static str, reason: impl Into<String>) -> Self {
        Self { key, reason: reason.into() }
    }
}

/// A sentence in which "it" is the peer.
pub fn explain(error: &Error) -> String {
    use CertificateError::*;
    let text = match error {
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "its certificate is not signed by an authority in the trust store (ssl.truststore.location)"
        }
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "its certificate has expired",
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "its certificate is not valid yet; check the clocks"
        }
        Error::InvalidCertificate(NotValidForNameContext { expected, .. }) => {
            return format!(
                "its certificate is not for {}; add that name to the certificate's subjectAltName, or set \
                 ssl.endpoint.identification.algorithm to nothing",
                expected.to_str()
            );
        }
        Error::InvalidCertificate(InvalidPurpose | InvalidPurposeContext { .. }) => {
            "its certificate's extendedKeyUsage forbids this use; a node's needs serverAuth and clientAuth"
        }
        Error::InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => "its certificate uses an algorithm that is not supported, such as SHA-1, DSA or P-521",
        Error::InvalidCertificate(Other(cause)) => return format!("its certificate is refused: {cause}"),
        Error::NoCertificatesPresented => "it has no certificate, and ssl.client.auth is required",
        Error::AlertReceived(Alert::CertificateRequired) => {
            "it demands a client certificate; set ssl.keystore.location"
        }
        Error::AlertReceived(
            alert @ (Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::UnsupportedCertificate
            | Alert::DecryptError),
        ) => {
            return format!(
                "it refused this side's certificate ({alert:?}); check its trust store, and the names"
            );
        }
        Error::PeerIncompatible(cause) => {
            return format!(
                "it shares no TLS version, cipher suite or algorithm with this side ({cause:?}); see \
                 ssl.enabled.protocols and ssl.cipher.suites"
            );
        }
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "it does not speak TLS; check security.protocol and the port",
        other => return other.to_string(),
    };
    text.to_owned()
}

/// Rewords an error that wraps one of rustls, and keeps its kind.
pub fn explain_io(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(inner) => io::Error::new(error.kind(), format!("TLS failed: {}", explain(inner))),
        None => error,
    }
}
