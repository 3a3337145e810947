//! Request and response headers, and the bodies that `kafka-protocol` encodes.
//!
//! Decoders take a frame without its length prefix and ignore trailing bytes, as Kafka does.
//! Encoders return a whole frame, prefix included.

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::fields::{Reader, Writer};
use crate::{MAX_REQUEST_FIELDS, WireError, api, bounded};

const FLEXIBLE_REQUEST_HEADER: i16 = 2;
const FLEXIBLE_RESPONSE_HEADER: i16 = 1;
const MAX_RESPONSE_FIELDS: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    /// Shares the frame's buffer: copy it to keep it.
    pub client_id: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeadError {
    #[error("the request's header is malformed: {0}")]
    Malformed(#[from] WireError),
    #[error("the API with key {0} is not served")]
    UnknownApi(i16),
    #[error("version {version} of {api:?} is not served")]
    UnservedVersion { api: ApiKey, version: i16, correlation_id: i32 },
}

/// Takes the header off `frame`, which leaves the body.
pub fn split_head(frame: &mut BytesMut) -> Result<RequestHead, HeadError> {
    // The client id keeps its old encoding in flexible versions.
    let mut reader = Reader::request(frame, false);
    let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
    let served = api::served(key).ok_or(HeadError::UnknownApi(key))?;
    let api = served.key;
    if !(served.min..=served.max).contains(&version) {
        return Err(HeadError::UnservedVersion { api, version, correlation_id });
    }
    let id_bytes = reader.raw_string()?.map(<[u8]>::len);
    let id_end = frame.len() - reader.remaining();
    let flexible = api.request_header_version(version) >= FLEXIBLE_REQUEST_HEADER;
    let mut reader = Reader::request(&frame[id_end..], flexible);
    reader.skip_tags()?;
    let body_bytes = reader.remaining();

    let client_id = id_bytes.map(|size| {
        frame.advance(id_end - size);
        frame.split_to(size).freeze()
    });
    frame.advance(frame.len() - body_bytes);
    Ok(RequestHead { api, version, correlation_id, client_id })
}

/// Refuses a request of over [`MAX_REQUEST_FIELDS`] fields. The result's strings share `body`.
pub fn decode_body<R: Request>(body: Bytes, version: i16) -> Result<R, WireError> {
    bounded::decode(body, version, R::header_version(version) >= FLEXIBLE_REQUEST_HEADER, MAX_REQUEST_FIELDS)
}

/// For the consumer protocol's subscriptions and assignments, which have no flexible versions.
pub fn decode_embedded<M: Decodable>(bytes: Bytes, version: i16) -> Result<M, WireError> {
    bounded::decode(bytes, version, false, MAX_REQUEST_FIELDS)
}

pub fn encode_response<M: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    body: &M,
) -> Result<Bytes, WireError> {
    let body_bytes = body.compute_size(version).map_err(WireError::new)?;
    let flexible = M::header_version(version) >= FLEXIBLE_RESPONSE_HEADER;
    let mut writer = Writer::response(body_bytes + 9, flexible, correlation_id);
    body.encode(&mut writer.out, version).map_err(WireError::new)?;
    Ok(writer.finish(0))
}

pub fn encode_request<R: Request>(
    correlation_id: i32,
    client_id: Option<Bytes>,
    version: i16,
    body: &R,
) -> Result<Bytes, WireError> {
    let api = ApiKey::try_from(R::KEY).map_err(|()| WireError::new("the API has no known key"))?;
    let body_bytes = body.compute_size(version).map_err(WireError::new)?;
    let mut writer = start_request(&RequestHead { api, version, correlation_id, client_id }, body_bytes);
    body.encode(&mut writer.out, version).map_err(WireError::new)?;
    Ok(writer.finish(0))
}

pub(crate) fn start_request(head: &RequestHead, body_bytes: usize) -> Writer {
    let client_id = head.client_id.as_deref();
    let mut writer = Writer::new(15 + client_id.map_or(0, <[u8]>::len) + body_bytes, false);
    writer.i16(head.api as i16);
    writer.i16(head.version);
    writer.i32(head.correlation_id);
    writer.raw_string(client_id);
    writer.flexible = head.api.request_header_version(head.version) >= FLEXIBLE_REQUEST_HEADER;
    writer.no_tags();
    writer
}

/// Takes the header off a response, which leaves the body, and returns the correlation id.
pub fn split_response_head(frame: &mut Bytes, api: ApiKey, version: i16) -> Result<i32, WireError> {
    let mut reader =
        Reader::response(frame, api.response_header_version(version) >= FLEXIBLE_RESPONSE_HEADER);
    let correlation_id = reader.i32()?;
    reader.skip_tags()?;
    frame.advance(frame.len() - reader.remaining());
    Ok(correlation_id)
}

/// Decodes the body of the response to an `R`.
pub fn decode_response<R: Request>(body: Bytes, version: i16) -> Result<R::Response, WireError> {
    bounded::decode(body, version, R::header_version(version) >= FLEXIBLE_REQUEST_HEADER, MAX_RESPONSE_FIELDS)
}
