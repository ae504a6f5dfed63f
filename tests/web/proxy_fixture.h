/* A proxy on the loop of client_fixture.h, whose raw server is the upstream. */
#pragma once

#include "http/client/client_fixture.h"
#include <gyre/web.h>

typedef struct {
    gyre_web_proxy *proxy;
    gyre_web_router *router;
    gyre_http_service service;
    gyre_server *server;
    server_connection *client;
    gyre_http_exchange *exchange; /* retained, with a copy of its request */
    gyre_http_message *request;
    plain_socket other; /* refuses connections unless the test listens on it */
    char other_url[GYRE_ADDRESS_TEXT_SIZE + 16];
} gateway_fixture;

static gateway_fixture gateway;

#define gateway_test(function)                                                                     \
    cmocka_unit_test_setup_teardown(function, set_up_gateway, tear_down_gateway)

static inline int set_up_gateway(void **state) {
    gateway = (gateway_fixture){.other = {.fd = -1}};
    if (set_up_plaintext(state)) return -1;
    gateway.other = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    (void)snprintf(gateway.other_url, sizeof gateway.other_url, "http://%s", gateway.other.text);
    return 0;
}

static inline int tear_down_gateway(void **state) {
    if (gateway.server) gyre_server_drain(gateway.server, 0);
    advance_clock(fixture.base, GYRE_SECONDS(1));
    run_until_idle(fixture.base);
    gyre_server_free(gateway.server);
    gyre_web_proxy_free(gateway.proxy);
    gyre_web_router_free(gateway.router);
    close(gateway.other.fd);
    return tear_down_fixture(state);
}

static inline server_connection *connect_client() {
    peer_socket peer;
    assert_ok(peer_connect(&peer, gyre_server_address(gateway.server)));
    server_connection *client = &fixture.connections[fixture.connection_count++];
    *client = (server_connection){.fd = peer.fd};
    assert_ok(setsockopt(peer.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    return client;
}

static inline void start_service() {
    const gyre_server_options options = {.loop = fixture.base->loop, .address = "127.0.0.1:0"};
    const gyre_channel_options channels = {.setup = gyre_http_serve, .arg = &gateway.service};
    assert_ok(gyre_server_new(&options, &channels, &gateway.server));
    gateway.client = connect_client();
}

static inline void start_gateway(gyre_web_proxy_options options) {
    if (!options.upstream && !options.upstreams) options.upstream = fixture.url;
    assert_ok(gyre_web_proxy_new(&options, &gateway.proxy));
    if (!gateway.service.request && !gateway.service.head)
        gateway.service.head = gyre_web_proxy_handle;
    gateway.service.arg = gateway.proxy;
    start_service();
}

static inline void start_with_other_upstream_first() {
    start_gateway((gyre_web_proxy_options){
        .upstreams = (const char *[]){gateway.other_url, fixture.url}, .upstream_count = 2});
}

static inline void expect_text(server_connection *connection, const char *text) {
    peer_expect_text(fixture.base, &(peer_socket){.fd = connection->fd}, text);
}

/* Skips a head, and returns its status. */
static inline int receive_status(server_connection *client) {
    return (int)strtol(receive_head(client) + strlen("HTTP/1.1 "), nullptr, 10);
}

static inline void answer_request(server_connection *upstream, server_connection *client) {
    send_text(upstream, RESPONSE_OK);
    assert_int_equal(receive_status(client), 200);
    expect_text(client, "ok");
}

static inline void expect_end(server_connection *connection) {
    char byte;
    run_until(fixture.base, wait_for_events(connection->fd, POLLIN, 0));
    assert_true(recv(connection->fd, &byte, 1, 0) <= 0);
}

static inline void assert_no_connection(int listener) {
    run_until_idle(fixture.base);
    assert_false(wait_for_events(listener, POLLIN, 0));
}

static inline server_connection *accept_other_request() {
    int listener = fixture.listener.fd;
    fixture.listener.fd = gateway.other.fd;
    server_connection *connection = accept_request();
    fixture.listener.fd = listener;
    return connection;
}
