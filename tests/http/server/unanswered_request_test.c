/* Requests that get no response without an application error, and so log nothing. */
#include "http/server/server_fixture.h"

static void abort_channel(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_channel_abort(gyre_http_exchange_channel(exchange), 0);
}

static void an_application_may_abort_instead_of_answering(void **state) {
    http_server_fixture *self = *state;
    self->service.request = abort_channel;
    assert_reply(self, GET("/"), "");
    assert_true(gyre_test_channel_closed(self->test, nullptr, nullptr));
    assert_int_equal(self->log.lines, 0);
}

static void release_if_cancelled(void *arg, int status) {
    if (status) release_retained_exchange(arg);
}

static void a_shutdown_may_cancel_the_task_that_would_answer(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    gyre_loop *loop = gyre_channel_loop(gyre_test_channel_get(self->test));
    assert_ok(gyre_loop_submit(loop, release_if_cancelled, self));
    gyre_loop_shutdown_now(loop);
    gyre_test_channel_run(self->test);
    assert_null(self->retained_exchange);
    assert_false(log_contains(&self->log, "HTTP"));
}

int main() {
    const struct CMUnitTest tests[] = {
        server_test(an_application_may_abort_instead_of_answering),
        server_test(a_shutdown_may_cancel_the_task_that_would_answer),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
