import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Apache Kafka's Java client behind the interface of ../README.md. */
public final class JavaClient {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final HexFormat HEX = HexFormat.of();
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    private static final Map<Object, Object> ASSIGNORS = Map.of(
            "range", RangeAssignor.class.getName(),
            "cooperative-sticky", CooperativeStickyAssignor.class.getName());

    private JavaClient() {}

    public static void main(String[] args) throws IOException, InterruptedException {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[1]));
        for (String setting : List.of(args).subList(3, args.length)) {
            String[] parts = setting.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        if (args[0].equals("produce")) {
            produce(args[2], settings);
        } else if (args[0].equals("transact")) {
            transact(args[2], settings);
        } else {
            consume(args[2], settings);
        }
    }

    private static void produce(String topic, Map<String, Object> settings) throws IOException {
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            int count = 0;
            for (String line; (line = INPUT.readLine()) != null; ) {
                JsonNode input = JSON.readTree(line);
                var record = new ProducerRecord<>(
                        topic, null, input.get("timestamp").asLong(), bytes(input.get("key")), bytes(input.get("value")));
                input.get("headers").forEach(header -> record.headers().add(header.get(0).asText(), bytes(header.get(1))));
                int index = count++;
                producer.send(record, (place, error) -> print(error == null
                        ? event("acked").put("index", index).put("partition", place.partition()).put("offset", place.offset())
                        : event("failed").put("index", index).put("error", error.toString())));
            }
        }
    }

    private static void transact(String topic, Map<String, Object> settings) throws IOException {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            for (String line; (line = INPUT.readLine()) != null; ) {
                List<String> words = List.of(line.split(" "));
                producer.beginTransaction();
                words.stream().skip(1).forEach(value -> producer.send(new ProducerRecord<>(topic, value, value)));
                producer.flush();
                if (words.get(0).equals("commit")) {
                    producer.commitTransaction();
                } else {
                    producer.abortTransaction();
                }
            }
        }
    }

    private static void consume(String topic, Map<String, Object> settings) throws InterruptedException {
        settings.putIfAbsent("auto.offset.reset", "earliest");
        settings.computeIfPresent("partition.assignment.strategy", (key, name) -> ASSIGNORS.get(name));
        BlockingQueue<String> commands = new LinkedBlockingQueue<>();
        Thread reader = new Thread(() -> {
            INPUT.lines().forEach(commands::add);
            commands.add("end");
        });
        reader.setDaemon(true);
        reader.start();

        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    // Once a test sees the event, the starting offsets are settled.
                    partitions.forEach(consumer::position);
                    printPartitions("assigned", partitions);
                }

                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    printPartitions("revoked", partitions);
                }
            });
            for (String command; !"end".equals(command = commands.poll()); ) {
                if ("stall".equals(command) && commands.take().equals("end")) {
                    break;
                }
                consumer.poll(Duration.ofMillis(100)).forEach(JavaClient::printRecord);
            }
        }
    }

    private static void printRecord(ConsumerRecord<byte[], byte[]> record) {
        ObjectNode event = event("record")
                .put("partition", record.partition())
                .put("offset", record.offset())
                .put("timestamp", record.timestamp())
                .put("key", hex(record.key()))
                .put("value", hex(record.value()));
        var headers = event.putArray("headers");
        record.headers().forEach(header -> headers.addArray().add(header.key()).add(hex(header.value())));
        print(event);
    }

    private static void printPartitions(String name, Collection<TopicPartition> partitions) {
        print(event(name).set("partitions", JSON.valueToTree(partitions.stream().map(TopicPartition::partition).toList())));
    }

    private static ObjectNode event(String name) {
        return JSON.createObjectNode().put("event", name);
    }

    private static void print(ObjectNode event) {
        System.out.writeBytes((event + "\n").getBytes(StandardCharsets.UTF_8));
    }

    private static byte[] bytes(JsonNode hex) {
        return hex.isNull() ? null : HEX.parseHex(hex.asText());
    }

    private static String hex(byte[] bytes) {
        return bytes == null ? null : HEX.formatHex(bytes);
    }
}
