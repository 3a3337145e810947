//! Reads the partitions that the group assigns, and commits what its caller has handled.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::membership::Membership;
use super::shared::{Assignment, GroupHandle, Phase, Shared};
use super::{Coordinator, GroupConfig, Offsets, Subscription};
use crate::{ClientError, Cluster, Fetched, Fetcher, FetcherConfig, Start};

/// The longest that an idle reader takes to notice a rebalance.
const FETCH_SLICE: Duration = Duration::from_millis(50);
/// The longest that the last commit of a generation is retried.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

/// Records count as handled, and may be committed, from the next call of [`poll`](Self::poll) or
/// [`close`](Self::close). Dropping the consumer leaves the group without committing.
pub struct GroupConsumer {
    shared: Arc<Shared>,
    fetcher: Fetcher,
    cluster: Cluster,
    coordinator: Coordinator,
    /// What the fetcher holds. It keeps its positions through a rebalance, in case the partitions come back.
    assignment: Option<Arc<Assignment>>,
    is_reading: bool,
    committed_at: Instant,
}

impl GroupConsumer {
    /// Connects, and starts to join in the background.
    pub fn new(
        config: GroupConfig,
        fetching: FetcherConfig,
        subscription: Subscription,
    ) -> Result<Self, ClientError> {
        let network = &fetching.network;
        let coordinator = Coordinator::of(&config.group_id);
        let shared = Arc::new(Shared::new(config, network.dialer()));
        let membership = Membership::new(
            shared.clone(),
            Cluster::open(network)?,
            subscription,
            fetching.allow_auto_create_topics,
            network.request_timeout,
        );
        let cluster = Cluster::open(network)?;
        let fetcher = Fetcher::new(fetching)?;
        thread::Builder::new()
            .name("membership".to_owned())
            .spawn(|| membership.run())
            .map_err(|cause| ClientError::Other(format!("cannot start a thread: {cause}")))?;
        let committed_at = Instant::now();
        Ok(Self { shared, fetcher, cluster, coordinator, assignment: None, is_reading: false, committed_at })
    }

    /// Hands out up to `max.poll.records` records, like [`Fetcher::poll`], and returns their number.
    pub fn poll(
        &mut self,
        timeout: Duration,
        mut each: impl FnMut(&Fetched) -> ControlFlow<()>,
    ) -> Result<usize, ClientError> {
        let started = Instant::now();
        loop {
            let slice = timeout.saturating_sub(started.elapsed()).min(FETCH_SLICE);
            match self.phase()? {
                Phase::Joining => self.shared.wait(slice, |state| !matches!(state.phase, Phase::Joining)),
                Phase::Revoking => {
                    if let Err(error) = self.stop_reading() {
                        self.shared.notice(format!("some records may be read twice: {error}"));
                    }
                    self.shared.update(|state| state.phase = Phase::Joining);
                }
                Phase::Reading(assignment) if !self.is_reading => match self.start_reading(assignment) {
                    Err(error) if error.is_retriable() => self.shared.wait(slice, |_| false),
                    outcome => outcome?,
                },
                Phase::Reading(_) => {
                    self.commit_if_due();
                    let mut room = self.shared.config.max_poll_records;
                    let count = self.fetcher.poll(slice, |fetched: &Fetched| {
                        room -= 1;
                        each(fetched)?;
                        if room == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                    })?;
                    if count > 0 {
                        return Ok(count);
                    }
                }
            }
            if started.elapsed() >= timeout {
                return Ok(0);
            }
        }
    }

    /// Whether the member has an assignment, which may be empty, and is not in a rebalance.
    pub fn is_reading(&self) -> bool {
        self.is_reading
    }

    /// Troubles that the consumer has worked around since the last call.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.shared.state().notices)
    }

    /// For its positions and its troubles.
    pub fn fetcher(&self) -> &Fetcher {
        &self.fetcher
    }

    pub fn handle(&self) -> GroupHandle {
        GroupHandle(self.shared.clone())
    }

    /// Commits everything that was handed out, unless `enable.auto.commit` is off, and leaves the group.
    pub fn close(mut self) -> Result<(), ClientError> {
        self.stop_reading()
    }

    fn phase(&self) -> Result<Phase, ClientError> {
        let mut state = self.shared.state();
        state.polled_at = Instant::now();
        if state.closed {
            return Err(ClientError::Other("the consumer has left its group".to_owned()));
        }
        state.failure.clone().map_or_else(|| Ok(state.phase.clone()), Err)
    }

    fn start_reading(&mut self, next: Arc<Assignment>) -> Result<(), ClientError> {
        let committed = self.coordinator.stable(&mut self.cluster, next.partitions.iter())?;
        let previous = self.assignment.replace(next.clone());
        let held = previous.iter().flat_map(|previous| &previous.partitions);
        for (topic, index) in held.filter(|partition| !next.partitions.contains(partition)) {
            self.fetcher.unassign(topic, *index);
        }
        // Unless a generation went by without us, nobody else has read what we keep.
        let unbroken = previous.as_ref().is_some_and(|previous| {
            previous.generation.member_id == next.generation.member_id
                && next.generation.id <= previous.generation.id + 1
        });
        for partition @ (topic, index) in &next.partitions {
            let kept = previous.as_ref().is_some_and(|previous| previous.partitions.contains(partition));
            let start = committed.get(partition).map(|committed| Start::Offset(committed.offset));
            match start {
                _ if !kept => self.fetcher.assign(topic, *index, start.unwrap_or(Start::Reset)),
                Some(start) if !unbroken => self.fetcher.seek(topic, *index, start),
                _ => {}
            }
        }
        self.is_reading = true;
        self.committed_at = Instant::now();
        Ok(())
    }

    fn stop_reading(&mut self) -> Result<(), ClientError> {
        if !std::mem::take(&mut self.is_reading) || self.shared.config.commit_interval.is_none() {
            return Ok(());
        }
        let started = Instant::now();
        loop {
            match self.commit() {
                Err(error) if error.is_retriable() && started.elapsed() < COMMIT_PATIENCE => {
                    thread::sleep(FETCH_SLICE)
                }
                outcome => return outcome,
            }
        }
    }

    fn commit_if_due(&mut self) {
        if self.shared.config.commit_interval.is_some_and(|interval| self.committed_at.elapsed() >= interval)
        {
            // The next commit makes up for a failed one, and the last reports its failure.
            let _ = self.commit();
            self.committed_at = Instant::now();
        }
    }

    fn commit(&mut self) -> Result<(), ClientError> {
        let Some(assignment) = &self.assignment else { return Ok(()) };
        let position = |partition: &(String, i32)| {
            self.fetcher.position(&partition.0, partition.1).map(|offset| (partition.clone(), offset))
        };
        let offsets: Offsets = assignment.partitions.iter().filter_map(position).collect();
        self.coordinator.commit(&mut self.cluster, &assignment.generation, &offsets)
    }
}

impl Drop for GroupConsumer {
    fn drop(&mut self) {
        self.handle().leave();
    }
}
