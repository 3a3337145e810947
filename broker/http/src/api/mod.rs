//! The JSON API under `/api/v1`, which `docs/http-api.md` describes. Its routes and fields are permanent.

mod backend;
mod cluster;
mod error;
mod groups;
mod input;
mod load;
mod offsets;
mod records;
mod sites;
mod topics;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};

pub use backend::{Backend, CLIENT_ID, Flow, Lag, Session};
pub use error::ApiError;
pub use sites::check_scrape;

type Visit = Extension<Arc<dyn Session>>;

/// The API and the console, and the answer to every path that nothing else serves.
pub fn router(backend: Arc<dyn Backend>) -> Router {
    Router::new()
        .route("/api/v1/cluster", get(cluster::describe))
        .route("/api/v1/load", get(load::measure))
        .route("/api/v1/topics", get(topics::list))
        .route("/api/v1/topics/{topic}", get(topics::describe))
        .route("/api/v1/topics/{topic}/records", get(records::read).post(records::send_one))
        .route("/api/v1/topics/{topic}/batch", post(records::send_batch))
        .route("/api/v1/groups", get(groups::list))
        .route("/api/v1/groups/{group}", get(groups::describe_by_path))
        .route("/api/v1/group", get(groups::describe_by_query))
        .merge(crate::console::router())
        .method_not_allowed_fallback(wrong_method)
        .route_layer(middleware::from_fn_with_state(backend.clone(), log_in))
        .fallback(no_route)
        .layer(Extension(Arc::new(load::Samples::default())))
        .layer(Extension(Arc::new(records::Turns::default())))
        .layer(middleware::from_fn_with_state(backend, sites::guard))
}

async fn log_in(
    State(backend): State<Arc<dyn Backend>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let session = backend.log_in(&head).await?;
    head.extensions.insert(session);
    Ok(next.run(Request::from_parts(head, body)).await)
}

async fn no_route(uri: Uri) -> ApiError {
    let message = format!("nothing is at {}; the console is at / and the API under /api/v1", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "NO_SUCH_ROUTE", message)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED", message)
}
