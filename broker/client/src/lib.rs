//! The Kafka client behind the command line and loadgen. It works against any Kafka broker and needs no
//! io_uring. Only [`group`] starts a thread.
//!
//! [`Connection`] and [`Cluster`] make one blocking call at a time, for administration. [`Producer`] and
//! [`Fetcher`] pipeline requests over non-blocking sockets, and do their I/O inside their callers' calls.

mod cluster;
mod connection;
mod error;
mod fetcher;
pub mod group;
mod metadata;
mod network;
mod producer;
mod protocol;
mod security;
mod settings;
mod tls;
mod witnesses;

pub use cluster::{Cluster, EARLIEST, LATEST, ListedOffset, MAX_TIMESTAMP};
pub use connection::Connection;
pub use error::{ClientError, error_name};
pub use fetcher::{Fetched, Fetcher, FetcherConfig, Start};
pub use metadata::{Broker, Partition, Topic};
pub use network::NetworkConfig;
pub use producer::{
    Delivery, Message, Producer, ProducerConfig, ProducerMetrics, TopicHandle, TransactionConfig, now_ms,
};
pub use protocol::{parse_addresses, text, topic_name};
pub use security::Dialer;
pub use settings::Settings;
