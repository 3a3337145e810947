//! What can go wrong, worded for the person at the terminal.

use std::io;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use millrace_wire::ErrorCode;

const DENIAL_CURE: &str = ". No ACL lets this user do that: see `millrace acls --list`";

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Config(String),
    #[error(
        "cannot connect to {address}: {cause}. Check that a broker is running there, or name another with \
         --bootstrap-server HOST:PORT"
    )]
    Connect { address: String, cause: String },
    #[error("lost the connection to {address}: {cause}")]
    Disconnected { address: String, cause: String },
    /// TLS or the login failed, and would fail again.
    #[error("cannot use the broker at {address}: {cause}")]
    Refused { address: String, cause: String },
    #[error("timed out after {} ms {doing}", after.as_millis())]
    Timeout { doing: String, after: Duration },
    #[error("{address} does not answer like a Kafka broker ({cause}). Check the port")]
    Protocol { address: String, cause: String },
    #[error("the broker at {address} serves no version of {api:?} that this client speaks")]
    Unsupported { address: String, api: ApiKey },
    #[error("topic {0:?} does not exist. Check its name, or create it with `millrace topics --create`")]
    UnknownTopic(String),
    #[error("{context}: {}{}", error_name(*code), if is_denial(*code) { DENIAL_CURE } else { "" })]
    Broker { code: ErrorCode, context: String },
    #[error("{0}")]
    Corrupt(String),
    #[error("{0}")]
    Other(String),
}

impl ClientError {
    /// The broker's error code, if that is what this is.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Broker { code, .. } => Some(*code),
            Self::UnknownTopic(_) => Some(ErrorCode::UnknownTopicOrPartition),
            _ => None,
        }
    }

    /// Whether the same call may succeed later, perhaps on another broker.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Disconnected { .. } | Self::Timeout { .. } => true,
            Self::Broker { code, .. } => code.is_retriable(),
            _ => false,
        }
    }

    /// Whether the broker will treat all of this user's further attempts alike.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Refused { .. }) || self.code().is_some_and(is_denial)
    }

    pub fn broker(code: ErrorCode, context: impl Into<String>) -> Self {
        Self::Broker { code, context: context.into() }
    }

    /// Turns a response's `error_code` field into a result.
    pub fn check(error_code: i16, context: impl FnOnce() -> String) -> Result<(), Self> {
        ErrorCode::try_from_code(error_code).map_or(Ok(()), |code| Err(Self::broker(code, context())))
    }

    pub(crate) fn protocol(address: &str, cause: impl ToString) -> Self {
        Self::Protocol { address: address.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn refused(address: &str, cause: impl ToString) -> Self {
        Self::Refused { address: address.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn connect(address: &str, cause: impl ToString) -> Self {
        Self::Connect { address: address.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn disconnected(address: &str, cause: &io::Error) -> Self {
        let cause = match cause.kind() {
            io::ErrorKind::UnexpectedEof => "the broker closed it".to_owned(),
            _ => cause.to_string(),
        };
        Self::Disconnected { address: address.to_owned(), cause }
    }
}

fn is_denial(code: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(
        code,
        TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
    )
}

/// The name that Kafka's documentation uses, such as `NOT_LEADER_OR_FOLLOWER`.
pub fn error_name(code: ErrorCode) -> String {
    if let ErrorCode::Unknown(number) = code {
        return format!("error code {number}");
    }
    let mut name = String::new();
    for letter in code.to_string().chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}
