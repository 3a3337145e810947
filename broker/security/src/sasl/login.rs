//! What a client logs in with, and the properties that say so.

use std::fmt;

use super::Mechanism;
use super::jaas::Jaas;

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

impl Login {
    /// From the Java client's `sasl.mechanism` and `sasl.jaas.config`, or librdkafka's `sasl.mechanisms`,
    /// `sasl.username` and `sasl.password`.
    pub fn from_properties(get: &dyn Fn(&str) -> Option<String>) -> Result<Self, String> {
        let get = |key: &str| get(key).filter(|value| !value.trim().is_empty());
        let name = get("sasl.mechanism")
            .or_else(|| get("sasl.mechanisms"))
            .ok_or("sasl.mechanism is not set; set it to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")?;
        let mechanism = Mechanism::parse(name.trim()).map_err(|why| format!("sasl.mechanism: {why}"))?;
        match (get("sasl.jaas.config"), get("sasl.username"), get("sasl.password")) {
            (Some(text), None, None) => Jaas::parse(&text)
                .and_then(|jaas| jaas.login(mechanism))
                .map_err(|why| format!("sasl.jaas.config: {why}")),
            (Some(_), _, _) => {
                Err("set either sasl.jaas.config, or sasl.username and sasl.password, not both".into())
            }
            (None, Some(user), Some(password)) => {
                Ok(Self { mechanism, user: user.trim().into(), password: password.trim().into() })
            }
            (None, _, _) => {
                Err(format!("{mechanism} needs sasl.jaas.config, or both sasl.username and sasl.password"))
            }
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Login")
            .field("mechanism", &self.mechanism)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}
