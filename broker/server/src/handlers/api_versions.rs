//! ApiVersions.

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use millrace_state::transaction::Flow;
use millrace_wire::api::{Api, SERVED};
use millrace_wire::frame::encode_response;
use millrace_wire::{ErrorCode, WireError};

use super::Call;

/// Clients that see it at 2 take KIP-890's flow.
const TRANSACTION_VERSION: &str = "transaction.version";
/// Clients take the features with the highest epoch, so a release that changes them raises it.
const FEATURES_EPOCH: i64 = 1;

pub async fn handle(call: &Call, request: ApiVersionsRequest) -> ApiVersionsResponse {
    answer(call.version, &request)
}

/// It is the same before a login.
pub fn answer(version: i16, request: &ApiVersionsRequest) -> ApiVersionsResponse {
    let software = [&request.client_software_name, &request.client_software_version];
    if version >= 3 && !software.iter().all(|text| is_software_label(text)) {
        return ApiVersionsResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
    }
    let response = ApiVersionsResponse::default().with_api_keys(SERVED.iter().map(describe).collect());
    if version < 3 {
        return response;
    }
    let level = Flow::NewEpoch.version().into();
    let supported = SupportedFeatureKey::default().with_name(TRANSACTION_VERSION.into());
    let finalized = FinalizedFeatureKey::default().with_name(TRANSACTION_VERSION.into());
    response
        .with_supported_features(vec![supported.with_min_version(level).with_max_version(level)])
        .with_finalized_features(vec![finalized.with_min_version_level(level).with_max_version_level(level)])
        .with_finalized_features_epoch(FEATURES_EPOCH)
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
