#include "support/test.h"

#include <gyre/file_region.h>
#include <gyre/testing.h>
#include <gyre/timeouts.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void echo_data(gyre_context *context, gyre_buffer *data) {
    gyre_context_write_buffer(context, gyre_buffer_retain(data));
}

static const gyre_handler echo_handler = {.read = echo_data};

static int add_echo(gyre_channel *channel, void *arg) {
    return gyre_pipeline_add(channel, &echo_handler, arg);
}

static gyre_test_channel *open_test_channel(gyre_test_options options) {
    gyre_test_channel *test = nullptr;
    assert_ok(gyre_test_channel_new(&options, &test));
    return test;
}

static void assert_closed_and_free(gyre_test_channel *test, gyre_close_cause expected,
                                   int expected_error) {
    gyre_close_cause cause;
    int error;
    assert_true(gyre_test_channel_closed(test, &cause, &error));
    assert_status(error, expected_error);
    assert_int_equal(cause, expected);
    gyre_test_channel_free(test);
}

static void input_is_echoed_and_eof_closes_the_channel(void **) {
    gyre_test_channel *test = open_test_channel((gyre_test_options){.setup = add_echo});
    gyre_test_channel_feed_text(test, "one");
    gyre_test_channel_feed_text(test, "two");
    assert_string_equal(gyre_test_channel_output(test, nullptr), "onetwo");
    assert_string_equal(gyre_test_channel_output(test, nullptr), "");
    assert_false(gyre_test_channel_closed(test, nullptr, nullptr));
    gyre_test_channel_end_input(test);
    assert_true(gyre_test_channel_output_ended(test));
    assert_closed_and_free(test, GYRE_CLOSED_BY_EOF, 0);
}

static void input_is_buffered_during_a_pause(void **) {
    gyre_test_channel *test = open_test_channel((gyre_test_options){.record = true});
    gyre_channel_pause(gyre_test_channel_get(test));
    gyre_test_channel_run(test);
    gyre_test_channel_feed_text(test, "a\n");
    gyre_test_channel_feed_text(test, "\\");
    gyre_test_channel_end_input(test);
    assert_string_equal(gyre_test_channel_events(test), "active\n");
    assert_int_equal(gyre_test_channel_unread(test), 3);
    gyre_channel_resume(gyre_test_channel_get(test));
    assert_string_equal(gyre_test_channel_events(test), "read a\\x0a\nread \\x5c\ninput ended\n");
    assert_closed_and_free(test, GYRE_CLOSED_BY_EOF, 0);
}

static void the_recorder_moves_behind_a_handler_added_later(void **) {
    gyre_test_channel *test = open_test_channel((gyre_test_options){.record = true});
    assert_ok(add_echo(gyre_test_channel_get(test), nullptr));
    gyre_test_channel_feed_text(test, "a");
    assert_string_equal(gyre_test_channel_output(test, nullptr), "a");
    gyre_test_channel_end_input(test);
    assert_string_equal(gyre_test_channel_events(test), "active\ninput ended\n");
    gyre_test_channel_free(test);
}

static void events_of_a_handler_added_later_are_recorded_on_both_peers(void **) {
    log_capture log = {};
    gyre_test_channel *first = open_test_channel(
        (gyre_test_options){.record = true, .logger = get_logger_interface(&log)});
    gyre_test_channel *second =
        open_test_channel((gyre_test_options){.record = true, .peer = first});
    assert_ok(gyre_idle_events_add(gyre_test_channel_get(first), GYRE_IDLE_ALL, 2, nullptr));
    assert_ok(gyre_read_timeout_add(gyre_test_channel_get(second), 3, nullptr));
    gyre_test_channel_advance(first, 3);
    assert_string_equal(gyre_test_channel_events(first), "active\nevent idle\ninput ended\n");
    assert_string_equal(gyre_test_channel_events(second), "active\nerror GYRE_EREADTIMEOUT\n");
    gyre_test_channel_free(second);
    gyre_test_channel_free(first);
}

static void a_peer_that_stops_accepting_stalls_the_channel(void **) {
    log_capture log = {};
    gyre_test_channel *test = open_test_channel(
        (gyre_test_options){.setup = add_echo, .logger = get_logger_interface(&log)});
    gyre_test_channel_accept(test, 2);
    gyre_test_channel_feed_text(test, "abcdef");
    assert_string_equal(gyre_test_channel_output(test, nullptr), "ab");
    gyre_test_channel_accept(test, 1);
    assert_string_equal(gyre_test_channel_output(test, nullptr), "c");
    gyre_test_channel_advance(test, GYRE_SECONDS(60) - 1);
    assert_false(gyre_test_channel_closed(test, nullptr, nullptr));
    gyre_test_channel_advance(test, 1);
    assert_true(log_contains(&log, "192.0.2.2:2"));
    assert_closed_and_free(test, GYRE_CLOSED_BY_TIMEOUT, GYRE_EWRITESTALLED);
}

static void record_time(void *arg, int) {
    *(int64_t *)arg = gyre_loop_now(gyre_loop_current());
}

static void timers_fire_at_their_own_times(void **) {
    gyre_test_channel *test = open_test_channel((gyre_test_options){});
    gyre_loop *loop = gyre_channel_loop(gyre_test_channel_get(test));
    const int64_t delays[] = {GYRE_HOURS(2), 7, GYRE_MS(3)};
    int64_t fire_times[COUNT_OF(delays)] = {};
    gyre_timer timers[COUNT_OF(delays)];
    for (size_t i = 0; i < COUNT_OF(delays); i++) {
        gyre_timer_init(&timers[i], loop, record_time, &fire_times[i]);
        assert_ok(gyre_timer_start(&timers[i], delays[i]));
    }
    gyre_test_channel_advance(test, GYRE_HOURS(3));
    assert_memory_equal(fire_times, delays, sizeof delays);
    assert_int_equal(gyre_loop_now(loop), GYRE_HOURS(3));
    gyre_test_channel_free(test);
}

static void a_reset_and_a_drain_close_the_channel(void **) {
    gyre_test_channel *test = open_test_channel((gyre_test_options){});
    gyre_test_channel_reset(test);
    assert_false(gyre_test_channel_output_ended(test));
    assert_closed_and_free(test, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    test = open_test_channel((gyre_test_options){});
    gyre_test_channel_drain(test);
    assert_closed_and_free(test, GYRE_CLOSED_BY_US, 0);
}

static void a_file_region_is_output_in_parts(void **) {
    gyre_test_channel *test = open_test_channel((gyre_test_options){});
    int fd = memfd_create("region", MFD_CLOEXEC);
    assert_int_equal(write(fd, "0123456789", 10), 10);
    gyre_test_channel_accept(test, 2);
    assert_ok(gyre_channel_write_file(gyre_test_channel_get(test), fd, 3, 5, nullptr, nullptr));
    assert_string_equal(gyre_test_channel_output(test, nullptr), "34");
    gyre_test_channel_accept(test, SIZE_MAX);
    assert_string_equal(gyre_test_channel_output(test, nullptr), "567");
    gyre_test_channel_free(test);
}

static void connected_channels_exchange_data_and_see_each_other_close(void **) {
    gyre_test_channel *client =
        open_test_channel((gyre_test_options){.record = true, .join_reads = true});
    assert_ok(gyre_channel_write(gyre_test_channel_get(client), "early ", 6));
    gyre_test_channel_run(client);
    gyre_test_channel *server =
        open_test_channel((gyre_test_options){.setup = add_echo, .peer = client});
    assert_ok(gyre_channel_write(gyre_test_channel_get(client), "late", 4));
    assert_string_equal(gyre_test_channel_events(client), "active\nread early late\n");
    gyre_channel_close(gyre_test_channel_get(client));
    gyre_test_channel_run(client);
    assert_closed_and_free(client, GYRE_CLOSED_BY_US, 0);
    assert_closed_and_free(server, GYRE_CLOSED_BY_EOF, 0);
}

static void a_paused_peer_applies_backpressure_and_a_freed_peer_resets(void **) {
    static const char bytes[100000];
    gyre_test_channel *reader = open_test_channel((gyre_test_options){.record = true});
    gyre_test_channel *writer = open_test_channel((gyre_test_options){.peer = reader});
    gyre_channel_pause(gyre_test_channel_get(reader));
    gyre_test_channel_run(reader);
    assert_ok(gyre_channel_write(gyre_test_channel_get(writer), bytes, sizeof bytes));
    gyre_test_channel_run(writer);
    assert_int_equal(gyre_channel_queued(gyre_test_channel_get(writer)), sizeof bytes - 65536);
    gyre_channel_resume(gyre_test_channel_get(reader));
    gyre_test_channel_run(reader);
    assert_int_equal(gyre_channel_queued(gyre_test_channel_get(writer)), 0);
    gyre_test_channel_free(reader);
    assert_closed_and_free(writer, GYRE_CLOSED_BY_RESET, -ECONNRESET);
}

static void an_invalid_peer_is_rejected_with_a_log_line(void **) {
    log_capture log = {};
    gyre_test_channel *first = open_test_channel((gyre_test_options){}), *third = nullptr;
    gyre_test_options options = {.peer = first, .logger = get_logger_interface(&log)};
    gyre_test_channel *second = open_test_channel(options);
    assert_status(gyre_test_channel_new(&options, &third), -EINVAL);
    assert_true(log_contains(&log, "gyre_test_channel_new: peer is already connected"));
    assert_status(gyre_test_splits(&options, "a", 1, nullptr), -EINVAL);
    assert_true(log_contains(&log, "gyre_test_splits: peer is set; expected NULL"));
    gyre_test_channel_free(second);
    gyre_test_channel_free(first);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(input_is_echoed_and_eof_closes_the_channel),
        cmocka_unit_test(input_is_buffered_during_a_pause),
        cmocka_unit_test(the_recorder_moves_behind_a_handler_added_later),
        cmocka_unit_test(events_of_a_handler_added_later_are_recorded_on_both_peers),
        cmocka_unit_test(a_peer_that_stops_accepting_stalls_the_channel),
        cmocka_unit_test(timers_fire_at_their_own_times),
        cmocka_unit_test(a_reset_and_a_drain_close_the_channel),
        cmocka_unit_test(a_file_region_is_output_in_parts),
        cmocka_unit_test(connected_channels_exchange_data_and_see_each_other_close),
        cmocka_unit_test(a_paused_peer_applies_backpressure_and_a_freed_peer_resets),
        cmocka_unit_test(an_invalid_peer_is_rejected_with_a_log_line),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
