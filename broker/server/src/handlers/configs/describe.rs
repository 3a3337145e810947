//! DescribeConfigs.

use foldhash::HashSet;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_state::access::Operation;
use millrace_state::controller::{ConfigResource, Refusal};
use millrace_state::metadata::Image;
use millrace_state::settings::{Described, Layers, Setting, Support};
use millrace_wire::ErrorCode;

use crate::handlers::Call;
use crate::handlers::admin::{error_fields, text};

pub async fn handle(call: &Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let (node, image) = (&call.shard.node, call.shard.image());
    let layers = node.config.layers(&image, node.id);
    // Answering repeats would let a small request ask for a response of any size.
    let mut seen = HashSet::default();
    let mut results = Vec::new();
    for asked in &request.resources {
        let resource = super::permitted_resource(
            call,
            Operation::DescribeConfigs,
            asked.resource_type,
            &asked.resource_name,
        );
        if resource.as_ref().is_ok_and(|resource| !seen.insert(resource.clone())) {
            continue;
        }
        let described = resource.and_then(|resource| describe(&image, layers, &resource));
        let (code, message) = error_fields(&described);
        let wanted = described.into_iter().flatten().filter(is_wanted(asked));
        let result = DescribeConfigsResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_configs(wanted.map(|described| entry(&request, described)).collect());
        results.push(result);
        millrace_runtime::pause().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn describe<'a>(
    image: &'a Image,
    layers: Layers<'a>,
    resource: &ConfigResource,
) -> Result<Vec<Described<'a>>, Refusal> {
    match resource {
        ConfigResource::Broker(None) => Ok(layers.describe_all_brokers().collect()),
        ConfigResource::Broker(Some(_)) => Ok(layers.describe_broker().collect()),
        ConfigResource::Topic(name) => match image.topic_named(name) {
            Some(topic) => Ok(layers.describe_topic(&topic.configs).collect()),
            None => Err(Refusal::new(
                ErrorCode::UnknownTopicOrPartition,
                format!("Topic '{name}' does not exist."),
            )),
        },
    }
}

/// No keys, null or empty, stand for all.
fn is_wanted(asked: &DescribeConfigsResource) -> impl Fn(&Described) -> bool {
    let keys: HashSet<&str> = asked.configuration_keys.iter().flatten().map(StrBytes::as_str).collect();
    move |described| keys.is_empty() || keys.contains(described.name)
}

fn entry(request: &DescribeConfigsRequest, described: Described) -> DescribeConfigsResourceResult {
    let setting = described.setting;
    let shown = |value: &str| (!setting.is_sensitive()).then(|| text(value));
    let synonyms = described.synonyms.iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(text(synonym.name))
            .with_value(shown(&synonym.value))
            .with_source(synonym.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(text(described.name))
        .with_value(described.value.as_deref().and_then(shown))
        .with_read_only(described.read_only)
        .with_config_source(described.source() as i8)
        .with_is_sensitive(setting.is_sensitive())
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.kind as i8)
        .with_documentation(request.include_documentation.then(|| documentation(setting)))
}

fn documentation(setting: &Setting) -> StrBytes {
    match setting.support {
        Support::Honoured => StrBytes::from_static_str(setting.doc),
        Support::Ignored(reason) => StrBytes::from_string(format!("Has no effect: {reason}.")),
        Support::Refused(reason) => StrBytes::from_string(format!("Only the default is accepted: {reason}.")),
    }
}
