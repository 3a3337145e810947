//! One broker of either system, on free loopback ports and in a temporary folder.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::ValueEnum;
use millrace_client::{Message, Producer, ProducerConfig, Settings, now_ms};
use tempfile::TempDir;

use crate::rig::{self, Rig};
use crate::workload::Workload;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const KAFKA_SETTINGS: &str = include_str!("../kafka.properties");
const KAFKA_CLUSTER_ID: &str = "bWlsbHJhY2UtYmVuY2gtMQ";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum System {
    Millrace,
    Kafka,
}

impl System {
    pub fn name(self) -> &'static str {
        match self {
            Self::Millrace => "Millrace",
            Self::Kafka => "Kafka",
        }
    }

    pub fn key(self) -> String {
        self.name().to_lowercase()
    }
}

/// Dropping it ends the process and deletes its data.
pub struct Broker {
    pub system: System,
    pub address: String,
    pub time_to_first_produce: Duration,
    child: Child,
    pub home: TempDir,
}

impl Broker {
    /// Returns once the broker has acknowledged a record.
    pub fn start(rig: &Rig, system: System, workload: &Workload) -> anyhow::Result<Self> {
        let home = tempfile::Builder::new().prefix(&format!("{}-", system.key())).tempdir_in(&rig.data)?;
        let [address, controller] = free_addresses()?;
        let settings = match system {
            System::Millrace => format!("listeners=PLAINTEXT://{address}"),
            System::Kafka => format!(
                "{KAFKA_SETTINGS}listeners=PLAINTEXT://{address},CONTROLLER://{controller}\n\
                 controller.quorum.bootstrap.servers={controller}"
            ),
        };
        // Relative to the broker's working folder, which spares escaping a path.
        let lines = [settings, "log.dirs=data".to_owned()].into_iter().chain(workload.settings_of(system));
        fs::write(home.path().join("server.properties"), lines.collect::<Vec<_>>().join("\n"))?;
        let mut command = match system {
            System::Millrace => Command::new(std::path::absolute(rig.binaries.join("millrace"))?),
            System::Kafka => {
                let mut format = rig::kafka_script();
                format.args(["storage", "format", "--standalone", "--config", "server.properties"]);
                rig::output_of(format.args(["--cluster-id", KAFKA_CLUSTER_ID]).current_dir(&home))?;
                rig::kafka_script()
            }
        };
        let log = File::create(home.path().join("log"))?;
        command.args(["server", "server.properties"]).current_dir(&home);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        rig.write_back()?;

        let started = Instant::now();
        let child = rig::spawn_on(&rig.broker_cpus, &mut command)?;
        let mut broker = Self { system, address, time_to_first_produce: Duration::ZERO, child, home };
        let outcome = broker.wait_for_port(rig).and_then(|()| broker.produce_one());
        broker.time_to_first_produce = started.elapsed();
        outcome
            .with_context(|| format!("{} did not start. Its log ends:\n{}", system.name(), broker.log()))?;
        Ok(broker)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }

    fn wait_for_port(&mut self, rig: &Rig) -> anyhow::Result<()> {
        let started = Instant::now();
        while TcpStream::connect(&self.address).is_err() {
            if let Some(status) = self.child.try_wait()? {
                bail!("it ended with {status}");
            } else if started.elapsed() > START_TIMEOUT {
                bail!("it did not listen within {START_TIMEOUT:?}");
            }
            // Fine for a quick start, and no burden on a slow one.
            rig.pause(started.elapsed() / 100)?;
        }
        Ok(())
    }

    /// To a topic that the broker creates on demand.
    fn produce_one(&self) -> anyhow::Result<()> {
        let mut settings = Settings::new();
        settings.set("bootstrap.servers", &self.address);
        settings.set("retry.backoff.ms", "5");
        let mut producer = Producer::new(ProducerConfig::from_settings(settings)?.0)?;
        let topic = producer.topic("first")?;
        let value = Some(&b"first"[..]);
        producer.send(
            &Message { topic, partition: None, timestamp: now_ms(), key: None, value, headers: &[] },
            (),
        )?;
        producer.flush()?;
        let mut failure = None;
        producer.deliveries(|delivery| failure = delivery.outcome.err().cloned());
        Ok(failure.map_or(Ok(()), Err)?)
    }

    fn log(&self) -> String {
        let log = fs::read_to_string(self.home.path().join("log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Its data is about to be deleted, so a clean stop would gain nothing.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn free_addresses<const N: usize>() -> anyhow::Result<[String; N]> {
    let bound: Vec<_> = (0..N).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<_, _>>()?;
    let addresses: Vec<_> = bound.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index].to_string()))
}
