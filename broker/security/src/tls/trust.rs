//! Checks a peer's certificate. webpki does it, except for three kinds that Java accepts and Kafka's guides
//! have long produced: one that is itself in the trust store, one of version 1, and a host in the common name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};

use super::certificate::Certificate;
use super::{TlsError, stores};

#[derive(Debug)]
pub struct Trust {
    /// The trust store. Empty with the system's authorities, for which no exception is made.
    listed: Vec<(CertificateDer<'static>, Certificate)>,
    /// Only authorities: a client whose own certificate is listed must not be able to sign other names.
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl Trust {
    pub fn of(trusted: Vec<CertificateDer<'static>>, provider: &Arc<CryptoProvider>) -> Self {
        let listed: Vec<_> =
            trusted.into_iter().filter_map(|der| Certificate::parse(&der).map(|it| (der, it))).collect();
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(listed.iter().filter(|it| it.1.is_authority()).map(|it| it.0.clone()));
        Self { listed, roots: Arc::new(roots), provider: provider.clone() }
    }

    pub fn of_system(provider: &Arc<CryptoProvider>) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err(TlsError::new(
                stores::TRUSTSTORE,
                "this system trusts no authority; name a trust store",
            ));
        }
        Ok(Self { listed: Vec::new(), roots: Arc::new(roots), provider: provider.clone() })
    }

    fn algorithms(&self) -> &WebPkiSupportedAlgorithms {
        &self.provider.signature_verification_algorithms
    }

    /// The verdict on a certificate that webpki can't judge.
    fn exception(&self, der: &CertificateDer, has_chain: bool, now: UnixTime) -> Option<Result<(), Error>> {
        if let Some((_, listed)) = self.listed.iter().find(|(listed, _)| listed == der) {
            return Some(listed.check_dates(now).map_err(Error::from));
        }
        let certificate = Certificate::parse(der)?;
        if !certificate.is_version_1() {
            // webpki would complain that it is an authority, which hides the cause.
            let is_stranger = certificate.is_self_issued() && certificate.is_authority();
            return is_stranger.then(|| Err(CertificateError::UnknownIssuer.into()));
        }
        let issuers =
            self.listed.iter().map(|it| &it.1).filter(|it| it.is_authority() && !it.constrains_names());
        let verdict = match certificate.check_issued_by(issuers, self.algorithms().all) {
            Err(CertificateError::UnknownIssuer) if has_chain => {
                let why = "it is of X.509 version 1, so its direct issuer must be in the trust store";
                Err(CertificateError::Other(OtherError(Arc::new(std::io::Error::other(why)))))
            }
            verdict => verdict.and_then(|()| certificate.check_dates(now)),
        };
        Some(verdict.map_err(Error::from))
    }

    fn check_tls12(&self, message: &[u8], der: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        let Some(old) = Certificate::parse(der).filter(Certificate::is_version_1) else {
            return crypto::verify_tls12_signature(message, der, signed, self.algorithms());
        };
        let mut schemes = self.algorithms().mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        match schemes.any(|(_, algorithms)| old.has_signed(message, signed.signature(), algorithms)) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn check_tls13(&self, message: &[u8], der: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        match Certificate::parse(der).filter(Certificate::is_version_1).and_then(|old| old.public_key_der()) {
            Some(key) => {
                crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, self.algorithms())
            }
            None => crypto::verify_tls13_signature(message, der, signed, self.algorithms()),
        }
    }

    /// Name constraints don't cover the common name, so it counts only where nobody has any.
    fn has_common_name(&self, der: &CertificateDer, chain: &[CertificateDer], name: &ServerName) -> bool {
        let ServerName::DnsName(host) = name else { return false };
        let is_unconstrained = !self.listed.is_empty()
            && self.listed.iter().all(|(_, it)| !it.constrains_names())
            && chain.iter().all(|der| Certificate::parse(der).is_some_and(|it| !it.constrains_names()));
        let Some(common) = Certificate::parse(der).and_then(|it| it.fallback_host()) else { return false };
        let is_match = match (common.strip_prefix("*."), host.as_ref().split_once('.')) {
            (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
            _ => common.eq_ignore_ascii_case(host.as_ref()),
        };
        is_unconstrained && is_match
    }
}

#[derive(Debug)]
pub struct ServerVerifier {
    trust: Trust,
    checks_names: bool,
}

impl ServerVerifier {
    pub fn new(trust: Trust, checks_names: bool) -> Arc<Self> {
        Arc::new(Self { trust, checks_names })
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let trust = &self.trust;
        trust.exception(der, !chain.is_empty(), now).unwrap_or_else(|| {
            let parsed = ParsedCertificate::try_from(der)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &trust.roots,
                chain,
                now,
                trust.algorithms().all,
            )
        })?;
        let has_name =
            || ParsedCertificate::try_from(der).and_then(|it| verify_server_name(&it, name)).is_ok();
        if self.checks_names && !has_name() && !trust.has_common_name(der, chain, name) {
            let (expected, presented) = (name.to_owned(), Vec::new());
            return Err(CertificateError::NotValidForNameContext { expected, presented }.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.trust.check_tls12(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.trust.check_tls13(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.algorithms().supported_schemes()
    }
}

#[derive(Debug)]
pub struct ClientVerifier {
    trust: Trust,
    /// `None` if the trust store has no authority.
    webpki: Option<Arc<dyn ClientCertVerifier>>,
    /// Java shows only a certificate whose issuer is among these.
    hints: Vec<DistinguishedName>,
    is_required: bool,
}

impl ClientVerifier {
    pub fn new(trust: Trust, is_required: bool) -> Arc<Self> {
        /// Java refuses a handshake message of over 32 KiB. With no hints, any issuer will do.
        const MAX_HINT_BYTES: usize = 24 << 10;
        let webpki = WebPkiClientVerifier::builder_with_provider(trust.roots.clone(), trust.provider.clone());
        let mut hints: Vec<_> = trust.listed.iter().filter_map(|(_, it)| it.subject_der()).collect();
        if hints.iter().map(Vec::len).sum::<usize>() > MAX_HINT_BYTES
            || trust.listed.iter().any(|(_, it)| !it.is_authority() && !it.is_self_issued())
        {
            hints.clear();
        }
        let hints = hints.into_iter().map(DistinguishedName::from).collect();
        Arc::new(Self { trust, webpki: webpki.build().ok(), hints, is_required })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match (self.trust.exception(der, !chain.is_empty(), now), &self.webpki) {
            (Some(verdict), _) => verdict.map(|()| ClientCertVerified::assertion()),
            (None, Some(webpki)) => webpki.verify_client_cert(der, chain, now),
            (None, None) => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.trust.check_tls12(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.trust.check_tls13(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.algorithms().supported_schemes()
    }
}
