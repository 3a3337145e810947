//! Millrace's state machines. They take an event and the time, and return records and actions.
//!
//! Nothing here does I/O or reads a clock, so a seeded simulator can drive all of it.

pub mod access;
mod codec;
pub mod controller;
pub mod group;
pub mod metadata;
mod pattern;
pub mod replica;
pub mod safety;
pub mod settings;
mod timers;
pub mod transaction;
