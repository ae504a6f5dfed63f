/* A server's timeouts and its drain on real sockets, with a stalled loop or a slow client. */
#include "http/server/socket_fixture.h"
#include <poll.h>

enum { RESPONSE_SIZE = 2'000'000, BYTES_PER_SECOND = 100'000, RECEIVE_BUFFER_SIZE = 32 << 10 };

static void requests_that_arrive_during_a_stall_are_answered(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_http_server(fixture, (gyre_http_service){});
    static peer_socket clients[400];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = connect_to(server);
        run_until(fixture, get_server_stats(server).open == i + 1);
    }
    advance_clock(fixture, GYRE_SECONDS(10));
    run_until_idle(fixture);
    for (size_t i = 0; i < COUNT_OF(clients); i++) send_request(&clients[i], 0);
    advance_clock(fixture, GYRE_MINUTES(2));
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        assert_head_contains(fixture, &clients[i], " 200 ");
        peer_close(&clients[i]);
    }
    gyre_server_free(server);
}

static void a_request_that_arrives_during_a_stall_in_the_grace_period_is_answered(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_http_server(fixture, (gyre_http_service){});
    peer_socket client = connect_to(server);
    send_request(&client, 0);
    assert_head_contains(fixture, &client, " 200 ");
    gyre_server_drain(server, GYRE_MINUTES(1));
    run_until_idle(fixture);
    send_request(&client, 0);
    advance_clock(fixture, GYRE_SECONDS(10));
    assert_head_contains(fixture, &client, "Connection: close");
    peer_close(&client);
    run_until(fixture, has_closed(server));
    gyre_server_free(server);
}

static peer_socket start_download(loop_fixture *fixture, const gyre_server *server) {
    peer_socket client = connect_to(server);
    assert_ok(
        setsockopt(client.fd, SOL_SOCKET, SO_RCVBUF, &(int){RECEIVE_BUFFER_SIZE}, sizeof(int)));
    send_request(&client, RESPONSE_SIZE);
    assert_head_contains(fixture, &client, " 200 ");
    return client;
}

static void receive_slowly(loop_fixture *fixture, peer_socket *client, uint64_t end_position) {
    while (client->received < end_position) {
        advance_clock(fixture, GYRE_SECONDS(1));
        uint64_t position = client->received + BYTES_PER_SECOND;
        run_until(fixture, peer_receive_pattern(client, position) || client->end);
        assert_int_equal(client->received, position);
    }
}

static void a_slow_reader_with_a_pipelined_request_gets_every_byte(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server =
        start_http_server(fixture, (gyre_http_service){.idle_timeout = GYRE_SECONDS(3)});
    peer_socket client = start_download(fixture, server);
    receive_slowly(fixture, &client, RESPONSE_SIZE / 2);
    send_request(&client, 0);
    receive_slowly(fixture, &client, RESPONSE_SIZE);
    assert_head_contains(fixture, &client, " 200 ");
    peer_close(&client);
    gyre_server_free(server);
}

static void the_grace_period_begins_when_a_slow_reader_has_its_response(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_http_server(fixture, (gyre_http_service){});
    peer_socket client = start_download(fixture, server);
    receive_slowly(fixture, &client, RESPONSE_SIZE / 2);
    gyre_server_drain(server, GYRE_MINUTES(1));
    receive_slowly(fixture, &client, RESPONSE_SIZE);
    send_request(&client, 0);
    assert_head_contains(fixture, &client, "Connection: close");
    peer_close(&client);
    gyre_server_free(server);
}

static void the_deadline_of_a_drain_counts_only_unsent_responses(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_http_server(fixture, (gyre_http_service){});
    peer_socket slow_client = start_download(fixture, server), idle_client = connect_to(server);
    send_request(&idle_client, 0);
    assert_head_contains(fixture, &idle_client, " 200 ");
    gyre_server_drain(server, GYRE_SECONDS(1));
    run_until_idle(fixture);
    advance_clock(fixture, GYRE_SECONDS(1));
    run_until(fixture, has_closed(server));
    assert_int_equal(get_server_stats(server).cut_off, 1);
    assert_in_range(get_server_stats(server).unsent_bytes, RESPONSE_SIZE / 2, RESPONSE_SIZE);
    assert_true(log_contains(&fixture->log, "cut off 1 channel"));
    assert_int_equal(peer_read_to_eof(&idle_client), PEER_EOF);
    peer_close(&slow_client);
    peer_close(&idle_client);
    gyre_server_free(server);
}

static void begin_stream(void *arg, gyre_http_exchange *exchange, const gyre_http_message *) {
    *(gyre_http_exchange **)arg = gyre_http_exchange_retain(exchange);
    gyre_http_begin(exchange, &(gyre_http_response){});
}

static void a_failed_write_ends_a_stream_although_a_pipelined_request_waits(void **state) {
    loop_fixture *fixture = *state;
    static gyre_http_exchange *exchange;
    gyre_server *server =
        start_http_server(fixture, (gyre_http_service){.head = begin_stream, .arg = &exchange});
    peer_socket client = connect_to(server);
    send_request(&client, 0);
    send_request(&client, 0);
    assert_head_contains(fixture, &client, " 200 ");
    peer_close(&client);
    run_until(fixture, gyre_channel_input_has_ended(gyre_http_exchange_channel(exchange)));
    run_until(fixture, gyre_http_write(exchange, "x", 1) != 0);
    gyre_http_exchange_release(exchange);
    gyre_server_free(server);
}

/* The pause delays the write error, and would end only with the stream. */
static void a_failed_write_ends_a_stream_although_reading_has_paused(void **state) {
    loop_fixture *fixture = *state;
    static gyre_http_exchange *exchange;
    gyre_server *server =
        start_http_server(fixture, (gyre_http_service){.head = begin_stream, .arg = &exchange});
    for (int keeps_writing = 0; keeps_writing < 2; keeps_writing++) {
        peer_socket client = connect_to(server);
        send_request(&client, 0);
        assert_head_contains(fixture, &client, " 200 ");
        gyre_channel *channel = gyre_http_exchange_channel(exchange);
        run_until(fixture, (peer_send_pattern(&client, 70'000), gyre_channel_is_paused(channel)));
        peer_reset(&client);
        assert_int_equal(poll(&(struct pollfd){.fd = gyre_channel_fd(channel)}, 1, -1), 1);
        for (int minute = 0; minute < 10; minute++) {
            if (!minute || keeps_writing) gyre_http_write(exchange, "x", 1);
            run_until_idle(fixture);
            advance_clock(fixture, GYRE_MINUTES(1));
        }
        assert_false(gyre_channel_is_open(channel));
        gyre_http_exchange_release(exchange);
    }
    gyre_server_free(server);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(requests_that_arrive_during_a_stall_are_answered),
        loop_test(a_request_that_arrives_during_a_stall_in_the_grace_period_is_answered),
        loop_test(a_slow_reader_with_a_pipelined_request_gets_every_byte),
        loop_test(the_grace_period_begins_when_a_slow_reader_has_its_response),
        loop_test(the_deadline_of_a_drain_counts_only_unsent_responses),
        loop_test(a_failed_write_ends_a_stream_although_a_pipelined_request_waits),
        loop_test(a_failed_write_ends_a_stream_although_reading_has_paused),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
