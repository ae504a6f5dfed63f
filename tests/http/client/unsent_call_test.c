/* Calls that end before they are sent. The test's listener never responds. */
#include "support/plain_socket.h"
#include "support/spy.h"
#include <gyre/http.h>

static loop_fixture *fixture;
static plain_socket listener;
static gyre_http_client *client;
static spy done;

static int set_up(void **state) {
    setup_loop_fixture(state);
    fixture = *state;
    client = nullptr;
    done = (spy){};
    start_manual_loop(fixture, (gyre_loop_options){});
    listener = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    return listen(listener.fd, 8);
}

static int tear_down(void **state) {
    gyre_http_client_free(client);
    close(listener.fd);
    return teardown_loop_fixture(state);
}

static gyre_http_call *send_request(gyre_http_client_options options) {
    options.loop = fixture->loop;
    if (!client) assert_ok(gyre_http_client_new(&options, &client));
    gyre_http_call *call = nullptr;
    assert_ok(gyre_http_send(client, &(gyre_http_request){listener.text, .streamed = true},
                             &(gyre_http_receiver){.done = spy_task}, &done, &call));
    return call;
}

static void assert_done_once(int error) {
    run_until(fixture, done.calls);
    run_until_idle(fixture);
    assert_int_equal(done.calls, 1);
    assert_status(done.status, error);
}

static void a_call_that_is_cancelled_at_once_makes_no_connection(void **) {
    run_until_idle(fixture);
    gyre_http_call_cancel(send_request((gyre_http_client_options){}));
    assert_done_once(-ECANCELED);
    assert_int_equal(accept(listener.fd, nullptr, nullptr), -1);
}

static void a_call_that_waits_can_be_cancelled_but_not_written_to(void **) {
    const gyre_http_client_options options = {.max_connections = 1};
    gyre_http_call *first = send_request(options), *second = send_request(options);
    run_until(fixture, gyre_http_call_is_writable(first));
    assert_false(gyre_http_call_is_writable(second));
    assert_status(gyre_http_call_write(second, "a", 1), -EAGAIN);
    gyre_http_call_cancel(second);
    assert_done_once(-ECANCELED);
    assert_ok(gyre_http_call_write(first, "a", 1));
}

static void a_shutdown_cancels_a_call_that_has_not_started(void **) {
    send_request((gyre_http_client_options){});
    gyre_loop_shutdown_now(fixture->loop);
    assert_done_once(-ECANCELED);
}

static void fail_on_active(gyre_context *context) {
    gyre_context_pass_error(context, -EPROTO);
}

static int add_failing_handler(gyre_channel *channel, const gyre_url *, void *arg) {
    static const gyre_handler failing_allocation = {.active = fail_on_active};
    return gyre_pipeline_add(channel, &failing_allocation, arg);
}

static void the_error_of_a_handler_in_front_fails_the_call(void **) {
    send_request((gyre_http_client_options){.setup = add_failing_handler});
    assert_done_once(-EPROTO);
}

static void a_negative_limit_is_refused(void **) {
    assert_status(gyre_http_client_new(
                      &(gyre_http_client_options){fixture->loop, .max_waiting = -5}, &client),
                  -EINVAL);
    assert_true(log_contains(&fixture->log, "max_waiting is -5"));
}

#define client_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main() {
    const struct CMUnitTest tests[] = {
        client_test(a_call_that_is_cancelled_at_once_makes_no_connection),
        client_test(a_call_that_waits_can_be_cancelled_but_not_written_to),
        client_test(a_shutdown_cancels_a_call_that_has_not_started),
        client_test(the_error_of_a_handler_in_front_fails_the_call),
        client_test(a_negative_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
