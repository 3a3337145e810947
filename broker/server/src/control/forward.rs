//! Takes a request to the active controller, wherever that is, and to the next if that one goes.
//!
//! A request whose answer was lost is sent again. So, as in Kafka, creating a topic across a controller's
//! crash can be answered with "already exists".

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use millrace_state::controller::{Command, Outcome, Refusal};
use millrace_state::metadata::stored::Stored;
use millrace_wire::ErrorCode;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::hub::{Active, Hub, compute};
use super::membership;
use super::protocol::messages::{DescribeQuorumV1, QuorumV1, RemoveVoterV1, ToV1};
use super::protocol::{Dialer, LinkError, commands, outcomes, sealed};
use super::raft::RaftId;
use crate::config::Address;

const PATIENCE: Duration = Duration::from_secs(30);
/// Far longer than an election takes.
const WITHOUT_CONTROLLER: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(25);
const MAX_LINKS: usize = 16;

pub struct Forwarder {
    pub hub: Arc<Hub>,
    idle: Mutex<Vec<Dialer>>,
    links: Semaphore,
}

impl Forwarder {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, idle: Mutex::default(), links: Semaphore::new(MAX_LINKS) }
    }

    pub async fn submit(&self, command: Command) -> Result<(Outcome, u64), ErrorCode> {
        let command = Arc::new(command);
        self.insist(|active| {
            let command = command.clone();
            async move {
                let Active::At(address, raft_id) = active else {
                    return self.hub.seated().decide(compute(move || Command::clone(&command)).await).await;
                };
                let request = compute(move || commands::seal(Command::clone(&command))).await;
                let answer = self.call(&address, raft_id, &request).await?;
                compute(move || outcomes::open(&answer)).await.map_err(|_| ErrorCode::UnknownServerError)
            }
        })
        .await
    }

    pub async fn describe_quorum(&self) -> Result<QuorumV1, ErrorCode> {
        self.insist(|active| async move {
            let Active::At(address, raft_id) = active else { return membership::describe(&self.hub) };
            let answer = self.call(&address, raft_id, &sealed(&DescribeQuorumV1)).await?;
            QuorumV1::open(&answer).map(|(quorum, _)| quorum).map_err(|_| ErrorCode::UnknownServerError)
        })
        .await
    }

    pub async fn remove_voter(&self, request: RemoveVoterV1) -> Result<Result<(), Refusal>, ErrorCode> {
        self.insist(|active| async move {
            let Active::At(address, raft_id) = active else {
                return membership::remove_voter(&self.hub, request).await;
            };
            match outcomes::open(&self.call(&address, raft_id, &sealed(&request)).await?) {
                Ok((Outcome::Done(result), _)) => Ok(result),
                _ => Err(ErrorCode::UnknownServerError),
            }
        })
        .await
    }

    /// Tries again for as long as `attempt` says `NotController`.
    async fn insist<T, F>(&self, attempt: impl Fn(Active) -> F) -> Result<T, ErrorCode>
    where
        F: Future<Output = Result<T, ErrorCode>>,
    {
        let attempts = async {
            loop {
                let active = self.next_active(None).await?;
                tokio::select! {
                    biased;
                    result = attempt(active.clone()) => match result {
                        Err(ErrorCode::NotController) => sleep(RETRY_AFTER).await,
                        result => return result,
                    },
                    next = self.next_active(Some(&active)) => drop(next?),
                }
            }
        };
        timeout(PATIENCE, attempts).await.unwrap_or(Err(ErrorCode::RequestTimedOut))
    }

    /// Waits for an active controller other than `known`. Fails once there has been none at all for a while.
    async fn next_active(&self, known: Option<&Active>) -> Result<Active, ErrorCode> {
        let hub = &self.hub;
        let present = || match hub.seat.get() {
            Some(seat) if seat.has_failed() => Some(Err(ErrorCode::KafkaStorageError)),
            _ => hub.active().map(Ok),
        };
        loop {
            hub.until(|| known.is_none() || hub.active().as_ref() != known).await;
            let active = timeout(WITHOUT_CONTROLLER, hub.wait_for(present)).await;
            let active = active.unwrap_or(Err(ErrorCode::RequestTimedOut))?;
            if Some(&active) != known {
                return Ok(active);
            }
        }
    }

    async fn call(&self, address: &Address, raft_id: RaftId, request: &[u8]) -> Result<Bytes, ErrorCode> {
        let _link = self.links.acquire().await;
        let idle = || self.idle.lock().expect("nothing panics while it holds the links");
        let mut dialer = idle().pop().unwrap_or_default();
        let answer = dialer
            .call(&self.hub.security, address, &[&sealed(&ToV1 { raft_id }), request].concat(), PATIENCE)
            .await;
        idle().push(dialer);
        answer.map_err(|cause| match cause {
            LinkError::Declined(code) => code,
            LinkError::TooLarge(_) => ErrorCode::PolicyViolation,
            _ => ErrorCode::NotController,
        })
    }
}
