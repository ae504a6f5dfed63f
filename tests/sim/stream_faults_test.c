/* Echo, directly and through a proxy. Every byte returns in order, or the channel closes with an
 * error. */
#include "sim/chaos.h"
#include "support/test_connection.h"

#define BACK_END "10.0.0.2:81"
enum { MAX_WRITES = 6, SIZE_BITS = 17 };

typedef struct {
    chaos_operation *write;
    uint64_t end_offset; /* stream offset after the write's last byte */
    bool has_succeeded;
} write_record;

typedef struct {
    gyre_future *connecting;
    chaos_operation *connect, *channel_operation;
    gyre_channel *channel;
    gyre_timer write_timer;
    uint64_t remaining_write_count, written_bytes, received_bytes;
    write_record write_records[MAX_WRITES];
    bool is_written_by_main, has_ended_output, was_closed_early;
    int error;
} echo_client;

static echo_client clients[MAX_CLIENTS];
static gyre_server *back_end;

static void on_written(void *arg, int status) {
    write_record *self = arg;
    chaos_complete_operation(self->write);
    self->has_succeeded = !status;
}

static void write_next(echo_client *self) {
    if (!self->remaining_write_count) {
        self->has_ended_output = true;
        gyre_channel_end_output(self->channel);
        return;
    }
    self->remaining_write_count--;
    uint8_t *bytes = nullptr;
    size_t size = 1 + sim_draw_size(SIZE_BITS);
    gyre_buffer *buffer = gyre_buffer_new(nullptr, size);
    if (!buffer) return;
    gyre_buffer_extend(buffer, size, &bytes);
    fill_pattern(bytes, self->written_bytes, size);
    self->written_bytes += size;
    if (sim_one_in(2)) {
        gyre_channel_write(self->channel, bytes, size);
        gyre_buffer_release(buffer);
        return;
    }
    write_record *record = &self->write_records[self->remaining_write_count];
    *record = (write_record){.write = chaos_begin_operation("a write"),
                             .end_offset = self->written_bytes};
    gyre_message message = gyre_message_of(&gyre_buffer_type, buffer);
    chaos_record_submission(record->write,
                            gyre_channel_write_message(self->channel, message, on_written, record));
}

static void on_write_timer(void *arg, int status) {
    echo_client *self = arg;
    if (status) return;
    gyre_channel_resume(self->channel);
    if (self->has_ended_output) return;
    write_next(self);
    if (sim_one_in(4)) gyre_channel_pause(self->channel);
    gyre_timer_start(&self->write_timer, (int64_t)sim_draw_size(22));
}

static void on_active(gyre_context *context) {
    echo_client *self = gyre_context_arg(context);
    if (!self->is_written_by_main) on_write_timer(self, 0);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    echo_client *self = gyre_context_arg(context);
    GYRE_SIM_CHECK(
        matches_pattern(gyre_buffer_data(data), self->received_bytes, gyre_buffer_size(data)));
    self->received_bytes += gyre_buffer_size(data);
    GYRE_SIM_CHECK(self->received_bytes <= self->written_bytes);
}

static bool has_received_all(const echo_client *self) {
    return self->has_ended_output && self->received_bytes == self->written_bytes;
}

static void on_closed(gyre_context *context, gyre_close_cause cause, int error) {
    echo_client *self = gyre_context_arg(context);
    gyre_sim_note("client %td closed for cause %d: %s", self - clients, cause, gyre_errname(error));
    gyre_timer_stop(&self->write_timer);
    chaos_complete_operation(self->channel_operation);
    self->error = error;
    if (!error && !self->was_closed_early && !chaos_state.has_drained)
        GYRE_SIM_CHECK(has_received_all(self));
}

static int set_up_client(gyre_channel *channel, void *arg) {
    static const gyre_handler handler = {.active = on_active, .read = on_read, .closed = on_closed};
    echo_client *self = arg;
    int error = gyre_read_timeout_add(channel, GYRE_MINUTES(5), nullptr);
    if (error) return error;
    gyre_timer_init(&self->write_timer, gyre_channel_loop(channel), on_write_timer, self);
    self->channel = gyre_channel_retain(channel);
    self->channel_operation = chaos_begin_operation("a channel");
    return chaos_record_submission(self->channel_operation,
                                   gyre_pipeline_add(channel, &handler, self));
}

static void start_client(size_t index) {
    echo_client *self = &clients[index];
    *self = (echo_client){.remaining_write_count = gyre_sim_random(MAX_WRITES)};
    self->is_written_by_main = !chaos_state.is_recovery_phase && sim_one_in(4);
    gyre_client_options options = {.loop = gyre_group_next(chaos_state.client_group),
                                   .address = ADDRESS};
    gyre_channel_options channel = chaos_draw_channel_options(set_up_client, self);
    if (gyre_client_connect(&options, &channel, &self->connecting)) return;
    self->connect = chaos_begin_operation("a connect");
    GYRE_SIM_CHECK(gyre_future_listen(self->connecting, chaos_on_future_complete, self->connect) ==
                   0);
}

static void inject_random_operation(size_t index) {
    echo_client *self = &clients[index];
    if (!self->channel) {
        if (self->connecting && sim_one_in(2)) gyre_future_cancel(self->connecting);
    } else if (self->is_written_by_main && !sim_one_in(8)) {
        do write_next(self);
        while (!sim_one_in(3));
    } else if (sim_one_in(2)) {
        self->was_closed_early = true;
        gyre_channel_close(self->channel);
    } else if (sim_one_in(2)) {
        gyre_channel_abort(self->channel, 0);
    }
}

/* A write succeeds only after the kernel has its last byte. The bound is exact if the loop has only
 * this channel. */
static void check_write_records(const echo_client *self) {
    gyre_loop_stats stats;
    gyre_loop_get_stats(gyre_channel_loop(self->channel), &stats);
    for (const write_record *record = self->write_records;
         record < self->write_records + MAX_WRITES; record++)
        if (record->has_succeeded) GYRE_SIM_CHECK(record->end_offset <= stats.bytes_sent);
}

static bool finish_client(size_t index) {
    echo_client *self = &clients[index];
    if (self->channel) check_write_records(self);
    /* A cancel that succeeds leaves no connection. */
    if (self->connecting && gyre_future_status(self->connecting) == -ECANCELED)
        GYRE_SIM_CHECK(!self->channel);
    gyre_future_release(self->connecting);
    gyre_channel_release(self->channel);
    return has_received_all(self) && !self->error;
}

static int set_up_proxy(gyre_channel *front, void *arg) {
    gyre_channel_options back_end_options = chaos_draw_channel_options(nullptr, arg);
    back_end_options.keepalive = GYRE_MINUTES(1);
    return gyre_channel_forward(front, &(gyre_client_options){.address = BACK_END},
                                &back_end_options);
}

static void start_back_end() {
    back_end = chaos_create_server(BACK_END, set_up_echo, nullptr);
}

static void free_back_end() {
    gyre_server_free(back_end);
}

static void echo_survives_faults(void **) {
    chaos_assert_seeds_pass("echo",
                            (chaos_scenario){.set_up_server_channel = set_up_echo,
                                             .start_client = start_client,
                                             .inject_random_operation = inject_random_operation,
                                             .finish_client = finish_client});
}

static void a_proxy_survives_faults(void **) {
    chaos_assert_seeds_pass("proxy",
                            (chaos_scenario){.set_up = start_back_end,
                                             .tear_down = free_back_end,
                                             .set_up_server_channel = set_up_proxy,
                                             .start_client = start_client,
                                             .inject_random_operation = inject_random_operation,
                                             .finish_client = finish_client});
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(echo_survives_faults),
        cmocka_unit_test(a_proxy_survives_faults),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
