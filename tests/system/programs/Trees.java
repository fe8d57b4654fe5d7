import java.util.ArrayList;
import java.util.Random;
import java.util.TreeMap;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

/** Pools, new threads, timed waits, compiled code and garbage collection. */
public class Trees {
  static long churn(long seed) {
    var random = new Random(seed);
    var tree = new TreeMap<Integer, String>();
    for (int i = 0; i < 25_000; i++) tree.put(random.nextInt(20_000), "v" + random.nextLong());
    return tree.hashCode();
  }

  public static void main(String[] arguments) throws Exception {
    long seed = 1;
    for (int step = 0; step < 40; step++) {
      var pool = Executors.newScheduledThreadPool(3);
      var results = new ArrayList<Future<Long>>();
      for (int task = 0; task < 4; task++) {
        long own = seed + task;
        results.add(pool.schedule(() -> churn(own), 1, TimeUnit.MILLISECONDS));
      }
      for (var result : results) seed = seed * 31 + result.get();
      pool.shutdown();
      if (step % 10 == 0) System.gc();
      System.out.println(step + " " + seed);
    }
  }
}
