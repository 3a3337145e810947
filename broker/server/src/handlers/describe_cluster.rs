//! DescribeCluster.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use millrace_wire::ErrorCode;

use super::Call;
use super::admin::{admin_broker, text};

const BROKER_ENDPOINT: i8 = 1;
const CONTROLLER_ENDPOINT: i8 = 2;

pub async fn handle(call: &Call, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let refuse = |code: ErrorCode, message: &str| {
        DescribeClusterResponse::default()
            .with_error_code(code.code())
            .with_error_message(Some(text(message)))
    };
    match request.endpoint_type {
        BROKER_ENDPOINT => {}
        CONTROLLER_ENDPOINT => {
            let message = "This address is a broker's, not a controller's: use it as a bootstrap server.";
            return refuse(ErrorCode::MismatchedEndpointType, message);
        }
        other => {
            return refuse(ErrorCode::UnsupportedEndpointType, &format!("Unknown endpoint type {other}."));
        }
    }
    let image = call.shard.image();
    let brokers = image.brokers.values().filter(|broker| request.include_fenced_brokers || !broker.fenced);
    let brokers = brokers.filter_map(|broker| {
        let endpoint = broker.endpoint(&call.caller.listener)?;
        let described = DescribeClusterBroker::default()
            .with_broker_id(broker.id.into())
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
            .with_is_fenced(broker.fenced);
        Some(described)
    });
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(text(&image.cluster_id.to_string()))
        .with_controller_id(admin_broker(call, &image))
        .with_brokers(brokers.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.operations_on_cluster();
    }
    response
}
