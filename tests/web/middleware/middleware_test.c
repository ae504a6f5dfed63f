#include "web/router/router_fixture.h"

#include <fcntl.h>
#include <gyre/fiber.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define ORIGIN "Origin: https://a.example\r\n"
#define PREFLIGHT(fields) REQUEST("OPTIONS /x", fields)
#define ALLOWED_ORIGIN "Access-Control-Allow-Origin: https://a.example\r\n"

static void add_handler(const char *pattern, gyre_http_request_fn handler) {
    assert_ok(gyre_web_router_add(fixture.router, pattern, &(gyre_web_route){.request = handler}));
}

/* The access log. */

static int log_to_memory_file(gyre_web_access_log_options options) {
    options.fd = memfd_create("log", MFD_CLOEXEC);
    assert_ok(gyre_web_use_access_log(fixture.router, "/", &options));
    return options.fd;
}

/* Frees the router, which writes every line. Closes `fd`, and returns its text. */
static const char *read_log(int fd) {
    static char text[1 << 20];
    free_router();
    lseek(fd, 0, SEEK_SET);
    ssize_t size = read(fd, text, sizeof text - 1);
    text[size > 0 ? size : 0] = '\0';
    close(fd);
    return text;
}

static long count_lines(const char *text) {
    long count = 0;
    for (; *text; text++) count += *text == '\n';
    return count;
}

static long sum_lost_lines() {
    long count = 0;
    for (const char *text = fixture.server.log.text; (text = strstr(text, "log: lost "));)
        count += strtol(text += strlen("log: lost "), nullptr, 10);
    return count;
}

static void test_log_has_every_kind_of_ending(void **) {
    http_server_fixture *server = &fixture.server;
    int fd = log_to_memory_file((gyre_web_access_log_options){});
    use_middleware("/private", deny_request, nullptr);
    assert_ok(add_route("/x"));
    add_handler("/later", retain_exchange);
    server->service.limits.body = 1;
    send_text(REQUEST("GET /x?q=\"1\"", "Referer: r\r\nUser-Agent: a\" \\\t\xc2\x9b\r\n"));
    fetch_summary("GET /private");
    fetch_summary("HEAD /x");
    fetch_summary("GET /a/../b");
    fetch_summary("GET /later");
    gyre_test_channel_advance(server->test, GYRE_MS(1050));
    gyre_http_respond_text(server->retained_exchange, 201, "abc");
    fetch_summary("PUT /later");
    gyre_test_channel_reset(server->test);
    connect_client();
    send_text(POST("/x", "Content-Length: 2\r\n"));
    connect_client();
    send_text("\x16\x03\x01\r\n\r\n");

    const char *text = read_log(fd);
    assert_contains(text, " +0000] \"GET /x?q=\\x221\\x22 HTTP/1.1\" 200 2 \"r\" "
                          "\"a\\x22 \\x5C\\x09\\xC2\\x9B\" 0.000 -\n");
    assert_contains(text, "\"GET /private HTTP/1.1\" 403 6 \"-\" \"-\" 0.000 -\n");
    assert_contains(text, "\"HEAD /x HTTP/1.1\" 200 0 ");
    assert_contains(text, "\"GET /a/../b HTTP/1.1\" 400 ");
    assert_contains(text, "\"GET /later HTTP/1.1\" 201 3 \"-\" \"-\" 1.050 -\n");
    assert_contains(text, "\"PUT /later HTTP/1.1\" 499 0 \"-\" \"-\" 0.000 ECONNRESET\n");
    assert_contains(text, "\"POST /x HTTP/1.1\" 413 0 ");
    assert_contains(text, "] \"-\" 400 0 \"-\" \"-\" 0.000 ");
    assert_int_equal(count_lines(text), 8);
}

static void test_log_truncates_text_and_omits_queries(void **) {
    int fd = log_to_memory_file((gyre_web_access_log_options){.omits_query = true});
    static char quotes[7000], request[4 * sizeof quotes];
    memset(quotes, '"', sizeof quotes - 1);
    snprintf(request, sizeof request, REQUEST("GET /%s", "Referer: %s\r\nUser-Agent: %s\r\n"),
             quotes, quotes, quotes);
    send_text(request);
    send_text(REQUEST("GET /x?secret", "Referer: /y?secret\r\n"));
    const char *text = read_log(fd);
    assert_in_range(strcspn(text, "\n"), 3500, 4095);
    assert_contains(text, "\\x22... HTTP/1.1\" 404 ");
    assert_contains(text, "\"GET /x HTTP/1.1\" 404 10 \"/y\" ");
}

/* The requests are answered although nothing reads the pipe. */
static void test_log_accounts_for_each_line_when_the_pipe_is_full(void **) {
    constexpr int REQUEST_COUNT = 2000;
    int fds[2];
    assert_ok(pipe2(fds, O_CLOEXEC));
    assert_ok(gyre_web_use_access_log(
        fixture.router, "/",
        &(gyre_web_access_log_options){.fd = fds[1], .buffer_size = 16 << 10, .close_timeout = 1}));
    assert_true(fcntl(fds[1], F_SETPIPE_SZ, 4096) > 0);
    for (int i = 0; i < REQUEST_COUNT; i++) assert_fetch("GET /x", "404 Not Found\n");
    long written_count = count_lines(read_log(fds[0]));
    close(fds[1]);
    assert_in_range(written_count, 1, REQUEST_COUNT - 1);
    assert_int_equal(written_count + sum_lost_lines(), REQUEST_COUNT);
}

static void test_log_writes_before_the_end_and_survives_a_closed_pipe(void **) {
    int fds[2];
    assert_ok(pipe2(fds, O_CLOEXEC));
    assert_ok(
        gyre_web_use_access_log(fixture.router, "/", &(gyre_web_access_log_options){.fd = fds[1]}));
    fetch_summary("GET /1");
    assert_int_equal(poll(&(struct pollfd){.fd = fds[0], .events = POLLIN}, 1, 60'000), 1);
    close(fds[0]);
    fetch_summary("GET /2");
    free_router();
    close(fds[1]);
    assert_contains(fixture.server.log.text, "access log: lost 1 lines: Broken pipe");
}

/* The deadline. */

static int sleep_in_fiber(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                          gyre_stream *) {
    if (request->query.size) gyre_http_begin(exchange, &(gyre_http_response){});
    int error = fixture.server.error = gyre_fiber_sleep(GYRE_SECONDS(60));
    return error ? error : gyre_http_end(exchange, nullptr);
}

static const char *take_output_after(int64_t duration) {
    gyre_test_channel_advance(fixture.server.test, duration);
    return take_server_output(&fixture.server);
}

static void test_deadline_cancels_a_fiber(void **) {
    assert_ok(gyre_web_use_deadline(fixture.router, "/", nullptr));
    assert_ok(gyre_web_use_deadline(fixture.router, "/body",
                                    &(gyre_web_deadline_options){.includes_response_body = true}));
    assert_ok(
        gyre_web_router_add(fixture.router, "/{a}", &(gyre_web_route){.fiber = sleep_in_fiber}));
    send_text(GET("/x"));
    assert_string_equal(take_output_after(GYRE_SECONDS(29)), "");
    assert_string_equal(take_output_after(GYRE_SECONDS(1)),
                        CLOSING_RESPONSE("503 Service Unavailable"));
    assert_status(fixture.server.error, -ECANCELED);

    connect_client();
    assert_string_equal(send_text(GET("/x?stream")), STREAMING);
    assert_string_equal(take_output_after(GYRE_SECONDS(60)), "0\r\n\r\n");
    assert_ok(fixture.server.error);

    assert_string_equal(send_text(GET("/body?stream")), STREAMING);
    assert_string_equal(take_output_after(GYRE_SECONDS(30)), "");
    assert_status(fixture.server.error, -ECANCELED);
}

static void test_earliest_deadline_includes_middleware(void **) {
    http_server_fixture *server = &fixture.server;
    assert_ok(gyre_web_use_deadline(
        fixture.router, "/",
        &(gyre_web_deadline_options){.timeout = GYRE_SECONDS(1), .status = 504}));
    assert_ok(gyre_web_use_deadline(fixture.router, "/", nullptr));
    use_middleware("/", retain_exchange, nullptr);
    send_text(GET("/x"));
    gyre_loop *loop = gyre_channel_loop(gyre_test_channel_get(server->test));
    assert_int_equal(gyre_web_get_deadline(server->retained_exchange) - gyre_loop_now(loop),
                     GYRE_SECONDS(1));
    assert_string_equal(take_output_after(GYRE_SECONDS(1)),
                        CLOSING_RESPONSE("504 Gateway Timeout"));
    assert_status(gyre_web_continue(server->retained_exchange), GYRE_ECLOSED);
}

/* CORS. */

static void respond_as_upstream(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_http_field fields[40] = {GYRE_HTTP_FIELD("access-control-allow-origin", "*"),
                                  GYRE_HTTP_FIELD("Vary", "Cookie")};
    for (size_t i = 2; i < COUNT_OF(fields); i++)
        fields[i] = (gyre_http_field)GYRE_HTTP_FIELD("A", "b");
    gyre_http_respond(exchange, &(gyre_http_response){.fields = GYRE_HTTP_FIELDS(fields)});
}

static void test_cors_with_a_list_of_origins(void **) {
    assert_ok(gyre_web_use_cors(
        fixture.router, "/",
        &(gyre_web_cors_options){.origins = "http://[::1]:3000, https://a.example",
                                 .exposed_fields = "ETag",
                                 .allows_credentials = true}));
    use_middleware("/x", deny_request, nullptr);
    add_handler("/upstream", respond_as_upstream);
    fixture.server.service.limits.body = 1;

    assert_string_equal(
        send_text(PREFLIGHT(ORIGIN
                            "Access-Control-Request-Method: PUT\r\n"
                            "Access-Control-Request-Headers: authorization,content-type\r\n")),
        "HTTP/1.1 204 No Content\r\n"
        "Vary: Origin, Access-Control-Request-Method, "
        "Access-Control-Request-Headers\r\n" ALLOWED_ORIGIN
        "Access-Control-Allow-Credentials: true\r\n"
        "Access-Control-Allow-Methods: GET, HEAD, POST, PUT, PATCH, DELETE\r\n"
        "Access-Control-Allow-Headers: authorization,content-type\r\n"
        "Access-Control-Max-Age: 600\r\n\r\n");
    const char *refusals[][2] = {
        {PREFLIGHT("Origin: https://a.example.org\r\nAccess-Control-Request-Method: PUT\r\n"),
         "the origin is not"},
        {PREFLIGHT(ORIGIN "Access-Control-Request-Method: PURGE\r\n"), "the method is not"},
        {PREFLIGHT(ORIGIN "Access-Control-Request-Method: PUT\r\n"
                          "Access-Control-Request-Headers: content-type, x-a\r\n"),
         "field is not"},
        {REQUEST("GET /upstream", "Origin: null\r\n"), "Vary: Origin\r\n"},
        {REQUEST("GET /upstream", "Origin: https://a.exampl\r\n"), "Vary: Origin\r\n"},
        {REQUEST("GET /upstream", ""), "Vary: Origin\r\n"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        assert_contains(send_text(refusals[i][0]), refusals[i][1]);
        assert_null(strcasestr(fixture.server.output, "Access-Control-Allow"));
    }
    assert_contains(send_text(REQUEST("GET /upstream", ORIGIN)),
                    "A: b\r\nVary: Origin\r\n" ALLOWED_ORIGIN
                    "Access-Control-Allow-Credentials: true\r\n"
                    "Access-Control-Expose-Headers: ETag\r\n");
    assert_contains(fixture.server.output, "Vary: Cookie\r\n");
    assert_contains(send_text(PREFLIGHT(ORIGIN)), "denied");
    assert_contains(fixture.server.output, ALLOWED_ORIGIN);
    assert_contains(send_text(POST("/upstream", ORIGIN "Content-Length: 2\r\n")), " 413 ");
    assert_contains(fixture.server.output, ALLOWED_ORIGIN);
}

static void test_cors_with_any_origin(void **) {
    assert_ok(gyre_web_use_cors(
        fixture.router, "/",
        &(gyre_web_cors_options){.origins = "*", .request_fields = "*", .max_age = GYRE_OFF}));
    assert_contains(send_text(GET("/x")), "Access-Control-Allow-Origin: *\r\n");
    assert_null(strstr(fixture.server.output, "Vary"));
    assert_contains(send_text(PREFLIGHT(ORIGIN "Access-Control-Request-Method: GET\r\n"
                                               "Access-Control-Request-Headers: x-a\r\n")),
                    "Access-Control-Allow-Headers: x-a\r\nAccess-Control-Max-Age: 0\r\n");
}

/* All three. */

static void test_invalid_options(void **) {
    gyre_web_router *router = fixture.router;
    const gyre_web_cors_options cases[] = {
        {},
        {.origins = " , "},
        {.origins = "*", .allows_credentials = true},
        {.origins = "null"},
        {.origins = "a.example"},
        {.origins = "https://a.example/"},
        {.origins = "https://*.example"},
        {.origins = "https://a.example:443"},
        {.origins = "*", .methods = "GET\r\nA: b"},
        {.origins = "*", .max_age = -2},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_status(gyre_web_use_cors(router, "/", &cases[i]), -EINVAL);
    assert_status(gyre_web_use_cors(router, "GET /", &(gyre_web_cors_options){.origins = "*"}),
                  -EINVAL);
    assert_status(gyre_web_use_deadline(router, "/", &(gyre_web_deadline_options){.status = 200}),
                  -EINVAL);
    assert_status(gyre_web_use_access_log(router, "/", &(gyre_web_access_log_options){.fd = -1}),
                  -EINVAL);
    assert_status(gyre_web_use_access_log(router, "x", nullptr), -EINVAL);
    assert_int_equal(fixture.server.log.lines, COUNT_OF(cases) + 4);
    assert_status(gyre_web_router_build(router, &fixture.server.service), -EINVAL);
}

static int echo_in_fiber(void *, gyre_http_exchange *exchange, const gyre_http_message *,
                         gyre_stream *body) {
    char text[8] = "";
    int error = gyre_stream_read_exactly(body, text, 4);
    return error ? error : gyre_http_respond_text(exchange, 200, text);
}

static void send_frame(char type, char flags, char stream_id, const char *payload) {
    const char header[9] = {0, 0, (char)strlen(payload), type, flags, 0, 0, 0, stream_id};
    gyre_test_channel_feed(fixture.server.test, header, sizeof header);
    if (*payload) gyre_test_channel_feed_text(fixture.server.test, payload);
}

static bool has_output(const char *part) {
    size_t size;
    gyre_test_channel_run(fixture.server.test);
    const char *output = gyre_test_channel_output(fixture.server.test, &size);
    return memmem(output, size, part, strlen(part));
}

/* The HPACK block of a POST to `path`, which has two characters. */
#define HTTP2_POST(path) "\x83\x86\x01\x01z\x04\x02" path

static void test_http2_streams_are_independent(void **) {
    enum { DATA = 0, HEADERS = 1, SETTINGS = 4, END_STREAM = 1, END_HEADERS = 4 };
    int fd = log_to_memory_file((gyre_web_access_log_options){});
    assert_ok(gyre_web_use_deadline(fixture.router, "/s",
                                    &(gyre_web_deadline_options){.timeout = GYRE_SECONDS(1)}));
    use_middleware("/w", retain_exchange, nullptr);
    gyre_web_router_add(fixture.router, "POST /s", &(gyre_web_route){.fiber = sleep_in_fiber});
    gyre_web_router_add(fixture.router, "POST /{a}", &(gyre_web_route){.fiber = echo_in_fiber});
    send_text("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    send_frame(SETTINGS, 0, 0, "");
    send_frame(HEADERS, END_HEADERS, 1, HTTP2_POST("/w"));
    send_frame(DATA, END_STREAM, 1, "late");
    send_frame(HEADERS, END_HEADERS | END_STREAM, 3, HTTP2_POST("/s"));
    send_frame(HEADERS, END_HEADERS, 5, HTTP2_POST("/x"));
    send_frame(DATA, END_STREAM, 5, "fast");
    assert_true(has_output("fast"));
    gyre_test_channel_advance(fixture.server.test, GYRE_SECONDS(2));
    assert_status(fixture.server.error, -ECANCELED);
    assert_ok(gyre_web_continue(fixture.server.retained_exchange));
    assert_true(has_output("late"));

    const char *text = read_log(fd);
    assert_contains(text, "\"POST /s HTTP/2.0\" 503 0 \"-\" \"-\" 1.000 ETIMEDOUT\n");
    assert_contains(text, "\"POST /w HTTP/2.0\" 200 4 \"-\" \"-\" 2.000 -\n");
}

static void upgrade_connection(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    const gyre_http_field fields[] = {GYRE_HTTP_FIELD("Upgrade", "x")};
    gyre_http_upgrade(exchange, &(gyre_http_response){.fields = GYRE_HTTP_FIELDS(fields)});
}

static void test_upgrade_and_shutdown_end_the_deadline(void **) {
    http_server_fixture *server = &fixture.server;
    int fd = log_to_memory_file((gyre_web_access_log_options){});
    assert_ok(gyre_web_use_deadline(fixture.router, "/", nullptr));
    use_middleware("/later", retain_exchange, nullptr);
    add_handler("GET /x", upgrade_connection);
    assert_contains(send_text(REQUEST("GET /x", "Connection: upgrade\r\nUpgrade: x\r\n")), " 101 ");
    assert_string_equal(take_output_after(GYRE_SECONDS(40)), "");
    assert_open(server);

    connect_client();
    send_text(GET("/later"));
    gyre_test_channel_free(server->test);
    server->test = nullptr;
    const char *text = read_log(fd);
    assert_contains(text, "\"GET /x HTTP/1.1\" 101 0 ");
    assert_contains(text, "\"GET /later HTTP/1.1\" 499 0 ");
}

/* The fixture checks for leaks when it closes each connection. */
static void test_allocation_failures(void **) {
    http_server_fixture *server = &fixture.server;
    int fd = log_to_memory_file((gyre_web_access_log_options){});
    assert_ok(gyre_web_use_cors(fixture.router, "/", &(gyre_web_cors_options){.origins = "*"}));
    assert_ok(gyre_web_use_deadline(fixture.router, "/", nullptr));
    use_middleware("/", retain_exchange, nullptr);
    assert_ok(add_route("/x"));
    long response_count = 0, index = 0;
    do {
        connect_client();
        server->heap.fail_in = ++index;
        bool has_response = *send_text(GET("/x"));
        if (server->retained_exchange) gyre_web_continue(server->retained_exchange);
        response_count += has_response || *take_server_output(server);
    } while (!server->heap.fail_in);
    server->heap.fail_in = 0;
    assert_contains(server->output, " 200 ");
    assert_true(server->heap.failures > 0);
    long written_count = count_lines(read_log(fd));
    assert_true(sum_lost_lines() > 0);
    assert_in_range(written_count + sum_lost_lines(), response_count, index);
}

int main() {
    const struct CMUnitTest tests[] = {
        router_test(test_log_has_every_kind_of_ending),
        router_test(test_log_truncates_text_and_omits_queries),
        router_test(test_log_accounts_for_each_line_when_the_pipe_is_full),
        router_test(test_log_writes_before_the_end_and_survives_a_closed_pipe),
        router_test(test_deadline_cancels_a_fiber),
        router_test(test_earliest_deadline_includes_middleware),
        router_test(test_cors_with_a_list_of_origins),
        router_test(test_cors_with_any_origin),
        router_test(test_invalid_options),
        router_test(test_http2_streams_are_independent),
        router_test(test_upgrade_and_shutdown_end_the_deadline),
        router_test(test_allocation_failures),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
