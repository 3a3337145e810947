//! Reading and producing records.

mod batch;
mod content;
mod fetch;
mod merge;
mod produce;
mod read;
mod start;

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use produce::{send_batch, send_one};
pub use read::read;

use super::ApiError;

/// Bounds the memory of the reads that hold batches. One that waits for records holds no turn.
pub struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(3)))
    }
}

impl Turns {
    async fn take(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        let turn = tokio::time::timeout(Duration::from_secs(10), self.0.clone().acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "BUSY", "too many reads are under way")
                .retry_after(Duration::from_secs(1))
        })
    }
}

/// For a partition whose leader is changing, or has not opened it yet.
const RETRY_PAUSES_MS: [u64; 6] = [25, 50, 100, 200, 400, 800];
