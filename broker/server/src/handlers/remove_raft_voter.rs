//! RemoveRaftVoter. Adding one needs no request: a controller joins by starting.

use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};
use millrace_state::access::Operation;
use millrace_state::controller::Refusal;
use millrace_wire::ErrorCode;

use super::Call;
use super::admin::{error_fields, unauthorized, undecided};
use super::describe_quorum::directory_id;

pub async fn handle(call: &Call, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let (code, message) = error_fields(&remove(call, request).await);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn remove(call: &Call, request: RemoveRaftVoterRequest) -> Result<(), Refusal> {
    call.require_on_cluster(Operation::Alter).map_err(unauthorized)?;
    let cluster_id = call.shard.node.folders.cluster_id.to_string();
    if request.cluster_id.is_some_and(|id| id.as_str() != cluster_id) {
        return Err(Refusal::new(ErrorCode::InconsistentClusterId, format!("This is cluster {cluster_id}.")));
    }
    let (_, raft_id) = request.voter_directory_id.as_u64_pair();
    // No voter has the Raft id 0.
    let raft_id = if directory_id(raft_id) == request.voter_directory_id { raft_id } else { 0 };
    call.shard.control().remove_voter(request.voter_id, raft_id).await.map_err(undecided)?
}
