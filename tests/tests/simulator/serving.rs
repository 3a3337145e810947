//! Produce and Fetch on a broker, and a follower's loop: the waiting and the network around `ReplicaLog`.

use std::cell::Cell;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use millrace_log::Slice;
use millrace_server::replica_log::{Access, Acks, Reader};
use millrace_wire::batch::BatchHeader;
use millrace_wire::fetch::{Partition as Asked, PartitionResponse};
use millrace_wire::{ErrorCode, TopicPartition};

use crate::broker::{Broker, Replica};
use crate::world::{PARTITION, trace};

const FETCH_WAIT_MS: u64 = 500;
const FETCH_TIMEOUT_MS: u64 = 6_000;
const PRODUCE_TIMEOUT_MS: u64 = 3_000;
const BACKOFF_MS: u64 = 200;

#[derive(Clone, Copy, Debug)]
pub enum Produced {
    At(i64),
    /// Nothing was appended.
    Refused(ErrorCode),
    Unknown,
}

impl Broker {
    pub async fn produce(self: Rc<Self>, batch: BytesMut, acks: Acks) -> Option<Produced> {
        let Some(replica) = self.replica() else {
            return Some(Produced::Refused(ErrorCode::NotLeaderOrFollower));
        };
        let header = BatchHeader::parse(&batch).unwrap();
        let (appended, ticket) = match replica.append(batch, &header, acks, self.time().wall_ms) {
            Ok(accepted) => accepted,
            Err(refusal) => return Some(Produced::Refused(refusal.code)),
        };
        trace!(self.world, "broker {} queues {appended:?} in epoch {}", self.id, replica.leader_epoch());
        // The verdict tells of a failure.
        let _ = replica.commit(self.time()).await;
        let verdict =
            self.world.executor.watch(&self.changed, PRODUCE_TIMEOUT_MS, || replica.verdict(ticket));
        Some(if verdict.await == Some(Ok(())) {
            Produced::At(appended.base_offset)
        } else {
            Produced::Unknown
        })
    }

    pub async fn fetch(self: Rc<Self>, reader: Reader, asked: Asked) -> Option<(PartitionResponse, Bytes)> {
        self.fetch_of(PARTITION, reader, asked).await
    }

    async fn fetch_of(
        self: Rc<Self>,
        id: TopicPartition,
        reader: Reader,
        asked: Asked,
    ) -> Option<(PartitionResponse, Bytes)> {
        let mut answer = PartitionResponse::failed(asked.index, ErrorCode::NotLeaderOrFollower);
        let Some(replica) = self.replica_of(id) else { return Some((answer, Bytes::new())) };
        let log = replica.log();
        let admit = || replica.admit(reader, &asked, self.time().steady_ms);
        let mut access = admit();
        if access == Ok(Access::Below(asked.fetch_offset)) && reader != Reader::Consumer {
            let state = || (log.end_offset(), log.high_watermark(), replica.leader_epoch());
            let before = state();
            self.world
                .executor
                .watch(&self.changed, FETCH_WAIT_MS, || (state() != before).then_some(()))
                .await;
            access = admit();
        }
        (answer.error, answer.high_watermark) = (access.err(), log.high_watermark());
        answer.log_start_offset = log.start_offset();
        let mut records = Bytes::new();
        match access {
            Ok(Access::Below(until)) => records = self.send(&replica, reader, asked, until).await?,
            Ok(Access::Diverged(epoch, end_offset)) => answer.diverging_epoch = Some((epoch, end_offset)),
            Err(_) => {}
        }
        Some((answer, records))
    }

    /// As `sendfile`: the bytes are taken from the file when the socket has room, whatever it holds by then.
    async fn send(&self, replica: &Replica, reader: Reader, asked: Asked, until: i64) -> Option<Bytes> {
        let world = &self.world;
        let slice = replica.log().read(asked.fetch_offset, until, asked.max_bytes as u32, true).await.ok()?;
        replica.check_epoch(asked.current_leader_epoch).ok()?;
        let (file, position, len) = match slice {
            Slice::Empty => return Some(Bytes::new()),
            Slice::Memory(bytes) => return Some(bytes),
            Slice::File { file, position, len } => (file, position, len as usize),
        };
        let outage = match reader {
            Reader::Follower { id, .. } => world.network.outage(self.id, id, world.now_ms()),
            _ => None,
        };
        let Some((_, wait_ms)) = outage else {
            return Some(file.contents(position, len)).filter(|it| it.len() == len);
        };
        let early = if world.one_in(2) { 0 } else { world.between(0, len as u64) as usize };
        let mut sent = BytesMut::from(file.contents(position, early));
        world.executor.sleep(wait_ms).await;
        sent.extend_from_slice(&file.contents(position + early as u64, len - early));
        // A range that comes up short closes the connection.
        (sent.len() == len).then(|| sent.freeze())
    }

    pub async fn fetch_from_leader(self: Rc<Self>, id: TopicPartition) {
        let executor = &self.world.executor;
        loop {
            let next = || {
                self.replica_of(id).and_then(|it| Some((it.position(self.world.plan.fetch_max_bytes)?, it)))
            };
            let Some((asked, replica)) = executor.watch(&self.changed, 60_000, next).await else { continue };
            // One leader that hangs holds up no fetch from the next.
            let is_done = Rc::new(Cell::new(false));
            let (done, follower) = (is_done.clone(), replica.clone());
            self.spawn(async move |this| {
                if this.fetch_once(id, &follower, asked).await.is_none() {
                    this.world.executor.sleep(BACKOFF_MS).await;
                }
                done.set(true);
                this.world.executor.notify(&this.changed);
            });
            let may_go_on =
                || (is_done.get() || replica.leader_epoch() != asked.current_leader_epoch).then_some(());
            executor.watch(&self.changed, 60_000, may_go_on).await;
        }
    }

    async fn fetch_once(&self, id: TopicPartition, replica: &Replica, asked: Asked) -> Option<()> {
        let leader = self.world.machine(replica.followed()?).broker()?;
        let reader = Reader::Follower { id: self.id, broker_epoch: self.epoch.get() };
        let serve = || leader.clone().fetch_of(id, reader, asked);
        let (answer, records) = self.world.call(self.id, &leader.process, FETCH_TIMEOUT_MS, serve).await?;
        let followed = replica.follow(asked, &answer, records, self.time().wall_ms).await;
        if let Err(error) = &followed {
            trace!(self.world, "broker {} cannot follow: {error}", self.id);
        }
        followed.ok()
    }
}
