//! One id's producer meets lost answers, late requests and markers, restarts, timeouts and new coordinators.
//!
//! `MILLRACE_SEED` replays one run.

use std::collections::BTreeSet;

use super::*;

#[derive(Clone, Copy)]
enum Request {
    Init(Option<Producer>),
    Add(Producer, i32),
    End(Producer, bool),
}

#[derive(Default)]
struct Partition {
    /// Who has written the open transaction, and that transaction's number.
    open: Option<(Producer, usize)>,
}

#[derive(Default)]
struct History {
    asked_to_commit: bool,
    told_committed: bool,
    /// What its partitions have made of it.
    outcomes: BTreeSet<bool>,
}

struct Storm {
    rig: Rig,
    random: fastrand::Rng,
    flow: Flow,
    producer: Option<Producer>,
    /// The request that the producer repeats until it has an answer.
    pending: Option<Request>,
    sent: Vec<Request>,
    old_markers: Vec<Delivery>,
    partitions: [Partition; 4],
    /// The last is the producer's current one.
    histories: Vec<History>,
}

impl Storm {
    fn perform(&mut self, request: Request) -> Result<Producer, Hitch> {
        let flow = self.flow;
        self.rig.decide(|coordinator| match request {
            Request::Init(was) => coordinator.init(ID, TIMEOUT_MS, was),
            Request::Add(producer, index) => {
                coordinator.add_partitions(ID, producer, &partitions(&[index]), flow).map(|()| producer)
            }
            Request::End(producer, commits) => coordinator.end(ID, producer, commits, flow),
        })
    }

    fn produce(&mut self) {
        let number = self.histories.len() - 1;
        let has_written = self.partitions.iter().any(|it| it.open.is_some_and(|open| open.1 == number));
        let fresh = match (self.producer, self.random.u8(..16)) {
            (None, _) | (_, 0) => Request::Init(self.producer.filter(|_| self.random.bool())),
            (Some(producer), roll @ ..8) if has_written => Request::End(producer, roll > 2),
            (Some(producer), _) => Request::Add(producer, self.random.i32(0..4)),
        };
        let request = *self.pending.get_or_insert(fresh);
        self.histories[number].asked_to_commit |= matches!(request, Request::End(_, true));
        // A new instance's request fences whoever has the id, however late it comes.
        if !matches!(request, Request::Init(None)) {
            self.sent.push(request);
        }
        let result = self.perform(request);
        if self.random.u8(..20) == 0 {
            return self.fail_over();
        }
        self.rig.commit();
        if matches!(result, Err(Hitch::Completing { .. })) || self.random.u8(..8) == 0 {
            return;
        }
        (self.pending, self.producer) = (None, result.ok());
        match (request, result) {
            (Request::Add(producer, index), Ok(_)) => {
                let before = self.partitions[index as usize].open.replace((producer, number));
                assert!(before.is_none_or(|before| before.1 == number), "two transactions have merged");
            }
            _ => {
                self.histories[number].told_committed =
                    matches!((request, result), (Request::End(_, true), Ok(_)));
                self.histories.push(History::default());
            }
        }
    }

    fn fail_over(&mut self) {
        self.old_markers.append(&mut self.rig.deliveries);
        self.rig.fail_over();
    }

    fn write_marker(&mut self, delivery: &Delivery, index: i32) -> Result<(), ErrorCode> {
        let (marker, open) = (delivery.marker, &mut self.partitions[index as usize].open);
        let least_rise = i16::from(delivery.transaction_version == 2);
        match *open {
            Some((producer, number)) if producer.id == marker.producer_id => {
                if marker.producer_epoch < producer.epoch + least_rise {
                    return Err(InvalidProducerEpoch);
                }
                self.histories[number].outcomes.insert(marker.commits);
                *open = None;
            }
            _ => {}
        }
        Ok(())
    }

    fn deliver(&mut self, failures_in_ten: u8) {
        let Some(delivery) = self.rig.deliveries.pop() else { return };
        let results = delivery.partitions.iter().map(|&(_, index)| match self.random.u8(..10) {
            roll if roll >= failures_in_ten => self.write_marker(&delivery, index),
            0 => self.write_marker(&delivery, index).and(Err(RequestTimedOut)),
            _ => Err(NotLeaderOrFollower),
        });
        let results: Vec<_> = results.collect();
        self.rig.coordinator.delivered(&delivery, &results);
        self.rig.commit();
        self.old_markers.push(delivery);
    }

    /// Only the newer flow is safe from these.
    fn replay_something_old(&mut self) {
        if let Some(&request) = self.random.choice(self.sent.iter().rev().take(12)) {
            let _ = self.perform(request);
            self.rig.commit();
        }
        if let Some(delivery) = self.random.choice(self.old_markers.iter().rev().take(3)).cloned() {
            delivery.partitions.iter().for_each(|&(_, index)| _ = self.write_marker(&delivery, index));
        }
    }

    fn step(&mut self) {
        match self.random.u8(..100) {
            ..50 => self.produce(),
            50..72 => self.deliver(3),
            72..85 => self.rig.pass(self.random.i32(0..60)),
            85 => self.rig.pass(TIMEOUT_MS),
            86..89 => self.fail_over(),
            _ if self.flow == NewEpoch => self.replay_something_old(),
            _ => {}
        }
    }
}

/// Gives the number of transactions that were committed.
fn weather(seed: u64, flow: Flow) -> usize {
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
    rig.open_at(if random.bool() { 0 } else { i16::MAX - random.i16(1..10) });
    let mut storm = Storm {
        rig,
        random,
        flow,
        producer: None,
        pending: None,
        sent: Vec::new(),
        old_markers: Vec::new(),
        partitions: Default::default(),
        histories: vec![History::default()],
    };
    (0..600).for_each(|_| storm.step());
    for _ in 0..3 {
        storm.rig.pass(TIMEOUT_MS);
        storm.deliver(0);
    }
    assert!(storm.partitions.iter().all(|partition| partition.open.is_none()), "a transaction hangs");
    for History { asked_to_commit, told_committed, outcomes } in &storm.histories {
        assert!(outcomes.len() <= 1, "a transaction is torn");
        assert!(*asked_to_commit || !outcomes.contains(&true), "a transaction was committed unasked");
        assert!(!told_committed || outcomes.contains(&true), "an acknowledged commit is lost");
    }
    let (known, size_bytes) = (storm.rig.coordinator.transactions.clone(), storm.rig.coordinator.size_bytes);
    storm.rig.fail_over();
    assert_eq!((&known, size_bytes), (&storm.rig.coordinator.transactions, storm.rig.coordinator.size_bytes));
    storm.histories.iter().filter(|history| history.told_committed).count()
}

#[test]
fn no_transaction_is_torn_lost_or_left_hanging() {
    let chosen = std::env::var("MILLRACE_SEED").ok().map(|seed| seed.parse().expect("a number"));
    let commits = chosen.map_or(0..300, |seed| seed..seed + 1).map(|seed| {
        println!("MILLRACE_SEED={seed}");
        weather(seed, SameEpoch).min(weather(seed, NewEpoch))
    });
    assert!(commits.sum::<usize>() > if chosen.is_some() { 0 } else { 1000 }, "the storms leave too little");
}
