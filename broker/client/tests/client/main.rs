//! The producer and the fetcher against a small cluster of mock brokers that fail on cue.

mod failover;
mod fetcher;
mod mock;
mod producer;
mod throttling;
