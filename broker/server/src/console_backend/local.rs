//! Answers a Kafka request without a connection, so no listener has to admit the HTTP user.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use millrace_http::api::CLIENT_ID;
use millrace_wire::frame::{RequestHead, split_head};

use crate::caller::Caller;
use crate::connection::Closing;
use crate::handlers::{self, Call, fetch, produce};
use crate::metrics::{self, Kind};
use crate::shard::Shard;

const LENGTH_BYTES: usize = size_of::<i32>();
const APPLY_PATIENCE: Duration = Duration::from_secs(1);

/// Takes a whole frame, and gives the answer's frame without its length.
pub async fn answer(shard: Rc<Shard>, caller: Caller, frame: Bytes) -> Result<Bytes, String> {
    // A topic that the HTTP thread has seen may not have reached the shards yet.
    let position = shard.control().image().position;
    millrace_runtime::timeout(APPLY_PATIENCE, shard.applied(position)).await;
    match handle(shard, caller, frame.slice(LENGTH_BYTES..).into()).await {
        Ok(answer) => Ok(answer.slice(LENGTH_BYTES..)),
        Err(Closing::Because(why)) => Err(why),
        Err(Closing::Quietly) => Err("it gave no answer".into()),
    }
}

async fn handle(shard: Rc<Shard>, caller: Caller, mut frame: BytesMut) -> Result<Bytes, Closing> {
    let head = split_head(&mut frame).map_err(|error| Closing::Because(error.to_string()))?;
    let RequestHead { api, version, correlation_id, .. } = head;
    match api {
        ApiKey::Produce => {
            let memory = shard.memory.budget_for(frame.len()).take(frame.len()).await;
            let (began, request) = (Instant::now(), millrace_wire::produce::decode_request(frame, version)?);
            let appending = produce::begin(&shard, &caller, request, version).await;
            let answer = appending.finish(memory, correlation_id, version).await;
            metrics::note_request(Kind::Api(api), began.elapsed());
            answer
        }
        ApiKey::Fetch => {
            let request = millrace_wire::fetch::decode_request(&frame, version)?;
            let sessions = &mut fetch::Sessions::default();
            let response = fetch::handle(&shard, &caller, sessions, request, version, None, false).await;
            Ok(response.into_frame(correlation_id, version).await?)
        }
        _ => {
            let call = Call { shard, version, client_id: CLIENT_ID.into(), caller };
            handlers::dispatch(&call, api, correlation_id, frame.freeze()).await
        }
    }
}
