//! The settings that producers and consumers share.

use std::sync::Arc;
use std::time::Duration;

use millrace_security::ClientSecurity;

use crate::{ClientError, Dialer, Settings, parse_addresses, security};

#[derive(Clone, Debug)]
pub struct NetworkConfig {
    pub bootstrap: Vec<String>,
    pub client_id: String,
    pub security: Arc<ClientSecurity>,
    pub request_timeout: Duration,
    pub connect_timeout: Duration,
    pub retry_backoff: Duration,
    pub reconnect_backoff: Duration,
    pub reconnect_backoff_max: Duration,
    pub metadata_max_age: Duration,
    /// `None` leaves the size to the kernel's tuning.
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
}

impl NetworkConfig {
    /// Takes its own keys out of `settings`, and reads the key and trust stores that they name.
    pub fn take_from(settings: &mut Settings) -> Result<Self, ClientError> {
        let security = Arc::new(security::take_from(settings)?);
        settings.refuse("interceptor.classes", "this client loads no Java classes")?;
        let bootstrap = settings
            .take("bootstrap.servers")
            .ok_or_else(|| ClientError::Config("bootstrap.servers is not set".to_owned()))?;
        let mut buffer_bytes = |key| {
            let size = settings.take_number(key, -1..=i32::MAX.into())?;
            Ok::<_, ClientError>(size.and_then(|size| usize::try_from(size).ok()))
        };
        Ok(Self {
            send_buffer_bytes: buffer_bytes("send.buffer.bytes")?,
            receive_buffer_bytes: buffer_bytes("receive.buffer.bytes")?,
            security,
            bootstrap: parse_addresses(&bootstrap)?,
            client_id: settings.take("client.id").unwrap_or_else(|| "millrace".to_owned()),
            request_timeout: settings.take_millis("request.timeout.ms", 30_000)?,
            connect_timeout: settings.take_millis("socket.connection.setup.timeout.ms", 10_000)?,
            retry_backoff: settings.take_millis("retry.backoff.ms", 100)?,
            reconnect_backoff: settings.take_millis("reconnect.backoff.ms", 50)?,
            reconnect_backoff_max: settings.take_millis("reconnect.backoff.max.ms", 1_000)?,
            metadata_max_age: settings.take_millis("metadata.max.age.ms", 300_000)?,
        })
    }

    pub fn dialer(&self) -> Dialer {
        Dialer { client_id: self.client_id.as_str().into(), security: self.security.clone() }
    }
}
