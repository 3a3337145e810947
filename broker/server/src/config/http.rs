//! The settings of the HTTP listener and of the log.

use millrace_http::metrics::PageLimits;
use tracing::Level;

use super::listeners::split_address;
use super::{Address, ConfigError, Input};

const LISTENER: &str = "http.listener";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpSettings {
    /// `None` turns the listener off. An empty host stands for every interface.
    pub address: Option<Address>,
    /// Whether the operator asked for this address.
    pub is_required: bool,
    pub is_secure: bool,
    pub allowed_hosts: Vec<String>,
    pub metrics_are_anonymous: bool,
    pub page_limits: PageLimits,
}

impl HttpSettings {
    /// As in `listener.name.http.ssl.keystore.location`.
    pub const NAME: &str = "HTTP";

    pub(super) fn read(input: &Input) -> Result<Self, ConfigError> {
        let text = input.text(LISTENER).unwrap_or_default();
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let is_secure = scheme.eq_ignore_ascii_case("https");
        let address = split_address(rest.trim_end_matches('/'))
            .filter(|_| is_secure || scheme.eq_ignore_ascii_case("http"))
            .map(|(host, port)| Address { host: host.into(), port });
        if address.is_none() && !text.is_empty() {
            let cure = "write it like 127.0.0.1:9644 or https://:9644, or leave it empty to turn HTTP off";
            return Err(input.refuse(LISTENER, format!("this is not HOST:PORT; {cure}")));
        }
        let mut names = input.list("listeners").into_iter().filter_map(|it| Some(it.split_once("://")?.0));
        if is_secure && names.any(|name| name.eq_ignore_ascii_case(Self::NAME)) {
            return Err(input.refuse(LISTENER, "HTTPS takes the name HTTP; rename that entry of listeners"));
        }
        Ok(Self {
            address,
            is_required: input.is_set(LISTENER),
            is_secure,
            allowed_hosts: input.list("http.allowed.hosts").into_iter().map(String::from).collect(),
            metrics_are_anonymous: input.flag("http.metrics.anonymous"),
            page_limits: PageLimits {
                topics: input.number("http.metrics.max.topics"),
                group_lags: input.number("http.metrics.max.group.lags"),
            },
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoggingSettings {
    pub as_json: bool,
    pub level: Level,
}

impl LoggingSettings {
    pub(super) fn read(input: &Input) -> Self {
        Self {
            as_json: input.text("logging.format").is_some_and(|it| it.eq_ignore_ascii_case("json")),
            level: input.text("logging.level").and_then(|it| it.parse().ok()).unwrap_or(Level::INFO),
        }
    }
}
