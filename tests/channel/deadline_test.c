/* gyre_deadline, and the timeouts that are built on it, with a late loop and a slow reader. */
#include "support/spy.h"
#include "support/test_connection.h"
#include <stdlib.h>

static constexpr int64_t TIMEOUT = GYRE_SECONDS(8);

static void a_deadline_expires_once_after_its_last_start(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    spy expired = {};
    gyre_deadline deadline;
    gyre_deadline_init(&deadline, connection->channel, spy_task, &expired);
    assert_false(gyre_deadline_is_active(&deadline));
    for (int i = 0; i < 3; i++) {
        assert_ok(gyre_deadline_start(&deadline, TIMEOUT));
        advance_clock(connection->fixture, TIMEOUT - 1);
    }
    assert_not_called(expired);
    assert_true(gyre_deadline_is_active(&deadline));
    advance_clock(connection->fixture, 1);
    assert_called_once(expired, 0);
    assert_false(gyre_deadline_is_active(&deadline));
}

static void a_shorter_timeout_a_stop_and_a_shutdown_take_effect(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy shortened = {}, stopped = {}, cancelled = {};
    spy *spies[] = {&shortened, &stopped, &cancelled};
    gyre_deadline deadlines[3];
    advance_clock(fixture, 0);
    for (size_t i = 0; i < 3; i++) {
        gyre_deadline_init_on_loop(&deadlines[i], loop, spy_task, spies[i]);
        assert_ok(gyre_deadline_start(&deadlines[i], GYRE_MINUTES(10)));
    }
    assert_ok(gyre_deadline_start(&deadlines[0], 1));
    assert_ok(gyre_deadline_start(&deadlines[1], GYRE_FOREVER));
    assert_ok(gyre_deadline_stop(&(gyre_deadline){}));
    assert_status(gyre_deadline_start(&(gyre_deadline){}, 1), -EINVAL);
    advance_clock(fixture, 1);
    assert_called_once(shortened, 0);
    assert_ok(gyre_loop_shutdown(loop, 0, 0, nullptr));
    assert_ok(gyre_loop_run(loop));
    assert_not_called(stopped);
    assert_called_once(cancelled, -ECANCELED);
}

/* More events than one wait returns, on either backend. */
enum { CONNECTION_COUNT = 700 };

static int add_read_timeout(gyre_channel *channel, void *) {
    return gyre_read_timeout_add(channel, TIMEOUT, nullptr);
}

static void after_a_stall_only_silent_peers_time_out(void **state) {
    loop_fixture *fixture = ((test_connection *)*state)->fixture;
    test_connection *connections = calloc(CONNECTION_COUNT, sizeof *connections);
    for (size_t i = 0; i < CONNECTION_COUNT; i++) {
        connections[i].fixture = fixture;
        open_unix_connection(&connections[i], (gyre_channel_options){.setup = add_read_timeout});
    }
    for (size_t i = 1; i < CONNECTION_COUNT; i++) peer_send_text(&connections[i].peer, "in time");
    advance_clock(fixture, 2 * TIMEOUT);
    for (size_t i = 1; i < CONNECTION_COUNT; i++) {
        run_until(fixture, connections[i].reads || !gyre_channel_is_open(connections[i].channel));
        assert_true(gyre_channel_is_open(connections[i].channel));
    }
    run_until(fixture, !gyre_channel_is_open(connections[0].channel));
    for (size_t i = 0; i < CONNECTION_COUNT; i++) finish_connection(&connections[i]);
    free(connections);
}

enum { FRAME_SIZE = 150000 };

static int add_timed_framing(gyre_channel *channel, void *) {
    return gyre_framing_add(
        channel,
        &(gyre_framing){.kind = GYRE_FRAMING_FIXED, .size = FRAME_SIZE, .timeout = TIMEOUT});
}

static void a_frame_that_arrived_in_time_is_read_whole(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.setup = add_timed_framing});
    assert_ok(gyre__os->setsockopt(connection->peer.fd, SOL_SOCKET, SO_SNDBUF, &(int){FRAME_SIZE},
                                   sizeof(int)));
    assert_true(peer_send_pattern(&connection->peer, 1));
    run_until_idle(connection->fixture);
    assert_true(peer_send_pattern(&connection->peer, FRAME_SIZE));
    advance_clock(connection->fixture, 2 * TIMEOUT);
    run_until(connection->fixture, connection->reads || !gyre_channel_is_open(connection->channel));
    assert_int_equal(connection->bytes_read, FRAME_SIZE);
}

static int add_line_framing(gyre_channel *channel, void *) {
    return gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE});
}

static void by_default_a_frame_without_progress_fails_after_a_minute(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection,
                         (gyre_channel_options){.setup = add_line_framing, .linger = GYRE_OFF});
    advance_clock(connection->fixture, GYRE_MINUTES(10));
    for (int i = 0; i < 3; i++) {
        peer_send_text(&connection->peer, "x");
        run_until_idle(connection->fixture);
        advance_clock(connection->fixture, GYRE_SECONDS(59));
    }
    assert_true(gyre_channel_is_open(connection->channel));
    advance_clock(connection->fixture, GYRE_SECONDS(1));
    assert_false(gyre_channel_is_open(connection->channel));
    assert_closes(connection, GYRE_CLOSED_BY_TIMEOUT, GYRE_EFRAMETIMEOUT);
}

/* The reply fits into the kernel's queue, and the peer takes several timeouts to read it. */
static void a_shrinking_send_queue_is_progress(void **state) {
    enum { STEP_SIZE = 4000, STEP_COUNT = 20 };
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.setup = add_read_timeout});
    for (int i = 0; i < STEP_COUNT; i++) {
        assert_ok(write_pattern(connection, STEP_SIZE));
        run_until_idle(connection->fixture);
    }
    assert_int_equal(gyre_channel_queued(connection->channel), 0);
    for (int i = 0; i < STEP_COUNT - 4; i++) {
        assert_true(peer_receive_pattern(&connection->peer, connection->peer.received + STEP_SIZE));
        advance_clock(connection->fixture, TIMEOUT / 2);
        assert_true(gyre_channel_is_open(connection->channel));
    }
    advance_clock(connection->fixture, TIMEOUT);
    assert_false(gyre_channel_is_open(connection->channel));
}

static void heartbeats_that_the_peer_reads_are_not_progress(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.setup = add_read_timeout});
    for (int i = 0; i < 4; i++) {
        assert_ok(write_pattern(connection, 10));
        run_until(connection->fixture,
                  peer_receive_pattern(&connection->peer, connection->bytes_written));
        advance_clock(connection->fixture, TIMEOUT / 4);
    }
    assert_false(gyre_channel_is_open(connection->channel));
}

typedef struct {
    gyre_deadline deadline;
    int64_t timeout, stall, stall_end_time, expiry_time;
} stall_fixture;

static void record_expiry(void *arg, int) {
    ((stall_fixture *)arg)->expiry_time = gyre_now();
}

static void start_and_block(void *arg, int) {
    stall_fixture *stall = arg;
    gyre_deadline_start(&stall->deadline, stall->timeout);
    sleep_for(stall->stall);
    stall->stall_end_time = gyre_now();
}

/* A request is sent only after its callback returns, so the peer's timeout starts then. */
static void time_in_a_blocked_callback_extends_the_deadline(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){.caller_run = true});
    stall_fixture stall = {.timeout = GYRE_MS(100), .stall = GYRE_MS(150)};
    gyre_deadline_init_on_loop(&stall.deadline, loop, record_expiry, &stall);
    assert_ok(gyre_loop_submit(loop, start_and_block, &stall));
    while (!stall.expiry_time) assert_ok(gyre_loop_run_once(loop, GYRE_FOREVER));
    assert_true(stall.expiry_time - stall.stall_end_time >= stall.timeout);
}

static void block_briefly(void *, int status) {
    if (!status) sleep_for(GYRE_MS(25));
}

static void a_deadline_expires_on_a_loop_that_is_always_blocked(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){.caller_run = true});
    stall_fixture stall = {};
    gyre_deadline_init_on_loop(&stall.deadline, loop, record_expiry, &stall);
    assert_ok(gyre_loop_run_once(loop, 0));
    assert_ok(gyre_deadline_start(&stall.deadline, GYRE_MS(40)));
    for (int turn = 0; !stall.expiry_time; turn++) {
        assert_true(turn < 40);
        assert_ok(gyre_loop_submit(loop, block_briefly, nullptr));
        assert_ok(gyre_loop_run_once(loop, 0));
    }
}

int main() {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit)) return 1;
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit)) return 1;
    const struct CMUnitTest tests[] = {
        connection_test(a_deadline_expires_once_after_its_last_start),
        loop_test(a_shorter_timeout_a_stop_and_a_shutdown_take_effect),
        connection_test(after_a_stall_only_silent_peers_time_out),
        connection_test(a_frame_that_arrived_in_time_is_read_whole),
        connection_test(by_default_a_frame_without_progress_fails_after_a_minute),
        connection_test(a_shrinking_send_queue_is_progress),
        connection_test(heartbeats_that_the_peer_reads_are_not_progress),
        loop_test(time_in_a_blocked_callback_extends_the_deadline),
        loop_test(a_deadline_expires_on_a_loop_that_is_always_blocked),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
