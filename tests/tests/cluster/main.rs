//! Clusters of real processes, seen from outside.

mod console;
mod disks;
mod failover;
mod monitoring;
mod moves;
mod overtaking;
mod quorum;
mod quorum_files;
mod quorum_growth;
mod quorum_identity;
mod replicas;
mod replication;
mod security;
mod stable_offsets;
mod transactions;
