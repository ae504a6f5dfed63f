/* Operations that any thread may request. The loop's thread applies them immediately. Another
 * thread queues its writes, sets atomic flags for the rest, and posts one coalesced update. */
#include "channel/output/outbound_buffer.h"
#include "channel/output/remote_writes.h"
#include "channel/pipeline/inbound.h"
#include "executor/loop/completion_queue.h"
#include "executor/loop/time_slice.h"
#include <gyre/future.h>
#include <gyre/pool.h>

static constexpr uint32_t CLOSE_REQUEST =
    GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED | GYRE__CHANNEL_ATOMIC_CLOSING;

static void apply_pause(gyre_channel *channel) {
    bool should_pause = gyre__channel_load_flags(channel) & GYRE__CHANNEL_ATOMIC_PAUSED;
    bool is_paused = channel->flags & GYRE__CHANNEL_PAUSED_BY_USER;
    if (channel->flags & GYRE__CHANNEL_CLOSING || should_pause == is_paused) return;
    channel->flags ^= GYRE__CHANNEL_PAUSED_BY_USER;
    if (should_pause)
        gyre__inbound_block(channel, nullptr);
    else
        gyre__channel_schedule_events(channel, GYRE__CHANNEL_RESUME_PENDING);
}

void gyre__channel_apply_remote_requests(gyre_channel *channel) {
    if (channel->flags & GYRE__CHANNEL_TERMINATED) return;
    uint32_t requests = gyre__channel_load_flags(channel);
    int error = -(int)(requests >> GYRE__CHANNEL_ABORT_SHIFT);
    if (error == GYRE_EMEMORYBUDGET) gyre__memory_budget_count_failure();
    if (error == GYRE_EWRITELIMIT || error == GYRE_EMEMORYBUDGET || error == -ENOMEM)
        gyre__channel_fail(channel, error); /* A rejected write is logged, unlike an abort. */
    if (error) gyre__channel_terminate(channel, error, true);
    channel->has_remote_backlog = false;
    gyre__remote_writes_apply(channel, true);
    apply_pause(channel);
    if (channel->has_remote_backlog) return;
    if (requests & GYRE__CHANNEL_ATOMIC_CLOSING) gyre__channel_begin_close(channel, 0);
    if (requests & GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED) gyre__channel_request_end_output(channel);
}

static void on_remote_update(gyre__completion *completion) {
    gyre_channel *channel = GYRE__CONTAINER(completion, gyre_channel, remote_update);
    if (gyre__channel_forward_completion(channel, completion)) return;
    /* After the loop has terminated this runs on any thread, and the channel is closed. */
    bool is_terminated = channel->flags & GYRE__CHANNEL_TERMINATED;
    gyre__channel_clear_atomic(channel, GYRE__CHANNEL_ATOMIC_UPDATE_POSTED);
    /* A channel with a backlog is dirty, and its processing applies the requests. */
    if (!is_terminated && !channel->has_remote_backlog) {
        gyre__loop_refresh_now(gyre__channel_get_loop(channel));
        gyre__io_slice_begin(gyre__channel_get_loop(channel));
        gyre__channel_apply_remote_requests(channel);
    }
    gyre_channel_release(channel);
}

void gyre__channel_post_update(gyre_channel *channel, uint32_t flags) {
    constexpr uint32_t POSTED = GYRE__CHANNEL_ATOMIC_UPDATE_POSTED;
    if (gyre__loop_check_fork(gyre_channel_loop(channel))) return;
    gyre_channel_retain(channel); /* keeps the loop valid until the post has returned */
    if (!(gyre__channel_set_atomic(channel, flags | POSTED) & POSTED)) {
        gyre_channel_retain(channel); /* for on_remote_update */
        channel->remote_update.run = on_remote_update;
        gyre__completion_post(gyre_channel_loop(channel), &channel->remote_update);
    }
    gyre_channel_release(channel);
}

void gyre__channel_post_abort(gyre_channel *channel, int error) {
    uint32_t flags = gyre__channel_load_flags(channel);
    uint32_t error_bits = (uint32_t)-error << GYRE__CHANNEL_ABORT_SHIFT;
    while (!(flags >> GYRE__CHANNEL_ABORT_SHIFT)) /* The first error is kept. */
        if (atomic_compare_exchange_weak(&channel->atomic_flags, &flags, flags | error_bits)) break;
    gyre__channel_post_update(channel, CLOSE_REQUEST);
}

int gyre_channel_write_message(gyre_channel *channel, gyre_message message, gyre_task_fn done,
                               void *arg) {
    gyre_task task = {done, arg};
    if (!gyre__channel_is_local(channel))
        return gyre__remote_writes_add_message(channel, message, task);
    gyre__remote_writes_apply_all(channel);
    if (!(gyre__channel_load_flags(channel) & GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED))
        return gyre__pipeline_write_message(channel, message, task);
    gyre_message_destroy(message);
    return GYRE_ECLOSED;
}

int gyre_channel_write_buffer(gyre_channel *channel, gyre_buffer *buffer) {
    gyre_message message = {&gyre_buffer_type, buffer};
    return gyre_channel_write_message(channel, message, nullptr, nullptr);
}

int gyre_channel_write(gyre_channel *channel, const void *bytes, size_t size) {
    if (gyre__channel_load_flags(channel) & GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED) return GYRE_ECLOSED;
    if (!gyre__channel_is_local(channel))
        return gyre__remote_writes_add_bytes(channel, bytes, size);
    gyre__remote_writes_apply_all(channel);
    return gyre__pipeline_write_bytes(channel, bytes, size);
}

void gyre_channel_flush(gyre_channel *channel) {
    if (gyre__channel_check_thread(channel, __func__)) return;
    gyre__remote_writes_apply_all(channel);
    gyre__channel_flush(channel, GYRE__SEND_IMMEDIATELY);
    gyre__channel_schedule_flush(channel);
}

/* Calls `apply` on the loop's thread. On another thread, posts an update with `flags`. */
static void apply_or_post(gyre_channel *channel, void (*apply)(gyre_channel *), uint32_t flags) {
    gyre__channel_is_local(channel) ? apply(channel) : gyre__channel_post_update(channel, flags);
}

void gyre_channel_pause(gyre_channel *channel) {
    gyre__channel_set_atomic(channel, GYRE__CHANNEL_ATOMIC_PAUSED);
    apply_or_post(channel, apply_pause, 0);
}

void gyre_channel_resume(gyre_channel *channel) {
    gyre__channel_clear_atomic(channel, GYRE__CHANNEL_ATOMIC_PAUSED);
    apply_or_post(channel, apply_pause, 0);
}

void gyre_channel_end_output(gyre_channel *channel) {
    apply_or_post(channel, gyre__channel_request_end_output, GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED);
}

void gyre_channel_close(gyre_channel *channel) {
    gyre__channel_is_local(channel) ? gyre__channel_begin_close(channel, 0)
                                    : gyre__channel_post_update(channel, CLOSE_REQUEST);
}

void gyre_channel_abort(gyre_channel *channel, int error) {
    if (error >= 0 || error <= -(1 << (32 - GYRE__CHANNEL_ABORT_SHIFT)) || error == GYRE_EPENDING)
        error = GYRE_EABORTED;
    gyre__channel_is_local(channel) ? gyre__channel_terminate(channel, error, true)
                                    : gyre__channel_post_abort(channel, error);
}

gyre_channel *gyre_channel_hold(gyre_channel *channel) {
    /* Relaxed: a hold from another thread races with the close under any ordering. */
    atomic_fetch_add_explicit(&channel->hold_count, 1, memory_order_relaxed);
    return gyre_channel_retain(channel);
}

void gyre_channel_unhold(gyre_channel *channel) {
    /* Release: pairs with gyre__channel_close_if_done. */
    unsigned old_count = atomic_fetch_sub_explicit(&channel->hold_count, 1, memory_order_release);
    if (old_count == 0) gyre__abort("gyre_channel_unhold was called without a hold");
    if (old_count == 1) apply_or_post(channel, gyre__channel_schedule_close_check, 0);
    gyre_channel_release(channel);
}

typedef struct {
    gyre_channel *channel;
    gyre_offload_fn done;
    void *arg;
    gyre_future *work;
    gyre__completion completion; /* for a channel that has migrated */
} offload_state;

static void finish_offload(gyre__completion *completion) {
    offload_state *self = GYRE__CONTAINER(completion, offload_state, completion), state = *self;
    if (gyre__channel_forward_completion(state.channel, completion)) return;
    gyre_buffer_pool_free(gyre_future_loop(state.work)->buffers, self, sizeof state);
    if (state.done) state.done(state.arg, state.channel, state.work);
    gyre_future_release(state.work);
    gyre_channel_unhold(state.channel);
}

static void on_offload_complete(void *arg, gyre_future *work) {
    offload_state *self = arg;
    if (self->done) gyre__span_set_listener(gyre_future_loop(work), (uintptr_t)self->done);
    finish_offload(&self->completion);
}

int gyre_channel_offload(gyre_channel *channel, gyre_pool *pool, gyre_call_fn fn,
                         gyre_offload_fn done, void *arg) {
    gyre_loop *loop = gyre_channel_loop(channel);
    int error = gyre__loop_check_thread(loop, __func__);
    if (error) return error;
    offload_state *state = gyre_buffer_pool_allocate(loop->buffers, sizeof *state);
    gyre_future *work = nullptr;
    error = state ? gyre_pool_submit(pool, loop, fn, arg, &work) : -ENOMEM;
    if (error) {
        gyre_buffer_pool_free(loop->buffers, state, sizeof *state);
        return error;
    }
    *state = (offload_state){gyre_channel_hold(channel), done, arg, work, {.run = finish_offload}};
    gyre_future_listen(work, on_offload_complete, state); /* A first listener cannot fail. */
    return 0;
}
