import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.ApiMessageType;
import org.apache.kafka.common.message.RequestHeaderData;
import org.apache.kafka.common.message.ResponseHeaderData;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.Message;
import org.apache.kafka.common.protocol.types.Schema;
import org.apache.kafka.common.record.internal.BaseRecords;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.utils.Utils;

/**
 * Turns JSON into requests and responses into JSON with Kafka's generated message classes, one line
 * for one line. Field names are snake_case, and bytes are {"$hex": "..."}. A field that the JSON
 * omits keeps Kafka's default, and one that the version lacks is dropped.
 */
public final class Codec {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final HexFormat HEX = HexFormat.of();

    private Codec() {}

    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            Map<String, Object> answer;
            try {
                answer = Map.of("result", run(JSON.readTree(line)));
            } catch (ReflectiveOperationException | RuntimeException error) {
                answer = Map.of("error", error.toString());
            }
            System.out.writeBytes(JSON.writeValueAsBytes(answer));
            System.out.println();
        }
    }

    private static Object run(JsonNode job) throws ReflectiveOperationException {
        Map<String, Short> keys = new LinkedHashMap<>();
        for (ApiMessageType type : ApiMessageType.values()) {
            keys.put(type.name, type.apiKey());
        }
        if (!job.has("api")) {
            return keys;
        }
        ApiMessageType api = ApiMessageType.fromApiKey(keys.get(job.get("api").asText()));
        short version = job.get("version").shortValue();
        if (job.has("request")) {
            var header = new RequestHeaderData()
                    .setRequestApiKey(api.apiKey())
                    .setRequestApiVersion(version)
                    .setCorrelationId(job.get("correlation_id").intValue())
                    .setClientId("interop");
            var body = (ApiMessage) fromJson(job.get("request"), api.newRequest().getClass(), version);
            return toJson(RequestUtils.serialize(header, api.requestHeaderVersion(version), body, version));
        }
        var frame = new ByteBufferAccessor(ByteBuffer.wrap(bytes(job.get("response"))));
        var header = new ResponseHeaderData(frame, api.responseHeaderVersion(version));
        ApiMessage body = api.newResponse();
        body.read(frame, version);
        if (frame.remaining() > 0) {
            throw new IllegalStateException(frame.remaining() + " bytes follow the response");
        }
        return Map.of("correlation_id", header.correlationId(), "body", toJson(body));
    }

    private static byte[] bytes(JsonNode node) {
        return HEX.parseHex(node.get("$hex").asText());
    }

    private static Map<String, Field> fields(Class<?> message) {
        Map<String, Field> fields = new LinkedHashMap<>();
        for (Field field : message.getDeclaredFields()) {
            // The private ones are list links and unknown tags.
            if ((field.getModifiers() & (Modifier.STATIC | Modifier.PRIVATE)) == 0) {
                field.setAccessible(true);
                fields.put(field.getName().replaceAll("([A-Z]+)", "_$1").toLowerCase(Locale.ROOT), field);
            }
        }
        return fields;
    }

    private static Object fromJson(JsonNode node, Type type, short version) throws ReflectiveOperationException {
        if (node.isNull()) {
            return null;
        }
        if (type instanceof ParameterizedType list) {
            return fill(new ArrayList<>(), node, list, version);
        }
        Class<?> target = (Class<?>) type;
        if (Collection.class.isAssignableFrom(target)) {
            @SuppressWarnings("unchecked")
            var items = (Collection<Object>) target.getConstructor().newInstance();
            return fill(items, node, (ParameterizedType) target.getGenericSuperclass(), version);
        }
        if (Message.class.isAssignableFrom(target)) {
            return message(node, target, version);
        }
        if (target == Uuid.class) {
            return Uuid.fromString(node.asText());
        }
        if (target == byte[].class) {
            return bytes(node);
        }
        if (target == BaseRecords.class) {
            return MemoryRecords.readableRecords(ByteBuffer.wrap(bytes(node)));
        }
        return JSON.convertValue(node, target);
    }

    private static Object fill(Collection<Object> items, JsonNode array, ParameterizedType type, short version)
            throws ReflectiveOperationException {
        for (JsonNode item : array) {
            items.add(fromJson(item, type.getActualTypeArguments()[0], version));
        }
        return items;
    }

    private static Object message(JsonNode node, Class<?> type, short version) throws ReflectiveOperationException {
        Object message = type.getConstructor().newInstance();
        Schema schema = ((Schema[]) type.getField("SCHEMAS").get(null))[version];
        Map<String, Field> fields = fields(type);
        for (Map.Entry<String, JsonNode> entry : node.properties()) {
            Field field = fields.get(entry.getKey());
            if (field == null) {
                throw new NoSuchFieldException(entry.getKey() + " is not one of " + fields.keySet());
            }
            if (schema != null && schema.get(entry.getKey()) != null) {
                field.set(message, fromJson(entry.getValue(), field.getGenericType(), version));
            }
        }
        return message;
    }

    private static Object toJson(Object value) throws IllegalAccessException {
        if (value instanceof Message) {
            Map<String, Object> object = new LinkedHashMap<>();
            for (Map.Entry<String, Field> field : fields(value.getClass()).entrySet()) {
                object.put(field.getKey(), toJson(field.getValue().get(value)));
            }
            return object;
        }
        if (value instanceof Collection<?> items) {
            List<Object> array = new ArrayList<>();
            for (Object item : items) {
                array.add(toJson(item));
            }
            return array;
        }
        if (value instanceof MemoryRecords records) {
            return toJson(records.buffer());
        }
        if (value instanceof ByteBuffer buffer) {
            return toJson(Utils.toArray(buffer));
        }
        if (value instanceof byte[] bytes) {
            return Map.of("$hex", HEX.formatHex(bytes));
        }
        return value instanceof Uuid ? value.toString() : value;
    }
}
