//! The producer's settings, with the names, defaults and rules of Kafka 4's Java producer.

use std::time::Duration;

use millrace_wire::batch::{Compression, Levels};

use crate::{ClientError, NetworkConfig, Settings};

/// Brokers remember this many of a producer's batches per partition.
const MAX_IDEMPOTENT_IN_FLIGHT: usize = 5;
const WITHOUT_EFFECT: &[&str] =
    &["key.serializer", "value.serializer", "partitioner.availability.timeout.ms", "transaction.timeout.ms"];

#[derive(Clone, Debug)]
pub struct ProducerConfig {
    pub network: NetworkConfig,
    pub acks: i16,
    pub idempotent: bool,
    pub retries: usize,
    pub max_in_flight: usize,
    pub batch_bytes: usize,
    pub linger: Duration,
    pub compression: Compression,
    pub compression_levels: Levels,
    pub buffer_bytes: usize,
    pub max_request_bytes: usize,
    pub max_block: Duration,
    pub delivery_timeout: Duration,
    pub ignore_keys: bool,
    pub adaptive_partitioning: bool,
}

impl ProducerConfig {
    /// Also returns a warning for each unknown property.
    pub fn from_settings(mut settings: Settings) -> Result<(Self, Vec<String>), ClientError> {
        settings.refuse("transactional.id", "this command has no transactions")?;
        settings.refuse("partitioner.class", "this client loads no Java classes")?;
        let codecs = [
            ("none", Compression::None),
            ("gzip", Compression::Gzip),
            ("snappy", Compression::Snappy),
            ("lz4", Compression::Lz4),
            ("zstd", Compression::Zstd),
        ];
        let mut compression_levels = Levels::default();
        if let Some(level) = settings.take_number("compression.gzip.level", -1..=9)? {
            compression_levels.gzip = level as i32;
        }
        if let Some(level) = settings.take_number("compression.zstd.level", -131_072..=22)? {
            compression_levels.zstd = level as i32;
        }
        let asked_idempotence = settings.take_parsed("enable.idempotence")?;
        let has_delivery_timeout = settings.get("delivery.timeout.ms").is_some();
        let mut config = Self {
            network: NetworkConfig::take_from(&mut settings)?,
            acks: settings.take_choice("acks", &[("all", -1), ("-1", -1), ("0", 0), ("1", 1)])?.unwrap_or(-1),
            idempotent: asked_idempotence.unwrap_or(true),
            retries: settings.take_size("retries", 0, i32::MAX as usize)?,
            max_in_flight: settings.take_size("max.in.flight.requests.per.connection", 1, 5)?,
            batch_bytes: settings.take_size("batch.size", 0, 16 << 10)?,
            linger: settings.take_millis("linger.ms", 5)?,
            compression: settings.take_choice("compression.type", &codecs)?.unwrap_or_default(),
            compression_levels,
            buffer_bytes: settings.take_number("buffer.memory", 0..=i64::MAX)?.unwrap_or(32 << 20) as usize,
            max_request_bytes: settings.take_size("max.request.size", 0, 1 << 20)?,
            max_block: settings.take_millis("max.block.ms", 60_000)?,
            delivery_timeout: settings.take_millis("delivery.timeout.ms", 120_000)?,
            ignore_keys: settings.take_parsed("partitioner.ignore.keys")?.unwrap_or(false),
            adaptive_partitioning: settings
                .take_parsed("partitioner.adaptive.partitioning.enable")?
                .unwrap_or(true),
        };
        config.settle_idempotence(asked_idempotence == Some(true))?;
        let least_timeout = config.linger + config.network.request_timeout;
        if has_delivery_timeout && config.delivery_timeout < least_timeout {
            return Err(ClientError::Config(format!(
                "delivery.timeout.ms must be at least linger.ms + request.timeout.ms, which is {}",
                least_timeout.as_millis()
            )));
        }
        config.delivery_timeout = config.delivery_timeout.max(least_timeout);
        if config.batch_bytes > config.buffer_bytes {
            return Err(ClientError::Config("batch.size must not be larger than buffer.memory".to_owned()));
        }
        Ok((config, settings.into_warnings(WITHOUT_EFFECT)))
    }

    /// As in Java, `acks` and `retries` switch off an idempotence that nobody asked for.
    fn settle_idempotence(&mut self, asked: bool) -> Result<(), ClientError> {
        let conflict = match (self.acks, self.retries) {
            (0 | 1, _) => Some("acks=all"),
            (_, 0) => Some("retries above 0"),
            _ => None,
        };
        if let Some(need) = conflict {
            if asked {
                return Err(ClientError::Config(format!("enable.idempotence=true needs {need}")));
            }
            self.idempotent = false;
        }
        if self.idempotent && self.max_in_flight > MAX_IDEMPOTENT_IN_FLIGHT {
            return Err(ClientError::Config(format!(
                "max.in.flight.requests.per.connection above {MAX_IDEMPOTENT_IN_FLIGHT} needs enable.idempotence=false"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &str) -> Result<(ProducerConfig, Vec<String>), ClientError> {
        let mut settings = Settings::new();
        settings.set("bootstrap.servers", "broker:1");
        pairs.split_whitespace().try_for_each(|pair| settings.set_pair(pair))?;
        ProducerConfig::from_settings(settings)
    }

    #[test]
    fn defaults_are_those_of_kafka_4() {
        let (config, warnings) = parse("").unwrap();
        assert_eq!((config.acks, config.idempotent, config.max_in_flight), (-1, true, 5));
        assert_eq!((config.batch_bytes, config.linger), (16_384, Duration::from_millis(5)));
        assert!(warnings.is_empty());
    }

    #[test]
    fn acks_and_retries_switch_off_the_default_idempotence() {
        for pairs in ["acks=1", "acks=0", "retries=0", "enable.idempotence=FALSE"] {
            assert!(!parse(pairs).unwrap().0.idempotent, "{pairs}");
        }
    }

    #[test]
    fn bad_and_unsupported_settings_are_refused_by_name() {
        for (pairs, named) in [
            ("acks=2", "acks"),
            ("acks=1 enable.idempotence=true", "acks=all"),
            ("max.in.flight.requests.per.connection=6", "enable.idempotence=false"),
            ("linger.ms=-1", "linger.ms"),
            ("compression.type=brotli", "zstd"),
            ("delivery.timeout.ms=10", "request.timeout.ms"),
            ("security.protocol=TLS", "SASL_SSL"),
            ("transactional.id=a", "transactions"),
            ("acks", "KEY=VALUE"),
        ] {
            let message = parse(pairs).unwrap_err().to_string();
            assert!(message.contains(named), "{pairs}: {message}");
        }
    }

    #[test]
    fn only_unknown_properties_warn() {
        let (_, warnings) = parse("lingr.ms=1 key.serializer=x security.protocol=plaintext").unwrap();
        assert_eq!(warnings, ["ignoring the unknown property \"lingr.ms\""]);
    }
}
