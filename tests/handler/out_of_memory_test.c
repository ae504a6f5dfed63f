/* Handlers that buffer input or output, with each of their allocations failing once. */
#include "handler/handler_fixture.h"
#include "support/spy.h"
#include <gyre/rate_limit.h>
#include <gyre/timeouts.h>

#define TEXT "more than one burst"

static const gyre_rate_limit_options low_rate = {.rate = 40};

/* Each returns true if all of TEXT was delivered. */
static bool write_and_check(handler_fixture *self, int add_error) {
    spy done = {};
    int write_error = add_error ? add_error : write_text(self, TEXT, spy_task, &done);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    assert_int_equal(done.calls, !write_error);
    if (!write_error && !done.status)
        return !strcmp(gyre_test_channel_output(self->test, nullptr), TEXT);
    assert_status(write_error ? write_error : done.status, -ENOMEM);
    /* The channel must fail rather than continue with data missing. */
    if (!add_error) assert_status(get_close_status(self), -ENOMEM);
    return false;
}

static bool write_with_rate_limit(handler_fixture *self) {
    return write_and_check(self, gyre_write_rate_limit_add(self->channel, &low_rate, nullptr));
}

static bool write_with_timeout(handler_fixture *self) {
    return write_and_check(self, gyre_write_timeout_add(self->channel, GYRE_SECONDS(5), nullptr));
}

static bool read_with_rate_limit(handler_fixture *self) {
    if (gyre_read_rate_limit_add(self->channel, &low_rate, nullptr)) return false;
    gyre_test_channel_feed_text(self->test, TEXT);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    if (get_close_status(self) == GYRE_EPENDING)
        return strstr(gyre_test_channel_events(self->test), "t\n");
    assert_status(get_close_status(self), -ENOMEM);
    return false;
}

static void fail_each_allocation(bool (*scenario)(handler_fixture *self)) {
    for (long failing_allocation = 1, failures = 1; failures; failing_allocation++) {
        void *state = nullptr;
        assert_ok(handler_setup(&state));
        handler_fixture *self = state;
        self->fixture->heap.fail_in = failing_allocation;
        bool was_delivered = scenario(self);
        failures = self->fixture->heap.failures;
        self->fixture->heap.fail_in = 0;
        assert_true(failures || (was_delivered && failing_allocation > 2));
        handler_teardown(&state);
    }
}

static void a_write_limit_fails_cleanly(void **) {
    fail_each_allocation(write_with_rate_limit);
}

static void a_write_timeout_fails_cleanly(void **) {
    fail_each_allocation(write_with_timeout);
}

static void a_read_limit_fails_cleanly(void **) {
    fail_each_allocation(read_with_rate_limit);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_limit_fails_cleanly),
        cmocka_unit_test(a_write_timeout_fails_cleanly),
        cmocka_unit_test(a_read_limit_fails_cleanly),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
