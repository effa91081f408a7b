import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicIntegerArray;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** One trial of parallel-consumer in key order. The arguments are the broker's address, the topic and its length. */
public class Trial {
  public record Order(int number, String customer, String item, int quantity, long cents, String note) {}

  static final ObjectMapper JSON = new ObjectMapper();
  static final ObjectReader ORDERS = JSON.readerFor(Order.class);
  static final int THREADS = Integer.getInteger("threads", 16);
  static final int BATCH = Integer.getInteger("batch", 100);
  static final int BUFFER = Integer.getInteger("buffer", 20_000);
  static final int GIVE_UP_SECONDS = 300;

  public static void main(String[] arguments) throws Exception {
    int messages = Integer.parseInt(arguments[2]);
    // The first pass lets the JVM compile the hot code.
    consume(arguments[0], arguments[1], messages);
    System.out.println(JSON.writeValueAsString(consume(arguments[0], arguments[1], messages)));
    System.exit(0);
  }

  static Map<String, Double> consume(String address, String topic, int messages) throws Exception {
    String group = UUID.randomUUID().toString();
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", address,
        "group.id", group,
        "enable.auto.commit", false,
        "auto.offset.reset", "earliest",
        "max.poll.records", 5000);
    var handled = new AtomicIntegerArray(messages);
    var left = new CountDownLatch(messages);
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", address))) {
      long began = System.nanoTime();
      long cpuBefore = cpuNanos();
      var options = ParallelConsumerOptions.<String, byte[]>builder()
          .consumer(new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer()))
          .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
          .maxConcurrency(THREADS)
          .batchSize(BATCH)
          .messageBufferSize(BUFFER)
          .commitInterval(Duration.ofMillis(250))
          .build();
      var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
      processor.subscribe(List.of(topic));
      processor.poll(batch -> batch.forEach(record -> {
        handled.incrementAndGet(decode(record.value()).number());
        left.countDown();
      }));
      check(left.await(GIVE_UP_SECONDS, TimeUnit.SECONDS), "it stalled");
      while (committed(admin, group) < messages) {
        check(System.nanoTime() - began < TimeUnit.SECONDS.toNanos(GIVE_UP_SECONDS), "its last commit never came");
        Thread.sleep(5);
      }
      var sample = Map.of(
          "messages_per_second", messages * 1e9 / (System.nanoTime() - began),
          "cpu_micros_per_message", (cpuNanos() - cpuBefore) / 1e3 / messages,
          "peak_mb", peakMegabytes());
      processor.close();
      for (int number = 0; number < messages; number++) {
        check(handled.get(number) == 1, "a message was not handled exactly once");
      }
      return sample;
    }
  }

  static Order decode(byte[] body) {
    try {
      return ORDERS.readValue(body);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  static long committed(Admin admin, String group) throws Exception {
    var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
    return offsets.values().stream().mapToLong(commit -> commit.offset()).sum();
  }

  static long cpuNanos() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }

  static double peakMegabytes() throws IOException {
    var line = Files.readAllLines(Path.of("/proc/self/status")).stream().filter(it -> it.startsWith("VmHWM:")).findFirst();
    return Long.parseLong(line.orElseThrow().replaceAll("\\D", "")) * 1024 / 1e6;
  }

  static void check(boolean holds, String otherwise) {
    if (!holds) {
      System.err.println(otherwise);
      System.exit(1);
    }
  }
}
