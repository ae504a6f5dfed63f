/* Callers that were built with older or newer headers, whose structs are shorter or longer. */
#include "http/server/server_fixture.h"
#include "support/futures.h"
#include "support/servers.h"

/* The size of an older version of `type`, which ended before `field`. Each test sets `field` to a
 * value that fails the test if it is read. */
#define SIZE_BEFORE(type, field) offsetof(type, field)

static void respond_with_old_struct(void *arg, gyre_http_exchange *exchange,
                                    const gyre_http_message *) {
    const gyre_http_response response = {.status = 201, .body = "unread", .size = 6};
    *(int *)arg =
        gyre_http_respond_sized(exchange, &response, SIZE_BEFORE(gyre_http_response, fields));
}

static int respond_result;

static int serve_with_old_struct(gyre_channel *channel, void *) {
    static const gyre_http_service service = {
        .request = respond_with_old_struct, .arg = &respond_result, .limits.line = 1};
    return gyre_http_serve_sized(channel, &service, SIZE_BEFORE(gyre_http_service, limits));
}

static void record_status(void *arg, gyre_http_call *, const gyre_http_message *response) {
    *(int *)arg = response->status;
}

static void overwrite_status(void *arg, int) {
    *(int *)arg = -1;
}

static void an_older_client_and_server_get_the_defaults(void **state) {
    loop_fixture *fixture = *state;
    gyre_http_client_options options = {start_manual_loop(fixture, (gyre_loop_options){}),
                                        .limits.line = 1};
    gyre_server *server = start_server(fixture, (gyre_server_options){},
                                       (gyre_channel_options){.setup = serve_with_old_struct});
    gyre_http_client *client = nullptr;
    assert_ok(gyre_http_client_new_sized(&options, SIZE_BEFORE(gyre_http_client_options, limits),
                                         &client));

    char url[GYRE_ADDRESS_TEXT_SIZE];
    const gyre_http_request request = {gyre_address_format(gyre_server_address(server), url),
                                       .method = "not a method"};
    gyre_future *fetched = nullptr;
    assert_ok(
        gyre_http_fetch_sized(client, &request, SIZE_BEFORE(gyre_http_request, method), &fetched));
    run_until(fixture, gyre_future_status(fetched) != GYRE_EPENDING);
    assert_ok(gyre_future_status(fetched));
    assert_ok(respond_result);
    const gyre_http_message *response = gyre_future_value(fetched);
    assert_int_equal(response->status, 201);
    assert_int_equal(response->body.size, 0);
    gyre_future_release(fetched);

    static int status;
    const gyre_http_receiver receiver = {.head = record_status, .done = overwrite_status};
    assert_ok(gyre_http_send_sized(client, &request, SIZE_BEFORE(gyre_http_request, method),
                                   &receiver, SIZE_BEFORE(gyre_http_receiver, done), &status,
                                   nullptr));
    run_until(fixture, status);
    run_until_idle(fixture);
    assert_int_equal(status, 201);
    gyre_http_client_free(client);
    gyre_server_free(server);
}

static void the_arg_of_an_older_callers_handler_stays_valid(void **) {
    gyre_test_channel *test = nullptr;
    assert_ok(gyre_test_channel_new(&(gyre_test_options){.setup = serve_with_old_struct}, &test));
    gyre_context *context = gyre_pipeline_next(gyre_test_channel_get(test), nullptr);
    uintptr_t state = (uintptr_t)gyre_context_state(context);
    assert_in_range((uintptr_t)gyre_context_arg(context), state,
                    state + gyre_context_handler(context)->state_size);
    gyre_test_channel_free(test);
}

static void an_older_caller_watches_and_streams(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    const gyre_http_watcher watcher = {.finished = record_finished};
    assert_ok(gyre_http_watch_sized(self->retained_exchange, &watcher,
                                    SIZE_BEFORE(gyre_http_watcher, finished), self));
    const gyre_http_response response = {.body = "unread", .size = 6};
    assert_ok(gyre_http_begin_sized(self->retained_exchange, &response,
                                    SIZE_BEFORE(gyre_http_response, body)));
    assert_ok(gyre_http_end(self->retained_exchange, nullptr));
    assert_output(self, "HTTP/1.1 200 OK\r\n" CHUNKED "\r\n0\r\n\r\n");
    assert_int_equal(self->finished_count, 0);
}

static void a_newer_caller_must_leave_new_fields_at_zero(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    struct {
        gyre_http_response known;
        int64_t added;
    } newer = {{.body = "hi", .size = 2}, 1};
    assert_status(gyre_http_respond_sized(self->retained_exchange, &newer.known, sizeof newer),
                  -EINVAL);
    assert_status(gyre_http_upgrade_sized(self->retained_exchange, &newer.known, sizeof newer),
                  -EINVAL);
    assert_status(gyre_http_respond(self->retained_exchange, nullptr), -EINVAL);
    newer.added = 0;
    assert_ok(gyre_http_respond_sized(self->retained_exchange, &newer.known, sizeof newer));
    assert_output(self, OK(2, "hi"));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(an_older_client_and_server_get_the_defaults),
        cmocka_unit_test(the_arg_of_an_older_callers_handler_stays_valid),
        server_test(an_older_caller_watches_and_streams),
        server_test(a_newer_caller_must_leave_new_fields_at_zero),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
