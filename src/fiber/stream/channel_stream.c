#include "fiber/stream/channel_stream.h"

#include "fiber/scope.h"
#include <gyre/loop.h>
#include <gyre/services.h>
#include <gyre/shutdown.h>

typedef gyre__channel_stream channel_stream;

static channel_stream *as_channel_stream(gyre_stream *stream) {
    return GYRE__CONTAINER(stream, channel_stream, base);
}

/* The stream's operations. */

static void set_paused(gyre_stream *stream, bool is_paused) {
    gyre_context *context = as_channel_stream(stream)->context;
    if (context) is_paused ? gyre_context_pause(context) : gyre_context_resume(context);
}

static void count_buffered(gyre_stream *stream, int64_t change) {
    gyre_context *context = as_channel_stream(stream)->context;
    if (context) gyre_context_count_buffered(context, change);
}

/* A drain waits for one partial read only. Otherwise a peer whose input never ends at a boundary
 * would delay the drain until its timeout. */
static bool is_idle(channel_stream *self) {
    const gyre_stream *stream = &self->base;
    if (!stream->is_reader_waiting || !gyre__list_is_empty(&stream->writers)) return false;
    if (!stream->input.byte_count) return true;
    if (!self->has_partial_read_in_drain) self->partial_read_index = stream->read_count;
    self->has_partial_read_in_drain = true;
    return self->partial_read_index != stream->read_count;
}

static void update_drain(gyre_stream *stream) {
    channel_stream *self = as_channel_stream(stream);
    if (self->context) gyre_context_hold(self->context, self->has_user && !is_idle(self));
}

static void abort_channel(gyre_stream *stream, int error) {
    gyre_channel_abort(stream->channel, error);
}

static bool is_writable(gyre_stream *stream) {
    gyre_channel *channel = stream->channel;
    /* No event follows if the output had ended before the stream was added, but a write fails. */
    return gyre_channel_is_writable(channel) ||
           (gyre_channel_is_open(channel) && !gyre_channel_queued(channel));
}

/* Any handler with `write` may turn each write into a frame, except the one that encrypts. */
static bool can_split_write(gyre_stream *stream) {
    size_t encoder_count = 0;
    for (gyre_context *context = nullptr; (context = gyre_pipeline_next(stream->channel, context));)
        encoder_count += gyre_context_handler(context)->write != nullptr;
    return encoder_count <= (size_t)gyre_channel_is_secure(stream->channel);
}

static int write_bytes(gyre_stream *stream, const void *bytes, size_t size) {
    return gyre_context_write(as_channel_stream(stream)->context, bytes, size);
}

static int write_message(gyre_stream *stream, gyre_message message) {
    gyre_context *context = as_channel_stream(stream)->context;
    return message.type == &gyre_buffer_type
               ? gyre_context_write_buffer(context, message.data)
               : gyre_context_write_message(context, message, nullptr, nullptr);
}

static int end_output(gyre_stream *stream) {
    gyre_channel_end_output(stream->channel);
    return 0;
}

static void close_channel(gyre_stream *stream) {
    gyre_channel_close(stream->channel);
    /* After a half-close, the handler gets no further `end_output`. */
    gyre__stream_end_input(stream, GYRE_ECLOSED);
}

static const gyre__stream_ops channel_ops = {.set_paused = set_paused,
                                             .count_buffered = count_buffered,
                                             .update_drain = update_drain,
                                             .abort = abort_channel,
                                             .is_writable = is_writable,
                                             .can_split_write = can_split_write,
                                             .write = write_bytes,
                                             .write_message = write_message,
                                             .end_output = end_output,
                                             .close = close_channel};

/* The handler. Its argument is the stream. */

static void free_if_unused(channel_stream *self) {
    if (self->context || self->has_user) return;
    gyre_channel *channel = self->base.channel;
    gyre__stream_stop(&self->base);
    gyre_buffer_pool_free(self->base.input.pool, self, sizeof *self);
    gyre_channel_release(channel);
}

static void on_active(gyre_context *context) {
    channel_stream *self = gyre_context_arg(context);
    self->was_active = true;
    if (self->on_state_change) self->on_state_change(self);
    gyre_context_pass_active(context);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    gyre__stream_deliver(gyre_context_arg(context), &(gyre_message){&gyre_buffer_type, data});
}

static void on_message(gyre_context *context, gyre_message *message) {
    gyre__stream_deliver(gyre_context_arg(context), message);
}

static void on_input_ended(gyre_context *context) {
    gyre__stream_deliver_eof(gyre_context_arg(context));
}

/* Requested if the EOF entered the pipeline before the stream did. During a pause it is buffered,
 * and still to come. */
static void on_deferred(gyre_context *context) {
    if (!gyre_channel_is_paused(gyre_context_channel(context))) on_input_ended(context);
}

static void fail_stream(gyre_stream *stream, int error) {
    if (error == GYRE_EMEMORYBUDGET) gyre__stream_discard_input(stream, error);
    gyre__stream_end_input(stream, error);
    gyre__stream_end_output(stream, error);
}

static void on_error(gyre_context *context, int error) {
    channel_stream *self = gyre_context_arg(context);
    fail_stream(&self->base, error);
    if (self->on_state_change) self->on_state_change(self);
    gyre_context_pass_error(context, error);
}

static void on_writability(gyre_context *context, bool writable) {
    if (writable) gyre__stream_wake_writer(gyre_context_arg(context));
}

/* The stream's own pause delays the close after a reset, and the reader that would end the pause
 * may be waiting to write. */
static void on_resumed(gyre_context *context) {
    int error = gyre_channel_get_output_error(gyre_context_channel(context));
    if (error) gyre__stream_end_output(gyre_context_arg(context), error);
}

static void on_drain(gyre_context *context) {
    channel_stream *self = gyre_context_arg(context);
    self->base.is_draining = self->service.serve;
    gyre__stream_update_drain(&self->base);
    if (self->is_background) gyre_context_hold(context, false);
}

static void on_end_output(gyre_context *context) {
    gyre_stream *stream = gyre_context_arg(context);
    if (!gyre_channel_is_open(stream->channel)) gyre__stream_end_input(stream, GYRE_ECLOSED);
    gyre__stream_end_output(stream, GYRE_ECLOSED);
    gyre_context_pass_end_output(context);
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    channel_stream *self = gyre_context_arg(context);
    if (self->base.is_closed) return;
    if (error == GYRE_ELINGER) error = 0; /* The peer has acknowledged all output. */
    self->base.is_closed = true;
    self->base.close_error = error;
    fail_stream(&self->base, error ? error : GYRE_ECLOSED);
    if (self->on_state_change) self->on_state_change(self);
}

static void on_removed(gyre_context *context) {
    channel_stream *self = gyre_context_arg(context);
    on_closed(context, GYRE_CLOSED_BY_US, 0);
    count_buffered(&self->base, -(int64_t)self->base.counted_bytes);
    self->context = nullptr;
    free_if_unused(self);
}

/* gyre_file_receive recognizes this handler and the placeholder by their names. */
static const gyre_handler stream_handler = {.name = "fiber stream",
                                            .removed = on_removed,
                                            .active = on_active,
                                            .read = on_read,
                                            .message = on_message,
                                            .input_ended = on_input_ended,
                                            .error = on_error,
                                            .writability = on_writability,
                                            .drain = on_drain,
                                            .closed = on_closed,
                                            .resumed = on_resumed,
                                            .end_output = on_end_output,
                                            .deferred = on_deferred};

/* A pause before `active` would stop a TLS handshake. */
static int on_placeholder_added(gyre_context *context) {
    if (gyre_context_is_active(context)) gyre_context_pause(context);
    return 0;
}

static void on_placeholder_active(gyre_context *context) {
    gyre_context_pause(context);
    gyre_context_pass_active(context);
}

const gyre_handler gyre_stream_placeholder = {.name = "fiber stream placeholder",
                                              .added = on_placeholder_added,
                                              .active = on_placeholder_active};

int gyre__channel_stream_add(gyre_channel *channel, channel_stream **stream) {
    gyre_loop *loop = gyre_channel_loop(channel);
    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    channel_stream *self = gyre_buffer_pool_allocate(pool, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (channel_stream){};
    gyre__stream_init(&self->base, &channel_ops, channel, loop, pool, &self->deadline);
    int error = gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &stream_handler, self,
                                     &self->context);
    if (error) {
        gyre_buffer_pool_free(pool, self, sizeof *self);
        return error;
    }
    gyre_channel_retain(channel);
    gyre_stream_set_read_timeout(&self->base, 0);
    gyre_context_watch_pauses(self->context);
    gyre_context *placeholder = gyre_pipeline_find(channel, &gyre_stream_placeholder);
    if (placeholder) gyre_context_remove(placeholder);
    if (gyre_channel_input_has_ended(channel)) gyre_context_defer(self->context);
    *stream = self;
    return 0;
}

void gyre__channel_stream_acquire(channel_stream *self, const gyre__fiber *fiber) {
    while (fiber && fiber->parent_scope) fiber = fiber->parent_scope->owner;
    self->is_background = fiber && !fiber->delays_drain;
    self->has_user = true;
    gyre_context_hold(self->context, true);
    if (gyre_channel_is_draining(self->base.channel)) on_drain(self->context);
}

void gyre__channel_stream_release(channel_stream *self) {
    gyre__stream_stop(&self->base);
    self->on_state_change = nullptr;
    if (self->context) gyre_channel_close(self->base.channel);
    self->has_user = false;
    update_drain(&self->base);
    free_if_unused(self);
}

int gyre_stream_new(gyre_channel *channel, gyre_stream **stream) {
    channel_stream *self = nullptr;
    *stream = nullptr;
    int error = gyre__channel_stream_add(channel, &self);
    if (error) return error;
    gyre__channel_stream_acquire(self, gyre__fiber_get_current());
    *stream = &self->base;
    return 0;
}

void gyre_stream_free(gyre_stream *stream) {
    if (!stream) return;
    int error = gyre_loop_check_thread(stream->loop, __func__);
    if (error && error != GYRE_ESHUTDOWN) return;
    if (stream->ops->free)
        stream->ops->free(stream);
    else if (stream->ops != &channel_ops || as_channel_stream(stream)->service.serve)
        gyre_loop_log_limited(stream->loop, GYRE_LOG_ERROR,
                              "gyre_stream_free: the stream is borrowed; expected one from "
                              "gyre_stream_new, gyre_stream_connect or gyre_http_open_stream");
    else
        gyre__channel_stream_release(as_channel_stream(stream));
}
