//! Three brokers on loopback that share one topic's logs, and check sequences as Kafka does.

use std::collections::{BTreeMap, VecDeque};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, decode_request_header_from_buffer};
use millrace_client::{EARLIEST, Settings, text, topic_name};
use millrace_wire::batch::{self, BatchHeader, Records};
use millrace_wire::{ErrorCode, frame};
use uuid::Uuid;

pub const TOPIC: &str = "mock";
pub const BROKERS: i32 = 3;

/// What happens to one batch of a Produce request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Refuse(ErrorCode),
    AppendButAnswer(ErrorCode),
    AppendAndHangUp,
    HangUp,
    MoveLeader,
}

/// What a broker does with any request.
#[derive(Clone, Copy, Debug)]
pub enum Outage {
    HangsUp,
    Frozen,
}

#[derive(Default)]
pub struct Partition {
    pub leader: i32,
    pub batches: Vec<Bytes>,
    pub start_offset: i64,
    pub end_offset: i64,
    /// Producer id and first offset.
    pub aborted: Vec<(i64, i64)>,
    /// By producer id: the epoch, and the last five batches' headers.
    producers: BTreeMap<i64, (i16, VecDeque<BatchHeader>)>,
}

pub struct State {
    pub partitions: Vec<Partition>,
    pub next_fault: Box<dyn FnMut() -> Option<Fault> + Send>,
    pub max_batch_bytes: usize,
    /// Version 12 of Produce and Fetch names topics, and later ones use ids.
    pub max_version: i16,
    pub is_mute: bool,
    /// By broker.
    pub outages: BTreeMap<i32, Outage>,
    pub metadata_requests: usize,
    pub largest_request_bytes: usize,
    /// Of each Metadata, Produce and Fetch response.
    pub throttle_ms: i32,
    pub throttled_responses: usize,
    /// Those that came while their connection was told to wait.
    pub early_requests: usize,
    ports: Vec<u16>,
}

pub struct Mock(Arc<Mutex<State>>);

impl Mock {
    pub fn start(partitions: i32) -> Self {
        let listeners: Vec<_> = (0..BROKERS).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let state = Arc::new(Mutex::new(State {
            partitions: (0..partitions)
                .map(|index| Partition { leader: index % BROKERS, ..Default::default() })
                .collect(),
            next_fault: Box::new(|| None),
            max_batch_bytes: usize::MAX,
            max_version: 18,
            is_mute: false,
            outages: BTreeMap::new(),
            metadata_requests: 0,
            largest_request_bytes: 0,
            throttle_ms: 0,
            throttled_responses: 0,
            early_requests: 0,
            ports: listeners.iter().map(|listener| listener.local_addr().unwrap().port()).collect(),
        }));
        for (id, listener) in (0..).zip(listeners) {
            let state = state.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let state = state.clone();
                    thread::spawn(move || serve(stream, id, &state));
                }
            });
        }
        Self(state)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn settings(&self, pairs: &str) -> Settings {
        let mut settings = Settings::new();
        settings.set("bootstrap.servers", format!("127.0.0.1:{}", self.state().ports[0]));
        for pair in "retry.backoff.ms=1 reconnect.backoff.ms=1 reconnect.backoff.max.ms=5"
            .split(' ')
            .chain(pairs.split_whitespace())
        {
            settings.set_pair(pair).unwrap();
        }
        settings
    }

    /// These faults, one for each batch that arrives, and none after them.
    pub fn script(&self, faults: impl IntoIterator<Item = Option<Fault>>) {
        let mut faults: VecDeque<_> = faults.into_iter().collect();
        self.state().next_fault = Box::new(move || faults.pop_front().flatten());
    }
}

impl Partition {
    pub fn headers(&self) -> Vec<BatchHeader> {
        self.batches.iter().map(|batch| BatchHeader::parse(batch).unwrap()).collect()
    }

    pub fn values(&self) -> Vec<String> {
        let mut values = Vec::new();
        for batch in &self.batches {
            let mut records = Records::new(batch).unwrap();
            while let Some(record) = records.next_record().unwrap() {
                values.push(String::from_utf8(record.value.unwrap().to_vec()).unwrap());
            }
        }
        values
    }

    pub fn push(&mut self, mut batch: BytesMut) -> BatchHeader {
        batch::assign_offset(&mut batch, self.end_offset, 0);
        let header = BatchHeader::parse(&batch).unwrap();
        self.end_offset = header.next_offset();
        self.batches.push(batch.freeze());
        header
    }

    fn append(&mut self, batch: &[u8]) -> Result<i64, ErrorCode> {
        let header = BatchHeader::parse(batch).unwrap();
        if !batch::crc_matches(batch) {
            return Err(ErrorCode::InvalidRecord);
        }
        // A producer that is not known may start at any sequence.
        if let Some((epoch, recent)) =
            self.producers.get(&header.producer_id).filter(|_| header.producer_id >= 0)
        {
            let sequences =
                |header: &BatchHeader| (header.producer_epoch, header.base_sequence, header.record_count);
            if let Some(original) = recent.iter().find(|original| sequences(original) == sequences(&header)) {
                return Ok(original.base_offset);
            }
            let expected =
                if header.producer_epoch > *epoch { 0 } else { recent.back().unwrap().last_sequence() + 1 };
            if header.producer_epoch < *epoch {
                return Err(ErrorCode::InvalidProducerEpoch);
            } else if header.base_sequence != expected {
                return Err(ErrorCode::OutOfOrderSequenceNumber);
            }
        }
        let header = self.push(batch.into());
        let (epoch, recent) = self.producers.entry(header.producer_id).or_default();
        *epoch = header.producer_epoch;
        recent.push_back(header);
        recent.drain(..recent.len().saturating_sub(5));
        Ok(header.base_offset)
    }
}

/// Ends when either side hangs up.
fn serve(mut stream: TcpStream, id: i32, state: &Mutex<State>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut throttled_until = Instant::now();
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length).ok()?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut body).ok()?;
        let mut body = Bytes::from(body);
        let head = decode_request_header_from_buffer(&mut body).unwrap();
        let api = ApiKey::try_from(head.request_api_key).unwrap();
        if api == ApiKey::Fetch {
            // In place of a long poll.
            thread::sleep(Duration::from_millis(1));
        }
        let mut state = state.lock().unwrap();
        match state.outages.get(&id) {
            Some(Outage::HangsUp) => return None,
            Some(Outage::Frozen) => continue,
            None => state.metadata_requests += usize::from(api == ApiKey::Metadata),
        }
        state.largest_request_bytes = state.largest_request_bytes.max(body.len());
        state.early_requests += usize::from(Instant::now() < throttled_until);
        let throttle_ms = state.throttle_ms;
        if throttle_ms > 0 && matches!(api, ApiKey::Produce | ApiKey::Fetch | ApiKey::Metadata) {
            throttled_until = Instant::now() + Duration::from_millis(throttle_ms as u64);
            state.throttled_responses += 1;
        }
        let response = match api {
            ApiKey::ApiVersions => encode(&head, &state.versions()),
            ApiKey::Metadata => {
                encode(&head, &state.metadata(decode(&head, body)).with_throttle_time_ms(throttle_ms))
            }
            ApiKey::InitProducerId => {
                encode(&head, &InitProducerIdResponse::default().with_producer_id(7.into()))
            }
            ApiKey::Produce if state.is_mute => continue,
            ApiKey::Produce => {
                let request: ProduceRequest = decode(&head, body);
                let response = state.produce(id, &request)?;
                if request.acks == 0 {
                    continue;
                }
                encode(&head, &response.with_throttle_time_ms(throttle_ms))
            }
            ApiKey::ListOffsets => encode(&head, &state.list_offsets(id, decode(&head, body))),
            ApiKey::Fetch => {
                encode(&head, &state.fetch(id, decode(&head, body)).with_throttle_time_ms(throttle_ms))
            }
            other => panic!("{other:?} was not advertised"),
        };
        drop(state);
        stream.write_all(&response).ok()?;
    }
}

fn decode<M: Decodable>(head: &RequestHeader, mut body: Bytes) -> M {
    M::decode(&mut body, head.request_api_version).unwrap()
}

fn encode<M: Encodable + HeaderVersion>(head: &RequestHeader, response: &M) -> Bytes {
    frame::encode_response(head.correlation_id, head.request_api_version, response).unwrap()
}

impl State {
    fn versions(&self) -> ApiVersionsResponse {
        let apis = [
            (ApiKey::Produce, self.max_version.min(13)),
            (ApiKey::Fetch, self.max_version),
            (ApiKey::ListOffsets, 9),
            (ApiKey::Metadata, 12),
            (ApiKey::InitProducerId, 4),
        ];
        let api =
            |(key, max): (ApiKey, i16)| ApiVersion::default().with_api_key(key as i16).with_max_version(max);
        ApiVersionsResponse::default().with_api_keys(apis.map(api).into())
    }

    fn metadata(&self, request: MetadataRequest) -> MetadataResponse {
        let brokers = (0..).zip(&self.ports).map(|(id, &port)| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(id))
                .with_host(text("127.0.0.1"))
                .with_port(port.into())
        });
        let topics = request.topics.unwrap_or_default().into_iter().map(|asked| {
            let topic = MetadataResponseTopic::default().with_name(asked.name.clone());
            if asked.name != Some(topic_name(TOPIC)) {
                return topic.with_error_code(ErrorCode::UnknownTopicOrPartition.code());
            }
            let partitions = (0..).zip(&self.partitions).map(|(index, partition)| {
                MetadataResponsePartition::default()
                    .with_partition_index(index)
                    .with_leader_id(partition.leader.into())
            });
            topic.with_topic_id(Uuid::from_u128(9)).with_partitions(partitions.collect())
        });
        MetadataResponse::default().with_brokers(brokers.collect()).with_topics(topics.collect())
    }

    fn led(&mut self, broker: i32, index: i32) -> Result<&mut Partition, ErrorCode> {
        Some(&mut self.partitions[index as usize])
            .filter(|it| it.leader == broker)
            .ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// `None` hangs up.
    fn produce(&mut self, broker: i32, request: &ProduceRequest) -> Option<ProduceResponse> {
        let topic = &request.topic_data[0];
        let mut answers = Vec::new();
        for data in &topic.partition_data {
            let batch = data.records.as_ref().unwrap();
            let too_large =
                (batch.len() > self.max_batch_bytes).then_some(Fault::Refuse(ErrorCode::MessageTooLarge));
            let fault = too_large.or_else(&mut self.next_fault);
            let outcome = match (self.led(broker, data.index), fault) {
                (Err(code), _) | (_, Some(Fault::Refuse(code))) => Err(code),
                (Ok(partition), None) => partition.append(batch),
                (Ok(partition), Some(Fault::AppendButAnswer(code))) => partition.append(batch).and(Err(code)),
                (Ok(partition), Some(Fault::AppendAndHangUp)) => {
                    return partition.append(batch).ok().and(None);
                }
                (Ok(_), Some(Fault::HangUp)) => return None,
                (Ok(partition), Some(Fault::MoveLeader)) => {
                    partition.leader = (broker + 1) % BROKERS;
                    Err(ErrorCode::NotLeaderOrFollower)
                }
            };
            let answer = PartitionProduceResponse::default().with_index(data.index);
            answers.push(answer.with_base_offset(outcome.unwrap_or(-1)).with_error_code(code(&outcome)));
        }
        // Kafka answers in an order of its own.
        answers.reverse();
        let topic =
            TopicProduceResponse::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
        Some(ProduceResponse::default().with_responses(vec![topic.with_partition_responses(answers)]))
    }

    fn list_offsets(&mut self, broker: i32, request: ListOffsetsRequest) -> ListOffsetsResponse {
        let answers = request.topics[0].partitions.iter().map(|asked| {
            let partition = self.led(broker, asked.partition_index);
            let offset =
                partition.map(|it| if asked.timestamp == EARLIEST { it.start_offset } else { it.end_offset });
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            answer.with_offset(offset.unwrap_or(-1)).with_error_code(code(&offset))
        });
        let topic = ListOffsetsTopicResponse::default()
            .with_name(topic_name(TOPIC))
            .with_partitions(answers.collect());
        ListOffsetsResponse::default().with_topics(vec![topic])
    }

    /// Keeps no session. Past the first batch, it cuts at the byte limit, as Kafka does.
    fn fetch(&mut self, broker: i32, request: FetchRequest) -> FetchResponse {
        let topic = &request.topics[0];
        let answers = topic.partitions.iter().map(|asked| {
            let answer = PartitionData::default().with_partition_index(asked.partition);
            let partition = match self.led(broker, asked.partition) {
                Ok(it) if (it.start_offset..=it.end_offset).contains(&asked.fetch_offset) => it,
                Ok(_) => return answer.with_error_code(ErrorCode::OffsetOutOfRange.code()),
                Err(code) => return answer.with_error_code(code.code()),
            };
            let first =
                partition.headers().partition_point(|header| header.last_offset() < asked.fetch_offset);
            let mut records = partition.batches[first..].concat();
            records.truncate(
                partition.batches.get(first).map_or(0, Bytes::len).max(asked.partition_max_bytes as usize),
            );
            let aborted = partition.aborted.iter().map(|&(producer, first_offset)| {
                AbortedTransaction::default()
                    .with_producer_id(producer.into())
                    .with_first_offset(first_offset)
            });
            answer
                .with_high_watermark(partition.end_offset)
                .with_aborted_transactions((request.isolation_level == 1).then(|| aborted.collect()))
                .with_records(Some(records.into()))
        });
        let response =
            FetchableTopicResponse::default().with_topic(topic.topic.clone()).with_topic_id(topic.topic_id);
        FetchResponse::default().with_responses(vec![response.with_partitions(answers.collect())])
    }
}

fn code(outcome: &Result<i64, ErrorCode>) -> i16 {
    outcome.err().map_or(0, |code| code.code())
}
