//! Requests that read and change settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, alter_configs_request,
    incremental_alter_configs_request,
};

use crate::{Client, text};

/// A type and a name.
pub type Resource<'a> = (i8, &'a str);
/// An operation, a key and a value.
pub type Edit<'a> = (i8, &'a str, &'a str);

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const ALL_BROKERS: Resource = (BROKER, "");

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

pub fn describe((kind, name): Resource) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub fn replace((kind, name): Resource, configs: &[(&str, &str)]) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config =
        |&(key, value)| AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.iter().map(config).collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

pub fn edit((kind, name): Resource, edits: &[Edit]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = |&(operation, key, value): &Edit| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value((operation != DELETE).then(|| text(value)))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(edits.iter().map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

impl Client {
    /// With synonyms and documentation.
    #[track_caller]
    pub fn configs(&mut self, resource: Resource) -> Vec<DescribeConfigsResourceResult> {
        let request = describe(resource).with_include_synonyms(true).with_include_documentation(true);
        let result = self.call(&request, 4).results.remove(0);
        assert_eq!(result.error_code, 0, "{:?}", result.error_message);
        result.configs
    }

    #[track_caller]
    pub fn config(&mut self, resource: Resource, key: &str) -> DescribeConfigsResourceResult {
        self.configs(resource)
            .into_iter()
            .find(|it| it.name.as_str() == key)
            .expect("the setting is described")
    }

    #[track_caller]
    pub fn config_value(&mut self, resource: Resource, key: &str) -> String {
        self.config(resource, key).value.expect("the setting has a value").to_string()
    }

    /// An IncrementalAlterConfigs that must succeed.
    #[track_caller]
    pub fn edit_configs(&mut self, resource: Resource, edits: &[Edit]) {
        let result = self.call(&edit(resource, edits), 1).responses.remove(0);
        assert_eq!(result.error_code, 0, "{:?}", result.error_message);
    }
}
