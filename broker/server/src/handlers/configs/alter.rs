//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs, which edits them.

use foldhash::HashSet;
use indexmap::IndexMap;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use millrace_state::access::Operation::AlterConfigs;
use millrace_state::controller::{Command, ConfigChange, ConfigEdit, ConfigResource, Outcome, Refusal};
use millrace_state::settings::{BROKER, Configs, Kind, Layers, TOPIC, broker_setting};
use millrace_wire::ErrorCode;

use crate::handlers::Call;
use crate::handlers::admin::{change, error_fields, invalid_request};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// A resource's type and name.
type Named = (i8, StrBytes);

struct Operation {
    code: i8,
    key: StrBytes,
    value: Option<StrBytes>,
}

pub async fn replace(call: &Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let resources = request.resources.into_iter().map(|asked| {
        let operations =
            asked.configs.into_iter().map(|it| Operation { code: SET, key: it.name, value: it.value });
        ((asked.resource_type, asked.resource_name), operations.collect())
    });
    let results = alter(call, resources, true, request.validate_only).await.map(|((kind, name), result)| {
        let (code, message) = error_fields(&result);
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(results.collect())
}

pub async fn edit(call: &Call, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let resources = request.resources.into_iter().map(|asked| {
        let configs = asked.configs.into_iter();
        let operations =
            configs.map(|it| Operation { code: it.config_operation, key: it.name, value: it.value });
        ((asked.resource_type, asked.resource_name), operations.collect())
    });
    let results = alter(call, resources, false, request.validate_only).await.map(|((kind, name), result)| {
        let (code, message) = error_fields(&result);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(results.collect())
}

async fn alter(
    call: &Call,
    resources: impl Iterator<Item = (Named, Vec<Operation>)>,
    replace_all: bool,
    validate_only: bool,
) -> impl Iterator<Item = (Named, Result<(), Refusal>)> {
    let (node, image) = (&call.shard.node, call.shard.image());
    let layers = node.config.layers(&image, node.id);
    let mut changes = IndexMap::new();
    for ((kind, name), operations) in resources {
        let resource = match kind {
            super::TOPIC if name.is_empty() => {
                Err(invalid_request("Default topic resources are not allowed."))
            }
            _ => super::permitted_resource(call, AlterConfigs, kind, &name),
        };
        let checked = resource.and_then(|resource| {
            Ok(ConfigChange { edits: edits(layers, &resource, operations)?, resource, replace_all })
        });
        let checked = async { super::stores::check(call, checked?).await }.await;
        let repeated = |slot: &mut _| *slot = Err(invalid_request("Each resource must appear at most once."));
        changes.entry((kind, name)).and_modify(repeated).or_insert(checked);
        millrace_runtime::pause().await;
    }
    let (names, changes): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
    let command = |changes| Command::AlterConfigs { changes, validate_only };
    let secrets: Vec<_> =
        changes.iter().map(|change| change.iter().flat_map(secret_keys).collect()).collect();
    let results = change(call, changes, 0, command, Outcome::into_configs).await;
    let stored = secrets.iter().zip(&results).filter(|(_, result)| result.is_ok() && !validate_only);
    for key in stored.flat_map(|(keys, _): (&Vec<_>, _)| keys) {
        call.shard.complaints.warn(format_args!(
            "{} is stored unencrypted in the metadata of every node. To avoid that, keep it in a file",
            key.escape_debug()
        ));
    }
    names.into_iter().zip(results)
}

fn secret_keys(change: &ConfigChange) -> impl Iterator<Item = String> {
    let set = change.edits.iter().filter(|(_, edit)| matches!(edit, ConfigEdit::Set(_)));
    set.map(|(key, _)| key).filter(|key| broker_setting(key).is_some_and(|it| it.is_sensitive())).cloned()
}

fn edits(
    layers: Layers,
    resource: &ConfigResource,
    operations: Vec<Operation>,
) -> Result<Vec<(String, ConfigEdit)>, Refusal> {
    let mut keys = HashSet::default();
    let edit = |Operation { code, key, value }| {
        if !keys.insert(key.clone()) {
            return Err(invalid_request(&format!("Error due to duplicate config keys: {key}")));
        }
        let inherited = || inherited_list(layers, resource, &key);
        let edit = match (code, value.map(|value| value.to_string())) {
            (DELETE, _) => ConfigEdit::Delete,
            (SET, Some(value)) => ConfigEdit::Set(value),
            (APPEND, Some(items)) => ConfigEdit::Append { items, inherited: inherited()? },
            (SUBTRACT, Some(items)) => ConfigEdit::Subtract { items, inherited: inherited()? },
            (SET | APPEND | SUBTRACT, None) => {
                return Err(invalid_request(&format!("Null value not supported for : {key}")));
            }
            _ => return Err(invalid_request(&format!("Unknown operation {code} on {key}"))),
        };
        Ok((key.to_string(), edit))
    };
    operations.into_iter().map(edit).collect()
}

/// The list in force while the resource itself sets none.
fn inherited_list(layers: Layers, resource: &ConfigResource, key: &str) -> Result<String, Refusal> {
    let unset = Configs::new();
    let (setting, value) = match resource {
        ConfigResource::Topic(_) => (TOPIC.get(key), layers.topic_value(&unset, key)),
        ConfigResource::Broker(Some(_)) => (BROKER.get(key), layers.broker_value(key)),
        // What this broker alone was given must not spread to all.
        ConfigResource::Broker(None) => (BROKER.get(key), Layers::of_file(&unset).broker_value(key)),
    };
    if setting.is_none_or(|setting| setting.kind != Kind::List) {
        let message = format!("Can't append to or subtract from key {key} because its type is not LIST.");
        return Err(Refusal::new(ErrorCode::InvalidConfig, message));
    }
    Ok(value.map(|value| value.to_string()).unwrap_or_default())
}
