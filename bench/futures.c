/* Promises, derived futures, and calls that return futures. */
#include "harness.h"
#include "workloads.h"

static constexpr int PROMISE_COUNT = 10'000'000;
static constexpr int PROMISES_PER_TASK = 1000;
static constexpr int THEN_FUTURE_COUNT = 1'000'000;
static constexpr int ALL_INPUT_COUNT = 100'000;
static constexpr int SCHEDULED_CALL_COUNT = 500'000;

static long created_count;
static padded_counter completed;

DEFINE_CALLBACKS(promise_listeners, void, (void *, gyre_future *),
                 if (++completed.value == PROMISE_COUNT) signal_finished());

/* Listeners run after the task returns. A single task would queue PROMISE_COUNT of them. */
static void complete_promises(void *, int) {
    for (int i = 0; i < PROMISES_PER_TASK; i++) {
        gyre_promise *promise;
        exit_on_error(gyre_promise_new(loop, &promise), "create a promise");
        exit_on_error(gyre_future_listen(gyre_promise_future(promise),
                                         SELECT_CALLBACK(promise_listeners, i), nullptr),
                      "add a listener");
        exit_on_error(gyre_promise_succeed(promise, &created_count, nullptr), "complete a promise");
        gyre_promise_release(promise);
    }
    created_count += PROMISES_PER_TASK;
    if (created_count < PROMISE_COUNT) submit_task(loop, complete_promises);
}

double measure_promise() {
    return measure_wall_time(complete_promises) / PROMISE_COUNT;
}

/* A batch creates `input_count` promises, derives futures from them, and completes the promises. */
static struct {
    gyre_promise **promises;
    gyre_future **inputs;
    int input_count, remaining_batch_count, pending_listener_count;
    void (*derive_futures)();
} batch;

static void run_batch(void *, int) {
    if (batch.remaining_batch_count-- == 0) {
        signal_finished();
        return;
    }
    for (int i = 0; i < batch.input_count; i++) {
        exit_on_error(gyre_promise_new(loop, &batch.promises[i]), "create a promise");
        batch.inputs[i] = gyre_promise_future(batch.promises[i]);
    }
    batch.derive_futures();
    for (int i = 0; i < batch.input_count; i++) {
        exit_on_error(gyre_promise_succeed(batch.promises[i], nullptr, nullptr),
                      "complete a promise");
        gyre_promise_release(batch.promises[i]);
    }
}

CALLBACK_BODY void on_derived_complete(gyre_future *derived) {
    exit_on_error(gyre_future_status(derived), "complete a derived future");
    if (--batch.pending_listener_count == 0) submit_task(loop, run_batch);
}

DEFINE_CALLBACKS(derived_listeners, void, (void *, gyre_future *derived),
                 on_derived_complete(derived));

static void listen_to_derived(gyre_future *derived) {
    add_listener_and_release(derived,
                             SELECT_CALLBACK(derived_listeners, batch.pending_listener_count++));
}

/* Returns the nanoseconds per input. */
static double measure_batches(void (*derive_futures)(), int input_count, int batch_count) {
    batch.derive_futures = derive_futures;
    batch.input_count = input_count;
    batch.remaining_batch_count = batch_count;
    batch.promises = allocate_array(input_count, sizeof(gyre_promise *));
    batch.inputs = allocate_array(input_count, sizeof(gyre_future *));
    double elapsed_ns = measure_wall_time(run_batch);
    free(batch.promises);
    free(batch.inputs);
    return elapsed_ns / batch_count / input_count;
}

DEFINE_CALLBACKS(continuations, void, (void *, gyre_future *, gyre_promise *next),
                 exit_on_error(gyre_promise_succeed(next, nullptr, nullptr), "complete a promise"));

static void derive_with_then() {
    for (int i = 0; i < batch.input_count; i++) {
        gyre_future *derived;
        exit_on_error(
            gyre_future_then(batch.inputs[i], SELECT_CALLBACK(continuations, i), nullptr, &derived),
            "call gyre_future_then");
        listen_to_derived(derived);
    }
}

/* The first batch is not counted. It includes the page faults that all_first_use measures. */
double measure_then() {
    int input_count = get_size(IN_FLIGHT_COUNT);
    measure_batches(derive_with_then, input_count, 1);
    return measure_batches(derive_with_then, input_count,
                           (THEN_FUTURE_COUNT + input_count - 1) / input_count);
}

static void derive_with_all() {
    gyre_future *derived;
    exit_on_error(gyre_future_all(loop, batch.inputs, (size_t)batch.input_count, &derived),
                  "call gyre_future_all");
    listen_to_derived(derived);
}

double measure_all_first_use() {
    return measure_batches(derive_with_all, get_size(ALL_INPUT_COUNT), 1);
}

double measure_call_wait() {
    double start_time = read_wall_ns();
    for (int i = 0; i < WAITED_CALL_COUNT; i++)
        call_and_wait(loop, SELECT_CALLBACK(empty_calls, i));
    return (read_wall_ns() - start_time) / WAITED_CALL_COUNT;
}

/* The second field of /proc/self/statm is the resident page count. */
static double read_resident_bytes() {
    char line[128];
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file || !fgets(line, sizeof line, file) || fclose(file) != 0)
        exit_with_error(1, "cannot read /proc/self/statm");
    return strtod(line + strcspn(line, " "), nullptr) * (double)sysconf(_SC_PAGESIZE);
}

/* Excludes the array of futures, which belongs to the caller. */
double measure_schedule_bytes() {
    int call_count = get_size(SCHEDULED_CALL_COUNT);
    double initial_bytes = read_resident_bytes();
    gyre_future **calls = allocate_array(call_count, sizeof(gyre_future *));
    for (int i = 0; i < call_count; i++)
        exit_on_error(gyre_loop_schedule(loop, draw_pending_delay_ms() * GYRE_MS(1),
                                         SELECT_CALLBACK(empty_calls, i), nullptr, &calls[i]),
                      "schedule a call");
    call_and_wait(loop, empty_calls[0]);
    double added_bytes = read_resident_bytes() - initial_bytes;
    for (int i = 0; i < call_count; i++) {
        exit_on_error(gyre_future_cancel(calls[i]), "cancel a call");
        gyre_future_release(calls[i]);
    }
    free(calls);
    return added_bytes / call_count - sizeof(gyre_future *);
}
