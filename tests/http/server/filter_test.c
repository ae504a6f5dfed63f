/* Filters, deferred heads, and the reports of finished and rejected requests. */
#include "http/server/server_fixture.h"
#include <ctype.h>

#define HEAD(path) "HEAD " path " HTTP/1.1\r\nHost: a\r\n\r\n"

typedef struct {
    gyre_http_filter_context *context;
    gyre_http_response_head head;
    int status, error, finished_count, flushed_count, destroyed_count, head_count;
    uint64_t sent_size;
} observations;

static observations observed;

static const gyre_http_filter *installed_filters[2];

static void add_filters(void *arg, gyre_http_exchange *exchange, const gyre_http_message *request) {
    for (size_t i = 0; i < COUNT_OF(installed_filters) && installed_filters[i]; i++)
        assert_ok(gyre_http_add_filter(exchange, installed_filters[i], &observed.context));
    serve_head(arg, exchange, request);
}

static void install_filters(http_server_fixture *self, const gyre_http_filter *first,
                            const gyre_http_filter *second) {
    observed = (observations){};
    installed_filters[0] = first;
    installed_filters[1] = second;
    self->service.head = add_filters;
}

static void record_end(gyre_http_filter_context *context, int error) {
    observed.status = gyre_http_get_status(gyre_http_filter_get_exchange(context));
    observed.sent_size = gyre_http_get_sent_size(gyre_http_filter_get_exchange(context));
    observed.error = error;
    observed.finished_count++;
}

static void count_destruction(void *) {
    observed.destroyed_count++;
}

static int add_field(gyre_http_filter_context *context, const gyre_http_response_head *head) {
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("A", "b")};
    gyre_http_response_head copy = *head;
    copy.fields = (gyre_http_fields)GYRE_HTTP_FIELDS(fields);
    return gyre_http_filter_pass_head(context, &copy);
}

static const gyre_http_filter observer = {.state_size = sizeof(int),
                                          .head = add_field,
                                          .finished = record_end,
                                          .destroy = count_destruction};

static void a_filter_changes_the_head_and_sees_the_end(void **state) {
    http_server_fixture *self = *state;
    install_filters(self, &observer, nullptr);
    assert_reply(self, GET("/abc"), "HTTP/1.1 200 OK\r\nContent-Length: 4\r\nA: b\r\n\r\n/abc");
    assert_int_equal(observed.status, 200);
    assert_int_equal(observed.sent_size, 4);
    assert_ok(observed.error);
    assert_reply(self, HEAD("/abc"), "HTTP/1.1 200 OK\r\nContent-Length: 4\r\nA: b\r\n\r\n");
    assert_int_equal(observed.sent_size, 0);
    assert_int_equal(observed.finished_count, 2);
    assert_int_equal(observed.destroyed_count, 2);
}

static void a_filter_sees_a_response_that_the_server_generates(void **state) {
    http_server_fixture *self = *state;
    install_filters(self, &observer, nullptr);
    assert_reply(self, POST("/", "Content-Length: 16777217\r\n"),
                 "HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\nConnection: close\r\n"
                 "A: b\r\n\r\n");
    assert_int_equal(observed.status, 413);
    assert_status(observed.error, GYRE_EBODYTOOLARGE);
}

static void the_state_of_a_filter_lives_as_long_as_the_exchange(void **state) {
    http_server_fixture *self = *state;
    install_filters(self, &observer, nullptr);
    assert_reply(self, GET("/later"), "");
    gyre_test_channel_reset(self->test);
    assert_int_equal(observed.status, 0);
    assert_status(observed.error, -ECONNRESET);
    assert_ptr_equal(gyre_http_find_filter(self->retained_exchange, &observer), observed.context);
    assert_int_equal(*(int *)gyre_http_filter_get_state(observed.context), 0);
    assert_int_equal(observed.destroyed_count, 0);
    release_retained_exchange(self);
    assert_int_equal(observed.destroyed_count, 1);
}

static int convert_to_upper_case(gyre_http_filter_context *context, gyre_message message,
                                 uint64_t size) {
    char text[16] = "";
    for (size_t i = 0; i < size; i++) text[i] = (char)toupper(gyre_buffer_data(message.data)[i]);
    gyre_message_destroy(message);
    return gyre_http_filter_pass_write(
        context, gyre_message_of(&gyre_buffer_type, gyre_buffer_copy(nullptr, text, size)), size);
}

static void a_body_passes_through_the_filters_until_they_bypass_it(void **state) {
    http_server_fixture *self = *state;
    static const gyre_http_filter converter = {.write = convert_to_upper_case};
    install_filters(self, &observer, &converter);
    assert_reply(self, GET("/later"), "");
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){.size = 4}));
    assert_status(gyre_http_add_filter(self->retained_exchange, &converter, nullptr), -EALREADY);
    assert_ok(gyre_http_write(self->retained_exchange, "ab", 2));
    gyre_http_filter_bypass_body(observed.context);
    assert_ok(gyre_http_write(self->retained_exchange, "cd", 2));
    assert_ok(gyre_http_end(self->retained_exchange, nullptr));
    assert_output(self, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\nA: b\r\n\r\nABcd");
    assert_int_equal(observed.sent_size, 4);
}

static int delay_head(gyre_http_filter_context *context, const gyre_http_response_head *head) {
    if (head->is_rejection) return gyre_http_filter_pass_head(context, head);
    observed.head = (gyre_http_response_head){
        .status = head->status, .omits_body = head->omits_body, .length = 2};
    return 0;
}

static void count_flush(gyre_http_filter_context *) {
    observed.flushed_count++;
}

static const gyre_http_filter delayer = {
    .head = delay_head, .flushed = count_flush, .finished = record_end};

static int pass_text(const char *text) {
    return gyre_http_filter_pass_write(
        observed.context,
        gyre_message_of(&gyre_buffer_type, gyre_buffer_copy(nullptr, text, strlen(text))),
        strlen(text));
}

static void a_delayed_response_keeps_its_order_and_outlasts_a_drain(void **state) {
    http_server_fixture *self = *state;
    install_filters(self, &delayer, nullptr);
    assert_reply(self, GET("/a"), "");
    gyre_test_channel_drain(self->test);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(5));
    gyre_test_channel_accept(self->test, 0);
    assert_ok(gyre_http_filter_pass_head(observed.context, &observed.head));
    assert_ok(pass_text("x"));
    assert_ok(gyre_http_filter_flush(observed.context));
    gyre_test_channel_run(self->test);
    assert_int_equal(observed.flushed_count, 0);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_int_equal(observed.flushed_count, 1);
    assert_ok(pass_text("y"));
    assert_int_equal(observed.finished_count, 0);
    assert_ok(gyre_http_filter_pass_end(observed.context, (gyre_http_fields){}));
    assert_output(self, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nxy");
    assert_int_equal(observed.finished_count, 1);
    assert_ok(observed.error);
}

static void a_delayed_answer_to_head_finishes_when_it_passes(void **state) {
    http_server_fixture *self = *state;
    install_filters(self, &delayer, nullptr);
    assert_reply(self, HEAD("/later"), "");
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){}));
    assert_ok(gyre_http_write(self->retained_exchange, "x", 1));
    assert_ok(gyre_http_end(self->retained_exchange, nullptr));
    assert_output(self, "");
    assert_ok(gyre_http_filter_pass_head(observed.context, &observed.head));
    assert_output(self, OK(2, ""));
    assert_int_equal(observed.finished_count, 1);

    assert_reply(self, HEAD("/complete"), "");
    assert_ok(gyre_http_filter_pass_head(observed.context, &observed.head));
    assert_output(self, OK(2, ""));
    assert_int_equal(observed.finished_count, 2);
}

static void a_response_that_never_leaves_a_filter_gets_503(void **state) {
    http_server_fixture *self = *state;
    install_filters(self, &delayer, nullptr);
    assert_reply(self, GET("/a"), "");
    gyre_test_channel_advance(self->test, GYRE_MINUTES(5));
    assert_output(self, CLOSING_RESPONSE("503 Service Unavailable"));
    assert_status(observed.error, -ETIMEDOUT);
}

static void a_filter_cannot_exceed_the_declared_length(void **state) {
    http_server_fixture *self = *state;
    install_filters(self, &delayer, nullptr);
    assert_reply(self, GET("/later"), "");
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}));
    assert_ok(gyre_http_filter_pass_head(observed.context, &observed.head));
    assert_status(pass_text("xyz"), -EMSGSIZE);
    assert_status(pass_text("x"), GYRE_ECLOSED);
    gyre_test_channel_run(self->test);
    assert_null(strchr(take_server_output(self), 'x'));
    assert_ended(self);
    assert_status(observed.error, -EMSGSIZE);
}

static void an_invalid_head_of_a_filter_becomes_500(void **state) {
    http_server_fixture *self = *state;
    install_filters(self, &delayer, nullptr);
    assert_reply(self, GET("/a"), "");
    observed.head.content_type = (gyre_http_text)GYRE_HTTP_TEXT("a\r\nB: c");
    assert_status(gyre_http_filter_pass_head(observed.context, &observed.head), -EINVAL);
    assert_output(self, CLOSING_RESPONSE("500 Internal Server Error"));
    assert_true(log_contains(&self->log, "content_type has a control character"));
}

static void count_writability(void *arg, gyre_http_exchange *, bool writable) {
    ((http_server_fixture *)arg)->request_count += writable;
}

static void output_in_a_filter_applies_back_pressure(void **state) {
    http_server_fixture *self = *state;
    enum { QUEUED_SIZE = 1 << 20 };
    install_filters(self, &observer, nullptr);
    assert_reply(self, GET("/later"), "");
    watch_retained_exchange(self, (gyre_http_watcher){.writability = count_writability});
    assert_ok(gyre_http_filter_count_queued(observed.context, QUEUED_SIZE));
    assert_false(gyre_http_is_writable(self->retained_exchange));
    assert_ok(gyre_http_filter_count_queued(observed.context, -QUEUED_SIZE));
    gyre_test_channel_run(self->test);
    assert_int_equal(self->request_count, 2);

    assert_ok(gyre_http_filter_count_queued(observed.context, QUEUED_SIZE));
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}));
    gyre_test_channel_run(self->test);
    assert_int_equal(observed.finished_count, 1);
    assert_true(gyre_channel_is_writable(gyre_test_channel_get(self->test)));
}

static void defer_first_head(void *arg, gyre_http_exchange *exchange,
                             const gyre_http_message *request) {
    if (observed.head_count++) {
        serve_head(arg, exchange, request);
        return;
    }
    assert_ok(gyre_http_defer_head(exchange));
    assert_status(gyre_http_defer_head(exchange), -EALREADY);
    ((http_server_fixture *)arg)->retained_exchange = gyre_http_exchange_retain(exchange);
}

static void send_deferred_request(http_server_fixture *self, const char *request) {
    observed.head_count = 0;
    self->service.head = defer_first_head;
    assert_reply(self, request, "");
}

static void repeat_head(http_server_fixture *self) {
    assert_ok(gyre_http_repeat_head(self->retained_exchange));
    release_retained_exchange(self);
}

static void a_deferred_request_proceeds_when_its_head_is_repeated(void **state) {
    http_server_fixture *self = *state;
    send_deferred_request(self, GET("/a"));
    repeat_head(self);
    assert_output(self, OK(2, "/a"));
    send_deferred_request(self, POST("/", "Content-Length: 2\r\n") "xy");
    repeat_head(self);
    assert_output(self, OK(2, "xy"));
    send_deferred_request(self, POST("/stream", EXPECT CHUNKED));
    repeat_head(self);
    assert_output(self, CONTINUE STREAMING);
    assert_reply(self, "1\r\nz\r\n0\r\n\r\n", "1\r\nz\r\n0\r\n\r\n");
    assert_int_equal(observed.head_count, 2);
}

static void a_deferred_request_that_is_released_gets_500(void **state) {
    http_server_fixture *self = *state;
    send_deferred_request(self, POST("/", "Content-Length: 2\r\n"));
    release_retained_exchange(self);
    assert_output(self, CLOSING_RESPONSE("500 Internal Server Error"));
}

static void record_rejection(void *, gyre_channel *, int status, int error) {
    observed.status = status;
    observed.error = error;
}

static void only_a_request_that_the_service_never_saw_is_reported_as_rejected(void **state) {
    http_server_fixture *self = *state;
    observed = (observations){};
    self->service.rejected = record_rejection;
    assert_reply(self, GET("/ignore"), CLOSING_RESPONSE("500 Internal Server Error"));
    assert_int_equal(observed.status, 0);
    close_server_fixture(self);
    assert_ok(open_server_fixture(self));
    self->service.rejected = record_rejection;
    assert_reply(self, POST("/", "Expect: more\r\n"), CLOSING_RESPONSE("417 Expectation Failed"));
    assert_int_equal(observed.status, 417);
    assert_status(observed.error, GYRE_EMALFORMED);
}

static void metrics_count_requests_by_class_and_while_they_are_open(void **state) {
    http_server_fixture *self = *state;
    gyre_http_metrics *metrics = nullptr;
    gyre_http_stats stats;
    assert_ok(gyre_http_metrics_new(&metrics));
    self->service.metrics = metrics;
    gyre_test_channel_feed_text(self->test, GET("/a") GET("/b") GET("/early") GET("/later"));
    gyre_http_metrics_get(metrics, get_tested_http_version(), &stats);
    assert_int_equal(stats.open_count, 1);
    release_retained_exchange(self);
    gyre_test_channel_run(self->test);
    close_server_fixture(self);

    gyre_http_metrics_get(metrics, 0, &stats);
    assert_memory_equal(stats.request_counts, ((uint64_t[]){0, 0, 2, 0, 1, 1}),
                        sizeof stats.request_counts);
    assert_int_equal(stats.failure_count, 1);
    assert_int_equal(stats.open_count, 0);
    gyre_http_metrics_get(metrics, 3 - get_tested_http_version(), &stats);
    assert_int_equal(stats.request_counts[2], 0);

    gyre_buffer *text = gyre_buffer_new(nullptr, 0);
    assert_ok(gyre_http_metrics_format(metrics, text));
    assert_ok(gyre_buffer_append(text, "", 1));
    static const char *const lines[] = {
        "\ngyre_http_requests_total{version=\"%d\",class=\"2xx\"} 2\n",
        "\ngyre_http_request_duration_seconds_bucket{version=\"%d\",le=\"60.000000\"} 4\n",
        "\ngyre_http_request_duration_seconds_count{version=\"%d\"} 4\n"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        char line[128];
        const char *version = strchr(lines[i], '%');
        (void)snprintf(line, sizeof line, "%.*s%d%s", (int)(version - lines[i]), lines[i],
                       get_tested_http_version(), version + 2);
        assert_non_null(strstr((const char *)gyre_buffer_data(text), line));
    }
    gyre_buffer_release(text);
    gyre_http_metrics_free(metrics);
}

int main() {
    const struct CMUnitTest tests[] = {
        server_test(a_filter_changes_the_head_and_sees_the_end),
        server_test(a_filter_sees_a_response_that_the_server_generates),
        server_test(the_state_of_a_filter_lives_as_long_as_the_exchange),
        server_test(a_body_passes_through_the_filters_until_they_bypass_it),
        server_test(a_delayed_response_keeps_its_order_and_outlasts_a_drain),
        server_test(a_delayed_answer_to_head_finishes_when_it_passes),
        server_test(a_response_that_never_leaves_a_filter_gets_503),
        server_test(a_filter_cannot_exceed_the_declared_length),
        server_test(an_invalid_head_of_a_filter_becomes_500),
        server_test(output_in_a_filter_applies_back_pressure),
        server_test(a_deferred_request_proceeds_when_its_head_is_repeated),
        server_test(a_deferred_request_that_is_released_gets_500),
        server_test(only_a_request_that_the_service_never_saw_is_reported_as_rejected),
        server_test(metrics_count_requests_by_class_and_while_they_are_open),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
