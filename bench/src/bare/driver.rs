//! The lightest client that the loops can have: it sends the same bytes again and again, and reads none.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use hdrhistogram::Histogram;

use super::load::{Direction, Load, share};
use super::{LAST_OF_REQUEST, Readiness, STALL_TIMEOUT, histogram, noise};

const READ_BYTES: usize = 256 << 10;
/// How soon a waiting client sees that the run was stopped.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

pub struct Tally {
    /// Of the requests that were answered in full.
    pub records: u64,
    pub bytes: u64,
    pub finished: Instant,
    pub send_us: Histogram<u64>,
    pub scheduled_us: Histogram<u64>,
}

struct Unanswered {
    number: u64,
    sent: Instant,
    awaited_bytes: usize,
}

/// Client `i` of `n` sends the requests `i`, `i + n` and so on.
pub struct Client<'a> {
    load: &'a Load,
    sockets: &'a [TcpStream],
    /// The largest request. A smaller one is its end.
    batches: Vec<u8>,
    next_request: u64,
}

impl<'a> Client<'a> {
    pub fn new(load: &'a Load, index: usize, sockets: &'a [TcpStream]) -> Self {
        let mut batches = Vec::new();
        if load.direction == Direction::Produce {
            batches = noise(load.most_request_batches() * load.batch_bytes());
            let last = batches.len() - load.batch_bytes();
            batches[last] = LAST_OF_REQUEST;
        }
        Self { load, sockets, batches, next_request: index as u64 }
    }

    pub fn run(mut self, started: Instant, stop: &AtomicBool) -> anyhow::Result<Tally> {
        let load = self.load;
        let (requests, batches) = (load.requests(), load.batches());
        let interval_s = load.records_per_s.map(|rate| load.records as f64 / requests as f64 / rate);
        let due = |number: u64| interval_s.map(|it| started + Duration::from_secs_f64(it * number as f64));
        let mut tally = Tally {
            records: 0,
            bytes: 0,
            finished: started,
            send_us: histogram(),
            scheduled_us: histogram(),
        };
        let window = self.sockets.len() * load.in_flight;
        // A connection is listed once for each further request that it may carry.
        let mut free: VecDeque<_> = (0..self.sockets.len()).cycle().take(window).collect();
        let mut unanswered: Vec<_> = self.sockets.iter().map(|_| VecDeque::new()).collect();
        let mut readiness = Readiness::of(self.sockets)?;
        let mut buffer = vec![0; READ_BYTES];
        let mut last_progress = started;

        while self.next_request < requests || free.len() < window {
            ensure!(!stop.load(Ordering::Relaxed), "stopped");
            let mut wait = LONGEST_WAIT;
            while let Some(&index) = free.front().filter(|_| self.next_request < requests) {
                let (number, now) = (self.next_request, Instant::now());
                if let Some(due) = due(number).filter(|&due| due > now) {
                    wait = wait.min(due - now);
                    break;
                }
                let awaited_bytes = self.send(index, share(batches, requests, number) as usize)?;
                unanswered[index].push_back(Unanswered { number, sent: now, awaited_bytes });
                free.pop_front();
                self.next_request += load.clients as u64;
                last_progress = now;
            }
            for &index in readiness.wait(Some(wait))? {
                let mut read = (&self.sockets[index]).read(&mut buffer)?;
                ensure!(read > 0, "it closed a connection");
                last_progress = Instant::now();
                while read > 0 {
                    let oldest = unanswered[index].front_mut().context("it sent more than was asked for")?;
                    let taken = read.min(oldest.awaited_bytes);
                    read -= taken;
                    oldest.awaited_bytes -= taken;
                    if oldest.awaited_bytes == 0 {
                        let records = share(load.records, requests, oldest.number);
                        let since = |then: Instant| (last_progress - then).as_micros() as u64;
                        tally.send_us.saturating_record_n(since(oldest.sent), records);
                        if let Some(due) = due(oldest.number) {
                            tally.scheduled_us.saturating_record_n(since(due), records);
                        }
                        tally.records += records;
                        tally.bytes += share(batches, requests, oldest.number) * load.batch_bytes() as u64;
                        tally.finished = last_progress;
                        unanswered[index].pop_front();
                        free.push_back(index);
                    }
                }
            }
            let has_stalled = free.len() < window && last_progress.elapsed() > STALL_TIMEOUT;
            ensure!(!has_stalled, "it sent nothing for {STALL_TIMEOUT:?}");
        }
        Ok(tally)
    }

    /// Returns the size of the answer.
    fn send(&self, connection: usize, batches: usize) -> anyhow::Result<usize> {
        let (mut socket, bytes) = (&self.sockets[connection], batches * self.load.batch_bytes());
        Ok(match self.load.direction {
            Direction::Produce => socket.write_all(&self.batches[self.batches.len() - bytes..]).map(|()| 1),
            Direction::Consume => socket.write_all(&(batches as u32).to_le_bytes()).map(|()| bytes),
        }?)
    }
}
