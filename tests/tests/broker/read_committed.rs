//! Transactions in a partition, with the test as their coordinator.

use std::fs;

use kafka_protocol::messages::FetchResponse;
use millrace_tests::configs::{ALL_BROKERS, SET};
use millrace_tests::markers::*;
use millrace_tests::records::{batch, batch_of, decode, keyed, offsets};
use millrace_tests::requests::{self, FETCH_VERSION, LATEST, LIST_OFFSETS_VERSION};
use millrace_tests::{Broker, ErrorCode, PATIENCE, Setup, wait_until};

use crate::fetch::A_WHILE;

const FIRST: (i64, i16) = (1, 0);
const SECOND: (i64, i16) = (2, 0);

fn setup() -> Setup {
    Broker::setup().set(VERIFICATION, false)
}

#[test]
fn readers_stop_at_the_first_open_transaction_also_after_a_crash() {
    let mut broker = setup().start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    // Too large to be copied, so it is sent from the file.
    let large = "l".repeat(100_000);
    client.append_transactional(&topic, FIRST, 0, &["aborted"]);
    client.append_transactional(&topic, SECOND, 0, &[&large]);
    client.mark(&topic, FIRST, ABORT);
    assert_eq!(client.last_stable_offset(&topic, 0), 1);
    client.mark(&topic, SECOND, COMMIT);
    client.append_transactional(&topic, FIRST, 1, &["open"]);
    client.append(&topic, 0, batch(&["plain"]));

    for end in [Broker::kill, Broker::stop, Broker::kill] {
        let fetched = client.fetch_committed(&topic, 0, 0);
        assert_eq!((fetched.last_stable_offset, fetched.high_watermark), (4, 6));
        assert_eq!((aborted(&fetched), committed_values(&fetched)), (vec![(1, 0)], vec![large.clone()]));
        assert_eq!(aborted(&client.fetch_committed(&topic, 0, 3)), []);
        assert_eq!(decode(&client.fetch_committed(&topic, 0, 5).records), []);
        let uncommitted = client.fetch(&topic, 0, 0);
        assert_eq!((uncommitted.last_stable_offset, decode(&uncommitted.records).len()), (4, 6));
        assert_eq!((client.last_stable_offset(&topic, 0), client.offset(&topic, 0, LATEST)), (4, 6));
        end(&mut broker);
        broker.restart();
        client = broker.client();
    }
    client.mark(&topic, FIRST, COMMIT);
    assert_eq!(committed_values(&client.fetch_committed(&topic, 0, 4)), ["open", "plain"]);
}

#[test]
fn a_search_by_time_finds_nothing_unstable() {
    let broker = setup().start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append_transactional(&topic, FIRST, 0, &["open"]);
    let mut find = |level| {
        let request = requests::list_offsets(&topic, 0, 1).with_isolation_level(level);
        client.call(&request, LIST_OFFSETS_VERSION).topics[0].partitions[0].offset
    };
    assert_eq!([find(0), find(1)], [0, -1]);
}

#[test]
fn a_marker_wakes_a_waiting_session_and_a_change_of_isolation_shows_what_was_held_back() {
    let broker = setup().start();
    let (mut writer, mut reader) = (broker.client(), broker.client());
    let topic = writer.create_topic("t", 1, &[]);
    writer.append_transactional(&topic, FIRST, 0, &["first"]);
    writer.append_transactional(&topic, SECOND, 0, &["second"]);
    let opening = requests::fetch(&topic, [(0, 0)]).with_isolation_level(1).with_session_epoch(0);
    let session_id = reader.call(&opening, FETCH_VERSION).session_id;
    let next = |epoch, positions: &[(i32, i64)]| {
        let request = requests::fetch(&topic, positions.iter().copied()).with_isolation_level(1);
        request.with_session_id(session_id).with_session_epoch(epoch)
    };
    let found = |response: FetchResponse| offsets(&decode(&response.responses[0].partitions[0].records));

    let waiting = next(1, &[]).with_min_bytes(1).with_max_wait_ms(2 * PATIENCE.as_millis() as i32);
    let sent = reader.send(&waiting, FETCH_VERSION);
    writer.append_transactional(&topic, FIRST, 1, &["more"]);
    assert!(reader.stays_silent(A_WHILE));
    writer.mark(&topic, FIRST, COMMIT);
    assert_eq!(found(reader.receive(sent)), [0]);
    assert_eq!(reader.call(&next(2, &[(0, 1)]), FETCH_VERSION).responses, []);
    assert_eq!(found(reader.call(&next(3, &[]).with_isolation_level(0), FETCH_VERSION)), [1, 2, 3]);
}

#[test]
fn deleting_an_open_transactions_first_records_leaves_it_open() {
    let broker = setup().start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append_transactional(&topic, FIRST, 0, &["gone"]);
    client.append_transactional(&topic, FIRST, 1, &["kept"]);
    client.call(&requests::delete_records(&topic, 0, 1), 2);
    assert_eq!(client.last_stable_offset(&topic, 0), 1);
    client.mark(&topic, FIRST, ABORT);
    let fetched = client.fetch_committed(&topic, 0, 1);
    assert_eq!((fetched.last_stable_offset, committed_values(&fetched)), (3, vec![]));
}

#[test]
fn a_lost_index_is_rebuilt() {
    let mut broker = setup().start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append_transactional(&topic, FIRST, 0, &["aborted"]);
    client.mark(&topic, FIRST, ABORT);
    broker.stop();
    let index = broker.segments("t", 0)[0].with_extension("txnindex");
    let whole = fs::read(&index).unwrap();
    fs::remove_file(&index).unwrap();
    broker.restart();
    assert_eq!(aborted(&broker.client().fetch_committed(&topic, 0, 0)), [(1, 0)]);
    broker.wait_for_log("is rebuilt");
    wait_until("the file", || fs::read(&index).is_ok_and(|rebuilt| rebuilt == whole));
}

#[test]
fn an_aborted_value_replaces_none_in_a_compacted_topic() {
    let broker = setup().set("log.cleaner.backoff.ms", 20).start();
    let mut client = broker.client();
    let eager = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1"), ("delete.retention.ms", "1")];
    let topic = client.create_topic("t", 1, &eager);
    for (epoch, value, outcome) in [(0, "a1", COMMIT), (1, "a2", ABORT), (2, "b1", COMMIT)] {
        client.append_transactional(&topic, (1, epoch), 0, &[value]);
        client.mark(&topic, (1, epoch), outcome);
    }
    client.append(&topic, 0, batch_of([keyed("c", "c1")]));
    wait_until("compaction", || offsets(&client.read_all(&topic, 0)) == [0, 1, 4, 5, 6]);
}

#[test]
fn verification_can_be_turned_on_at_run_time() {
    let broker = setup().start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append_transactional(&topic, FIRST, 0, &["unverified"]);
    client.edit_configs(ALL_BROKERS, &[(SET, VERIFICATION, "true")]);
    assert_ne!(client.try_append_transactional(&topic, transactional_batch(SECOND, 0, &["refused"])), 0);
    client.append_transactional(&topic, FIRST, 1, &["already open"]);
    assert_eq!(client.offset(&topic, 0, LATEST), 2);
}

#[test]
fn a_marker_or_a_transactional_batch_without_a_producer_is_refused() {
    let broker = setup().start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    let nobody = (-1, -1);
    assert_eq!(
        client.write_marker(marker(&topic, &[0], nobody, ABORT), None),
        [ErrorCode::InvalidRequest.code()]
    );
    let code = client.try_append_transactional(&topic, transactional_batch(nobody, 0, &["a"]));
    assert_eq!((code, client.offset(&topic, 0, LATEST)), (ErrorCode::InvalidRecord.code(), 0));
}
