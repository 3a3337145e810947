//! The APIs of the metadata quorum, on a lone node.

use kafka_protocol::messages::RemoveRaftVoterRequest;
use millrace_tests::cluster::describe_quorum;
use millrace_tests::{Broker, Client, ErrorCode};

pub fn describe(_: &Broker, client: &mut Client, version: i16) {
    let response = client.call(&describe_quorum(), version);
    let quorum = &response.topics[0].partitions[0];
    let [voter] = &quorum.current_voters[..] else { panic!("{quorum:?}") };
    assert_eq!((quorum.leader_id.0, voter.replica_id.0, voter.log_end_offset), (1, 1, quorum.high_watermark));
    assert_eq!(
        (voter.last_caught_up_timestamp > 0, response.nodes.len()),
        (version >= 1, usize::from(version >= 2))
    );
    let other = describe_quorum().with_topics(Vec::new());
    assert_eq!(client.call(&other, version).error_code, ErrorCode::UnknownTopicOrPartition.code());
}

pub fn remove_voter(_: &Broker, client: &mut Client, version: i16) {
    let id =
        client.call(&describe_quorum(), 2).topics[0].partitions[0].current_voters[0].replica_directory_id;
    let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(1);
    assert_eq!(client.call(&request, version).error_code, ErrorCode::VoterNotFound.code());
    let last_voter = request.with_voter_directory_id(id);
    assert_eq!(client.call(&last_voter, version).error_code, ErrorCode::InvalidRequest.code());
}
