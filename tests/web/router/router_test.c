#include "web/router/router_fixture.h"

static void count_destroy(void *) {
    fixture.destroy_count++;
}

static void trace_request(void *name, gyre_http_exchange *exchange, const gyre_http_message *) {
    size_t size = strlen(fixture.trace);
    snprintf(fixture.trace + size, sizeof fixture.trace - size, "%s", (const char *)name);
    gyre_web_continue(exchange);
}

static void respond_with_subpath(void *, gyre_http_exchange *exchange,
                                 const gyre_http_message *request) {
    gyre_http_text path = gyre_web_get_subpath(exchange, request);
    gyre_http_respond(exchange, &(gyre_http_response){.body = path.data, .size = path.size});
}

static int count_body_bytes(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                            gyre_stream *body) {
    char text[64];
    int size = 0;
    for (char byte; gyre_stream_read_exactly(body, &byte, 1) >= 0;) size++;
    snprintf(text, sizeof text, "read %d, aggregated %zu", size, request->body.size);
    return gyre_http_respond_text(exchange, 200, text);
}

/* Matching. */

static void test_precedence_and_backtracking(void **) {
    const char *patterns[] = {"GET /",          "GET /u/{a}",   "GET /u/me",     "DELETE /u/{a}",
                              "GET /u/{a}/x",   "GET /u/me/y",  "GET /{a}/me/z", "GET /u/",
                              "GET /f/{a...}",  "GET /f/{a}/1", "/any",          "PUT /any",
                              "GET /caf%C3%A9", "GET /%3Aid",   "GET /{a}/{b}/2"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) assert_ok(add_route(patterns[i]));
    assert_fetch("GET /", "200 GET /");
    assert_fetch("GET http://a", "200 GET /");
    assert_fetch("GET /u/me?q=/../", "200 GET /u/me");
    assert_fetch("GET /%75/m%65", "200 GET /u/me");
    assert_fetch("GET /u/a%20+%252F", "200 GET /u/{a} a=a +%2F");
    assert_fetch("DELETE /u/me", "200 DELETE /u/{a} a=me");
    assert_fetch("GET /u/me/x", "200 GET /u/{a}/x a=me");
    assert_fetch("GET /u/me/z", "200 GET /{a}/me/z a=u");
    assert_fetch("GET /v/w/2", "200 GET /{a}/{b}/2 a=v b=w");
    assert_fetch("GET /u/", "200 GET /u/");
    assert_fetch("GET /u", "404 Not Found\n");
    assert_fetch("GET /u/me/", "404 Not Found\n");
    assert_fetch("GET /U/me", "404 Not Found\n");
    assert_fetch("GET /f/x/1", "200 GET /f/{a}/1 a=x");
    assert_fetch("GET /f/x/2", "200 GET /f/{a...} a=x/2");
    assert_fetch("GET /f", "200 GET /f/{a...} a=");
    assert_fetch("BREW /any", "200 /any");
    assert_fetch("PUT /any", "200 PUT /any");
    assert_fetch("GET /caf%c3%a9", "200 GET /caf%C3%A9");
    assert_fetch("GET /:id", "200 GET /%3Aid");
}

static void test_many_routes_and_long_paths(void **) {
    char line[600], expected[640];
    for (int i = 0; i < 1000; i++) {
        snprintf(line, sizeof line, "GET /%d-same-last-bytes", i);
        assert_ok(add_route(line));
    }
    assert_ok(gyre_web_router_add(fixture.router, "/s/{...}",
                                  &(gyre_web_route){.head = respond_with_subpath}));
    for (int i = 0; i < 1000; i++) {
        snprintf(line, sizeof line, "GET /%d-same-last-bytes", i);
        snprintf(expected, sizeof expected, "200 %s", line);
        assert_fetch(line, expected);
    }
    char *end = stpcpy(line, "GET /s");
    for (int i = 0; i < 100; i++) end = stpcpy(end, "/%41");
    snprintf(expected, sizeof expected, "200 %s", line + strlen("GET /s"));
    assert_fetch(line, expected);
    stpcpy(end, "/..");
    assert_fetch(line, "400 Bad Request: the path has a dot segment\n");
    assert_fetch("GET /s/", "200 /");
    assert_fetch("GET /s", "200 ");
}

static void test_head_options_and_405(void **) {
    const char *patterns[] = {"GET /u/me",  "DELETE /u/{a}", "POST /p",
                              "OPTIONS /o", "GET /h",        "HEAD /h"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) assert_ok(add_route(patterns[i]));
    assert_string_equal(send_text(REQUEST("HEAD /u/me", "")), OK(9, ""));
    assert_string_equal(send_text(REQUEST("HEAD /h", "")), OK(7, ""));
    assert_contains(fetch_summary("PUT /u/me"), "405 ");
    assert_contains(fixture.server.output, "Allow: GET, DELETE, HEAD, OPTIONS\r\n");
    assert_contains(fetch_summary("HEAD /p"), "405 ");
    assert_contains(fixture.server.output, "Allow: POST, OPTIONS\r\n");
    assert_fetch("GET /o", "405 Method Not Allowed\n");
    assert_fetch("OPTIONS /o", "200 OPTIONS /o");
    assert_string_equal(send_text(REQUEST("OPTIONS /u/1", "")),
                        "HTTP/1.1 204 No Content\r\nAllow: DELETE, OPTIONS\r\n\r\n");
    assert_fetch("OPTIONS *", "204 ");
    assert_contains(fixture.server.output, "Allow: GET, DELETE, POST, HEAD, OPTIONS\r\n");
    assert_fetch("OPTIONS /missing", "404 Not Found\n");
    if (is_http1_tested()) assert_fetch("CONNECT a:1", "404 Not Found\n");
}

static void test_scopes_reach_every_route_below_them(void **) {
    static const char *const SCOPES[][2] = {{"/x", "1"},           {"/{a}/y", "2"},
                                            {"/x/{b}/z", "3"},     {"GET /x/{b}", "4"},
                                            {"GET /w/{...}", "5"}, {"/", "6"}};
    static const char *const PATTERNS[] = {"GET /x",       "GET /x/y", "GET /x/{b}",
                                           "GET /x/y/z/u", "GET /v/y", "GET /w/{...}",
                                           "GET /{a}/u/z"};
    static const char *const CASES[][2] = {
        {"GET /x", "16"},   {"GET /x/y", "126"},   {"GET /x/u", "146"},   {"GET /x/y/z/u", "1236"},
        {"GET /v/y", "26"}, {"GET /w/y/u", "256"}, {"GET /x/u/z", "136"}, {"GET /v/u/z", "6"}};
    for (size_t i = 0; i < COUNT_OF(SCOPES); i++)
        use_middleware(SCOPES[i][0], trace_request, SCOPES[i][1]);
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++) assert_ok(add_route(PATTERNS[i]));
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_contains(fetch_summary(CASES[i][0]), "200");
        assert_string_equal(fixture.trace, CASES[i][1]);
    }
}

static void test_scopes_of_a_request_without_a_route_run_in_order(void **) {
    static const char *const SCOPES[][2] = {{"/a/b", "1"},     {"/{x}", "2"}, {"/", "3"},
                                            {"/a/{x}/c", "4"}, {"/a", "5"},   {"/{x}/b", "6"},
                                            {"/a/b", "7"},     {"/many", "8"}};
    static const char *const CASES[][2] = {{"GET /a/b/c/d", "1234567"}, {"GET /%61/b", "123567"},
                                           {"GET /a/x/c", "2345"},      {"GET /x/b", "236"},
                                           {"GET /a/", "235"},          {"GET /", "3"},
                                           {"GET /many/b", "23689"}};
    for (size_t i = 0; i < COUNT_OF(SCOPES); i++)
        use_middleware(SCOPES[i][0], trace_request, SCOPES[i][1]);
    /* More middleware than the router selects for one path. */
    for (int i = 0; i < 100; i++) use_middleware("/many", trace_request, i == 99 ? "9" : "");
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_fetch(CASES[i][0], "404 Not Found\n");
        assert_string_equal(fixture.trace, CASES[i][1]);
    }
}

static void test_no_spelling_bypasses_a_prefix(void **) {
    use_middleware("/files/private/", deny_request, nullptr);
    assert_ok(add_route("GET /{a...}"));
    assert_ok(add_route("GET /{a}/{b}/x"));
    const char *cases[][2] = {
        {"GET /files/private", "403"},
        {"GET /files/private/", "403"},
        {"GET /files/private/x", "403"},
        {"POST /files/private/y", "403"},
        {"GET /%66iles/privat%65/y", "403"},
        {"GET http://a/files/private?x", "403"},
        {"GET /files/private2", "200"},
        {"GET /files/.private/...", "200"},
        {"GET //files/private", "empty"},
        {"GET /files//private", "empty"},
        {"GET /files/./private", "dot"},
        {"GET /files/a/../private", "dot"},
        {"GET /files/a/%2e%2E/private", "dot"},
        {"GET /files/a/.%2e", "dot"},
        {"GET /files%2fprivate", "slash"},
        {"GET /files/private%2Fx", "slash"},
        {"GET /files\\private", "400"},
        {"GET /files/private#x", "400"},
        {"GET /files/private%00", "NUL"},
        {"GET /files/private%", "escape"},
        {"GET /files/private/%4", "escape"},
        {"GET /files/private/0123456789abcdef%g0", "escape"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        /* The HTTP/2 adapter's own parser refuses a fragment. */
        if (!is_http1_tested() && strchr(cases[i][0], '#')) continue;
        connect_client();
        assert_contains(fetch_summary(cases[i][0]), cases[i][1]);
    }
}

static void test_options(void **) {
    free_router();
    fixture.router = create_router((gyre_web_router_options){
        .not_found = deny_request, .allows_encoded_slashes = true, .allows_empty_segments = true});
    assert_ok(add_route("GET /p/{a}"));
    assert_ok(add_route("GET /w/{a...}"));
    assert_fetch("GET /p/x%2Fy", "200 GET /p/{a} a=x/y");
    assert_fetch("GET /w/http://x", "200 GET /w/{a...} a=http://x");
    assert_fetch("GET /p//x", "403 denied");
    assert_fetch("PUT /p/x", "405 Method Not Allowed\n");
    assert_contains(fetch_summary("GET /w/.."), "400 ");
}

static void respond_directly(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_http_respond_text(exchange, 200, "");
}

/* A new connection has an empty pool, so each of its allocations reaches the allocator. */
static long count_allocations() {
    connect_client();
    long previous_count = fixture.server.heap.allocations;
    assert_fetch("GET /u/%31/x", "200 ");
    return fixture.server.heap.allocations - previous_count;
}

static void test_routing_allocates_nothing(void **) {
    use_middleware("/u", trace_request, "1");
    assert_ok(gyre_web_router_add(fixture.router, "GET /u/{a}/{b...}",
                                  &(gyre_web_route){.request = respond_directly}));
    long routed_count = count_allocations();
    free_router();
    fixture.server.service.head = respond_directly;
    assert_int_equal(routed_count, count_allocations());
}

/* Set-up. */

static void test_invalid_routes_fail_the_build(void **) {
    const char *cases[][2] = {
        {"GET /u/{b}", "\"GET /u/{b}\" conflicts with \"GET /u/{a}\""},
        {"GET /%75/{a}", "conflicts with"},
        {"/w/{...}", "\"/w/{...}\" conflicts with \"/w/{a...}\""},
        {"get /a", "capital letters"},
        {"GET", "is invalid"},
        {"", "is invalid"},
        {"/u/:id", "expected {name}"},
        {"/u/*", "expected {name}"},
        {"/a{b}", "whole segment"},
        {"/{}", "invalid name"},
        {"/{a:[0-9]}", "invalid name"},
        {"/{a}/{a}", "duplicate name"},
        {"/{a...}/b", "before its last"},
        {"/a?b", "a query"},
        {"/a//b", "empty segment"},
        {"/a/../b", "dot segment"},
        {"/1/2/3/4/5/6/7/8/9/0/1/2/3/4/5/6/7/8/9/0/1/2/3/4/5/6/7/8/9/0/1/2/3", "32 segments"},
        {nullptr, "pattern is NULL"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        teardown_router_fixture(nullptr);
        setup_router_fixture(nullptr);
        assert_ok(add_route("GET /u/{a}"));
        assert_ok(add_route("/w/{a...}"));
        int expected = i < 3 ? -EEXIST : -EINVAL;
        assert_status(gyre_web_router_add(
                          fixture.router, cases[i][0],
                          &(gyre_web_route){.request = describe_request, .destroy = count_destroy}),
                      expected);
        assert_contains(fixture.server.log.text, cases[i][1]);
        assert_status(gyre_web_router_build(fixture.router, &fixture.server.service), expected);
        free_router();
        assert_int_equal(fixture.destroy_count, 1);
    }
}

static void test_misuse_is_refused(void **) {
    assert_status(gyre_web_router_build(fixture.router, &(gyre_http_service){.head = deny_request}),
                  -EINVAL);
    use_middleware("DELETE /u/{b}", deny_request, nullptr);
    assert_status(gyre_web_router_build(fixture.router, &fixture.server.service), -EINVAL);
    assert_contains(fixture.server.log.text, "\"DELETE /u/{b}\" has a method, but no route");
    assert_ok(add_route("DELETE /u/{a}"));
    assert_fetch("DELETE /u/1", "403 denied");
    assert_status(add_route("GET /late"), -EBUSY);
    assert_ok(gyre_web_router_build(fixture.router, &(gyre_http_service){}));

    gyre_web_router *router = create_router((gyre_web_router_options){});
    assert_status(gyre_web_router_add(router, "/", &(gyre_web_route){}), -EINVAL);
    assert_status(
        gyre_web_router_add(router, "/",
                            &(gyre_web_route){.head = deny_request, .fiber = count_body_bytes}),
        -EINVAL);
    assert_status(gyre_web_router_use(router, "/", &(gyre_web_middleware){}), -EINVAL);
    gyre_web_router *parent = create_router((gyre_web_router_options){});
    assert_status(gyre_web_router_mount(parent, "/a", router), -EINVAL);
    assert_status(gyre_web_router_build(parent, &(gyre_http_service){}), -EINVAL);
    gyre_web_router_free(parent);
}

static gyre_web_router *create_child_router() {
    gyre_web_router *child = create_router((gyre_web_router_options){});
    gyre_web_router_use(
        child, "/",
        &(gyre_web_middleware){.head = trace_request, .arg = "c", .destroy = count_destroy});
    gyre_web_router_use(child, "GET /{b}",
                        &(gyre_web_middleware){.head = trace_request, .arg = "r"});
    const gyre_web_route route = {.request = describe_request, .destroy = count_destroy};
    gyre_web_router_add(child, "GET /", &route);
    gyre_web_router_add(child, "GET /{b}", &route);
    return child;
}

static void test_mount(void **) {
    use_middleware("/", trace_request, "1");
    assert_ok(gyre_web_router_mount(fixture.router, "/t/{a}/", create_child_router()));
    use_middleware("/", trace_request, "2");
    assert_fetch("GET /t/x/y", "200 GET /t/{a}/{b} a=x b=y");
    assert_string_equal(fixture.trace, "1cr2");
    assert_fetch("GET /t/x", "200 GET /t/{a} a=x");
    assert_string_equal(fixture.trace, "1c2");
    assert_fetch("GET /t/x/y/z", "404 Not Found\n");
    assert_string_equal(fixture.trace, "1c2");
    assert_fetch("GET /t", "404 Not Found\n");
    assert_string_equal(fixture.trace, "12");
    assert_int_equal(fixture.destroy_count, 0);
    free_router();
    assert_int_equal(fixture.destroy_count, 3);

    fixture.router = create_router((gyre_web_router_options){});
    assert_ok(add_route("GET /"));
    assert_status(gyre_web_router_mount(fixture.router, "/", create_child_router()), -EEXIST);
    free_router();
    assert_int_equal(fixture.destroy_count, 6);
}

/* Handlers and middleware. */

static void add_body_routes() {
    assert_ok(add_route("POST /whole"));
    assert_ok(gyre_web_router_add(fixture.router, "POST /stream",
                                  &(gyre_web_route){.head = serve_head, .arg = &fixture.server}));
    assert_ok(gyre_web_router_add(fixture.router, "POST /fiber",
                                  &(gyre_web_route){.fiber = count_body_bytes}));
    assert_ok(
        gyre_web_router_add(fixture.router, "POST /aggregated",
                            &(gyre_web_route){.fiber = count_body_bytes, .aggregates_body = true}));
    fixture.server.service.limits.body = 4;
}

static const char *const BODY_CASES[][2] = {
    {POST("/whole", "Content-Length: 3\r\n") "abc", "POST /whole abc"},
    {POST("/whole", "Content-Length: 5\r\n") "abcde", " 413 "},
    {POST("/whole", "") "", "\r\n\r\nPOST /whole"},
    {POST("/stream", "Content-Length: 5\r\n") "abcde", "5\r\nabcde\r\n0\r\n\r\n"},
    {POST("/fiber", CHUNKED) "5\r\nabcde\r\n0\r\n\r\n", "read 5, aggregated 0"},
    {POST("/aggregated", CHUNKED) "3\r\nabc\r\n0\r\n\r\n", "read 3, aggregated 3"},
    {POST("/aggregated", "Content-Length: 5\r\n") "abcde", " 413 "},
};

static void test_kinds_of_route(void **) {
    add_body_routes();
    for (size_t i = 0; i < COUNT_OF(BODY_CASES); i++) {
        connect_client();
        assert_contains(send_text(BODY_CASES[i][0]), BODY_CASES[i][1]);
    }
}

static void test_middleware_continues_later(void **) {
    http_server_fixture *server = &fixture.server;
    use_middleware("/", trace_request, "1");
    use_middleware("/", retain_exchange, nullptr);
    use_middleware("/", trace_request, "2");
    use_middleware("/", retain_exchange, nullptr);
    add_body_routes();
    for (size_t i = 0; i < COUNT_OF(BODY_CASES); i++) {
        connect_client();
        assert_string_equal(send_text(BODY_CASES[i][0]), "");
        assert_string_equal(fixture.trace, "1");
        assert_ok(gyre_web_continue(server->retained_exchange));
        assert_status(gyre_web_continue(server->retained_exchange), -EALREADY);
        assert_output(server, "");
        assert_ok(gyre_web_continue(server->retained_exchange));
        release_retained_exchange(server);
        assert_contains(take_server_output(server), BODY_CASES[i][1]);
        assert_string_equal(fixture.trace, "12");
    }
}

static void test_deferred_request_ends_without_its_route(void **) {
    http_server_fixture *server = &fixture.server;
    const char *upload = POST("/whole", EXPECT "Content-Length: 3\r\n");
    use_middleware("/", retain_exchange, nullptr);
    add_body_routes();

    assert_string_equal(send_text(upload), "");
    assert_ok(gyre_http_respond_text(server->retained_exchange, 401, ""));
    assert_memory_equal(take_server_output(server), "HTTP/1.1 401", 12);

    connect_client();
    send_text(upload);
    release_retained_exchange(server);
    assert_output(server, CLOSING_RESPONSE("500 Internal Server Error"));

    connect_client();
    send_text(POST("/whole", ""));
    gyre_test_channel_reset(server->test);
    gyre_test_channel_run(server->test);
    assert_status(gyre_web_continue(server->retained_exchange), GYRE_ECLOSED);

    connect_client();
    send_text(upload);
    assert_ok(gyre_web_continue(server->retained_exchange));
    assert_output(server, CONTINUE);
}

static const gyre_http_filter user_filter = {.state_size = 8};

static void store_user(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    char *user = gyre_web_add_state(exchange, &user_filter);
    if (!user) return;
    if (gyre_web_get_parameter(exchange, request, "user", user, user_filter.state_size) < 0)
        gyre_http_respond_text(exchange, 403, user);
    /* Also after the response, which must end the chain. */
    gyre_web_continue(exchange);
}

static void respond_with_user(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    const char *user = gyre_web_get_state(exchange, &user_filter);
    fixture.server.request_count++;
    gyre_http_respond_text(exchange, 200, user ? user : "none");
}

static void test_handler_reads_the_state_of_middleware(void **) {
    use_middleware("/u/{user}", store_user, nullptr);
    assert_ok(gyre_web_router_add(fixture.router, "/{...}",
                                  &(gyre_web_route){.head = respond_with_user}));
    assert_fetch("GET /u/%61nn/x", "200 ann");
    assert_fetch("GET /x", "200 none");
    assert_fetch("GET /u/12345678", "403 ");
    assert_int_equal(fixture.server.request_count, 2);
}

static void delegate_head(void *arg, gyre_http_exchange *exchange,
                          const gyre_http_message *request) {
    const gyre_http_service *service = arg;
    service->head(service->arg, exchange, request);
}

/* The server repeats a deferred head in the outer router, which would start the inner one again. */
static void test_nested_router_cannot_defer_a_request(void **) {
    gyre_http_service service = {};
    gyre_web_router *inner_router = fixture.router;
    use_middleware("/{any}/later", retain_exchange, nullptr);
    use_middleware("/{any}/denied", deny_request, nullptr);
    assert_ok(add_route("/{...}"));
    assert_ok(gyre_web_router_build(inner_router, &service));
    fixture.router =
        create_router((gyre_web_router_options){.not_found = delegate_head, .arg = &service});
    assert_ok(gyre_web_router_add(fixture.router, "/route/{...}",
                                  &(gyre_web_route){.head = delegate_head, .arg = &service}));
    assert_fetch("GET /route/a", "200 /{...}");
    assert_fetch("GET /route/denied", "403 denied");
    assert_fetch("GET /route/later", "500 ");
    assert_true(log_contains(&fixture.server.log, "gyre_web_router_mount"));
    assert_status(gyre_web_continue(fixture.server.retained_exchange), GYRE_ECLOSED);
    connect_client();
    assert_fetch("GET /other/later", "500 ");
    free_router();
    gyre_web_router_free(inner_router);
}

int main() {
    const struct CMUnitTest tests[] = {
        router_test(test_precedence_and_backtracking),
        router_test(test_many_routes_and_long_paths),
        router_test(test_head_options_and_405),
        router_test(test_scopes_reach_every_route_below_them),
        router_test(test_scopes_of_a_request_without_a_route_run_in_order),
        router_test(test_no_spelling_bypasses_a_prefix),
        router_test(test_options),
        router_test(test_routing_allocates_nothing),
        router_test(test_invalid_routes_fail_the_build),
        router_test(test_misuse_is_refused),
        router_test(test_mount),
        router_test(test_kinds_of_route),
        router_test(test_middleware_continues_later),
        router_test(test_deferred_request_ends_without_its_route),
        router_test(test_nested_router_cannot_defer_a_request),
        router_test(test_handler_reads_the_state_of_middleware),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
