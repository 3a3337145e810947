//! DescribeAcls. MirrorMaker asks, and goes on only if it is told that authorization is off.

use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use millrace_wire::ErrorCode;

use super::Call;
use super::admin::text;

pub async fn handle(_: &Call, _: DescribeAclsRequest) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(ErrorCode::SecurityDisabled.code())
        .with_error_message(Some(text("No Authorizer is configured on the broker")))
}
