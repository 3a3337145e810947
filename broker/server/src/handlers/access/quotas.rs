//! DescribeClientQuotas and AlterClientQuotas.

use std::net::IpAddr;

use indexmap::IndexMap;
use kafka_protocol::messages::alter_client_quotas_request::EntryData as Alteration;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};
use millrace_state::access::records::QuotaV1;
use millrace_state::access::{EntityName, Operation, QuotaEntity, QuotaKey};
use millrace_state::controller::{AccessChange, Refusal};
use millrace_wire::ErrorCode;

use crate::handlers::Call;
use crate::handlers::admin::{error_fields, invalid_request, text};

/// The parts of an entity, in the order of `parts`.
const TYPES: [&str; 3] = ["user", "client-id", "ip"];
const IP: usize = 2;

fn parts(entity: &QuotaEntity) -> [&Option<EntityName>; 3] {
    [&entity.user, &entity.client_id, &entity.ip]
}

fn place_of(entity_type: &str) -> Option<usize> {
    TYPES.iter().position(|known| *known == entity_type)
}

fn unknown_type(entity_type: &str) -> String {
    format!("The entity type {entity_type:?} is none of user, client-id and ip.")
}

/// An address has many spellings, and one entity.
fn canonical_ip(name: &str) -> Option<String> {
    name.parse::<IpAddr>().ok().map(|ip| ip.to_canonical().to_string())
}

/// For each part: `None` if the filter leaves it out, and `Some(None)` if any name will do.
type Filter = [Option<Option<EntityName>>; 3];

fn read_filter(components: &[ComponentData]) -> Result<Filter, Refusal> {
    let mut filter = Filter::default();
    for component in components {
        let place = place_of(&component.entity_type).ok_or_else(|| {
            let code = match component.entity_type.is_empty() {
                true => ErrorCode::InvalidRequest,
                false => ErrorCode::UnsupportedVersion,
            };
            Refusal::new(code, unknown_type(&component.entity_type))
        })?;
        let wanted = match (component.match_type, component._match.as_deref()) {
            (0, Some(name)) => Some(EntityName::Named(
                canonical_ip(name).filter(|_| place == IP).unwrap_or_else(|| name.into()),
            )),
            (1, None) => Some(EntityName::Default),
            (2, None) => None,
            _ => return Err(invalid_request("A filter has a name if, and only if, it is an exact match.")),
        };
        if filter[place].replace(wanted).is_some() {
            return Err(invalid_request("The filter names an entity type twice."));
        }
    }
    if filter[IP].is_some() && components.len() > 1 {
        return Err(invalid_request("A filter for an ip can't name a user or a client id too."));
    }
    Ok(filter)
}

pub async fn describe(call: &Call, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let filter =
        super::require(call, Operation::DescribeConfigs).and_then(|()| read_filter(&request.components));
    let (code, message) = error_fields(&filter);
    let response = DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message);
    let Ok(filter) = filter else { return response.with_entries(None) };

    let selects = |entity| {
        filter.iter().zip(parts(entity)).all(|(wanted, name)| match wanted {
            None => name.is_none() || !request.strict,
            Some(None) => name.is_some(),
            Some(wanted) => wanted == name,
        })
    };
    let part = |(entity_type, name): (&str, &Option<EntityName>)| {
        let name = match name.as_ref()? {
            EntityName::Default => None,
            EntityName::Named(name) => Some(text(name)),
        };
        Some(described::EntityData::default().with_entity_type(text(entity_type)).with_entity_name(name))
    };
    let value = |&(key, value): &(QuotaKey, f64)| {
        described::ValueData::default().with_key(text(key.name())).with_value(value)
    };
    let image = call.shard.image();
    let entries = image.quotas.iter().filter(|(entity, _)| selects(entity)).map(|(entity, values)| {
        described::EntryData::default()
            .with_entity(TYPES.into_iter().zip(parts(entity)).filter_map(part).collect())
            .with_values(values.iter().map(value).collect())
    });
    response.with_entries(Some(entries.collect()))
}

fn read_entity(asked: &Alteration) -> Result<QuotaEntity, Refusal> {
    let mut names: [Option<EntityName>; 3] = Default::default();
    for part in &asked.entity {
        let place =
            place_of(&part.entity_type).ok_or_else(|| invalid_request(&unknown_type(&part.entity_type)))?;
        let name = match part.entity_name.as_deref() {
            None => EntityName::Default,
            Some("") => return Err(invalid_request("An entity's name can't be empty.")),
            Some(name) if place == IP => EntityName::Named(
                canonical_ip(name)
                    .ok_or_else(|| invalid_request(&format!("{name:?} is not an IP address.")))?,
            ),
            Some(name) => EntityName::Named(name.into()),
        };
        if names[place].replace(name).is_some() {
            return Err(invalid_request("An entity names a type twice."));
        }
    }
    let [user, client_id, ip] = names;
    Ok(QuotaEntity { user, client_id, ip })
}

fn read_change(asked: &Alteration) -> Result<AccessChange, Refusal> {
    let entity = read_entity(asked)?;
    let mut records: Vec<QuotaV1> = Vec::new();
    for op in &asked.ops {
        let key = QuotaKey::named(&op.key).ok_or_else(|| {
            let known: Vec<_> = QuotaKey::VALUES.iter().map(|key| key.name()).collect();
            invalid_request(&format!(
                "There is no quota {:?}. There are {}.",
                op.key.as_str(),
                known.join(", ")
            ))
        })?;
        if records.iter().any(|record| record.key == key.code()) {
            return Err(invalid_request(&format!("The request changes {} twice.", key.name())));
        }
        records.push(QuotaV1::new(entity.clone(), key, (!op.remove).then_some(op.value)));
    }
    Ok(AccessChange::Quotas(records))
}

pub async fn alter(call: &Call, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let mut by_entity = IndexMap::new();
    for asked in &request.entries {
        let mut entity: Vec<_> =
            asked.entity.iter().map(|it| (it.entity_type.clone(), it.entity_name.clone())).collect();
        entity.sort();
        let twice =
            |slot: &mut _| *slot = Err(invalid_request("The request names this entity more than once."));
        by_entity.entry(entity).and_modify(twice).or_insert_with(|| read_change(asked));
    }
    let (entities, changes): (Vec<_>, Vec<_>) = by_entity.into_iter().unzip();
    let results =
        super::alter(call, super::require(call, Operation::AlterConfigs), changes, request.validate_only)
            .await;
    let part = |(entity_type, name)| {
        altered::EntityData::default().with_entity_type(entity_type).with_entity_name(name)
    };
    let entry = |(entity, (code, message)): (Vec<_>, _)| {
        altered::EntryData::default()
            .with_entity(entity.into_iter().map(part).collect())
            .with_error_code(code)
            .with_error_message(message)
    };
    let entries = entities.into_iter().zip(results.iter().map(error_fields));
    AlterClientQuotasResponse::default().with_entries(entries.map(entry).collect())
}
