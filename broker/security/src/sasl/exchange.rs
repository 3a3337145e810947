//! A login on a Kafka connection, frame by frame: SaslHandshake, then SaslAuthenticate until it is done.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::Request;
use millrace_wire::frame::{decode_response, encode_request, split_response_head};
use millrace_wire::{ErrorCode, WireError};

use super::{Client, Login, LoginError, Mechanism};

/// Of both APIs. Kafka has served it since 2.2.
const VERSION: i16 = 1;
/// The Java client also keeps the highest ids for its logins.
const CORRELATION_ID: i32 = i32::MAX;

pub enum Progress {
    /// A whole frame. Its reply goes to the next step.
    Send(Bytes),
    /// After `lifetime`, the broker closes the connection at any request but a new login.
    Done { lifetime: Option<Duration> },
}

/// No other request may be in flight meanwhile.
pub struct Exchange {
    mechanism: Mechanism,
    client: Client,
    /// Until the handshake is answered.
    first_message: Option<Vec<u8>>,
    client_id: Bytes,
}

impl Exchange {
    /// With the first frame.
    pub fn start(login: &Login, client_id: &str) -> (Self, Bytes) {
        let (client, message) = Client::start(login);
        let client_id = &client_id[..client_id.floor_char_boundary(i16::MAX as usize)];
        let exchange = Self {
            mechanism: login.mechanism,
            client,
            first_message: Some(message),
            client_id: Bytes::copy_from_slice(client_id.as_bytes()),
        };
        let frame =
            exchange.frame(&SaslHandshakeRequest::default().with_mechanism(login.mechanism.name().into()));
        (exchange, frame)
    }

    /// Takes a response frame without its length.
    pub fn step(&mut self, reply: Bytes) -> Result<Progress, LoginError> {
        let message = match self.first_message.take() {
            Some(message) => {
                self.check_handshake(reply)?;
                message
            }
            None => {
                let response = decode::<SaslAuthenticateRequest>(ApiKey::SaslAuthenticate, reply)?;
                if response.error_code != 0 {
                    let unexplained = || format!("error code {}", response.error_code);
                    let reason =
                        response.error_message.as_ref().map_or_else(unexplained, |text| text.to_string());
                    return Err(LoginError::Refused(reason));
                }
                let Some(message) = self.client.step(&response.auth_bytes)? else {
                    let lifetime_ms = u64::try_from(response.session_lifetime_ms).ok().filter(|&ms| ms > 0);
                    // The cap keeps it safe to add to the time.
                    let lifetime = lifetime_ms.map(|ms| Duration::from_millis(ms.min(1 << 42)));
                    return Ok(Progress::Done { lifetime });
                };
                message
            }
        };
        Ok(Progress::Send(self.frame(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))))
    }

    fn check_handshake(&self, reply: Bytes) -> Result<(), LoginError> {
        let response = decode::<SaslHandshakeRequest>(ApiKey::SaslHandshake, reply)?;
        match response.error_code {
            0 => Ok(()),
            code if code == ErrorCode::UnsupportedSaslMechanism.code() => Err(LoginError::Mechanism {
                wanted: self.mechanism,
                offered: response.mechanisms.iter().map(|name| name.to_string()).collect(),
            }),
            code if code == ErrorCode::IllegalSaslState.code() => Err(LoginError::NotAsked),
            code => Err(LoginError::Refused(format!("error code {code}"))),
        }
    }

    fn frame<R: Request>(&self, request: &R) -> Bytes {
        encode_request(CORRELATION_ID, Some(self.client_id.clone()), VERSION, request)
            .expect("every field fits")
    }
}

fn decode<R: Request>(api: ApiKey, mut reply: Bytes) -> Result<R::Response, LoginError> {
    let malformed = |error: WireError| LoginError::Malformed(error.to_string());
    if split_response_head(&mut reply, api, VERSION).map_err(malformed)? != CORRELATION_ID {
        return Err(LoginError::Malformed("it answers another request".into()));
    }
    decode_response::<R>(reply, VERSION).map_err(malformed)
}
