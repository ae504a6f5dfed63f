/* Propagation of inbound events, and pausing.
 *
 * A pause blocks every context before the one that paused, and each blocked context buffers the
 * input that it passes on. Contexts are unblocked from last to first, because the input that has
 * travelled furthest is the oldest. */
#pragma once

#include "channel/pipeline/context.h"

/* A message buffered during a pause, in a circular list whose owner points to the newest entry. */
struct gyre__pending_input {
    gyre__pending_input *next;
    gyre_message message; /* has no type for the end of input */
    size_t counted_bytes; /* in the memory budget */
};

/* Delivers or buffers `message`. A message without a type is the end of input. */
void gyre__inbound_message(gyre_channel *channel, gyre_context *source, gyre_message *message);

static inline bool gyre__inbound_is_blocked(const gyre_channel *channel,
                                            const gyre_context *source) {
    return source ? source->flags & GYRE__CONTEXT_BLOCKED
                  : channel->flags & GYRE__CHANNEL_INPUT_BLOCKED;
}

/* Keeps the gyre_message off the stack of gyre__inbound_fire_read. */
void gyre__inbound_fire_read_slow(gyre_channel *channel, gyre_context *source, gyre_buffer *data);

/* gyre__inbound_message for a buffer, with the common case inlined. */
static GYRE__ALWAYS_INLINE void gyre__inbound_fire_read(gyre_channel *channel, gyre_context *source,
                                                        gyre_buffer *data) {
    gyre_context *target = gyre__context_find_next(channel, source, GYRE__CALLBACK(read));
    if (GYRE__UNLIKELY(!target || gyre__inbound_is_blocked(channel, source) ||
                       (source && source->pending_input)) ||
        gyre__loop_is_instrumented(channel->config->loop)) {
        gyre__inbound_fire_read_slow(channel, source, data);
    } else if (GYRE__UNLIKELY(gyre__context_defers_removal(target))) {
        target->call_depth++;
        target->handler->read(target, data);
        gyre__context_leave(target);
    } else {
        /* This is a tail call, which saves a tenth of the time to decode a small frame. */
        target->handler->read(target, data);
    }
}

void gyre__inbound_fire_active(gyre_channel *channel, gyre_context *source);
void gyre__inbound_fire_read_complete(gyre_channel *channel);

/* Blocks the transport and each context before `target`, or all contexts if `target` is null. */
void gyre__inbound_block(gyre_channel *channel, gyre_context *target);

/* As gyre__inbound_block, until the end of the turn. */
void gyre__inbound_yield(gyre_channel *channel, gyre_context *target);

/* Unblocks the contexts to which no pause applies, and delivers their pending input. */
void gyre__inbound_resume(gyre_channel *channel);

/* For a closing channel: stops input to the handlers that have passed on the end of output. */
void gyre__inbound_disable(gyre_channel *channel);

void gyre__inbound_discard_pending(gyre_channel *channel);
