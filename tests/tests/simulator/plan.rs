//! What a seed decides before its run starts.
//!
//! Each run uses only some kinds of fault. That finds more than using all at once, where one undoes another.

use fastrand::Rng;

use crate::faults::Fault;
use crate::transactions::Script;

/// How many replicas may lose data. These are the conditions of `docs/guarantees.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// Fewer than the minimum ISR at a time. No record may be lost.
    BelowMinIsr,
    /// Any number. Records may be lost only once no keeper is intact.
    Unlimited,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub brokers: i32,
    pub replicas: usize,
    /// The lowest that the run ever has.
    pub min_isr: usize,
    /// The partition is of an internal topic, which gains replicas as the brokers start.
    pub grows: bool,
    pub flushes: bool,
    pub elects_uncleanly: bool,
    pub budget: Budget,
    pub faults: Vec<Fault>,
    pub havoc_ms: u64,
    pub longest_calm_ms: u64,
    pub lag_time_max_ms: i64,
    pub lost_per_mille: u32,
    pub repeated_per_mille: u32,
    pub late_per_mille: u32,
    pub disk_delay_polls: u32,
    pub segment_bytes: u64,
    pub tail_cache_bytes: usize,
    pub fetch_max_bytes: i32,
    pub max_batch_records: usize,
    pub write_every_ms: u64,
    pub sync_every_ms: u64,
    /// Adds the topics, coordinators and clients of transactions.
    pub transactions: Option<Script>,
}

impl Plan {
    pub fn draw(random: &mut Rng) -> Self {
        fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
            options[random.usize(..options.len())]
        }
        let (brokers, replicas, min_isr) = pick(
            random,
            &[
                (1, 1, 1),
                (2, 1, 1),
                (2, 2, 1),
                (3, 2, 2),
                (3, 3, 1),
                (3, 3, 1),
                (3, 3, 2),
                (3, 3, 2),
                (3, 3, 2),
                (3, 3, 2),
                (3, 3, 3),
                (4, 3, 2),
                (4, 2, 2),
                (4, 4, 2),
                (5, 3, 2),
                (5, 5, 3),
            ],
        );
        let one_in = random.u8(2..6);
        let mut faults: Vec<_> = Fault::EACH.iter().copied().filter(|_| random.u8(..one_in) == 0).collect();
        faults.retain(|fault| !fault.is_ambush() || random.u8(..4) == 0);
        faults.push(pick(random, Fault::EACH));
        Self {
            brokers,
            replicas,
            min_isr,
            grows: min_isr == 1 && random.u8(..3) == 0,
            flushes: random.u8(..6) == 0,
            elects_uncleanly: random.u8(..16) == 0,
            budget: if random.u8(..5) == 0 { Budget::Unlimited } else { Budget::BelowMinIsr },
            faults,
            havoc_ms: random.u64(10_000..50_000),
            longest_calm_ms: pick(random, &[500, 1_500, 3_000]),
            lag_time_max_ms: pick(random, &[800, 1_500, 6_000]),
            lost_per_mille: pick(random, &[0, 0, 5, 30]),
            repeated_per_mille: pick(random, &[0, 20, 100]),
            late_per_mille: pick(random, &[0, 10, 50]),
            disk_delay_polls: pick(random, &[0, 0, 1, 2]),
            segment_bytes: pick(random, &[1_500, 1 << 20, 1 << 20]),
            tail_cache_bytes: pick(random, &[0, 0, 2_000]),
            fetch_max_bytes: pick(random, &[200, 1_000, 1 << 20]),
            max_batch_records: pick(random, &[1, 3]),
            write_every_ms: pick(random, &[300, 600, 1_500]),
            sync_every_ms: pick(random, &[2_000, 10_000, 60_000]),
            transactions: None,
        }
    }
}
