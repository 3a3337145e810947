//! Framing, version negotiation and addresses, shared by blocking and non-blocking connections.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use millrace_wire::frame;

use crate::ClientError;

/// Above any real response, and below what the first bytes of an HTTP, SSH or TLS reply read as.
const MAX_RESPONSE_BYTES: usize = 320 << 20;
/// The first version that names the client's software. Every broker since Kafka 2.4 serves it.
pub(crate) const API_VERSIONS_VERSION: i16 = 3;

/// A string field of a request.
pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// Splits a `bootstrap.servers` list into `HOST:PORT` addresses. Like Java's client, it allows a
/// `PLAINTEXT://` prefix.
pub fn parse_addresses(list: &str) -> Result<Vec<String>, ClientError> {
    let mut addresses = Vec::new();
    for entry in list.split([',', ' ']).map(str::trim).filter(|entry| !entry.is_empty()) {
        let address = entry.split_once("://").map_or(entry, |(_, address)| address);
        match address.rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
                addresses.push(address.to_owned());
            }
            _ => {
                let message =
                    format!("{entry:?} is not a broker's address: write HOST:PORT, like localhost:9092");
                return Err(ClientError::Config(message));
            }
        }
    }
    if addresses.is_empty() {
        return Err(ClientError::Config("the list of brokers is empty: write HOST:PORT".to_owned()));
    }
    Ok(addresses)
}

/// Never empty. IPv4 comes first, as in Java.
pub(crate) fn resolve(address: &str) -> Result<Vec<SocketAddr>, ClientError> {
    let mut found: Vec<_> =
        address.to_socket_addrs().map_err(|cause| ClientError::connect(address, cause))?.collect();
    found.sort_by_key(SocketAddr::is_ipv6);
    if found.is_empty() {
        return Err(ClientError::connect(address, "the name has no address"));
    }
    Ok(found)
}

/// One whole frame.
pub(crate) fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> Result<Bytes, ClientError> {
    frame::encode_request(correlation_id, Some(client_id.clone().into_bytes()), version, request).map_err(
        |cause| ClientError::Other(format!("cannot write {:?} version {version}: {cause}", api_key::<R>())),
    )
}

/// Checks the length and the correlation id that start a response, before any memory is reserved for it.
pub(crate) fn response_length(
    start: [u8; 8],
    correlation_id: i32,
    address: &str,
) -> Result<usize, ClientError> {
    let start = u64::from_be_bytes(start);
    let (length, answered_id) = ((start >> 32) as usize, start as i32);
    if !(4..=MAX_RESPONSE_BYTES).contains(&length) {
        return Err(ClientError::protocol(address, format!("it announced a response of {length} bytes")));
    }
    if answered_id != correlation_id {
        return Err(ClientError::protocol(address, "its response belongs to no request"));
    }
    Ok(length)
}

/// `frame` comes without its length prefix.
pub(crate) fn decode_response<R: Request>(
    mut frame: Bytes,
    version: i16,
    address: &str,
) -> Result<R::Response, ClientError> {
    frame::split_response_head(&mut frame, api_key::<R>(), version)
        .and_then(|_| frame::decode_response::<R>(frame, version))
        .map_err(|cause| {
            ClientError::protocol(address, format!("bad {:?} response: {cause}", api_key::<R>()))
        })
}

/// How long a broker asks its client to send nothing, in a response that starts by saying so. In older
/// versions it has delayed the response itself.
pub(crate) fn throttle_time<R: Request>(mut frame: Bytes, version: i16) -> Option<Duration> {
    use ApiKey::*;
    let api = api_key::<R>();
    let first_version = match api {
        Fetch => 8,
        Metadata => 6,
        OffsetCommit | OffsetFetch => 4,
        CreateTopics | JoinGroup | ListOffsets => 3,
        DeleteTopics | DescribeConfigs | DescribeGroups | FindCoordinator | Heartbeat | LeaveGroup
        | ListGroups | SyncGroup => 2,
        AddPartitionsToTxn | CreateAcls | CreatePartitions | DeleteAcls | DeleteGroups | DescribeAcls
        | DescribeLogDirs | EndTxn | InitProducerId => 1,
        AlterClientQuotas
        | AlterPartitionReassignments
        | AlterUserScramCredentials
        | ConsumerGroupDescribe
        | DescribeClientQuotas
        | DescribeCluster
        | DescribeUserScramCredentials
        | ElectLeaders
        | IncrementalAlterConfigs
        | ListPartitionReassignments => 0,
        _ => return None,
    };
    frame::split_response_head(&mut frame, api, version).ok().filter(|_| version >= first_version)?;
    let ms = u64::try_from(i32::from_be_bytes(*frame.first_chunk()?)).ok()?;
    (ms > 0).then(|| Duration::from_millis(ms))
}

fn api_key<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("every request type has a key")
}

/// The versions that one broker serves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Versions {
    apis: Vec<(i16, RangeInclusive<i16>)>,
    /// The cluster's finalized `transaction.version`.
    pub transaction_version: i16,
}

impl Versions {
    pub fn request() -> ApiVersionsRequest {
        ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str("millrace"))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")))
    }

    pub fn from_frame(frame: Bytes, address: &str) -> Result<Self, ClientError> {
        // A refusal has the layout of version 0, so the code is read before the rest.
        if frame.get(4..6).is_some_and(|code| code != [0, 0]) {
            return Err(ClientError::Unsupported { address: address.to_owned(), api: ApiKey::ApiVersions });
        }
        let response: ApiVersionsResponse =
            decode_response::<ApiVersionsRequest>(frame, API_VERSIONS_VERSION, address)?;
        let apis = response.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version));
        let feature = response.finalized_features.iter().find(|it| it.name.as_str() == "transaction.version");
        Ok(Self { apis: apis.collect(), transaction_version: feature.map_or(0, |it| it.max_version_level) })
    }

    /// The highest version on both sides.
    pub fn pick<R: Request>(&self, ours: RangeInclusive<i16>, address: &str) -> Result<i16, ClientError> {
        self.apis
            .iter()
            .find(|(key, _)| *key == R::KEY)
            .map(|(_, theirs)| (*theirs.end().min(ours.end()), *theirs.start().max(ours.start())))
            .filter(|(highest, lowest)| highest >= lowest)
            .map(|(highest, _)| highest)
            .ok_or_else(|| ClientError::Unsupported { address: address.to_owned(), api: api_key::<R>() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn address_lists_allow_spaces_prefixes_and_ipv6() {
        let addresses = parse_addresses(" a:1, PLAINTEXT://b:2,,[::1]:3 ").unwrap();
        assert_eq!(addresses, ["a:1", "b:2", "[::1]:3"]);
    }

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        for list in ["", "localhost", ":9092", "a:port", "a:70000"] {
            assert!(parse_addresses(list).unwrap_err().to_string().contains("HOST:PORT"), "{list}");
        }
    }

    #[test]
    fn other_protocols_are_not_taken_for_huge_responses() {
        for start in [*b"HTTP/1.1", *b"SSH-2.0-", [0x15, 3, 3, 0, 2, 2, 0x50, 0]] {
            assert!(matches!(response_length(start, 0, "a:1"), Err(ClientError::Protocol { .. })));
        }
    }
}
