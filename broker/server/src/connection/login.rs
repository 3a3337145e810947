//! A SASL listener's connection until it has logged in, and when it logs in again.
//!
//! A stranger gets no part of the request budget, and one deadline for the whole login.

use std::cell::RefCell;
use std::io::IoSlice;
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use millrace_runtime::{self as runtime, timeout};
use millrace_wire::frame::RequestHead;

use super::frames::{Frame, Frames};
use super::{Closing, Connection, duration};
use crate::authentication::{Attempt, Outcome, Session};
use crate::config::ListenerSasl;
use crate::metrics::{self, Event};
use crate::shard::Shard;
use crate::stream::Stream;

/// Enough for any usual login. A longer frame waits for the shard's memory for logins.
const UNCOUNTED_BYTES: usize = 4 << 10;

pub async fn first(shard: &Shard, stream: &Stream, listener: &ListenerSasl) -> Result<Session, Closing> {
    let exchange = async {
        let mut attempt = Attempt::new(listener, None);
        loop {
            let size = read_length(stream, listener).await?;
            let permit =
                if size > UNCOUNTED_BYTES { Some(shard.memory.room_to_log_in(size).await) } else { None };
            let frame = read_exactly(stream, size).await?;
            let outcome = attempt.take(frame, &shard.image())?;
            drop(permit);
            if let Some(session) = deliver(shard, stream, outcome).await? {
                return Ok(session);
            }
        }
    };
    timeout(duration(shard.node.config.request_read_timeout_ms), exchange).await.ok_or_else(too_slow)?
}

/// A session that ends unless its client logs in again.
pub struct Lease<'a> {
    listener: &'a ListenerSasl,
    session: RefCell<Session>,
}

impl<'a> Lease<'a> {
    pub fn of(listener: &'a ListenerSasl, session: Session) -> Option<Self> {
        session.expires.map(|_| Self { listener, session: session.into() })
    }

    /// Whether `renew` must take this request.
    pub fn intercepts(&self, api: ApiKey) -> bool {
        api == ApiKey::SaslHandshake || self.session.borrow().expires.is_some_and(|end| end <= Instant::now())
    }

    pub(super) async fn renew(
        &self,
        connection: &Connection<'_>,
        (head, frame): (RequestHead, Frame),
        frames: &mut Frames<'_>,
    ) -> Result<(), Closing> {
        let Connection { shard, socket, replies, .. } = connection;
        if head.api != ApiKey::SaslHandshake {
            return Err(Closing::Because("its login is older than connections.max.reauth.ms".into()));
        }
        let mut attempt = Attempt::new(self.listener, Some(self.session.borrow().clone()));
        let handshake = within_limit(frame, self.listener)?.freeze();
        let mut outcome = attempt.request(&head, handshake, &shard.image())?;
        drop(head);
        // The wait for earlier writes is not the client's fault, and has a bound of its own.
        replies.all_sent().await;
        let exchange = async {
            loop {
                if let Some(session) = deliver(shard, socket, outcome).await? {
                    self.session.replace(session);
                    return Ok(());
                }
                let frame = within_limit(frames.next().await?, self.listener)?;
                outcome = attempt.take(frame, &shard.image())?;
            }
        };
        timeout(duration(shard.node.config.request_read_timeout_ms), exchange).await.ok_or_else(too_slow)?
    }
}

async fn deliver(shard: &Shard, stream: &Stream, outcome: Outcome) -> Result<Option<Session>, Closing> {
    let send = async |reply: Bytes| stream.send(&mut [IoSlice::new(&reply)], false).await;
    match outcome {
        Outcome::Continue(reply) => Ok(send(reply).await.map(|()| None)?),
        Outcome::Done(reply, session) => Ok(send(reply).await.map(|()| Some(session))?),
        Outcome::Failed(reply, reason) => {
            metrics::count(Event::FailedLogin);
            runtime::sleep(duration(shard.node.config.sasl.failure_delay_ms)).await;
            // The failure is logged even if the client has left.
            let _ = send(reply).await;
            Err(Closing::Because(reason))
        }
    }
}

async fn read_length(stream: &Stream, listener: &ListenerSasl) -> Result<usize, Closing> {
    let claimed = read_exactly(stream, size_of::<u32>()).await?.get_u32();
    match super::frames::other_protocol(claimed.to_be_bytes()) {
        _ if claimed as usize <= listener.max_receive_bytes => Ok(claimed as usize),
        Some(closing) => Err(closing),
        None => Err(too_large(claimed as usize, listener)),
    }
}

/// What follows stays in the socket, for whoever reads after the login.
async fn read_exactly(stream: &Stream, size: usize) -> Result<BytesMut, Closing> {
    let mut bytes = BytesMut::new();
    while bytes.len() < size {
        stream.readable().await;
        let missing = size - bytes.len();
        bytes.reserve(missing.min(bytes.len().max(UNCOUNTED_BYTES)));
        if stream.try_receive(&mut bytes, missing)? == Some(0) {
            return Err(Closing::Quietly);
        }
        runtime::pause().await;
    }
    Ok(bytes)
}

fn within_limit(frame: Frame, listener: &ListenerSasl) -> Result<BytesMut, Closing> {
    match frame.bytes.len() {
        size if size > listener.max_receive_bytes => Err(too_large(size, listener)),
        _ => Ok(frame.bytes),
    }
}

fn too_large(size: usize, listener: &ListenerSasl) -> Closing {
    let limit = listener.max_receive_bytes;
    Closing::Because(format!(
        "a request of its login has {size} bytes, and sasl.server.max.receive.size is {limit}"
    ))
}

fn too_slow() -> Closing {
    Closing::Because("it did not log in within socket.request.read.timeout.ms".into())
}
