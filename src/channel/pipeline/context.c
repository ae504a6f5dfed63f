/* Removal of a handler, the end of output, and a context's accessors. */
#include "channel/pipeline/context.h"

#include "channel/dispatch.h"
#include "channel/output/remote_writes.h"
#include "channel/pipeline/inbound.h"

/* A handler whose `removed` is pending may still write its buffered output from that callback. */
static bool handles_end_output(const gyre_context *context) {
    return context->callbacks & GYRE__CALLBACK(end_output) ||
           context->flags & GYRE__CONTEXT_REMOVAL_PENDING;
}

static void set_hold(gyre_context *context, bool is_holding) {
    if (is_holding == !!(context->flags & GYRE__CONTEXT_HOLDS_CHANNEL)) return;
    context->flags ^= GYRE__CONTEXT_HOLDS_CHANNEL;
    is_holding ? (void)gyre_channel_hold(context->channel) : gyre_channel_unhold(context->channel);
}

// NOLINTBEGIN(misc-no-recursion): one level for each handler

void gyre__context_propagate_end_output(gyre_channel *channel, gyre_context *source) {
    if (source && source->flags & GYRE__CONTEXT_END_OUTPUT_PASSED) return;
    gyre_context *target = source ? source : gyre__pipeline_get_last(channel);
    for (; target && (target == source || !handles_end_output(target));
         target = gyre__context_get_previous(target))
        target->flags |= GYRE__CONTEXT_END_OUTPUT_PASSED;
    if (channel->flags & GYRE__CHANNEL_CLOSING) gyre__inbound_disable(channel);
    if (!target) {
        gyre__channel_schedule_events(channel, GYRE__CHANNEL_END_OUTPUT_QUEUED);
        return;
    }
    target->flags |= GYRE__CONTEXT_END_OUTPUT_RECEIVED;
    if (target->flags & GYRE__CONTEXT_REMOVAL_PENDING) return;
    target->callbacks &= (uint16_t)~GYRE__CALLBACK(end_output);
    GYRE__INVOKE_HANDLER(end_output, target);
}

void gyre__context_finish_removal(gyre_context *context) {
    if (context->call_depth && gyre__context_defers_removal(context)) return;
    gyre__context_clear_flags(context, GYRE__CONTEXT_REMOVAL_PENDING);
    bool has_callback = context->callbacks & GYRE__CALLBACK(removed);
    context->callbacks = 0;
    if (has_callback) {
        GYRE__ENTER(context, removed, context->handler->removed(context));
        context->call_depth--;
    }
    set_hold(context, false);
    if (context->flags & GYRE__CONTEXT_END_OUTPUT_RECEIVED)
        gyre__context_propagate_end_output(context->channel, context);
}

// NOLINTEND(misc-no-recursion)

void gyre__context_remove(gyre_context *context) {
    if (context->flags & GYRE__CONTEXT_REMOVED) return;
    context->flags |= GYRE__CONTEXT_REMOVED | GYRE__CONTEXT_REMOVAL_PENDING;
    context->callbacks &= GYRE__CALLBACK(removed) | GYRE__CALLBACK(end_output);
    gyre__context_clear_flags(context, GYRE__CONTEXT_PAUSED);
    gyre__channel_schedule_events(context->channel,
                                  GYRE__CHANNEL_HAS_REMOVED_CONTEXT | GYRE__CHANNEL_RESUME_PENDING);
    gyre__channel_mark_dirty(context->channel);
    gyre__context_finish_removal(context);
}

void gyre_context_remove(gyre_context *context) {
    if (!gyre__context_check(context, __func__)) return;
    /* Writes in the backlog were made for the pipeline as it is now. */
    if (context->channel->has_remote_backlog) gyre__remote_writes_apply_all(context->channel);
    gyre__context_remove(context);
}

void gyre_context_defer(gyre_context *context) {
    if (!gyre__context_check(context, __func__) || !(context->callbacks & GYRE__CALLBACK(deferred)))
        return;
    context->flags |= GYRE__CONTEXT_DEFERRED;
    gyre__channel_schedule_events(context->channel, 0);
}

void gyre_context_hold(gyre_context *context, bool is_holding) {
    if (gyre__context_check(context, __func__) && !(context->flags & GYRE__CONTEXT_REMOVED))
        set_hold(context, is_holding);
}

void gyre_context_set_half_close_on_drain(gyre_context *context) {
    if (gyre__context_check(context, __func__)) context->flags |= GYRE__CONTEXT_HALF_CLOSES;
}

void gyre_context_delay_drain(gyre_context *context, bool is_delaying) {
    if (!gyre__context_check(context, __func__) ||
        is_delaying == !!(context->flags & GYRE__CONTEXT_DELAYS_DRAIN))
        return;
    context->flags ^= GYRE__CONTEXT_DELAYS_DRAIN;
    if (!is_delaying) gyre__channel_schedule_close_check(context->channel);
}

void gyre_context_mark_secure(gyre_context *context) {
    if (gyre__context_check(context, __func__)) context->flags |= GYRE__CONTEXT_SECURE;
}

void gyre_context_pass_end_output(gyre_context *context) {
    if (gyre__context_check(context, __func__) &&
        context->flags & GYRE__CONTEXT_END_OUTPUT_RECEIVED)
        gyre__context_propagate_end_output(context->channel, context);
}

bool gyre_context_is_removed(const gyre_context *context) {
    return context->flags & GYRE__CONTEXT_REMOVED;
}

bool gyre_context_is_active(const gyre_context *context) {
    return context->flags & GYRE__CONTEXT_ACTIVE_RECEIVED;
}

bool gyre_context_is_paused(const gyre_context *context) {
    return context->flags &
           (GYRE__CONTEXT_BLOCKED | GYRE__CONTEXT_PAUSED | GYRE__CONTEXT_INBOUND_DISABLED);
}

bool gyre_context_can_pass_input(const gyre_context *context) {
    return !gyre_context_is_paused(context) && !gyre_context_is_removed(context);
}

gyre_channel *gyre_context_channel(const gyre_context *context) {
    return context->channel;
}

gyre_loop *gyre_context_loop(const gyre_context *context) {
    return gyre__channel_get_loop(context->channel);
}

gyre_buffer_pool *gyre_context_buffers(const gyre_context *context) {
    return gyre__channel_get_pool(context->channel);
}

const gyre_handler *gyre_context_handler(const gyre_context *context) {
    return context->handler;
}

void *gyre_context_arg(const gyre_context *context) {
    return context->arg;
}

void gyre_context_set_arg(gyre_context *context, void *arg) {
    if (gyre__context_check(context, __func__)) context->arg = arg;
}

void *gyre_context_state(gyre_context *context) {
    return context->state;
}
