//! The machine's limit: a server that only copies socket to file and acknowledges, or only calls `sendfile`.
//!
//! It is a child process, so that its CPU time is counted as a broker's is. A producer sends batches of one
//! size back to back, whose first byte says whether they end a request, and gets one byte for each request.
//! A consumer sends a count of batches, and gets that many.

mod by_hand;
mod driver;
mod load;
mod server;

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, anyhow, ensure};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use by_hand::{Options, run};
pub use load::{Direction, Load};
pub use server::serve;

use crate::rig;

const LAST_OF_REQUEST: u8 = 0;
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const SUPERVISION_INTERVAL: Duration = Duration::from_millis(10);
/// As in loadgen, so that the histograms have the same buckets.
const LONGEST_US: u64 = 3_600_000_000;

/// A bare loop with its files ready and its clients connected. Dropping it ends it and deletes the files.
pub struct Server {
    load: Load,
    child: Child,
    sockets: Vec<TcpStream>,
    home: TempDir,
}

pub struct Outcome {
    pub records: u64,
    /// With the records' framing.
    pub bytes: u64,
    pub elapsed_s: f64,
    /// From a request's first byte to its answer's last, once for each of its records.
    pub latency_us: Histogram<u64>,
    /// The same from when the request was due. Empty unless the load is paced.
    pub scheduled_us: Histogram<u64>,
}

impl Server {
    pub fn start(load: &Load, data: &Path, cpus: &[usize]) -> anyhow::Result<Self> {
        load.check()?;
        raise_file_limit();
        let home = tempfile::Builder::new().prefix("bare-").tempdir_in(data)?;
        let mut command = Command::new(env::current_exe()?);
        command.args(["bare-server", &serde_json::to_string(load)?]).current_dir(&home);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = rig::spawn_on(cpus, &mut command)?;
        let mut server = Self { load: load.clone(), child, sockets: Vec::new(), home };
        server.connect().map_err(|error| server.explain(error))?;
        // Or the writeback of a consumer's files would count as the cost of reading them.
        rustix::fs::syncfs(fs::File::open(server.home.path())?)?;
        Ok(server)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends the load from threads of this process, and checks the counts. An error from `go_on` stops it.
    pub fn drive(
        &mut self,
        cpus: &[usize],
        go_on: &dyn Fn() -> anyhow::Result<()>,
    ) -> anyhow::Result<Outcome> {
        let stored_before = self.stored_bytes()?;
        let outcome = self.run_clients(cpus, go_on).map_err(|error| self.explain(error))?;
        let load = &self.load;
        let bytes = load.batches() * load.batch_bytes() as u64;
        let moved = match load.direction {
            Direction::Produce => self.stored_bytes()? - stored_before,
            Direction::Consume => outcome.bytes,
        };
        ensure!(moved == bytes, "the bare loop moved {moved} of {bytes} bytes");
        ensure!(
            outcome.records == load.records,
            "the bare loop answered for {} of {} records",
            outcome.records,
            load.records
        );
        Ok(outcome)
    }

    fn connect(&mut self) -> anyhow::Result<()> {
        let mut address = String::new();
        BufReader::new(self.child.stdout.take().expect("it is piped")).read_line(&mut address)?;
        ensure!(!address.is_empty(), "it did not start");
        for _ in 0..self.load.all_connections() {
            let socket = TcpStream::connect(address.trim()).context("cannot connect")?;
            socket.set_nodelay(true)?;
            socket.set_write_timeout(Some(STALL_TIMEOUT))?;
            self.sockets.push(socket);
        }
        Ok(())
    }

    fn run_clients(&self, cpus: &[usize], go_on: &dyn Fn() -> anyhow::Result<()>) -> anyhow::Result<Outcome> {
        let (load, mut sockets) = (&self.load, &self.sockets[..]);
        let client = |index| {
            let count = load::share(load.all_connections() as u64, load.clients as u64, index as u64);
            let own = sockets.split_off(..count as usize).expect("the shares add up");
            driver::Client::new(load, index, own)
        };
        let clients: Vec<_> = (0..load.clients).map(client).collect();
        let mut cpu_set = CpuSet::new();
        cpus.iter().for_each(|&cpu| cpu_set.set(cpu));
        let (stop, started) = (&AtomicBool::new(false), Instant::now());
        let tallies = thread::scope(|scope| {
            let spawn = |client| {
                scope.spawn(move || {
                    sched_setaffinity(None, &cpu_set)?;
                    driver::Client::run(client, started, stop)
                })
            };
            let threads: Vec<_> = clients.into_iter().map(spawn).collect();
            while !threads.iter().all(|thread| thread.is_finished()) {
                go_on().inspect_err(|_| stop.store(true, Ordering::Relaxed))?;
                thread::sleep(SUPERVISION_INTERVAL);
            }
            let tallies = threads.into_iter().map(|thread| thread.join().expect("a client does not panic"));
            tallies.collect::<anyhow::Result<Vec<_>>>()
        })?;
        let mut outcome = Outcome {
            records: 0,
            bytes: 0,
            elapsed_s: 0.0,
            latency_us: histogram(),
            scheduled_us: histogram(),
        };
        for tally in tallies {
            outcome.records += tally.records;
            outcome.bytes += tally.bytes;
            outcome.elapsed_s = outcome.elapsed_s.max((tally.finished - started).as_secs_f64());
            outcome.latency_us += tally.send_us;
            outcome.scheduled_us += tally.scheduled_us;
        }
        Ok(outcome)
    }

    fn stored_bytes(&self) -> anyhow::Result<u64> {
        fs::read_dir(self.home.path())?.map(|entry| Ok(entry?.metadata()?.len())).sum()
    }

    /// Ends the child, and adds what it said.
    fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        let _ = self.child.kill();
        let mut said = String::new();
        if let Some(mut stderr) = self.child.stderr.take() {
            let _ = stderr.read_to_string(&mut said);
        }
        anyhow!("{}", format!("the bare loop failed: {error:#}\n{said}").trim_end())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    /// Shaped like `latency_us` in loadgen's results.
    pub fn latency_json(&self) -> Value {
        let summary = |(kind, histogram): (&str, &Histogram<u64>)| {
            let mut summary =
                json!({ "count": histogram.len(), "mean": histogram.mean(), "min": histogram.min() });
            for (name, percentile) in
                [("p50", 50.0), ("p90", 90.0), ("p95", 95.0), ("p99", 99.0), ("p999", 99.9), ("p9999", 99.99)]
            {
                summary[name] = histogram.value_at_percentile(percentile).into();
            }
            summary["max"] = histogram.max().into();
            (kind.to_owned(), summary)
        };
        Value::Object(self.kinds().map(summary).collect())
    }

    /// As loadgen's `--hdr` does.
    pub fn save_hdr(&self, path: &Path) -> anyhow::Result<()> {
        let (mut bytes, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        let mut log = IntervalLogWriterBuilder::new()
            .add_comment("Latencies in microseconds")
            .begin_log_with(&mut bytes, &mut serializer)?;
        for (kind, histogram) in self.kinds() {
            let elapsed = Duration::from_secs_f64(self.elapsed_s);
            log.write_histogram(histogram, Duration::ZERO, elapsed, Tag::new(kind))?;
        }
        fs::write(path, bytes).with_context(|| format!("cannot write {path:?}"))
    }

    fn kinds(&self) -> impl Iterator<Item = (&'static str, &Histogram<u64>)> {
        let kinds = [("send", &self.latency_us), ("scheduled", &self.scheduled_us)];
        kinds.into_iter().filter(|(_, histogram)| !histogram.is_empty())
    }
}

/// Which of some sockets can be read. The sockets block: one read after this wait never does.
struct Readiness {
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
    ready: Vec<usize>,
}

impl Readiness {
    fn of(sockets: &[TcpStream]) -> anyhow::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (index, socket) in sockets.iter().enumerate() {
            epoll::add(&epoll, socket, epoll::EventData::new_u64(index as u64), epoll::EventFlags::IN)?;
        }
        Ok(Self { epoll, events: Vec::with_capacity(sockets.len()), ready: Vec::new() })
    }

    fn wait(&mut self, timeout: Option<Duration>) -> anyhow::Result<&[usize]> {
        let mut timeout = timeout.map(Timespec::try_from).transpose()?;
        // epoll counts in milliseconds, which is too coarse to pace requests.
        if let Some(fine) = timeout.as_mut().filter(|it| it.tv_nsec % 1_000_000 != 0) {
            unless_interrupted(poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(fine)))?;
            *fine = Timespec::default();
        }
        unless_interrupted(epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout.as_ref()))?;
        self.ready.clear();
        self.ready.extend(self.events.drain(..).map(|event| { event.data }.u64() as usize));
        Ok(&self.ready)
    }
}

fn unless_interrupted(result: Result<usize, Errno>) -> Result<usize, Errno> {
    if result == Err(Errno::INTR) { Ok(0) } else { result }
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(LONGEST_US, 3).expect("the bounds are valid")
}

/// Random capitals like loadgen's, as a virtual disk may store zeros or repeats faster.
fn noise(bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(0);
    (0..bytes).map(|_| random.u8(b'A'..=b'Z')).collect()
}

/// If that fails, opening a file or a socket will, with a clear error.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
