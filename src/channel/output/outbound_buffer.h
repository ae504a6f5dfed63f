/* A channel's queued output: a list of segments, followed by a buffer that coalesces small writes.
 * A write's completion waits for a position in the output. Positions count bytes on a stream, and
 * otherwise messages. */
#pragma once

#include "buffer/buffer.h"
#include "channel/close.h"
#include "channel/dispatch.h"
#include <gyre/deadline.h>
#include <string.h>

typedef struct gyre__write_completion {
    STAILQ_ENTRY(gyre__write_completion) link;
    uint64_t position;
    int status;
    gyre_task done;
} gyre__write_completion;

typedef enum : uint8_t {
    GYRE__SEND_READY,
    GYRE__SEND_BLOCKED,    /* after -EAGAIN, until gyre__channel_on_sent */
    GYRE__SEND_IN_PROGRESS /* after -EINPROGRESS, until gyre__channel_on_sent */
} gyre__send_state;

struct gyre__outbound_buffer {
    gyre_buffer *coalescing_buffer; /* or null; `data` and `size` are the unsent part */
    size_t queued_bytes;            /* including gyre_context_count_queued */
    /* In this order, or GCC vectorizes the additions to `queued_bytes` and `write_position`. */
    uint64_t sent_position, write_position;
    STAILQ_HEAD(, gyre__segment) segments;
    STAILQ_HEAD(, gyre__write_completion) completions;
    size_t completion_count;
    gyre__send_state send_state;

    /* For close.c. */
    gyre__timeout_kind timeout_kind;
    uint32_t received_bytes_at_start; /* the channel's count when `deadline` started */
    int64_t linger_stalled_time;      /* the sum of consecutive linger timeouts without progress */
    gyre_deadline deadline;
};

/* Returns whether copying a write of `size` bytes is cheaper than queueing it separately. */
static inline bool gyre__should_coalesce(size_t size) {
    return size && size <= 1024;
}

/* `output` may be null in the next two functions. */
static inline bool gyre__outbound_buffer_has_output(const gyre__outbound_buffer *output) {
    return output && output->sent_position != output->write_position;
}

static inline bool gyre__outbound_buffer_has_due_completion(const gyre__outbound_buffer *output) {
    return output && output->completion_count &&
           STAILQ_FIRST(&output->completions)->position <= output->sent_position;
}

static inline size_t gyre__channel_get_queued_size(const gyre_channel *channel) {
    /* Relaxed: the count guards no memory. */
    return (channel->output ? channel->output->queued_bytes : 0) +
           atomic_load_explicit(&channel->remote_queued_bytes, memory_order_relaxed);
}

/* Returns `channel->output`, which it creates if necessary, or null if memory runs out. */
gyre__outbound_buffer *gyre__outbound_buffer_acquire(gyre_channel *channel);

void gyre__outbound_buffer_free(gyre_buffer_pool *pool, gyre__outbound_buffer *output);

/* Returns null if none is cached. */
static inline gyre__outbound_buffer *
gyre__outbound_buffer_take_cached(gyre__channel_registry *registry) {
    gyre__outbound_buffer *output = registry->cached_output;
    registry->cached_output = nullptr;
    if (output) GYRE__UNPOISON(output, sizeof *output);
    return output;
}

/* Caches or frees `channel->output`, which must be idle: another channel reuses it unchanged. */
static inline void gyre__outbound_buffer_release(gyre_channel *channel) {
    gyre__outbound_buffer *output = channel->output;
    gyre__channel_registry *registry = gyre__channel_get_loop(channel)->channels;
    channel->output = nullptr;
    if (GYRE__LIKELY(!registry->cached_output)) {
        registry->cached_output = output;
        /* Except `coalescing_buffer`: LeakSanitizer follows no pointer in poisoned memory. */
        GYRE__POISON(&output->queued_bytes, sizeof *output - sizeof(gyre_buffer *));
    } else {
        gyre__outbound_buffer_free(registry->loop->buffers, output);
    }
}

/* The next four functions return 0, -ENOMEM or GYRE_EWRITELIMIT. The caller fails the channel. */

/* Applies `high_water`, `pause_reading_above` and `write_limit` after `queued_bytes` has grown. */
[[nodiscard]] int gyre__outbound_buffer_check_limits(gyre_channel *channel);

/* Takes `message`, also on failure. May also return an error of `measure_segment`. */
[[nodiscard]] int gyre__outbound_buffer_add(gyre_channel *channel, gyre_message message,
                                            gyre_task done);

[[nodiscard]] int gyre__outbound_buffer_copy_slow(gyre_channel *channel, const void *bytes,
                                                  size_t size);

/* `size` may be 0 only if `channel->output` exists. */
[[nodiscard]] static inline int gyre__outbound_buffer_copy(gyre_channel *channel, const void *bytes,
                                                           size_t size) {
    gyre__outbound_buffer *output = channel->output;
    if (!output) {
        output = channel->output =
            gyre__outbound_buffer_take_cached(channel->config->loop->channels);
        channel->flags |= GYRE__CHANNEL_ONLY_COALESCED;
    }
    gyre_buffer *buffer = GYRE__LIKELY(output) ? output->coalescing_buffer : nullptr;
    if (GYRE__UNLIKELY(!buffer || size > gyre__buffer_get_tailroom(buffer) ||
                       output->queued_bytes + size > channel->config->lowest_threshold))
        return gyre__outbound_buffer_copy_slow(channel, bytes, size);
    uint8_t *end = buffer->data + buffer->size;
    buffer->size += size;
    output->queued_bytes += size;
    output->write_position += size;
    memcpy(end, bytes, size);
    gyre__channel_schedule_flush(channel);
    return 0;
}

static inline bool gyre__channel_can_flush(const gyre_channel *channel) {
    const gyre__outbound_buffer *output = channel->output;
    return output && gyre__outbound_buffer_has_output(output) &&
           output->send_state == GYRE__SEND_READY && !(channel->flags & GYRE__CHANNEL_TERMINATED) &&
           !channel->has_output_failed;
}

/* Sends until the transport would block, or up to a limit for fairness. Calls no handler. */
void gyre__channel_flush(gyre_channel *channel, gyre__send_flags flags);

/* `result` is the length sent, 0 to retry, or an error. */
void gyre__channel_apply_send_result(gyre_channel *channel, ssize_t result);

/* Runs the due completions that exist at this call, until the I/O time slice expires. */
void gyre__outbound_buffer_run_completions(gyre_channel *channel);

/* Frees the output of a terminated channel. Completions of unsent writes get `error`. */
void gyre__outbound_buffer_discard(gyre_channel *channel, int error);
