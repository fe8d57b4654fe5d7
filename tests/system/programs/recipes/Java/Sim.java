import java.nio.file.*;
import java.util.*;

public class Sim {
  public static void main(String[] arguments) throws Exception {
    Random random = new Random(1);
    long total = 0;
    for (int round = 0; round < 100; round++) {
      long[] values = random.longs(300_000).toArray();
      Arrays.parallelSort(values);
      total = total * 31 + values[round];
      Files.writeString(
          Path.of("progress"), round + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
      Thread.sleep(30);
    }
    Files.writeString(Path.of("result"), total + "\n");
  }
}
