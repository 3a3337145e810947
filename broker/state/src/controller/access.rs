//! Changes to ACLs, SCRAM credentials and quotas.

use millrace_wire::ErrorCode;

use super::{AccessChange, Draft, MAX_ITEMS_PER_COMMAND, Refusal};
use crate::access::records::{AclV1, QuotaV1, ScramV1};
use crate::access::{MAX_ITERATIONS, MIN_ITERATIONS, QuotaKey, ScramMechanism};
use crate::metadata::{ACCESS_LEVEL, Image};

const MAX_ACLS: usize = 100_000;
/// A decision reads all the ACLs that one principal has on one resource.
const MAX_ACLS_ALIKE: usize = 1_000;
const MAX_USERS: usize = 100_000;
const MAX_QUOTA_ENTITIES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 1_024;

/// Refuses while a broker runs a release that would stop at these records.
pub fn check_access_level(image: &Image) -> Result<(), Refusal> {
    let Some(old) = image.brokers.values().find(|broker| broker.max_feature_level < ACCESS_LEVEL) else {
        return Ok(());
    };
    let message = format!("Broker {} runs a release without ACLs, users and quotas: upgrade it.", old.id);
    Err(Refusal::new(ErrorCode::UnsupportedVersion, message))
}

impl Draft<'_> {
    pub(super) fn alter_access(&mut self, changes: Vec<AccessChange>) -> Vec<Result<(), Refusal>> {
        let allowed = check_access_level(&self.image).and_then(|()| {
            check_room("changes in one request", changes.len().saturating_sub(1), MAX_ITEMS_PER_COMMAND)
        });
        changes.into_iter().map(|change| allowed.clone().and_then(|()| self.change_access(change))).collect()
    }

    fn change_access(&mut self, change: AccessChange) -> Result<(), Refusal> {
        match change {
            AccessChange::Acl(record) => self.change_acl(record),
            AccessChange::FirstUser(_) if !self.image.scram.is_empty() => Ok(()),
            AccessChange::FirstUser(records) | AccessChange::User(records) => {
                records.iter().try_for_each(|record| self.check_credential(record))?;
                self.emit_access(records);
                Ok(())
            }
            AccessChange::Quotas(mut records) => {
                records.iter().try_for_each(|record| self.check_quota(record))?;
                let quotas = &self.image.quotas;
                records.retain(|it| {
                    QuotaKey::from_code(it.key).and_then(|key| quotas.get(&it.entity(), key)) != it.value
                });
                self.emit_access(records);
                Ok(())
            }
        }
    }

    fn emit_access<R: Into<crate::metadata::Record>>(&mut self, records: impl IntoIterator<Item = R>) {
        for record in records {
            self.require_level(ACCESS_LEVEL);
            self.emit(record);
        }
    }

    fn change_acl(&mut self, record: AclV1) -> Result<(), Refusal> {
        let acl = record.acl().ok_or_else(|| {
            invalid("An ACL needs a definite resource type, pattern type, operation and permission.".into())
        })?;
        let acls = &self.image.acls;
        if acls.contains(&acl) == record.exists {
            return Ok(());
        }
        if record.exists {
            [&acl.name, &acl.principal, &acl.host]
                .into_iter()
                .try_for_each(|text| check_length(text.len()))?;
            acl.fault().map(invalid).map_or(Ok(()), Err)?;
            check_room("ACLs", acls.len(), MAX_ACLS)?;
            check_room("ACLs for one principal on one resource", acls.alike(&acl).count(), MAX_ACLS_ALIKE)?;
        }
        self.emit_access([record]);
        Ok(())
    }

    fn check_credential(&self, ScramV1 { user, mechanism, credential }: &ScramV1) -> Result<(), Refusal> {
        let unacceptable = |message: String| Err(Refusal::new(ErrorCode::UnacceptableCredential, message));
        if user.is_empty() {
            return unacceptable("A user's name can't be empty.".into());
        }
        check_length(user.len())?;
        let mechanism = ScramMechanism::from_code(*mechanism).ok_or_else(|| {
            Refusal::new(ErrorCode::UnsupportedSaslMechanism, "Use SCRAM-SHA-256 or SCRAM-SHA-512.")
        })?;
        let users = &self.image.scram;
        match credential {
            None if users.get(user, mechanism).is_none() => {
                let message = format!("The user {user:?} has no {} credential.", mechanism.name());
                Err(Refusal::new(ErrorCode::ResourceNotFound, message))
            }
            None => Ok(()),
            Some(it) if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&it.iterations) => {
                unacceptable(format!("The iterations must be from {MIN_ITERATIONS} to {MAX_ITERATIONS}."))
            }
            Some(it) => {
                check_length(it.salt.len())?;
                check_room("users", users.len() - usize::from(!users.of(user).is_empty()), MAX_USERS)
            }
        }
    }

    fn check_quota(&self, record: &QuotaV1) -> Result<(), Refusal> {
        let mut names = [&record.user, &record.client_id, &record.ip].into_iter().flatten().flatten();
        names.try_for_each(|name| check_length(name.len()))?;
        let key = QuotaKey::from_code(record.key).ok_or_else(|| invalid("The quota is unknown.".into()))?;
        let (entity, quotas) = (record.entity(), &self.image.quotas);
        entity.fault(key, record.value).map(invalid).map_or(Ok(()), Err)?;
        if record.value.is_none() || quotas.has(&entity) {
            return Ok(());
        }
        check_room("entities with quotas", quotas.len(), MAX_QUOTA_ENTITIES)
    }
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

fn check_length(bytes: usize) -> Result<(), Refusal> {
    if bytes > MAX_TEXT_BYTES {
        return Err(invalid(format!("A name or salt may have {MAX_TEXT_BYTES} bytes, and one has {bytes}.")));
    }
    Ok(())
}

fn check_room(things: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count >= limit {
        return Err(Refusal::new(
            ErrorCode::PolicyViolation,
            format!("There may be at most {limit} {things}."),
        ));
    }
    Ok(())
}
