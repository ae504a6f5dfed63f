/* Moving to a new selector on request. */
#include "support/faulty_selector.h"
#include "support/socket_pair.h"
#include <unistd.h>

static faulty_selector selector;
static socket_pair healthy_pair, other_pair;

static gyre_loop *start_with_two_watchers(loop_fixture *fixture) {
    gyre_loop *loop = start_virtual_loop(fixture, &selector, (gyre_loop_options){});
    pair_watch(&other_pair, loop, GYRE_READABLE, pair_read);
    pair_watch(&healthy_pair, loop, GYRE_READABLE, pair_read);
    return loop;
}

static int rebuild_and_get_status(loop_fixture *fixture) {
    gyre_future *done = nullptr;
    assert_ok(gyre_loop_rebuild(fixture->loop, &done));
    advance_clock(fixture, 0);
    int status = gyre_future_status(done);
    gyre_future_release(done);
    return status;
}

static void check_healthy_pair_and_close(gyre_loop *loop) {
    pair_send(&healthy_pair);
    run_turns(loop, 1, 0);
    assert_int_equal(healthy_pair.bytes_read, 1);
    pair_close(&healthy_pair);
    pair_close(&other_pair);
}

/* Contract: selector-rebuild */
static void watchers_move_with_their_interest_and_argument(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_two_watchers(fixture);
    int descriptor_count = count_descriptors();
    assert_ok(gyre_watcher_set_interest(other_pair.watcher, GYRE_WRITABLE));
    assert_ok(rebuild_and_get_status(fixture));
    assert_int_equal(selector.opens, 2);
    assert_int_equal(selector.closes, 1);
    assert_int_equal(get_loop_stats(loop).rebuilds, 1);
    assert_int_equal(count_descriptors(), descriptor_count);
    other_pair.seen.events = 0;
    pair_send(&other_pair);
    run_turns(loop, 1, 0);
    assert_int_equal(other_pair.seen.events, GYRE_WRITABLE);
    check_healthy_pair_and_close(loop);
}

static void send_to_other(void *, int) {
    pair_send(&other_pair);
}

/* Contract: selector-rebuild */
static void a_byte_that_arrives_just_before_the_move_is_not_lost(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_two_watchers(fixture);
    assert_ok(gyre_loop_submit(loop, send_to_other, nullptr));
    assert_ok(rebuild_and_get_status(fixture));
    run_turns(loop, 1, 0);
    assert_int_equal(other_pair.bytes_read, 1);
    check_healthy_pair_and_close(loop);
}

/* Contract: selector-rebuild */
static void the_old_selector_stays_if_no_new_one_opens(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_two_watchers(fixture);
    selector.open_error = -EMFILE;
    assert_status(rebuild_and_get_status(fixture), -EMFILE);
    assert_int_equal(selector.closes, 0);
    assert_int_equal(get_loop_stats(loop).rebuilds, 0);
    assert_true(log_contains(&fixture->log, gyre_strerror(-EMFILE)));
    check_healthy_pair_and_close(loop);
}

static void assert_other_watcher_fails(loop_fixture *fixture, int error) {
    assert_ok(rebuild_and_get_status(fixture));
    assert_ok(rebuild_and_get_status(fixture));
    assert_int_equal(other_pair.seen.calls, 1);
    assert_status(other_pair.seen.status, error);
    assert_status(gyre_watcher_set_interest(other_pair.watcher, GYRE_WRITABLE), error);
}

/* Contract: selector-rebuild */
static void a_watcher_that_cannot_move_ends_with_the_error(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_two_watchers(fixture);
    selector.start_error = -ENOSPC;
    selector.start_error_fd = other_pair.local_fd;
    assert_other_watcher_fails(fixture, -ENOSPC);
    check_healthy_pair_and_close(loop);
}

/* Contract: selector-rebuild */
static void a_watcher_does_not_move_to_a_file_that_reused_its_descriptor(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_two_watchers(fixture);
    socket_pair unrelated_pair;
    pair_open(&unrelated_pair);
    assert_int_equal(dup2(unrelated_pair.local_fd, other_pair.local_fd), other_pair.local_fd);
    pair_send(&unrelated_pair);
    assert_other_watcher_fails(fixture, -EBADF);
    assert_int_equal(other_pair.bytes_read, 0);
    pair_close(&unrelated_pair);
    check_healthy_pair_and_close(loop);
}

/* Contract: selector-rebuild */
static void another_thread_can_request_a_rebuild_and_wake_the_new_selector(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){});
    for (int i = 0; i < 200; i++) {
        assert_ok(gyre_loop_rebuild(loop, nullptr));
        if (i % 2) wait_for_sleep(loop);
        flush_tasks(loop);
    }
    assert_int_equal(get_loop_stats(loop).rebuilds, 200);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(watchers_move_with_their_interest_and_argument),
        loop_test(a_byte_that_arrives_just_before_the_move_is_not_lost),
        loop_test(the_old_selector_stays_if_no_new_one_opens),
        loop_test(a_watcher_that_cannot_move_ends_with_the_error),
        loop_test(a_watcher_does_not_move_to_a_file_that_reused_its_descriptor),
        loop_test(another_thread_can_request_a_rebuild_and_wake_the_new_selector),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
