//! A certificate authority for one test, and the PEM files that it issues.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// Its files are removed with it.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
    issued: AtomicUsize,
}

/// A key and a certificate, which may serve and connect.
pub struct Identity {
    /// Has both.
    pub path: PathBuf,
    pub key_pem: String,
    pub certificate_pem: String,
    authority_path: PathBuf,
}

pub type Settings = Vec<(String, String)>;

/// For a certificate whose subject is `CN=common_name`.
pub fn parameters(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut parameters = CertificateParams::new(hosts).expect("the hosts are ASCII");
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters
}

fn store(kind: &str, path: &Path) -> Settings {
    vec![
        (format!("ssl.{kind}.type"), "PEM".into()),
        (format!("ssl.{kind}.location"), path.display().to_string()),
    ]
}

impl Authority {
    #[expect(clippy::new_without_default, reason = "each one is different")]
    pub fn new() -> Self {
        let mut parameters = parameters(&format!("authority {}", uuid::Uuid::new_v4()), &[]);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().expect("a key"));
        let folder = tempfile::Builder::new().prefix("millrace-test-").tempdir().expect("a temporary folder");
        let authority =
            Self { issuer: issuer.expect("it signs itself"), folder, issued: AtomicUsize::new(0) };
        fs::write(authority.pem_path(), authority.pem()).expect("the certificate is written");
        authority
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn pem_path(&self) -> PathBuf {
        self.folder.path().join("authority.pem")
    }

    /// For a client that trusts this authority and has no certificate.
    pub fn settings(&self) -> Settings {
        store("truststore", &self.pem_path())
    }

    /// For `localhost` and `127.0.0.1`. Its principal is `User:CN=name`.
    pub fn server(&self, name: &str) -> Identity {
        self.issue(&parameters(name, &["localhost", "127.0.0.1"]))
    }

    /// Its principal is `User:CN=name`.
    pub fn client(&self, name: &str) -> Identity {
        self.issue(&parameters(name, &[]))
    }

    pub fn issue(&self, parameters: &CertificateParams) -> Identity {
        let key = KeyPair::generate().expect("a key");
        let certificate_pem = parameters.signed_by(&key, &self.issuer).expect("it is signed").pem();
        let path = self.folder.path().join(format!("{}.pem", self.issued.fetch_add(1, Ordering::Relaxed)));
        let key_pem = key.serialize_pem();
        fs::write(&path, format!("{key_pem}{certificate_pem}")).expect("the key store is written");
        Identity { path, key_pem, certificate_pem, authority_path: self.pem_path() }
    }
}

impl Identity {
    /// The key store, and a trust store with its authority. They suit a broker and a client alike.
    pub fn settings(&self) -> Settings {
        [store("keystore", &self.path), store("truststore", &self.authority_path)].concat()
    }
}
