import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Prints a topic's records as a member of a group, until Ctrl-C. Arguments: HOST:PORT TOPIC GROUP */
public final class Consume {
    private Consume() {}

    public static void main(String[] args) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", args[0], "group.id", args[2], "auto.offset.reset", "earliest");
        // Closing commits the offsets and leaves the group, so the others take over at once.
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            Thread main = Thread.currentThread();
            Runtime.getRuntime().addShutdownHook(new Thread(() -> {
                consumer.wakeup();
                try {
                    main.join();
                } catch (InterruptedException interrupted) {
                    Thread.currentThread().interrupt();
                }
            }));
            consumer.subscribe(List.of(args[1]));
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.printf("%d:%d %s %s%n", record.partition(), record.offset(), record.key(), record.value());
                }
            }
        } catch (WakeupException stopped) {
            System.err.println("Left the group.");
        }
    }
}
