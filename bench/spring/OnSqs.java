import io.awspring.cloud.sqs.listener.BackPressureMode;
import io.awspring.cloud.sqs.listener.SqsMessageListenerContainer;
import io.awspring.cloud.sqs.listener.acknowledgement.AcknowledgementResultCallback;
import java.net.URI;
import java.time.Duration;
import java.util.Collection;
import org.springframework.messaging.Message;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.sqs.SqsAsyncClient;

/**
 * One trial of the container that {@code @SqsListener} makes. The arguments are the emulator's port, the lengths of the
 * queues {@code warm-up} and {@code orders}, and {@code defaults} or {@code best}. Each message's attribute {@code millis}
 * says how long it takes.
 */
public final class OnSqs {
  private static final int SLOTS = 100;

  private OnSqs() {}

  public static void main(String[] arguments) throws Exception {
    var client = SqsAsyncClient.builder()
        .endpointOverride(URI.create("http://127.0.0.1:" + Integer.parseInt(arguments[0])))
        .region(Region.US_EAST_1)
        .credentialsProvider(StaticCredentialsProvider.create(AwsBasicCredentials.create("dummy", "dummy")))
        .build();
    boolean isTuned = arguments[3].equals("best");
    consume(client, "warm-up", Integer.parseInt(arguments[1]), isTuned);
    System.out.println(consume(client, "orders", Integer.parseInt(arguments[2]), isTuned));
    System.exit(0);
  }

  private static String consume(SqsAsyncClient client, String queue, int messages, boolean isTuned) throws Exception {
    var trial = new Trial(messages);
    var container = SqsMessageListenerContainer.<String>builder()
        .sqsAsyncClient(client)
        .queueNames(queue)
        .configure(options -> {
          options.maxConcurrentMessages(SLOTS);
          if (isTuned) {
            // By default it waits until ten slots are free before it receives, and up to a second before it deletes.
            options
                .backPressureMode(BackPressureMode.FIXED_HIGH_THROUGHPUT)
                .maxMessagesPerPoll(5)
                .acknowledgementInterval(Duration.ofMillis(50));
          }
        })
        .messageListener(message -> {
          sleep(Long.parseLong(message.getHeaders().get("millis").toString()));
          trial.handle(message.getPayload());
        })
        .acknowledgementResultCallback(new AcknowledgementResultCallback<String>() {
          @Override
          public void onSuccess(Collection<Message<String>> deleted) {
            trial.acknowledged(deleted.size());
          }
        })
        .build();
    container.start();
    // Stopping would wait for its long polls, and an idle container costs nothing.
    return trial.finish();
  }

  private static void sleep(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException interruption) {
      throw new IllegalStateException(interruption);
    }
  }
}
