import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.support.serializer.JsonSerializer;

/** What the tests need Java's own clients for. The arguments are the broker's address, a command and a topic. */
public class Clients {
  public record OrderPlaced(int number) {}

  /** Its field `type` has nothing to do with routing. */
  public record OrderPaid(int number, String type) {}

  public static void main(String[] arguments) throws Exception {
    Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0]);
    switch (arguments[1]) {
      case "spring" -> publishWithSpring(settings, arguments[2]);
      case "let-read" -> letRead(settings, arguments[2]);
      default -> throw new IllegalArgumentException("no such command: " + arguments[1]);
    }
  }

  /** Publishes orders with each compression, and prints each one's number and partition. */
  @SuppressWarnings("removal")
  static void publishWithSpring(Map<String, Object> common, String topic) throws Exception {
    int number = 0;
    for (String compression : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
      var settings = new HashMap<>(common);
      settings.put("compression.type", compression);
      var factory = new DefaultKafkaProducerFactory<String, Object>(settings, new StringSerializer(), new JsonSerializer<>());
      var template = new KafkaTemplate<>(factory);
      for (int end = number + 4; number < end; number++) {
        String key = "\uace0\uac1d-" + number;
        Object order = number % 2 == 0 ? new OrderPlaced(number) : new OrderPaid(number, "card");
        System.out.println(number + " " + template.send(topic, key, order).get().getRecordMetadata().partition());
      }
      factory.destroy();
    }
  }

  /** Grants Read on the topic, and on the group of the same name. `bob` may also describe the cluster, and so list all groups. */
  static void letRead(Map<String, Object> settings, String name) throws Exception {
    var grants = new ArrayList<>(List.of(grant("bob", AclOperation.DESCRIBE, ResourceType.CLUSTER, "kafka-cluster")));
    for (String user : List.of("ann", "bob")) {
      grants.add(grant(user, AclOperation.READ, ResourceType.TOPIC, name));
      grants.add(grant(user, AclOperation.READ, ResourceType.GROUP, name));
    }
    try (Admin admin = Admin.create(settings)) {
      admin.createAcls(grants).all().get();
    }
  }

  static AclBinding grant(String user, AclOperation operation, ResourceType type, String name) {
    var entry = new AccessControlEntry("User:" + user, "*", operation, AclPermissionType.ALLOW);
    return new AclBinding(new ResourcePattern(type, name, PatternType.LITERAL), entry);
  }
}
