/* The handler buffers at most one read, and pauses until it has tokens for all of that read, so the
 * pipeline queues later input in order. The timer only resumes: delivery continues in `resumed`,
 * which also waits for the pauses of later handlers. A buffered read holds the channel, so that a
 * drain does not discard it. */
#include "handler/rate_limit/token_bucket.h"
#include <gyre/loop.h>
#include <gyre/migration.h>
#include <gyre/timer.h>

typedef struct {
    gyre_timer timer;
    gyre_buffer *buffered; /* NULL if `pending_bytes` is for a message that was already passed on */
    size_t pending_bytes;  /* bytes that still need tokens: the tail of `buffered` */
    size_t reserved_bytes;
} read_rate_limit;

static void deliver_chunk(gyre_context *context, size_t size) {
    read_rate_limit *limit = gyre_context_state(context);
    gyre_buffer *buffered = limit->buffered;
    size_t offset = buffered ? gyre_buffer_size(buffered) - limit->pending_bytes : 0;
    limit->pending_bytes -= size;
    limit->reserved_bytes = 0;
    if (!buffered) return;
    bool is_last = !limit->pending_bytes;
    if (is_last) limit->buffered = nullptr;
    if (size == gyre_buffer_size(buffered))
        gyre_context_pass_read(context, buffered);
    else
        gyre_context_emit(
            context, gyre_message_of(&gyre_buffer_type, gyre_buffer_slice(buffered, offset, size)));
    if (!is_last) return;
    gyre_context_count_buffered(context, -(int64_t)gyre_buffer_size(buffered));
    gyre_buffer_release(buffered);
    gyre_context_hold(context, false);
}

/* Returns true if the reserved tokens are available now. Otherwise pauses until they are. */
static bool reserve_tokens(gyre_context *context, size_t requested_bytes) {
    read_rate_limit *limit = gyre_context_state(context);
    int64_t now = gyre_loop_now(gyre_context_loop(context));
    gyre__token_reservation reservation =
        gyre__token_bucket_reserve(gyre_context_arg(context), requested_bytes, now);
    limit->reserved_bytes = (size_t)reservation.bytes;
    if (reservation.available_time <= now) return true;
    gyre_timer_start_at(&limit->timer, reservation.available_time);
    gyre_context_pause(context);
    return false;
}

static void deliver_pending(gyre_context *context) {
    read_rate_limit *limit = gyre_context_state(context);
    while (limit->pending_bytes && !gyre_context_is_paused(context) &&
           (limit->reserved_bytes || reserve_tokens(context, limit->pending_bytes)))
        deliver_chunk(context, limit->reserved_bytes);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    read_rate_limit *limit = gyre_context_state(context);
    size_t size = gyre_buffer_size(data);
    if (reserve_tokens(context, size) && limit->reserved_bytes == size) {
        limit->reserved_bytes = 0;
        gyre_context_pass_read(context, data);
    } else if ((limit->buffered = gyre_buffer_keep(data))) {
        gyre_context_hold(context, true);
        gyre_context_count_buffered(context, (int64_t)size);
        limit->pending_bytes = size;
        deliver_pending(context);
    } else {
        gyre_channel_abort(gyre_context_channel(context), -ENOMEM);
    }
}

static void on_message(gyre_context *context, gyre_message *message) {
    read_rate_limit *limit = gyre_context_state(context);
    limit->pending_bytes = gyre_message_size(*message);
    gyre_context_pass_message(context, message);
    deliver_pending(context);
}

static void on_tokens_available(void *context, int status) {
    if (!status) gyre_context_resume(context);
}

static int on_added(gyre_context *context) {
    read_rate_limit *limit = gyre_context_state(context);
    gyre_timer_init(&limit->timer, gyre_context_loop(context), on_tokens_available, context);
    return 0;
}

static void on_removed(gyre_context *context) {
    read_rate_limit *limit = gyre_context_state(context);
    gyre_timer_stop(&limit->timer);
    deliver_chunk(context, limit->pending_bytes);
    gyre_token_bucket_release(gyre_context_arg(context));
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    read_rate_limit *limit = gyre_context_state(context);
    gyre_migration_add_timer(migration, &limit->timer);
    return 0;
}

int gyre_read_rate_limit_add_sized(gyre_channel *channel, const gyre_rate_limit_options *options,
                                   size_t size, gyre_context **added) {
    static const gyre_handler handler = {
        .name = "read rate limit",
        .state_size = sizeof(read_rate_limit),
        .added = on_added,
        .removed = on_removed,
        .read = on_read,
        .message = on_message,
        .resumed = deliver_pending,
        .migrate = on_migrate,
    };
    return gyre__token_bucket_add_handler("gyre_read_rate_limit_add", channel, &handler, options,
                                          size, added);
}
