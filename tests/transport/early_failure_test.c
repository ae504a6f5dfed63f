/* Calls that are rejected, or fail before they create a channel. The fixture's teardown checks that
 * each call has closed the descriptor that it was passed. */
#include "support/faulty_selector.h"
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/servers.h"
#include <gyre/handover.h>

static void assert_invalid(loop_fixture *fixture, int error, const char *reason) {
    assert_status(error, -EINVAL);
    assert_true(log_contains(&fixture->log, reason));
}

static int fail_setup(gyre_channel *, void *) {
    return -EPERM;
}

static void a_server_or_datagram_socket_needs_a_loop(void **) {
    gyre_server *server = nullptr;
    int fd = open_plain_socket("127.0.0.1:0", SOCK_STREAM).fd;
    assert_status(gyre_server_new(&(gyre_server_options){.fd = GYRE_FD(fd)}, nullptr, &server),
                  -EINVAL);
    fd = open_plain_socket("127.0.0.1:0", SOCK_DGRAM).fd;
    assert_status(gyre_udp_open(&(gyre_udp_options){.fd = GYRE_FD(fd)}, nullptr, nullptr), -EINVAL);
}

static void an_option_out_of_range_is_logged_with_its_value_and_range(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    const char *address = create_unix_address();
    gyre_server *server = nullptr;
    gyre_handover *handover = nullptr;
    gyre_server_options server_options = {.loop = loop, .address = address, .backlog = -3};
    assert_invalid(fixture, gyre_server_new(&server_options, nullptr, &server),
                   "gyre_server_new: backlog is -3; expected a value from 1 to 2147483647");
    gyre_udp_options udp_options = {.loop = loop, .address = address, .max_size = 1UL << 31};
    assert_invalid(fixture, gyre_udp_open(&udp_options, nullptr, nullptr),
                   "gyre_udp_open: max_size is 2147483648; expected a value from 1 to 2147483647");
    gyre_handover_options handover_options = {loop, address, .drain_timeout = GYRE_OFF};
    assert_invalid(fixture, gyre_handover_new(&handover_options, &handover),
                   "gyre_handover_new: drain_timeout is -1; expected a value >= 1");
}

static void a_datagram_socket_needs_its_unix_peer_to_exist(void **state) {
    gyre_udp_options options = {start_manual_loop(*state, (gyre_loop_options){}),
                                .peer = create_unix_address()};
    assert_status(gyre_udp_open(&options, nullptr, nullptr), -ECONNREFUSED);
}

static void a_failed_datagram_setup_is_logged_if_no_future_was_requested(void **state) {
    loop_fixture *fixture = *state;
    gyre_udp_options options = {start_manual_loop(fixture, (gyre_loop_options){}),
                                .address = "127.0.0.1:0"};
    assert_ok(gyre_udp_open(&options, &(gyre_channel_options){.setup = fail_setup}, nullptr));
    run_until(fixture, log_contains(&fixture->log, "could not set up a datagram socket"));
}

static void a_handover_rejects_invalid_options_and_late_servers(void **state) {
    loop_fixture *fixture = *state;
    gyre_handover *handover = nullptr;
    gyre_server *server = nullptr;
    gyre_handover_options options = {start_manual_loop(fixture, (gyre_loop_options){}),
                                     create_unix_address(), .timeout = -2};
    assert_invalid(fixture, gyre_handover_new(&options, &handover),
                   "gyre_handover_new: timeout is -2");
    options.timeout = 0;
    assert_ok(gyre_handover_new(&options, &handover));

    gyre_server_options fd_options = {
        .loop = fixture->loop, .fd = GYRE_FD(open_plain_socket("127.0.0.1:0", SOCK_STREAM).fd)};
    assert_invalid(fixture, gyre_handover_server(handover, &fd_options, nullptr, &server),
                   "fd is set");
    assert_ok(gyre_handover_ready(handover));
    gyre_server_options late_options = {.loop = fixture->loop, .address = "127.0.0.1:0"};
    assert_invalid(fixture, gyre_handover_server(handover, &late_options, nullptr, &server),
                   "after gyre_handover_ready");
    gyre_handover_free(handover);
}

static int start_lookup_on_other_loop(void *other, gyre_loop *, const char *, gyre_address_kind,
                                      gyre_future **found) {
    return gyre_future_new_failed(other, GYRE_EHOSTNOTFOUND, found);
}

static void a_resolver_must_return_a_future_of_the_clients_loop(void **state) {
    loop_fixture *fixture = *state;
    gyre_group *other_group = start_group(fixture, 1);
    gyre_client_options options = {
        start_manual_loop(fixture, (gyre_loop_options){}), "name.test:1",
        .resolver = {start_lookup_on_other_loop, gyre_group_next(other_group)}};
    assert_invalid(fixture, gyre_client_connect(&options, nullptr, nullptr),
                   "a future of another loop");
    assert_ok(gyre_group_free(other_group));
}

static void a_channel_that_a_new_selector_rejects_is_the_only_one_to_fail(void **state) {
    static faulty_selector faults;
    loop_fixture *fixture = *state;
    fixture->selector = faulty_selector_init(&faults);
    start_manual_loop(fixture, (gyre_loop_options){});
    test_connection failing = {.fixture = fixture},
                    surviving = {.fixture = fixture, .on_read = echo_input};
    open_unix_connection(&failing, (gyre_channel_options){});
    open_unix_connection(&surviving, (gyre_channel_options){});
    faults.start_error_fd = gyre_channel_fd(failing.channel);
    faults.start_error = -ENOSPC;
    assert_ok(gyre_loop_rebuild(fixture->loop, nullptr));
    assert_closes(&failing, GYRE_CLOSED_BY_ERROR, -ENOSPC);
    assert_echoes(fixture, &surviving.peer);
    finish_connection(&failing);
    finish_connection(&surviving);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_server_or_datagram_socket_needs_a_loop),
        loop_test(an_option_out_of_range_is_logged_with_its_value_and_range),
        loop_test(a_datagram_socket_needs_its_unix_peer_to_exist),
        loop_test(a_failed_datagram_setup_is_logged_if_no_future_was_requested),
        loop_test(a_handover_rejects_invalid_options_and_late_servers),
        loop_test(a_resolver_must_return_a_future_of_the_clients_loop),
        loop_test(a_channel_that_a_new_selector_rejects_is_the_only_one_to_fail),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
