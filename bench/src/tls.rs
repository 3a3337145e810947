//! The certificate and the settings with which both systems serve TLS.

use std::fs;
use std::path::{Path, PathBuf};

/// The client allows nothing else, so both systems use the same.
const CLIENT_SETTINGS: &str = "security.protocol=SSL\nssl.enabled.protocols=TLSv1.3\n\
                               ssl.cipher.suites=TLS_AES_128_GCM_SHA256\nssl.truststore.type=PEM\n";
/// With an SSL listener, Kafka no longer assumes that the controller's is plaintext.
pub const KAFKA_SETTINGS: &str =
    "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT";

pub struct Tls {
    pub broker_settings: String,
    pub client_file: PathBuf,
}

impl Tls {
    pub fn create_in(folder: &Path) -> anyhow::Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let (key, certificate) = (one_line(&made.signing_key.serialize_pem()), one_line(&made.cert.pem()));
        let client_file = folder.join("tls.properties");
        fs::write(&client_file, format!("{CLIENT_SETTINGS}ssl.truststore.certificates={certificate}\n"))?;
        let broker_settings = format!(
            "ssl.keystore.type=PEM\nssl.keystore.key={key}\nssl.keystore.certificate.chain={certificate}"
        );
        Ok(Self { broker_settings, client_file })
    }
}

fn one_line(pem: &str) -> String {
    pem.replace('\n', "\\n")
}
