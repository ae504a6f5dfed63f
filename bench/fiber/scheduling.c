/* Spawning, yielding, awaiting, and the memory of idle fibers. */
#include "fiber_harness.h"
#include "workloads.h"

static constexpr long YIELD_COUNT = (long)YIELDING_FIBER_COUNT * YIELDS_PER_FIBER;

static padded_counter counter;

CALLBACK_BODY int count_fiber() {
    counter.value++;
    return 0;
}

CALLBACK_BODY int count_remote_fiber() {
    if (++counter.value % SPAWN_BATCH_SIZE == 0) signal_finished();
    return 0;
}

CALLBACK_BODY int yield_in_turn() {
    for (int i = 0; i < YIELDS_PER_FIBER; i++) {
        counter.value++;
        exit_on_error(gyre_fiber_yield(), "yield");
    }
    if (counter.value <= YIELD_COUNT / 2) exit_with_error(1, "the fibers did not alternate");
    return 0;
}

DEFINE_CALLBACKS(counting_functions, int, (void *, gyre_value *), return count_fiber());
DEFINE_CALLBACKS(remote_functions, int, (void *, gyre_value *), return count_remote_fiber());
DEFINE_CALLBACKS(yielding_functions, int, (void *, gyre_value *), return yield_in_turn());

static void spawn_and_join(const gyre_call_fn *functions, int count) {
    static gyre_future *futures[SPAWN_BATCH_SIZE];
    for (int i = 0; i < count; i++)
        spawn_fiber(loop, SELECT_CALLBACK(functions, i), nullptr, &futures[i]);
    for (int i = 0; i < count; i++)
        exit_on_error(gyre_fiber_await_take(futures[i], nullptr), "join a fiber");
}

static void run_joined_batch() {
    spawn_and_join(counting_functions, SPAWN_BATCH_SIZE);
}

static void run_scoped_batch() {
    GYRE_SCOPE(scope, GYRE_FOREVER);
    for (int i = 0; i < SPAWN_BATCH_SIZE; i++)
        gyre_scope_spawn(&scope, SELECT_CALLBACK(counting_functions, i), nullptr, nullptr, nullptr);
    exit_on_error(gyre_scope_end(&scope, 0), "end a scope");
}

static void run_remote_batch() {
    for (int i = 0; i < SPAWN_BATCH_SIZE; i++)
        spawn_fiber(loop, SELECT_CALLBACK(remote_functions, i), nullptr, nullptr);
    wait_until_finished();
}

/* The first batch is a warm-up. */
static double measure_batches(void (*run_batch)()) {
    run_batch();
    double start_time = read_wall_ns();
    for (int i = 0; i < SPAWN_BATCH_COUNT; i++) run_batch();
    check_count("fiber count", counter.value, (SPAWN_BATCH_COUNT + 1L) * SPAWN_BATCH_SIZE);
    return (read_wall_ns() - start_time) / SPAWN_BATCH_COUNT / SPAWN_BATCH_SIZE;
}

static double measure_joined_batches() {
    return measure_batches(run_joined_batch);
}

static double measure_scoped_batches() {
    return measure_batches(run_scoped_batch);
}

double measure_fiber_spawn() {
    return measure_in_fiber(measure_joined_batches);
}

double measure_fiber_scope() {
    return measure_in_fiber(measure_scoped_batches);
}

double measure_fiber_spawn_remote() {
    return measure_batches(run_remote_batch);
}

static double measure_yields() {
    static_assert(YIELDING_FIBER_COUNT <= SPAWN_BATCH_SIZE);
    double start_time = read_wall_ns();
    spawn_and_join(yielding_functions, YIELDING_FIBER_COUNT);
    check_count("yield count", counter.value, YIELD_COUNT);
    return (read_wall_ns() - start_time) / YIELD_COUNT;
}

double measure_fiber_yield() {
    return measure_in_fiber(measure_yields);
}

/* The promise that the suspended fibers wait for, or NULL. */
static gyre_promise *pending_promise;

static void complete_pending_promise() {
    if (!pending_promise) return;
    exit_on_error(gyre_promise_succeed(pending_promise, nullptr, nullptr), "complete a promise");
    pending_promise = nullptr;
}

static int exchange_promises(void *, gyre_value *) {
    while (counter.value < AWAIT_COUNT) {
        counter.value++;
        gyre_promise *own_promise;
        exit_on_error(gyre_promise_new(loop, &own_promise), "create a promise");
        complete_pending_promise();
        pending_promise = own_promise;
        exit_on_error(gyre_fiber_await(gyre_promise_future(own_promise)), "await a future");
        gyre_promise_release(own_promise);
    }
    complete_pending_promise();
    return 0;
}

static double measure_awaits() {
    static const gyre_call_fn functions[] = {exchange_promises, exchange_promises};
    double start_time = read_wall_ns();
    spawn_and_join(functions, 2);
    check_count("await count", counter.value, AWAIT_COUNT);
    return (read_wall_ns() - start_time) / AWAIT_COUNT;
}

double measure_fiber_await() {
    return measure_in_fiber(measure_awaits);
}

/* Returns the size of the resident pages and the page tables. */
static double read_memory_bytes() {
    FILE *status = fopen("/proc/self/status", "re");
    if (!status) exit_with_error(1, "cannot open /proc/self/status: %s", gyre_strerror(-errno));
    double total_bytes = 0;
    int field_count = 0;
    for (char line[256]; fgets(line, sizeof line, status);) {
        if (strncmp(line, "VmRSS:", 6) != 0 && strncmp(line, "VmPTE:", 6) != 0) continue;
        total_bytes += 1024 * strtod(line + 6, nullptr);
        field_count++;
    }
    check_system(fclose(status), "close /proc/self/status");
    check_count("number of memory fields", field_count, 2);
    return total_bytes;
}

static int wait_for_pending_promise(void *, gyre_value *) {
    counter.value++;
    return gyre_fiber_await_shared(gyre_promise_future(pending_promise));
}

static double measure_idle_bytes() {
    gyre_promise *promise;
    exit_on_error(gyre_promise_new(loop, &promise), "create a promise");
    pending_promise = promise;
    double initial_bytes = read_memory_bytes();
    GYRE_SCOPE(scope, GYRE_FOREVER);
    for (int i = 0; i < IDLE_FIBER_COUNT; i++)
        exit_on_error(gyre_scope_spawn(&scope, wait_for_pending_promise, nullptr, nullptr, nullptr),
                      "spawn a fiber");
    while (counter.value < IDLE_FIBER_COUNT) exit_on_error(gyre_fiber_yield(), "yield");
    double added_bytes = read_memory_bytes() - initial_bytes;
    complete_pending_promise();
    exit_on_error(gyre_scope_end(&scope, 0), "end a scope");
    gyre_promise_release(promise);
    return added_bytes / IDLE_FIBER_COUNT;
}

double measure_fiber_idle_bytes() {
    return measure_in_fiber(measure_idle_bytes);
}
