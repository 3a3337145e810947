//! `millrace groups --delete` and `--delete-offsets`.

use std::io::Write;

use anyhow::{Result, anyhow};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{DeleteGroupsRequest, OffsetDeleteRequest};
use millrace_client::group::{Coordinator, Partitions, by_topic};
use millrace_client::{ClientError, Cluster, error_name, topic_name};
use millrace_wire::ErrorCode;
use serde_json::json;

use crate::output::{Output, fail_if_any, join};

pub fn groups(cluster: &mut Cluster, ids: &[String], as_json: bool, out: &mut Output) -> Result<()> {
    let (mut deleted, mut failures) = (Vec::new(), Vec::new());
    for id in ids {
        let mut coordinator = Coordinator::of(id);
        let request = DeleteGroupsRequest::default().with_groups_names(vec![coordinator.group_id()]);
        let outcome = cluster.retry(|cluster| {
            coordinator.call(cluster, |connection| {
                let response = connection.request(&request, 0..=2)?;
                let context = || format!("Group '{id}' could not be deleted");
                response.results.iter().try_for_each(|result| ClientError::check(result.error_code, context))
            })
        });
        match outcome {
            Ok(()) => deleted.push(id),
            Err(error) => failures.push(with_cure(&error)),
        }
    }
    let names = join(deleted.iter().map(|id| format!("'{id}'")), ", ");
    let message = match (failures.is_empty(), deleted.is_empty()) {
        (true, _) => Some(format!("Deletion of requested consumer groups ({names}) was successful.")),
        (false, false) => Some(format!("These consumer groups were deleted successfully: {names}")),
        (false, true) => None,
    };
    out.confirm(as_json, json!({ "deleted": deleted }), message)?;
    fail_if_any(&failures)
}

pub fn offsets(
    cluster: &mut Cluster,
    id: &str,
    partitions: &Partitions,
    as_json: bool,
    out: &mut Output,
) -> Result<()> {
    let mut coordinator = Coordinator::of(id);
    let partitions = partitions.iter().map(|(topic, index)| {
        (topic.as_str(), OffsetDeleteRequestPartition::default().with_partition_index(*index))
    });
    let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
        OffsetDeleteRequestTopic::default().with_name(topic_name(topic)).with_partitions(partitions)
    });
    let request =
        OffsetDeleteRequest::default().with_group_id(coordinator.group_id()).with_topics(topics.collect());
    let context = || format!("cannot delete the offsets of group {id:?}");
    let response = cluster.retry(|cluster| {
        coordinator.call(cluster, |connection| {
            let response = connection.request(&request, 0..=0)?;
            ClientError::check(response.error_code, context).map(|()| response)
        })
    });

    let (mut rows, mut failure) = (Vec::new(), None);
    for topic in response.map_err(|error| anyhow!(with_cure(&error)))?.topics {
        for partition in topic.partitions {
            let code = ErrorCode::try_from_code(partition.error_code);
            let status = code.map_or("Successful".to_owned(), |code| format!("Error: {}", error_name(code)));
            rows.push(json!({ "topic": topic.name.as_str(), "partition": partition.partition_index, "status": status }));
            failure = failure.or(code.map(|code| with_cure(&ClientError::broker(code, context()))));
        }
    }
    if as_json {
        out.json(rows)?;
    } else {
        if failure.is_none() {
            writeln!(out, "Request succeeded for deleting offsets from group {id}.")?;
        }
        writeln!(out)?;
        out.table(&[("TOPIC", "topic", 15), ("PARTITION", "partition", 10), ("STATUS", "status", 0)], &rows)?;
    }
    fail_if_any(failure.as_slice())
}

fn with_cure(error: &ClientError) -> String {
    match error.code() {
        Some(ErrorCode::NonEmptyGroup | ErrorCode::GroupSubscribedToTopic) => {
            format!("{error}. Stop its members first")
        }
        Some(ErrorCode::GroupIdNotFound) => format!("{error}. `millrace groups --list` shows the groups"),
        _ => error.to_string(),
    }
}
