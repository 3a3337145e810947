//! Black-box tests of the commands that stand in for Kafka's tools.

mod access;
mod brokers;
mod cluster;
mod configs;
mod consume;
mod doctor;
mod dump_log;
mod failover;
mod groups;
mod members;
mod offsets;
mod produce;
mod reset;
mod security;
mod terminal;
mod topics;
mod transactions;
mod tutorial;
mod usage;
