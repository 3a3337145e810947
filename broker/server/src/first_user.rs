//! The first SCRAM user, whom nobody could make over a listener that admits only users.

use millrace_security::sasl::scram::{self, Hash};
use millrace_state::access::records::{CredentialV1, ScramV1};
use millrace_state::controller::{AccessChange, Command, check_access_level};
use tracing::{info, warn};

use crate::handlers::admin::undecided;
use crate::shard::Shard;

/// Stores the configured user unless the cluster has one. Ends once every shard knows.
pub async fn ensure(shard: &Shard) -> Result<(), String> {
    let Some(user) = shard.node.config.access.first_user.as_ref() else { return Ok(()) };
    let image = shard.image();
    if !image.scram.is_empty() {
        return Ok(());
    }
    // A broker that was upgraded ahead of the others still has to start.
    if let Err(refusal) = check_access_level(&image) {
        warn!("sasl.scram.first.user is not stored at this start: {refusal}");
        return Ok(());
    }
    let record = |hash: Hash| {
        let (salt, iterations) = (scram::random_salt(), scram::MIN_ITERATIONS);
        let salted = scram::salted_password(hash, &user.password, &salt, iterations);
        let scram::Keys { stored_key, server_key } = scram::keys(hash, &salted);
        let credential = Some(CredentialV1 { salt, stored_key, server_key, iterations });
        ScramV1 { user: user.name.clone(), mechanism: hash.code(), credential }
    };
    let changes = vec![AccessChange::FirstUser([Hash::Sha256, Hash::Sha512].map(record).into())];
    let failed = |refusal| format!("cannot store sasl.scram.first.user: {refusal}");
    let submitted = shard.control().submit(Command::AlterAccess { changes, validate_only: false }).await;
    let (outcome, position) = submitted.map_err(undecided).map_err(failed)?;
    outcome.into_configs().into_iter().collect::<Result<(), _>>().map_err(failed)?;
    shard.applied(position).await;
    info!(
        "the cluster has its first user: sasl.scram.first.user and sasl.scram.first.password can now be removed from the settings"
    );
    Ok(())
}
