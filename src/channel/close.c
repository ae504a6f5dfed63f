#include "channel/close.h"

#include "channel/deadline.h"
#include "channel/output/outbound_buffer.h"
#include "channel/output/remote_writes.h"
#include "channel/pipeline/inbound.h"
#include "executor/loop/completion_queue.h"
#include <gyre/migration.h>
#include <gyre/promise.h>

/* See may_peer_be_reading. */
enum { SLOW_READER_MIN_OUTPUT_SIZE = 64 << 10, SLOW_READER_MAX_INPUT_SIZE = 4 << 10 };

void gyre__channel_record_error(gyre_channel *channel, int error) {
    if (!channel->error && !(channel->flags & GYRE__CHANNEL_TERMINATED)) channel->error = error;
}

void gyre__channel_request_end_output(gyre_channel *channel) {
    gyre__channel_set_atomic(channel, GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED);
    gyre__remote_writes_apply_all(channel);
    if (channel->flags & GYRE__CHANNEL_END_OUTPUT_REQUESTED) return;
    gyre__channel_schedule_events(channel, GYRE__CHANNEL_END_OUTPUT_REQUESTED);
    gyre__context_propagate_end_output(channel, nullptr);
}

void gyre__channel_begin_close(gyre_channel *channel, int error) {
    gyre__channel_record_error(channel, error);
    if (channel->flags & GYRE__CHANNEL_CLOSING) return;
    channel->flags |= GYRE__CHANNEL_CLOSING;
    gyre__channel_set_atomic(channel, GYRE__CHANNEL_ATOMIC_CLOSING);
    gyre__inbound_disable(channel);
    gyre__channel_request_end_output(channel);
}

void gyre__channel_terminate(gyre_channel *channel, int error, bool should_reset) {
    if (channel->flags & GYRE__CHANNEL_TERMINATED) return;
    gyre__channel_record_error(channel, error);
    channel->flags |= GYRE__CHANNEL_TERMINATED | GYRE__CHANNEL_CLOSING |
                      GYRE__CHANNEL_END_OUTPUT_REQUESTED |
                      (should_reset ? GYRE__CHANNEL_RESET_ON_CLOSE : 0);
    gyre__channel_set_atomic(channel,
                             GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED | GYRE__CHANNEL_ATOMIC_CLOSING);
    for (gyre_context *context = channel->first; context; context = context->next) {
        context->flags |= GYRE__CONTEXT_END_OUTPUT_PASSED;
        context->callbacks &= GYRE__CALLBACK(closed) | GYRE__CALLBACK(removed);
    }
    gyre__inbound_disable(channel);
    gyre__channel_mark_dirty(channel);
}

int gyre__channel_fail(gyre_channel *channel, int error) {
    if (!(channel->flags & GYRE__CHANNEL_TERMINATED))
        gyre__channel_log(channel, "failed", gyre_strerror(error));
    gyre__channel_terminate(channel, error, true);
    return error;
}

void gyre__channel_fail_after_input(gyre_channel *channel, int error) {
    if (channel->flags & GYRE__CHANNEL_TERMINATED) return;
    /* TCP reports a reset as EPIPE only if the peer's FIN came first. */
    channel->was_reset |= error != -EPIPE;
    channel->has_output_failed = true;
    gyre__channel_record_error(channel, error == -EPIPE ? -ECONNRESET : error);
    channel->flags &= ~(GYRE__CHANNEL_PAUSED_BY_OUTPUT | GYRE__CHANNEL_ONLY_COALESCED);
    gyre__channel_schedule_events(channel,
                                  GYRE__CHANNEL_ERROR_PENDING | GYRE__CHANNEL_RESUME_PENDING);
}

static uint32_t get_input_size_during_timeout(const gyre_channel *channel) {
    return channel->received_bytes - channel->output->received_bytes_at_start;
}

/* Acknowledged output may still be unread in the peer's kernel, and a reset would fail the peer's
 * next write. Little input after much output suggests such a slow reader; an upload does not. */
static bool may_peer_be_reading(const gyre_channel *channel) {
    uint32_t input_size = get_input_size_during_timeout(channel);
    return channel->sent_bytes >= SLOW_READER_MIN_OUTPUT_SIZE && input_size &&
           input_size < SLOW_READER_MAX_INPUT_SIZE;
}

/* A slow reader's window can open at intervals longer than `linger`. So while the kernel has
 * output, which a reset would discard, the linger timeout repeats up to `stall_timeout`. */
static void on_linger_timeout(gyre_channel *channel) {
    gyre__outbound_buffer *output = channel->output;
    const gyre_channel_options *options = &channel->config->options;
    if (gyre__deadline_had_progress(&output->deadline)) output->linger_stalled_time = 0;
    output->linger_stalled_time = gyre_time_after(output->linger_stalled_time, options->linger);
    bool is_stalled = output->linger_stalled_time >= options->stall_timeout;
    if (gyre__channel_get_socket_queue_size(channel, GYRE__SOCKET_UNACKNOWLEDGED)) {
        if (is_stalled) gyre__channel_fail(channel, GYRE_EWRITESTALLED);
    } else if (is_stalled || !may_peer_be_reading(channel)) {
        gyre__channel_terminate(channel, GYRE_ELINGER, false);
    }
}

/* If the channel survives, its next processing starts the timeout that then applies. */
static void on_timeout(void *arg, int status) {
    gyre_channel *channel = arg;
    gyre__timeout_kind kind = channel->output->timeout_kind;
    channel->output->timeout_kind = GYRE__TIMEOUT_NONE;
    if (status) return; /* The loop's shutdown is about to abort the channel. */
    if (kind == GYRE__TIMEOUT_LINGER)
        on_linger_timeout(channel);
    else if (kind == GYRE__TIMEOUT_DRAIN_GRACE)
        channel->flags &= ~GYRE__CHANNEL_AWAITING_FIRST_READ;
    else if (kind == GYRE__TIMEOUT_PENDING_ERROR && !get_input_size_during_timeout(channel))
        gyre__channel_terminate(channel, channel->error, false);
    else if (!channel->has_output_failed)
        gyre__channel_fail(channel, GYRE_EWRITESTALLED);
    gyre__channel_schedule_events(channel, 0);
}

void gyre__channel_start_timeout(gyre_channel *channel, gyre__timeout_kind kind, int64_t timeout) {
    gyre__outbound_buffer *output = gyre__outbound_buffer_acquire(channel);
    if (!output) gyre__channel_fail(channel, -ENOMEM);
    if (!output || output->timeout_kind == kind) return;
    gyre_deadline_stop(&output->deadline);
    output->timeout_kind = kind;
    output->received_bytes_at_start = channel->received_bytes;
    if (kind == GYRE__TIMEOUT_DRAIN_GRACE) {
        gyre_deadline_init_on_loop(&output->deadline, channel->config->loop, on_timeout, channel);
        gyre_deadline_start(&output->deadline, timeout);
    } else {
        gyre_deadline_init(&output->deadline, channel, on_timeout, channel);
        gyre__deadline_start_for_output(&output->deadline, timeout);
    }
}

void gyre__channel_restart_stall_timeout(gyre_channel *channel) {
    gyre__outbound_buffer *output = channel->output;
    if (!output || output->timeout_kind != GYRE__TIMEOUT_STALL) return;
    if (gyre__outbound_buffer_has_output(output)) {
        gyre__deadline_start_for_output(&output->deadline, channel->config->options.stall_timeout);
    } else {
        gyre_deadline_stop(&output->deadline);
        output->timeout_kind = GYRE__TIMEOUT_NONE;
    }
}

static bool has_input_to_deliver(gyre_channel *channel) {
    uint32_t flags = channel->flags;
    /* During a close, only a handler that delays the end of output still receives input. */
    if (flags & GYRE__CHANNEL_CLOSING && flags & GYRE__CHANNEL_END_OUTPUT_QUEUED) return false;
    if (!(flags & GYRE__CHANNEL_INPUT_BLOCKED)) return gyre_channel_has_unread_input(channel);
    /* A pause delays a write error only if there is input to lose. */
    return !channel->has_output_failed || channel->has_yielded ||
           flags & GYRE__CHANNEL_RESUME_PENDING || gyre__account_get_input_size(channel) ||
           gyre__channel_get_socket_queue_size(channel, GYRE__SOCKET_UNREAD);
}

static void wait_for_paused_handlers(gyre_channel *channel) {
    if (channel->output && channel->output->timeout_kind == GYRE__TIMEOUT_PENDING_ERROR) return;
    gyre__channel_start_timeout(channel, GYRE__TIMEOUT_PENDING_ERROR,
                                channel->config->options.stall_timeout);
    GYRE__EACH_CONTEXT (context, channel, resumed)
        if (context->flags & GYRE__CONTEXT_WATCHES_PAUSES) GYRE__INVOKE_HANDLER(resumed, context);
}

void gyre__channel_apply_pending_error(gyre_channel *channel) {
    /* A pause may be waiting for a write completion or a writability event that cannot come. */
    bool may_deadlock = channel->flags & (GYRE__CHANNEL_UNWRITABLE | GYRE__CHANNEL_CLOSING) ||
                        (channel->output && channel->output->completion_count);
    if (!has_input_to_deliver(channel))
        gyre__channel_terminate(channel, channel->error, false);
    else if (channel->has_output_failed && may_deadlock)
        wait_for_paused_handlers(channel);
}

static bool can_drain_close(gyre_channel *channel) {
    uint32_t flags = channel->flags;
    /* Requests that were read and are still buffered need their responses. */
    if (flags & (GYRE__CHANNEL_PAUSED_BY_OUTPUT | GYRE__CHANNEL_RESUME_PENDING) ||
        channel->has_yielded || gyre__pipeline_has_flag(channel, GYRE__CONTEXT_DELAYS_DRAIN))
        return false;
    /* A turn reads a limited amount, so input from before the drain may still be in the socket. */
    return flags & (GYRE__CHANNEL_READ_IN_DRAIN | GYRE__CHANNEL_INPUT_BLOCKED |
                    GYRE__CHANNEL_EOF_RECEIVED) ||
           !gyre__channel_get_socket_queue_size(channel, GYRE__SOCKET_UNREAD);
}

/* A client that has just connected is about to send a request, and cannot know of the drain. */
static int64_t get_remaining_grace_period(const gyre_channel *channel) {
    if (!(channel->flags & GYRE__CHANNEL_AWAITING_FIRST_READ)) return 0;
    uint32_t age_ms = (uint32_t)(channel->config->loop->now / GYRE_MS(1)) - channel->open_time_ms;
    return GYRE_DRAIN_GRACE_PERIOD - GYRE_MS(age_ms % (1u << GYRE__CHANNEL_OPEN_TIME_BITS));
}

/* Begins the close after EOF or in a drain, once the channel has no hold. */
void gyre__channel_close_if_done(gyre_channel *channel) {
    uint32_t flags = channel->flags;
    if (flags & GYRE__CHANNEL_CLOSING) return;
    /* Acquire: the close must see the remote writes of a thread that has removed its hold. */
    if (atomic_load_explicit(&channel->hold_count, memory_order_acquire)) {
        if (flags & GYRE__CHANNEL_DRAINING) channel->flags |= GYRE__CHANNEL_BUSY_IN_DRAIN;
    } else if (flags & GYRE__CHANNEL_EOF_DELIVERED && !(flags & GYRE__CHANNEL_INPUT_BLOCKED)) {
        gyre__channel_begin_close(channel, 0);
    } else if (flags & GYRE__CHANNEL_DRAINING && can_drain_close(channel)) {
        int64_t grace_period = get_remaining_grace_period(channel);
        if (grace_period <= 0 && gyre__pipeline_has_flag(channel, GYRE__CONTEXT_HALF_CLOSES))
            gyre__channel_request_end_output(channel);
        else if (grace_period <= 0)
            gyre__channel_begin_close(channel, 0);
        else if (!gyre__outbound_buffer_has_output(channel->output))
            gyre__channel_start_timeout(channel, GYRE__TIMEOUT_DRAIN_GRACE, grace_period);
    }
}

/* Input to a closed socket causes a reset, which can discard output that the peer has not read. */
static bool must_linger(gyre_channel *channel) {
    if (channel->flags & GYRE__CHANNEL_EOF_RECEIVED || channel->config->options.linger == GYRE_OFF)
        return false;
    /* The client of an idle pooled connection may not notice the FIN for hours. */
    bool is_idle_in_drain =
        channel->flags & GYRE__CHANNEL_DRAINING && !(channel->flags & GYRE__CHANNEL_BUSY_IN_DRAIN);
    return !is_idle_in_drain ||
           gyre__channel_get_socket_queue_size(channel, GYRE__SOCKET_UNACKNOWLEDGED) ||
           gyre__channel_get_socket_queue_size(channel, GYRE__SOCKET_UNREAD);
}

/* Once all output is sent: sends the FIN, lingers or terminates, whichever is next. */
void gyre__channel_advance_close(gyre_channel *channel) {
    uint32_t flags = channel->flags;
    if (!(flags & GYRE__CHANNEL_END_OUTPUT_REQUESTED) || flags & GYRE__CHANNEL_TERMINATED ||
        gyre__outbound_buffer_has_output(channel->output) || channel->has_output_failed)
        return;
    const gyre_channel_options *options = &channel->config->options;
    if (!(flags & GYRE__CHANNEL_END_OUTPUT_QUEUED)) { /* A handler is delaying it. */
        gyre__channel_start_timeout(channel, GYRE__TIMEOUT_STALL, options->stall_timeout);
        return;
    }
    if (flags & GYRE__CHANNEL_CLOSING && !must_linger(channel)) {
        gyre__channel_terminate(channel, 0, false);
        return;
    }
    if (!(flags & GYRE__CHANNEL_END_OUTPUT_SENT)) {
        gyre__channel_restart_stall_timeout(channel);
        channel->flags |= GYRE__CHANNEL_END_OUTPUT_SENT;
        int error = channel->config->transport->end_output(channel);
        if (error) gyre__channel_fail_after_input(channel, error);
    }
    if (flags & GYRE__CHANNEL_CLOSING)
        gyre__channel_start_timeout(channel, GYRE__TIMEOUT_LINGER, options->linger);
}

gyre_close_cause gyre__channel_get_close_cause(const gyre_channel *channel) {
    switch (channel->error) {
    case 0:
        return channel->flags & GYRE__CHANNEL_PEER_ENDED_FIRST ? GYRE_CLOSED_BY_EOF
                                                               : GYRE_CLOSED_BY_US;
    case GYRE_EABORTED:
    case GYRE_EDRAINTIMEOUT:
    case -ECANCELED:
        return GYRE_CLOSED_BY_US;
    case -ECONNRESET:
        return GYRE_CLOSED_BY_RESET;
    case -ETIMEDOUT:
    case GYRE_EWRITESTALLED:
    case GYRE_ELINGER:
    case GYRE_EREADTIMEOUT:
    case GYRE_EWRITETIMEOUT:
    case GYRE_EFRAMETIMEOUT:
    case GYRE_EHANDSHAKETIMEOUT:
        return GYRE_CLOSED_BY_TIMEOUT;
    default:
        return GYRE_CLOSED_BY_ERROR;
    }
}

void gyre__channel_finish_close(gyre_channel *channel) {
    gyre__channel_config *config = channel->config;
    int write_error = channel->error ? channel->error : GYRE_ECLOSED;
    channel->flags |= GYRE__CHANNEL_CLOSED;
    config->transport->stop(channel);
    gyre__account_close(channel);
    gyre__outbound_buffer_discard(channel, write_error);
    gyre__remote_writes_discard(channel, write_error);

    GYRE__INVOKE_ALL(closed, channel, gyre__channel_get_close_cause(channel), channel->error);
    gyre__pipeline_clear(channel);
    config->transport->close(channel, channel->flags & GYRE__CHANNEL_RESET_ON_CLOSE);
    gyre__list_remove(&channel->link);
    gyre__channel_free_unused_extension(channel);
    gyre__counter_add(&config->loop->stats.channels_open, (uint64_t)-1);
    if (config->on_channel_closed) config->on_channel_closed(config);
    gyre_channel_release(channel);
}

/* The state of gyre_channel_closed. */
typedef struct {
    gyre__completion completion;
    gyre_channel *channel;
    gyre_promise *promise;
} close_waiter;

/* The promise must not complete here, because its listener may free what other handlers use. */
static void on_waiter_removed(gyre_context *context) {
    close_waiter *waiter = gyre_context_arg(context);
    gyre__completion_post(gyre_context_loop(context), &waiter->completion);
}

/* Defined in this layer, because the waiter's handler needs it. */
int gyre_migration_allow(gyre_context *, gyre_migration *) {
    return 0;
}

/* Adds the waiter's handler, or completes the promise if the channel accepts no more handlers. */
static void add_or_complete_waiter(gyre__completion *completion) {
    static const gyre_handler handler = {
        .name = "closed future", .removed = on_waiter_removed, .migrate = gyre_migration_allow};
    close_waiter *waiter = GYRE__CONTAINER(completion, close_waiter, completion);
    gyre_channel *channel = waiter->channel;
    gyre_promise *promise = waiter->promise;
    if (gyre__channel_forward_completion(channel, completion)) return;
    int error = gyre_pipeline_insert(channel, GYRE_PLACE_FIRST, nullptr, &handler, waiter, nullptr);
    if (!error) return;
    if (error == GYRE_ECLOSED) error = channel->error;
    gyre_buffer_pool_free(gyre_future_loop(gyre_promise_future(promise))->buffers, waiter,
                          sizeof *waiter);
    gyre_channel_release(channel);
    error ? gyre_promise_fail(promise, error) : gyre_promise_succeed(promise, nullptr, nullptr);
    gyre_promise_release(promise);
}

int gyre_channel_closed(gyre_channel *channel, gyre_future **closed) {
    gyre_loop *loop = gyre_channel_loop(channel);
    gyre_buffer_pool *pool = loop->buffers;
    gyre_promise *promise = nullptr;
    close_waiter *waiter = gyre_buffer_pool_allocate(pool, sizeof *waiter);
    int error = waiter ? gyre_promise_new(loop, &promise) : -ENOMEM;
    if (error) {
        gyre_buffer_pool_free(pool, waiter, sizeof *waiter);
        return error;
    }
    *closed = gyre_future_retain(gyre_promise_future(promise));
    *waiter =
        (close_waiter){{.run = add_or_complete_waiter}, gyre_channel_retain(channel), promise};
    gyre__completion_post(loop, &waiter->completion);
    return 0;
}
