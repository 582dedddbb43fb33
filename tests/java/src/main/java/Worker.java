import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * Redisson's side of the benchmarks: the same jobs, loop and tallies as benchmarks/worker.py.
 *
 * <p>Where Python has processes, this has as many clients, each with its own id, connections and
 * threads. Separate JVMs that share one lock get too few turns each for the JIT to warm up.
 */
public final class Worker {
    private static final Map<String, RedissonClient> CLIENTS = new HashMap<>();
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    public static void main(String[] arguments) {
        try {
            var input = new BufferedReader(new InputStreamReader(System.in));
            System.out.println("ready");
            for (String line; (line = input.readLine()) != null; ) {
                long before = cpuMillis();
                List<String> tallies = run(new Job(line));
                long cpu = (cpuMillis() - before) * 1_000_000;
                settle();
                System.out.println("{\"cpu\": %s, \"tallies\": %s}".formatted(cpu, tallies));
            }
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1); // Redisson's threads would keep the process alive.
        }
        System.exit(0);
    }

    private static RedissonClient connect(String url) {
        Config config = new Config();
        // Pings from an idle JVM would be charged to whichever subject is running.
        config.useSingleServer().setAddress(url).setPingConnectionInterval(0);
        return Redisson.create(config);
    }

    private static List<String> run(Job job) throws Exception {
        List<Callable<String>> loops = new ArrayList<>();
        for (int client = 0; client < job.clients; client++) {
            var redisson = CLIENTS.computeIfAbsent(client + job.url, key -> connect(job.url));
            for (int thread = 0; thread < job.threads; thread++) {
                int seat = job.seat + loops.size();
                loops.add(() -> loop(job, redisson, seat));
            }
        }
        List<String> tallies = new ArrayList<>();
        for (Future<String> tally : THREADS.invokeAll(loops)) {
            tallies.add(tally.get());
        }
        return tallies;
    }

    private static String loop(Job job, RedissonClient redisson, int seat) {
        LongStream.Builder waits = LongStream.builder();
        long inTime = 0, writes = 0, torn = 0, asked;
        sleep(job.start - System.nanoTime());
        for (long turn = seat; (asked = System.nanoTime()) - job.end < 0 || turn == seat; turn++) {
            boolean writing = turn % job.writeEvery == 0;
            RLock lock = job.handle(redisson, writing);
            lock.lock();
            long granted = System.nanoTime();
            try {
                long value = job.counter.getLong(0);
                sleep(job.hold);
                if (writing) {
                    job.counter.putLong(0, value + 1);
                    writes++;
                } else if (job.counter.getLong(0) != value) {
                    torn++;
                }
            } finally {
                lock.unlock();
            }
            waits.add(granted - asked);
            inTime += granted - job.end < 0 ? 1 : 0;
            sleep(job.pause);
        }
        return "{\"waits\": %s, \"in_time\": %s, \"writes\": %s, \"torn\": %s}"
                .formatted(Arrays.toString(waits.build().toArray()), inTime, writes, torn);
    }

    /** Lets the JIT finish what the round gave it, which would otherwise slow the next subject. */
    private static void settle() {
        for (int step = 0; step < 100; step++) {
            long before = cpuMillis();
            sleep(100_000_000);
            if (cpuMillis() - before <= 10) {
                return;
            }
        }
    }

    private static long cpuMillis() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toMillis();
    }

    private static void sleep(long nanoseconds) {
        long until = System.nanoTime() + nanoseconds;
        for (long left = nanoseconds; left > 0; left = until - System.nanoTime()) {
            LockSupport.parkNanos(left);
        }
    }

    /** A line of "field=value", separated by tabs. Times are in nanoseconds. */
    private static final class Job {
        final String url, primitive, name;
        final int clients, seat, threads, writeEvery;
        final long hold, pause, start, end;
        final ByteBuffer counter;

        Job(String line) throws Exception {
            Map<String, String> fields = new HashMap<>();
            for (String field : line.split("\t")) {
                String[] pair = field.split("=", 2);
                fields.put(pair[0], pair[1]);
            }
            url = fields.get("url");
            primitive = fields.get("primitive");
            name = fields.get("name");
            clients = Integer.parseInt(fields.get("clients"));
            seat = Integer.parseInt(fields.get("seat"));
            threads = Integer.parseInt(fields.get("threads"));
            writeEvery = Integer.parseInt(fields.get("write_every"));
            hold = Long.parseLong(fields.get("hold"));
            pause = Long.parseLong(fields.get("pause"));
            Instant now = Instant.now();
            long sinceEpoch = now.getEpochSecond() * 1_000_000_000L + now.getNano();
            start = System.nanoTime() + Long.parseLong(fields.get("start")) - sinceEpoch;
            end = start + Long.parseLong(fields.get("length"));
            Path path = Path.of(fields.get("counter"));
            try (var file = FileChannel.open(path, StandardOpenOption.READ, StandardOpenOption.WRITE)) {
                counter = file.map(FileChannel.MapMode.READ_WRITE, 0, Long.BYTES)
                        .order(ByteOrder.nativeOrder());
            }
        }

        RLock handle(RedissonClient redisson, boolean writing) {
            return switch (primitive) {
                case "lock" -> redisson.getLock(name);
                case "fair" -> redisson.getFairLock(name);
                case "rw" -> writing
                        ? redisson.getReadWriteLock(name).writeLock()
                        : redisson.getReadWriteLock(name).readLock();
                default -> throw new IllegalArgumentException(primitive);
            };
        }
    }
}
