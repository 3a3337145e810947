//! The parts of a request, with refusals that are JSON like all others.

use std::ops::RangeInclusive;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ApiError;

pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        // The decoder would put U+FFFD in the place of other bytes, and so change a record's key.
        let query = request.uri.query().unwrap_or_default();
        if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
            return Err(ApiError::invalid("the query is not UTF-8"));
        }
        let parsed = Query::try_from_uri(&request.uri).map_err(|why| ApiError::invalid(why.body_text()))?;
        Ok(Self(parsed.0))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// The topic or group in the path.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(request, state).await;
        path.map(|Path(name)| Self(name)).map_err(|why| ApiError::invalid(why.body_text()))
    }
}

pub fn within(name: &str, value: usize, range: RangeInclusive<usize>) -> Result<usize, ApiError> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(ApiError::invalid(format!(
        "{name} is {value}, and must be from {} to {}",
        range.start(),
        range.end()
    )))
}

/// Which part of a list is wanted.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    #[serde(default)]
    search: String,
    after: Option<String>,
    limit: Option<usize>,
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// How many match the search.
    pub total: usize,
    /// The `after` of the next page.
    pub next: Option<String>,
}

impl Paging {
    /// `items` are in the order of their names.
    pub fn cut<T>(&self, items: impl Iterator<Item = T>, name: fn(&T) -> &str) -> Result<Page<T>, ApiError> {
        let limit = within("limit", self.limit.unwrap_or(100), 1..=1000)?;
        let search = self.search.to_lowercase();
        let mut page = Page { items: Vec::new(), total: 0, next: None };
        for item in items.filter(|item| name(item).to_lowercase().contains(&search)) {
            page.total += 1;
            if self.after.as_deref().is_some_and(|after| name(&item) <= after) {
                continue;
            }
            if page.items.len() < limit {
                page.items.push(item);
            } else if page.next.is_none() {
                page.next = page.items.last().map(|last| name(last).to_owned());
            }
        }
        Ok(page)
    }
}
