/* Spawning, yielding, sleeping and awaiting. */
#include "fiber/fiber_fixture.h"
#include "support/futures.h"
#include <string.h>
#include <sys/mman.h>

static int return_argument(void *arg, gyre_value *result) {
    result->pointer = arg;
    return 0;
}

static int return_status(void *status, gyre_value *) {
    return (int)(intptr_t)status;
}

static int sleep_forever(void *status, gyre_value *) {
    return *(int *)status = gyre_fiber_sleep(GYRE_FOREVER);
}

static void count_call(void *count) {
    ++*(atomic_int *)count;
}

static void count_task(void *count, int) {
    count_call(count);
}

static gyre_future *spawn_fiber(gyre_call_fn fn, void *arg) {
    gyre_future *future = nullptr;
    assert_ok(gyre_fiber_spawn(gyre_loop_current(), fn, arg, nullptr, &future));
    return future;
}

static void a_fiber_delivers_its_value_or_error(void **state) {
    void *value = nullptr;
    gyre_future *future = spawn_fiber(return_argument, state);
    assert_status(gyre_future_status(future), GYRE_EPENDING);
    assert_ok(gyre_fiber_await_take(future, &value));
    assert_ptr_equal(value, state);
    assert_status(gyre_fiber_await_take(spawn_fiber(return_status, (void *)-EIO), &value), -EIO);
    assert_null(value);
    assert_status(gyre_fiber_await_take(spawn_fiber(return_status, (void *)7), nullptr), -EINVAL);
}

static void a_failure_without_a_future_is_logged(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(gyre_fiber_spawn(fixture->loop, return_status, (void *)-EIO,
                               &(gyre_fiber_options){.name = "two\nlines"}, nullptr));
    assert_ok(gyre_fiber_yield());
    assert_true(log_contains(&fixture->log, "fiber two?lines failed: Input/output error"));
}

typedef struct {
    char *log, letter;
} yield_state;

static int append_and_yield(void *arg, gyre_value *) {
    const yield_state *self = arg;
    /* Lives in a callee-saved register on aarch64. */
    double sum = self->letter;
    for (int i = 0; i < 3; i++) {
        self->log[strlen(self->log)] = self->letter;
        assert_ok(gyre_fiber_yield());
        sum *= 2;
    }
    assert_int_equal((int)sum, self->letter * 8);
    return 0;
}

static void fibers_yield_in_turn(void **) {
    char log[16] = "";
    yield_state states[] = {{log, 'a'}, {log, 'b'}, {log, 'c'}};
    GYRE_SCOPE(scope, GYRE_FOREVER);
    for (size_t i = 0; i < COUNT_OF(states); i++)
        gyre_scope_spawn(&scope, append_and_yield, &states[i], nullptr, nullptr);
    assert_ok(gyre_scope_end(&scope, 0));
    assert_string_equal(log, "abcabcabc");
}

static void a_yield_lets_tasks_run(void **) {
    atomic_int count = 0;
    assert_ok(gyre_loop_submit(gyre_loop_current(), count_task, &count));
    assert_ok(gyre_fiber_yield());
    assert_int_equal(count, 1);
}

static void a_sleep_lasts_until_its_deadline(void **) {
    gyre_loop *loop = gyre_loop_current();
    int64_t start_time = gyre_loop_now(loop);
    assert_ok(gyre_fiber_sleep(GYRE_SECONDS(3)));
    assert_int_equal(gyre_loop_now(loop) - start_time, GYRE_SECONDS(3));
    assert_ok(gyre_fiber_sleep_until(start_time + GYRE_HOURS(1)));
    assert_int_equal(gyre_loop_now(loop) - start_time, GYRE_HOURS(1));
}

/* Each of its awaits finishes immediately, and takes 1 ms. */
static int await_completed_futures(void *arg, gyre_value *) {
    loop_fixture *fixture = arg;
    gyre_future *completed = nullptr;
    assert_ok(gyre_future_new_succeeded(fixture->loop, nullptr, nullptr, &completed));
    for (int i = 0; i < 1000; i++) {
        fixture->clock.now += GYRE_MS(1);
        assert_ok(gyre_fiber_await(completed));
    }
    gyre_future_release(completed);
    return 0;
}

static void record_time(void *time, int) {
    *(int64_t *)time = gyre_loop_now(gyre_loop_current());
}

static void a_fiber_that_never_blocks_obeys_the_time_slice(void **state) {
    loop_fixture *fixture = *state;
    int64_t deadline = gyre_loop_now(fixture->loop) + GYRE_MS(50), fire_time = 0;
    gyre_timer timer;
    gyre_timer_init(&timer, fixture->loop, record_time, &fire_time);
    assert_ok(gyre_timer_start_at(&timer, deadline));
    assert_ok(gyre_fiber_await_take(spawn_fiber(await_completed_futures, fixture), nullptr));
    assert_in_range(fire_time, deadline, deadline + GYRE_MS(3));
}

static void cancelling_the_future_interrupts_the_fiber(void **) {
    for (int yield_count = 0; yield_count < 2; yield_count++) {
        int status = 0;
        gyre_future *future = spawn_fiber(sleep_forever, &status);
        if (yield_count) assert_ok(gyre_fiber_yield());
        assert_ok(gyre_future_cancel(future));
        assert_status(gyre_fiber_await_take(future, nullptr), -ECANCELED);
        assert_ok(gyre_fiber_sleep(GYRE_MS(1)));
        assert_status(status, -ECANCELED);
    }
}

static void an_interruption_cancels_the_awaited_future_unless_it_is_shared(void **) {
    gyre_promise *promise = nullptr;
    assert_ok(gyre_promise_new(gyre_loop_current(), &promise));
    gyre_future *future = gyre_promise_future(promise);
    GYRE_SCOPE(scope, GYRE_SECONDS(1));
    assert_status(gyre_fiber_await_shared(future), -ETIMEDOUT);
    assert_status(gyre_future_status(future), GYRE_EPENDING);
    assert_status(gyre_fiber_await(future), -ETIMEDOUT);
    assert_status(gyre_future_status(future), -ECANCELED);
    gyre_promise_release(promise);
}

static void a_late_result_is_destroyed(void **) {
    atomic_int destroyed_count = 0;
    gyre_promise *promise = nullptr;
    assert_ok(gyre_promise_new(gyre_loop_current(), &promise));
    assert_ok(gyre_promise_set_uncancellable(promise));
    GYRE_SCOPE(scope, GYRE_SECONDS(1));
    assert_status(gyre_fiber_await(gyre_promise_future(promise)), -ETIMEDOUT);
    assert_ok(gyre_promise_succeed(promise, &destroyed_count, count_call));
    /* A result that has arrived is not lost to the interruption. */
    assert_ok(gyre_fiber_await(gyre_promise_future(promise)));
    gyre_promise_release(promise);
    assert_int_equal(destroyed_count, 1);
}

static int await_own_future(void *future, gyre_value *) {
    return gyre_fiber_await(*(gyre_future **)future);
}

static void invalid_arguments_are_reported(void **state) {
    loop_fixture *fixture = *state;
    assert_status(gyre_fiber_spawn(fixture->loop, nullptr, nullptr, nullptr, nullptr), -EINVAL);
    assert_true(log_contains(&fixture->log, "gyre_fiber_spawn: fn is NULL"));
    assert_status(gyre_fiber_spawn(fixture->loop, return_argument, nullptr,
                                   &(gyre_fiber_options){.stack_size = (1 << 30) + 1}, nullptr),
                  -EINVAL);
    assert_true(log_contains(&fixture->log, "stack_size is 1073741825; expected a value from 0"));
    assert_status(gyre_fiber_await(nullptr), -EINVAL);
    gyre_future *future = nullptr;
    future = spawn_fiber(await_own_future, (void *)&future);
    assert_status(gyre_fiber_await_take(future, nullptr), -EDEADLK);
}

static int sleep_in_callback(void *, gyre_value *) {
    assert_false(gyre_fiber_is_current());
    GYRE_SCOPE(scope, GYRE_FOREVER);
    assert_status(gyre_scope_spawn(&scope, return_argument, nullptr, nullptr, nullptr), -EPERM);
    assert_status(gyre_scope_end(&scope, 0), -EPERM);
    return gyre_fiber_sleep(1);
}

static void a_wait_outside_a_fiber_is_an_error_that_says_so(void **state) {
    loop_fixture *fixture = *state;
    assert_true(gyre_fiber_is_current());
    gyre_future *future = nullptr;
    assert_ok(gyre_loop_call(fixture->loop, sleep_in_callback, nullptr, &future));
    assert_status(gyre_fiber_await_take(future, nullptr), -EPERM);
    assert_true(log_contains(&fixture->log, "gyre_fiber_sleep: called outside a fiber"));
}

static int yield_once(void *, gyre_value *) {
    return gyre_fiber_yield();
}

static void spawn_and_await_many() {
    gyre_future *futures[100];
    for (size_t i = 0; i < COUNT_OF(futures); i++) futures[i] = spawn_fiber(yield_once, nullptr);
    for (size_t i = 0; i < COUNT_OF(futures); i++)
        assert_ok(gyre_fiber_await_take(futures[i], nullptr));
    assert_ok(gyre_fiber_yield());
}

static void a_warm_spawn_and_await_allocate_nothing(void **state) {
    loop_fixture *fixture = *state;
    spawn_and_await_many();
    long allocation_count = fixture->heap.allocations;
    spawn_and_await_many();
    assert_int_equal(fixture->heap.allocations, allocation_count);
}

static int sleep_or_yield(void *, gyre_value *) {
    return gyre_fiber_sleep(1) ? gyre_fiber_yield() : 0;
}

static void an_accepted_fiber_runs_whichever_allocation_fails(void **state) {
    loop_fixture *fixture = *state;
    int cancelled_count = 0;
    for (long index = 1;; index++) {
        gyre_loop *loop = start_loop(fixture, (gyre_loop_options){.caller_run = true});
        long failure_count = fixture->heap.failures;
        fixture->heap.fail_in = index;
        gyre_future *future = nullptr;
        int error = gyre_fiber_spawn(loop, sleep_or_yield, nullptr, nullptr, &future);
        if (error) assert_status(error, -ENOMEM);
        while (future && gyre_future_status(future) == GYRE_EPENDING) run_turns(loop, 1, 0);
        cancelled_count += future && gyre_future_status(future) == -ECANCELED;
        gyre_future_release(future);
        fixture->heap.fail_in = 0;
        assert_ok(gyre_loop_free(loop));
        fixture->loop = nullptr;
        if (fixture->heap.failures == failure_count) break;
    }
    assert_true(cancelled_count > 0);
}

/* Threads. */

static int await_other_loop(void *other_loop, gyre_value *) {
    for (intptr_t i = 1; i <= TSAN_SCALED(2000); i++) {
        gyre_future *future = nullptr;
        void *value = nullptr;
        /* The timeout races with the listener on the other loop. */
        GYRE_SCOPE(scope, i % 2 ? GYRE_FOREVER : i % 100 * 200);
        int error = gyre_fiber_spawn(other_loop, return_argument, (void *)i, nullptr, &future);
        if (!error) error = gyre_fiber_await_take(future, &value);
        if (error ? error != -ETIMEDOUT || i % 2 : value != (void *)i) return -EPROTO;
    }
    return 0;
}

static void fibers_are_spawned_and_awaited_across_loops(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){}), *other_loop = nullptr;
    assert_ok(gyre_loop_new(nullptr, &other_loop));
    gyre_future *futures[2];
    assert_ok(gyre_fiber_spawn(loop, await_other_loop, other_loop, nullptr, &futures[0]));
    assert_ok(gyre_fiber_spawn(other_loop, await_other_loop, loop, nullptr, &futures[1]));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(gyre_future_wait(futures[i], TEST_TIMEOUT));
        gyre_future_release(futures[i]);
    }
    assert_ok(gyre_loop_free(other_loop));
}

typedef struct {
    gyre_pool *pool;
    latch gate;
    int status;
} blocking_state;

static int call_blocking(void *arg, gyre_value *) {
    blocking_state *self = arg;
    return self->status =
               gyre_fiber_call_blocking(self->pool, wait_for_latch, &self->gate, nullptr);
}

static void a_blocking_call_is_cancelled_only_before_it_starts(void **state) {
    blocking_state running = {.status = GYRE_EPENDING};
    assert_ok(gyre_pool_new(&(gyre_pool_options){.threads = 1}, &running.pool));
    blocking_state queued = {.pool = running.pool, .status = GYRE_EPENDING};
    GYRE_SCOPE(scope, GYRE_FOREVER);
    gyre_scope_spawn(&scope, call_blocking, &running, nullptr, nullptr);
    gyre_scope_spawn(&scope, call_blocking, &queued, nullptr, nullptr);
    while (!running.gate.waiter_count) assert_ok(gyre_fiber_yield());
    assert_ok(gyre_scope_cancel(&scope));
    while (queued.status == GYRE_EPENDING) (void)gyre_fiber_yield();
    assert_status(running.status, GYRE_EPENDING);
    running.gate.open = true;
    assert_status(gyre_scope_end(&scope, 0), -ECANCELED);
    assert_ok(running.status);
    assert_int_equal(queued.gate.waiter_count, 0);
    void *value = nullptr;
    assert_ok(gyre_fiber_call_blocking(running.pool, return_argument, state, &value));
    assert_ptr_equal(value, state);
    assert_ok(gyre_pool_free(running.pool));
}

static int block_in_setup(gyre_channel *, void *gate) {
    return wait_for_latch(gate, nullptr);
}

static void open_latch(void *gate, int) {
    ((latch *)gate)->open = true;
}

static void an_interrupted_await_gets_the_channel_that_another_loop_is_opening(void **) {
    gyre_loop *other_loop = nullptr;
    assert_ok(gyre_loop_new(nullptr, &other_loop));
    gyre_server *server = nullptr;
    gyre_server_options options = {.loop = gyre_loop_current(), .address = "127.0.0.1:0"};
    assert_ok(gyre_server_new(&options, nullptr, &server));
    char address[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address_format(gyre_server_address(server), address);
    latch gate = {};
    gyre_future *connected = nullptr;
    assert_ok(gyre_client_connect(&(gyre_client_options){.loop = other_loop, .address = address},
                                  &(gyre_channel_options){.setup = block_in_setup, .arg = &gate},
                                  &connected));
    while (!gate.waiter_count) assert_ok(gyre_fiber_yield());
    /* Runs only once the await has suspended. */
    assert_ok(gyre_loop_submit(gyre_loop_current(), open_latch, &gate));
    GYRE_SCOPE(scope, GYRE_FOREVER);
    assert_ok(gyre_scope_cancel(&scope));
    void *channel = nullptr;
    assert_ok(gyre_fiber_await_take(connected, &channel));
    gyre_channel_abort(channel, GYRE_EABORTED);
    gyre_channel_release(channel);
    gyre_server_free(server);
    assert_ok(gyre_loop_free(other_loop));
}

/* Shutdown. */

static void a_closing_loop_waits_for_a_running_blocking_call(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    blocking_state running = {.status = GYRE_EPENDING};
    assert_ok(gyre_pool_new(nullptr, &running.pool));
    assert_ok(gyre_fiber_spawn(loop, call_blocking, &running, nullptr, nullptr));
    wait_until(running.gate.waiter_count);
    gyre_loop_shutdown_now(loop);
    assert_status(gyre_future_wait(gyre_loop_termination(loop), GYRE_MS(20)), GYRE_EPENDING);
    running.gate.open = true;
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    assert_ok(running.status);
    assert_ok(gyre_pool_free(running.pool));
}

static int open_latch_when_cancelled(void *gate, gyre_value *) {
    int error = gyre_fiber_sleep(GYRE_FOREVER);
    ((latch *)gate)->open = true;
    return error;
}

static void a_blocking_call_may_depend_on_a_fiber_of_a_closing_loop(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    blocking_state running = {.status = GYRE_EPENDING};
    assert_ok(gyre_pool_new(nullptr, &running.pool));
    assert_ok(gyre_fiber_spawn(loop, call_blocking, &running, nullptr, nullptr));
    assert_ok(gyre_fiber_spawn(loop, open_latch_when_cancelled, &running.gate, nullptr, nullptr));
    gyre_future *last_future = nullptr;
    assert_ok(gyre_fiber_spawn(loop, return_argument, nullptr, nullptr, &last_future));
    assert_ok(wait_and_release(last_future));
    wait_until(running.gate.waiter_count);
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), GYRE_FOREVER));
    assert_ok(running.status);
    assert_ok(gyre_pool_free(running.pool));
}

static void *map_block(void *, size_t size) {
    void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? nullptr : memory;
}

/* Keeps the addresses reserved, so that a use after free faults without a sanitizer too. */
static void protect_block(void *, void *memory, size_t size) {
    (void)mprotect(memory, size, PROT_NONE);
}

static int release_loop(void *loop) {
    gyre_loop_release(loop);
    return 0;
}

static void a_caller_run_loop_may_terminate_on_another_thread(void **) {
    gyre_loop_options options = {.caller_run = true,
                                 .allocator = {.allocate = map_block, .free = protect_block}};
    gyre_loop *loop = nullptr;
    assert_ok(gyre_loop_new(&options, &loop));
    int status = GYRE_EPENDING;
    assert_ok(gyre_fiber_spawn(loop, sleep_forever, &status,
                               &(gyre_fiber_options){.is_background = true}, nullptr));
    run_turns(loop, 2, 0);
    assert_ok(run_on_new_thread(release_loop, loop));
    assert_status(status, -ECANCELED);
    assert_false(gyre_fiber_is_current());
    assert_ok(gyre_fiber_run(yield_once, nullptr, nullptr));
}

static int sleep_ten_seconds(void *status, gyre_value *) {
    return *(int *)status = gyre_fiber_sleep(GYRE_SECONDS(10));
}

static int sleep_in_shield(void *status, gyre_value *) {
    GYRE_SHIELD(shield, GYRE_FOREVER);
    gyre_scope_spawn(&shield, sleep_forever, status, nullptr, nullptr);
    return gyre_scope_end(&shield, 0);
}

static void the_drain_waits_for_fibers_and_then_cancels_background_fibers(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    int foreground_status = GYRE_EPENDING, background_status = GYRE_EPENDING;
    assert_ok(gyre_fiber_spawn(loop, sleep_ten_seconds, &foreground_status, nullptr, nullptr));
    assert_ok(gyre_fiber_spawn(loop, sleep_in_shield, &background_status,
                               &(gyre_fiber_options){.is_background = true}, nullptr));
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_MINUTES(1), nullptr));
    advance_clock(*state, 0);
    advance_clock(*state, GYRE_SECONDS(9));
    assert_status(background_status, GYRE_EPENDING);
    advance_clock(*state, GYRE_SECONDS(1));
    assert_int_equal(gyre_loop_state(loop), GYRE_TERMINATED);
    assert_ok(foreground_status);
    assert_status(background_status, -ECANCELED);
    assert_status(gyre_fiber_spawn(loop, return_argument, nullptr, nullptr, nullptr),
                  GYRE_ESHUTDOWN);
}

static void every_fiber_returns_after_a_timeout_or_an_immediate_shutdown(void **state) {
    loop_fixture *fixture = *state;
    for (int variant = 0; variant < 4; variant++) {
        gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
        int statuses[TSAN_SCALED(1000)] = {};
        for (size_t i = 0; i < COUNT_OF(statuses); i++)
            assert_ok(gyre_fiber_spawn(loop, sleep_in_shield, &statuses[i], nullptr, nullptr));
        if (variant & 1) advance_clock(fixture, 0);
        if (variant & 2) gyre_loop_shutdown_now(loop);
        assert_ok(gyre_loop_shutdown(loop, 0, GYRE_SECONDS(1), nullptr));
        advance_clock(fixture, GYRE_SECONDS(1));
        assert_int_equal(gyre_loop_state(loop), GYRE_TERMINATED);
        for (size_t i = 0; i < COUNT_OF(statuses); i++) assert_status(statuses[i], -ECANCELED);
        assert_ok(gyre_loop_free(loop));
        fixture->loop = nullptr;
    }
}

static int run_nested_main(void *arg, gyre_value *result) {
    assert_status(gyre_fiber_run(return_argument, nullptr, nullptr), -EDEADLK);
    *result = (gyre_value){arg, count_call};
    return gyre_fiber_sleep(1);
}

static void run_returns_the_outcome_of_the_main_fiber(void **) {
    atomic_int destroyed_count = 0;
    void *value = nullptr;
    assert_ok(gyre_fiber_run(run_nested_main, &destroyed_count, &value));
    assert_ptr_equal(value, &destroyed_count);
    assert_int_equal(destroyed_count, 0);
    assert_ok(gyre_fiber_run(run_nested_main, &destroyed_count, nullptr));
    assert_int_equal(destroyed_count, 1);
    assert_status(gyre_fiber_run(return_status, (void *)-EIO, nullptr), -EIO);
}

int main() {
    const struct CMUnitTest tests[] = {
        fiber_test(a_fiber_delivers_its_value_or_error),
        virtual_time_fiber_test(a_failure_without_a_future_is_logged),
        fiber_test(fibers_yield_in_turn),
        virtual_time_fiber_test(a_yield_lets_tasks_run),
        virtual_time_fiber_test(a_sleep_lasts_until_its_deadline),
        virtual_time_fiber_test(a_fiber_that_never_blocks_obeys_the_time_slice),
        virtual_time_fiber_test(cancelling_the_future_interrupts_the_fiber),
        virtual_time_fiber_test(an_interruption_cancels_the_awaited_future_unless_it_is_shared),
        virtual_time_fiber_test(a_late_result_is_destroyed),
        fiber_test(invalid_arguments_are_reported),
        fiber_test(a_wait_outside_a_fiber_is_an_error_that_says_so),
        virtual_time_fiber_test(a_warm_spawn_and_await_allocate_nothing),
        loop_test(an_accepted_fiber_runs_whichever_allocation_fails),
        loop_test(fibers_are_spawned_and_awaited_across_loops),
        fiber_test(a_blocking_call_is_cancelled_only_before_it_starts),
        fiber_test(an_interrupted_await_gets_the_channel_that_another_loop_is_opening),
        loop_test(a_closing_loop_waits_for_a_running_blocking_call),
        loop_test(a_blocking_call_may_depend_on_a_fiber_of_a_closing_loop),
        cmocka_unit_test(a_caller_run_loop_may_terminate_on_another_thread),
        loop_test(the_drain_waits_for_fibers_and_then_cancels_background_fibers),
        loop_test(every_fiber_returns_after_a_timeout_or_an_immediate_shutdown),
        cmocka_unit_test(run_returns_the_outcome_of_the_main_fiber),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
