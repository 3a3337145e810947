//! PEM as Kafka reads it: a properties file joins the lines, so any white space may stand for their ends.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::pkcs12;

const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";

pub fn is_pem(text: &str) -> bool {
    text.contains(BEGIN)
}

/// Each block's label and body.
fn blocks(text: &str) -> impl Iterator<Item = Result<(&str, &str), String>> {
    text.split(BEGIN).skip(1).map(|block| {
        let parts = block.split_once(DASHES).and_then(|(label, rest)| {
            let (body, _) = rest.split_once(&format!("-----END {label}{DASHES}"))?;
            Some((label, body))
        });
        parts.ok_or_else(|| "a PEM block has no END line; it may have been cut short".to_owned())
    })
}

fn decode(body: &str) -> Result<Vec<u8>, String> {
    // An environment variable or a flag keeps the `\n` that a properties file would have resolved.
    let digits: String = body.replace("\\n", "").replace("\\r", "").split_whitespace().collect();
    STANDARD.decode(digits).map_err(|_| "a PEM block is not valid Base64".to_owned())
}

pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let mut certificates = Vec::new();
    for block in blocks(text) {
        if let ("CERTIFICATE" | "X509 CERTIFICATE", body) = block? {
            certificates.push(decode(body)?.into());
        }
    }
    Ok(certificates)
}

/// The first key.
pub fn key(text: &str, password: Option<&str>) -> Result<Option<PrivateKeyDer<'static>>, String> {
    for block in blocks(text) {
        let (label, body) = block?;
        return Ok(Some(match label {
            "RSA PRIVATE KEY" | "EC PRIVATE KEY" if body.contains("Proc-Type") => {
                return Err("the key has OpenSSL's old encryption; convert it with \
                            `openssl pkcs8 -topk8 -in OLD -out NEW`"
                    .into());
            }
            "PRIVATE KEY" => PrivateKeyDer::Pkcs8(decode(body)?.into()),
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(decode(body)?.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(decode(body)?.into()),
            "ENCRYPTED PRIVATE KEY" => {
                let password = password.ok_or("the key is encrypted; set ssl.key.password")?;
                PrivateKeyDer::Pkcs8(decrypt(&decode(body)?, password)?.into())
            }
            _ => continue,
        }));
    }
    Ok(None)
}

fn decrypt(encrypted: &[u8], password: &str) -> Result<Vec<u8>, String> {
    let modern = EncryptedPrivateKeyInfoRef::try_from(encrypted).and_then(|key| key.decrypt(password));
    modern.ok().map(|key| key.as_bytes().to_vec()).or_else(|| pkcs12::decrypt_key(encrypted, password)).ok_or_else(
        || {
            "ssl.key.password does not open the key. If it is right, the cipher is not supported: convert the \
             key with `openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW`"
                .into()
        },
    )
}
