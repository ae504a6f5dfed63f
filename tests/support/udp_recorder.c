#include "support/udp_recorder.h"

static void record_datagram(gyre_context *context, gyre_message *message) {
    udp_recorder *self = gyre_context_arg(context);
    const gyre_buffer *data = gyre_datagram_data(message->data);
    self->has_corrupt_datagram |=
        !matches_pattern(gyre_buffer_data(data), self->count, gyre_buffer_size(data));
    self->sizes[self->count++ % MAX_RECORDED_COUNT] = gyre_buffer_size(data);
    gyre_datagram_peer(message->data, &self->last_peer);
    self->fixture->clock.now += self->handler_duration;
    if (self->count == self->pause_after_count) gyre_channel_pause(gyre_context_channel(context));
}

static void record_error(gyre_context *context, gyre_message *event) {
    udp_recorder *self = gyre_context_arg(context);
    self->error = *(int *)event->data;
    self->error_count++;
    gyre_datagram_error_get_peer(event, &self->error_peer);
}

static void record_close(gyre_context *context, gyre_close_cause, int error) {
    udp_recorder *self = gyre_context_arg(context);
    self->is_closed = true;
    self->close_error = error;
}

const gyre_handler udp_recording_handler = {
    .message = record_datagram, .event = record_error, .closed = record_close};

void open_udp_recorder(udp_recorder *recorder, loop_fixture *fixture, gyre_udp_options options) {
    gyre_future *opened = nullptr;
    *recorder = (udp_recorder){.fixture = fixture};
    options.loop = fixture->loop;
    options.bound = &recorder->bound;
    if (!options.address && !options.peer && !options.fd) options.address = "127.0.0.1:0";
    assert_ok(gyre_udp_open(
        &options, &(gyre_channel_options){.handler = &udp_recording_handler, .arg = recorder},
        &opened));
    attach_udp_recorder(recorder, opened);
}

void attach_udp_recorder(udp_recorder *recorder, gyre_future *opened) {
    assert_ok(run_until_complete(recorder->fixture, opened));
    recorder->channel = gyre_future_take(opened);
    gyre_future_release(opened);
    gyre_address_format(&recorder->bound, recorder->text);
}

void close_udp_recorder(udp_recorder *recorder) {
    if (!recorder->channel) return;
    gyre_channel_close(recorder->channel);
    run_until(recorder->fixture, recorder->is_closed);
    gyre_channel_release(recorder->channel);
    *recorder = (udp_recorder){};
}

int write_indexed_datagram(gyre_channel *channel, const gyre_address *peer, size_t index,
                           size_t size, gyre_task_fn done, void *arg) {
    uint8_t *bytes = nullptr;
    gyre_buffer *data = gyre_buffer_new(nullptr, size);
    assert_ok(gyre_buffer_extend(data, size, &bytes));
    fill_pattern(bytes, index, size);
    gyre_message message =
        peer ? gyre_datagram_to(nullptr, peer, data) : gyre_message_of(&gyre_buffer_type, data);
    return gyre_channel_write_message(channel, message, done, arg);
}
