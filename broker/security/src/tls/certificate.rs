//! The parts of an X.509 certificate that webpki does not show, or shows only for version 3.

use std::time::SystemTime;

use rustls::CertificateError;
use rustls::pki_types::{SignatureVerificationAlgorithm, UnixTime};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::{TbsCertificate, Version};

use super::subject;

type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

#[derive(Debug)]
pub struct Certificate {
    parsed: x509_cert::Certificate,
    /// The bytes that the issuer signed.
    signed: Vec<u8>,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let signed = Vec::<AnyRef>::from_der(der).ok()?.first()?.to_der().ok()?;
        Some(Self { parsed: x509_cert::Certificate::from_der(der).ok()?, signed })
    }

    fn fields(&self) -> &TbsCertificate {
        self.parsed.tbs_certificate()
    }

    pub fn subject_name(&self) -> String {
        subject::rfc2253(self.fields().subject())
    }

    pub fn subject_der(&self) -> Option<Vec<u8>> {
        self.fields().subject().to_der().ok()
    }

    pub fn public_key_der(&self) -> Option<Vec<u8>> {
        self.fields().subject_public_key_info().to_der().ok()
    }

    pub fn expires(&self) -> SystemTime {
        self.fields().validity().not_after.to_system_time()
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = self.fields().validity();
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet)
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired)
        } else {
            Ok(())
        }
    }

    pub fn is_version_1(&self) -> bool {
        self.fields().version() == Version::V1 && self.fields().extensions().is_none()
    }

    pub fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub fn names_as_issuer(&self, other: &Self) -> bool {
        self.fields().issuer() == other.fields().subject()
    }

    /// Whether it may vouch for others. Version 1 has no way to say so, and is taken for a root if self-issued.
    pub fn is_authority(&self) -> bool {
        match self.fields().get_extension::<BasicConstraints>() {
            Ok(Some((_, constraints))) => constraints.ca,
            _ => self.is_version_1() && self.is_self_issued(),
        }
    }

    pub fn constrains_names(&self) -> bool {
        self.fields().extensions().into_iter().flatten().any(|it| it.extn_id == NameConstraints::OID)
    }

    /// The common name, if no DNS name among the alternative ones overrides it.
    pub fn fallback_host(&self) -> Option<String> {
        let alternatives = self.fields().get_extension::<SubjectAltName>().ok()?;
        let mut names = alternatives.iter().flat_map(|(_, names)| &names.0);
        if names.any(|name| matches!(name, GeneralName::DnsName(_))) {
            return None;
        }
        subject::common_name(self.fields().subject())
    }

    pub fn has_key(&self, public_key_info: &[u8]) -> bool {
        let own = &self.fields().subject_public_key_info().subject_public_key;
        SubjectPublicKeyInfoOwned::from_der(public_key_info).is_ok_and(|it| it.subject_public_key == *own)
    }

    /// Whether this certificate's key made `signature`, by one of these algorithms.
    pub fn has_signed(&self, message: &[u8], signature: &[u8], algorithms: Algorithms) -> bool {
        let key = self.fields().subject_public_key_info();
        let Some(key_bytes) = key.subject_public_key.as_bytes() else { return false };
        let mut fitting = algorithms.iter().filter(|it| is_named(&key.algorithm, &it.public_key_alg_id()));
        fitting.any(|algorithm| algorithm.verify_signature(key_bytes, message, signature).is_ok())
    }

    pub fn check_issued_by<'a>(
        &self,
        mut issuers: impl Iterator<Item = &'a Self>,
        algorithms: Algorithms,
    ) -> Result<(), CertificateError> {
        let named = self.fields().signature();
        let fitting: Vec<_> =
            algorithms.iter().copied().filter(|it| is_named(named, &it.signature_alg_id())).collect();
        if fitting.is_empty() || named != self.parsed.signature_algorithm() {
            return Err(CertificateError::UnsupportedSignatureAlgorithmContext {
                signature_algorithm_id: named.to_der().unwrap_or_default(),
                supported_algorithms: algorithms.iter().map(|it| it.signature_alg_id()).collect(),
            });
        }
        let signature = self.parsed.signature().as_bytes().ok_or(CertificateError::BadEncoding)?;
        let is_issuer =
            |it: &Self| self.names_as_issuer(it) && it.has_signed(&self.signed, signature, &fitting);
        if issuers.any(is_issuer) { Ok(()) } else { Err(CertificateError::UnknownIssuer) }
    }
}

/// rustls gives an algorithm's identifier without its outer tag and length.
fn is_named(algorithm: &AlgorithmIdentifierOwned, identifier: &[u8]) -> bool {
    algorithm.to_der().is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|any| any.value() == identifier))
}
