//! The metadata records of ACLs, credentials and quotas. Their layouts are permanent.

use std::fmt;

use rkyv::{Archive, Deserialize, Serialize};

use super::{
    Acl, EntityName, Operation, PatternType, Permission, QuotaEntity, QuotaKey, ResourceType,
    ScramCredential, ScramMechanism,
};
use crate::metadata::{Image, Record};

/// Adds or removes an ACL. The numbers are Kafka's codes.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct AclV1 {
    pub exists: bool,
    pub resource_type: i8,
    pub pattern: i8,
    pub name: String,
    pub principal: String,
    pub host: String,
    pub operation: i8,
    pub permission: i8,
}

/// Sets or removes one of a user's credentials.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct ScramV1 {
    pub user: String,
    pub mechanism: i8,
    pub credential: Option<CredentialV1>,
}

#[derive(Archive, Serialize, Deserialize, Clone, PartialEq)]
pub struct CredentialV1 {
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
    pub iterations: u32,
}

/// Sets or removes one quota. In each part of the entity, the inner `None` is the default.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct QuotaV1 {
    pub user: Option<Option<String>>,
    pub client_id: Option<Option<String>>,
    pub ip: Option<Option<String>>,
    pub key: i8,
    pub value: Option<f64>,
}

impl fmt::Debug for CredentialV1 {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CredentialV1").finish_non_exhaustive()
    }
}

impl AclV1 {
    pub fn new(acl: Acl, exists: bool) -> Self {
        Self {
            exists,
            resource_type: acl.resource_type.code(),
            pattern: acl.pattern.code(),
            name: acl.name,
            principal: acl.principal,
            host: acl.host,
            operation: acl.operation.code(),
            permission: acl.permission.code(),
        }
    }

    /// `None` if a code is unknown.
    pub fn acl(&self) -> Option<Acl> {
        Some(Acl {
            resource_type: ResourceType::from_code(self.resource_type)?,
            pattern: PatternType::from_code(self.pattern)?,
            name: self.name.clone(),
            principal: self.principal.clone(),
            host: self.host.clone(),
            operation: Operation::from_code(self.operation)?,
            permission: Permission::from_code(self.permission)?,
        })
    }
}

impl ScramV1 {
    pub fn new(user: String, mechanism: ScramMechanism, credential: Option<ScramCredential>) -> Self {
        let credential = credential.map(|ScramCredential { salt, stored_key, server_key, iterations }| {
            CredentialV1 { salt, stored_key, server_key, iterations }
        });
        Self { user, mechanism: mechanism.code(), credential }
    }
}

impl QuotaV1 {
    pub fn new(QuotaEntity { user, client_id, ip }: QuotaEntity, key: QuotaKey, value: Option<f64>) -> Self {
        let part = |name: Option<EntityName>| {
            name.map(|name| match name {
                EntityName::Default => None,
                EntityName::Named(name) => Some(name),
            })
        };
        Self { user: part(user), client_id: part(client_id), ip: part(ip), key: key.code(), value }
    }

    pub fn entity(&self) -> QuotaEntity {
        let part = |name: &Option<Option<String>>| {
            name.clone().map(|name| name.map_or(EntityName::Default, EntityName::Named))
        };
        QuotaEntity { user: part(&self.user), client_id: part(&self.client_id), ip: part(&self.ip) }
    }
}

/// Each replay gives `None` if the record has a code that this release does not know.
impl Image {
    pub(crate) fn replay_acl(&mut self, record: AclV1) -> Option<()> {
        match record.exists {
            true => self.acls.insert(record.acl()?),
            false => self.acls.remove(&record.acl()?),
        }
        Some(())
    }

    pub(crate) fn replay_scram(&mut self, ScramV1 { user, mechanism, credential }: ScramV1) -> Option<()> {
        let credential = credential.map(|CredentialV1 { salt, stored_key, server_key, iterations }| {
            ScramCredential { salt, stored_key, server_key, iterations }
        });
        self.scram.set(user, ScramMechanism::from_code(mechanism)?, credential);
        Some(())
    }

    pub(crate) fn replay_quota(&mut self, record: QuotaV1) -> Option<()> {
        self.quotas.set(record.entity(), QuotaKey::from_code(record.key)?, record.value);
        Some(())
    }

    /// The records that build this image's ACLs, credentials and quotas.
    pub(crate) fn access_records(&self) -> impl Iterator<Item = Record> {
        let acls = self.acls.iter().map(|acl| AclV1::new(acl.clone(), true).into());
        let credentials = self.scram.names().flat_map(|user| {
            self.scram.of(user).iter().map(move |(mechanism, credential)| {
                ScramV1::new(user.into(), *mechanism, Some((**credential).clone())).into()
            })
        });
        let quotas = self.quotas.iter().flat_map(|(entity, values)| {
            values.iter().map(move |&(key, value)| QuotaV1::new(entity.clone(), key, Some(value)).into())
        });
        acls.chain(credentials).chain(quotas)
    }
}
