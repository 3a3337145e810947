//! The flags that say which cluster to talk to, and how.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use kafka_protocol::protocol::StrBytes;
use millrace_client::{ClientError, Cluster, FetcherConfig, NetworkConfig, Settings, error_name};
use millrace_wire::ErrorCode;

use crate::output::warn_all;

const DEFAULT_ADDRESS: &str = "localhost:9092";
/// How long a broker may work on a change.
pub const ADMIN_TIMEOUT_MS: i32 = 30_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connect {
    /// The brokers to ask first [default: localhost:9092]
    #[arg(long, visible_alias = "broker-list", value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// A properties file of client settings, such as those for TLS and SASL
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// A client setting, which takes precedence over the file
    #[arg(long, value_name = "KEY=VALUE")]
    command_property: Vec<String>,
}

impl Connect {
    pub fn settings(&self, default_client_id: &str) -> Result<Settings> {
        let mut settings = Settings::new();
        self.command_config.iter().try_for_each(|path| settings.load_file(path))?;
        self.command_property.iter().try_for_each(|pair| settings.set_pair(pair))?;
        if let Some(addresses) = &self.bootstrap_server {
            settings.set("bootstrap.servers", addresses);
        }
        settings.set_default("bootstrap.servers", DEFAULT_ADDRESS);
        settings.set_default("client.id", default_client_id);
        Ok(settings)
    }

    /// The settings of the administrative commands. They are a fetcher's, because measuring lag reads records.
    pub fn admin_config(&self) -> Result<FetcherConfig> {
        let (config, warnings) = FetcherConfig::from_settings(self.settings("millrace-admin")?)?;
        warn_all(warnings);
        Ok(config)
    }

    pub fn admin(&self) -> Result<Cluster> {
        cluster(&self.admin_config()?.network)
    }
}

pub fn cluster(network: &NetworkConfig) -> Result<Cluster> {
    Ok(Cluster::open(network)?)
}

/// An error in the broker's own words, or by its name if the broker gave none.
pub fn check(error_code: i16, message: Option<&StrBytes>) -> Result<()> {
    let Some(code) = ErrorCode::try_from_code(error_code) else { return Ok(()) };
    Err(match message.filter(|message| !message.is_empty()) {
        Some(message) => anyhow!("{message} ({})", error_name(code)),
        None => anyhow!(error_name(code)),
    })
}

/// `None` if the broker does not serve the request.
pub fn if_served<T>(outcome: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    match outcome {
        Err(ClientError::Unsupported { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_comes_from_the_flag_then_the_settings_then_the_default() {
        let address = |flag: Option<&str>, property: Option<&str>| {
            let connect = Connect {
                bootstrap_server: flag.map(str::to_owned),
                command_config: None,
                command_property: property.map(str::to_owned).into_iter().collect(),
            };
            connect.settings("test").unwrap().take("bootstrap.servers").unwrap()
        };
        assert_eq!(address(Some("flag:1"), Some("bootstrap.servers=setting:2")), "flag:1");
        assert_eq!(address(None, Some("bootstrap.servers=setting:2")), "setting:2");
        assert_eq!(address(None, None), "localhost:9092");
    }
}
