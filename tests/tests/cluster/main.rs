//! Clusters of real processes, seen from outside.

mod quorum;
mod quorum_files;
mod quorum_growth;
mod quorum_identity;
