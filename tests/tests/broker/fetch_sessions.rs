//! Incremental fetch sessions: requests and responses carry only what changed.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use millrace_tests::records::{batch, decode, values};
use millrace_tests::{Broker, Client, ErrorCode, Topic, requests, topic_name};

use crate::fetch::{A_WHILE, long_poll};

struct Session {
    client: Client,
    topic: Topic,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    fn open(broker: &Broker, topic: &Topic, partitions: i32, version: i16) -> Self {
        let mut client = broker.client();
        let request = requests::fetch(topic, (0..partitions).map(|index| (index, 0))).with_session_epoch(0);
        let response = client.call(&request, version);
        assert_eq!(response.responses[0].partitions.len(), partitions as usize);
        assert_ne!(response.session_id, 0);
        Self { client, topic: topic.clone(), version, id: response.session_id, epoch: 0 }
    }

    fn next_request(&mut self, moved: &[(i32, i64)]) -> FetchRequest {
        self.epoch += 1;
        let mut request = requests::fetch(&self.topic, moved.iter().copied());
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request.with_session_id(self.id).with_session_epoch(self.epoch)
    }

    /// Each partition in the response as `index:values`.
    fn call(&mut self, request: &FetchRequest) -> Vec<String> {
        let response = self.client.call(request, self.version);
        assert_eq!((response.error_code, response.session_id), (0, self.id));
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        let mut found: Vec<_> = partitions
            .map(|p| format!("{}:{}", p.partition_index, values(&decode(&p.records)).concat()))
            .collect();
        found.sort();
        found
    }

    fn fetch(&mut self, moved: &[(i32, i64)]) -> Vec<String> {
        let request = self.next_request(moved);
        self.call(&request)
    }
}

#[test]
fn only_changed_partitions_are_returned() {
    let broker = Broker::start();
    let mut producer = broker.client();
    for version in [7, 12, 13, 18] {
        let topic = producer.create_topic(&format!("v{version}"), 6, &[]);
        let mut session = Session::open(&broker, &topic, 5, version);
        assert!(session.fetch(&[]).is_empty());
        for (partition, value) in [(1, "a"), (4, "b"), (5, "c")] {
            producer.append(&topic, partition, batch(&[value]));
        }
        assert_eq!(session.fetch(&[]), ["1:a", "4:b"]);
        assert_eq!(session.fetch(&[(1, 1)]), ["4:b"], "a partition that did not move is sent again");
        assert_eq!(session.fetch(&[(4, 1), (5, 0)]), ["5:c"], "a partition can join");

        producer.call(&requests::delete_records(&topic, 4, 1), 2);
        assert_eq!(session.fetch(&[(5, 1)]), ["4:"], "a new log start is news");

        producer.append(&topic, 1, batch(&["d"]));
        let forgotten = ForgottenTopic::default().with_topic(topic_name(&topic.name)).with_topic_id(topic.id);
        let request =
            session.next_request(&[]).with_forgotten_topics_data(vec![forgotten.with_partitions(vec![1])]);
        assert!(session.call(&request).is_empty());
    }
}

#[test]
fn a_long_poll_watches_partitions_that_it_does_not_name() {
    let broker = Broker::start();
    let topic = broker.client().create_topic("t", 4, &[]);
    let mut session = Session::open(&broker, &topic, 4, 12);
    let mut moved = Vec::new();
    for (partition, end) in [(2, 1), (3, 1), (2, 2)] {
        let request = long_poll(session.next_request(&moved), 1);
        let waiting = session.client.send(&request, 12);
        assert!(session.client.stays_silent(A_WHILE));
        broker.client().append(&topic, partition, batch(&["a"]));
        let found = session.client.receive(waiting).responses.remove(0).partitions;
        assert_eq!(
            found.iter().map(|p| (p.partition_index, p.high_watermark)).collect::<Vec<_>>(),
            [(partition, end)]
        );
        moved = vec![(partition, end)];
    }
}

#[test]
fn a_full_response_starves_no_partition() {
    let broker = Broker::start();
    let mut producer = broker.client();
    let topic = producer.create_topic("t", 4, &[]);
    let mut session = Session::open(&broker, &topic, 4, 12);
    (0..4).for_each(|partition| _ = producer.append(&topic, partition, batch(&["a"])));
    let mut served = Vec::new();
    for _ in 0..4 {
        let request = session.next_request(&[]).with_max_bytes(1);
        served.extend(session.call(&request).into_iter().filter(|found| found.ends_with('a')));
    }
    served.sort();
    assert_eq!(served, ["0:a", "1:a", "2:a", "3:a"]);
}

#[test]
fn a_wrong_epoch_and_an_unknown_or_closed_session_are_refused() {
    let broker = Broker::start();
    let topic = broker.client().create_topic("t", 1, &[]);
    let Session { mut client, id, .. } = Session::open(&broker, &topic, 1, 12);
    let steps = [
        (id, 2, Some(ErrorCode::InvalidFetchSessionEpoch), 0),
        (id ^ 1, 1, Some(ErrorCode::FetchSessionIdNotFound), 0),
        (id, 1, None, id),
        (id, -1, None, 0),
        (id, 2, Some(ErrorCode::FetchSessionIdNotFound), 0),
    ];
    for (id, epoch, error, answered_id) in steps {
        let response =
            client.call(&requests::fetch(&topic, [(0, 0)]).with_session_id(id).with_session_epoch(epoch), 12);
        assert_eq!(
            (ErrorCode::try_from_code(response.error_code), response.session_id),
            (error, answered_id)
        );
    }
}

#[test]
fn without_a_free_slot_a_fetch_works_without_a_session() {
    let broker = Broker::setup().set("max.incremental.fetch.session.cache.slots", 1).start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    client.append(&topic, 0, batch(&["a"]));
    let holder = Session::open(&broker, &topic, 1, 12);
    let request = requests::fetch(&topic, [(0, 0)]).with_session_epoch(0);
    let response = client.call(&request, 12);
    assert_eq!((response.error_code, response.session_id), (0, 0));
    assert_eq!(values(&decode(&response.responses[0].partitions[0].records)), ["a"]);
    drop(holder);
    millrace_tests::wait_until("the slot to be free", || client.call(&request, 12).session_id != 0);
}
