//! Millrace's server crate.

pub mod config;
