//! SASL on the controller listener, for both ends. It comes before the greeting, in Kafka's frames.

use std::time::Duration;

use bytes::Bytes;
use millrace_security::Principal;
use millrace_security::sasl::{Exchange, Login, Mechanism, Progress, scram};
use millrace_state::access::ScramCredential;
use millrace_state::metadata::Image;

use super::hub::compute;
use super::protocol::{Link, LinkError};
use crate::authentication::{Attempt, Outcome, stored_as};
use crate::config::ListenerSasl;
use crate::connection::Closing;

const CLIENT_NAME: &str = "millrace-node";
const MAX_FRAME_BYTES: usize = 32 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

pub async fn log_in(link: &mut Link, login: &Login) -> Result<(), LinkError> {
    let (mut exchange, mut request) = Exchange::start(login, CLIENT_NAME);
    loop {
        send(link, &request).await?;
        let reply = link.receive_small(MAX_FRAME_BYTES).await.map_err(|error| match error {
            LinkError::Closed => {
                LinkError::Insecure("it hung up on a login; its listener may have no SASL".into())
            }
            other => other,
        })?;
        // SCRAM takes milliseconds.
        let progress;
        (progress, exchange) = compute(move || (exchange.step(reply), exchange)).await;
        match progress.map_err(|why| LinkError::Insecure(why.to_string()))? {
            Progress::Send(next) => request = next,
            Progress::Done { .. } => return Ok(()),
        }
    }
}

pub async fn demand(
    link: &mut Link,
    listener: &ListenerSasl,
    users: &Image,
    failure_delay: Duration,
) -> Result<Principal, LinkError> {
    let mut attempt = Attempt::new(listener, None);
    loop {
        let frame = link.receive_small(MAX_FRAME_BYTES).await?;
        match attempt.take(frame.into(), users) {
            Ok(Outcome::Continue(reply)) => send(link, &reply).await?,
            Ok(Outcome::Done(reply, session)) => return send(link, &reply).await.map(|()| session.principal),
            Ok(Outcome::Failed(reply, reason)) => {
                tokio::time::sleep(failure_delay).await;
                // The reason is worth logging even if the peer has left.
                let _ = send(link, &reply).await;
                return Err(LinkError::Insecure(reason));
            }
            Err(Closing::Because(reason)) => return Err(LinkError::Insecure(reason)),
            Err(Closing::Quietly) => return Err(LinkError::Closed),
        }
    }
}

/// Kafka's frames come with the length that a link adds.
async fn send(link: &mut Link, frame: &Bytes) -> Result<(), LinkError> {
    match frame.get(LENGTH_BYTES..) {
        Some(rest) => link.send(rest).await,
        None => Ok(()),
    }
}

/// A controller's own SCRAM login, which it accepts so that a quorum can form before there is any metadata.
pub struct OwnUser {
    name: String,
    hash: scram::Hash,
    credential: ScramCredential,
}

impl OwnUser {
    pub fn of(login: &Login) -> Option<Self> {
        let Mechanism::Scram(hash) = login.mechanism else { return None };
        let (salt, iterations) = (scram::random_salt(), scram::MIN_ITERATIONS);
        let salted = scram::salted_password(hash, &login.password, &salt, iterations);
        let scram::Keys { stored_key, server_key } = scram::keys(hash, &salted);
        let credential = ScramCredential { salt, stored_key, server_key, iterations };
        Some(Self { name: login.user.clone(), hash, credential })
    }

    pub fn add_to(&self, users: &mut Image) {
        users.scram.set(self.name.clone(), stored_as(self.hash), Some(self.credential.clone()));
    }
}
