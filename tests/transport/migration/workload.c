#include "transport/migration/workload.h"

#include "base/clock.h"

#include <gyre/migration.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LOOP_COUNT = 3, MAX_LINE_SIZE = 20000, BROADCAST_INTERVAL = 4, MAX_MOVE_COUNT = 100000 };

enum { MAX_WRITE_DELAY_NS = 300000 };

typedef struct {
    gyre_channel *channel;
    /* For the channel's loop. */
    unsigned line_count, broadcast_count;
    atomic_uint accepted_write_count, completed_write_count;
    atomic_bool is_member, is_closed;
} workload_client;

static struct workload_state {
    const migration_workload *workload;
    gyre_group *loops;
    gyre_channel_group *members;
    workload_client clients[WORKLOAD_CONNECTION_COUNT];
    atomic_uint misordered_count, move_count, attempt_count;
} state;

static void check_order(bool condition) {
    state.misordered_count += !condition;
}

static void start_move(gyre_channel *channel);

static void on_pause_ended(void *channel, gyre_future *future) {
    if (!gyre_future_status(future)) start_move(channel);
    gyre_channel_release(channel);
}

static void on_move_finished(void *channel, gyre_future *moved) {
    int status = gyre_future_status(moved);
    state.move_count += !status;
    check_order(!status || status == GYRE_ECLOSED || status == GYRE_ESHUTDOWN || status == -ENOMEM);
    check_order(status || gyre_channel_loop(channel) == gyre_future_loop(moved));
    /* The delay grows, so that a simulated partition does not cost millions of moves. */
    int64_t delay = GYRE_US(1) << GYRE__MIN(state.attempt_count / 64, 30u);
    gyre_future *delayed = nullptr;
    if (gyre_future_new_delayed(gyre_future_loop(moved), gyre_thread_is_simulated() ? delay : 0,
                                &delayed)) {
        gyre_channel_release(channel);
        return;
    }
    gyre_future_listen(delayed, on_pause_ended, channel);
    gyre_future_release(delayed);
}

static void start_move(gyre_channel *channel) {
    gyre_loop *target = gyre_group_loop(state.loops, gyre_get_random(LOOP_COUNT));
    gyre_future *moved = nullptr;
    if (++state.attempt_count > MAX_MOVE_COUNT || gyre_channel_migrate(channel, target, &moved))
        return;
    gyre_future_listen(moved, on_move_finished, gyre_channel_retain(channel));
    gyre_future_release(moved);
}

static size_t get_line_size(unsigned index) {
    return index % 16 == 15 ? MAX_LINE_SIZE : 16 + index * 37 % 1500;
}

static unsigned get_broadcast_count() {
    return state.workload->line_count / BROADCAST_INTERVAL;
}

static bool has_received_all(const workload_client *self) {
    return self->line_count == state.workload->line_count &&
           self->broadcast_count == get_broadcast_count();
}

static void on_client_line(gyre_context *context, gyre_buffer *line) {
    workload_client *self = gyre_context_arg(context);
    const char *text = (const char *)gyre_buffer_data(line);
    check_order(gyre_loop_in_thread(gyre_context_loop(context)));
    if (text[0] == 'M') {
        self->is_member = true;
        return;
    }
    unsigned index = text[0] == 'B' ? self->broadcast_count++ : self->line_count++;
    check_order(strtoul(text + 1, nullptr, 10) == index);
    check_order(text[0] == 'B' || gyre_buffer_size(line) == get_line_size(index));
    if (has_received_all(self)) gyre_channel_close(gyre_context_channel(context));
}

static void on_client_closed(gyre_context *context, gyre_close_cause, int) {
    workload_client *self = gyre_context_arg(context);
    self->is_closed = true;
}

static void echo_line(gyre_context *context, gyre_buffer *line) {
    gyre_context_write_buffer(context, gyre_buffer_retain(line));
}

static void join_group(gyre_context *context) {
    int error = gyre_channel_group_add(state.members, gyre_context_channel(context));
    if (error) gyre_channel_abort(gyre_context_channel(context), error);
    gyre_context_write(context, "M", 1);
}

static int add_handlers(gyre_channel *channel, gyre_tls *tls, const char *host) {
    gyre_rate_limit_options limit = {.rate = 20 << 20, .burst = 32 << 10};
    int error = gyre_read_rate_limit_add(channel, &limit, nullptr);
    if (!error) error = gyre_write_rate_limit_add(channel, &limit, nullptr);
    if (!error && tls) error = gyre_tls_add(channel, tls, host);
    if (!error) error = gyre_read_timeout_add(channel, GYRE_MINUTES(5), nullptr);
    if (!error) error = gyre_write_timeout_add(channel, GYRE_MINUTES(5), nullptr);
    if (!error)
        error = gyre_framing_add(
            channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE, .max_size = MAX_LINE_SIZE + 2});
    if (!error) start_move(channel);
    return error;
}

static int set_up_server(gyre_channel *channel, void *) {
    static const gyre_handler handler = {
        .active = join_group, .read = echo_line, .migrate = gyre_migration_allow};
    int error = add_handlers(channel, state.workload->server_tls, nullptr);
    return error ? error : gyre_pipeline_add(channel, &handler, nullptr);
}

static int set_up_client(gyre_channel *channel, void *client) {
    static const gyre_handler handler = {
        .read = on_client_line, .closed = on_client_closed, .migrate = gyre_migration_allow};
    int error = add_handlers(channel, state.workload->client_tls, "localhost");
    return error ? error : gyre_pipeline_add(channel, &handler, client);
}

static void wait_for_flags(const atomic_bool *first, const atomic_bool *second) {
    for (int64_t delay = GYRE_US(50); !*first && !*second; delay += delay / 8)
        gyre__sleep_ns(delay);
}

static void connect_client(workload_client *self, const gyre_server *server) {
    char address[GYRE_ADDRESS_TEXT_SIZE];
    gyre_client_options options = {.loop = gyre_group_next(state.loops),
                                   .address =
                                       gyre_address_format(gyre_server_address(server), address)};
    gyre_future *connected = nullptr;
    if (gyre_client_connect(
            &options,
            &(gyre_channel_options){.setup = set_up_client, .arg = self, .send_buffer = 16 << 10},
            &connected))
        return;
    if (!gyre_future_wait(connected, GYRE_FOREVER))
        self->channel = gyre_channel_retain(gyre_future_value(connected));
    gyre_future_release(connected);
    if (self->channel) wait_for_flags(&self->is_member, &self->is_closed);
}

static void on_line_written(void *client, int) {
    workload_client *self = client;
    check_order(gyre_loop_in_thread(gyre_channel_loop(self->channel)));
    self->completed_write_count++;
}

static void write_line(workload_client *self, unsigned index) {
    static char line[MAX_LINE_SIZE];
    size_t size = get_line_size(index);
    memset(line, 'x', size);
    (void)snprintf(line, size, "L%u", index);
    if (index % 3) {
        gyre_channel_write(self->channel, line, size);
        return;
    }
    gyre_message message =
        gyre_message_of(&gyre_buffer_type, gyre_buffer_copy(nullptr, line, size));
    self->accepted_write_count +=
        !gyre_channel_write_message(self->channel, message, on_line_written, self);
}

static void broadcast_line(unsigned index) {
    char line[16] = {};
    (void)snprintf(line, sizeof line, "B%u", index);
    while (gyre_channel_group_broadcast(state.members, gyre_buffer_copy(nullptr, line, sizeof line),
                                        nullptr))
        continue;
}

static void send_traffic(gyre_server *server) {
    for (unsigned index = 0; index < state.workload->line_count; index++) {
        for (size_t i = 0; i < WORKLOAD_CONNECTION_COUNT; i++)
            if (state.clients[i].channel) write_line(&state.clients[i], index);
        if (index % BROADCAST_INTERVAL) continue;
        broadcast_line(index / BROADCAST_INTERVAL);
        if (state.workload->inject_operation) state.workload->inject_operation(state.loops, server);
        gyre__sleep_ns((int64_t)gyre_get_random(MAX_WRITE_DELAY_NS));
    }
}

static migration_workload_result collect_result() {
    migration_workload_result result = {.move_count = state.move_count};
    for (size_t i = 0; i < WORKLOAD_CONNECTION_COUNT; i++) {
        workload_client *client = &state.clients[i];
        check_order(client->completed_write_count == client->accepted_write_count);
        result.complete_count += has_received_all(client);
        gyre_channel_release(client->channel);
    }
    result.misordered_count = state.misordered_count;
    return result;
}

migration_workload_result run_migration_workload(const migration_workload *workload) {
    state = (struct workload_state){.workload = workload};
    gyre_server *server = nullptr;
    /* The retries are for a simulation's faults. */
    while (gyre_group_new(
        &(gyre_group_options){.loops = LOOP_COUNT, .loop = &workload->loop_options}, &state.loops))
        continue;
    while (gyre_channel_group_new(gyre_group_next(state.loops), nullptr, &state.members)) continue;
    while (
        gyre_server_new(&(gyre_server_options){.group = state.loops, .address = workload->address},
                        &(gyre_channel_options){.setup = set_up_server}, &server))
        continue;

    for (size_t i = 0; i < WORKLOAD_CONNECTION_COUNT; i++)
        connect_client(&state.clients[i], server);
    send_traffic(server);
    for (size_t i = 0; i < WORKLOAD_CONNECTION_COUNT; i++)
        if (state.clients[i].channel)
            wait_for_flags(&state.clients[i].is_closed, &state.clients[i].is_closed);

    gyre_server_drain(server, GYRE_SECONDS(10));
    gyre_future_wait(gyre_server_closed(server), GYRE_FOREVER);
    gyre_server_free(server);
    gyre_group_free(state.loops);
    gyre_channel_group_free(state.members);
    return collect_result();
}
