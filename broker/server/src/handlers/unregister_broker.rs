//! UnregisterBroker.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use millrace_state::access::Operation;
use millrace_state::controller::{Command, Outcome};

use super::Call;
use super::admin::{decide, error_fields, unauthorized};

pub async fn handle(call: &Call, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let decided = match call.require_on_cluster(Operation::Alter) {
        Ok(()) => decide(call, Command::UnregisterBroker(request.broker_id.0), 0).await,
        Err(code) => Err(unauthorized(code)),
    };
    let (code, message) = error_fields(&decided.and_then(Outcome::into_done));
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
