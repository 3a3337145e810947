//! One login on a Kafka connection, as frames in and frames out. Every failure ends the connection.

use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use millrace_security::Principal;
use millrace_security::sasl::{Failure, Mechanism, Server, Step};
use millrace_state::metadata::Image;
use millrace_wire::frame::{HeadError, RequestHead, decode_body, encode_response, split_head};
use millrace_wire::{ErrorCode, WireError};

use super::Accounts;
use crate::config::ListenerSasl;
use crate::connection::Closing;
use crate::handlers::api_versions;

/// A client needs a second one if its first is too new.
const MAX_API_VERSIONS_REQUESTS: u8 = 4;

#[derive(Clone)]
pub struct Session {
    pub principal: Principal,
    mechanism: Mechanism,
    /// When the client must have logged in again (KIP-368).
    pub expires: Option<Instant>,
}

pub enum Outcome {
    Continue(Bytes),
    Done(Bytes, Session),
    /// The reply, which may be empty, and the reason for the log.
    Failed(Bytes, String),
}

pub struct Attempt<'a> {
    listener: &'a ListenerSasl,
    /// A later login on a connection must prove the same user in the same way.
    renews: Option<Session>,
    api_versions_requests: u8,
    chosen: Option<Chosen>,
}

struct Chosen {
    mechanism: Mechanism,
    server: Server,
    /// After SaslHandshake v0, tokens come without a header.
    is_raw: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(listener: &'a ListenerSasl, renews: Option<Session>) -> Self {
        Self { listener, renews, api_versions_requests: 0, chosen: None }
    }

    /// Takes a frame without its length.
    pub fn take(&mut self, mut frame: BytesMut, image: &Image) -> Result<Outcome, Closing> {
        if self.chosen.as_ref().is_some_and(|chosen| chosen.is_raw) {
            return Ok(self.raw_token(&frame, image));
        }
        match split_head(&mut frame) {
            Ok(head) => self.request(&head, frame.freeze(), image),
            Err(HeadError::UnservedVersion { api: ApiKey::ApiVersions, correlation_id, .. }) => {
                self.count_api_versions()?;
                Ok(Outcome::Continue(api_versions::refuse_version(correlation_id)?))
            }
            // The frame may be a token, whose bytes must stay out of the log.
            Err(_) => {
                Err(Closing::Because("before logging in, it sent what is no request that is served".into()))
            }
        }
    }

    pub fn request(&mut self, head: &RequestHead, body: Bytes, image: &Image) -> Result<Outcome, Closing> {
        let RequestHead { api, version, correlation_id, .. } = *head;
        match (api, &self.chosen) {
            (ApiKey::ApiVersions, None) => {
                self.count_api_versions()?;
                let response = api_versions::answer(version, &decode(head, body)?);
                Ok(Outcome::Continue(encode_response(correlation_id, version, &response)?))
            }
            (ApiKey::SaslHandshake, None) => Ok(self.handshake(head, &decode(head, body)?)?),
            (ApiKey::SaslAuthenticate, Some(_)) => {
                Ok(self.authenticate(head, &decode(head, body)?, image)?)
            }
            (_, None) => Err(Closing::Because(format!(
                "it sent {api:?} before SaslHandshake. This listener needs a login: check the client's security.protocol"
            ))),
            (_, Some(_)) => Err(Closing::Because(format!("it sent {api:?} amid its login"))),
        }
    }

    fn count_api_versions(&mut self) -> Result<(), Closing> {
        self.api_versions_requests += 1;
        if self.api_versions_requests > MAX_API_VERSIONS_REQUESTS {
            return Err(Closing::Because("it keeps asking for ApiVersions, and does not log in".into()));
        }
        Ok(())
    }

    fn handshake(
        &mut self,
        head: &RequestHead,
        request: &SaslHandshakeRequest,
    ) -> Result<Outcome, WireError> {
        let offered = &self.listener.mechanisms;
        let names: Vec<_> = offered.iter().map(|mechanism| mechanism.name()).collect();
        let response =
            SaslHandshakeResponse::default().with_mechanisms(names.iter().map(|&name| name.into()).collect());
        let Some(&mechanism) = offered.iter().find(|mechanism| *mechanism.name() == *request.mechanism)
        else {
            let response = response.with_error_code(ErrorCode::UnsupportedSaslMechanism.code());
            let wanted = &request.mechanism[..request.mechanism.floor_char_boundary(20)];
            let reason =
                format!("it wants the SASL mechanism {wanted:?}, and this listener has {}", names.join(", "));
            return Ok(Outcome::Failed(
                encode_response(head.correlation_id, head.version, &response)?,
                reason,
            ));
        };
        self.chosen = Some(Chosen { mechanism, server: Server::new(mechanism), is_raw: head.version == 0 });
        Ok(Outcome::Continue(encode_response(head.correlation_id, head.version, &response)?))
    }

    fn authenticate(
        &mut self,
        head: &RequestHead,
        request: &SaslAuthenticateRequest,
        image: &Image,
    ) -> Result<Outcome, WireError> {
        let encode = |response: SaslAuthenticateResponse| {
            encode_response(head.correlation_id, head.version, &response)
        };
        let response = SaslAuthenticateResponse::default();
        Ok(match self.step(&request.auth_bytes, image) {
            Ok((token, None)) => Outcome::Continue(encode(response.with_auth_bytes(token.into()))?),
            Ok((token, Some(session))) => {
                let lifetime_ms = self.listener.session_ms(session.mechanism).filter(|_| head.version > 0);
                let response = response.with_session_lifetime_ms(lifetime_ms.unwrap_or(0) as i64);
                Outcome::Done(encode(response.with_auth_bytes(token.into()))?, session)
            }
            Err(failure) => {
                let response = response
                    .with_error_code(ErrorCode::SaslAuthenticationFailed.code())
                    .with_error_message(Some(self.message_for_client(failure).into()));
                Outcome::Failed(encode(response)?, self.reason(failure))
            }
        })
    }

    /// This form has no way to tell of a failure.
    fn raw_token(&mut self, token: &[u8], image: &Image) -> Outcome {
        let (reply, session) = match self.step(token, image) {
            Ok(stepped) => stepped,
            Err(failure) => return Outcome::Failed(Bytes::new(), self.reason(failure)),
        };
        let mut frame = BytesMut::new();
        frame.put_u32(reply.len() as u32);
        frame.put_slice(&reply);
        match session {
            Some(session) => Outcome::Done(frame.freeze(), session),
            None => Outcome::Continue(frame.freeze()),
        }
    }

    fn step(&mut self, token: &[u8], image: &Image) -> Result<(Vec<u8>, Option<Session>), Failure> {
        let Chosen { mechanism, ref mut server, .. } = *self.chosen.as_mut().expect("the handshake is over");
        if self.renews.as_ref().is_some_and(|earlier| earlier.mechanism != mechanism) {
            return Err(Failure::Refused("a connection cannot change its mechanism"));
        }
        match server.step(token, &Accounts::new(self.listener, image))? {
            Step::Challenge(reply) => Ok((reply, None)),
            Step::Done { principal, .. }
                if self.renews.as_ref().is_some_and(|it| it.principal != principal) =>
            {
                Err(Failure::Refused("a connection cannot change its user"))
            }
            Step::Done { principal, reply } => {
                let expires =
                    self.listener.session_ms(mechanism).map(|ms| Instant::now() + Duration::from_millis(ms));
                Ok((reply, Some(Session { principal, mechanism, expires })))
            }
        }
    }

    fn mechanism(&self) -> Mechanism {
        self.chosen.as_ref().expect("the handshake is over").mechanism
    }

    /// For wrong credentials these are Kafka's words, which applications look for.
    fn message_for_client(&self, failure: Failure) -> String {
        let stage = if self.renews.is_some() { "re-authentication" } else { "authentication" };
        match (failure, self.mechanism()) {
            (Failure::Credentials, scram @ Mechanism::Scram(_)) => {
                format!(
                    "Authentication failed during {stage} due to invalid credentials with SASL mechanism {scram}"
                )
            }
            _ => format!("Authentication failed: {failure}"),
        }
    }

    fn reason(&self, failure: Failure) -> String {
        format!("its {} login failed: {failure}", self.mechanism())
    }
}

/// A decoder's error may quote the bytes, which may be a password's.
fn decode<R: kafka_protocol::protocol::Request>(head: &RequestHead, body: Bytes) -> Result<R, Closing> {
    decode_body(body, head.version)
        .map_err(|_| Closing::Because(format!("its {:?} request is malformed", head.api)))
}
