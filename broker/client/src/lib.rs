//! The Kafka client behind the command line and loadgen. It works against any Kafka broker, starts no
//! threads and needs no io_uring.
//!
//! [`Connection`] and [`Cluster`] make one blocking call at a time, for administration.

mod cluster;
mod connection;
mod error;
mod metadata;
mod protocol;

pub use cluster::{Cluster, EARLIEST, LATEST, ListedOffset, MAX_TIMESTAMP};
pub use connection::Connection;
pub use error::{ClientError, error_name};
pub use metadata::{Broker, Partition, Topic};
pub use protocol::{parse_addresses, text, topic_name};
