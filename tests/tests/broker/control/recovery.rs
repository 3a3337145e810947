//! What survives a restart, and when a start is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, thread};

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, DescribeClusterRequest, InitProducerIdRequest};
use millrace_tests::records::batch;
use millrace_tests::requests::{LATEST, create_topic};
use millrace_tests::{Broker, Client, Exit, seeded_rng, topic_name, wait_until};

use super::{all_topics, deletion_of, name_of};

#[track_caller]
fn assert_says(exit: Exit, phrases: &[&str]) {
    let line = exit.log.lines().find(|line| phrases.iter().all(|phrase| line.contains(phrase)));
    assert!(line.is_some(), "no line has {phrases:?} in:\n{}", exit.log);
}

#[test]
fn a_restart_keeps_the_ids_and_raises_the_leader_epoch() {
    let mut broker = Broker::start();
    let id = broker.client().create_topic("cities", 1, &[]).id;
    let cluster_id = |broker: &Broker| broker.client().call(&DescribeClusterRequest::default(), 0).cluster_id;
    let first_cluster_id = cluster_id(&broker);
    for (epoch, end) in [(2, Broker::stop as fn(&mut Broker)), (4, Broker::kill)] {
        end(&mut broker);
        broker.restart();
        let topic = all_topics(&mut broker.client()).remove(0);
        assert_eq!((topic.topic_id, topic.partitions[0].leader_epoch), (id, epoch));
        assert_eq!(cluster_id(&broker), first_cluster_id);
    }
}

/// One client's topics. A change that was sent and not answered may or may not have happened.
#[derive(Default)]
struct Churn {
    partitions: BTreeMap<String, usize>,
    unanswered: Option<(String, usize)>,
    producer_ids: Vec<i64>,
}

impl Churn {
    fn step(&mut self, client: &mut Client, prefix: usize, random: &mut fastrand::Rng) -> io::Result<()> {
        let name = format!("t{prefix}.{}", random.u8(..4));
        let before = self.partitions.get(&name).copied().unwrap_or(0);
        let after = if before > 0 && random.bool() { 0 } else { before + random.usize(1..3) };
        self.unanswered = Some((name.clone(), after));
        let code = if before == 0 {
            client.try_call(&create_topic(&name, after as i32, &[]), 7)?.topics[0].error_code
        } else if after == 0 {
            client.try_call(&deletion_of(&[&name]), 5)?.responses[0].error_code
        } else {
            let growth = CreatePartitionsTopic::default().with_name(topic_name(&name)).with_assignments(None);
            let request =
                CreatePartitionsRequest::default().with_topics(vec![growth.with_count(after as i32)]);
            client.try_call(&request.with_timeout_ms(120_000), 3)?.results[0].error_code
        };
        assert_eq!(code, 0, "{name} from {before} to {after} partitions");
        self.partitions.insert(name, after);
        self.unanswered = None;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.producer_ids.push(client.try_call(&request, 4)?.producer_id.0);
        Ok(())
    }
}

#[test]
fn kill_9_during_topic_churn_loses_no_answered_change() {
    let mut random = seeded_rng();
    let mut broker = Broker::start();
    let mut churns: [Churn; 3] = Default::default();
    for _ in 0..8 {
        let (steps, wanted) = (&AtomicUsize::new(0), random.usize(1..40));
        thread::scope(|scope| {
            for (prefix, churn) in churns.iter_mut().enumerate() {
                let (mut client, mut random) = (broker.client(), random.fork());
                scope.spawn(move || {
                    while churn.step(&mut client, prefix, &mut random).is_ok() {
                        steps.fetch_add(1, Ordering::Relaxed);
                    }
                });
            }
            wait_until("some changes", || steps.load(Ordering::Relaxed) >= wanted);
            broker.kill();
        });
        broker.restart();

        let found: BTreeMap<_, _> = all_topics(&mut broker.client())
            .iter()
            .map(|topic| (name_of(topic), topic.partitions.len()))
            .collect();
        for churn in &mut churns {
            let happened = |(name, count): &(String, usize)| found.get(name).unwrap_or(&0) == count;
            churn.partitions.extend(churn.unanswered.take().filter(happened));
        }
        let expected = churns.iter().flat_map(|churn| churn.partitions.clone());
        assert_eq!(found, expected.filter(|(_, count)| *count > 0).collect());

        let wanted =
            found.iter().flat_map(|(name, count)| (0..*count).map(move |index| format!("{name}-{index}")));
        let names =
            fs::read_dir(broker.data_dir()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        let folders =
            names.filter(|name| !["millrace-metadata", "millrace.id", ".lock"].contains(&name.as_str()));
        assert_eq!(folders.collect::<BTreeSet<_>>(), wanted.collect());
    }
    let ids: Vec<_> = churns.iter().flat_map(|churn| &churn.producer_ids).collect();
    assert_eq!(ids.iter().collect::<BTreeSet<_>>().len(), ids.len(), "a producer id was given out twice");
}

#[test]
fn a_locked_or_foreign_folder_is_refused_with_a_cure() {
    let mut running = Broker::start();
    let second = || Broker::setup().set("log.dirs", running.data_dir().display());
    assert_says(second().refusal(), &["locked by another running broker", "Stop that broker"]);
    running.client().ping();
    running.set("node.id", 2);
    assert_says(running.refusal(), &["belongs to node 1", "Set node.id=1"]);

    for (file, phrase) in [("meta.properties", "Apache Kafka data folder"), ("thesis.tex", "thesis.tex")] {
        let setup = Broker::setup();
        fs::create_dir(setup.home().join("data")).unwrap();
        fs::write(setup.home().join("data").join(file), "").unwrap();
        assert_says(setup.refusal(), &[phrase, "Set log.dirs"]);
    }
}

#[test]
fn a_folder_that_is_not_writable_is_refused() {
    use std::os::unix::fs::PermissionsExt;
    let mut setup = Broker::setup();
    // Root may write anywhere.
    if rustix::process::geteuid().is_root() {
        setup = setup.user(65_534);
    }
    fs::create_dir(setup.home().join("data")).unwrap();
    fs::set_permissions(setup.home().join("data"), fs::Permissions::from_mode(0o555)).unwrap();
    assert_says(setup.refusal(), &["Permission denied", "Make it writable"]);
}

#[test]
fn partitions_are_never_served_empty_for_want_of_a_folder() {
    let setup = Broker::setup();
    let [first, second, unmounted] = ["data", "second", "unmounted"].map(|name| setup.home().join(name));
    let mut broker = setup.set("log.dirs", format!("{},{}", first.display(), second.display())).start();
    let topic = broker.client().create_topic("cities", 2, &[]);
    for partition in 0..2 {
        broker.client().append(&topic, partition, batch(&["Oslo"]));
    }
    broker.stop();

    for (folder, phrase) in
        [(&second, "is gone or was emptied"), (&first.join("millrace-metadata"), "is missing")]
    {
        fs::rename(folder, &unmounted).unwrap();
        assert_says(broker.refusal(), &[phrase, "cities-"]);
        if folder.exists() {
            fs::remove_dir_all(folder).unwrap();
        }
        fs::rename(&unmounted, folder).unwrap();
    }
    broker.restart();
    assert_eq!([0, 1].map(|partition| broker.client().offset(&topic, partition, LATEST)), [1, 1]);
}
