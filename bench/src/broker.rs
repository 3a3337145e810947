//! Child processes, and one broker of either system.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use crate::cluster::{PATIENCE, Spec};
use crate::results::System;
use crate::rig::{self, Rig};
use crate::{kafka, tls};

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// All that it prints goes to `log`.
    pub fn spawn(cpus: &[usize], command: &mut Command, log: PathBuf) -> anyhow::Result<Self> {
        let file = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self { child: rig::spawn_on(cpus, command)?, log })
    }

    /// Waits for its success, and returns what it printed.
    pub fn finish(mut self, patience: Duration) -> anyhow::Result<String> {
        let started = Instant::now();
        while !self.has_ended()? {
            let left = patience.saturating_sub(started.elapsed());
            ensure!(!left.is_zero(), "it has not ended after {patience:?}:\n{}", self.last_lines());
            // Waking to look would disturb the latencies that it measures.
            let handle = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
            match poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&left.try_into()?)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let status = self.child.wait()?;
        ensure!(status.success(), "it ended with {status}:\n{}", self.last_lines());
        Ok(self.printed())
    }

    pub fn has_ended(&mut self) -> anyhow::Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    fn printed(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    fn last_lines(&self) -> String {
        let log = self.printed();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A node that is a broker and a controller, with a folder of its own.
pub struct Broker {
    pub address: String,
    pub tls_address: Option<String>,
    command: Command,
    home: PathBuf,
    process: Option<Process>,
}

impl Broker {
    /// Writes the settings of each of a cluster's brokers. Their ids are their positions.
    pub fn prepare_all(rig: &Rig, spec: &Spec, folder: &Path) -> anyhow::Result<Vec<Self>> {
        let addresses = free_addresses(3 * spec.brokers as usize)?;
        let (for_clients, rest) = addresses.split_at(spec.brokers as usize);
        let (for_nodes, for_tls) = rest.split_at(spec.brokers as usize);
        let tls = rig.tls.as_ref().filter(|_| spec.owner.is_none() && spec.brokers == 1);
        let voters: Vec<_> =
            for_nodes.iter().zip(0..).map(|(address, id)| format!("{id}@{address}")).collect();
        let prepare = |(id, address): (usize, &String)| {
            let mut lines = vec![
                format!("node.id={id}"),
                // Relative to the broker's working folder, which spares escaping a path.
                "log.dirs=data".to_owned(),
                format!("listeners=PLAINTEXT://{address}"),
            ];
            if let Some(tls) = tls {
                lines[2] += &format!(",SSL://{}", for_tls[id]);
                lines.push(tls.broker_settings.clone());
                lines.extend((spec.system == System::Kafka).then(|| tls::KAFKA_SETTINGS.to_owned()));
            }
            if spec.brokers > 1 || spec.system == System::Kafka {
                lines[2] += &format!(",CONTROLLER://{}", for_nodes[id]);
                lines.push("controller.listener.names=CONTROLLER".to_owned());
                lines.push(format!("controller.quorum.voters={}", voters.join(",")));
            }
            if spec.system == System::Kafka {
                lines.push(kafka::settings(spec, rig.broker_cpus.len()));
            } else {
                // On, as it is by default, so that its cost is measured.
                lines.push("http.listener=127.0.0.1:0".to_owned());
            }
            lines.extend(spec.settings.iter().map(|(key, value)| format!("{key}={value}")));
            let home = folder.join(id.to_string());
            fs::create_dir(&home)?;
            fs::write(home.join("server.properties"), lines.join("\n"))?;
            let mut command = if spec.system == System::Kafka {
                kafka::format(rig, id, &home)?;
                kafka::server_script(spec.variant)
            } else {
                Command::new(rig.binaries.join("millrace"))
            };
            command.args(["server", "server.properties"]).current_dir(&home);
            Ok(Self {
                address: address.clone(),
                tls_address: tls.map(|_| for_tls[id].clone()),
                command,
                home,
                process: None,
            })
        };
        for_clients.iter().enumerate().map(prepare).collect()
    }

    pub fn spawn(&mut self, rig: &Rig) -> anyhow::Result<()> {
        self.process = Some(Process::spawn(&rig.broker_cpus, &mut self.command, self.home.join("log"))?);
        Ok(())
    }

    /// As `kill -9` does. Returns once the process is gone.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.child.id())
    }

    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        self.check_alive()?;
        let Some(process) = &self.process else { return Ok(()) };
        Ok(kill_process(Pid::from_child(&process.child), signal)?)
    }

    pub fn data(&self) -> PathBuf {
        self.home.join("data")
    }

    /// Fails if it ended without being killed.
    pub fn check_alive(&mut self) -> anyhow::Result<()> {
        let Some(process) = &mut self.process else { return Ok(()) };
        if let Some(status) = process.child.try_wait()? {
            bail!("a broker ended with {status}. Its log ends:\n{}", process.last_lines());
        }
        Ok(())
    }

    pub fn wait_for_port(&mut self, rig: &Rig) -> anyhow::Result<()> {
        let started = Instant::now();
        // A killed broker's port accepts connections for a moment longer, so only an answer counts.
        while TcpStream::connect(&self.address).is_err()
            || crate::cluster::count_brokers(&self.address).is_err()
        {
            self.check_alive()?;
            let log = || self.process.as_ref().map(Process::last_lines).unwrap_or_default();
            ensure!(started.elapsed() < PATIENCE, "a broker does not listen. Its log ends:\n{}", log());
            // Fine for a quick start, and no burden on a slow one.
            rig.pause((started.elapsed() / 100).min(Duration::from_millis(50)))?;
        }
        Ok(())
    }
}

fn free_addresses(count: usize) -> anyhow::Result<Vec<String>> {
    let bound: Result<Vec<_>, _> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect();
    bound.context("no port is free")?.iter().map(|listener| Ok(listener.local_addr()?.to_string())).collect()
}
