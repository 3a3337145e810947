//! SaslHandshake and SaslAuthenticate where no login is due. `authentication` answers the others.

use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use millrace_wire::ErrorCode;

use super::Call;

pub async fn handshake(_: &Call, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ErrorCode::IllegalSaslState.code())
}

pub async fn authenticate(_: &Call, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ErrorCode::IllegalSaslState.code())
        .with_error_message(Some(
            "This connection has logged in already, or its listener takes no login.".into(),
        ))
}
