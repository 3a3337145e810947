//! How a client protects its connections.

use std::sync::Arc;

use rustls::ClientConfig;

use crate::sasl::Login;
use crate::{Protocol, tls};

const PROTOCOL: &str = "security.protocol";

/// `tls` and `login` are there if the protocol has them.
#[derive(Clone, Debug, Default)]
pub struct ClientSecurity {
    pub protocol: Protocol,
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Login>,
}

impl ClientSecurity {
    /// From a Kafka client's properties. It reads the files that they name. No error quotes a secret.
    pub fn from_properties(get: tls::Lookup) -> Result<Self, String> {
        let protocol = match get(PROTOCOL).as_deref().map(str::trim) {
            None | Some("") => Protocol::Plaintext,
            Some(name) => Protocol::named(name)
                .ok_or_else(|| format!("{PROTOCOL} must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"))?,
        };
        let login = protocol.has_sasl().then(|| Login::from_properties(get)).transpose()?;
        let tls = protocol.has_tls().then(|| tls::client_config(get)).transpose();
        Ok(Self { protocol, tls: tls.map_err(|error| error.to_string())?, login })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(protocol: &str) -> Result<ClientSecurity, String> {
        let properties = [
            (PROTOCOL, protocol),
            ("sasl.mechanism", "PLAIN"),
            ("sasl.username", "alice"),
            ("sasl.password", "s3cret"),
            ("ssl.truststore.location", "/nonexistent/ca.pem"),
        ];
        ClientSecurity::from_properties(&|key| properties.iter().find(|it| it.0 == key).map(|it| it.1.into()))
    }

    #[test]
    fn the_protocol_decides_which_properties_count() {
        assert!(read("").is_ok_and(|it| it.login.is_none() && it.tls.is_none()));
        assert_eq!(read(" sasl_plaintext").unwrap().login.unwrap().user, "alice");
        assert!(read("SASL_SSL").unwrap_err().contains("ssl.truststore.location"));
        assert!(read("TLS").unwrap_err().contains("must be PLAINTEXT"));
    }
}
