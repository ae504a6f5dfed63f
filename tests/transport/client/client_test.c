/* Connecting to numeric addresses: results, cancellation and shutdown. */
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/socket_pair.h"
#include "support/spy.h"
#include "support/test_connection.h"
#include <gyre/client.h>

static gyre_future *start_connect(loop_fixture *fixture, gyre_client_options options,
                                  const gyre_channel_options *channel) {
    gyre_future *connected = nullptr;
    options.loop =
        fixture->loop ? fixture->loop : start_manual_loop(fixture, (gyre_loop_options){});
    assert_ok(gyre_client_connect(&options, channel, &connected));
    return connected;
}

static gyre_future *connect_to(loop_fixture *fixture, const char *address) {
    return start_connect(fixture, (gyre_client_options){.address = address}, nullptr);
}

static int wait_for_result(loop_fixture *fixture, gyre_future *connected) {
    run_until_complete(fixture, connected);
    return get_status_and_release(connected);
}

static plain_socket open_listener(const char *address) {
    plain_socket server = open_plain_socket(address, SOCK_STREAM);
    assert_ok(gyre__os->listen(server.fd, 0));
    return server;
}

/* Returns a listener whose backlog is full, so that connects to it stay pending. */
static plain_socket open_full_listener(const char *address, peer_socket *backlog_filler) {
    plain_socket server = open_listener(address);
    assert_ok(peer_connect(backlog_filler, &server.address));
    wait_until(is_readable(server.fd));
    return server;
}

static void a_connection_carries_data_on_each_kind_of_socket(void **state) {
    const char *addresses[] = {"127.0.0.1:0", "[::1]:0", create_unix_address()};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        plain_socket server = open_listener(addresses[i]);
        gyre_future *connected =
            start_connect(*state, (gyre_client_options){.address = server.text},
                          &(gyre_channel_options){.setup = set_up_echo});
        assert_ok(wait_for_result(*state, connected));
        wait_until(is_readable(server.fd));
        peer_socket peer = {.fd = gyre__os->accept4(server.fd, nullptr, nullptr, SOCK_NONBLOCK)};
        peer_send_text(&peer, "ping");
        peer_expect_text(*state, &peer, "ping");
        peer_close(&peer);
        gyre__os->close(server.fd);
    }
}

static void another_thread_can_connect_wait_and_write(void **state) {
    start_loop(*state, (gyre_loop_options){});
    plain_socket server = open_listener("127.0.0.1:0");
    gyre_future *connected = connect_to(*state, server.text);
    assert_ok(gyre_future_wait(connected, TEST_TIMEOUT));
    assert_ok(gyre_channel_write(gyre_future_value(connected), "hi", 2));
    gyre_future_release(connected);
    wait_until(is_readable(server.fd));
    int peer_fd = gyre__os->accept4(server.fd, nullptr, nullptr, 0);
    char received_data[3] = "";
    wait_until(gyre__os->recv(peer_fd, received_data, 2, MSG_PEEK) == 2);
    assert_string_equal(received_data, "hi");
    gyre__os->close(peer_fd);
    gyre__os->close(server.fd);
}

static void a_stall_before_the_first_attempt_does_not_count(void **state) {
    loop_fixture *fixture = *state;
    const int64_t timeout = GYRE_MS(200);
    start_loop(fixture, (gyre_loop_options){.caller_run = true});
    peer_socket backlog_filler;
    plain_socket server = open_full_listener(create_unix_address(), &backlog_filler);
    gyre_future *connected = start_connect(
        fixture, (gyre_client_options){.address = server.text, .timeout = timeout}, nullptr);
    sleep_for(timeout + GYRE_MS(1));
    for (int turn = 0; turn < 3; turn++) gyre_loop_run_once(fixture->loop, 0);
    int status = gyre_future_status(connected);
    gyre_future_cancel(connected);
    gyre_future_release(connected);
    peer_close(&backlog_filler);
    gyre__os->close(server.fd);
    assert_status(status, GYRE_EPENDING);
}

/* CONNECT_COUNT is more than one turn dispatches. */
static void connections_established_during_a_stall_do_not_time_out(void **state) {
    enum { CONNECT_COUNT = 300 };
    loop_fixture *fixture = *state;
    plain_socket server = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    assert_ok(gyre__os->listen(server.fd, CONNECT_COUNT));
    gyre_future *connected[CONNECT_COUNT];
    for (size_t i = 0; i < CONNECT_COUNT; i++) connected[i] = connect_to(fixture, server.text);
    gyre_loop_run_once(fixture->loop, 0);
    fixture->clock.now += GYRE_SECONDS(60);
    int failure_count = 0;
    for (size_t i = 0; i < CONNECT_COUNT; i++)
        failure_count += wait_for_result(fixture, connected[i]) != 0;
    gyre__os->close(server.fd);
    assert_int_equal(failure_count, 0);
}

static int add_recorder(gyre_channel *channel, void *connection) {
    return gyre_pipeline_add(channel, &recording_handler, connection);
}

static void a_reply_and_a_reset_that_precede_the_connect_event_are_both_delivered(void **state) {
    test_connection connection = {.fixture = *state};
    plain_socket server = open_listener("127.0.0.1:0");
    gyre_future *connected =
        start_connect(connection.fixture, (gyre_client_options){.address = server.text},
                      &(gyre_channel_options){.setup = add_recorder, .arg = &connection});
    gyre_loop_run_once(connection.fixture->loop, 0);
    wait_until(is_readable(server.fd));
    peer_socket peer = {.fd = gyre__os->accept4(server.fd, nullptr, nullptr, SOCK_NONBLOCK)};
    peer_send_text(&peer, "busy");
    peer_reset(&peer);
    gyre__os->close(server.fd);
    assert_ok(wait_for_result(connection.fixture, connected));
    assert_closes(&connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    assert_string_equal(connection.input, "busy|");
    run_until_idle(connection.fixture);
}

static int return_positive_code(int, void *) {
    return EIO;
}

static int fail_lookup_with_positive_code(void *, gyre_loop *, const char *, gyre_address_kind,
                                          gyre_future **) {
    return EIO;
}

static void a_positive_code_from_a_callback_is_an_error(void **state) {
    loop_fixture *fixture = *state;
    plain_socket server = open_listener("127.0.0.1:0");
    int status = wait_for_result(
        fixture, start_connect(fixture, (gyre_client_options){.address = server.text},
                               &(gyre_channel_options){.prepare_socket = return_positive_code}));
    gyre__os->close(server.fd);
    assert_status(status, -EINVAL);
    gyre_client_options options = {.loop = fixture->loop,
                                   .address = "db.test:1",
                                   .resolver.lookup = fail_lookup_with_positive_code};
    assert_status(gyre_client_connect(&options, nullptr, nullptr), -EINVAL);
    assert_int_equal(fixture->log.lines, 2);
}

static void econnrefused_fails_the_future_or_else_is_logged(void **state) {
    loop_fixture *fixture = *state;
    plain_socket closed = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    assert_status(wait_for_result(fixture, connect_to(fixture, closed.text)), -ECONNREFUSED);
    assert_int_equal(fixture->log.lines, 0);
    assert_ok(gyre_client_connect(
        &(gyre_client_options){.loop = fixture->loop, .address = closed.text}, nullptr, nullptr));
    run_until(fixture, log_contains(&fixture->log, "Connection refused"));
    gyre__os->close(closed.fd);
}

static void a_pending_connect_times_out_after_30_seconds(void **state) {
    const char *addresses[] = {"127.0.0.1:0", create_unix_address()};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        peer_socket backlog_filler;
        plain_socket server = open_full_listener(addresses[i], &backlog_filler);
        gyre_future *connected = connect_to(*state, server.text);
        advance_clock(*state, GYRE_SECONDS(30) - 1);
        assert_status(gyre_future_status(connected), GYRE_EPENDING);
        advance_clock(*state, GYRE_MS(1));
        assert_status(get_status_and_release(connected), -ETIMEDOUT);
        peer_close(&backlog_filler);
        gyre__os->close(server.fd);
    }
}

static void a_full_unix_backlog_is_retried_until_it_has_space(void **state) {
    peer_socket backlog_filler;
    plain_socket server = open_full_listener(create_unix_address(), &backlog_filler);
    gyre_future *connected = connect_to(*state, server.text);
    for (int i = 0; i < 20; i++) advance_clock(*state, GYRE_MS(100));
    assert_status(gyre_future_status(connected), GYRE_EPENDING);
    gyre__os->close(gyre__os->accept4(server.fd, nullptr, nullptr, 0));
    advance_clock(*state, GYRE_MS(101));
    assert_ok(get_status_and_release(connected));
    peer_close(&backlog_filler);
    gyre__os->close(server.fd);
}

static void the_connection_comes_from_the_local_address(void **state) {
    plain_socket server = open_listener("127.0.0.1:0");
    gyre_future *connected = start_connect(
        *state, (gyre_client_options){.address = server.text, .local_address = "127.0.0.9:0"},
        nullptr);
    assert_ok(run_until_complete(*state, connected));
    gyre_address local;
    assert_ok(gyre_channel_local_address(gyre_future_value(connected), &local));
    assert_string_equal(gyre_address_host(&local, server.text), "127.0.0.9");
    gyre_future_release(connected);
    gyre__os->close(server.fd);
}

static int fail_setup(gyre_channel *, void *calls) {
    spy_task(calls, 0);
    return -EDOM;
}

static void a_failed_setup_fails_the_future(void **state) {
    spy setup = {};
    plain_socket server = open_listener("127.0.0.1:0");
    gyre_channel_options channel = {.setup = fail_setup, .arg = &setup};
    gyre_client_options options = {.address = server.text};
    assert_status(wait_for_result(*state, start_connect(*state, options, &channel)), -EDOM);
    gyre__os->close(server.fd);
}

static void a_cancel_in_any_turn_leaves_no_connection(void **state) {
    loop_fixture *fixture = *state;
    start_manual_loop(fixture, (gyre_loop_options){});
    for (int turns = 0, error = 0; !error; turns++) {
        spy setup = {};
        plain_socket server = open_listener("127.0.0.1:0");
        int fd_count = count_descriptors();
        gyre_future *connected =
            start_connect(fixture, (gyre_client_options){.address = server.text},
                          &(gyre_channel_options){.setup = fail_setup, .arg = &setup});
        for (int i = 0; i < turns; i++) gyre_loop_run_once(fixture->loop, 0);
        error = gyre_future_cancel(connected);
        gyre_future_release(connected);
        run_until(fixture, count_descriptors() == fd_count);
        run_until_idle(fixture);
        assert_int_equal(count_descriptors(), fd_count);
        assert_int_equal(setup.calls, error != 0);
        gyre__os->close(server.fd);
    }
}

static void a_connect_holds_the_drain_until_its_timeout(void **state) {
    loop_fixture *fixture = *state;
    peer_socket backlog_filler;
    plain_socket server = open_full_listener("127.0.0.1:0", &backlog_filler);
    gyre_future *connected = connect_to(fixture, server.text);
    assert_ok(gyre_loop_shutdown(fixture->loop, 0, GYRE_SECONDS(5), nullptr));
    advance_clock(fixture, GYRE_SECONDS(4));
    assert_status(gyre_future_status(connected), GYRE_EPENDING);
    advance_clock(fixture, GYRE_SECONDS(2));
    assert_status(get_status_and_release(connected), -ECANCELED);
    gyre_client_options late_options = {.loop = fixture->loop, .address = server.text};
    assert_status(gyre_client_connect(&late_options, nullptr, nullptr), GYRE_ESHUTDOWN);
    peer_close(&backlog_filler);
    gyre__os->close(server.fd);
}

static void invalid_options_are_rejected_with_a_log_line(void **state) {
    loop_fixture *fixture = *state;
    const char *unused_address = create_unix_address();
    struct {
        gyre_client_options options;
        int error;
        const char *reason;
    } cases[] = {
        {{.address = "80"}, GYRE_EADDRESS, "write a port alone"},
        {{.address = "db.test:80"}, GYRE_ENORESOLVER, "needs a resolver"},
        {{.address = unused_address, .timeout = -5},
         -EINVAL,
         "gyre_client_connect: timeout is -5; expected a value >= 1"},
        {{.address = unused_address, .local_address = "[::1]:0"}, -EINVAL, "local_address"},
    };
    start_manual_loop(fixture, (gyre_loop_options){});
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cases[i].options.loop = fixture->loop;
        assert_status(gyre_client_connect(&cases[i].options, nullptr, nullptr), cases[i].error);
        assert_true(log_contains(&fixture->log, cases[i].reason));
    }
    assert_status(gyre_client_connect(nullptr, nullptr, nullptr), -EINVAL);
}

static void each_allocation_can_fail(void **state) {
    loop_fixture *fixture = *state;
    for (long allocation_index = 1, failures = -1; failures != fixture->heap.failures;
         allocation_index++) {
        failures = fixture->heap.failures;
        plain_socket server = open_listener("127.0.0.1:0");
        gyre_client_options options = {.loop = start_manual_loop(fixture, (gyre_loop_options){}),
                                       .address = server.text};
        gyre_future *connected = nullptr;
        fixture->heap.fail_in = allocation_index;
        int error = gyre_client_connect(&options, nullptr, &connected);
        if (!error) error = run_until_complete(fixture, connected);
        fixture->heap.fail_in = 0;
        bool has_channel = connected && gyre_future_value(connected);
        gyre_future_release(connected);
        /* An allocation failure after the connect fails the channel, and not the future. */
        assert_status(error, failures == fixture->heap.failures || has_channel ? 0 : -ENOMEM);
        gyre_loop_shutdown_now(fixture->loop);
        gyre_loop_free(fixture->loop);
        fixture->loop = nullptr;
        gyre__os->close(server.fd);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_connection_carries_data_on_each_kind_of_socket),
        loop_test(another_thread_can_connect_wait_and_write),
        loop_test(a_stall_before_the_first_attempt_does_not_count),
        loop_test(connections_established_during_a_stall_do_not_time_out),
        loop_test(a_reply_and_a_reset_that_precede_the_connect_event_are_both_delivered),
        loop_test(a_positive_code_from_a_callback_is_an_error),
        loop_test(econnrefused_fails_the_future_or_else_is_logged),
        loop_test(a_pending_connect_times_out_after_30_seconds),
        loop_test(a_full_unix_backlog_is_retried_until_it_has_space),
        loop_test(the_connection_comes_from_the_local_address),
        loop_test(a_failed_setup_fails_the_future),
        loop_test(a_cancel_in_any_turn_leaves_no_connection),
        loop_test(a_connect_holds_the_drain_until_its_timeout),
        loop_test(invalid_options_are_rejected_with_a_log_line),
        loop_test(each_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
