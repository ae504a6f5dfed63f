/* A link forwards each channel's buffers to the other channel. After a large read it switches to
 * splice, for as long as the transfers stay large and the other channel has no queued output. For
 * the loop's thread. */
#include "channel/deadline.h"
#include "channel/pipeline/context.h"
#include "transport/stream/splice.h"
#include "transport/stream/stream_channel.h"
#include "util/math.h"
#include <gyre/link.h>
#include <gyre/socket.h>
#include <gyre/timer.h>

static constexpr int64_t MIN_CHECK_INTERVAL = GYRE_MS(10);
static constexpr int64_t MAX_CHECK_INTERVAL = GYRE_SECONDS(1);
enum { MAX_SMALL_SPLICE_COUNT = 8 };

/* A reset discards the output that the peer has not received, so the reset is delayed until
 * delivery. No event reports that the kernel's send queue is empty, so `timer` polls it at a
 * growing interval. */
typedef struct {
    gyre_timer timer;
    int64_t check_interval;
    gyre_deadline deadline;
} pending_reset;

typedef struct {
    gyre_context *other;     /* null once the other side has been removed */
    pending_reset *reset;    /* set after the other side has failed */
    gyre__splice_pipe *pipe; /* acquired for the first splice */
    int error;               /* of whichever side failed */
    bool has_received_eof;
    bool has_pending_eof; /* the EOF preceded the link, and has not been forwarded */
    bool was_last_read_large;
    uint8_t small_splice_count; /* consecutive */
} link_side;

static const gyre_handler link_handler;

static link_side *get_side(gyre_context *context) {
    return gyre_context_state(context);
}

static void set_callbacks(gyre_channel *channel, const gyre__io_callbacks *callbacks) {
    gyre__registration_set_callbacks(gyre__channel_get_loop(channel),
                                     &gyre__as_socket_channel(channel)->registration, callbacks);
}

static void on_readable_for_splice(gyre__io *io) {
    gyre_channel *channel = gyre__io_get_channel(io);
    gyre_context *context = gyre_pipeline_find(channel, &link_handler);
    link_side *side = context ? get_side(context) : nullptr;
    bool may_splice =
        side && side->pipe && side->other && gyre__splice_is_possible(context, side->other);
    size_t size = may_splice ? gyre__splice_transfer(side->pipe, channel, side->other->channel) : 0;
    if (size)
        side->small_splice_count = size < GYRE__SPLICE_MIN_SIZE ? side->small_splice_count + 1 : 0;
    if (!size || side->small_splice_count == MAX_SMALL_SPLICE_COUNT)
        set_callbacks(channel, &gyre__stream_callbacks);
}

static void start_splicing_if_possible(gyre_context *context) {
    static const gyre__io_callbacks splice_callbacks =
        GYRE__STREAM_CALLBACKS(on_readable_for_splice);
    link_side *side = get_side(context);
    if (!side->was_last_read_large || !side->other ||
        !gyre__splice_is_possible(context, side->other))
        return;
    if (!side->pipe) side->pipe = gyre__splice_pipe_acquire(gyre_context_loop(context));
    side->small_splice_count = 0;
    if (side->pipe) set_callbacks(context->channel, &splice_callbacks);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    gyre_context *other = get_side(context)->other;
    get_side(context)->was_last_read_large = gyre_buffer_size(data) >= GYRE__SPLICE_MIN_SIZE;
    /* A rejected write means that the other channel is closing. Its on_removed then closes this
     * channel. */
    if (!other || gyre_context_write_buffer(other, gyre_buffer_retain(data))) return;
    gyre_channel *sink = gyre_context_channel(other);
    if (gyre_channel_is_writable(sink)) return;
    /* A pause costs system calls, and a flush often empties the queue. */
    gyre_channel_flush(sink);
    if (gyre_channel_queued(sink)) gyre_context_pause(context);
}

static void on_writability(gyre_context *context, bool writable) {
    gyre_context *other = get_side(context)->other;
    if (other && writable) gyre_context_resume(other);
}

static void on_input_ended(gyre_context *context) {
    link_side *side = get_side(context);
    side->has_received_eof = true;
    side->has_pending_eof = false;
    if (!side->other) return;
    gyre_channel *sink = gyre_context_channel(side->other);
    if (get_side(side->other)->has_received_eof) {
        gyre_channel_close(gyre_context_channel(context));
        gyre_channel_close(sink);
    } else {
        gyre_channel_end_output(sink);
    }
}

/* During a pause, input that precedes the EOF may still be buffered. The end of the pause causes
 * `read_complete`, which checks again. */
static void forward_pending_eof(gyre_context *context) {
    const gyre_channel *channel = gyre_context_channel(context);
    if (get_side(context)->has_pending_eof && gyre_channel_is_active(channel) &&
        !gyre_channel_is_paused(channel))
        on_input_ended(context);
}

static void on_read_complete(gyre_context *context) {
    const link_side *side = get_side(context);
    if (!side->other) return;
    /* Flushing here frees the receive buffer while it is still in the CPU's cache. */
    gyre_channel_flush(gyre_context_channel(side->other));
    start_splicing_if_possible(context);
    forward_pending_eof(context);
}

static bool is_output_delivered(gyre_channel *channel) {
    return !gyre_channel_queued(channel) && !gyre_channel_in_flight(channel);
}

static void reset_if_delivered(void *arg, int status) {
    link_side *side = get_side(arg);
    gyre_channel *channel = gyre_context_channel(arg);
    int64_t now = gyre_loop_now(gyre_context_loop(arg));
    int64_t interval = side->reset->check_interval;
    side->reset->check_interval = GYRE__MIN(interval + interval / 8, MAX_CHECK_INTERVAL);
    if (status || is_output_delivered(channel) ||
        gyre_timer_start_at(&side->reset->timer, now + interval))
        gyre_channel_abort(channel, side->error);
}

static void on_delivery_timeout(void *context, int) {
    gyre_channel_abort(gyre_context_channel(context), get_side(context)->error);
}

static void propagate_failure(gyre_context *context, int error) {
    link_side *side = get_side(context);
    gyre_loop *loop = gyre_context_loop(context);
    side->error = error;
    side->reset = gyre_buffer_pool_allocate(gyre_context_buffers(context), sizeof *side->reset);
    if (!side->reset) {
        gyre_channel_abort(gyre_context_channel(context), error);
        return;
    }
    gyre_deadline_init(&side->reset->deadline, context->channel, on_delivery_timeout, context);
    gyre__deadline_start_for_output(&side->reset->deadline,
                                    context->channel->config->options.stall_timeout);
    side->reset->check_interval = MIN_CHECK_INTERVAL;
    gyre_timer_init(&side->reset->timer, loop, reset_if_delivered, context);
    /* Resumes reading and discards the input, since the peer may not read until it has finished
     * writing. */
    gyre_context_resume(context);
    reset_if_delivered(context, 0);
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    get_side(context)->error = error;
}

static void on_removed(gyre_context *context) {
    link_side *side = get_side(context);
    if (side->pipe) gyre__splice_pipe_release(side->pipe);
    if (side->reset) {
        gyre_timer_stop(&side->reset->timer);
        gyre_deadline_stop(&side->reset->deadline);
    }
    gyre_buffer_pool_free(gyre_context_buffers(context), side->reset, sizeof *side->reset);
    if (side->other) {
        get_side(side->other)->other = nullptr;
        if (side->error)
            propagate_failure(side->other, side->error);
        else
            gyre_channel_close(gyre_context_channel(side->other));
    }
}

static const gyre_handler link_handler = {
    .name = "link",
    .state_size = sizeof(link_side),
    .removed = on_removed,
    .read = on_read,
    .input_ended = on_input_ended,
    .read_complete = on_read_complete,
    .writability = on_writability,
    .closed = on_closed,
    .deferred = forward_pending_eof,
};

static int add_side(gyre_channel *channel, gyre_context **context) {
    if (!channel->config->transport->is_stream) return -EPROTOTYPE;
    if (!gyre_channel_is_open(channel)) return GYRE_ECLOSED;
    if (gyre_pipeline_find(channel, &link_handler)) return -EALREADY;
    return gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &link_handler, nullptr, context);
}

static void start_side(gyre_context *context, gyre_context *other) {
    link_side *side = get_side(context);
    gyre_channel *channel = gyre_context_channel(context);
    side->other = other;
    gyre_context_hold(context, true);
    side->has_pending_eof = gyre_channel_input_has_ended(channel);
    if (side->has_pending_eof) gyre_context_defer(context);
    gyre_channel_resume(channel);
}

int gyre_channel_link(gyre_channel *first, gyre_channel *second) {
    if (first == second || gyre_channel_loop(first) != gyre_channel_loop(second)) return -EINVAL;
    gyre_context *first_context = nullptr, *second_context = nullptr;
    int error = add_side(first, &first_context);
    if (!error) error = add_side(second, &second_context);
    if (error) {
        if (first_context) gyre_context_remove(first_context);
        return error;
    }
    start_side(first_context, second_context);
    start_side(second_context, first_context);
    return 0;
}
