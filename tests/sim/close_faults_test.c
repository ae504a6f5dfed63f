/* Output in the kernel's send queue is not yet delivered. A graceful close must deliver every byte
 * to a slow reader that keeps sending, and no timeout may expire while the send queue shrinks. */
#include "sim/peer.h"
#include <gyre/websocket.h>

#define REQUEST_LINES "GET / HTTP/1.1\r\nHost: a\r\n"
#define BACK_END "10.0.0.2:81"
#define PADDING "Padding: ................................................................\r\n"
enum { SIZE_BITS = 18 };

static size_t payload_size;
static gyre_group *group;
static gyre_server *server;
static size_t response_count; /* responses whose head has arrived */

static void serve_peers(gyre_channel_options channels, void *(*run_peer)(void *),
                        void (*while_running)(size_t peer_count)) {
    payload_size = 1 + gyre_sim_random(1 << SIZE_BITS);
    response_count = 0;
    group = sim_create_group("server");
    server = sim_create_server(group, channels);
    sim_run_peers(run_peer, while_running);
    gyre_server_free(server);
    GYRE_SIM_CHECK(gyre_group_free(group) == 0);
}

/* 20 s is above the channel's `linger` and below its `stall_timeout`. */
static int64_t draw_max_interval() {
    return sim_one_in(4) ? GYRE_SECONDS(20) : GYRE_SECONDS(1);
}

static void write_and_close(gyre_context *context) {
    gyre_context_write(context, sim_get_payload(), payload_size);
    gyre_channel_close(gyre_context_channel(context));
}

static void *read_stream(void *) {
    int fd = sim_peer_connect();
    sim_peer_expect_payload_slowly(fd, payload_size, draw_max_interval(), PADDING);
    gyre__os->close(fd);
    return nullptr;
}

static const gyre_handler stream_writer = {.active = write_and_close};

static int run_stream_server(void *) {
    serve_peers((gyre_channel_options){.handler = &stream_writer}, read_stream, nullptr);
    return 0;
}

static void a_close_delivers_every_byte(void **) {
    sim_assert_seeds_pass("close", LOSSLESS_FAULTS, run_stream_server, nullptr);
}

static int forward_to_back_end(gyre_channel *front, void *) {
    /* The connect timeout has its own scenario. */
    gyre_client_options options = {.address = BACK_END, .timeout = GYRE_FOREVER};
    return gyre_channel_forward(front, &options, nullptr);
}

static int run_proxy(void *) {
    gyre_group *back_end_group = sim_create_group("back end");
    gyre_server *back_end = nullptr;
    gyre_server_options options = {.group = back_end_group, .address = BACK_END};
    /* A stalled proxy can stop reading for longer than any timeout. */
    gyre_channel_options channels = {.handler = &stream_writer, .stall_timeout = GYRE_FOREVER};
    GYRE_SIM_CHECK(gyre_server_new(&options, &channels, &back_end) == 0);
    serve_peers((gyre_channel_options){.setup = forward_to_back_end}, read_stream, nullptr);
    gyre_server_free(back_end);
    return gyre_group_free(back_end_group);
}

static void a_proxy_delivers_every_byte_of_a_back_end_that_has_closed(void **) {
    sim_assert_seeds_pass("proxy close", LOSSLESS_FAULTS, run_proxy, nullptr);
}

static void respond_with_payload(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_http_response response = {
        .body = sim_get_payload(), .size = payload_size, .close = sim_one_in(2)};
    gyre_http_respond(exchange, &response);
}

/* While reading the body, the peer sends either the start of a pipelined request or nothing. */
static void *read_response(void *) {
    int fd = sim_peer_connect();
    sim_peer_send_text(fd, REQUEST_LINES "\r\n");
    sim_peer_expect_status(fd, 200, "a request");
    response_count++;
    sim_peer_expect_payload_slowly(fd, payload_size, draw_max_interval(),
                                   sim_one_in(4) ? "" : REQUEST_LINES PADDING);
    gyre__os->close(fd);
    return nullptr;
}

static void drain_during_responses(size_t peer_count) {
    if (sim_one_in(2)) return;
    int64_t interval = GYRE_MS(10);
    do gyre_sim_sleep(interval += interval / 4);
    while (response_count < peer_count);
    gyre_sim_note("the server drains");
    if (sim_one_in(2))
        gyre_server_drain(server, PEER_TIMEOUT);
    else
        gyre_group_shutdown(group, 0, PEER_TIMEOUT, nullptr);
}

static int run_http_server(void *) {
    gyre_http_service service = {.request = respond_with_payload,
                                 .idle_timeout =
                                     sim_draw_duration(GYRE_SECONDS(6), GYRE_SECONDS(20))};
    serve_peers((gyre_channel_options){.setup = gyre_http_serve, .arg = &service}, read_response,
                drain_during_responses);
    return 0;
}

static void an_http_response_is_delivered_whole(void **) {
    sim_assert_seeds_pass("HTTP close", LOSSLESS_FAULTS, run_http_server, nullptr);
}

static int send_message_and_close(gyre_context *context) {
    gyre_channel *channel = gyre_context_channel(context);
    int error =
        gyre_websocket_send(channel, GYRE_WEBSOCKET_BINARY, sim_get_payload(), payload_size);
    gyre_channel_close(channel);
    return error;
}

static void accept_websocket(void *, gyre_http_exchange *exchange,
                             const gyre_http_message *request) {
    static const gyre_handler handler = {.added = send_message_and_close};
    gyre_websocket_accept(exchange, request, &(gyre_websocket_options){.handler = &handler});
}

/* While reading the message, the peer sends the start of a masked binary frame of 125 bytes. */
static void *read_message(void *) {
    int fd = sim_peer_connect();
    sim_peer_send_text(fd, REQUEST_LINES "Connection: Upgrade\r\nUpgrade: websocket\r\n"
                                         "Sec-WebSocket-Version: 13\r\n"
                                         "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n");
    sim_peer_expect_status(fd, 101, "an upgrade");
    /* RFC 6455, 5.2. */
    size_t header_size = payload_size < 126 ? 2 : payload_size <= UINT16_MAX ? 4 : 10;
    for (; header_size; header_size--) GYRE_SIM_CHECK(sim_peer_receive(fd, (char[1]){}, 1, 0) == 1);
    sim_peer_expect_payload_slowly(fd, payload_size, draw_max_interval(), "\x82\xfd" PADDING);
    gyre__os->close(fd);
    return nullptr;
}

static int run_websocket_server(void *) {
    gyre_http_service service = {.request = accept_websocket};
    serve_peers((gyre_channel_options){.setup = gyre_http_serve, .arg = &service}, read_message,
                nullptr);
    return 0;
}

static void a_websocket_close_delivers_the_last_message(void **) {
    sim_assert_seeds_pass("WebSocket close", LOSSLESS_FAULTS, run_websocket_server, nullptr);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_close_delivers_every_byte),
        cmocka_unit_test(a_proxy_delivers_every_byte_of_a_back_end_that_has_closed),
        cmocka_unit_test(an_http_response_is_delivered_whole),
        cmocka_unit_test(a_websocket_close_delivers_the_last_message),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
