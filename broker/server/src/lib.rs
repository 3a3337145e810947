//! Millrace's server crate.

pub mod config;
pub mod control;
pub mod folders;
