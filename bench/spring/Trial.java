import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicIntegerArray;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/** One pass over a load: it counts what is handled and acknowledged, and measures. */
final class Trial {
  record Order(int number, String customer, String item, int quantity, long cents, String note) {}

  private static final JsonMapper JSON = JsonMapper.shared();
  private static final ObjectReader ORDERS = JSON.readerFor(Order.class);
  private static final int GIVE_UP_SECONDS = 300;

  private final AtomicIntegerArray handled;
  private final CountDownLatch unacknowledged;
  private final long began = System.nanoTime();
  private final long cpuBefore = cpuNanos();

  Trial(int messages) {
    handled = new AtomicIntegerArray(messages);
    unacknowledged = new CountDownLatch(messages);
  }

  void handle(String body) {
    handled.incrementAndGet(ORDERS.<Order>readValue(body).number());
  }

  /** The broker has confirmed this many acknowledgements. */
  void acknowledged(long count) {
    for (long done = 0; done < count; done++) {
      unacknowledged.countDown();
    }
  }

  /** Waits for the last confirmation, and gives the sample as JSON. */
  String finish() throws InterruptedException, IOException {
    check(unacknowledged.await(GIVE_UP_SECONDS, TimeUnit.SECONDS), "it stalled");
    int messages = handled.length();
    var sample = Map.of(
        "messages_per_second", messages * 1e9 / (System.nanoTime() - began),
        "cpu_micros_per_message", (cpuNanos() - cpuBefore) / 1e3 / messages,
        "peak_mb", peakMegabytes());
    for (int number = 0; number < messages; number++) {
      check(handled.get(number) == 1, "a message was not handled exactly once");
    }
    return JSON.writeValueAsString(sample);
  }

  private static long cpuNanos() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }

  private static double peakMegabytes() throws IOException {
    var line = Files.readAllLines(Path.of("/proc/self/status")).stream().filter(it -> it.startsWith("VmHWM:")).findFirst();
    return Long.parseLong(line.orElseThrow().replaceAll("\\D", "")) * 1024 / 1e6;
  }

  private static void check(boolean holds, String otherwise) {
    if (!holds) {
      System.err.println(otherwise);
      System.exit(1);
    }
  }
}
