/* The pipeline: a doubly linked list of contexts. For the loop's thread. A parameter `source` is
 * the context that passes an event on, or null if the event is entering the pipeline. */
#pragma once

#include "channel/channel.h"
#include "executor/instrumentation/span_recorder.h"

/* A set of callbacks has one bit for each member of gyre_handler, from `added` on. */
#define GYRE__CALLBACK(name)                                                                       \
    (1 << (offsetof(gyre_handler, name) - offsetof(gyre_handler, added)) / sizeof(void (*)()))

/* `migrate` has no bit of its own. It uses that of `added`, which is never looked up. */
enum { GYRE__CALLBACK_MIGRATE = GYRE__CALLBACK(added) };

typedef enum : uint16_t {
    GYRE__CONTEXT_BLOCKED = 1 << 0, /* a later handler has paused, so passed input is buffered */
    GYRE__CONTEXT_PAUSED = 1 << 1,
    GYRE__CONTEXT_AWAITS_RESUMED = 1 << 2,
    GYRE__CONTEXT_INBOUND_DISABLED = 1 << 3, /* the channel is closing */
    GYRE__CONTEXT_DEFERRED = 1 << 4,
    GYRE__CONTEXT_ACTIVE_RECEIVED = 1 << 5,
    GYRE__CONTEXT_ACTIVE_PASSED = 1 << 6,
    GYRE__CONTEXT_END_OUTPUT_RECEIVED = 1 << 7,
    GYRE__CONTEXT_END_OUTPUT_PASSED = 1 << 8,
    GYRE__CONTEXT_REMOVED = 1 << 9,          /* it stays in the list until the end of the turn */
    GYRE__CONTEXT_REMOVAL_PENDING = 1 << 10, /* `removed` waits until `call_depth` is 0 */
    GYRE__CONTEXT_WATCHES_PAUSES = 1 << 11,
    GYRE__CONTEXT_HOLDS_CHANNEL = 1 << 12,
    GYRE__CONTEXT_SECURE = 1 << 13,
    GYRE__CONTEXT_HALF_CLOSES = 1 << 14, /* see gyre_context_set_half_close_on_drain */
    GYRE__CONTEXT_DELAYS_DRAIN = 1 << 15,
} gyre__context_flags;

struct gyre_context {
    const gyre_handler *handler;
    gyre_context *next, *prev; /* the first context's `prev` is the last context */
    gyre_channel *channel;
    void *arg;
    gyre__pending_input *pending_input; /* passed on while the context was blocked */
    uint16_t callbacks;                 /* that the handler has and may still receive */
    uint16_t state_word_count;
    uint16_t flags;      /* gyre__context_flags */
    uint16_t call_depth; /* how many of its callbacks are running */
    int64_t state[];
};

static inline void gyre__context_clear_flags(gyre_context *context, unsigned flags) {
    context->flags = (uint16_t)(context->flags & ~flags);
}

/* Returns whether this is the loop's thread. If not, logs the name of the public `function`. */
static inline bool gyre__context_check(const gyre_context *context, const char *function) {
    return !gyre__channel_check_thread(context->channel, function);
}

static inline gyre_context *gyre__pipeline_get_last(const gyre_channel *channel) {
    return channel->first ? channel->first->prev : nullptr;
}

/* Returns null for the first context. */
static inline gyre_context *gyre__context_get_previous(const gyre_context *context) {
    return context == context->channel->first ? nullptr : context->prev;
}

/* Returns the first context after `source` that has `callback`, or null. */
static inline gyre_context *gyre__context_find_next(const gyre_channel *channel,
                                                    const gyre_context *source, uint16_t callback) {
    gyre_context *target = source ? source->next : channel->first;
    while (target && GYRE__UNLIKELY(!(target->callbacks & callback))) target = target->next;
    return target;
}

#define GYRE__EACH_CONTEXT(context, channel, callback)                                             \
    for (gyre_context * (context) = nullptr;                                                       \
         ((context) = gyre__context_find_next(channel, context, GYRE__CALLBACK(callback)));)

/* Returns whether a removal must wait until `call_depth` is 0: `removed` and the end of output
 * follow the handler's running callbacks. Once false, the result stays false. */
static inline bool gyre__context_defers_removal(const gyre_context *context) {
    return context->callbacks & (GYRE__CALLBACK(removed) | GYRE__CALLBACK(end_output)) ||
           context->flags & GYRE__CONTEXT_END_OUTPUT_RECEIVED;
}

void gyre__context_remove(gyre_context *context);
void gyre__context_finish_removal(gyre_context *context);

// NOLINTNEXTLINE(misc-no-recursion): one level for each handler
static inline void gyre__context_leave(gyre_context *context) {
    context->call_depth--;
    if (GYRE__UNLIKELY(context->flags & GYRE__CONTEXT_REMOVAL_PENDING))
        gyre__context_finish_removal(context);
}

/* Evaluates `call`, which calls the handler's `callback`, inside a span if the loop is
 * instrumented. gyre__context_leave must follow. */
#define GYRE__ENTER(context, callback, call)                                                       \
    ((context)->call_depth++,                                                                      \
     gyre__loop_is_instrumented((context)->channel->config->loop)                                  \
         ? (gyre__span_begin((context)->channel->config->loop, GYRE__SPAN_HANDLER,                 \
                             (uintptr_t)(context)->handler->callback, (context)->handler->name),   \
            (void)(call), gyre__span_end((context)->channel->config->loop))                        \
         : (void)(call))

/* Calls the handler's `callback` with `context` and the remaining arguments. */
#define GYRE__INVOKE_HANDLER(callback, context, ...)                                               \
    (GYRE__ENTER(context, callback,                                                                \
                 (context)->handler->callback(context __VA_OPT__(, ) __VA_ARGS__)),                \
     gyre__context_leave(context))

/* Calls `callback` of every handler that has it. */
#define GYRE__INVOKE_ALL(callback, channel, ...)                                                   \
    GYRE__EACH_CONTEXT (context, channel, callback)                                                \
    GYRE__INVOKE_HANDLER(callback, context __VA_OPT__(, ) __VA_ARGS__)

/* Passes the end of output to the next handler towards the transport. */
void gyre__context_propagate_end_output(gyre_channel *channel, gyre_context *source);

/* Both write through the whole pipeline. Ownership of `message` is taken, also on failure. */
int gyre__pipeline_write_message(gyre_channel *channel, gyre_message message, gyre_task done);
int gyre__pipeline_write_bytes(gyre_channel *channel, const void *bytes, size_t size);

/* Returns whether a context that has not been removed has `flag`. */
bool gyre__pipeline_has_flag(const gyre_channel *channel, unsigned flag);

/* Frees the removed contexts that have no pending input. Only at the end of a turn. */
void gyre__pipeline_free_removed(gyre_channel *channel);

/* Removes and frees all contexts, after the `closed` callbacks. */
void gyre__pipeline_clear(gyre_channel *channel);
