import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends ten keyed records. Arguments: HOST:PORT TOPIC */
public final class Produce {
    private Produce() {}

    public static void main(String[] args) throws ExecutionException, InterruptedException {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int number = 0; number < 10; number++) {
                var record = new ProducerRecord<>(args[1], "key-" + number % 3, "value-" + number);
                // Waiting for each record is simple and slow. For throughput, pass a callback.
                var place = producer.send(record).get();
                System.out.printf("%s is at %d:%d%n", record.value(), place.partition(), place.offset());
            }
        }
    }
}
