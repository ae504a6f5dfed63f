/* Each fault has its documented effect on a client, and no other fault has that effect. */
#include "support/test_connection.h"
#include <gyre/sim.h>
#include <string.h>

#define ADDRESS "[2001:db8::1]:80"
enum { PORT = 80, MESSAGE_SIZE = 1000 };

typedef struct {
    int64_t partition_duration; /* starts after the connect; if negative, before it */
    int64_t keepalive;          /* if set, the client sends nothing */
    int error;
    int64_t duration;
    size_t received_bytes, read_count;
} echo_run;

static void on_active(gyre_context *context) {
    static const char bytes[MESSAGE_SIZE];
    echo_run *self = gyre_context_arg(context);
    if (self->partition_duration > 0) gyre_sim_partition(PORT, self->partition_duration);
    if (!self->keepalive) gyre_context_write(context, bytes, sizeof bytes);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    echo_run *self = gyre_context_arg(context);
    self->read_count++;
    self->received_bytes += gyre_buffer_size(data);
    if (self->received_bytes == MESSAGE_SIZE) gyre_channel_close(gyre_context_channel(context));
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    echo_run *self = gyre_context_arg(context);
    self->error = self->received_bytes == MESSAGE_SIZE ? 0 : error;
}

static int set_up_client(gyre_channel *channel, void *self) {
    static const gyre_handler handler = {.active = on_active, .read = on_read, .closed = on_closed};
    int error = gyre_read_timeout_add(channel, GYRE_HOURS(2), nullptr);
    return error ? error : gyre_pipeline_add(channel, &handler, self);
}

static int echo_once(void *arg) {
    echo_run *self = arg;
    gyre_loop *loop = nullptr;
    gyre_server *server = nullptr;
    gyre_future *connected = nullptr;
    gyre_sim_allow(0);
    GYRE_SIM_CHECK(gyre_loop_new(nullptr, &loop) == 0);
    GYRE_SIM_CHECK(gyre_server_new(&(gyre_server_options){.loop = loop, .address = ":80"},
                                   &(gyre_channel_options){.setup = set_up_echo}, &server) == 0);
    gyre_sim_allow(GYRE_SIM_ALL);
    if (self->partition_duration < 0) gyre_sim_partition(PORT, -self->partition_duration);
    int64_t start_time = gyre_now();
    gyre_client_options options = {.loop = loop, .address = ADDRESS, .timeout = GYRE_FOREVER};
    self->error = GYRE_EPENDING;
    gyre_channel_options channel = {
        .setup = set_up_client, .arg = self, .keepalive = self->keepalive};
    int error = gyre_client_connect(&options, &channel, &connected);
    if (!error) error = gyre_future_wait(connected, GYRE_FOREVER);
    if (error) self->error = error;
    while (self->error == GYRE_EPENDING) gyre_sim_sleep((gyre_now() - start_time) / 16);
    self->duration = gyre_now() - start_time;
    gyre_future_release(connected);
    gyre_server_free(server);
    return gyre_loop_free(loop);
}

static echo_run run_echo(int faults, uint64_t seed, int64_t partition_duration) {
    echo_run outcome = {.partition_duration = partition_duration};
    gyre_sim_options options = {.first_seed = seed, .faults = faults};
    assert_ok(gyre_sim_run(&options, echo_once, &outcome, nullptr));
    return outcome;
}

/* Returns the maximum `duration` and `read_count` over 150 seeds. `error` is the error that all
 * failed runs share, or 1 if their errors differ. */
static echo_run get_worst_case(int faults) {
    echo_run worst = {};
    for (uint64_t seed = 1; seed <= 150; seed++) {
        echo_run run = run_echo(faults, seed, 0);
        if (run.error) worst.error = worst.error && worst.error != run.error ? 1 : run.error;
        if (run.duration > worst.duration) worst.duration = run.duration;
        if (run.read_count > worst.read_count) worst.read_count = run.read_count;
    }
    return worst;
}

static void each_fault_has_its_own_effect(void **) {
    echo_run baseline = get_worst_case(GYRE_OFF), delayed = get_worst_case(GYRE_SIM_DELAYS);
    assert_true(!baseline.error && baseline.read_count == 1 && baseline.duration < GYRE_MS(1));
    assert_true(!delayed.error && delayed.read_count == 1 && delayed.duration > GYRE_MS(50));
    echo_run short_io = get_worst_case(GYRE_SIM_SHORT_IO);
    assert_true(!short_io.error && short_io.read_count > 2);
    assert_status(get_worst_case(GYRE_SIM_RESETS).error, -ECONNRESET);
    assert_status(get_worst_case(GYRE_SIM_REFUSALS).error, -ECONNREFUSED);
    assert_status(get_worst_case(GYRE_SIM_NO_DESCRIPTORS).error, -EMFILE);
    assert_true(get_worst_case(GYRE_SIM_PARTITIONS).duration > GYRE_SECONDS(1));
    assert_int_not_equal(get_worst_case(GYRE_SIM_NO_MEMORY).error, 0);
}

static void a_connection_survives_a_short_partition_and_times_out_in_a_long_one(void **) {
    for (int sign = -1; sign <= 1; sign += 2) {
        echo_run delayed = run_echo(GYRE_OFF, 1, sign * GYRE_SECONDS(10));
        assert_ok(delayed.error);
        assert_in_range(delayed.duration, GYRE_SECONDS(10), GYRE_SECONDS(22));
        echo_run timed_out = run_echo(GYRE_OFF, 1, sign * GYRE_HOURS(1));
        int64_t timeout = sign < 0 ? GYRE_SECONDS(127) : GYRE_SECONDS(924);
        assert_status(timed_out.error, -ETIMEDOUT);
        assert_in_range(timed_out.duration, timeout, timeout + timeout / 10);
    }
}

static void a_lost_syn_is_retransmitted_after_a_second(void **) {
    assert_in_range(run_echo(GYRE_OFF, 1, -GYRE_MS(10)).duration, GYRE_SECONDS(1), GYRE_MS(1200));
}

static void keepalive_ends_an_idle_connection_only_in_a_long_partition(void **) {
    echo_run timed_out = {.partition_duration = GYRE_HOURS(1), .keepalive = GYRE_MINUTES(1)};
    echo_run surviving = {.partition_duration = GYRE_MINUTES(11), .keepalive = GYRE_MINUTES(1)};
    assert_ok(
        gyre_sim_run(&(gyre_sim_options){.faults = GYRE_OFF}, echo_once, &timed_out, nullptr));
    assert_status(timed_out.error, -ETIMEDOUT);
    assert_in_range(timed_out.duration, GYRE_SECONDS(60 + 9 * 75), GYRE_SECONDS(800));
    assert_ok(
        gyre_sim_run(&(gyre_sim_options){.faults = GYRE_OFF}, echo_once, &surviving, nullptr));
    assert_status(surviving.error, GYRE_EREADTIMEOUT);
}

static void a_seed_repeats_its_faults(void **) {
    uint64_t previous = 0;
    for (uint64_t seed = 1; seed <= 100; seed++) {
        gyre_sim_report reports[2];
        gyre_sim_options options = {.first_seed = seed, .faults = GYRE_SIM_ALL};
        for (size_t i = 0; i < 2; i++)
            assert_ok(gyre_sim_run(&options, echo_once, &(echo_run){}, &reports[i]));
        assert_memory_equal(&reports[0], &reports[1], sizeof *reports);
        assert_int_not_equal(reports[0].fingerprint, previous);
        previous = reports[0].fingerprint;
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_fault_has_its_own_effect),
        cmocka_unit_test(a_connection_survives_a_short_partition_and_times_out_in_a_long_one),
        cmocka_unit_test(a_lost_syn_is_retransmitted_after_a_second),
        cmocka_unit_test(keepalive_ends_an_idle_connection_only_in_a_long_partition),
        cmocka_unit_test(a_seed_repeats_its_faults),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
