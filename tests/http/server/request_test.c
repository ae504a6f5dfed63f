/* Which requests the server accepts and rejects, for every split of their bytes. */
#include "http/server/server_fixture.h"

#define GET_WITH_FIELDS(fields) "GET / HTTP/1.1\r\nHost: a\r\n" fields "\r\n"
#define CHUNKS(body) POST("/", CHUNKED) body
#define LINE(line) line "\r\nHost: a\r\n\r\n"

/* Feeds `request` and a valid second request, byte by byte and split in two at each offset. */
static void check_splits(const char *request, const char *expected, int expected_request_count) {
    char input[512];
    size_t size = (size_t)snprintf(input, sizeof input, "%s" GET("/next"), request);
    for (size_t split = 0; split <= size; split++) {
        http_server_fixture self = {};
        assert_ok(open_server_fixture(&self));
        for (size_t offset = 0, step; offset < size; offset += step) {
            step = !split ? 1 : offset ? size - offset : split;
            gyre_test_channel_feed(self.test, input + offset, step);
        }
        if (strcmp(take_server_output(&self), expected) != 0 ||
            self.request_count != expected_request_count ||
            gyre_test_channel_output_ended(self.test) != (expected_request_count < 2))
            fail_msg("split at %zu of\n%s\ngave\n%s", split, request, self.output);
        close_server_fixture(&self);
    }
}

static void ambiguous_framing_gets_400_and_nothing_is_dispatched(void **) {
    static const char *const requests[] = {
        GET_WITH_FIELDS("Content-Length : 0\r\n"),
        GET_WITH_FIELDS("Content-Length: 5\r\n" CHUNKED) "0\r\n\r\n",
        GET_WITH_FIELDS(CHUNKED "Content-Length: 0\r\n") "0\r\n\r\n",
        GET_WITH_FIELDS("Content-Length: 0\r\nContent-Length: 1\r\n"),
        GET_WITH_FIELDS("Content-Length: 1, 2\r\n"),
        GET_WITH_FIELDS("Content-Length: 0,\r\n"),
        GET_WITH_FIELDS("Content-Length: +0\r\n"),
        GET_WITH_FIELDS("Content-Length:\r\n"),
        GET_WITH_FIELDS("Content-Length: 18446744073709551616\r\n"),
        GET_WITH_FIELDS("Transfer-Encoding: chunked, gzip\r\n"),
        GET_WITH_FIELDS("Transfer-Encoding:\r\n"),
        GET_WITH_FIELDS(CHUNKED CHUNKED) "0\r\n\r\n",
        "POST / HTTP/1.0\r\n" CHUNKED "\r\n0\r\n\r\n",
        CHUNKS("+1\r\na\r\n0\r\n\r\n"),
        CHUNKS("-1\r\na\r\n0\r\n\r\n"),
        CHUNKS("0x1\r\na\r\n0\r\n\r\n"),
        CHUNKS("1 \r\na\r\n0\r\n\r\n"),
        CHUNKS("1\na\r\n0\r\n\r\n"),
        CHUNKS("1;\r\na\r\n0\r\n\r\n"),
        CHUNKS("1;a=\"b\r\na\r\n0\r\n\r\n"),
        CHUNKS("1\r\nab\r\n0\r\n\r\n"),
        CHUNKS("10000000000000000\r\n\r\n"),
        CHUNKS("0\r\nContent-Length: 1\r\n\r\n"),
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        check_splits(requests[i], CLOSING_RESPONSE("400 Bad Request"), 0);
}

static void bad_syntax_gets_400(void **) {
    static const char *const requests[] = {"GET / HTTP/1.1\r\n\r\n",
                                           "GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
                                           "GET / HTTP/1.1\r\nHost: a%zz\r\n\r\n",
                                           "GET / HTTP/1.1\r\nHost: a%4\r\n\r\n",
                                           LINE("GET http://a%/ HTTP/1.1"),
                                           "GET / HTTP/1.1\r\nHost: a:65536\r\n\r\n",
                                           "GET / HTTP/1.1\r\nHost: [::g]\r\n\r\n",
                                           "GET / HTTP/1.1\r\n Host: a\r\n\r\n",
                                           "GET / HTTP/1.1\nHost: a\n\n",
                                           GET_WITH_FIELDS("Host: a\r\n"),
                                           GET_WITH_FIELDS("A: b\r\n c\r\n"),
                                           GET_WITH_FIELDS("A: b\rc\r\n"),
                                           GET_WITH_FIELDS("A: b\x7f\r\n"),
                                           GET_WITH_FIELDS(": b\r\n"),
                                           GET_WITH_FIELDS("A(: b\r\n"),
                                           GET_WITH_FIELDS("A\r\n"),
                                           LINE("GET  / HTTP/1.1"),
                                           LINE("GET / HTTP/1.1 "),
                                           LINE("GET / http/1.1"),
                                           LINE("GET /"),
                                           LINE("GET /#a HTTP/1.1"),
                                           LINE("GET * HTTP/1.1"),
                                           LINE("GET a:80 HTTP/1.1"),
                                           LINE("GET http://u@a/ HTTP/1.1"),
                                           LINE("CONNECT / HTTP/1.1"),
                                           LINE("CONNECT a HTTP/1.1"),
                                           "\r\n\r\n\r\n\r\n\r\n\r\n\r\n\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        check_splits(requests[i], CLOSING_RESPONSE("400 Bad Request"), 0);
}

static void each_unsupported_feature_gets_a_specific_status(void **) {
    check_splits(LINE("GET / HTTP/2.0"), CLOSING_RESPONSE("505 HTTP Version Not Supported"), 0);
    check_splits(GET_WITH_FIELDS("Transfer-Encoding: gzip, chunked\r\n"),
                 CLOSING_RESPONSE("501 Not Implemented"), 0);
    check_splits(GET_WITH_FIELDS("Expect: more\r\n"), CLOSING_RESPONSE("417 Expectation Failed"),
                 0);
}

static void unusual_but_valid_requests_are_served(void **) {
    static const char *const requests[] = {
        "\r\n" GET("/?q"),
        LINE("GET http://[::1]:8?q HTTP/1.1"),
        LINE("GET / HTTP/1.9"),
        GET_WITH_FIELDS("A:\r\nB:\t\xff \t\r\n"),
        GET_WITH_FIELDS("content-LENGTH: 1, 01\r\n") "/",
        GET_WITH_FIELDS(
            "Transfer-Encoding: ,CHUNKED\r\n") "001 ; a = \"\\\";\";b\r\n/\r\n0\r\nC: d\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        check_splits(requests[i], OK(1, "/") OK(5, "/next"), 2);
    check_splits(LINE("OPTIONS * HTTP/1.1"), OK(1, "*") OK(5, "/next"), 2);
    check_splits(LINE("HEAD /abc HTTP/1.1"), OK(4, "") OK(5, "/next"), 2);
}

static void persistence_follows_the_version_and_options(void **) {
    const char *closed = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: close\r\n\r\n/";
    check_splits("GET / HTTP/1.0\r\n\r\n", closed, 1);
    check_splits(GET_WITH_FIELDS("Connection: keep-alive, Close\r\n"), closed, 1);
    check_splits(
        "GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: keep-alive\r\n\r\n/" OK(5, "/next"),
        2);
}

static void check_limit(const char *start, const char *chunk, int count, const char *end,
                        const char *status) {
    for (int excess = 0; excess <= 1; excess++) {
        http_server_fixture self = {};
        assert_ok(open_server_fixture(&self));
        gyre_test_channel_feed_text(self.test, start);
        for (int i = 0; i < count + excess; i++) gyre_test_channel_feed_text(self.test, chunk);
        gyre_test_channel_feed_text(self.test, end);
        assert_memory_equal(take_server_output(&self) + strlen("HTTP/1.1 "),
                            excess ? status : "200", 3);
        close_server_fixture(&self);
    }
}

static void default_limits_are_exact(void **) {
    check_limit("GET /", "a", 8192 - 14, " HTTP/1.0\r\n\r\n", "414");
    check_limit("GET / HTTP/1.0\r\n", "A: b\r\n", 128, "\r\n", "431");
    check_limit("GET / HTTP/1.0\r\nA: ", "b", 65536 - 5, "\r\n\r\n", "431");
    check_limit(CHUNKS("1;"), "a", 4096 - 2, "\r\n/\r\n0\r\n\r\n", "400");
    check_limit(CHUNKS(""), "1;aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\r\n/\r\n", 1024, "0\r\n\r\n", "400");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ambiguous_framing_gets_400_and_nothing_is_dispatched),
        cmocka_unit_test(bad_syntax_gets_400),
        cmocka_unit_test(each_unsupported_feature_gets_a_specific_status),
        cmocka_unit_test(unusual_but_valid_requests_are_served),
        cmocka_unit_test(persistence_follows_the_version_and_options),
        cmocka_unit_test(default_limits_are_exact),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
