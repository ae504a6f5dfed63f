/* A gyre loop embedded in libuv. Each step triggers the next, so a lost wake-up times out. */
#include "support/socket_pair.h"
#include <uv.h>

enum { ROUND_COUNT = 20 };

static gyre_loop *embedded_loop;
static uv_loop_t host_loop;
static uv_poll_t poll_handle;
static uv_prepare_t prepare_handle;
static uv_timer_t deadline_timer, timeout_timer, submit_timer;
static gyre_timer timer;
static socket_pair pair;

static void on_readable(uv_poll_t *, int status, int) {
    assert_ok(status);
    run_turns(embedded_loop, 1, 0);
}

static void on_deadline(uv_timer_t *) {
    run_turns(embedded_loop, 1, 0);
}

static void set_deadline(uv_prepare_t *) {
    int timeout = gyre_loop_timeout_ms(embedded_loop);
    /* Pending tasks get no deadline, which checks that the loop's descriptor signals them. */
    bool has_tasks = get_loop_stats(embedded_loop).tasks_waiting > 0;
    if (timeout < 0 || has_tasks)
        uv_timer_stop(&deadline_timer);
    else
        uv_timer_start(&deadline_timer, on_deadline, (uint64_t)timeout, 0);
}

static void on_test_timeout(uv_timer_t *handle) {
    uv_stop(handle->loop);
}

static void start_timer(void *, int) {
    assert_ok(gyre_timer_start(&timer, GYRE_MS(1)));
}

static int submit_task(void *arg) {
    return gyre_loop_submit(embedded_loop, start_timer, arg);
}

static void submit_from_another_thread(uv_timer_t *handle) {
    assert_ok(run_on_new_thread(submit_task, handle));
}

static void send_byte(void *arg, int status) {
    if (!status) pair_send(arg);
}

static void start_next_round(void *arg, int status, unsigned events) {
    pair_read(arg, status, events);
    if (pair.bytes_read == ROUND_COUNT) {
        uv_stop(&host_loop);
        return;
    }
    if (pair.bytes_read % 2) assert_ok(gyre_loop_rebuild(embedded_loop, nullptr));
    uv_timer_start(&submit_timer, submit_from_another_thread, 1, 0);
}

static void close_handle(uv_handle_t *handle, void *) {
    uv_close(handle, nullptr);
}

/* Contract: caller-run. libuv keeps a signal pipe for the life of the process, so the fixture
 * cannot be used. */
static void libuv_drives_tasks_timers_and_io_across_rebuilds(void **) {
    assert_ok(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &embedded_loop));
    gyre_timer_init(&timer, embedded_loop, send_byte, &pair);
    pair_watch(&pair, embedded_loop, GYRE_READABLE, start_next_round);
    assert_ok(uv_loop_init(&host_loop));
    assert_ok(uv_poll_init(&host_loop, &poll_handle, gyre_loop_fd(embedded_loop)));
    assert_ok(uv_poll_start(&poll_handle, UV_READABLE, on_readable));
    assert_ok(uv_prepare_init(&host_loop, &prepare_handle));
    assert_ok(uv_prepare_start(&prepare_handle, set_deadline));
    assert_ok(uv_timer_init(&host_loop, &deadline_timer));
    assert_ok(uv_timer_init(&host_loop, &submit_timer));
    assert_ok(uv_timer_init(&host_loop, &timeout_timer));
    assert_ok(
        uv_timer_start(&timeout_timer, on_test_timeout, (uint64_t)(TEST_TIMEOUT / GYRE_MS(1)), 0));

    pair_send(&pair);
    uv_run(&host_loop, UV_RUN_DEFAULT);
    assert_int_equal(pair.bytes_read, ROUND_COUNT);
    assert_int_equal(get_loop_stats(embedded_loop).rebuilds, ROUND_COUNT / 2);

    uv_walk(&host_loop, close_handle, nullptr);
    uv_run(&host_loop, UV_RUN_DEFAULT);
    assert_ok(uv_loop_close(&host_loop));
    pair_close(&pair);
    assert_ok(gyre_loop_free(embedded_loop));
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(libuv_drives_tasks_timers_and_io_across_rebuilds),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
