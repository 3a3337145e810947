//! DescribeConfigs.

use millrace_tests::configs::{self, ALL_BROKERS, BROKER, SET, TOPIC};
use millrace_tests::{Broker, ErrorCode, text};

use super::*;

#[test]
fn synonyms_list_every_layer_the_strongest_first() {
    let broker = Broker::setup().set("message.max.bytes", 4000).start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[("max.message.bytes", "1000")]);
    client.edit_configs(THIS_BROKER, &[(SET, "message.max.bytes", "2000")]);
    client.edit_configs(ALL_BROKERS, &[(SET, "message.max.bytes", "3000")]);

    let entry = client.config(CITIES, "max.message.bytes");
    let layers: Vec<_> =
        entry.synonyms.iter().map(|it| (it.name.as_str(), it.value.as_deref().unwrap(), it.source)).collect();
    let expected = [
        ("max.message.bytes", "1000", FROM_TOPIC),
        ("message.max.bytes", "2000", FROM_THIS_BROKER),
        ("message.max.bytes", "3000", FROM_ALL_BROKERS),
        ("message.max.bytes", "4000", FROM_FILE),
        ("message.max.bytes", "1048588", FROM_DEFAULT),
    ];
    assert_eq!(layers, expected);
    assert_eq!(client.config(THIS_BROKER, "message.max.bytes").synonyms, entry.synonyms[1..]);
    let [shared] = &client.configs(ALL_BROKERS)[..] else { panic!("one setting was made for all brokers") };
    assert_eq!((shared.value.as_deref(), shared.config_source), (Some("3000"), FROM_ALL_BROKERS));
}

#[test]
fn defaults_are_listed_and_every_setting_is_documented() {
    let broker = Broker::setup().set("num.partitions", 3).start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[]);
    for entry in client.configs(CITIES) {
        assert!(
            entry.value.is_some() && entry.config_source == FROM_DEFAULT && !entry.read_only,
            "{entry:?}"
        );
    }
    for entry in [CITIES, THIS_BROKER].into_iter().flat_map(|resource| client.configs(resource)) {
        assert!(entry.documentation.as_ref().is_some_and(|text| text.ends_with('.')), "{entry:?}");
    }
    let fixed = client.config(THIS_BROKER, "num.partitions");
    assert_eq!((fixed.value.as_deref(), fixed.config_source, fixed.read_only), (Some("3"), FROM_FILE, true));
    let secret = client.config(THIS_BROKER, "ssl.key.password");
    assert_eq!((secret.value, secret.is_sensitive), (None, true));
}

#[test]
fn only_what_is_asked_for_is_answered() {
    let broker = Broker::start();
    let mut request = configs::describe(THIS_BROKER);
    request.resources[0].configuration_keys = Some(vec![text("log.segment.bytes"), text("no.such.key")]);
    request.resources.extend(configs::describe((BROKER, "01")).resources);
    let response = broker.client().call(&request, 4);
    let [result] = &response.results[..] else { panic!("a repeat is not answered") };
    let [entry] = &result.configs[..] else { panic!("{result:?}") };
    assert_eq!(
        (entry.name.as_str(), entry.synonyms.len(), &entry.documentation),
        ("log.segment.bytes", 0, &None)
    );
}

#[test]
fn each_resource_fails_alone() {
    let broker = Broker::start();
    let cases = [
        ((TOPIC, "missing"), Some(ErrorCode::UnknownTopicOrPartition)),
        ((TOPIC, "a b"), Some(ErrorCode::InvalidTopicException)),
        ((BROKER, "2"), Some(ErrorCode::InvalidRequest)),
        ((BROKER, "one"), Some(ErrorCode::InvalidRequest)),
        ((99, "1"), Some(ErrorCode::InvalidRequest)),
        (THIS_BROKER, None),
    ];
    let resources = cases.iter().flat_map(|&(resource, _)| configs::describe(resource).resources);
    let results =
        broker.client().call(&configs::describe(CITIES).with_resources(resources.collect()), 4).results;
    let found = results
        .iter()
        .map(|it| ((it.resource_type, it.resource_name.as_str()), ErrorCode::try_from_code(it.error_code)));
    assert_eq!(found.collect::<Vec<_>>(), cases);
}
