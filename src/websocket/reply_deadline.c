/* gyre_deadline restarts while the peer reads earlier output. That misses two cases, which this
 * file handles: a slow reader's TCP window can open less often than the timeout, and a transmitted
 * frame can still wait in the peer's full receive buffer. */
#include "websocket/reply_deadline.h"

#include "util/math.h"
#include <gyre/deadline.h>
#include <gyre/loop.h>
#include <gyre/migration.h>
#include <gyre/services.h>
#include <gyre/timer.h>

/* Less output than this does not delay a reader noticeably. */
static constexpr size_t MIN_BACKLOG_BYTES = 4 << 10;

struct gyre__ws_reply_deadline {
    gyre_deadline deadline;
    /* Active while output is blocked. `deadline` then has the channel's stall timeout. */
    gyre_timer poll_timer;
    gyre_context *context;
    void (*on_timeout)(gyre_context *context);
    int64_t timeout, start_time;
    size_t untransmitted_size; /* at the previous check of blocked output */
    bool follows_backlog;
    bool is_flushing, is_free_deferred;
};

/* Without a flush, a write from this turn would look like blocked output. Returns false if a
 * handler freed `self` during the flush. */
static bool flush_output(gyre__ws_reply_deadline *self) {
    self->is_flushing = true;
    gyre_channel_flush(gyre_context_channel(self->context));
    self->is_flushing = false;
    if (!self->is_free_deferred) return true;
    gyre__ws_reply_deadline_free(self);
    return false;
}

void gyre__ws_reply_deadline_restart(gyre__ws_reply_deadline *self) {
    gyre_timer_stop(&self->poll_timer);
    gyre_deadline_start(&self->deadline, self->timeout);
}

/* Returns whether the untransmitted output has shrunk. gyre_deadline ignores that below 4 KiB. */
static bool sample_output(gyre__ws_reply_deadline *self) {
    size_t previous_size = self->untransmitted_size;
    self->untransmitted_size =
        gyre_channel_get_untransmitted_size(gyre_context_channel(self->context));
    return self->untransmitted_size < previous_size;
}

static void poll_output(void *arg, int status) {
    gyre__ws_reply_deadline *self = arg;
    if (status || !flush_output(self) || !sample_output(self)) return;
    if (self->untransmitted_size)
        gyre_deadline_start(&self->deadline,
                            gyre_channel_get_stall_timeout(gyre_context_channel(self->context)));
    else
        gyre__ws_reply_deadline_restart(self);
}

static void wait_for_output(gyre__ws_reply_deadline *self, int64_t stall_timeout) {
    self->follows_backlog = true;
    gyre_deadline_start(&self->deadline, stall_timeout);
    gyre_timer_start_fixed_delay(&self->poll_timer, self->timeout, self->timeout);
}

/* The time that sending the backlog took estimates the time that the peer needs to read its receive
 * buffer. The wait stays below `stall_timeout`, which also limits a close. */
static void wait_for_receive_buffer(gyre__ws_reply_deadline *self, int64_t stall_timeout) {
    int64_t elapsed_time = gyre_loop_now(gyre_context_loop(self->context)) - self->start_time;
    self->follows_backlog = false;
    gyre_deadline_start(&self->deadline,
                        GYRE__MIN(elapsed_time - self->timeout, stall_timeout / 2));
}

static void handle_expiry(void *arg, int status) {
    gyre__ws_reply_deadline *self = arg;
    if (status || !flush_output(self)) return;
    gyre_channel *channel = gyre_context_channel(self->context);
    int64_t stall_timeout = gyre_channel_get_stall_timeout(channel);
    bool is_stalled = !sample_output(self) && gyre_timer_is_active(&self->poll_timer);
    bool is_blocked = self->untransmitted_size > 0;
    gyre_timer_stop(&self->poll_timer);
    if (is_blocked && is_stalled) {
        gyre_loop_log_limited(gyre_channel_loop(channel), GYRE_LOG_WARNING,
                              "a WebSocket failed: %s", gyre_strerror(GYRE_EWRITESTALLED));
        gyre_channel_abort(channel, GYRE_EWRITESTALLED);
    } else if (is_blocked) {
        wait_for_output(self, stall_timeout);
    } else if (self->follows_backlog) {
        wait_for_receive_buffer(self, stall_timeout);
    } else {
        self->on_timeout(self->context);
    }
}

int gyre__ws_reply_deadline_new(gyre_context *context, int64_t timeout,
                                void (*on_timeout)(gyre_context *context),
                                gyre__ws_reply_deadline **deadline) {
    gyre_channel *channel = gyre_context_channel(context);
    gyre__ws_reply_deadline *self =
        gyre_buffer_pool_allocate(gyre_context_buffers(context), sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre__ws_reply_deadline){
        .context = context,
        .on_timeout = on_timeout,
        .timeout = timeout,
        .start_time = gyre_loop_now(gyre_channel_loop(channel)),
        .follows_backlog = gyre_channel_get_untransmitted_size(channel) >= MIN_BACKLOG_BYTES};
    gyre_deadline_init(&self->deadline, channel, handle_expiry, self);
    gyre_timer_init(&self->poll_timer, gyre_channel_loop(channel), poll_output, self);
    int error = gyre_deadline_start(&self->deadline, timeout);
    if (error)
        gyre__ws_reply_deadline_free(self);
    else
        *deadline = self;
    return error;
}

void gyre__ws_reply_deadline_add_to_migration(gyre__ws_reply_deadline *self,
                                              gyre_migration *migration) {
    if (!self) return;
    gyre_migration_add_memory(migration, self, sizeof *self);
    gyre_migration_add_deadline(migration, &self->deadline);
    gyre_migration_add_timer(migration, &self->poll_timer);
}

void gyre__ws_reply_deadline_free(gyre__ws_reply_deadline *self) {
    if (!self) return;
    self->is_free_deferred = self->is_flushing;
    if (self->is_free_deferred) return;
    gyre_deadline_stop(&self->deadline);
    gyre_timer_stop(&self->poll_timer);
    gyre_buffer_pool_free(gyre_context_buffers(self->context), self, sizeof *self);
}
