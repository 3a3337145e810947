//! `/metrics`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use millrace_http::Snapshot;
use millrace_http::metrics::{CONTENT_TYPE, Groups, Phase, render};

use super::Context;
use crate::console_backend::admit_scrape;
use crate::metrics::lag;

pub async fn answer(State(context): State<Arc<Context>>, request: Request) -> Response {
    if let Err(refusal) = admit_scrape(&context, request).await {
        return refusal.into_response();
    }
    let page = context.page.get(page(context.clone())).await;
    ([(header::CONTENT_TYPE, CONTENT_TYPE), (header::CACHE_CONTROL, "no-store")], page).into_response()
}

async fn page(context: Arc<Context>) -> Bytes {
    let snapshot = context.snapshot().await;
    let groups = groups(&context, &snapshot).await;
    render(&snapshot, groups.as_deref(), context.config.http.page_limits).into()
}

async fn groups(context: &Context, snapshot: &Snapshot) -> Option<Arc<Groups>> {
    // Work for a stuck shard would only pile up.
    let all_answer =
        snapshot.phase == Phase::Serving && snapshot.shards.iter().all(|it| it.stalled_seconds == 0.0);
    let node = context.node().filter(|_| all_answer)?.clone();
    context.groups.get(async move { lag::of_groups(&node).await.map(Arc::new) }).await
}
