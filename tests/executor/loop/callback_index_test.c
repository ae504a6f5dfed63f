/* Removing listeners and shutdown hooks by their function and argument. */
#include "support/futures.h"
#include <time.h>

/* Removing LARGE_COUNT callbacks takes a minute in quadratic time, and 0.1 s in linear time. */
enum { LARGE_COUNT = 150000, KEY_COUNT = 40, OPERATION_COUNT = 4000 };

static char keys[LARGE_COUNT];
static char *called_keys[OPERATION_COUNT];
static size_t call_count;

static void record_hook(void *key, int) {
    if (call_count < COUNT_OF(called_keys)) called_keys[call_count] = key;
    call_count++;
}

static void record_listener(void *key, gyre_future *) {
    record_hook(key, 0);
}

static int64_t get_cpu_time() {
    struct timespec time;
    assert_ok(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time));
    return GYRE_SECONDS(time.tv_sec) + time.tv_nsec;
}

/* If `future` is null, these two functions use the shutdown hooks of `loop`. */
static int add_callback(gyre_loop *loop, gyre_future *future, char *key) {
    return future ? gyre_future_listen(future, record_listener, key)
                  : gyre_loop_add_shutdown_hook(loop, record_hook, key);
}

static int remove_callback(gyre_loop *loop, gyre_future *future, char *key) {
    return future ? gyre_future_unlisten(future, record_listener, key)
                  : gyre_loop_remove_shutdown_hook(loop, record_hook, key);
}

/* A `stride` of LARGE_COUNT - 1 removes the newest first. */
static void assert_removal_is_not_quadratic(gyre_loop *loop, gyre_future *future, size_t stride) {
    for (size_t i = 0; i < LARGE_COUNT; i++) assert_ok(add_callback(loop, future, &keys[i]));
    int64_t deadline = get_cpu_time() + GYRE_SECONDS(10);
    for (size_t i = 1; i <= LARGE_COUNT; i++) {
        assert_ok(remove_callback(loop, future, &keys[i * stride % LARGE_COUNT]));
        if (i % 1000 == 0) assert_true(get_cpu_time() < deadline);
    }
}

static void many_listeners_are_removed_in_any_order_in_linear_time(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop);
    assert_removal_is_not_quadratic(loop, gyre_promise_future(promise), LARGE_COUNT - 1);
    assert_removal_is_not_quadratic(loop, gyre_promise_future(promise), 92683);
    gyre_promise_release(promise);
}

static void many_hooks_are_removed_in_linear_time(void **state) {
    assert_removal_is_not_quadratic(start_manual_loop(*state, (gyre_loop_options){}), nullptr,
                                    LARGE_COUNT - 1);
}

static char *expected_keys[OPERATION_COUNT];

/* Applies random operations, with many duplicates, to the callbacks and to `expected_keys`.
 * Returns how many callbacks remain. */
static size_t apply_random_operations(gyre_loop *loop, gyre_future *future, uint64_t seed) {
    size_t count = 0;
    for (int i = 0; i < OPERATION_COUNT; i++) {
        char *key = &keys[next_random(&seed) % KEY_COUNT];
        if (next_random(&seed) % 100 < 48) {
            assert_ok(add_callback(loop, future, expected_keys[count++] = key));
            continue;
        }
        size_t index = 0;
        while (index < count && expected_keys[index] != key) index++;
        assert_status(remove_callback(loop, future, key), index < count ? 0 : -ENOENT);
        if (index == count) continue;
        for (count--; index < count; index++) expected_keys[index] = expected_keys[index + 1];
    }
    call_count = 0;
    return count;
}

static void assert_expected_calls(size_t expected_count) {
    assert_int_equal(call_count, expected_count);
    assert_memory_equal(called_keys, expected_keys, expected_count * sizeof(char *));
}

/* Contract: listeners */
static void removal_selects_the_oldest_duplicate_and_preserves_the_order(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    for (uint64_t seed = 1; seed <= 10; seed++) {
        gyre_promise *promise = new_promise(loop);
        size_t listener_count = apply_random_operations(loop, gyre_promise_future(promise), seed);
        gyre_promise_release(promise);
        advance_clock(*state, 0);
        assert_expected_calls(listener_count);
    }
    size_t hook_count = apply_random_operations(loop, nullptr, 1);
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_FOREVER, nullptr));
    assert_ok(gyre_loop_run(loop));
    assert_expected_calls(hook_count);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(many_listeners_are_removed_in_any_order_in_linear_time),
        loop_test(many_hooks_are_removed_in_linear_time),
        loop_test(removal_selects_the_oldest_duplicate_and_preserves_the_order),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
