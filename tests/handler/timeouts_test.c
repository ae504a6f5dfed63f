#include "handler/handler_fixture.h"
#include "support/spy.h"
#include <gyre/timeouts.h>

#define PERIOD GYRE_SECONDS(10)
#define TIMED_OUT "error GYRE_EREADTIMEOUT\n"

static void each_read_restarts_the_read_timeout(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_read_timeout_add(self->channel, PERIOD, nullptr));
    assert_events_after(self, PERIOD - 1, "");
    gyre_test_channel_feed_text(self->test, "a");
    assert_events_after(self, PERIOD - 1, "read a\n");
    assert_ok(write_text(self, "writes do not count", nullptr, nullptr));
    assert_events_after(self, 1, TIMED_OUT);
    assert_events_after(self, GYRE_MINUTES(1), "");
    assert_status(get_close_status(self), GYRE_EREADTIMEOUT);
}

static void the_read_timeout_does_not_run_during_a_pause(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_read_timeout_add(self->channel, PERIOD, nullptr));
    gyre_channel_pause(self->channel);
    assert_events_after(self, 3 * PERIOD + PERIOD / 2, "");
    gyre_channel_resume(self->channel);
    assert_events_after(self, PERIOD - 1, "");
    assert_events_after(self, 1, TIMED_OUT);
}

static void the_read_timeout_does_not_run_while_an_earlier_handler_is_paused(void **state) {
    static const gyre_handler earlier = {.name = "earlier"};
    handler_fixture *self = *state;
    gyre_context *pauser = nullptr;
    assert_ok(
        gyre_pipeline_insert(self->channel, GYRE_PLACE_FIRST, nullptr, &earlier, nullptr, &pauser));
    assert_ok(gyre_read_timeout_add(self->channel, PERIOD, nullptr));
    gyre_context_pause(pauser);
    assert_events_after(self, 3 * PERIOD - 1, "");
    gyre_context_resume(pauser);
    assert_events_after(self, PERIOD - 1, "");
    assert_events_after(self, 1, TIMED_OUT);
}

static void a_peer_that_has_ended_its_side_does_not_time_out(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_read_timeout_add(self->channel, PERIOD, nullptr));
    gyre_channel_hold(self->channel);
    gyre_test_channel_end_input(self->test);
    assert_events_after(self, 5 * PERIOD, "input ended\n");
    gyre_channel_unhold(self->channel);
}

static void a_timeout_added_after_the_end_of_input_never_fires(void **state) {
    handler_fixture *self = *state;
    gyre_channel_hold(self->channel);
    gyre_test_channel_end_input(self->test);
    assert_ok(gyre_read_timeout_add(self->channel, PERIOD, nullptr));
    assert_events_after(self, 5 * PERIOD, "input ended\n");
    assert_true(gyre_channel_is_open(self->channel));
    gyre_channel_unhold(self->channel);
}

static void a_removed_or_infinite_timeout_never_fires(void **state) {
    handler_fixture *self = *state;
    gyre_context *added = nullptr;
    assert_events_after(self, 1, "");
    assert_ok(gyre_read_timeout_add(self->channel, GYRE_FOREVER, nullptr));
    assert_ok(gyre_read_timeout_add(self->channel, PERIOD, &added));
    gyre_context_remove(added);
    assert_events_after(self, GYRE_HOURS(1000), "");
}

static void trace_idle_event(gyre_context *, gyre_message *event) {
    static const char *const names[][2] = {{"r", "R"}, {"w", "W"}, {"a", "A"}};
    const gyre_idle_event *idle = event->data;

    assert_ptr_equal(event->type, &gyre_idle_event_type);
    trace_task((void *)names[idle->kind][idle->first], 0);
}

/* Traces one letter for each event, in upper case if the event has `first` set. */
static void add_idle_tracer(const handler_fixture *self, gyre_idle_kind kind) {
    static const gyre_handler tracer = {.name = "tracer", .event = trace_idle_event};
    assert_ok(gyre_idle_events_add(self->channel, kind, PERIOD, nullptr));
    assert_ok(gyre_pipeline_add(self->channel, &tracer, nullptr));
}

#define assert_trace_after(self, duration, expected)                                               \
    (gyre_test_channel_advance((self)->test, duration), assert_trace(expected))

static void idle_events_repeat_until_there_is_traffic(void **state) {
    handler_fixture *self = *state;
    add_idle_tracer(self, GYRE_IDLE_READER);
    assert_trace_after(self, 3 * PERIOD, "Rrr");
    gyre_test_channel_feed_text(self->test, "a");
    assert_trace_after(self, PERIOD, "R");
    gyre_test_channel_accept(self->test, 0);
    assert_ok(write_text(self, "keeps the close waiting", nullptr, nullptr));
    gyre_channel_close(self->channel);
    assert_trace_after(self, 3 * PERIOD, "");
}

static void each_kind_watches_its_own_direction(void **state) {
    handler_fixture *self = *state;
    for (int kind = GYRE_IDLE_READER; kind <= GYRE_IDLE_WRITER; kind++)
        assert_ok(gyre_idle_events_add(self->channel, (gyre_idle_kind)kind, PERIOD, nullptr));
    add_idle_tracer(self, GYRE_IDLE_ALL);
    assert_trace_after(self, PERIOD / 2, "");
    gyre_test_channel_feed_text(self->test, "a");
    assert_trace_after(self, PERIOD / 2, "W");
    assert_ok(write_text(self, "b", nullptr, nullptr));
    assert_trace_after(self, PERIOD / 2, "R");
    gyre_test_channel_advance(self->test, PERIOD / 2);
    const char *both = take_trace();
    assert_true(!strcmp(both, "WA") || !strcmp(both, "AW"));
}

static void a_channel_that_is_still_sending_is_not_idle(void **state) {
    handler_fixture *self = *state;
    add_idle_tracer(self, GYRE_IDLE_ALL);
    gyre_test_channel_accept(self->test, 0);
    assert_ok(write_text(self, "slow", nullptr, nullptr));
    assert_trace_after(self, 3 * PERIOD - 1, "");
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_trace_after(self, PERIOD, "");
    assert_trace_after(self, 1, "A");
}

static void each_write_has_its_own_deadline(void **state) {
    handler_fixture *self = *state;
    spy first = {}, second = {};
    assert_ok(gyre_write_timeout_add(self->channel, PERIOD, nullptr));
    gyre_test_channel_accept(self->test, 0);
    assert_ok(write_text(self, "one", spy_task, &first));
    assert_events_after(self, PERIOD - 1, "");
    assert_ok(write_text(self, "two", spy_task, &second));
    gyre_test_channel_accept(self->test, 4);
    assert_events_after(self, PERIOD - 1, "");
    assert_events_after(self, 1, "error GYRE_EWRITETIMEOUT\n");
    assert_status(get_close_status(self), GYRE_EWRITETIMEOUT);
    assert_int_equal(first.calls + second.calls, 2);
    assert_ok(first.status);
    assert_status(second.status, GYRE_EWRITETIMEOUT);
}

static void a_write_outlives_the_removal_of_its_timeout(void **state) {
    handler_fixture *self = *state;
    gyre_context *added = nullptr;
    assert_ok(gyre_write_timeout_add(self->channel, PERIOD, &added));
    gyre_test_channel_accept(self->test, 0);
    assert_ok(write_text(self, "late", trace_task, "done"));
    gyre_context_remove(added);
    assert_events_after(self, 2 * PERIOD, "");
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_trace("done");
}

static void bad_arguments_are_refused(void **state) {
    handler_fixture *self = *state;
    assert_status(gyre_read_timeout_add(self->channel, 0, nullptr), -EINVAL);
    assert_status(gyre_write_timeout_add(self->channel, GYRE_OFF, nullptr), -EINVAL);
    assert_status(gyre_idle_events_add(self->channel, (gyre_idle_kind)3, PERIOD, nullptr), -EINVAL);
    assert_true(log_contains(&self->fixture->log, "gyre_read_timeout_add: timeout is 0"));
    assert_true(log_contains(&self->fixture->log, "gyre_write_timeout_add: timeout is -1"));
    assert_true(log_contains(&self->fixture->log, "gyre_idle_events_add: kind is 3"));
}

int main() {
    const struct CMUnitTest tests[] = {
        handler_test(each_read_restarts_the_read_timeout),
        handler_test(the_read_timeout_does_not_run_during_a_pause),
        handler_test(the_read_timeout_does_not_run_while_an_earlier_handler_is_paused),
        handler_test(a_peer_that_has_ended_its_side_does_not_time_out),
        handler_test(a_timeout_added_after_the_end_of_input_never_fires),
        handler_test(a_removed_or_infinite_timeout_never_fires),
        handler_test(idle_events_repeat_until_there_is_traffic),
        handler_test(each_kind_watches_its_own_direction),
        handler_test(a_channel_that_is_still_sending_is_not_idle),
        handler_test(each_write_has_its_own_deadline),
        handler_test(a_write_outlives_the_removal_of_its_timeout),
        handler_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
