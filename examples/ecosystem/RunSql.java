import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs Flink SQL on a Flink cluster inside this JVM. Arguments: a properties file, and an SQL file. */
public final class RunSql {
    private RunSql() {}

    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        try (Reader file = Files.newBufferedReader(Path.of(arguments[0]))) {
            settings.load(file);
        }
        Configuration configuration = new Configuration();
        settings.forEach((key, value) -> configuration.setString(key.toString(), value.toString()));

        TableEnvironment tables = TableEnvironment.create(configuration);
        for (String statement : Files.readString(Path.of(arguments[1])).strip().split("(?m);$")) {
            tables.executeSql(statement).await();
        }
    }
}
