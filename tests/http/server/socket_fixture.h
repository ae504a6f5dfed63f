/* An HTTP server on loopback and a caller-run loop, with helpers for its clients. */
#pragma once

#include "support/servers.h"
#include <gyre/http.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Responds with the test pattern. The path is the body's size. */
static inline void respond_with_pattern(void *, gyre_http_exchange *exchange,
                                        const gyre_http_message *request) {
    size_t size = strtoul(request->path.data + 1, nullptr, 10);
    uint8_t *body = malloc(size + 1);
    assert_non_null(body);
    fill_pattern(body, 0, size);
    gyre_http_respond(exchange, &(gyre_http_response){.body = body, .size = size});
    free(body);
}

static inline gyre_server *start_http_server(loop_fixture *fixture, gyre_http_service options) {
    static gyre_http_service service;
    service = options;
    service.request = respond_with_pattern;
    start_manual_loop(fixture, (gyre_loop_options){});
    return start_server(fixture, (gyre_server_options){},
                        (gyre_channel_options){.setup = gyre_http_serve, .arg = &service});
}

static inline void send_request(const peer_socket *client, size_t response_size) {
    char request[64];
    (void)snprintf(request, sizeof request, "GET /%zu HTTP/1.1\r\nHost: a\r\n\r\n", response_size);
    peer_send_text(client, request);
}

/* Returns the head, or what preceded the end of the stream. Valid until the next call. */
static inline const char *receive_head(loop_fixture *fixture, peer_socket *client) {
    static char head[256];
    memset(head, 0, sizeof head);
    for (size_t size = 0; size + 1 < sizeof head && !strstr(head, "\r\n\r\n"); size++) {
        run_until(fixture, peer_is_readable(client));
        if (recv(client->fd, head + size, 1, 0) != 1) break;
    }
    client->received = 0;
    return head;
}

#define assert_head_contains(fixture, client, text)                                                \
    assert_non_null(strstr(receive_head(fixture, client), text))
