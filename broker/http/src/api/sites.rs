//! Keeps other web sites out. A browser sends its user's login, and reaches loopback, for any page that asks.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{ApiError, Backend};

/// Trusted Types make the browser refuse every assignment of markup, should a script ever try one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn guard(State(backend): State<Arc<dyn Backend>>, request: Request, next: Next) -> Response {
    let mut response = match check_host(&request, backend.host_names()).and_then(|()| check_site(&request)) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A scraper may know the node by any name, so only what looks like a browser is held to the rules.
pub fn check_scrape(request: &Request, names: &[String]) -> Result<(), ApiError> {
    let is_browser = header(request, "accept-language").is_some()
        || header(request, "user-agent").is_some_and(|agent| agent.starts_with(b"Mozilla/"));
    if is_browser {
        check_host(request, names)?;
    }
    check_site(request)
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a [u8]> {
    request.headers().get(name).map(HeaderValue::as_bytes)
}

/// A site can point its own name at this address (DNS rebinding), and then counts as the same origin.
fn check_host(request: &Request, names: &[String]) -> Result<(), ApiError> {
    let Some(host) = header(request, "host") else { return Ok(()) };
    let authority =
        Authority::try_from(host).map_err(|_| ApiError::invalid("the Host header is malformed"))?;
    let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
    let is_address = name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>().is_ok();
    if is_address || name == "localhost" || names.contains(&name) {
        return Ok(());
    }
    let message = format!("{name:?} is not a name of this broker; if it is, add it to http.allowed.hosts");
    Err(ApiError::new(StatusCode::FORBIDDEN, "UNKNOWN_HOST", message))
}

fn check_site(request: &Request) -> Result<(), ApiError> {
    let is_own = match (header(request, "sec-fetch-site"), header(request, "origin")) {
        // The browser's word holds even where a proxy has changed the Host.
        (Some(b"same-origin"), _) => true,
        (Some(b"none") | None, None) => true,
        (Some(b"none") | None, Some(origin)) => {
            let authority = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
            authority.zip(header(request, "host")).is_some_and(|(from, to)| from.eq_ignore_ascii_case(to))
        }
        (Some(_), _) => is_link_to_console(request),
    };
    if is_own {
        return Ok(());
    }
    Err(ApiError::new(
        StatusCode::FORBIDDEN,
        "CROSS_SITE_REQUEST",
        "requests from other web sites are refused",
    ))
}

fn is_link_to_console(request: &Request) -> bool {
    request.method() == Method::GET
        && request.uri().path() == "/"
        && header(request, "sec-fetch-dest") == Some(b"document")
}
