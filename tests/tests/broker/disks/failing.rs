use std::fs;
use std::os::unix::fs::symlink;

use millrace_tests::records::{batch, values};
use millrace_tests::requests::{self, FETCH_VERSION};
use millrace_tests::volume::Volume;
use millrace_tests::{Topic, wait_until};
use rustix::fs::{Advice, fadvise, syncfs};

use super::*;

/// Partition 0 lies in the first folder, which has the metadata too, and partition 1 in the second.
fn with_two_folders(second: &str) -> (Broker, Topic) {
    let broker = Broker::setup().set("log.dirs", format!("first,{second}")).start();
    let topic = broker.client().create_topic("t", 2, &[("flush.messages", "1")]);
    (0..2).for_each(|partition| _ = broker.client().append(&topic, partition, batch(&["acknowledged"])));
    (broker, topic)
}

/// The second folder is offline, and the first one works.
#[track_caller]
fn await_half_offline(broker: &Broker, topic: &Topic) {
    let mut client = broker.client();
    wait_until("the partition to lose its leader", || client.partition(topic, 1).unwrap().leader_id.0 == -1);
    let offline = [0, 1].map(|partition| client.partition(topic, partition).unwrap().offline_replicas.len());
    assert_eq!(offline, [0, 1]);
    assert_eq!(Vec::from_iter(log_dirs(broker).iter().map(|it| it.error_code)), [0, STORAGE_ERROR.code()]);
    assert!(
        ErrorCode::try_from_code(client.produce(topic, 1, batch(&["no"])).error_code).unwrap().is_retriable()
    );
    client.append(topic, 0, batch(&["meanwhile"]));
    let new = client.create_topic("new", 3, &[]);
    (0..3).for_each(|partition| _ = client.append(&new, partition, batch(&["elsewhere"])));
    delete_topic(broker, "new");
}

#[track_caller]
fn assert_whole(broker: &Broker, topic: &Topic) {
    let mut client = broker.client();
    assert_eq!(values(&client.read_all(topic, 1)), ["acknowledged"]);
    assert!(client.partition(topic, 1).unwrap().offline_replicas.is_empty());
    assert_eq!(client.append(topic, 1, batch(&["again"])), 1);
}

#[test]
fn a_failed_sync_takes_its_folder_offline_with_the_partitions_beside_it() {
    let (mut broker, topic) = with_two_folders("second");
    let doomed = broker.client().create_topic("doomed", 2, &[("flush.messages", "1")]);
    // It takes any write, and refuses to sync.
    symlink("/dev/null", broker.home().join("second/doomed-1/00000000000000000000.log")).unwrap();
    assert_eq!(broker.client().produce(&doomed, 1, batch(&["lost"])).error_code, STORAGE_ERROR.code());
    await_half_offline(&broker, &topic);
    delete_topic(&broker, "doomed");
    broker.stop();
    assert!(!broker.home().join("first/millrace.clean").exists());
    broker.restart();
    assert_whole(&broker, &topic);
    assert!(!broker.home().join("second/doomed-1").exists());
}

#[test]
fn ext4_that_gives_up_keeps_what_was_acknowledged() {
    let Some(mut volume) = Volume::ext4(64) else { return };
    let (mut broker, topic) = with_two_folders(volume.data_dir().to_str().unwrap());
    volume.fail();
    assert_ne!(broker.client().produce(&topic, 1, batch(&["lost"])).error_code, 0);
    await_half_offline(&broker, &topic);
    broker.restart();
    await_half_offline(&broker, &topic);
    broker.stop();
    volume.repair();
    broker.restart();
    assert_whole(&broker, &topic);
}

#[test]
fn a_page_that_ext4_cannot_read_amid_a_sendfile_takes_its_folder_offline() {
    let Some(mut volume) = Volume::ext4(64) else { return };
    let (broker, topic) = with_two_folders(volume.data_dir().to_str().unwrap());
    let mut client = broker.client();
    (0..8).for_each(|_| _ = client.append(&topic, 1, batch(&[vec![7; 100_000]])));
    let path = volume.data_dir().join("t-1/00000000000000000000.log");
    let segment = fs::File::open(&path).unwrap();
    // Reading first leaves no access time to write later, which would meet the fault by another way.
    fs::read(&path).unwrap();
    syncfs(&segment).unwrap();
    fadvise(&segment, 250_000, 300_000.try_into().ok(), Advice::DontNeed).unwrap();
    volume.fail_reads();
    // The pages that this fails to load count as cached, so the broker leaves them to `sendfile`.
    fs::read(&path).unwrap_err();
    client.try_call(&requests::fetch(&topic, [(1, 0)]), FETCH_VERSION).unwrap_err();
    // Without a wait, in which a sync would meet the fault too.
    assert_eq!(log_dirs(&broker)[1].error_code, STORAGE_ERROR.code());
    await_half_offline(&broker, &topic);
}

#[test]
fn a_folder_that_goes_away_is_noticed_and_a_start_does_without_it() {
    let (mut broker, topic) = with_two_folders("second");
    let [second, away] = ["second", "away"].map(|name| broker.home().join(name));
    fs::rename(&second, &away).unwrap();
    await_half_offline(&broker, &topic);
    broker.kill();
    symlink("second", &second).unwrap();
    broker.restart();
    await_half_offline(&broker, &topic);
    assert!(!broker.home().join("first/t-1").exists());

    // The folder is still known, so an empty one does not pass for it.
    broker.kill();
    fs::remove_file(&second).unwrap();
    assert!(broker.refusal().log.contains("is gone or was emptied"));
    fs::remove_dir_all(&second).unwrap();
    fs::rename(&away, &second).unwrap();
    broker.restart();
    assert_whole(&broker, &topic);
}

#[test]
fn a_broker_stops_with_its_last_folder_and_does_not_start_without_its_metadata() {
    let (mut broker, _) = with_two_folders("second");
    let home = broker.home().to_owned();
    ["first", "second"]
        .iter()
        .for_each(|name| fs::rename(home.join(name), home.join(format!("{name}-away"))).unwrap());
    let exit = broker.await_exit();
    assert!(exit.status.code() == Some(1) && exit.log.contains("no log folder is left"), "{exit:?}");

    fs::rename(home.join("second-away"), home.join("second")).unwrap();
    symlink("first", home.join("first")).unwrap();
    assert!(broker.refusal().log.contains("first\" for data"));
}
