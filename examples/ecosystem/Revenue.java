import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Joined;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;
import org.apache.kafka.streams.state.WindowStore;

/** A Kafka Streams application: the revenue of each region and minute. Argument: a properties file. */
public final class Revenue {
    private Revenue() {}

    /** An order is ID,CUSTOMER,STATUS,CENTS, and the customers' topic maps each to a region. */
    static Topology topology() {
        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> regions = builder.table("customers", Materialized.as("regions"));
        KStream<String, String> sales = builder.<String, String>stream("orders")
                .filter((key, order) -> field(order, 2).equals("paid"))
                .selectKey((key, order) -> field(order, 1))
                .join(regions, (order, region) -> order + "," + region, Joined.as("by-customer"));
        sales.to("sales");
        sales.groupBy((customer, sale) -> field(sale, 4))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofDays(1)))
                .aggregate(
                        () -> 0L,
                        (region, sale, cents) -> cents + Long.parseLong(field(sale, 3)),
                        Materialized.<String, Long, WindowStore<Bytes, byte[]>>as("totals")
                                .withValueSerde(Serdes.Long()))
                .toStream()
                .map((slot, cents) -> KeyValue.pair(slot.key() + "@" + slot.window().start(), cents.toString()))
                .to("revenue");
        return builder.build();
    }

    private static String field(String line, int index) {
        return line.split(",")[index];
    }

    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        try (Reader file = Files.newBufferedReader(Path.of(arguments[0]))) {
            settings.load(file);
        }
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);

        KafkaStreams streams = new KafkaStreams(topology(), settings);
        streams.setStateListener((state, before) -> {
            System.out.println("state " + state);
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.setGlobalStateRestoreListener(new RestorePrinter());
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static final class RestorePrinter implements StateRestoreListener {
        @Override
        public void onRestoreStart(TopicPartition changelog, String store, long from, long to) {}

        @Override
        public void onBatchRestored(TopicPartition changelog, String store, long to, long records) {}

        @Override
        public void onRestoreEnd(TopicPartition changelog, String store, long records) {
            System.out.println("restored " + records + " " + changelog);
        }
    }
}
