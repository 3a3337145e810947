//! What the controller decided that an operator should hear of.

use crate::metadata::NodeId;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Notice {
    #[error("broker {0} has stopped sending heartbeats, and is fenced")]
    Silent(NodeId),
    #[error("broker {0} is back with none of its former folders, and has to copy its replicas afresh")]
    NewFolders(NodeId),
    #[error("{replicas} replica(s) on broker {broker} are offline, because their log folder has failed")]
    Offline { broker: NodeId, replicas: usize },
    #[error(
        "{partition} has no leader until the brokers {brokers:?} are back, which may hold records that no \
         other has; an unclean election would give those up"
    )]
    Waiting { partition: String, brokers: Vec<NodeId> },
    #[error("broker {leader} leads {partition} by an unclean election: acknowledged records may be lost")]
    UncleanElection { partition: String, leader: NodeId },
}
