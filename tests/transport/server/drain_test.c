/* Drains started by gyre_server_drain or by a loop's shutdown. */
#include "support/servers.h"
#include <netinet/in.h>
#include <netinet/tcp.h>

enum { REPLY_SIZE = 100000, LARGE_REPLY_SIZE = 8 << 20 };

/* The service handles one slow request at a time. */
static struct {
    gyre_timer timer;
    atomic_int request_count, drain_count, last_error;
} service;

static void write_reply(gyre_channel *channel, size_t size) {
    write_pattern_buffer(&(test_connection){.channel = channel}, size, nullptr, nullptr);
}

static void finish_slow_request(void *channel, int status) {
    if (!status) write_reply(channel, REPLY_SIZE);
    gyre_channel_unhold(channel);
}

/* Request `s` gets a reply after 200 ms, `f` a reply larger than the socket's buffers, and any
 * other request an immediate reply. */
static void on_request(gyre_context *context, gyre_buffer *data) {
    gyre_channel *channel = gyre_context_channel(context);
    uint8_t request = gyre_buffer_data(data)[0];
    if (request == 's') {
        gyre_timer_init(&service.timer, gyre_context_loop(context), finish_slow_request,
                        gyre_channel_hold(channel));
        gyre_timer_start(&service.timer, GYRE_MS(200));
    } else {
        write_reply(channel, request == 'f' ? LARGE_REPLY_SIZE : 1);
    }
    service.request_count++;
}

static void on_drain(gyre_context *context) {
    service.drain_count += gyre_channel_is_draining(gyre_context_channel(context));
}

static void on_closed(gyre_context *, gyre_close_cause, int error) {
    service.last_error = error;
}

static int set_up_channel(gyre_channel *channel, void *arg) {
    static const gyre_handler handler = {
        .read = on_request, .drain = on_drain, .closed = on_closed};
    return gyre_pipeline_add(channel, &handler, arg);
}

static gyre_server *start_service(loop_fixture *fixture, gyre_group *group) {
    if (!fixture->loop) start_manual_loop(fixture, (gyre_loop_options){});
    service.request_count = service.drain_count = service.last_error = 0;
    return start_server(fixture, (gyre_server_options){.group = group},
                        (gyre_channel_options){.setup = set_up_channel, .send_buffer = 64 << 10});
}

static peer_socket send_request(loop_fixture *fixture, const gyre_server *server,
                                const char *request) {
    int previous_count = service.request_count;
    peer_socket client = connect_to(server);
    peer_send_text(&client, request);
    run_until(fixture, service.request_count > previous_count);
    return client;
}

static void expect_reply_and_eof(loop_fixture *fixture, peer_socket *client, uint64_t size) {
    run_until(fixture, peer_read_to_eof(client));
    assert_int_equal(client->end, PEER_EOF);
    assert_int_equal(client->received, size);
    peer_close(client);
}

static void check_one_finishes_and_one_is_aborted(loop_fixture *fixture, bool by_shutdown) {
    gyre_server *server = start_service(fixture, nullptr);
    peer_socket slow_client = send_request(fixture, server, "s"),
                non_reader = send_request(fixture, server, "f"), late_client;
    if (by_shutdown)
        assert_ok(gyre_loop_shutdown(fixture->loop, 0, GYRE_SECONDS(2), nullptr));
    else
        gyre_server_drain(server, GYRE_SECONDS(2));
    run_until_idle(fixture);
    assert_int_equal(service.drain_count, 2);
    assert_status(peer_connect(&late_client, gyre_server_address(server)), -ECONNREFUSED);
    assert_false(peer_is_readable(&slow_client));

    advance_clock(fixture, GYRE_MS(200));
    expect_reply_and_eof(fixture, &slow_client, REPLY_SIZE);
    run_until(fixture, get_server_stats(server).open == 1);
    advance_clock(fixture, GYRE_MS(1799));
    assert_false(has_closed(server));
    advance_clock(fixture, GYRE_MS(1));
    run_until(fixture, has_closed(server));

    assert_int_equal(get_server_stats(server).cut_off, 1);
    assert_in_range(get_server_stats(server).unsent_bytes, LARGE_REPLY_SIZE / 2, LARGE_REPLY_SIZE);
    assert_status(service.last_error, by_shutdown ? -ECANCELED : GYRE_EDRAINTIMEOUT);
    assert_true(log_contains(&fixture->log, "cut off 1 channel"));
    run_until(fixture, peer_read_to_eof(&non_reader) == -ECONNRESET);
    peer_close(&non_reader);
    gyre_server_free(server);
}

static void a_drain_waits_for_work_and_reports_aborted_connections(void **state) {
    check_one_finishes_and_one_is_aborted(*state, false);
}

static void a_shutdown_waits_for_work_and_reports_aborted_connections(void **state) {
    check_one_finishes_and_one_is_aborted(*state, true);
}

static void a_drain_closes_an_idle_connection_before_the_client_closes(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_service(fixture, nullptr);
    peer_socket client = send_request(fixture, server, "q");
    run_until(fixture, peer_receive_pattern(&client, 1));
    /* The reply counts as delivered once it is acknowledged. TCP_QUICKACK avoids a delayed ACK. */
    assert_ok(setsockopt(client.fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int)));
    gyre_server_drain(server, GYRE_FOREVER);
    run_until(fixture, has_closed(server));
    expect_reply_and_eof(fixture, &client, 1);
    assert_int_equal(get_server_stats(server).cut_off, 0);
    gyre_server_free(server);
}

static void a_new_connection_has_a_second_to_send_its_request(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_service(fixture, nullptr);
    peer_socket active_client = connect_to(server), idle_client = connect_to(server);
    gyre_server_drain(server, GYRE_FOREVER);
    run_until(fixture, service.drain_count == 2);
    advance_clock(fixture, GYRE_MS(999));
    peer_send_text(&active_client, "q");
    expect_reply_and_eof(fixture, &active_client, 1);
    assert_false(peer_is_readable(&idle_client));
    advance_clock(fixture, GYRE_MS(1));
    run_until(fixture, has_closed(server));
    expect_reply_and_eof(fixture, &idle_client, 0);
    gyre_server_free(server);
}

static void a_later_drain_can_shorten_the_timeout_but_not_lengthen_it(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_service(fixture, nullptr), *other = start_service(fixture, nullptr);
    peer_socket non_reader = send_request(fixture, server, "f"),
                other_client = send_request(fixture, other, "f");
    for (int i = 0; i < 3; i++) {
        gyre_server_drain(server, i == 1 ? GYRE_SECONDS(3) : GYRE_SECONDS(30));
        run_until_idle(fixture);
    }
    advance_clock(fixture, GYRE_SECONDS(3));
    run_until(fixture, has_closed(server));
    assert_int_equal(service.drain_count, 1);
    assert_int_equal(get_server_stats(other).open, 1);
    peer_close(&non_reader);
    peer_close(&other_client);
    gyre_server_free(server);
    gyre_server_free(other);
}

static void shutting_a_group_down_drains_its_server(void **state) {
    loop_fixture *fixture = *state;
    gyre_group *group = start_group(fixture, 2);
    gyre_server *server = start_service(fixture, group);
    peer_socket large_reply_client = send_request(fixture, server, "f"),
                slow_client = send_request(fixture, server, "s");
    assert_ok(gyre_group_shutdown(group, 0, TEST_TIMEOUT, nullptr));
    expect_reply_and_eof(fixture, &slow_client, REPLY_SIZE);
    expect_reply_and_eof(fixture, &large_reply_client, LARGE_REPLY_SIZE);
    assert_ok(gyre_group_free(group));
    assert_true(has_closed(server));
    assert_int_equal(service.drain_count, 2);
    assert_int_equal(get_server_stats(server).cut_off, 0);
    gyre_server_drain(server, 0);
    gyre_server_free(server);
}

static void a_server_may_be_freed_before_its_loop_has_run(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_service(fixture, nullptr);
    gyre_future *closed = gyre_future_retain(gyre_server_closed(server));
    gyre_server_free(server);
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    assert_ok(gyre_future_status(closed));
    gyre_future_release(closed);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_drain_waits_for_work_and_reports_aborted_connections),
        loop_test(a_shutdown_waits_for_work_and_reports_aborted_connections),
        loop_test(a_drain_closes_an_idle_connection_before_the_client_closes),
        loop_test(a_new_connection_has_a_second_to_send_its_request),
        loop_test(a_later_drain_can_shorten_the_timeout_but_not_lengthen_it),
        loop_test(shutting_a_group_down_drains_its_server),
        loop_test(a_server_may_be_freed_before_its_loop_has_run),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
