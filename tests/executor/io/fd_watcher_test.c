/* Watching descriptors. */
#include "support/servers.h"
#include "support/socket_pair.h"
#include <fcntl.h>
#include <gyre/socket.h>
#include <unistd.h>

static socket_pair pairs[2], idle_pair;

/* Runs one turn and returns the reported events, or 0 if there was no callback. */
static unsigned collect_events(gyre_loop *loop, spy *recorder) {
    long call_count = recorder->calls;
    recorder->events = 0;
    run_turns(loop, 1, 0);
    assert_int_equal(recorder->calls - call_count, recorder->events != 0);
    return recorder->events;
}

/* Contract: fd-watchers */
static void events_follow_the_interest_set_and_repeat(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    pair_watch(pairs, loop, GYRE_READABLE, pair_record_event);
    assert_int_equal(collect_events(loop, &pairs->seen), 0);
    pair_send(pairs);
    const unsigned interests[] = {GYRE_READABLE, GYRE_READABLE, GYRE_WRITABLE, 0,
                                  GYRE_READABLE | GYRE_WRITABLE};
    for (size_t i = 0; i < COUNT_OF(interests); i++) {
        assert_ok(gyre_watcher_set_interest(pairs->watcher, interests[i]));
        assert_int_equal(collect_events(loop, &pairs->seen), interests[i]);
    }
    pair_unwatch(pairs);
    assert_int_equal(collect_events(loop, &pairs->seen), 0);
    pair_close(pairs);
}

/* Contract: fd-watchers */
static void a_hangup_is_reported_with_the_interest_set_unless_the_set_is_empty(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    int fds[2];
    spy recorder = {};
    gyre_watcher *watcher = nullptr;
    assert_ok(pipe(fds));
    assert_ok(gyre_watcher_new(loop, fds[0], 0, spy_watcher, &recorder, &watcher));
    close(fds[1]);
    assert_int_equal(collect_events(loop, &recorder), 0);
    assert_false(is_readable(gyre_loop_fd(loop)));
    assert_ok(gyre_watcher_set_interest(watcher, GYRE_READABLE));
    assert_int_equal(collect_events(loop, &recorder), GYRE_READABLE | GYRE_HANGUP);
    assert_ok(gyre_watcher_free(watcher));
    close(fds[0]);
}

static int free_watcher(void *watcher) {
    return gyre_watcher_free(watcher);
}

static void invalid_calls_are_rejected(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    gyre_watcher *watcher = nullptr;
    int directory = open("/", O_RDONLY);
    pair_watch(pairs, loop, GYRE_READABLE, pair_record_event);
    assert_status(gyre_watcher_new(loop, pairs->peer, 0, nullptr, nullptr, &watcher), -EINVAL);
    assert_status(
        gyre_watcher_new(loop, pairs->peer, GYRE_HANGUP, pair_record_event, nullptr, &watcher),
        -EINVAL);
    assert_status(gyre_watcher_new(loop, -1, 0, pair_record_event, nullptr, &watcher), -EBADF);
    assert_status(gyre_watcher_new(loop, INT32_MAX, 0, pair_record_event, nullptr, &watcher),
                  -EBADF);
    assert_status(gyre_watcher_new(loop, directory, 0, pair_record_event, nullptr, &watcher),
                  -EPERM);
    assert_status(gyre_watcher_new(loop, pairs->local_fd, 0, pair_record_event, nullptr, &watcher),
                  -EEXIST);
    assert_status(gyre_watcher_set_interest(pairs->watcher, 64), -EINVAL);
    assert_status(run_on_new_thread(free_watcher, pairs->watcher), GYRE_EWRONGTHREAD);
    pair_send(pairs);
    assert_int_equal(collect_events(loop, &pairs->seen), GYRE_READABLE);
    close(directory);
    pair_close(pairs);
}

static socket_pair *get_other_pair(void *pair) {
    return &pairs[pair == pairs];
}

static void replace_other_pair(void *pair, int status, unsigned events) {
    pair_read(pair, status, events);
    socket_pair *other = get_other_pair(pair);
    int fd = other->local_fd;
    pair_close(other);
    pair_watch(&idle_pair, gyre_loop_current(), GYRE_READABLE, pair_record_event);
    assert_int_equal(idle_pair.local_fd, fd);
}

static void clear_other_interest(void *pair, int status, unsigned events) {
    pair_read(pair, status, events);
    assert_ok(gyre_watcher_set_interest(get_other_pair(pair)->watcher, 0));
}

static void close_both_pairs(void *pair, int status, unsigned events) {
    pair_read(pair, status, events);
    pair_close(pair);
    pair_close(get_other_pair(pair));
}

static void assert_only_one_of_two_is_called(loop_fixture *fixture, gyre_watcher_fn fn) {
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    for (int i = 0; i < 2; i++) {
        pair_watch(&pairs[i], loop, GYRE_READABLE, fn);
        pair_send(&pairs[i]);
    }
    run_turns(loop, 3, 0);
    assert_int_equal(pairs[0].seen.calls + pairs[1].seen.calls, 1);
    for (int i = 0; i < 2; i++) pair_close(&pairs[i]);
}

/* Contract: fd-watchers */
static void a_descriptor_reused_within_a_turn_gets_no_stale_event(void **state) {
    loop_fixture *fixture = *state;
    assert_only_one_of_two_is_called(fixture, replace_other_pair);
    assert_int_equal(idle_pair.seen.calls, 0);
    pair_close(&idle_pair);
}

/* Contract: fd-watchers */
static void a_change_of_interest_applies_to_the_same_turn(void **state) {
    loop_fixture *fixture = *state;
    assert_only_one_of_two_is_called(fixture, clear_other_interest);
}

/* Contract: timer-forms, fd-watchers */
static void watchers_can_be_freed_inside_a_callback(void **state) {
    loop_fixture *fixture = *state;
    assert_only_one_of_two_is_called(fixture, close_both_pairs);
}

/* Closes the pair without telling its watcher, and opens a pair with the same numbers. */
static void reopen_pair(socket_pair *pair) {
    socket_pair old_pair = *pair;
    pair->watcher = nullptr;
    pair_close(pair);
    pair_open(pair);
    assert_int_equal(pair->local_fd, old_pair.local_fd);
    pair->watcher = old_pair.watcher;
    pair->seen.calls = old_pair.seen.calls;
}

static void set_fd_follows_the_same_file_a_reused_number_or_another_descriptor(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    pair_watch(pairs, loop, GYRE_READABLE, pair_record_event);
    assert_ok(gyre_watcher_set_fd(pairs->watcher, pairs->local_fd, GYRE_WRITABLE));
    assert_int_equal(collect_events(loop, &pairs->seen), GYRE_WRITABLE);
    reopen_pair(pairs);
    assert_ok(gyre_watcher_set_fd(pairs->watcher, pairs->local_fd, GYRE_WRITABLE));
    assert_int_equal(collect_events(loop, &pairs->seen), GYRE_WRITABLE);
    pair_open(&pairs[1]);
    assert_ok(gyre_watcher_set_fd(pairs->watcher, pairs[1].local_fd, GYRE_READABLE));
    pair_send(pairs);
    assert_int_equal(collect_events(loop, &pairs->seen), 0);
    pair_send(&pairs[1]);
    assert_int_equal(collect_events(loop, &pairs->seen), GYRE_READABLE);
    pair_close(pairs);
    pair_close(&pairs[1]);
}

static void a_watcher_is_idle_after_a_failed_set_fd_until_the_next_succeeds(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    pair_watch(pairs, loop, GYRE_WRITABLE, pair_record_event);
    pair_watch(&pairs[1], loop, 0, pair_record_event);
    assert_status(gyre_watcher_set_fd(pairs->watcher, pairs->peer, GYRE_HANGUP), -EINVAL);
    assert_int_equal(collect_events(loop, &pairs->seen), GYRE_WRITABLE);
    assert_status(gyre_watcher_set_fd(pairs->watcher, pairs[1].local_fd, GYRE_WRITABLE), -EEXIST);
    assert_status(gyre_watcher_set_interest(pairs->watcher, GYRE_READABLE), -EEXIST);
    assert_status(gyre_watcher_set_fd(pairs->watcher, -1, GYRE_WRITABLE), -EBADF);
    assert_int_equal(collect_events(loop, &pairs->seen), 0);
    assert_ok(gyre_watcher_set_fd(pairs->watcher, pairs->local_fd, GYRE_WRITABLE));
    assert_int_equal(collect_events(loop, &pairs->seen), GYRE_WRITABLE);
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_loop_run(loop));
    assert_status(pairs->seen.status, -ECANCELED);
    assert_status(gyre_watcher_set_fd(pairs->watcher, pairs->peer, 0), GYRE_ESHUTDOWN);
    pair_close(pairs);
    pair_close(&pairs[1]);
}

static void reopen_other_pair(void *pair, int status, unsigned events) {
    pair_read(pair, status, events);
    socket_pair *other = get_other_pair(pair);
    reopen_pair(other);
    assert_ok(gyre_watcher_set_fd(other->watcher, other->local_fd, GYRE_READABLE));
}

static void set_fd_discards_a_collected_event_of_the_closed_file(void **state) {
    assert_only_one_of_two_is_called(*state, reopen_other_pair);
}

static void a_late_free_does_not_affect_the_channel_that_reused_the_number(void **state) {
    static const gyre_channel_options options = {.setup = set_up_echo};
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    pair_watch(pairs, loop, GYRE_READABLE, pair_record_event);
    run_turns(loop, 1, 0);
    reopen_pair(pairs);
    assert_ok(gyre_channel_adopt(loop, pairs->local_fd, &options, nullptr));
    pairs->local_fd = -1;
    run_turns(loop, 1, 0);
    assert_status(gyre_watcher_set_interest(pairs->watcher, GYRE_WRITABLE), -EBADF);
    pair_unwatch(pairs);
    assert_echoes(*state, &(peer_socket){.fd = pairs->peer});
    assert_not_called(pairs->seen);
    pair_close(pairs);
}

/* The duplicate keeps the closed file in the epoll set, as a forked child would. */
static void events_of_a_closed_file_that_has_a_duplicate_are_not_delivered(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    pair_watch(pairs, loop, GYRE_READABLE, pair_record_event);
    int duplicate_fd = dup(pairs->local_fd);
    reopen_pair(pairs);
    assert_ok(gyre_watcher_set_fd(pairs->watcher, pairs->local_fd, GYRE_READABLE));
    run_until((loop_fixture *)*state, get_loop_stats(loop).rebuilds == 1);
    assert_not_called(pairs->seen);
    pair_send(pairs);
    assert_int_equal(collect_events(loop, &pairs->seen), GYRE_READABLE);
    close(duplicate_fd);
    pair_close(pairs);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(events_follow_the_interest_set_and_repeat),
        loop_test(a_hangup_is_reported_with_the_interest_set_unless_the_set_is_empty),
        loop_test(invalid_calls_are_rejected),
        loop_test(a_descriptor_reused_within_a_turn_gets_no_stale_event),
        loop_test(a_change_of_interest_applies_to_the_same_turn),
        loop_test(watchers_can_be_freed_inside_a_callback),
        loop_test(set_fd_follows_the_same_file_a_reused_number_or_another_descriptor),
        loop_test(a_watcher_is_idle_after_a_failed_set_fd_until_the_next_succeeds),
        loop_test(set_fd_discards_a_collected_event_of_the_closed_file),
        loop_test(a_late_free_does_not_affect_the_channel_that_reused_the_number),
        loop_test(events_of_a_closed_file_that_has_a_duplicate_are_not_delivered),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
