// KafkaJS behind the interface of ../README.md.
const { text } = require("node:stream/consumers");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const [mode, address, topic, ...pairs] = process.argv.slice(2);
const settings = Object.fromEntries(pairs.map((pair) => pair.split("=")));
const kafka = new Kafka({
  brokers: [address],
  connectionTimeout: 30000,
  logLevel: logLevel.WARN,
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

const emit = (event, fields) => console.log(JSON.stringify({ event, ...fields }));
const fromHex = (hex) => (hex === null ? null : Buffer.from(hex, "hex"));
const toHex = (bytes) => (bytes === null ? null : bytes.toString("hex"));

async function produce() {
  const producer = kafka.producer({
    createPartitioner: Partitioners.DefaultPartitioner,
    idempotent: settings["enable.idempotence"] === "true",
  });
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[
    settings["compression.type"] ?? "none"
  ];
  await producer.connect();
  const lines = (await text(process.stdin)).split("\n").filter(Boolean);
  // KafkaJS reports only each batch's first offset, so every record gets its own batch.
  for (const [index, line] of lines.entries()) {
    const { key, value, headers, timestamp } = JSON.parse(line);
    const message = { key: fromHex(key), value: fromHex(value), timestamp, headers: {} };
    for (const [name, hex] of headers) {
      (message.headers[name] ??= []).push(fromHex(hex));
    }
    const [place] = await producer.send({ topic, compression, messages: [message] });
    emit("acked", { index, partition: place.partition, offset: Number(place.baseOffset) });
  }
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({
    groupId: settings["group.id"],
    heartbeatInterval: Number(settings["heartbeat.interval.ms"] ?? 3000),
    maxWaitTimeInMs: 500,
  });
  let owned = [];
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    emit("revoked", { partitions: owned });
    owned = payload.memberAssignment[topic] ?? [];
    emit("assigned", { partitions: owned });
  });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      emit("record", {
        partition,
        offset: Number(message.offset),
        timestamp: Number(message.timestamp),
        key: toHex(message.key),
        value: toHex(message.value),
        headers: Object.entries(message.headers).flatMap(([name, values]) =>
          [values].flat().map((value) => [name, toHex(value)]),
        ),
      }),
  });
  await text(process.stdin);
  await consumer.disconnect();
}

async function transact() {
  const producer = kafka.producer({
    createPartitioner: Partitioners.DefaultPartitioner,
    transactionalId: settings["transactional.id"],
    idempotent: true,
    maxInFlightRequests: 1,
  });
  await producer.connect();
  for (const line of (await text(process.stdin)).split("\n").filter(Boolean)) {
    const [end, ...values] = line.split(" ");
    const transaction = await producer.transaction();
    await transaction.send({ topic, messages: values.map((value) => ({ key: value, value })) });
    await transaction[end]();
  }
  await producer.disconnect();
}

({ produce, consume, transact })[mode]();
