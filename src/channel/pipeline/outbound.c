/* Propagation of writes, from the last handler to the outbound buffer. */
#include "channel/output/outbound_buffer.h"
#include "channel/output/remote_writes.h"
#include "channel/pipeline/context.h"

/* Returns the nearest context before `context` that has a `write` callback, or null. */
static inline gyre_context *find_previous_writer(const gyre_context *context) {
    for (const gyre_context *first = context->channel->first; context != first;
         context = context->prev)
        if (context->prev->callbacks & GYRE__CALLBACK(write)) return context->prev;
    return nullptr;
}

static inline gyre_context *find_last_writer(const gyre_channel *channel) {
    gyre_context *last = gyre__pipeline_get_last(channel);
    return !last || last->callbacks & GYRE__CALLBACK(write) ? last : find_previous_writer(last);
}

/* Returns `error`. A stream cannot continue after a lost write, so its channel fails. */
static inline int check_write_result(gyre_channel *channel, int error) {
    if (GYRE__UNLIKELY(error) && error != GYRE_ECLOSED && channel->config->transport->is_stream)
        gyre__channel_fail(channel, error);
    return error;
}

/* Passes `message` to `writer`, or to the outbound buffer if `writer` is null. */
static int write_message(gyre_channel *channel, gyre_context *writer, gyre_message message,
                         gyre_task done) {
    int error = -ENOMEM;
    if (message.data && writer) {
        GYRE__ENTER(writer, write,
                    error = writer->handler->write(writer, message, done.fn, done.arg));
        gyre__context_leave(writer);
        if (error) error = gyre_loop_check_result(gyre__channel_get_loop(channel), "write", error);
    } else if (message.data) {
        error = gyre__outbound_buffer_add(channel, message, done);
        if (error == GYRE_EUNHANDLED)
            gyre__channel_log(channel, "has no encoder for", message.type->name);
    }
    return check_write_result(channel, error);
}

static inline int write_bytes(gyre_channel *channel, gyre_context *writer, const void *bytes,
                              size_t size) {
    if (GYRE__LIKELY(!writer && channel->config->transport->is_stream))
        return size ? check_write_result(channel, gyre__outbound_buffer_copy(channel, bytes, size))
                    : 0;
    if (size > (size_t)channel->config->options.write_limit)
        return check_write_result(channel, GYRE_EWRITELIMIT);
    gyre_buffer *copy = gyre_buffer_copy(gyre__channel_get_pool(channel), bytes, size);
    return write_message(channel, writer, gyre_message_of(&gyre_buffer_type, copy), (gyre_task){});
}

int gyre__pipeline_write_message(gyre_channel *channel, gyre_message message, gyre_task done) {
    if (!(channel->flags & GYRE__CHANNEL_END_OUTPUT_REQUESTED))
        return write_message(channel, find_last_writer(channel), message, done);
    gyre_message_destroy(message);
    return GYRE_ECLOSED;
}

int gyre__pipeline_write_bytes(gyre_channel *channel, const void *bytes, size_t size) {
    if (channel->flags & GYRE__CHANNEL_END_OUTPUT_REQUESTED) return GYRE_ECLOSED;
    return write_bytes(channel, find_last_writer(channel), bytes, size);
}

static inline int prepare_write(const gyre_context *context, const char *function) {
    int error = gyre__channel_check_thread(context->channel, function);
    if (GYRE__UNLIKELY(error)) return error;
    /* A write must not overtake the backlog. But a handler that has `write` is passing on an
     * earlier write, and applying the backlog would re-enter that handler. */
    if (GYRE__UNLIKELY(context->channel->has_remote_backlog) &&
        !(context->callbacks & GYRE__CALLBACK(write)) && !(context->flags & GYRE__CONTEXT_REMOVED))
        gyre__remote_writes_apply_all(context->channel);
    return GYRE__UNLIKELY(context->flags & GYRE__CONTEXT_END_OUTPUT_PASSED) ? GYRE_ECLOSED : 0;
}

int gyre_context_write(gyre_context *context, const void *bytes, size_t size) {
    int error = prepare_write(context, __func__);
    if (GYRE__UNLIKELY(error)) return error;
    return write_bytes(context->channel, find_previous_writer(context), bytes, size);
}

static GYRE__SLOW_PATH int write_from_context(gyre_context *context, gyre_message message,
                                              gyre_task done, const char *function) {
    int error = prepare_write(context, function);
    if (!error)
        return write_message(context->channel, find_previous_writer(context), message, done);
    gyre_message_destroy(message);
    return error;
}

int gyre_context_write_message(gyre_context *context, gyre_message message, gyre_task_fn done,
                               void *arg) {
    return write_from_context(context, message, (gyre_task){done, arg}, __func__);
}

int gyre_context_write_buffer(gyre_context *context, gyre_buffer *buffer) {
    gyre_channel *channel = context->channel;
    if (GYRE__UNLIKELY(!gyre__channel_is_on_current_loop(channel) || channel->has_remote_backlog ||
                       !channel->config->transport->is_stream ||
                       context->flags & GYRE__CONTEXT_END_OUTPUT_PASSED || !buffer ||
                       !gyre__should_coalesce(buffer->size) || find_previous_writer(context)))
        return write_from_context(context, (gyre_message){&gyre_buffer_type, buffer}, (gyre_task){},
                                  __func__);
    int error = gyre__outbound_buffer_copy(channel, buffer->data, buffer->size);
    gyre_buffer_release(buffer);
    return check_write_result(channel, error);
}

int gyre_context_count_queued(gyre_context *context, int64_t change) {
    gyre_channel *channel = context->channel;
    int error = gyre__channel_check_thread(channel, __func__);
    if (error || channel->flags & GYRE__CHANNEL_TERMINATED) return error;
    gyre__outbound_buffer *output = gyre__outbound_buffer_acquire(channel);
    if (!output) return gyre__channel_fail(channel, -ENOMEM);
    gyre__check_byte_count_change(__func__, change, output->queued_bytes);
    output->queued_bytes += (size_t)change;
    gyre__channel_schedule_flush(channel);
    error = change > 0 ? gyre__outbound_buffer_check_limits(channel) : 0;
    return error ? gyre__channel_fail(channel, error) : 0;
}
