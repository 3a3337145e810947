//! The settings in force for one topic on this broker.

use millrace_log::LogConfig;
use millrace_state::metadata::{Image, NodeId, TopicImage};
use millrace_state::settings::{Configs, Layers, Value};
use millrace_wire::batch::{Compression, Levels, Rules};

use super::{BrokerConfig, ThrottledReplicas};

const VALID: &str = "settings are validated before they are stored, and these have defaults";

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub log: LogConfig,
    pub rules: Rules,
    pub min_insync_replicas: i32,
    pub leader_throttled: ThrottledReplicas,
    pub follower_throttled: ThrottledReplicas,
}

impl BrokerConfig {
    pub fn topic_settings(&self, image: &Image, node_id: NodeId, topic: &TopicImage) -> TopicSettings {
        TopicSettings::resolve(self.layers(image, node_id), &topic.configs)
    }
}

impl TopicSettings {
    fn resolve(layers: Layers, topic: &Configs) -> Self {
        let value = |name| layers.topic_value(topic, name);
        let number = |name| value(name).and_then(Value::integer).expect(VALID);
        let text = |name| value(name).and_then(Value::text).expect(VALID);
        let policy = value("cleanup.policy").and_then(Value::list).expect(VALID);
        let internal_segment_bytes = value("internal.segment.bytes").and_then(Value::integer);
        let producer_expiration_ms =
            layers.broker_value("producer.id.expiration.ms").and_then(Value::integer);
        let log = LogConfig {
            segment_bytes: internal_segment_bytes.unwrap_or(number("segment.bytes")) as u64,
            segment_ms: number("segment.ms"),
            segment_jitter_ms: number("segment.jitter.ms"),
            index_interval_bytes: number("index.interval.bytes") as u32,
            index_max_bytes: number("segment.index.bytes") as u32,
            retention_ms: number("retention.ms"),
            retention_bytes: number("retention.bytes"),
            delete: policy.contains(&"delete"),
            compact: policy.contains(&"compact"),
            delete_retention_ms: number("delete.retention.ms"),
            min_compaction_lag_ms: number("min.compaction.lag.ms"),
            max_compaction_lag_ms: number("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: value("min.cleanable.dirty.ratio")
                .and_then(Value::double)
                .expect(VALID),
            flush_messages: number("flush.messages") as u64,
            flush_ms: number("flush.ms"),
            producer_expiration_ms: producer_expiration_ms.expect(VALID),
        };
        let rules = Rules {
            max_message_bytes: number("max.message.bytes") as u32,
            compacted: log.compact,
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            target_compression: codec(text("compression.type")),
            compression_levels: Levels {
                gzip: number("compression.gzip.level") as i32,
                zstd: number("compression.zstd.level") as i32,
            },
        };
        let throttled = |name| ThrottledReplicas::parse(&value(name).and_then(Value::list).expect(VALID));
        Self {
            log,
            rules,
            min_insync_replicas: number("min.insync.replicas") as i32,
            leader_throttled: throttled("leader.replication.throttled.replicas"),
            follower_throttled: throttled("follower.replication.throttled.replicas"),
        }
    }
}

fn codec(compression_type: &str) -> Option<Compression> {
    match compression_type {
        "uncompressed" => Some(Compression::None),
        "gzip" => Some(Compression::Gzip),
        "snappy" => Some(Compression::Snappy),
        "lz4" => Some(Compression::Lz4),
        "zstd" => Some(Compression::Zstd),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use millrace_state::settings::{Allowed, Kind, Setting, Support, TOPIC};

    use super::*;

    fn resolve(file: &[(&str, &str)], topic: &[(&str, &str)]) -> TopicSettings {
        let configs = |pairs: &[(&str, &str)]| pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect();
        TopicSettings::resolve(Layers::of_file(&configs(file)), &configs(topic))
    }

    fn other_value(setting: &Setting) -> &'static str {
        match (setting.allowed, setting.kind) {
            (Allowed::OneOf(words), _) => words.iter().find(|&&word| Some(word) != setting.default).unwrap(),
            (Allowed::Replicas, _) => "0:1",
            (_, Kind::Double) => "0.25",
            _ if setting.accept("7").is_ok() => "7",
            _ => "7000000",
        }
    }

    #[test]
    fn the_defaults_are_those_of_the_log_and_the_validator() {
        let expected = TopicSettings {
            log: LogConfig::default(),
            rules: Rules::default(),
            min_insync_replicas: 1,
            leader_throttled: ThrottledReplicas::default(),
            follower_throttled: ThrottledReplicas::default(),
        };
        assert_eq!(resolve(&[], &[]), expected);
    }

    #[test]
    fn every_honoured_setting_takes_effect_from_the_topic_and_from_the_file() {
        let honoured = TOPIC.iter().filter(|setting| setting.support == Support::Honoured);
        // The controller reads that one.
        for setting in honoured.filter(|setting| setting.name != "unclean.leader.election.enable") {
            let value = other_value(setting);
            let changed = resolve(&[], &[(setting.name, value)]);
            assert_ne!(changed, resolve(&[], &[]), "{}", setting.name);
            if let Some(broker_name) = setting.inherits.first() {
                assert_eq!(resolve(&[(broker_name, value)], &[]), changed, "{broker_name}");
            }
        }
    }

    #[test]
    fn a_policy_may_name_both_cleanups_or_neither() {
        let cleanups = |policy| {
            let TopicSettings { log, rules, .. } = resolve(&[], &[("cleanup.policy", policy)]);
            (log.delete, log.compact, rules.compacted)
        };
        assert_eq!(cleanups("compact, delete"), (true, true, true));
        assert_eq!(cleanups(""), (false, false, false));
    }
}
