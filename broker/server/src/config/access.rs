//! The settings of quotas and of the first user.

use std::fmt;
use std::time::Duration;

use super::{ConfigError, Input};

const USER: &str = "sasl.scram.first.user";
const PASSWORD: &str = "sasl.scram.first.password";

#[derive(Clone, PartialEq, Eq)]
pub struct FirstUser {
    pub name: String,
    pub password: String,
}

impl fmt::Debug for FirstUser {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("FirstUser").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessSettings {
    pub first_user: Option<FirstUser>,
    /// For how long a client may save up its quota.
    pub quota_burst: Duration,
    pub mutation_burst: Duration,
    /// The longest that a client waits for having used too much time.
    pub quota_window: Duration,
}

impl AccessSettings {
    pub(super) fn read(input: &Input) -> Result<Self, ConfigError> {
        let first_user = match (input.text(USER), input.text(PASSWORD)) {
            (Some(name), Some(password)) => Some(FirstUser { name: name.into(), password: password.into() }),
            (Some(_), None) => return Err(input.refuse(USER, format!("set {PASSWORD} too, or remove both"))),
            (None, Some(_)) => return Err(input.refuse(PASSWORD, format!("set {USER} too, or remove both"))),
            (None, None) => None,
        };
        let seconds = |key| Duration::from_secs(input.number(key));
        let quota_window = seconds("quota.window.size.seconds");
        Ok(Self {
            first_user,
            // Kafka measures a rate over all windows but the one that has just begun.
            quota_burst: quota_window * (input.number::<u32>("quota.window.num") - 1).max(1),
            mutation_burst: seconds("controller.quota.window.size.seconds")
                * input.number("controller.quota.window.num"),
            quota_window,
        })
    }
}
