import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.stream.Consumer;
import org.springframework.data.redis.connection.stream.MapRecord;
import org.springframework.data.redis.connection.stream.ReadOffset;
import org.springframework.data.redis.connection.stream.RecordId;
import org.springframework.data.redis.connection.stream.StreamOffset;
import org.springframework.data.redis.core.ReactiveStringRedisTemplate;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.stream.StreamListener;
import org.springframework.data.redis.stream.StreamMessageListenerContainer;
import org.springframework.data.redis.stream.StreamMessageListenerContainer.StreamMessageListenerContainerOptions;

/** One trial of StreamMessageListenerContainer. The arguments are Redis's port, the stream's length, and how to acknowledge. */
public final class OnRedis {
  private static final String STREAM = "orders";
  private static final int BATCH = 2000;
  private static final int FLUSH_MILLIS = 5;

  private OnRedis() {}

  public static void main(String[] arguments) throws Exception {
    var factory = new LettuceConnectionFactory("127.0.0.1", Integer.parseInt(arguments[0]));
    factory.start();
    int messages = Integer.parseInt(arguments[1]);
    // A first pass, as another group, lets the JVM compile the hot code.
    new StringRedisTemplate(factory).opsForStream().createGroup(STREAM, ReadOffset.from("0"), "warm-up");
    consume(factory, "warm-up", messages, arguments[2]);
    System.out.println(consume(factory, "brimful", messages, arguments[2]));
    System.exit(0);
  }

  private static String consume(LettuceConnectionFactory factory, String group, int messages, String how) throws Exception {
    boolean batchesAcks = how.equals("batched");
    var reactive = new ReactiveStringRedisTemplate(factory).opsForStream();
    var options = StreamMessageListenerContainerOptions.builder()
        .batchSize(batchesAcks ? BATCH : BATCH / 4)
        .pollTimeout(Duration.ofSeconds(1));
    var container = StreamMessageListenerContainer.create(factory, options.build());
    var trial = new Trial(messages);
    var batched = new BatchedAcknowledgements(ids -> reactive.acknowledge(STREAM, group, ids).subscribe(trial::acknowledged));
    StreamListener<String, MapRecord<String, String, String>> listener = record -> {
      trial.handle(record.getValue().get("body"));
      if (batchesAcks) {
        batched.add(record.getId());
      } else {
        // The blocking template would wait for each reply.
        reactive.acknowledge(STREAM, group, record.getId()).subscribe(trial::acknowledged);
      }
    };
    // Each subscription is one thread, which runs its messages in turn.
    for (int index = 0; index < (batchesAcks ? 2 : 1); index++) {
      container.receive(Consumer.from(group, "spring-" + index), StreamOffset.create(STREAM, ReadOffset.lastConsumed()), listener);
    }
    container.start();
    String sample = trial.finish();
    container.stop();
    return sample;
  }

  /** Spring has no such thing, so a user would have to write it. */
  private static final class BatchedAcknowledgements {
    private final List<RecordId> ids = new ArrayList<>();
    private final java.util.function.Consumer<RecordId[]> send;

    BatchedAcknowledgements(java.util.function.Consumer<RecordId[]> send) {
      this.send = send;
      Executors.newSingleThreadScheduledExecutor()
          .scheduleWithFixedDelay(this::flush, FLUSH_MILLIS, FLUSH_MILLIS, TimeUnit.MILLISECONDS);
    }

    synchronized void add(RecordId id) {
      ids.add(id);
      if (ids.size() == BATCH) {
        flush();
      }
    }

    private synchronized void flush() {
      if (!ids.isEmpty()) {
        send.accept(ids.toArray(RecordId[]::new));
        ids.clear();
      }
    }
  }
}
