//! Client quotas, and which of them applies to whom.

use std::net::IpAddr;

use imbl::OrdMap;

use super::coded;

coded! {
    /// The codes are Millrace's own, and are stored.
    QuotaKey {
        ProducerByteRate = 1 "producer_byte_rate",
        ConsumerByteRate = 2 "consumer_byte_rate",
        RequestPercentage = 3 "request_percentage",
        ControllerMutationRate = 4 "controller_mutation_rate",
        ConnectionCreationRate = 5 "connection_creation_rate",
    }
}

impl QuotaKey {
    pub fn named(name: &str) -> Option<Self> {
        Self::VALUES.iter().copied().find(|key| key.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EntityName {
    /// Each one that has no quota of its own.
    Default,
    Named(String),
}

/// A user, a client id, both, or an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuotaEntity {
    pub user: Option<EntityName>,
    pub client_id: Option<EntityName>,
    /// As `IpAddr` prints its canonical form.
    pub ip: Option<EntityName>,
}

impl QuotaEntity {
    /// Why the entity can't have this quota, or with `None` drop it.
    pub fn fault(&self, key: QuotaKey, value: Option<f64>) -> Option<String> {
        let (name, is_client) = (key.name(), self.user.is_some() || self.client_id.is_some());
        let most = match key {
            QuotaKey::ProducerByteRate | QuotaKey::ConsumerByteRate => Some(i64::MAX as f64),
            QuotaKey::ConnectionCreationRate => Some(f64::from(i32::MAX)),
            QuotaKey::RequestPercentage | QuotaKey::ControllerMutationRate => None,
        };
        Some(match (value, most) {
            _ if is_client == self.ip.is_some() => {
                "A quota is for a user, a client id or both, or else for an ip alone.".into()
            }
            _ if is_client == (key == QuotaKey::ConnectionCreationRate) => {
                format!(
                    "{name} is not a quota for {}.",
                    if is_client { "users and clients" } else { "an ip" }
                )
            }
            (Some(value), _) if !(value.is_finite() && value > 0.0) => {
                format!("{name} must be greater than 0, and is {value}.")
            }
            (Some(value), Some(most)) if value.fract() != 0.0 || value > most => {
                format!("{name} must be a whole number up to {most}, and is {value}.")
            }
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas {
    /// Each list is sorted, and none is empty.
    by_entity: OrdMap<QuotaEntity, Vec<(QuotaKey, f64)>>,
}

impl Quotas {
    pub fn len(&self) -> usize {
        self.by_entity.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_entity.is_empty()
    }

    /// Whether nothing has changed since one was cloned from the other. It may miss that they are equal.
    pub fn is_same(&self, other: &Self) -> bool {
        self.by_entity.ptr_eq(&other.by_entity)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, &[(QuotaKey, f64)])> {
        self.by_entity.iter().map(|(entity, values)| (entity, values.as_slice()))
    }

    pub fn has(&self, entity: &QuotaEntity) -> bool {
        self.by_entity.contains_key(entity)
    }

    pub fn get(&self, entity: &QuotaEntity, key: QuotaKey) -> Option<f64> {
        self.by_entity.get(entity)?.iter().find(|(it, _)| *it == key).map(|(_, value)| *value)
    }

    /// `None` removes the quota.
    pub fn set(&mut self, entity: QuotaEntity, key: QuotaKey, value: Option<f64>) {
        let mut values = self.by_entity.remove(&entity).unwrap_or_default();
        values.retain(|(it, _)| *it != key);
        values.extend(value.map(|value| (key, value)));
        values.sort_by_key(|(key, _)| *key);
        if !values.is_empty() {
            self.by_entity.insert(entity, values);
        }
    }

    /// The quota in force for a client, by Kafka's order of precedence, and who shares it.
    pub fn for_client(&self, user: &str, client_id: &str, key: QuotaKey) -> Option<(QuotaEntity, f64)> {
        let choices = |name: &str| [Some(EntityName::Named(name.into())), Some(EntityName::Default), None];
        let (users, clients) = (choices(user), choices(client_id));
        let mut pairs = users.iter().flat_map(|user| clients.iter().map(move |client| (user, client)));
        pairs.find_map(|(user, client)| {
            let value =
                self.get(&QuotaEntity { user: user.clone(), client_id: client.clone(), ip: None }, key)?;
            let (user, client_id) =
                (user.as_ref().and(users[0].clone()), client.as_ref().and(clients[0].clone()));
            Some((QuotaEntity { user, client_id, ip: None }, value))
        })
    }

    /// The rate at which an address may connect, and the entity that stands for it alone.
    pub fn for_address(&self, address: IpAddr) -> Option<(QuotaEntity, f64)> {
        let entity = |name| QuotaEntity { ip: Some(name), ..QuotaEntity::default() };
        let own = entity(EntityName::Named(address.to_canonical().to_string()));
        let key = QuotaKey::ConnectionCreationRate;
        let value = self.get(&own, key).or_else(|| self.get(&entity(EntityName::Default), key))?;
        Some((own, value))
    }
}
