/* What a transport reports to its channel. Called from the loop, never from inside a handler. */
#pragma once

#include "channel/output/outbound_buffer.h"
#include "channel/pipeline/inbound.h"

/* Reports that no more input will arrive. `error` is 0 for EOF. */
void gyre__channel_on_input_closed(gyre_channel *channel, int error);

/* Reports the `result` of a send that returned -EINPROGRESS, or 0 to retry after -EAGAIN. */
void gyre__channel_on_sent(gyre_channel *channel, ssize_t result);

/* Returns whether the last send returned -EAGAIN, and gyre__channel_on_sent has not followed. */
static inline bool gyre__channel_is_waiting_for_writable(const gyre_channel *channel) {
    return channel->output && channel->output->send_state == GYRE__SEND_BLOCKED;
}

/* This and gyre__channel_end_input enclose a batch of calls to gyre__inbound_message. */
static inline void gyre__channel_begin_input(gyre_channel *channel) {
    channel->flags &= ~GYRE__CHANNEL_AWAITING_FIRST_READ;
    channel->flags |=
        GYRE__CHANNEL_PROCESSING | GYRE__CHANNEL_BUSY_IN_DRAIN | GYRE__CHANNEL_READ_IN_DRAIN;
}

static inline void gyre__channel_end_input(gyre_channel *channel) {
    gyre__inbound_fire_read_complete(channel);
    gyre__channel_process(channel);
}

/* Delivers bytes from a stream; the handlers borrow `data`. `send_bytes` is the transport's method,
 * passed so that it is inlined into the fast path: a small reply, sent whole, and no events. */
static GYRE__ALWAYS_INLINE void
gyre__channel_on_received(gyre_channel *channel, gyre_buffer *data,
                          typeof((gyre__transport){}.send_bytes) send_bytes) {
    gyre__channel_begin_input(channel);
    gyre__channel_count_received(channel, data->size);
    gyre__buffer_unpoison(data);
    gyre__inbound_fire_read(channel, nullptr, data);
    gyre__buffer_poison_if_unique(data);
    if (GYRE__UNLIKELY(channel->flags & GYRE__CHANNEL_USES_READ_COMPLETE))
        gyre__inbound_fire_read_complete(channel);
    uint32_t flags = channel->flags & (GYRE__CHANNEL_ONLY_COALESCED | GYRE__CHANNEL_EVENT_FLAGS);
    if (GYRE__LIKELY(flags == GYRE__CHANNEL_ONLY_COALESCED)) {
        gyre__outbound_buffer *output = channel->output;
        gyre_buffer *reply = output->coalescing_buffer;
        ssize_t result = send_bytes(channel, &(struct iovec){reply->data, reply->size}, 1, 0);
        if (GYRE__LIKELY((size_t)result == reply->size)) {
            gyre__channel_count_sent(channel, (size_t)result);
            output->sent_position = output->write_position;
            output->queued_bytes = reply->size = 0;
            channel->flags &= ~(GYRE__CHANNEL_ONLY_COALESCED | GYRE__CHANNEL_PROCESSING);
            gyre__outbound_buffer_release(channel);
            return;
        }
        gyre__channel_apply_send_result(channel, result);
    }
    gyre__channel_process(channel);
}
