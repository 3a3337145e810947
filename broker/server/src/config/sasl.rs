//! How each SASL listener checks logins.

use millrace_security::sasl::jaas::Jaas;
use millrace_security::sasl::{Mechanism, Passwords};
use millrace_state::settings::listener_key;

use super::{ConfigError, Input, Listener};

const MECHANISMS: &str = "sasl.enabled.mechanisms";
const JAAS: &str = "sasl.jaas.config";
const SESSION: &str = "connections.max.reauth.ms";
/// A century, which is safe to add to any clock.
const LONGEST_SESSION_MS: u64 = 100 * 365 * 24 * 3_600_000;

#[derive(Clone, Debug, PartialEq)]
pub struct SaslSettings {
    pub failure_delay_ms: u64,
    listeners: Vec<ListenerSasl>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerSasl {
    name: String,
    /// Never empty.
    pub mechanisms: Vec<Mechanism>,
    /// PLAIN's users.
    pub passwords: Passwords,
    pub max_receive_bytes: usize,
    /// For the mechanisms whose sessions end.
    sessions_ms: Vec<(Mechanism, u64)>,
}

impl SaslSettings {
    /// `None` if it takes no login.
    pub fn listener(&self, name: &str) -> Option<&ListenerSasl> {
        self.listeners.iter().find(|listener| listener.name == name)
    }

    pub fn listeners(&self) -> impl Iterator<Item = &ListenerSasl> {
        self.listeners.iter()
    }

    pub fn is_on(&self) -> bool {
        !self.listeners.is_empty()
    }

    pub(super) fn read<'a>(
        input: &Input,
        listeners: impl Iterator<Item = &'a Listener>,
    ) -> Result<Self, ConfigError> {
        check_texts(input)?;
        let with_sasl = listeners.filter(|listener| listener.protocol.has_sasl());
        Ok(Self {
            failure_delay_ms: input.number("connection.failed.authentication.delay.ms"),
            listeners: with_sasl.map(|it| ListenerSasl::read(input, &it.name)).collect::<Result<_, _>>()?,
        })
    }

    /// Whoever sets mechanisms believes that the broker asks for a login.
    pub(super) fn warning(&self, input: &Input) -> Option<String> {
        let complaint = "no listener asks for a login; in listeners, use SASL_SSL or SASL_PLAINTEXT";
        let is_meant = input.known.get(MECHANISMS).is_some_and(|text| !is_kafkas_default(text));
        (is_meant && !self.is_on()).then(|| input.about(MECHANISMS, complaint))
    }
}

impl ListenerSasl {
    /// How long a login lasts.
    pub fn session_ms(&self, mechanism: Mechanism) -> Option<u64> {
        self.sessions_ms.iter().find(|(it, _)| *it == mechanism).map(|&(_, ms)| ms)
    }

    fn read(input: &Input, name: &str) -> Result<Self, ConfigError> {
        let own = |key: &str| listener_key(name, &key.to_lowercase());
        // The most specific key that is set, and its text.
        let find = |keys: &[String], plain: &str| {
            let key = keys.iter().find(|key| input.is_set(key)).map_or(plain, String::as_str);
            let text = input.known.get(key).cloned().or_else(|| Some(input.value(plain)?.to_string()));
            (key.to_owned(), text.unwrap_or_default())
        };
        let (key, text) = find(&[own(MECHANISMS)], MECHANISMS);
        let mechanisms = mechanisms(&text).map_err(|why| input.refuse(&key, why))?;

        let mut passwords = Passwords::default();
        if mechanisms.contains(&Mechanism::Plain) {
            let jaas_key = own(&format!("plain.{JAAS}"));
            if let Some(text) = input.known.get(&jaas_key) {
                passwords = Jaas::parse(text)
                    .and_then(|jaas| jaas.passwords())
                    .map_err(|why| input.refuse(&jaas_key, why))?;
            }
            if passwords.is_empty() {
                let cure = format!("list them as user_NAME=\"PASSWORD\" in {jaas_key}");
                return Err(input.refuse(&key, format!("PLAIN has no users on {name}; {cure}")));
            }
        }
        let session = |&mechanism: &Mechanism| {
            let (_, text) = find(&[own(&format!("{mechanism}.{SESSION}")), own(SESSION)], SESSION);
            text.parse().ok().filter(|&ms: &u64| ms > 0).map(|ms| (mechanism, ms.min(LONGEST_SESSION_MS)))
        };
        const RECEIVE: &str = "sasl.server.max.receive.size";
        Ok(Self {
            name: name.into(),
            sessions_ms: mechanisms.iter().filter_map(session).collect(),
            max_receive_bytes: find(&[own(RECEIVE)], RECEIVE).1.parse().expect("the table gives it a range"),
            mechanisms,
            passwords,
        })
    }
}

/// Checks what is written, whether or not a listener uses it.
fn check_texts(input: &Input) -> Result<(), ConfigError> {
    for (key, text) in &input.known {
        let names_mechanism = |it: &Mechanism| key.ends_with(&format!(".{it}.{JAAS}").to_lowercase());
        let checked = if key.ends_with(MECHANISMS) && !is_kafkas_default(text) {
            mechanisms(text).map(drop)
        } else if Mechanism::ALL.iter().any(names_mechanism) {
            Jaas::parse(text).map(drop)
        } else if key.ends_with(JAAS) {
            Err(format!(
                "a broker needs it for a listener and a mechanism, as in listener.name.sasl_ssl.plain.{JAAS}"
            ))
        } else {
            Ok(())
        };
        checked.map_err(|why| input.refuse(key, why))?;
    }
    Ok(())
}

/// Files that spell out Kafka's defaults have it, and mean nothing by it.
fn is_kafkas_default(mechanisms: &str) -> bool {
    mechanisms == "GSSAPI"
}

fn mechanisms(text: &str) -> Result<Vec<Mechanism>, String> {
    let mut mechanisms = Vec::new();
    for name in text.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let mechanism = Mechanism::parse(name)?;
        if !mechanisms.contains(&mechanism) {
            mechanisms.push(mechanism);
        }
    }
    if mechanisms.is_empty() {
        Err("this names no mechanism; name at least one".into())
    } else {
        Ok(mechanisms)
    }
}
