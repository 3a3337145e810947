use std::sync::Arc;

use super::*;
use crate::metadata::Image;

fn configs(pairs: &str) -> Configs {
    let pairs = pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

fn topic_value(file: &str, name: &str) -> String {
    Layers::of_file(&configs(file)).topic_value(&Configs::new(), name).unwrap().to_string()
}

#[test]
fn every_setting_is_listed_once_and_accepts_its_default() {
    for table in [&*BROKER, &*TOPIC] {
        assert_eq!(table.iter().count(), table.sections.iter().map(|s| s.settings().count()).sum::<usize>());
        for setting in table.iter() {
            assert_eq!(setting.doc.is_empty(), setting.support != Support::Honoured, "{}", setting.name);
            if let Some(default) = setting.default {
                assert_eq!(setting.accept(default).unwrap().to_string(), default, "{}", setting.name);
            }
        }
    }
}

#[test]
fn topic_settings_agree_with_the_broker_settings_behind_them() {
    for setting in TOPIC.iter().filter(|setting| !setting.inherits.is_empty()) {
        assert_eq!(Some(&*topic_value("", setting.name)), setting.default, "{}", setting.name);
        for name in setting.inherits {
            assert_eq!(BROKER.get(name).unwrap().support, setting.support, "{name}");
        }
    }
}

#[test]
fn the_finest_unit_wins() {
    assert_eq!(topic_value("log.retention.hours=2", "retention.ms"), "7200000");
    assert_eq!(topic_value("log.retention.hours=2 log.retention.minutes=3", "retention.ms"), "180000");
    assert_eq!(topic_value("log.retention.minutes=3 log.retention.ms=4", "retention.ms"), "4");
    assert_eq!(topic_value("log.retention.hours=-1", "retention.ms"), "-1");
    assert_eq!(topic_value("log.roll.hours=1", "segment.ms"), "3600000");
    assert_eq!(topic_value("log.flush.scheduler.interval.ms=5", "flush.ms"), "5");
}

#[test]
fn the_nearest_layer_wins() {
    let file = configs("message.max.bytes=4");
    let mut image = Image::default();
    image.broker_configs.insert(Some(1), Arc::new(configs("message.max.bytes=2")));
    image.broker_configs.insert(None, Arc::new(configs("message.max.bytes=3")));
    let sources = |node_id, topic: &str| {
        let topic = configs(topic);
        let mut all = Layers::new(&file, &image, node_id).describe_topic(&topic);
        let described = all.find(|described| described.setting.name == "max.message.bytes").unwrap();
        (described.value.unwrap(), described.synonyms.iter().map(|s| s.source as i8).collect::<Vec<_>>())
    };
    assert_eq!(sources(1, "max.message.bytes=1"), ("1".into(), vec![1, 2, 3, 4, 5]));
    assert_eq!(sources(1, ""), ("2".into(), vec![2, 3, 4, 5]));
    assert_eq!(sources(7, ""), ("3".into(), vec![3, 4, 5]));
}

#[test]
fn doubles_print_as_in_java() {
    for (text, printed) in
        [("1", "1.0"), (".01", "0.01"), ("0", "0.0"), ("1e-4", "1.0E-4"), ("25e-6", "2.5E-5")]
    {
        assert_eq!(Kind::Double.parse(text).unwrap().to_string(), printed);
    }
}

#[test]
fn bad_topic_settings_are_refused_with_the_reason() {
    for (pairs, reason) in [
        ("retention=1", "Unknown topic config name: retention"),
        ("retention.ms=1h", "Invalid value 1h for configuration retention.ms: Not a number of type LONG"),
        ("segment.bytes=2147483648", "Not a number of type INT"),
        ("segment.bytes=100", "Value must be at least 1048576"),
        ("min.cleanable.dirty.ratio=1.5", "Value must be no more than 1"),
        ("min.cleanable.dirty.ratio=NaN", "Not a number of type DOUBLE"),
        ("cleanup.policy=compact,shred", "String must be one of: compact, delete"),
        ("compression.gzip.level=0", "between 1 and 9 or equal to -1"),
        ("leader.replication.throttled.replicas=0:1,*", "PARTITION:BROKER pairs"),
        ("remote.storage.enable=true", "no tiered storage; remove this setting, or set it to false"),
        ("min.compaction.lag.ms=2 max.compaction.lag.ms=1", "(2) > max.compaction.lag.ms (1)"),
    ] {
        let message = validate_topic_configs(&configs(pairs)).unwrap_err();
        assert!(message.ends_with(reason), "{pairs}: {message}");
    }
    let good =
        "cleanup.policy=delete,compact preallocate=FALSE leader.replication.throttled.replicas=0:1,1:2";
    assert_eq!(validate_topic_configs(&configs(good)), Ok(()));
}

#[test]
fn messages_stay_short_whatever_the_client_sends() {
    let long = "é".repeat(40_000);
    for pairs in [format!("{long}=1"), format!("retention.ms={long}")] {
        assert!(validate_topic_configs(&configs(&pairs)).unwrap_err().len() < 1000);
    }
}

#[test]
fn only_log_defaults_change_at_run_time() {
    let validate = |pairs| validate_broker_configs(&configs(pairs));
    assert_eq!(validate("log.retention.ms=5 min.insync.replicas=1"), Ok(()));
    assert_eq!(
        validate("log.retention.hours=5 num.partitions=2").unwrap_err(),
        "Cannot update these configs dynamically: [log.retention.hours, num.partitions]"
    );
    assert!(validate("log.segment.bytes=5").unwrap_err().ends_with("at least 1048576"));
    assert!(validate("colour=red").unwrap_err().starts_with("Unknown"));
}
