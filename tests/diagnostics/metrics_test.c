/* A loop's statistics, and their Prometheus text. */
#include "executor/loop/loop.h"
#include "support/socket_pair.h"
#include "support/test_connection.h"

#include <string.h>

static loop_fixture *current_fixture;
static int64_t task_duration;

static void consume_time(void *, int) {
    current_fixture->clock.now += task_duration;
}

static void read_slowly(void *pair, int status, unsigned events) {
    pair_read(pair, status, events);
    current_fixture->clock.now += GYRE_MS(5);
}

static void run_slow_task(loop_fixture *fixture, int64_t duration) {
    current_fixture = fixture;
    task_duration = duration;
    assert_ok(gyre_loop_submit(fixture->loop, consume_time, nullptr));
    assert_ok(gyre_loop_run_once(fixture->loop, 0));
}

/* Releases the buffer. */
static const char *copy_to_string(gyre_buffer *text) {
    static char string[16384];
    assert_in_range(gyre_buffer_size(text), 1, sizeof string - 1);
    *(char *)mempcpy(string, gyre_buffer_data(text), gyre_buffer_size(text)) = '\0';
    gyre_buffer_release(text);
    return string;
}

static void assert_metrics_contain(gyre_loop *loop, const char *expected) {
    gyre_buffer *text = nullptr;
    assert_ok(gyre_loop_format_metrics(loop, &text));
    const char *string = copy_to_string(text);
    if (!strstr(string, expected)) fail_msg("%s is not in %s", expected, string);
}

static void time_goes_to_io_or_tasks_and_not_to_the_host(void **state) {
    loop_fixture *fixture = current_fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    socket_pair pair = {};
    pair_watch(&pair, loop, GYRE_READABLE, read_slowly);
    pair_send(&pair);
    run_until(fixture, pair.bytes_read);
    pair_close(&pair);
    fixture->clock.now += GYRE_SECONDS(1);
    run_slow_task(fixture, GYRE_MS(3));
    assert_int_equal(get_loop_stats(loop).io_time, GYRE_MS(5));
    assert_int_equal(get_loop_stats(loop).task_time, GYRE_MS(3));
    assert_int_equal(get_loop_stats(loop).sleep_time, 0);
}

static void a_sleep_counts_while_it_lasts(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop =
        start_loop(fixture, (gyre_loop_options){.clock = get_clock_interface(&fixture->clock),
                                                .strategy.decide = gyre_select_no_spin});
    flush_tasks(loop);
    wait_for_sleep(loop);
    fixture->clock.now += GYRE_SECONDS(7);
    wait_until(get_loop_stats(loop).sleep_time == GYRE_SECONDS(7));
    flush_tasks(loop);
    assert_int_equal(get_loop_stats(loop).sleep_time, GYRE_SECONDS(7));
    assert_int_equal(get_loop_stats(loop).task_time, 0);
}

static void each_lag_is_in_the_first_bucket_that_holds_it(void **) {
    for (size_t i = 0; i < GYRE_LAG_BUCKETS - 1; i++) {
        assert_int_equal(gyre__get_lag_bucket(gyre_lag_bound(i)), i);
        assert_int_equal(gyre__get_lag_bucket(gyre_lag_bound(i) + 1), i + 1);
    }
    assert_int_equal(gyre__get_lag_bucket(0), 0);
    assert_int_equal(gyre__get_lag_bucket(INT64_MAX), GYRE_LAG_BUCKETS - 1);
}

static void timers_are_counted(void **state) {
    loop_fixture *fixture = current_fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    gyre_timer timers[4];
    task_duration = 0;
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        gyre_timer_init(&timers[i], loop, consume_time, nullptr);
        assert_ok(gyre_timer_start(&timers[i], GYRE_MS(10)));
    }
    assert_ok(gyre_timer_stop(&timers[0]));
    assert_ok(gyre_timer_start(&timers[1], GYRE_SECONDS(1)));
    assert_ok(gyre_timer_start_fixed_rate(&timers[2], GYRE_MS(1), GYRE_SECONDS(1)));
    advance_clock(fixture, GYRE_MS(10));
    assert_int_equal(get_loop_stats(loop).timers_fired, 2);
    assert_int_equal(get_loop_stats(loop).timers_waiting, 2);
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_loop_run(loop));
    assert_int_equal(get_loop_stats(loop).timers_waiting, 0);
}

static void channels_and_their_bytes_are_counted(void **state) {
    test_connection *connection = *state;
    gyre_loop *loop = connection->fixture->loop;
    open_unix_connection(connection, (gyre_channel_options){});
    connection->on_read = echo_input;
    /* The second reply takes the fast path for small writes. */
    for (uint64_t total = 10; total <= 20; total += 10)
        run_until(connection->fixture, peer_send_pattern(&connection->peer, total) &&
                                           peer_receive_pattern(&connection->peer, total));
    connection->bytes_written = 20;
    assert_ok(write_pattern_buffer(connection, 500000, nullptr, nullptr));
    run_until(connection->fixture, peer_receive_pattern(&connection->peer, 500020));
    run_until_idle(connection->fixture);
    assert_int_equal(get_loop_stats(loop).bytes_received, 20);
    assert_int_equal(get_loop_stats(loop).bytes_sent, 500020);
    assert_int_equal(get_loop_stats(loop).channels_open, 1);
    finish_connection(connection);
    assert_int_equal(get_loop_stats(loop).channels_open, 0);
    assert_int_equal(get_loop_stats(loop).channels_opened, 1);
}

static void datagrams_count_by_their_bytes(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    gyre_future *opened = nullptr;
    assert_ok(gyre_udp_open(&(gyre_udp_options){.loop = loop, .address = "127.0.0.1:0"}, nullptr,
                            &opened));
    run_until(fixture, gyre_future_status(opened) == 0);
    gyre_channel *channel = gyre_future_value(opened);
    gyre_address local_address;
    assert_ok(gyre_channel_local_address(channel, &local_address));
    for (size_t size = 3; size <= 5; size += 2) {
        gyre_message datagram =
            gyre_datagram_to(nullptr, &local_address, gyre_buffer_copy(nullptr, "bytes", size));
        assert_ok(gyre_channel_write_message(channel, datagram, nullptr, nullptr));
    }
    run_until(fixture, get_loop_stats(loop).bytes_received == 8);
    assert_int_equal(get_loop_stats(loop).bytes_sent, 8);
    gyre_future_release(opened);
}

static void buffer_memory_is_counted(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    uint64_t initial_bytes = get_loop_stats(loop).buffer_bytes;
    gyre_buffer *buffer = gyre_buffer_new(gyre_loop_buffers(loop), 1000000);
    assert_in_range(get_loop_stats(loop).buffer_bytes - initial_bytes, 1000000, 1000200);
    gyre_buffer_release(buffer);
    assert_int_equal(get_loop_stats(loop).buffer_bytes, initial_bytes);
}

static void the_text_has_seconds_and_a_cumulative_histogram(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){.name = "a"});
    run_slow_task(fixture, GYRE_US(3));
    run_slow_task(fixture, GYRE_SECONDS(10));
    assert_metrics_contain(loop, "# TYPE gyre_loop_tasks_run_total counter\n"
                                 "gyre_loop_tasks_run_total{loop=\"a\"} 2\n");
    assert_metrics_contain(loop, "\ngyre_loop_io_seconds_total{loop=\"a\"} 0\n");
    assert_metrics_contain(loop, "\ngyre_loop_lag_seconds_bucket{loop=\"a\",le=\"0.000002\"} 0\n"
                                 "gyre_loop_lag_seconds_bucket{loop=\"a\",le=\"0.000004\"} 1\n");
    assert_metrics_contain(loop, "\ngyre_loop_lag_seconds_bucket{loop=\"a\",le=\"4.194304\"} 1\n"
                                 "gyre_loop_lag_seconds_bucket{loop=\"a\",le=\"+Inf\"} 2\n"
                                 "gyre_loop_lag_seconds_sum{loop=\"a\"} 10.000003\n"
                                 "gyre_loop_lag_seconds_count{loop=\"a\"} 2\n");
}

static void a_name_stays_inside_its_label(void **state) {
    const char *name = "\"} 1\n\\ \t é \xff \xc0\xaf \xed\xa0\x80 \xe2\x82";
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){.name = name});
    assert_metrics_contain(loop, "turns_total{loop=\"\\\"} 1\\n\\\\ ? é ? ?? ??? ??\"} 0\n");
}

static void a_group_has_one_header_for_each_metric(void **state) {
    gyre_loop_options options = get_fixture_options(*state, (gyre_loop_options){.name = "w"});
    gyre_group *group = nullptr;
    gyre_buffer *text = nullptr;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &options}, &group));
    assert_ok(gyre_group_format_metrics(group, &text));
    assert_non_null(strstr(copy_to_string(text), "# TYPE gyre_loop_turns_total counter\n"
                                                 "gyre_loop_turns_total{loop=\"w-0\"} 0\n"
                                                 "gyre_loop_turns_total{loop=\"w-1\"} 0\n# HELP "));
    assert_ok(gyre_group_free(group));
}

static void formatting_reports_its_errors(void **state) {
    loop_fixture *fixture = *state;
    const char *name = "long enough that the text outgrows the buffer that it begins in";
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){.name = name});
    gyre_buffer *text = nullptr;
    assert_status(gyre_metrics_format(&loop, 0, &text), -EINVAL);
    assert_status(gyre_metrics_format((gyre_loop *[]){loop, loop}, 2, &text), -EINVAL);
    assert_true(log_contains(&fixture->log, "different names"));
    for (long allocation = 1; allocation <= 3; allocation++) {
        fixture->heap.fail_in = allocation;
        assert_status(gyre_loop_format_metrics(loop, &text), -ENOMEM);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(time_goes_to_io_or_tasks_and_not_to_the_host),
        loop_test(a_sleep_counts_while_it_lasts),
        cmocka_unit_test(each_lag_is_in_the_first_bucket_that_holds_it),
        loop_test(timers_are_counted),
        connection_test(channels_and_their_bytes_are_counted),
        loop_test(datagrams_count_by_their_bytes),
        loop_test(buffer_memory_is_counted),
        loop_test(the_text_has_seconds_and_a_cumulative_histogram),
        loop_test(a_name_stays_inside_its_label),
        loop_test(a_group_has_one_header_for_each_metric),
        loop_test(formatting_reports_its_errors),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
