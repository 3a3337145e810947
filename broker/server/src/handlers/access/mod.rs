//! The APIs that read and change ACLs, SCRAM credentials and quotas.

pub mod acls;
pub mod quotas;
pub mod users;

use millrace_state::access::Operation;
use millrace_state::controller::{AccessChange, Command, Outcome, Refusal, check_access_level};

use super::{Call, admin};

fn require(call: &Call, operation: Operation) -> Result<(), Refusal> {
    call.require_on_cluster(operation).map_err(admin::unauthorized)
}

/// Returns a result for each item, in order. `allowed` holds for the whole request.
async fn alter(
    call: &Call,
    allowed: Result<(), Refusal>,
    items: impl IntoIterator<Item = Result<AccessChange, Refusal>>,
    validate_only: bool,
) -> Vec<Result<(), Refusal>> {
    // A controller of an older release could not even read the command.
    let allowed = allowed.and_then(|()| check_access_level(&call.shard.image()));
    let items = items.into_iter().map(|item| allowed.clone().and(item));
    let command = |changes| Command::AlterAccess { changes, validate_only };
    admin::change(call, items, 0, command, Outcome::into_configs).await
}
