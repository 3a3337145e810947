//! Metrics, the JSON API and the web console.
