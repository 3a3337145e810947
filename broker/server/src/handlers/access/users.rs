//! DescribeUserScramCredentials and AlterUserScramCredentials.

use indexmap::IndexMap;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use millrace_security::sasl::scram::{self, Hash};
use millrace_state::access::Operation;
use millrace_state::access::records::{CredentialV1, ScramV1};
use millrace_state::controller::{AccessChange, Refusal};
use millrace_wire::ErrorCode;

use crate::handlers::Call;
use crate::handlers::admin::{error_fields, text};

fn named_twice() -> Refusal {
    Refusal::new(ErrorCode::DuplicateResource, "The request names this user more than once.")
}

pub async fn describe(
    call: &Call,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let allowed = super::require(call, Operation::Describe);
    let (code, message) = error_fields(&allowed);
    let image = call.shard.image();
    let asked = request.users.unwrap_or_default();
    let mut users = IndexMap::new();
    for user in &asked {
        users.entry(user.name.as_str()).and_modify(|it| *it = Err(named_twice())).or_insert(Ok(()));
    }
    if asked.is_empty() && allowed.is_ok() {
        users.extend(image.scram.names().map(|name| (name, Ok(()))));
    }
    let result = |(name, once): (&str, Result<(), Refusal>)| {
        let unknown = || Refusal::new(ErrorCode::ResourceNotFound, "There is no such user.");
        let found = || Some(image.scram.of(name)).filter(|found| !found.is_empty()).ok_or_else(unknown);
        let credentials = allowed.clone().and(once).and_then(|()| found());
        let (code, message) = error_fields(&credentials);
        let infos = credentials.unwrap_or_default().iter().map(|(mechanism, credential)| {
            CredentialInfo::default()
                .with_mechanism(mechanism.code())
                .with_iterations(credential.iterations as i32)
        });
        DescribeUserScramCredentialsResult::default()
            .with_user(text(name))
            .with_error_code(code)
            .with_error_message(message)
            .with_credential_infos(infos.collect())
    };
    DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(users.into_iter().map(result).collect())
}

pub async fn alter(
    call: &Call,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let allowed = super::require(call, Operation::Alter);
    let deletions = request.deletions.iter().map(|it| (it.name.as_str(), it.mechanism, Ok(None)));
    let upsertions =
        request.upsertions.iter().map(|it| (it.name.as_str(), it.mechanism, derive(it).map(Some)));
    let mut by_user = IndexMap::<_, Result<Vec<ScramV1>, _>>::new();
    for (user, mechanism, credential) in deletions.chain(upsertions) {
        let slot = by_user.entry(user).or_insert(Ok(Vec::new()));
        let Ok(records) = slot else { continue };
        // One request may set several of a user's credentials, or delete several, but not both.
        let clashes = |credential: &Option<_>| {
            records
                .iter()
                .any(|it| it.mechanism == mechanism || it.credential.is_some() != credential.is_some())
        };
        match credential {
            Ok(credential) if clashes(&credential) => *slot = Err(named_twice()),
            Ok(credential) => records.push(ScramV1 { user: user.into(), mechanism, credential }),
            Err(refusal) => *slot = Err(refusal),
        }
    }
    let (users, changes): (Vec<_>, Vec<_>) = by_user.into_iter().unzip();
    let results =
        super::alter(call, allowed, changes.into_iter().map(|it| it.map(AccessChange::User)), false).await;
    let result = |(user, (code, message))| {
        AlterUserScramCredentialsResult::default()
            .with_user(text(user))
            .with_error_code(code)
            .with_error_message(message)
    };
    let results = users.into_iter().zip(results.iter().map(error_fields));
    AlterUserScramCredentialsResponse::default().with_results(results.map(result).collect())
}

/// Only what checks a proof is kept: the salted password would be enough to log in with.
fn derive(asked: &ScramCredentialUpsertion) -> Result<CredentialV1, Refusal> {
    let hash = Hash::from_code(asked.mechanism).ok_or_else(|| {
        Refusal::new(ErrorCode::UnsupportedSaslMechanism, "Use SCRAM-SHA-256 or SCRAM-SHA-512.")
    })?;
    if asked.salt.is_empty() || asked.salted_password.len() != hash.output_bytes() {
        let message =
            format!("{} needs a salt, and a salted password of {} bytes.", hash.name(), hash.output_bytes());
        return Err(Refusal::new(ErrorCode::UnacceptableCredential, message));
    }
    let scram::Keys { stored_key, server_key } = scram::keys(hash, &asked.salted_password);
    Ok(CredentialV1 {
        salt: asked.salt.to_vec(),
        stored_key,
        server_key,
        iterations: asked.iterations.max(0) as u32,
    })
}
