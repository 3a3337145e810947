//! The TLS configuration of each listener, for both directions, and its replacement while the node runs.
//!
//! A connection takes the current one when it begins, and keeps it.

mod renewal;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use millrace_security::Protocol;
use millrace_security::tls::{self, Acceptor, TlsError};
use millrace_state::settings::{Configs, listener_key};
pub use renewal::Renewal;
use rustls::ClientConfig;

use crate::config::{BrokerConfig, HttpSettings, value_for_listener};

pub struct Contexts {
    written: Configs,
    uses: Vec<Use>,
}

/// What one listener's settings are needed for.
struct Use {
    listener: String,
    protocol: Protocol,
    /// The host that it advertises, if this node listens there.
    served_as: Option<String>,
    /// Whether this node connects to other nodes' listeners of that name.
    is_dialled: bool,
    current: Mutex<Context>,
}

#[derive(Clone, Default)]
struct Context {
    acceptor: Option<Arc<Acceptor>>,
    client: Option<Arc<ClientConfig>>,
    /// Of the files, just before they were read.
    fingerprint: Vec<u8>,
}

impl Contexts {
    /// Opens every store.
    pub fn load(config: &BrokerConfig) -> Result<Self, String> {
        let channels = [&config.channels.brokers, &config.channels.controllers];
        let mut uses: Vec<Use> = Vec::new();
        let served = config.listeners.iter().chain(&config.quorum.listener);
        let served = served.map(|it| (it.name.as_str(), it.protocol, Some(it.advertised_address(0).0)));
        let dialled = channels.iter().map(|it| (it.listener.as_str(), it.protocol, None));
        let https = config.http.is_secure.then(|| (HttpSettings::NAME, Protocol::Ssl, Some(String::new())));
        for (listener, protocol, served_as) in served.chain(dialled).chain(https) {
            if protocol.has_tls() && uses.iter().all(|it| it.listener != listener) {
                let is_dialled = channels.iter().any(|it| it.listener == listener);
                let current = Mutex::default();
                uses.push(Use { listener: listener.into(), protocol, served_as, is_dialled, current });
            }
        }
        for it in &uses {
            *it.current() = it.open(&config.written)?;
        }
        Ok(Self { written: config.written.clone(), uses })
    }

    /// What opens, and yet will make connections fail.
    pub fn warnings(&self) -> Vec<String> {
        self.uses.iter().filter_map(|it| it.flaw(&it.snapshot())).collect()
    }

    pub fn has(&self, listener: &str) -> bool {
        self.find(listener).is_some()
    }

    /// `None` for a listener without TLS.
    pub fn acceptor(&self, listener: &str) -> Option<Arc<Acceptor>> {
        self.find(listener)?.current().acceptor.clone()
    }

    /// For connections to other nodes. `None` for a listener without TLS.
    pub fn client(&self, listener: &str) -> Option<Arc<ClientConfig>> {
        self.find(listener)?.current().client.clone()
    }

    /// Whether the listener could change over to the stores that these run-time settings name. Reads files.
    pub fn check(&self, listener: &str, changed: &Configs) -> Result<(), String> {
        let it =
            self.find(listener).ok_or_else(|| format!("This broker has no TLS listener {listener:.256}"))?;
        it.successor(&self.settings(changed)).map(drop)
    }

    fn settings(&self, changed: &Configs) -> Configs {
        self.written.clone().into_iter().chain(changed.clone()).collect()
    }

    fn find(&self, listener: &str) -> Option<&Use> {
        self.uses.iter().find(|it| it.listener.eq_ignore_ascii_case(listener))
    }
}

impl Use {
    fn current(&self) -> MutexGuard<'_, Context> {
        self.current.lock().expect("nothing panics while it holds a context")
    }

    fn snapshot(&self) -> Context {
        self.current().clone()
    }

    fn value(&self, settings: &Configs, key: &str) -> Option<String> {
        // As in Kafka, where files from before it had both together set this for their SSL listeners only.
        if key == "ssl.client.auth" && self.protocol.has_sasl() {
            return settings.get(&listener_key(&self.listener, key)).cloned();
        }
        value_for_listener(settings, &self.listener, key)
    }

    fn fingerprint(&self, settings: &Configs) -> Vec<u8> {
        tls::fingerprint(&|key| self.value(settings, key))
    }

    fn open(&self, settings: &Configs) -> Result<Context, String> {
        let get = |key: &str| self.value(settings, key);
        let reword = |TlsError { key, reason }| {
            let own = Some(listener_key(&self.listener, key)).filter(|own| settings.contains_key(own));
            format!("TLS for {}: {}: {reason}", self.listener, own.as_deref().unwrap_or(key))
        };
        Ok(Context {
            fingerprint: self.fingerprint(settings),
            acceptor: self
                .served_as
                .as_ref()
                .map(|_| Acceptor::new(&get))
                .transpose()
                .map_err(reword)?
                .map(Arc::new),
            client: self.is_dialled.then(|| tls::client_config(&get)).transpose().map_err(reword)?,
        })
    }

    fn flaw(&self, context: &Context) -> Option<String> {
        let (acceptor, listener) = (context.acceptor.as_ref()?, &self.listener);
        if acceptor.expires < SystemTime::now() {
            return Some(format!(
                "TLS for {listener}: the certificate for {:?} has expired",
                acceptor.subject
            ));
        }
        let why = acceptor.rehearse(context.client.clone()?, self.served_as.as_ref()?).err()?;
        Some(format!("TLS for {listener}: a node with these stores would refuse this one: {why}"))
    }

    /// A context that works is never given up for one that doesn't.
    fn successor(&self, settings: &Configs) -> Result<Context, String> {
        let next = self.open(settings)?;
        match self.flaw(&next) {
            Some(flaw) if self.flaw(&self.snapshot()).is_none() => Err(flaw),
            _ => Ok(next),
        }
    }
}
