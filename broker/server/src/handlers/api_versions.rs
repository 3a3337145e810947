//! ApiVersions.

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use millrace_wire::api::{Api, SERVED};
use millrace_wire::frame::encode_response;
use millrace_wire::{ErrorCode, WireError};

use super::Call;

pub async fn handle(call: &Call, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let software = [&request.client_software_name, &request.client_software_version];
    if call.version >= 3 && !software.iter().all(|text| is_software_label(text)) {
        return ApiVersionsResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
    }
    ApiVersionsResponse::default().with_api_keys(SERVED.iter().map(describe).collect())
}

/// The answer to a version newer than ours: a v0 body, from which the client picks another.
pub fn refuse_version(correlation_id: i32) -> Result<Bytes, WireError> {
    let ours = SERVED.iter().filter(|api| api.key == ApiKey::ApiVersions).map(describe).collect();
    let response = ApiVersionsResponse::default().with_error_code(ErrorCode::UnsupportedVersion.code());
    encode_response(correlation_id, 0, &response.with_api_keys(ours))
}

fn describe(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(api.advertised_min)
        .with_max_version(api.max)
}

fn is_software_label(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || c == '.' || c == '-')
}
