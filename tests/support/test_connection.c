#include "support/test_connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static test_connection *record_event(gyre_context *context, const char *event) {
    test_connection *connection = gyre_context_arg(context);
    size_t used = strlen(connection->events);
    (void)snprintf(connection->events + used, sizeof connection->events - used, "%s%s",
                   used ? " " : "", event);
    return connection;
}

static void on_active(gyre_context *context) {
    record_event(context, "active");
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    test_connection *connection = gyre_context_arg(context);
    size_t used = strlen(connection->input), size = gyre_buffer_size(data);
    if (used + size + 1 < sizeof connection->input) {
        memcpy(connection->input + used, gyre_buffer_data(data), size);
        memcpy(connection->input + used + size, "|", 2);
    }
    connection->reads++;
    if (connection->on_read) connection->on_read(connection, data);
    connection->bytes_read += size;
}

static void on_input_ended(gyre_context *context) {
    record_event(context, "ended");
}

static void on_writability(gyre_context *context, bool writable) {
    record_event(context, writable ? "writable" : "unwritable");
}

static void on_drain(gyre_context *context) {
    record_event(context, "drain");
}

static void on_closed(gyre_context *context, gyre_close_cause cause, int error) {
    test_connection *connection = record_event(context, "closed");
    connection->closed = true;
    connection->cause = cause;
    connection->error = error;
}

const gyre_handler recording_handler = {.name = "recorder",
                                        .active = on_active,
                                        .read = on_read,
                                        .input_ended = on_input_ended,
                                        .writability = on_writability,
                                        .drain = on_drain,
                                        .closed = on_closed};

int setup_test_connection(void **state) {
    void *fixture = nullptr;
    test_connection *connection = calloc(1, sizeof *connection);
    if (!connection || setup_loop_fixture(&fixture)) abort();
    *connection = (test_connection){.fixture = fixture, .peer.fd = -1};
    start_manual_loop(fixture, (gyre_loop_options){});
    *state = connection;
    return 0;
}

int teardown_test_connection(void **state) {
    test_connection *connection = *state;
    void *fixture = connection->fixture;
    finish_connection(connection);
    teardown_loop_fixture(&fixture);
    free(connection);
    return 0;
}

static void open_connection(test_connection *connection, const gyre_channel_options *options,
                            bool tcp) {
    int local_fd = peer_create_pair(&connection->peer, tcp);
    assert_ok(
        gyre_channel_adopt(connection->fixture->loop, local_fd, options, &connection->channel));
    assert_ok(gyre_pipeline_insert(connection->channel, GYRE_PLACE_LAST, nullptr,
                                   &recording_handler, connection, &connection->context));
    run_until(connection->fixture, connection->events[0]);
}

void open_unix_connection(test_connection *connection, gyre_channel_options options) {
    open_connection(connection, &options, false);
}

void open_tcp_connection(test_connection *connection, gyre_channel_options options) {
    open_connection(connection, &options, true);
}

void finish_connection(test_connection *connection) {
    if (connection->channel) {
        gyre_channel_abort(connection->channel, 0);
        run_until(connection->fixture, connection->closed);
    }
    gyre_channel_release(connection->channel);
    peer_close(&connection->peer);
    *connection = (test_connection){.fixture = connection->fixture, .peer.fd = -1};
}

static gyre_buffer *create_pattern_buffer(test_connection *connection, gyre_buffer_pool *pool,
                                          size_t size) {
    uint8_t *bytes = nullptr;
    gyre_buffer *buffer = gyre_buffer_new(pool, size);
    if (gyre_buffer_extend(buffer, size, &bytes) == 0)
        fill_pattern(bytes, connection->bytes_written, size);
    connection->bytes_written += size;
    return buffer;
}

int write_pattern(test_connection *connection, size_t size) {
    gyre_buffer *bytes = create_pattern_buffer(connection, nullptr, size);
    int error = gyre_channel_write(connection->channel, gyre_buffer_data(bytes), size);
    gyre_buffer_release(bytes);
    return error;
}

int write_pattern_buffer(test_connection *connection, size_t size, gyre_task_fn done, void *arg) {
    gyre_buffer *buffer = create_pattern_buffer(
        connection, gyre_loop_buffers(gyre_channel_loop(connection->channel)), size);
    return gyre_channel_write_message(connection->channel,
                                      gyre_message_of(&gyre_buffer_type, buffer), done, arg);
}

static void echo_buffer(gyre_context *context, gyre_buffer *data) {
    gyre_context_write_buffer(context, gyre_buffer_retain(data));
}

void echo_input(test_connection *connection, gyre_buffer *data) {
    echo_buffer(connection->context, data);
}

int set_up_echo(gyre_channel *channel, void *arg) {
    static const gyre_handler handler = {.name = "echo", .read = echo_buffer};
    return gyre_pipeline_add(channel, &handler, arg);
}
