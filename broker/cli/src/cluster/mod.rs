//! `millrace cluster`: a controller and brokers on this machine, to try replication and failover with.

mod node;

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, bail};
use rustix::process::Signal;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::node::{Node, State};
pub use self::node::{NodeArgs, serve};
use crate::output::{Output, note};

const CONTROLLER_ID: i32 = 1000;
const POLL_PAUSE: Duration = Duration::from_millis(20);
/// After this long a command gives up waiting. What it began is still reported when it happens.
const PATIENCE: Duration = Duration::from_secs(60);
const COMMANDS: &str = "Type stop ID, kill ID, start ID, status or quit.";

#[derive(clap::Args)]
pub struct Args {
    /// How many brokers to start. Their ids count from 0
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=64))]
    brokers: u16,
    /// The first broker's port; the others follow it. With 0, each takes any free port
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(..=65_000))]
    port: u16,
    /// The controller's port
    #[arg(long, default_value_t = 2181, value_parser = clap::value_parser!(u16).range(1..))]
    controller_port: u16,
    /// The folder for each node's settings, data and log. A later run goes on from it
    #[arg(long, default_value = "millrace-cluster")]
    dir: PathBuf,
    /// A setting for every broker
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Print each change of a node as a line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, out: &mut Output) -> anyhow::Result<()> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    fs::create_dir_all(&args.dir).with_context(|| format!("cannot make the folder {:?}", args.dir))?;
    let lock = fs::File::open(&args.dir)?;
    if lock.try_lock().is_err() {
        bail!("another cluster is running from {:?}: quit it, or name another folder with --dir", args.dir);
    }
    let mut cluster = Cluster { nodes: nodes(args)?, out, as_json: args.json, interrupted };
    let outcome = cluster.start_all().and_then(|()| cluster.obey());
    cluster.interrupted.store(false, Ordering::Relaxed);
    // The brokers need the controller to hand over their partitions.
    let (controller, brokers) = ([0], Vec::from_iter(1..cluster.nodes.len()));
    let stopped = cluster.stop(&brokers, Signal::TERM).and(cluster.stop(&controller, Signal::TERM));
    outcome.and(stopped)
}

fn nodes(args: &Args) -> anyhow::Result<Vec<Node>> {
    let controller = format!("127.0.0.1:{}", args.controller_port);
    let quorum = format!(
        "controller.quorum.voters={CONTROLLER_ID}@{controller}\ncontroller.listener.names=CONTROLLER\n"
    );
    let settings = format!("{quorum}listeners=CONTROLLER://{controller}\nhttp.listener=127.0.0.1:0\n");
    let mut nodes = vec![Node::new(&args.dir, "controller", CONTROLLER_ID, &settings, &[])?];
    for id in 0..args.brokers {
        let port = if args.port == 0 { 0 } else { args.port + id };
        // The first broker tries the default port, and goes on if that is taken.
        let http = if id == 0 && port != 0 { "" } else { "http.listener=127.0.0.1:0\n" };
        let settings = format!("{quorum}listeners=PLAINTEXT://127.0.0.1:{port}\n{http}");
        nodes.push(Node::new(&args.dir, "broker", id.into(), &settings, &args.overrides)?);
    }
    Ok(nodes)
}

struct Cluster<'a> {
    /// The controller comes first.
    nodes: Vec<Node>,
    out: &'a mut Output,
    as_json: bool,
    interrupted: Arc<AtomicBool>,
}

impl Cluster<'_> {
    fn start_all(&mut self) -> anyhow::Result<()> {
        self.start(&[0])?;
        self.start(&Vec::from_iter(1..self.nodes.len()))
    }

    /// Without a terminal or any more input, the cluster runs until a signal.
    fn obey(&mut self) -> anyhow::Result<()> {
        note!("{COMMANDS}");
        let (sender, lines) = mpsc::sync_channel(0);
        thread::spawn(move || {
            io::stdin().lock().split(b'\n').map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        while !self.interrupted.load(Ordering::Relaxed) {
            self.poll()?;
            let Ok(line) = lines.try_recv() else {
                thread::sleep(POLL_PAUSE);
                continue;
            };
            let line = String::from_utf8_lossy(&line);
            let outcome = match Vec::from_iter(line.trim_start_matches('\u{feff}').split_whitespace())[..] {
                [] => Ok(()),
                ["quit" | "exit"] => break,
                ["status"] => (0..self.nodes.len()).try_for_each(|index| self.show(index)),
                ["start", id] => self.find(id).and_then(|index| self.start(&[index])),
                ["stop", id] => self.find(id).and_then(|index| self.stop(&[index], Signal::TERM)),
                ["kill", id] => self.find(id).and_then(|index| self.stop(&[index], Signal::KILL)),
                _ => Err(anyhow::anyhow!("{:?} is no command. {COMMANDS}", line.trim())),
            };
            match outcome {
                Err(error) if crate::is_closed_pipe(&error) => return Err(error),
                Err(error) => note!("error: {error:#}"),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn find(&self, id: &str) -> anyhow::Result<usize> {
        let found = self.nodes.iter().position(|node| node.id.to_string() == id || node.name() == id);
        let last = self.nodes.len() - 2;
        found.with_context(|| {
            format!("there is no node {id:?}: name a broker from 0 to {last}, or controller")
        })
    }

    fn start(&mut self, chosen: &[usize]) -> anyhow::Result<()> {
        for &index in chosen {
            self.nodes[index].start()?;
        }
        self.wait_while(chosen, |state| *state == State::Starting)?;
        match chosen.iter().map(|&index| &self.nodes[index]).find(|node| node.pid().is_none()) {
            Some(node) => bail!("{node} did not start:\n{}", node.recent_log().trim_end()),
            None => Ok(()),
        }
    }

    fn stop(&mut self, chosen: &[usize], signal: Signal) -> anyhow::Result<()> {
        chosen.iter().for_each(|&index| self.nodes[index].signal(signal));
        self.wait_while(chosen, |state| *state != State::Stopped)
    }

    fn wait_while(&mut self, chosen: &[usize], is_pending: impl Fn(&State) -> bool) -> anyhow::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let mut shown = Ok(());
        while let Some(&index) = chosen.iter().find(|&&index| is_pending(&self.nodes[index].state)) {
            if Instant::now() >= deadline {
                bail!("{} takes long: see {:?}", self.nodes[index], self.nodes[index].log_path());
            } else if self.interrupted.load(Ordering::Relaxed) {
                break;
            }
            thread::sleep(POLL_PAUSE);
            shown = shown.and(self.poll());
        }
        shown
    }

    fn poll(&mut self) -> anyhow::Result<()> {
        let changed = Vec::from_iter((0..self.nodes.len()).filter(|&index| self.nodes[index].poll()));
        changed.into_iter().try_for_each(|index| self.show(index))
    }

    fn show(&mut self, index: usize) -> anyhow::Result<()> {
        let node = &self.nodes[index];
        let (state, address) = match &node.state {
            State::Stopped => ("stopped", None),
            State::Starting => ("starting", None),
            State::Running(address) => ("running", Some(address)),
        };
        if self.as_json {
            let line = json!({"role": node.role, "id": node.id, "state": state, "pid": node.pid(), "address": address});
            writeln!(self.out, "{line}")?;
        } else {
            let pid = node.pid().map_or_else(String::new, |pid| format!("pid {pid}"));
            let line =
                format!("{:<16} {state:<9} {pid:<12} {}", node.to_string(), address.map_or("", |it| it));
            writeln!(self.out, "{}", line.trim_end())?;
        }
        Ok(self.out.flush()?)
    }
}
