import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/**
 * One Redisson owner, driven by lines of "verb TAB name". Each gets one line in reply.
 *
 * <p>Arguments: the server's URL, "single" or "cluster", and the lease in milliseconds.
 */
public final class Peer {
    public static void main(String[] arguments) {
        try {
            serve(connect(arguments[0], arguments[1], Long.parseLong(arguments[2])));
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1); // Redisson's threads would keep the process alive.
        }
        System.exit(0);
    }

    private static RedissonClient connect(String url, String topology, long lease) {
        Config config = new Config().setLockWatchdogTimeout(lease);
        if (topology.equals("cluster")) {
            config.useClusterServers().addNodeAddress(url);
        } else {
            config.useSingleServer().setAddress(url);
        }
        return Redisson.create(config);
    }

    private static void serve(RedissonClient redisson) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            RLock lock = redisson.getLock(words[1]);
            try {
                System.out.println(switch (words[0]) {
                    case "lock" -> {
                        lock.lock();
                        yield lock.getHoldCount();
                    }
                    case "unlock" -> {
                        lock.unlock();
                        yield "unlocked";
                    }
                    case "try" -> lock.tryLock();
                    case "locked" -> lock.isLocked();
                    case "force" -> lock.forceUnlock();
                    case "count" -> count(
                            lock,
                            redisson.getBucket(words[2], StringCodec.INSTANCE),
                            Integer.parseInt(words[3]));
                    default -> throw new IllegalArgumentException(line);
                });
            } catch (IllegalMonitorStateException refusal) {
                System.out.println("not owner");
            }
        }
    }

    /** Adds to a counter by a read and a later write, which only the lock keeps together. */
    private static String count(RLock lock, RBucket<String> counter, int times) throws Exception {
        for (int done = 0; done < times; done++) {
            lock.lock();
            try {
                int value = Integer.parseInt(counter.get());
                Thread.sleep(1);
                counter.set(Integer.toString(value + 1));
            } finally {
                lock.unlock();
            }
            Thread.sleep(1);
        }
        return "counted";
    }
}
