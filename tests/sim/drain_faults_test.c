/* Keep-alive clients send requests while their server drains or shuts down gracefully, with or
 * without a new server that inherits the listener. Every request must be answered exactly once. */
#include "sim/peer.h"
#include <gyre/http.h>

/* With the longest round trip and jitter, the next request arrives within the grace period. */
static constexpr int64_t MAX_THINK_TIME = GYRE_MS(100);
enum { MAX_RESTARTS = 2, MAX_REQUESTS = 8 };

static gyre_group *groups[MAX_RESTARTS + 1];
static gyre_server *servers[MAX_RESTARTS + 1];
static size_t restart_count, handled_count, answered_count;
static int64_t round_trip; /* an estimate if the seed draws the real value */

static int send_response(void *exchange, gyre_value *) {
    gyre_http_respond(exchange, &(gyre_http_response){});
    gyre_http_exchange_release(exchange);
    return 0;
}

static void handle_request(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    handled_count++;
    gyre_http_exchange_retain(exchange);
    if (sim_one_in(4))
        GYRE_SIM_CHECK(gyre_loop_schedule(gyre_loop_current(), (int64_t)sim_draw_size(28),
                                          send_response, exchange, nullptr) == 0);
    else
        send_response(exchange, nullptr);
}

static gyre_http_service service = {.request = handle_request};

static void *send_requests(void *) {
    int fd = -1;
    for (size_t i = 0; i < MAX_REQUESTS; i++) {
        char head[MAX_HEAD_SIZE];
        if (fd < 0) fd = sim_peer_connect();
        int error =
            sim_peer_send_text(fd, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n");
        if (error == -ECONNREFUSED && !servers[restart_count]) break;
        int status = sim_peer_receive_status(fd, head);
        if (status < 0)
            gyre_sim_fail("request %zu was lost with %s, after %zu restarts", i,
                          gyre_errname(status), restart_count);
        GYRE_SIM_CHECK(status == 200);
        answered_count++;
        if (strstr(head, "Connection: close")) {
            gyre__os->close(fd);
            fd = -1;
        }
        if (sim_one_in(2)) gyre_sim_sleep(sim_draw_duration(0, MAX_THINK_TIME));
    }
    if (fd >= 0) gyre__os->close(fd);
    return nullptr;
}

static void start_successor(gyre_server *predecessor) {
    int listener = gyre_server_dup_fd(predecessor);
    GYRE_SIM_CHECK(listener >= 0);
    groups[restart_count] = sim_create_group(restart_count % 2 ? "successor" : "server");
    gyre_server_options options = {.group = groups[restart_count], .fd = GYRE_FD(listener)};
    gyre_channel_options channels = {.setup = gyre_http_serve, .arg = &service};
    GYRE_SIM_CHECK(gyre_server_new(&options, &channels, &servers[restart_count]) == 0);
}

static void restart_repeatedly(size_t) {
    for (uint64_t remaining_count = 1 + gyre_sim_random(MAX_RESTARTS); remaining_count;
         remaining_count--) {
        gyre_sim_sleep(sim_draw_duration(0, round_trip * MAX_REQUESTS));
        size_t previous_index = restart_count++;
        servers[restart_count] = nullptr;
        if (remaining_count > 1 || sim_one_in(2)) start_successor(servers[previous_index]);
        gyre_sim_note("server %zu stops, %s a successor", previous_index,
                      servers[restart_count] ? "with" : "without");
        if (sim_one_in(2))
            gyre_server_drain(servers[previous_index], PEER_TIMEOUT);
        else
            gyre_group_shutdown(groups[previous_index], 0, PEER_TIMEOUT, nullptr);
    }
}

static int run_restarts(void *fixed_round_trip) {
    restart_count = handled_count = answered_count = 0;
    round_trip = fixed_round_trip ? *(int64_t *)fixed_round_trip : MAX_THINK_TIME / 2;
    if (fixed_round_trip) gyre_sim_set_round_trip(PORT, round_trip);
    groups[0] = sim_create_group("server");
    servers[0] = sim_create_server(
        groups[0], (gyre_channel_options){.setup = gyre_http_serve, .arg = &service});
    sim_run_peers(send_requests, restart_repeatedly);
    GYRE_SIM_CHECK(handled_count == answered_count);
    for (size_t i = 0; i <= restart_count && servers[i]; i++) {
        /* All peers have closed, so the drain must complete. */
        if (i < restart_count)
            GYRE_SIM_CHECK(gyre_future_wait(gyre_server_closed(servers[i]), PEER_TIMEOUT / 2) == 0);
        gyre_server_free(servers[i]);
        GYRE_SIM_CHECK(gyre_group_free(groups[i]) == 0);
    }
    return 0;
}

static void no_request_is_lost_at_a_round_trip_of_40_ms(void **) {
    sim_assert_seeds_pass("drain at 40 ms", LOSSLESS_FAULTS, run_restarts, &(int64_t){GYRE_MS(40)});
}

static void no_request_is_lost_at_any_round_trip(void **) {
    sim_assert_seeds_pass("drain", LOSSLESS_FAULTS, run_restarts, nullptr);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_request_is_lost_at_a_round_trip_of_40_ms),
        cmocka_unit_test(no_request_is_lost_at_any_round_trip),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
