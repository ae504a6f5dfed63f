/* A router on a test channel, with handlers that describe what they received. */
#pragma once

#include "http/server/server_fixture.h"
#include <gyre/http2_server.h>
#include <gyre/web_middleware.h>

#define REQUEST(line, fields) line " HTTP/1.1\r\nHost: a\r\n" fields "\r\n"

typedef struct {
    http_server_fixture server;
    gyre_web_router *router;
    char trace[256]; /* the names of the middleware that have run */
    int destroy_count;
} router_fixture;

static router_fixture fixture;

static inline gyre_web_router *create_router(gyre_web_router_options options) {
    gyre_web_router *router;
    options.logger = get_logger_interface(&fixture.server.log);
    assert_ok(gyre_web_router_new(&options, &router));
    return router;
}

/* Opens a new connection, and builds the router before the first. */
static inline void connect_client() {
    http_server_fixture *server = &fixture.server;
    if (!server->service.head) assert_ok(gyre_web_router_build(fixture.router, &server->service));
    close_server_fixture(server);
    assert_ok(gyre_test_channel_new(
        &(gyre_test_options){.setup = is_http1_tested() ? gyre_http2_serve : serve_tested_version,
                             .arg = &server->service,
                             .accepted = true,
                             .allocator = get_allocator_interface(&server->heap),
                             .logger = get_logger_interface(&server->log)},
        &server->test));
}

static inline void free_router() {
    close_server_fixture(&fixture.server);
    gyre_web_router_free(fixture.router);
    fixture.router = nullptr;
    fixture.server.service = (gyre_http_service){};
}

static inline int setup_router_fixture(void **) {
    fixture = (router_fixture){};
    fixture.router = create_router((gyre_web_router_options){});
    return 0;
}

static inline int teardown_router_fixture(void **) {
    free_router();
    return 0;
}

#define router_test(function)                                                                      \
    cmocka_unit_test_setup_teardown(function, setup_router_fixture, teardown_router_fixture)

/* Returns the output that follows `input`. */
static inline const char *send_text(const char *input) {
    if (!fixture.server.test) connect_client();
    fixture.trace[0] = '\0';
    gyre_test_channel_feed_text(fixture.server.test, input);
    return take_server_output(&fixture.server);
}

/* Sends a request such as "GET /a". Returns the status and the body, with a space between them. */
static inline const char *fetch_summary(const char *request_line) {
    static char text[4096];
    snprintf(text, sizeof text, REQUEST("%s", ""), request_line);
    const char *output = send_text(text), *head_end = strstr(output, "\r\n\r\n");
    if (!head_end) return output;
    snprintf(text, sizeof text, "%.3s %s", output + strlen("HTTP/1.1 "), head_end + 4);
    return text;
}

#define assert_fetch(request_line, expected)                                                       \
    assert_string_equal(fetch_summary(request_line), expected)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        const char *actual = (text);                                                               \
        if (!strstr(actual, part)) fail_msg("\"%s\" does not contain \"%s\"", actual, part);       \
    } while (0)

/* Responds with the pattern, the parameters `a` and `b`, and the body. */
static inline void describe_request(void *, gyre_http_exchange *exchange,
                                    const gyre_http_message *request) {
    char text[1024], value[256];
    char *end = stpcpy(text, gyre_web_get_pattern(exchange));
    if (gyre_web_get_parameter(exchange, request, "a", value, sizeof value) >= 0)
        end += sprintf(end, " a=%s", value);
    if (gyre_web_get_parameter(exchange, request, "b", value, sizeof value) >= 0)
        end += sprintf(end, " b=%s", value);
    if (request->body.size)
        end += sprintf(end, " %.*s", (int)request->body.size, request->body.data);
    gyre_http_respond(exchange, &(gyre_http_response){.body = text, .size = (size_t)(end - text)});
}

static inline int add_route(const char *pattern) {
    return gyre_web_router_add(fixture.router, pattern,
                               &(gyre_web_route){.request = describe_request});
}

static inline void use_middleware(const char *scope, gyre_http_request_fn head, const void *arg) {
    assert_ok(gyre_web_router_use(fixture.router, scope,
                                  &(gyre_web_middleware){.head = head, .arg = (void *)arg}));
}

/* Middleware, or a handler that does not respond. */
static inline void retain_exchange(void *, gyre_http_exchange *exchange,
                                   const gyre_http_message *) {
    release_retained_exchange(&fixture.server);
    fixture.server.retained_exchange = gyre_http_exchange_retain(exchange);
}

static inline void deny_request(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_http_respond_text(exchange, 403, "denied");
}
