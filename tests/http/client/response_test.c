/* Which responses the client accepts, and the memory that a fetch holds for one. */
#include "http/client/client_fixture.h"

#define CHUNKED_HEAD STATUS_OK "Transfer-Encoding: chunked\r\n\r\n"

/* Returns the fetch's future after it has completed. */
static gyre_future *fetch_response(const char *response) {
    create_client((gyre_http_client_options){});
    gyre_future *future = start_get();
    server_connection *connection = accept_request();
    send_text(connection, response);
    run_until_complete(fixture.base, future);
    return future;
}

static void deviations_that_a_recipient_may_tolerate_are_accepted(void **) {
    static const char *const responses[] = {
        "HTTP/1.1 200 OK\nContent-Length: 2\n\nok",
        "\nHTTP/1.1 200 OK\r\nA: b\n c\nContent-Length: 2\n\r\nok",
        STATUS_OK "Content-Length \t: 2\r\n\r\nok",
        STATUS_OK " Content-Length: 1\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1  200\tOK\r\nContent-Length: 2\r\n\r\nok",
        CHUNKED_HEAD "0002  \r\nok\r\n0\t\r\n\r\n",
        CHUNKED_HEAD "2\r\nok\r\n0\r\nA: b\n\n",
        STATUS_OK "Transfer-Encoding: identity, chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(responses); i++)
        assert_fetch_returns(fetch_response(responses[i]), "ok");
}

static void forbidden_trailers_are_dropped(void **) {
    gyre_future *future = fetch_response(
        CHUNKED_HEAD "2\r\nok\r\n0\r\nSet-Cookie: a\r\nDigest: b\r\nContent-Length: 9\r\n\r\n");
    assert_ok(gyre_future_status(future));
    gyre_http_fields trailers = ((gyre_http_message *)gyre_future_value(future))->trailers;
    assert_int_equal(trailers.count, 1);
    assert_true(gyre_http_is(gyre_http_find(trailers, "digest"), "b"));
    assert_fetch_returns(future, "ok");
}

static void a_transfer_coding_is_an_error_that_names_it(void **) {
    assert_fetch_fails(
        fetch_response(STATUS_OK "Transfer-Encoding: gzip, chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"),
        GYRE_EHTTPCODING);
    assert_true(log_contains(&fixture.base->log, "transfer coding gzip"));
    assert_fetch_fails(fetch_response(STATUS_OK "Transfer-Encoding: br\r\n\r\n"), GYRE_EHTTPCODING);
    assert_fetch_returns(fetch_response("HTTP/1.1 304\r\nTransfer-Encoding: gzip\r\n\r\n"), "");
}

static void the_log_names_the_cause_of_a_malformed_response(void **) {
    static const struct {
        const char *response, *cause;
    } cases[] = {
        {"SSH-2.0-server\r\n", "status line"},
        {STATUS_OK "A: b\rc\r\n\r\n", "CR is not followed by LF"},
        {STATUS_OK "A: \x01\r\n\r\n", "control character"},
        {STATUS_OK "A b: c\r\n\r\n", "invalid name"},
        {STATUS_OK "Content-Length: 1, 2\r\n\r\n", "not one decimal number"},
        {STATUS_OK "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "both"},
        {STATUS_OK "Transfer-Encoding: chunked, identity\r\n\r\n", "does not end in chunked"},
        {CHUNKED_HEAD "2\nok\n", "chunk ends in LF"},
        {CHUNKED_HEAD " 2\r\n", "not a hexadecimal"},
        {CHUNKED_HEAD "2 2\r\n", "invalid extension"},
        {CHUNKED_HEAD "1\r\nok\r\n", "longer than its size"},
        {"HTTP/1.1 101 \r\n\r\n", "no upgrade"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fixture.base->clock.now += GYRE_MINUTES(1); /* The log is rate-limited. */
        assert_fetch_fails(fetch_response(cases[i].response), GYRE_EMALFORMED);
        if (!log_contains(&fixture.base->log, cases[i].cause)) fail_msg("%s", cases[i].cause);
    }
}

static void small_chunks_are_joined_at_every_split(void **) {
    const char body[] = "1\r\na\r\n02;x=y\r\nbc\r\n3\r\nd\r\n\r\n0\r\nE: f\r\n\r\n";
    server_connection *connection = open_pooled_connection();
    for (int split = 0; split < (int)strlen(body); split++) {
        char first_part[128];
        (void)snprintf(first_part, sizeof first_part, CHUNKED_HEAD "%.*s", split, body);
        const call_record *record = start_call((gyre_http_request){});
        receive_head(connection);
        send_text(connection, first_part);
        run_until(fixture.base, *record->events);
        send_text(connection, body + split);
        assert_call_ends(record, 0, "200 abcd\r\n[f]");
        assert_in_range(record->part_count, 1, split ? 3 : 1);
    }
}

static void chunks_before_an_invalid_chunk_are_delivered(void **) {
    static const char *const responses[] = {CHUNKED_HEAD "1\r\na\r\n1\r\nb\r\nx\r\n1\r\nc\r\n",
                                            CHUNKED_HEAD "1\r\na\r\n1\r\nb\r\n1;\r\nc\r\n",
                                            CHUNKED_HEAD "1\r\na\r\n1\r\nb\r\n1\nc\r\n",
                                            CHUNKED_HEAD "1\r\na\r\n1\r\nbc\r\n0\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(responses); i++) {
        const call_record *record = start_call((gyre_http_request){});
        send_text(accept_request(), responses[i]);
        assert_call_ends(record, GYRE_EMALFORMED, "200 ab");
    }
}

static void chunks_of_mixed_sizes_keep_their_order(void **) {
    static const size_t sizes[] = {1,    4096, 4097, 2,    3, 4000, 4000,
                                   4000, 4000, 4000, 4000, 5, 9000, 6};
    static char response[64 << 10], expected[sizeof response];
    char *end = stpcpy(response, CHUNKED_HEAD);
    for (size_t i = 0, offset = 0; i < COUNT_OF(sizes); offset += sizes[i++]) {
        memset(expected + offset, 'a' + (int)i, sizes[i]);
        end += sprintf(end, "%zx\r\n%.*s\r\n", sizes[i], (int)sizes[i], expected + offset);
    }
    stpcpy(end, "0\r\n\r\n");
    assert_fetch_returns(fetch_response(response), expected);
}

static uint64_t get_used_bytes() {
    gyre_memory_budget_stats stats;
    gyre_memory_budget_get_stats(&stats);
    return stats.used_bytes;
}

static void a_body_is_counted_as_it_arrives(void **) {
    enum { SIZE = 900000, FIRST_PART_SIZE = 10000 };
    gyre_future *future = start_get();
    server_connection *connection = accept_request();
    send_text(connection, STATUS_OK "Content-Length: 900000\r\n\r\n");
    peer_socket server_socket = {.fd = connection->fd};
    run_until(fixture.base, peer_send_pattern(&server_socket, FIRST_PART_SIZE));
    run_until(fixture.base, get_used_bytes() >= FIRST_PART_SIZE);
    assert_in_range(get_used_bytes(), FIRST_PART_SIZE, 4 * FIRST_PART_SIZE);

    run_until(fixture.base,
              peer_send_pattern(&server_socket, SIZE - 1) && get_used_bytes() >= SIZE);
    assert_in_range(get_used_bytes(), SIZE, SIZE + SIZE / 4);
    run_until(fixture.base, peer_send_pattern(&server_socket, SIZE));
    assert_ok(run_until_complete(fixture.base, future));
    gyre_http_text body = ((gyre_http_message *)gyre_future_value(future))->body;
    assert_int_equal(body.size, SIZE);
    assert_true(matches_pattern((const uint8_t *)body.data, 0, SIZE));
    gyre_future_release(future);
    run_until_idle(fixture.base);
    assert_int_equal(get_used_bytes(), 0);
}

static void a_body_above_the_memory_budget_fails_only_its_fetch(void **) {
    assert_ok(gyre_memory_budget_set_limit(1 << 20));
    gyre_future *future = start_get();
    server_connection *connection = accept_request();
    send_text(connection, STATUS_OK "Content-Length: 8000000\r\n\r\n");
    peer_socket server_socket = {.fd = connection->fd};
    while (gyre_future_status(future) == GYRE_EPENDING) {
        peer_send_pattern(&server_socket, 8000000);
        /* The budget resumes a throttled channel from a timer. */
        advance_clock(fixture.base, GYRE_MS(1));
    }
    assert_fetch_fails(future, GYRE_EMEMORYBUDGET);
    open_pooled_connection();
    assert_int_equal(get_used_bytes(), 0);
    assert_ok(gyre_memory_budget_set_limit(0));
}

int main() {
    const struct CMUnitTest tests[] = {
        plaintext_test(deviations_that_a_recipient_may_tolerate_are_accepted),
        both_versions_tests(forbidden_trailers_are_dropped),
        plaintext_test(a_transfer_coding_is_an_error_that_names_it),
        plaintext_test(the_log_names_the_cause_of_a_malformed_response),
        plaintext_test(small_chunks_are_joined_at_every_split),
        plaintext_test(chunks_before_an_invalid_chunk_are_delivered),
        plaintext_test(chunks_of_mixed_sizes_keep_their_order),
        plaintext_test(a_body_is_counted_as_it_arrives),
        plaintext_test(a_body_above_the_memory_budget_fails_only_its_fetch),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
