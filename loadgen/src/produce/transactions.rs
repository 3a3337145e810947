//! Whether a run has transactions, and when a producer commits.

use std::time::Duration;

use millrace_client::{Settings, TransactionConfig};

use crate::options::ProduceOptions;

const DEFAULT_DURATION_MS: u64 = 3000;

/// A transaction ends at whichever limit it reaches first.
#[derive(Clone, Debug)]
pub struct Transactions {
    pub config: TransactionConfig,
    pub duration: Option<Duration>,
    pub records: Option<u64>,
}

impl Transactions {
    /// As in Kafka's tool, an id or a limit turns them on, and the flag's id wins over the property.
    pub fn take_from(options: &ProduceOptions, settings: &mut Settings) -> anyhow::Result<Option<Self>> {
        let (duration_ms, records) = (options.transaction_duration_ms, options.transaction_records);
        options.transactional_id.iter().for_each(|id| settings.set("transactional.id", id));
        if duration_ms.or(records).is_some() {
            settings
                .set_default("transactional.id", format!("performance-producer-{:032x}", fastrand::u128(..)));
        }
        let duration =
            duration_ms.or(records.is_none().then_some(DEFAULT_DURATION_MS)).map(Duration::from_millis);
        Ok(TransactionConfig::take_from(settings)?.map(|config| Self { config, duration, records }))
    }

    /// Producers with one id would fence each other.
    pub fn config_of(&self, number: u64, producers: u64) -> TransactionConfig {
        let id = if producers == 1 { self.config.id.clone() } else { format!("{}-{number}", self.config.id) };
        TransactionConfig { id, ..self.config.clone() }
    }
}
