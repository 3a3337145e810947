//! Millrace's client crate.
