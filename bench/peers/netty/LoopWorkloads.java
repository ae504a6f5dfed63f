import com.sun.management.OperatingSystemMXBean;
import io.netty.channel.EventLoop;
import io.netty.util.concurrent.*;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.concurrent.Callable;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/** The workloads for tasks, futures, pools and timers. */
final class LoopWorkloads {
    static final int CALLBACK_COUNT = 8;
    static final int SUBMIT_TASK_COUNT = 4_000_000;
    static final int CHAIN_COUNT = 1000;
    static final int CHAIN_TASK_COUNT = 10_000_000;
    static final int ROUND_TRIP_COUNT = 50_000;
    static final int PROMISE_COUNT = 10_000_000;
    static final int THEN_FUTURE_COUNT = 1_000_000;
    static final int ALL_INPUT_COUNT = 100_000;
    static final int WAITED_CALL_COUNT = 10_000;
    static final int SCHEDULED_CALL_COUNT = 500_000;
    static final int IN_FLIGHT_COUNT = 1000;
    static final int POOL_JOB_COUNT = 200_000;
    static final int POOL_ROUND_TRIP_COUNT = 10_000;
    static final int PENDING_TIMER_COUNT = 100_000;
    static final int TIMER_RESET_COUNT = 4_000_000;
    static final int FIRED_TIMER_COUNT = 1_000_000;
    static final int LATENESS_SAMPLE_COUNT = 1000;
    static final int LATENESS_DELAY_NS = 250_000;

    static final EventLoop LOOP = Transport.createLoop(), OTHER_LOOP = Transport.createLoop();
    static final EventExecutorGroup POOL = new DefaultEventExecutorGroup(4);
    static final Semaphore FINISHED = new Semaphore(0);
    // Only the element at COUNTER_INDEX is used. The others prevent false sharing.
    static final int COUNTER_INDEX = 16;
    static final long[] COUNTER = new long[2 * COUNTER_INDEX + 1];

    interface Listener extends FutureListener<Object> {}

    // The callbacks in rotation. Each lambda expression is a class of its own.
    static final Runnable[] EMPTY_TASKS = {
        () -> {}, () -> {}, () -> {}, () -> {}, () -> {}, () -> {}, () -> {}, () -> {},
    };
    static final Runnable[] COUNTING_TASKS = {
        () -> countTask(), () -> countTask(), () -> countTask(), () -> countTask(),
        () -> countTask(), () -> countTask(), () -> countTask(), () -> countTask(),
    };
    static final Runnable[] CHAIN_TASKS = {
        () -> continueChain(1), () -> continueChain(2),
        () -> continueChain(3), () -> continueChain(4),
        () -> continueChain(5), () -> continueChain(6),
        () -> continueChain(7), () -> continueChain(0),
    };
    static final Runnable[] PING_TASKS = {
        () -> sendPing(0), () -> sendPing(1), () -> sendPing(2), () -> sendPing(3),
        () -> sendPing(4), () -> sendPing(5), () -> sendPing(6), () -> sendPing(7),
    };
    static final Runnable[] PONG_TASKS = {
        () -> sendPong(1), () -> sendPong(2), () -> sendPong(3), () -> sendPong(4),
        () -> sendPong(5), () -> sendPong(6), () -> sendPong(7), () -> sendPong(0),
    };
    static final Runnable[] JOBS = {
        () -> runJob(0), () -> runJob(1), () -> runJob(2), () -> runJob(3),
        () -> runJob(4), () -> runJob(5), () -> runJob(6), () -> runJob(7),
    };
    static final Runnable[] JOB_RESULTS = {
        () -> onJobResult(), () -> onJobResult(), () -> onJobResult(), () -> onJobResult(),
        () -> onJobResult(), () -> onJobResult(), () -> onJobResult(), () -> onJobResult(),
    };
    static final Runnable[] SAMPLE_TASKS = {
        () -> recordSample(), () -> recordSample(), () -> recordSample(), () -> recordSample(),
        () -> recordSample(), () -> recordSample(), () -> recordSample(), () -> recordSample(),
    };
    static final Listener[] COUNTING_LISTENERS = {
        future -> incrementCounter(), future -> incrementCounter(),
        future -> incrementCounter(), future -> incrementCounter(),
        future -> incrementCounter(), future -> incrementCounter(),
        future -> incrementCounter(), future -> incrementCounter(),
    };

    static int targetCount, inFlightCount;
    static int randomState = (int)2463534242L;
    static long sampleDeadline;
    static final long[] SAMPLES = new long[LATENESS_SAMPLE_COUNT];

    static <T> T selectCallback(T[] callbacks, long index) {
        return callbacks[(int)index & (CALLBACK_COUNT - 1)];
    }

    static long incrementCounter() {
        return ++COUNTER[COUNTER_INDEX];
    }

    /** xorshift32, as in measure.h. */
    static int drawRandom(int bound) {
        randomState ^= randomState << 13;
        randomState ^= randomState >>> 17;
        randomState ^= randomState << 5;
        return Integer.remainderUnsigned(randomState, bound);
    }

    static double runOnLoop(Callable<Double> workload) throws Exception {
        return LOOP.submit(workload).get();
    }

    static double computeMeanNs(long startTime, long operationCount) {
        return (System.nanoTime() - startTime) / (double)operationCount;
    }

    /** Returns the nanoseconds per operation from `startWorkload` until FINISHED is released. */
    static double measureWallTime(int operationCount, Runnable startWorkload) throws Exception {
        COUNTER[COUNTER_INDEX] = 0;
        targetCount = operationCount;
        long startTime = System.nanoTime();
        startWorkload.run();
        FINISHED.acquire();
        return computeMeanNs(startTime, operationCount);
    }

    static void countTask() {
        if (incrementCounter() == targetCount) FINISHED.release();
    }

    static double measureRemoteTasks(int threadCount) throws Exception {
        Runnable producer = () -> {
            for (int i = SUBMIT_TASK_COUNT / threadCount; i > 0; i--)
                LOOP.execute(selectCallback(COUNTING_TASKS, i));
        };
        return measureWallTime(SUBMIT_TASK_COUNT, () -> {
            for (int i = 0; i < threadCount; i++) new Thread(producer).start();
        });
    }

    static void continueChain(int nextIndex) {
        long count = incrementCounter();
        if (count <= CHAIN_TASK_COUNT - CHAIN_COUNT)
            LOOP.execute(CHAIN_TASKS[nextIndex]);
        else if (count == CHAIN_TASK_COUNT)
            FINISHED.release();
    }

    static double measureChain() throws Exception {
        return measureWallTime(CHAIN_TASK_COUNT, () -> LOOP.execute(() -> {
            for (int i = 0; i < CHAIN_COUNT; i++) LOOP.execute(selectCallback(CHAIN_TASKS, i));
        }));
    }

    static void sendPing(int index) {
        if (incrementCounter() <= ROUND_TRIP_COUNT)
            OTHER_LOOP.execute(PONG_TASKS[index]);
        else
            FINISHED.release();
    }

    static void sendPong(int nextIndex) {
        LOOP.execute(PING_TASKS[nextIndex]);
    }

    static double measurePingpong() throws Exception {
        return measureWallTime(ROUND_TRIP_COUNT, () -> LOOP.execute(PING_TASKS[0]));
    }

    static double measurePromise() {
        // Storing each promise keeps the JIT from eliminating its allocation.
        Object[] recentPromises = new Object[1024];
        long startTime = System.nanoTime();
        for (int i = 0; i < PROMISE_COUNT; i++) {
            Promise<Object> promise = LOOP.newPromise();
            recentPromises[i & 1023] = promise;
            promise.addListener(selectCallback(COUNTING_LISTENERS, i)).setSuccess(recentPromises);
        }
        return computeMeanNs(startTime, PROMISE_COUNT);
    }

    static Listener createContinuation(int index, Promise<Object> derived) {
        return switch (index & (CALLBACK_COUNT - 1)) {
            case 0 -> future -> derived.trySuccess(null);
            case 1 -> future -> derived.trySuccess(null);
            case 2 -> future -> derived.trySuccess(null);
            case 3 -> future -> derived.trySuccess(null);
            case 4 -> future -> derived.trySuccess(null);
            case 5 -> future -> derived.trySuccess(null);
            case 6 -> future -> derived.trySuccess(null);
            default -> future -> derived.trySuccess(null);
        };
    }

    static double measureThen() {
        var sources = new Promise<?>[NettyPeer.getSize(IN_FLIGHT_COUNT)];
        int batchCount = (THEN_FUTURE_COUNT + sources.length - 1) / sources.length;
        long startTime = System.nanoTime();
        for (int batch = 0; batch < batchCount; batch++) {
            for (int i = 0; i < sources.length; i++) {
                Promise<Object> source = LOOP.newPromise(), derived = LOOP.newPromise();
                sources[i] = source.addListener(createContinuation(i, derived));
                derived.addListener(selectCallback(COUNTING_LISTENERS, i));
            }
            for (Promise<?> source : sources) source.setSuccess(null);
        }
        return computeMeanNs(startTime, (long)batchCount * sources.length);
    }

    static double measureAll() {
        var inputs = new Promise<?>[NettyPeer.getSize(ALL_INPUT_COUNT)];
        long startTime = System.nanoTime();
        for (int i = 0; i < inputs.length; i++) inputs[i] = LOOP.newPromise();
        var combiner = new PromiseCombiner(LOOP);
        Promise<Void> combined = LOOP.newPromise();
        for (Future<?> input : inputs) combiner.add(input);
        combiner.finish(combined);
        for (Promise<?> input : inputs) input.setSuccess(null);
        if (!combined.isSuccess()) throw new IllegalStateException("combined is " + combined);
        return computeMeanNs(startTime, inputs.length);
    }

    static double measureCallWait() throws Exception {
        long startTime = System.nanoTime();
        for (int i = 0; i < WAITED_CALL_COUNT; i++)
            LOOP.submit(selectCallback(EMPTY_TASKS, i)).sync();
        return computeMeanNs(startTime, WAITED_CALL_COUNT);
    }

    static void runJob(int index) {
        LOOP.execute(JOB_RESULTS[index]);
    }

    static void onJobResult() {
        long count = incrementCounter();
        if (count <= targetCount - inFlightCount)
            POOL.execute(selectCallback(JOBS, count));
        else if (count == targetCount)
            FINISHED.release();
    }

    static double measureJobs(int jobCount, int concurrency) throws Exception {
        inFlightCount = Math.min(concurrency, jobCount);
        return measureWallTime(jobCount, () -> LOOP.execute(() -> {
            for (int i = 0; i < inFlightCount; i++) POOL.execute(selectCallback(JOBS, i));
        }));
    }

    static double measurePool() throws Exception {
        return measureJobs(POOL_JOB_COUNT, NettyPeer.getSize(IN_FLIGHT_COUNT));
    }

    static double measurePoolRoundTrip() throws Exception {
        return measureJobs(POOL_ROUND_TRIP_COUNT, 1);
    }

    static Future<?> schedulePendingTimer(int index) {
        return LOOP.schedule(selectCallback(EMPTY_TASKS, index), 30_000 + drawRandom(30_000),
                             TimeUnit.MILLISECONDS);
    }

    /** Netty cannot reset a timer, so this cancels the timer and schedules another. */
    static double measureTimerReset() {
        var timers = new Future<?>[NettyPeer.getSize(PENDING_TIMER_COUNT)];
        Arrays.setAll(timers, LoopWorkloads::schedulePendingTimer);
        long startTime = System.nanoTime();
        for (int i = 0; i < TIMER_RESET_COUNT; i++) {
            int index = drawRandom(timers.length);
            timers[index].cancel(false);
            timers[index] = schedulePendingTimer(index);
        }
        double resetNs = computeMeanNs(startTime, TIMER_RESET_COUNT);
        for (Future<?> timer : timers) timer.cancel(false);
        return resetNs;
    }

    static double measureTimerFire() throws Exception {
        int timerCount = NettyPeer.getSize(FIRED_TIMER_COUNT);
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        long startTime = system.getProcessCpuTime();
        measureWallTime(timerCount, () -> LOOP.execute(() -> {
            for (int i = 0; i < timerCount; i++)
                LOOP.schedule(selectCallback(COUNTING_TASKS, i), 1 + drawRandom(1000),
                              TimeUnit.MILLISECONDS);
        }));
        return (system.getProcessCpuTime() - startTime) / (double)timerCount;
    }

    static long measureLiveBytes() {
        System.gc();
        return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    }

    static double measureScheduleBytes() {
        var timers = new Future<?>[NettyPeer.getSize(SCHEDULED_CALL_COUNT)];
        long initialBytes = measureLiveBytes();
        Arrays.setAll(timers, LoopWorkloads::schedulePendingTimer);
        long addedBytes = measureLiveBytes() - initialBytes;
        for (Future<?> timer : timers) timer.cancel(false);
        return addedBytes / (double)timers.length;
    }

    static void startSample(long index) {
        sampleDeadline = System.nanoTime() + LATENESS_DELAY_NS;
        LOOP.schedule(selectCallback(SAMPLE_TASKS, index), LATENESS_DELAY_NS, TimeUnit.NANOSECONDS);
    }

    static void recordSample() {
        long count = incrementCounter();
        SAMPLES[(int)count - 1] = System.nanoTime() - sampleDeadline;
        if (count < LATENESS_SAMPLE_COUNT)
            startSample(count);
        else
            FINISHED.release();
    }

    static double measureTimerLate() throws Exception {
        measureWallTime(LATENESS_SAMPLE_COUNT, () -> LOOP.execute(() -> startSample(0)));
        Arrays.sort(SAMPLES);
        return SAMPLES[LATENESS_SAMPLE_COUNT / 2];
    }

    static double measureShutdownLate() throws Exception {
        final int quietPeriodMs = 20;
        EventLoop loop = Transport.createLoop();
        loop.submit(EMPTY_TASKS[0]).sync();
        long startTime = System.nanoTime();
        loop.shutdownGracefully(quietPeriodMs, 1000, TimeUnit.MILLISECONDS).sync();
        return System.nanoTime() - startTime - quietPeriodMs * 1e6;
    }
}
