/* Loops start, rebuild their selector and stop while one thread submits tasks. Another thread opens
 * pipes, which reuse the loops' descriptor numbers. */
#include "support/faulty_selector.h"
#include "support/socket_pair.h"
#include <sched.h>
#include <unistd.h>

enum { LOOP_COUNT = 500 };

static faulty_selector selector;
static atomic_bool should_stop;
static atomic_long accepted_count, error_count;
static spy task;

static void *open_pipes(void *arg) {
    for (int pipe_fds[2]; !should_stop && pipe(pipe_fds) == 0;) {
        sched_yield();
        error_count += is_readable(pipe_fds[0]);
        error_count += close(pipe_fds[0]) != 0;
        error_count += close(pipe_fds[1]) != 0;
    }
    return arg;
}

static void *submit_until_shutdown(void *loop) {
    int error = 0;
    for (; !(error = gyre_loop_submit(loop, spy_task, &task)); sched_yield()) accepted_count++;
    error_count += error != GYRE_ESHUTDOWN;
    return nullptr;
}

/* Contract: exactly-once, selector-rebuild */
static void no_wakeup_writes_to_a_reused_fd_and_no_task_is_lost(void **state) {
    loop_fixture *fixture = *state;
    pthread_t opener, submitter;
    fixture->selector = faulty_selector_init(&selector);
    gyre_loop_options options = {.strategy = {.decide = gyre_select_no_spin}};
    /* Delays each waking thread inside the selector's `wake`, which aborts if the selector is
     * closed meanwhile. */
    selector.wake_delay = GYRE_US(50);
    assert_ok(pthread_create(&opener, nullptr, open_pipes, nullptr));
    for (int i = 0; i < LOOP_COUNT; i++) {
        gyre_loop *loop = start_loop(fixture, options);
        assert_ok(pthread_create(&submitter, nullptr, submit_until_shutdown, loop));
        if (i % 2) assert_ok(gyre_loop_rebuild(loop, nullptr));
        sleep_for(GYRE_US(i % 200));
        gyre_loop_shutdown_now(loop);
        assert_ok(pthread_join(submitter, nullptr));
        fixture->loop = nullptr;
        assert_ok(gyre_loop_free(loop));
    }
    should_stop = true;
    assert_ok(pthread_join(opener, nullptr));
    assert_int_equal(error_count, 0);
    assert_int_equal(task.calls, accepted_count);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(no_wakeup_writes_to_a_reused_fd_and_no_task_is_lost),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
