/* Connecting from a fiber. The stream is added in the channel's `setup`, so it misses no input. */
#include "fiber/stream/channel_stream.h"

#include "util/validator.h"
#include <gyre/future.h>

/* On the fiber's stack. Neither callback below runs after the connect has been cancelled. */
typedef struct {
    gyre_channel_options options; /* the caller's */
    size_t handler_size;
    const gyre__fiber *fiber;
    gyre__channel_stream *stream;
} connect_state;

static int prepare_socket(int fd, void *arg) {
    const connect_state *self = arg;
    return self->options.prepare_socket(fd, self->options.arg);
}

static int set_up_channel(gyre_channel *channel, void *arg) {
    connect_state *self = arg;
    int error = gyre_pipeline_set_up_sized(channel, &self->options, self->handler_size);
    if (!error) error = gyre__channel_stream_add(channel, &self->stream);
    if (!error) gyre__channel_stream_acquire(self->stream, self->fiber);
    return error;
}

static void wake_fiber(gyre__channel_stream *stream) {
    gyre__fiber_wake(stream->fiber);
}

static int wait_until_active(gyre__channel_stream *stream, gyre__fiber *fiber) {
    int error = fiber->interruption;
    stream->fiber = fiber;
    stream->on_state_change = wake_fiber;
    while (!error && !stream->was_active && !stream->base.output_error)
        error = gyre__fiber_suspend(fiber);
    stream->fiber = nullptr;
    stream->on_state_change = nullptr;
    return error || stream->was_active ? error : stream->base.output_error;
}

int gyre_stream_connect_sized(const gyre_client_options *target, size_t target_size,
                              const gyre_channel_options *options, size_t options_size,
                              size_t handler_size, gyre_stream **stream) {
    static const char *const FUNCTION = "gyre_stream_connect";
    gyre__fiber *fiber = nullptr;
    *stream = nullptr;
    int error = gyre__fiber_begin_wait(FUNCTION, &fiber);
    if (error) return error;

    connect_state self = {.handler_size = handler_size, .fiber = fiber};
    gyre_client_options client;
    gyre__validator validator = {.function = FUNCTION};
    gyre__copy_options(&validator, &client, sizeof client, target, target_size);
    gyre__copy_options(&validator, &self.options, sizeof self.options, options, options_size);
    if (client.loop && client.loop != fiber->loop)
        gyre__validator_fail(&validator, "loop is another loop; expected NULL or the fiber's loop");
    error = gyre__validator_report(&validator, fiber->loop);
    if (error) return error;

    client.loop = fiber->loop;
    gyre_channel_options wrapper = self.options;
    wrapper.setup = set_up_channel;
    wrapper.arg = &self;
    wrapper.handler = nullptr;
    if (wrapper.prepare_socket) wrapper.prepare_socket = prepare_socket;
    gyre_future *connected = nullptr;
    error = gyre_client_connect(&client, &wrapper, &connected);
    if (!error) error = gyre_fiber_await_take(connected, nullptr);
    fiber->wait_function = FUNCTION;
    if (!error) error = wait_until_active(self.stream, fiber);
    if (!error) {
        *stream = &self.stream->base;
    } else if (self.stream) {
        /* After a failed handshake, the channel is already closing, and sends its alert. */
        if (error != self.stream->base.output_error)
            gyre_channel_abort(self.stream->base.channel, error);
        gyre__channel_stream_release(self.stream);
    }
    return error;
}
