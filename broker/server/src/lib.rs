//! Millrace's server crate.
