//! Who can reach the node: its addresses, its TLS stores and the passwords in its file.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use millrace_server::config::{BrokerConfig, Listener};
use millrace_server::preflight;

use super::finding::{Finding, Level, shell_word};

const OTHERS_READ: u32 = 0o004;
const OTHERS_ENTER: u32 = 0o001;

pub fn examine(config: &BrokerConfig) -> Vec<Finding> {
    let is_running = preflight::is_running(config);
    let listeners = || config.listeners.iter().chain(&config.quorum.listener);
    let mut findings: Vec<_> = listeners().map(|it| listener(it, is_running)).collect();
    if let Some(address) = &config.http.address {
        findings.push(match preflight::try_address("http.listener", &address.host, address.port) {
            Ok(address) => Finding::ok("listener", format!("HTTP can have {address}")),
            Err(refusal) => unbound("HTTP", refusal, is_running),
        });
    }
    const CURE: &str =
        "Name a store that this user may read, in a format of docs/security-tls.md, with its password";
    match preflight::open_stores(config) {
        Err(message) => findings.push(Finding::quoting(Level::Failure, "tls", &message, CURE)),
        Ok(flaws) if flaws.is_empty() => {
            let has_tls = config.http.is_secure || listeners().any(|it| it.protocol.has_tls());
            findings.extend(has_tls.then(|| Finding::ok("tls", "the stores open")));
        }
        Ok(flaws) => {
            let cure =
                "Put in a valid certificate for the advertised host, from an authority in the trust store";
            findings.extend(flaws.into_iter().map(|flaw| Finding::warning("tls", flaw, cure)));
        }
    }
    findings
}

fn listener(Listener { name, host, port, protocol, .. }: &Listener, is_running: bool) -> Finding {
    let found = preflight::try_address("listeners", host, *port);
    // The port may be taken, by this node too, while the host still tells who can reach it.
    let is_exposed = preflight::try_address("listeners", host, 0).is_ok_and(|it| !it.ip().is_loopback());
    let finding = match found {
        Ok(address) => Finding::ok("listener", format!("{name} can have {address}")),
        Err(refusal) => unbound(name, refusal, is_running),
    };
    if finding.level == Level::Ok && is_exposed && !protocol.has_tls() && !protocol.has_sasl() {
        let text = format!("{name} lets other machines in, without encryption or a login");
        return Finding::warning("listener", text, "Use SASL_SSL as in docs/deployment.md, or a firewall");
    }
    finding
}

fn unbound(name: &str, (kind, message): (ErrorKind, String), is_running: bool) -> Finding {
    let level = match kind {
        ErrorKind::AddrInUse if is_running => {
            return Finding::ok("listener", format!("{name} has its port in use, and the node runs"));
        }
        // Its holder may be the broker that this node is about to replace.
        ErrorKind::AddrInUse => Level::Warning,
        _ => Level::Failure,
    };
    Finding::quoting(level, "listener", &message, "Choose another address")
}

/// `None` if the file has no secret.
pub fn secrets(config: &BrokerConfig, file: &Path, overrides: &[String]) -> Option<Finding> {
    let is_in_file = |key: &&str| !overrides.iter().any(|it| it.split('=').next() == Some(*key));
    let key = preflight::secret_keys(config).find(is_in_file)?;
    let path = file.canonicalize().ok()?;
    let allows = |path: &Path, bit| path.metadata().is_ok_and(|status| status.mode() & bit != 0);
    Some(if allows(&path, OTHERS_READ) && path.ancestors().skip(1).all(|it| allows(it, OTHERS_ENTER)) {
        let text = format!("every user of this machine can read {key} in {path:?}");
        Finding::warning("secrets", text, format!("chmod o-r {}", shell_word(&path)))
    } else {
        Finding::ok("secrets", format!("{path:?} is closed to other users"))
    })
}
