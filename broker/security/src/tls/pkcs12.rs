//! PKCS#12 stores, as keytool and openssl make them.

use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::der::{Encode, Tag, TagNumber};

pub struct Store(Pkcs12Archive);

impl Store {
    pub fn open(bytes: &[u8], password: Option<&str>, password_key: &str) -> Result<Self, String> {
        Pkcs12Archive::from_pkcs12(bytes, password.unwrap_or("")).map(Self).map_err(|error| match error {
            Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_) if password.is_none() => {
                format!("it has a password; set {password_key}")
            }
            Error::MacError(_) => format!("{password_key} does not open it"),
            Error::UnpadError | Error::Pkcs5Error(_) => {
                format!("{password_key} does not open all of it; the key must have the store's password")
            }
            Error::DerError(_) => "it is neither PEM nor PKCS#12, or it has been cut short".into(),
            other => format!("this PKCS#12 file is not supported ({other}); export it as PEM"),
        })
    }

    /// The first key, and all certificates. Those that the store ties to the key come first.
    pub fn key(&self) -> Option<(PrivateKeyDer<'static>, Vec<CertificateDer<'static>>)> {
        let key = self.0.keys.first()?;
        let mut bags: Vec<_> = self.0.certs.iter().collect();
        bags.sort_by_key(|bag| bag.local_key_id.as_deref() != key.local_key_id.as_ref().map(AsRef::as_ref));
        let certificates = bags.iter().map(|bag| bag.cert.as_der().to_vec().into()).collect();
        Some((PrivateKeyDer::Pkcs8(key.key.as_der().to_vec().into()), certificates))
    }

    /// As in Java, a key's issuers are not trusted for being in its chain. openssl marks nothing as trusted,
    /// so in a store without keys all certificates count.
    pub fn trusted(&self) -> Vec<CertificateDer<'static>> {
        let bags = self.0.certs.iter();
        let trusted = bags.filter(|bag| bag.trusted || bag.local_key_id.is_some() || self.0.keys.is_empty());
        trusted.map(|bag| bag.cert.as_der().to_vec().into()).collect()
    }
}

/// Opens a PKCS#8 key under PBE-SHA1-3DES, for years the only cipher that Kafka read in PEM. The PKCS#12
/// library alone has that cipher, so the key goes into a store of its own.
pub fn decrypt_key(encrypted: &[u8], password: &str) -> Option<Vec<u8>> {
    const DATA: &str = "1.2.840.113549.1.7.1";
    const SHROUDED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
    let wrap = |tag, content: &[u8]| AnyRef::new(tag, content).ok()?.to_der().ok();
    let typed = |oid, content: &[u8]| {
        let explicit = wrap(Tag::ContextSpecific { constructed: true, number: TagNumber(0) }, content)?;
        wrap(Tag::Sequence, &[ObjectIdentifier::new(oid).ok()?.to_der().ok()?, explicit].concat())
    };
    let list_of = |item: &[u8]| typed(DATA, &wrap(Tag::OctetString, &wrap(Tag::Sequence, item)?)?);
    let safes = list_of(&list_of(&typed(SHROUDED_KEY_BAG, encrypted)?)?)?;
    let store = wrap(Tag::Sequence, &[3u8.to_der().ok()?, safes].concat())?;
    Some(Pkcs12Archive::from_pkcs12(&store, password).ok()?.keys.first()?.key.as_der().to_vec())
}
