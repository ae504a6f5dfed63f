/* A server's requests and responses in the memory budget. */
#include "http/server/socket_fixture.h"

enum { BUDGET_BYTES = 2 << 20, CLIENT_COUNT = 200, PARTIAL_BODY_SIZE = 30'000 };

static gyre_memory_budget_stats get_budget_stats() {
    gyre_memory_budget_stats stats;
    gyre_memory_budget_get_stats(&stats);
    return stats;
}

static peer_socket start_upload(loop_fixture *fixture, const gyre_server *server) {
    peer_socket client = connect_to(server);
    peer_send_text(&client, "POST /0 HTTP/1.1\r\nHost: a\r\nContent-Length: 16000000\r\n\r\n");
    run_until(fixture, peer_send_pattern(&client, PARTIAL_BODY_SIZE));
    return client;
}

static void assert_serves_small_request(loop_fixture *fixture, const gyre_server *server) {
    peer_socket client = connect_to(server);
    send_request(&client, 0);
    assert_head_contains(fixture, &client, " 200 ");
    peer_close(&client);
    run_until_idle(fixture);
}

static void a_partial_body_counts_its_received_bytes_and_not_its_length(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_http_server(fixture, (gyre_http_service){});
    peer_socket client = start_upload(fixture, server);
    run_until(fixture, get_budget_stats().used_bytes >= PARTIAL_BODY_SIZE);
    assert_in_range(get_budget_stats().used_bytes, PARTIAL_BODY_SIZE, 3 * PARTIAL_BODY_SIZE);
    peer_close(&client);
    run_until(fixture, get_budget_stats().used_bytes == 0);
    gyre_server_free(server);
}

static void a_body_never_counts_for_much_more_than_its_length(void **state) {
    enum { LENGTH = 600'000 };
    loop_fixture *fixture = *state;
    gyre_server *server = start_http_server(fixture, (gyre_http_service){});
    peer_socket client = connect_to(server);
    peer_send_text(&client, "POST /0 HTTP/1.1\r\nHost: a\r\nContent-Length: 600000\r\n\r\n");
    for (uint64_t size = 1000; size < LENGTH; size += 1000) {
        run_until(fixture,
                  peer_send_pattern(&client, size) && get_budget_stats().used_bytes >= size);
        assert_in_range(get_budget_stats().used_bytes, size, LENGTH + 1000);
    }
    peer_close(&client);
    run_until(fixture, get_budget_stats().used_bytes == 0);
    gyre_server_free(server);
}

/* The body's buffer stays below 3/4 of the budget, where reading would wait for a timer. */
static void a_complete_request_no_longer_counts(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_http_server(fixture, (gyre_http_service){});
    peer_socket client = connect_to(server);
    peer_send_text(&client, "POST /0 HTTP/1.1\r\nHost: a\r\nContent-Length: 300000\r\n\r\n");
    run_until(fixture, peer_send_pattern(&client, 300'000));
    assert_head_contains(fixture, &client, " 200 ");
    run_until(fixture, get_budget_stats().used_bytes == 0);
    peer_close(&client);
    gyre_server_free(server);
}

static void partial_bodies_above_the_budget_get_503(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_http_server(fixture, (gyre_http_service){});
    uint64_t earlier_failure_count = get_budget_stats().failed_channel_count;
    peer_socket clients[CLIENT_COUNT];
    for (size_t i = 0; i < CLIENT_COUNT; i++) clients[i] = start_upload(fixture, server);
    uint64_t min_failure_count = CLIENT_COUNT - BUDGET_BYTES / PARTIAL_BODY_SIZE;
    run_until(fixture,
              get_budget_stats().failed_channel_count - earlier_failure_count >= min_failure_count);
    assert_serves_small_request(fixture, server);
    assert_in_range(get_budget_stats().used_bytes, 1, BUDGET_BYTES);
    size_t rejection_count = 0;
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        /* The FIN ends each remaining upload with 400. */
        peer_shutdown_output(&clients[i]);
        rejection_count += strstr(receive_head(fixture, &clients[i]), " 503 ") != nullptr;
        peer_close(&clients[i]);
    }
    assert_int_equal(rejection_count,
                     get_budget_stats().failed_channel_count - earlier_failure_count);
    gyre_server_free(server);
}

static void check_clients_that_never_read(loop_fixture *fixture, int64_t write_limit) {
    static gyre_http_service service = {.request = respond_with_pattern};
    start_manual_loop(fixture, (gyre_loop_options){});
    gyre_server *server = start_server(fixture, (gyre_server_options){},
                                       (gyre_channel_options){.setup = gyre_http_serve,
                                                              .arg = &service,
                                                              .write_limit = write_limit,
                                                              .send_buffer = 16 << 10});
    peer_socket clients[20];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = connect_to(server);
        send_request(&clients[i], BUDGET_BYTES / 3);
        run_until(fixture, peer_is_readable(&clients[i]));
    }
    assert_serves_small_request(fixture, server);
    run_until(fixture, get_server_stats(server).open <= 5);
    assert_in_range(get_budget_stats().used_bytes, BUDGET_BYTES / 4, BUDGET_BYTES);
    for (size_t i = 0; i < COUNT_OF(clients); i++) peer_close(&clients[i]);
    gyre_server_free(server);
}

static void queued_responses_above_the_budget_are_dropped(void **state) {
    check_clients_that_never_read(*state, 0);
}

static void responses_above_write_limit_count_too(void **state) {
    check_clients_that_never_read(*state, 100'000);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_partial_body_counts_its_received_bytes_and_not_its_length),
        loop_test(a_body_never_counts_for_much_more_than_its_length),
        loop_test(a_complete_request_no_longer_counts),
        loop_test(partial_bodies_above_the_budget_get_503),
        loop_test(queued_responses_above_the_budget_are_dropped),
        loop_test(responses_above_write_limit_count_too),
    };
    gyre_memory_budget_set_limit(BUDGET_BYTES);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
