/* Fetches through a reverse proxy, whose upstreams stall, abort responses, reset and restart. One
 * speaks HTTP/1.1, one HTTP/2, and one does not exist. Status 200 always has its own complete body,
 * and no POST is handled twice. */
#include "sim/http_client.h"
#include <gyre/http2_server.h>
#include <gyre/web_proxy.h>
#include <stdio.h>

enum { MAX_FETCHES = 5, SIZE_BITS = 17, UPSTREAM_COUNT = 2 };

/* The URL's path is the index in `fetches`. The upstream echoes the body, which is the test pattern
 * from that index. */
static struct {
    gyre_future *response;
    const char *method;
    size_t size;
    int handled_count;
} fetches[MAX_CLIENTS][MAX_FETCHES];

static struct {
    gyre_http_client *client;
    size_t fetch_count;
} clients[MAX_CLIENTS];

static const char *const upstream_addresses[] = {"10.0.0.1:81", "10.0.0.1:82"};
static gyre_server *upstreams[UPSTREAM_COUNT];
static gyre_http_service proxy_service;

static void verify_body(const gyre_http_message *message, size_t index) {
    GYRE_SIM_CHECK(message->body.size == fetches[index / MAX_FETCHES][index % MAX_FETCHES].size);
    GYRE_SIM_CHECK(matches_pattern((const uint8_t *)message->body.data, index, message->body.size));
}

static void echo_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    enum { STALL_BEFORE_HEAD, RESET, STALL_IN_BODY, FAIL_IN_BODY, FAULT_COUNT };
    size_t index = strtoul(request->target.data + 1, nullptr, 10), size = request->body.size;
    verify_body(request, index);
    int handled_count = ++fetches[index / MAX_FETCHES][index % MAX_FETCHES].handled_count;
    GYRE_SIM_CHECK(handled_count == 1 || !gyre_http_is(request->method, "POST"));
    uint64_t fault = chaos_state.is_recovery_phase ? FAULT_COUNT : gyre_sim_random(4 * FAULT_COUNT);
    if (fault == RESET) gyre_channel_abort(gyre_http_exchange_channel(exchange), 0);
    if (gyre_http_watch(exchange, &(gyre_http_watcher){}, nullptr) || fault <= RESET) return;
    gyre_http_begin(exchange, &(gyre_http_response){.size = sim_one_in(2) ? size : 0});
    gyre_http_write(exchange, request->body.data, fault < FAULT_COUNT ? size / 2 : size);
    if (fault == FAIL_IN_BODY) gyre_http_fail(exchange, 500, -EIO);
    if (fault >= FAULT_COUNT) gyre_http_end(exchange, nullptr);
}

static void start_upstream(size_t index) {
    static gyre_http_service service = {.request = echo_request};
    upstreams[index] = chaos_create_server(upstream_addresses[index], gyre_http2_serve, &service);
}

static void start_proxy() {
    static const char *const urls[] = {"10.0.0.1:83", "10.0.0.1:81", "h2c://10.0.0.1:82"};
    memset(fetches, 0, sizeof fetches);
    memset(clients, 0, sizeof clients);
    for (size_t i = 0; i < UPSTREAM_COUNT; i++) start_upstream(i);
    size_t first_index = gyre_sim_random(COUNT_OF(urls));
    const gyre_web_proxy_options options = {.upstreams = urls + first_index,
                                            .upstream_count = COUNT_OF(urls) - first_index,
                                            .stall_timeout = GYRE_SECONDS(20)};
    gyre_web_proxy *proxy = nullptr;
    while (chaos_should_retry(gyre_web_proxy_new(&options, &proxy))) continue;
    proxy_service = (gyre_http_service){.head = gyre_web_proxy_handle, .arg = proxy};
}

static void free_proxy() {
    for (size_t i = 0; i < UPSTREAM_COUNT; i++) gyre_server_free(upstreams[i]);
    gyre_web_proxy_free(proxy_service.arg);
}

static void send_request(size_t client_index) {
    static uint8_t body[1 << SIZE_BITS];
    size_t index = client_index * MAX_FETCHES + clients[client_index].fetch_count;
    auto self = &fetches[client_index][clients[client_index].fetch_count++];
    self->method = sim_one_in(2) ? "POST" : "PUT";
    self->size = sim_one_in(4) ? 0 : sim_draw_size(SIZE_BITS);
    fill_pattern(body, index, self->size);
    char url[64];
    (void)snprintf(url, sizeof url, "http://" ADDRESS "/%zu", index);
    const gyre_http_request request = {
        .url = url, .method = self->method, .body = body, .size = self->size};
    chaos_start_fetch(clients[client_index].client, &request, &self->response);
}

static void create_client(size_t index) {
    clients[index].client = chaos_create_http_client();
    do send_request(index);
    while (clients[index].fetch_count < MAX_FETCHES && sim_one_in(2));
}

static void disturb_client(size_t index) {
    gyre_future *response = fetches[index][gyre_sim_random(clients[index].fetch_count)].response;
    if (sim_one_in(3)) {
        size_t upstream_index = gyre_sim_random(UPSTREAM_COUNT);
        gyre_sim_note("upstream %zu restarts", upstream_index);
        gyre_server_drain(upstreams[upstream_index], (int64_t)sim_draw_size(34));
        gyre_server_free(upstreams[upstream_index]);
        start_upstream(upstream_index);
    } else if (clients[index].fetch_count < MAX_FETCHES && !sim_one_in(3)) {
        send_request(index);
    } else if (response) {
        gyre_future_cancel(response);
    }
}

static bool verify_client(size_t index) {
    size_t success_count = 0;
    for (size_t i = 0; i < clients[index].fetch_count; i++) {
        gyre_future *future = fetches[index][i].response;
        const gyre_http_message *response = future ? gyre_future_value(future) : nullptr;
        if (response && response->status == 200) {
            verify_body(response, index * MAX_FETCHES + i);
            success_count++;
        }
        gyre_future_release(future);
    }
    gyre_http_client_free(clients[index].client);
    return success_count == clients[index].fetch_count;
}

static void proxied_requests_survive_faults(void **) {
    chaos_assert_seeds_pass("web_proxy", (chaos_scenario){.set_up = start_proxy,
                                                          .tear_down = free_proxy,
                                                          .set_up_server_channel = gyre_http2_serve,
                                                          .arg = &proxy_service,
                                                          .start_client = create_client,
                                                          .inject_random_operation = disturb_client,
                                                          .finish_client = verify_client});
}

int main() {
    const struct CMUnitTest tests[] = {cmocka_unit_test(proxied_requests_survive_faults)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
