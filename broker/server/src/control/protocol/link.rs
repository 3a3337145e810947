//! A connection to a controller: an exchange of versions, then one request and its answer at a time.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, Bytes};
use millrace_security::tls;
use millrace_state::metadata::stored::{DecodeError, Stored};
use millrace_wire::ErrorCode;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::messages::{DeclinedV1, HelloV1};
use super::sealed;
use crate::config::Address;
use crate::control::security::Security;

const VERSIONS: RangeInclusive<u16> = 1..=1;
const RELEASE: &str = env!("CARGO_PKG_VERSION");
const MAX_HELLO_BYTES: usize = 1 << 10;
const MAX_FRAME_BYTES: usize = 256 << 20;
/// Past this, a frame's buffer grows only as its bytes arrive.
const RESERVED_BYTES: usize = 64 << 10;
const NOT_ADMITTED: &str = "it does not admit this node: name its principal in super.users, or allow it ClusterAction on the cluster";

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it closed the connection")]
    Closed,
    #[error("it does not answer")]
    Silent,
    #[error("it does not speak the protocol of Millrace's controllers")]
    Stranger,
    /// TLS, the login or the authorization has failed.
    #[error("{0}")]
    Insecure(String),
    #[error(
        "it runs Millrace {release:.40?} with protocol versions {theirs:?}, and this is Millrace {RELEASE} with \
         {VERSIONS:?}. Upgrade one release at a time"
    )]
    Version { release: String, theirs: RangeInclusive<u16> },
    #[error("a message of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    #[error("its message cannot be read: {0}")]
    Unreadable(#[from] DecodeError),
    #[error("it declined: {0}")]
    Declined(ErrorCode),
}

/// With or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

pub struct Link(BufReader<Box<dyn Transport>>);

impl Link {
    pub fn new(stream: impl Transport + 'static) -> Self {
        Self(BufReader::new(Box::new(stream)))
    }

    pub async fn answer_greeting(&mut self) -> Result<(), LinkError> {
        let theirs = self.receive_hello().await?;
        // Even a peer that can't be served learns why.
        self.send_hello().await?;
        check(theirs)
    }

    pub async fn greet(&mut self) -> Result<(), LinkError> {
        self.send_hello().await?;
        match self.receive_hello().await {
            Err(LinkError::Closed) => Err(LinkError::Stranger),
            theirs => check(theirs?),
        }
    }

    async fn send_hello(&mut self) -> Result<(), LinkError> {
        let (min_version, max_version) = VERSIONS.into_inner();
        self.send(&sealed(&HelloV1 { min_version, max_version, release: RELEASE.into() })).await
    }

    async fn receive_hello(&mut self) -> Result<HelloV1, LinkError> {
        let frame = self.receive_small(MAX_HELLO_BYTES).await?;
        HelloV1::open(&frame).map(|(hello, _)| hello).map_err(|_| LinkError::Stranger)
    }

    /// For a connection's first frames, whose failures tell how the two ends differ.
    pub async fn receive_small(&mut self, max_bytes: usize) -> Result<Bytes, LinkError> {
        match self.receive_within(max_bytes).await {
            // In TLS 1.3, this is where a refused certificate is heard of.
            Err(LinkError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                Err(LinkError::Insecure(tls::explain_io(error).to_string()))
            }
            Err(LinkError::TooLarge(length)) => Err(match (length as u32).to_be_bytes() {
                [0x15 | 0x16, 0x03, ..] => {
                    LinkError::Insecure("it speaks TLS, and here the controller listener has none".into())
                }
                _ => LinkError::Stranger,
            }),
            other => other,
        }
    }

    pub async fn send(&mut self, frame: &[u8]) -> Result<(), LinkError> {
        if frame.len() > MAX_FRAME_BYTES {
            return Err(LinkError::TooLarge(frame.len()));
        }
        let length = (frame.len() as u32).to_be_bytes();
        self.0.write_all_buf(&mut Buf::chain(&length[..], frame)).await?;
        Ok(self.0.flush().await?)
    }

    pub async fn receive(&mut self) -> Result<Bytes, LinkError> {
        self.receive_within(MAX_FRAME_BYTES).await
    }

    pub async fn receive_within(&mut self, max_bytes: usize) -> Result<Bytes, LinkError> {
        let size_bytes = match self.0.read_u32().await {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(LinkError::Closed),
            size => size? as usize,
        };
        if size_bytes > max_bytes {
            return Err(LinkError::TooLarge(size_bytes));
        }
        let mut frame = Vec::with_capacity(size_bytes.min(RESERVED_BYTES));
        (&mut self.0).take(size_bytes as u64).read_to_end(&mut frame).await?;
        if frame.len() < size_bytes { Err(LinkError::Closed) } else { Ok(frame.into()) }
    }

    /// Ends when the peer hangs up, or speaks out of turn.
    pub async fn abandoned(&mut self) {
        let _ = self.0.fill_buf().await;
    }
}

fn check(HelloV1 { min_version, max_version, release }: HelloV1) -> Result<(), LinkError> {
    if min_version.max(*VERSIONS.start()) <= max_version.min(*VERSIONS.end()) {
        Ok(())
    } else {
        Err(LinkError::Version { release, theirs: min_version..=max_version })
    }
}

/// Keeps a link between calls. One that fails or is cancelled takes the link with it.
#[derive(Default)]
pub struct Dialer(Option<(Address, Link)>);

impl Dialer {
    pub async fn call(
        &mut self,
        security: &Security,
        address: &Address,
        request: &[u8],
        patience: Duration,
    ) -> Result<Bytes, LinkError> {
        let exchange = async {
            let mut link = match self.0.take().filter(|(to, _)| to == address) {
                Some((_, link)) => link,
                None => security.connect(address).await?,
            };
            link.send(request).await?;
            let answer = link.receive().await?;
            self.0 = Some((address.clone(), link));
            match DeclinedV1::open(&answer).map(|(declined, _)| super::outcomes::error_code(declined.code)) {
                Ok(ErrorCode::ClusterAuthorizationFailed) => {
                    self.0 = None;
                    Err(LinkError::Insecure(NOT_ADMITTED.into()))
                }
                Ok(code) => Err(LinkError::Declined(code)),
                Err(_) => Ok(answer),
            }
        };
        tokio::time::timeout(patience, exchange).await.unwrap_or(Err(LinkError::Silent))
    }
}
