import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DescribeClusterOptions;
import org.apache.kafka.clients.admin.DescribeClusterResult;
import org.apache.kafka.clients.admin.DescribeTopicsOptions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The calls that ksqlDB makes of a broker, beyond those of Kafka Streams. Argument: HOST:PORT,... */
public final class KsqlCalls {
    private static final TopicPartition COMMANDS = new TopicPartition("_ksql_command_topic", 0);

    private KsqlCalls() {}

    public static void main(String[] arguments) throws Exception {
        String brokers = arguments[0];
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", brokers))) {
            describeCluster(admin);
            createCommandTopic(admin);
        }
        writeCommands(brokers);
    }

    private static void describeCluster(Admin admin) throws Exception {
        DescribeClusterResult cluster =
                admin.describeCluster(new DescribeClusterOptions().includeAuthorizedOperations(true));
        check("that the cluster has an id", !cluster.clusterId().get().isEmpty(), true);
        check("the number of brokers", cluster.nodes().get().size(), 3);
        Set<AclOperation> needed = Set.of(AclOperation.CREATE, AclOperation.DESCRIBE_CONFIGS);
        check("the cluster's authorized operations", cluster.authorizedOperations().get().containsAll(needed), true);

        for (Node node : cluster.nodes().get()) {
            ConfigResource broker = new ConfigResource(ConfigResource.Type.BROKER, node.idString());
            Config config = admin.describeConfigs(Set.of(broker)).all().get().get(broker);
            ConfigEntry authorizer = config.get("authorizer.class.name");
            List<String> found = List.of(
                    authorizer == null ? "" : Objects.toString(authorizer.value(), ""),
                    config.get("default.replication.factor").value(),
                    config.get("delete.topic.enable").value());
            check("the settings of broker " + node.id(), found, List.of("", "1", "true"));
        }
    }

    private static void createCommandTopic(Admin admin) throws Exception {
        Map<String, String> configs = Map.of(
                "retention.ms", "-1",
                "cleanup.policy", "delete",
                "min.insync.replicas", "2",
                "unclean.leader.election.enable", "false");
        admin.createTopics(Set.of(new NewTopic(COMMANDS.topic(), 1, (short) 3).configs(configs))).all().get();
        Set<AclOperation> needed = Set.of(AclOperation.READ, AclOperation.WRITE);
        Set<AclOperation> allowed = describeCommands(admin).authorizedOperations();
        check("a topic's authorized operations", allowed.containsAll(needed), true);
    }

    /** A broker may hear of a new topic a moment after its creator. */
    private static TopicDescription describeCommands(Admin admin) throws Exception {
        DescribeTopicsOptions options = new DescribeTopicsOptions().includeAuthorizedOperations(true);
        while (true) {
            try {
                return admin.describeTopics(Set.of(COMMANDS.topic()), options)
                        .topicNameValues().get(COMMANDS.topic()).get();
            } catch (ExecutionException error) {
                if (!(error.getCause() instanceof UnknownTopicOrPartitionException)) {
                    throw error;
                }
                Thread.sleep(100);
            }
        }
    }

    /** ksqlDB's servers share one transactional id, so that only one at a time writes a statement. */
    private static void writeCommands(String brokers) throws Exception {
        try (KafkaProducer<String, String> first = begin(brokers, "CREATE STREAM overtaken");
                KafkaProducer<String, String> second = begin(brokers, "CREATE STREAM kept")) {
            second.commitTransaction();
            boolean isFenced = false;
            try {
                first.commitTransaction();
            } catch (ProducerFencedException | InvalidProducerEpochException expected) {
                isFenced = true;
            }
            check("that the second server fenced the first", isFenced, true);
        }
        try (KafkaProducer<String, String> third = begin(brokers, "CREATE STREAM withdrawn")) {
            third.abortTransaction();
        }
        check("the committed statements", readCommands(brokers), List.of("CREATE STREAM kept"));
    }

    private static KafkaProducer<String, String> begin(String brokers, String statement) throws Exception {
        KafkaProducer<String, String> producer = new KafkaProducer<>(
                Map.of("bootstrap.servers", brokers, "transactional.id", "default_"),
                new StringSerializer(),
                new StringSerializer());
        producer.initTransactions();
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(COMMANDS.topic(), COMMANDS.partition(), "stream", statement)).get();
        return producer;
    }

    private static List<String> readCommands(String brokers) {
        // Three statements, and a marker after each.
        long end = 6;
        Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "isolation.level", "read_committed");
        try (KafkaConsumer<String, String> consumer =
                new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(Set.of(COMMANDS));
            consumer.seekToBeginning(Set.of(COMMANDS));
            List<String> statements = new ArrayList<>();
            while (consumer.position(COMMANDS) < end) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> statements.add(record.value()));
            }
            check("the last stable offset", consumer.endOffsets(Set.of(COMMANDS)).get(COMMANDS), end);
            return statements;
        }
    }

    private static void check(String what, Object found, Object expected) {
        if (!expected.equals(found)) {
            throw new IllegalStateException("Checking " + what + ": expected " + expected + ", found " + found);
        }
        System.out.println("Checked " + what + ".");
    }
}
