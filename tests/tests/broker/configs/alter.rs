//! AlterConfigs and IncrementalAlterConfigs.

use millrace_tests::configs::{self, ALL_BROKERS, APPEND, DELETE, Edit, SET, SUBTRACT};
use millrace_tests::records::batch;
use millrace_tests::requests::EARLIEST;
use millrace_tests::{Broker, Client, ErrorCode, wait_until};

use super::*;

#[test]
fn a_change_at_any_level_applies_at_once_on_every_shard_and_outlives_a_crash() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("cities", 2, &[]);
    let codes =
        |client: &mut Client| [0, 1].map(|it| client.produce(&topic, it, batch(&[[0; 2000]])).error_code);
    let refused = [ErrorCode::MessageTooLarge.code(); 2];
    for (resource, key) in [
        (CITIES, "max.message.bytes"),
        (THIS_BROKER, "message.max.bytes"),
        (ALL_BROKERS, "message.max.bytes"),
    ] {
        let mut client = broker.client();
        client.edit_configs(resource, &[(SET, key, "1000")]);
        assert_eq!(codes(&mut client), refused);
        broker.restart();
        let mut client = broker.client();
        assert_eq!(codes(&mut client), refused);
        client.edit_configs(resource, &[(DELETE, key, "")]);
        assert_eq!(codes(&mut client), [0, 0]);
    }
}

#[test]
fn lowering_the_retention_deletes_what_is_already_there() {
    let broker = Broker::setup().set("log.retention.check.interval.ms", 20).start();
    let mut client = broker.client();
    let topic = client.create_topic("cities", 1, &[]);
    client.append(&topic, 0, batch(&["a", "b"]));
    client.edit_configs(CITIES, &[(SET, "retention.ms", "1")]);
    wait_until("the records to expire", || client.offset(&topic, 0, EARLIEST) == 2);
}

#[test]
fn lists_grow_from_what_they_inherit_and_shrink() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[]);
    for (resource, key) in
        [(CITIES, "cleanup.policy"), (THIS_BROKER, "log.cleanup.policy"), (ALL_BROKERS, "log.cleanup.policy")]
    {
        for (operation, items, expected) in [
            (APPEND, "compact", "delete,compact"),
            (APPEND, "delete", "delete,compact"),
            (SUBTRACT, "delete", "compact"),
        ] {
            client.edit_configs(resource, &[(operation, key, items)]);
            assert_eq!(client.config_value(resource, key), expected, "{resource:?}");
        }
    }
}

#[test]
fn the_older_api_drops_the_settings_that_it_does_not_name() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[("retention.ms", "5000")]);
    let request = configs::replace(CITIES, &[("retention.bytes", "9000")]);
    assert_eq!(client.call(&request, 2).responses[0].error_code, 0);
    assert_eq!(client.config(CITIES, "retention.ms").config_source, FROM_DEFAULT);
    assert_eq!(client.config_value(CITIES, "retention.bytes"), "9000");
}

#[test]
fn a_trial_or_a_refusal_changes_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[]);
    let before = (client.configs(CITIES), client.configs(THIS_BROKER));
    let good = (SET, "compression.type", "zstd");
    let cases: [(Resource, Edit, ErrorCode, &str); 11] = [
        (CITIES, (SET, "retention.ms", "soon"), ErrorCode::InvalidConfig, "retention.ms"),
        (CITIES, (SET, "no.such.key", "1"), ErrorCode::InvalidConfig, "no.such.key"),
        (CITIES, (SET, "remote.storage.enable", "true"), ErrorCode::InvalidConfig, "no tiered storage"),
        (CITIES, (APPEND, "retention.ms", "1"), ErrorCode::InvalidConfig, "not LIST"),
        (CITIES, (APPEND, "cleanup.policy", "shred"), ErrorCode::InvalidConfig, "shred"),
        (CITIES, (9, "retention.ms", "1"), ErrorCode::InvalidRequest, "operation 9"),
        (CITIES, good, ErrorCode::InvalidRequest, "duplicate"),
        ((TOPIC, "missing"), (SET, "retention.ms", "1"), ErrorCode::UnknownTopicOrPartition, "missing"),
        ((TOPIC, "a b"), (SET, "retention.ms", "1"), ErrorCode::InvalidTopicException, "a b"),
        ((TOPIC, ""), (SET, "retention.ms", "1"), ErrorCode::InvalidRequest, "Default topic"),
        (THIS_BROKER, (SET, "num.shards", "4"), ErrorCode::InvalidRequest, "dynamically: [num.shards]"),
    ];
    for (resource, edit, code, words) in cases {
        for is_trial in [true, false] {
            let request = configs::edit(resource, &[good, edit]).with_validate_only(is_trial);
            let result = client.call(&request, 1).responses.remove(0);
            assert_eq!(result.error_code, code.code(), "{result:?}");
            assert!(result.error_message.as_ref().unwrap().contains(words), "{result:?}");
        }
    }
    let mut request = configs::edit(CITIES, &[good]);
    assert_eq!(client.call(&request.clone().with_validate_only(true), 1).responses[0].error_code, 0);
    request.resources.push(request.resources[0].clone());
    assert_eq!(client.call(&request, 1).responses[0].error_code, ErrorCode::InvalidRequest.code());
    let mut request = configs::replace(CITIES, &[("compression.type", "zstd")]);
    assert_eq!(client.call(&request.clone().with_validate_only(true), 2).responses[0].error_code, 0);
    request.resources[0].configs[0].value = None;
    assert_eq!(client.call(&request, 2).responses[0].error_code, ErrorCode::InvalidRequest.code());
    assert_eq!((client.configs(CITIES), client.configs(THIS_BROKER)), before);
}

/// MirrorMaker copies each setting that its source describes, and deletes those left at their default.
#[test]
fn every_topic_setting_can_be_set_and_deleted() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.create_topic("cities", 1, &[]);
    let defaults = client.configs(CITIES);
    let all = |operation| -> Vec<Edit> {
        defaults.iter().map(|it| (operation, it.name.as_str(), it.value.as_deref().unwrap())).collect()
    };
    client.edit_configs(CITIES, &all(SET));
    assert!(client.configs(CITIES).iter().all(|entry| entry.config_source == FROM_TOPIC));
    let mut deletions = all(DELETE);
    // A source that runs Kafka 3 describes these too.
    deletions
        .extend(["message.format.version", "message.downconversion.enable"].map(|key| (DELETE, key, "")));
    client.edit_configs(CITIES, &deletions);
    assert_eq!(client.configs(CITIES), defaults);
}
