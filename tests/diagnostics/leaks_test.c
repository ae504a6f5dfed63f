/* The leak report, which lists the call stacks that allocated unreleased objects. */
#include "support/futures.h"
#include "support/peer_socket.h"

#include <stdlib.h>

/* Keeps a function in the call stack: it is not inlined, and makes no tail call. */
#define ALLOCATING_FUNCTION static __attribute__((noinline)) void

static gyre_buffer *buffers[3];
static gyre_promise *promise;
static volatile size_t buffer_count = COUNT_OF(buffers); /* so that no loop is unrolled */

ALLOCATING_FUNCTION make_buffers(gyre_loop *loop) {
    for (size_t i = 0; i < buffer_count; i++)
        buffers[i] = gyre_buffer_copy(gyre_loop_buffers(loop), "leak", 4);
}

ALLOCATING_FUNCTION make_promise(gyre_loop *loop) {
    promise = new_promise(loop);
}

ALLOCATING_FUNCTION make_channel(gyre_loop *loop, peer_socket *peer, gyre_channel **channel) {
    assert_ok(gyre_channel_adopt(loop, peer_create_pair(peer, false), nullptr, channel));
}

static void release_buffers() {
    for (size_t i = 0; i < COUNT_OF(buffers); i++) gyre_buffer_release(buffers[i]);
}

static gyre_loop *start_tracking(loop_fixture *fixture) {
    return start_manual_loop(fixture, (gyre_loop_options){.track_leaks = true});
}

static void free_loop(loop_fixture *fixture) {
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
}

static void assert_logged(loop_fixture *fixture, const char *text) {
    if (!log_contains(&fixture->log, text)) fail_msg("%s is not in %s", text, fixture->log.text);
}

static void buffers_with_one_call_stack_are_reported_together(void **state) {
    make_buffers(start_tracking(*state));
    free_loop(*state);
    assert_logged(*state, "3 unreleased buffers (");
    assert_logged(*state, "make_buffers (leaks_test+0x");
    release_buffers();
}

static void fill_caches_and_allocate(void *loop, int) {
    gyre_buffer_release(gyre_buffer_copy(gyre_loop_buffers(loop), "used", 4));
    gyre_promise *used = nullptr;
    if (gyre_promise_new(loop, &used) == 0) gyre_promise_release(used);
    make_buffers(loop);
    make_promise(loop);
}

static void no_cache_hides_where_an_object_was_allocated(void **state) {
    gyre_loop *loop = start_tracking(*state);
    assert_ok(gyre_loop_submit(loop, fill_caches_and_allocate, loop));
    free_loop(*state);
    assert_logged(*state, "3 unreleased buffers (");
    assert_logged(*state, "1 unreleased future (");
    assert_logged(*state, "make_promise (");
    release_buffers();
    gyre_promise_release(promise);
}

static void a_channel_is_reported(void **state) {
    peer_socket peer;
    gyre_channel *channel = nullptr;
    loop_fixture *fixture = *state;
    make_channel(start_tracking(fixture), &peer, &channel);
    peer_close(&peer);
    run_until(fixture, !gyre_channel_is_open(channel));
    free_loop(fixture);
    assert_logged(fixture, "1 unreleased channel (");
    assert_logged(fixture, "make_channel (");
    gyre_channel_release(channel);
}

static void a_running_loop_reports_on_request(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){.track_leaks = true});
    make_buffers(loop);
    assert_int_equal(gyre_loop_report_leaks(loop), 3);
    fixture->heap.fail_in = 1;
    assert_int_equal(gyre_loop_report_leaks(loop), -ENOMEM);
    release_buffers();
    assert_int_equal(gyre_loop_report_leaks(loop), 0);
}

static void a_group_reports_only_the_programs_leaks(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop_options options =
        get_fixture_options(fixture, (gyre_loop_options){.name = "w", .track_leaks = true});
    gyre_group *group = nullptr;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &options}, &group));
    flush_tasks(gyre_group_loop(group, 0));
    make_promise(gyre_group_loop(group, 1));
    assert_ok(gyre_group_free(group));
    assert_logged(fixture, "w-1: 1 unreleased future (");
    assert_false(log_contains(&fixture->log, "w-0"));
    gyre_promise_release(promise);
}

static void tracking_is_disabled_by_default(void **state) {
    loop_fixture *fixture = *state;
    assert_int_equal(unsetenv("GYRE_TRACK_LEAKS"), 0);
    assert_int_equal(gyre_loop_report_leaks(start_loop(fixture, (gyre_loop_options){})), -ENOTSUP);
    free_loop(fixture);
    assert_int_equal(setenv("GYRE_TRACK_LEAKS", "1", 1), 0);
    assert_int_equal(gyre_loop_report_leaks(start_loop(fixture, (gyre_loop_options){})), 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(buffers_with_one_call_stack_are_reported_together),
        loop_test(no_cache_hides_where_an_object_was_allocated),
        loop_test(a_channel_is_reported),
        loop_test(a_running_loop_reports_on_request),
        loop_test(a_group_reports_only_the_programs_leaks),
        loop_test(tracking_is_disabled_by_default),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
