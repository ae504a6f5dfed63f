/* Progress only updates `expiry_time`. The timer fires CHECKS_PER_TIMEOUT times in each timeout, to
 * measure the loop's delay and to sample the send queue, because no event reports either. */
#include "channel/deadline.h"

#include "channel/output/outbound_buffer.h"
#include "executor/instrumentation/span_recorder.h"
#include "executor/loop/time_slice.h"
#include "executor/timer/timer.h"

enum { CHECKS_PER_TIMEOUT = 4 };

/* The peer's kernel acknowledges less output than this, such as a ping, even if the peer hangs. */
enum { MIN_BACKLOG_BYTES = 4 << 10 };

/* Without this limit, a deadline would never expire on a loop that is always blocked. */
enum { MAX_STALL_EXTENSIONS = 8 };

/* After `expiry_time`, the callback waits for input that had already arrived. */
typedef enum : uint8_t {
    RUNNING,
    AWAITING_DISPATCH,
    AWAITING_INPUT,
    AWAITING_DECODER
} deadline_phase;

typedef struct [[gnu::may_alias]] {
    gyre_timer timer;
    gyre_loop *loop;
    gyre_channel *channel; /* or null */
    gyre_task callback;
    int64_t timeout, expiry_time;
    int64_t check_time;   /* the timer's deadline, or GYRE_FOREVER while inactive */
    int64_t stalled_time; /* the loop's total, at the previous check */
    /* The channel's `sent_bytes` and the size of its send queue, at the previous check. */
    uint32_t sent_bytes, unacknowledged_bytes;
    uint32_t input_end_position; /* `received_bytes` after the input that preceded the expiry */
    deadline_phase phase;
    uint8_t stall_extension_count;
    uint8_t catch_up_count; /* the channel's count when that position was reached */
    bool is_for_output : 1, has_sample : 1, had_backlog : 1, had_progress : 1;
} deadline_state;

static_assert(sizeof(deadline_state) + sizeof(void *) <= sizeof(gyre_deadline),
              "gyre_deadline has a fixed size, with one reserved word");

static deadline_state *get_state(const gyre_deadline *deadline) {
    return (deadline_state *)deadline;
}

static void restart_timeout(deadline_state *self, int64_t now) {
    self->expiry_time = gyre_time_after(now, self->timeout);
    self->phase = RUNNING;
    self->stall_extension_count = 0;
}

static int64_t get_next_check_time(const deadline_state *self, int64_t now) {
    return GYRE__MIN(self->expiry_time,
                     gyre_time_after(now, self->timeout / CHECKS_PER_TIMEOUT + 1));
}

static int schedule_check(deadline_state *self, int64_t check_time) {
    int error = gyre_timer_start_at(&self->timer, check_time);
    if (!error) self->check_time = check_time;
    return error;
}

/* The peer may have been waiting while the loop was stalled, so that time does not count. */
static void extend_by_loop_stalls(deadline_state *self, int64_t now) {
    int64_t stalled_time = gyre__loop_get_stalled_time(self->loop, now);
    int64_t extension = now - self->check_time, stall = stalled_time - self->stalled_time;
    self->stalled_time = stalled_time;
    if (stall > extension && self->stall_extension_count < MAX_STALL_EXTENSIONS) {
        self->stall_extension_count++;
        extension = stall;
    }
    self->expiry_time = GYRE__MIN(gyre_time_after(self->expiry_time, extension),
                                  gyre_time_after(now, self->timeout));
}

/* Returns whether the peer has read output since the previous sample. The comparison also holds for
 * Unix sockets, which report their queue with its overhead. */
static bool sample_output_progress(deadline_state *self) {
    gyre_channel *channel = self->channel;
    uint32_t newly_sent_bytes = channel->sent_bytes - self->sent_bytes;
    if (self->has_sample && !newly_sent_bytes && !self->unacknowledged_bytes) return false;
    size_t unacknowledged_bytes =
        gyre__channel_get_socket_queue_size(channel, GYRE__SOCKET_UNACKNOWLEDGED);
    bool has_shrunk = unacknowledged_bytes < (size_t)self->unacknowledged_bytes + newly_sent_bytes;
    bool has_backlog =
        unacknowledged_bytes + gyre__channel_get_queued_size(channel) >= MIN_BACKLOG_BYTES;
    /* Without an earlier sample, a backlog may have been shrinking all along. */
    if (!self->has_sample && unacknowledged_bytes >= MIN_BACKLOG_BYTES) has_shrunk = true;
    bool is_progress = has_shrunk && (self->is_for_output || has_backlog || self->had_backlog);
    self->sent_bytes = channel->sent_bytes;
    self->unacknowledged_bytes = (uint32_t)unacknowledged_bytes;
    self->had_backlog = has_backlog;
    self->has_sample = true;
    return is_progress;
}

static bool has_open_channel(const deadline_state *self) {
    return self->channel && !(self->channel->flags & GYRE__CHANNEL_TERMINATED);
}

/* A yield does not count as a pause, because a peer can cause a yield in every turn. */
static bool is_input_paused(const gyre_channel *channel) {
    return (channel->flags & GYRE__CHANNEL_INPUT_BLOCKED && !channel->has_yielded) ||
           gyre__channel_is_throttled(channel);
}

static bool has_input_in_socket(deadline_state *self) {
    gyre_channel *channel = self->channel;
    if (self->phase == AWAITING_DECODER || channel->flags & GYRE__CHANNEL_EOF_RECEIVED)
        return false;
    size_t unread_bytes = gyre__channel_get_socket_queue_size(channel, GYRE__SOCKET_UNREAD);
    if (self->phase == AWAITING_DISPATCH) {
        self->phase = AWAITING_INPUT;
        self->input_end_position = channel->received_bytes + (uint32_t)unread_bytes;
    }
    return unread_bytes && (int32_t)(self->input_end_position - channel->received_bytes) > 0;
}

static bool has_input_in_decoder(deadline_state *self) {
    if (self->phase != AWAITING_DECODER) self->catch_up_count = self->channel->catch_up_count;
    self->phase = AWAITING_DECODER;
    return self->channel->has_yielded && self->catch_up_count == self->channel->catch_up_count;
}

/* Only input that arrived before `expiry_time` counts, or continuous input would prevent expiry. */
static bool has_unread_input(deadline_state *self) {
    if (self->phase == RUNNING) {
        self->phase = AWAITING_DISPATCH;
        self->expiry_time = self->check_time;
    }
    if (self->loop->io_served_until < self->expiry_time) return true;
    return has_open_channel(self) && !self->is_for_output &&
           (has_input_in_socket(self) || has_input_in_decoder(self));
}

static void check_deadline(void *arg, int status) {
    deadline_state *self = arg;
    if (!status) {
        int64_t now = gyre__loop_read_clock(self->loop);
        if (self->phase == RUNNING && !self->loop->options.clock.now)
            extend_by_loop_stalls(self, now);
        if (has_open_channel(self) && (sample_output_progress(self) ||
                                       (!self->is_for_output && is_input_paused(self->channel)))) {
            self->had_progress = true;
            restart_timeout(self, now);
        }
        bool is_early = now < self->expiry_time;
        if ((is_early || has_unread_input(self)) &&
            !(status = schedule_check(self, is_early ? get_next_check_time(self, now) : now)))
            return;
    }
    self->check_time = GYRE_FOREVER;
    gyre_loop *loop = self->loop;
    gyre_task callback = self->callback;
    GYRE__CALL_IN_SPAN(loop, GYRE__SPAN_CALLBACK, callback.fn,
                       callback.fn(callback.arg, status ? -ECANCELED : 0));
}

void gyre_deadline_init_on_loop(gyre_deadline *deadline, gyre_loop *loop, gyre_task_fn fn,
                                void *arg) {
    deadline_state *self = get_state(deadline);
    *self = (deadline_state){.loop = loop, .callback = {fn, arg}, .check_time = GYRE_FOREVER};
    gyre_timer_init(&self->timer, loop, check_deadline, self);
}

void gyre_deadline_init(gyre_deadline *deadline, gyre_channel *channel, gyre_task_fn fn,
                        void *arg) {
    gyre_deadline_init_on_loop(deadline, gyre__channel_get_loop(channel), fn, arg);
    get_state(deadline)->channel = channel;
}

static GYRE__SLOW_PATH int start_deadline_slow(gyre_deadline *deadline, int64_t timeout) {
    deadline_state *self = get_state(deadline);
    if (!self->loop || !self->callback.fn) return -EINVAL;
    int error =
        gyre__loop_check_can_start(self->loop, GYRE__LOOP_QUIET_PERIOD, "gyre_deadline_start");
    if (error) return error;
    if (timeout == GYRE_FOREVER) return gyre_deadline_stop(deadline);
    bool is_active = self->check_time != GYRE_FOREVER;
    int64_t now = is_active && gyre__current_loop == self->loop ? self->loop->now
                                                                : gyre__loop_read_clock(self->loop);
    if (!is_active) {
        self->stalled_time = gyre__loop_get_stalled_time(self->loop, now);
        self->sent_bytes = self->channel ? self->channel->sent_bytes : 0;
        self->unacknowledged_bytes = 0;
        self->has_sample = self->had_backlog = false;
    }
    self->timeout = GYRE__MAX(timeout, 0);
    restart_timeout(self, now);
    /* GYRE_FOREVER is reserved for an inactive deadline. */
    int64_t check_time = GYRE__MIN(get_next_check_time(self, now), GYRE_FOREVER - 1);
    return check_time < self->check_time ? schedule_check(self, check_time) : 0;
}

int gyre_deadline_start(gyre_deadline *deadline, int64_t timeout) {
    deadline_state *self = get_state(deadline);
    const gyre_loop *loop = gyre__current_loop;
    if (GYRE__UNLIKELY(!loop || self->loop != loop || self->timeout != timeout ||
                       self->check_time == GYRE_FOREVER))
        return start_deadline_slow(deadline, timeout);
    restart_timeout(self, loop->now);
    return 0;
}

int gyre__deadline_start_for_output(gyre_deadline *deadline, int64_t timeout) {
    deadline_state *self = get_state(deadline);
    self->is_for_output = true;
    int error = gyre_deadline_start(deadline, timeout);
    sample_output_progress(self); /* so that earlier progress does not count again */
    return error;
}

bool gyre__deadline_had_progress(const gyre_deadline *deadline) {
    return get_state(deadline)->had_progress;
}

int gyre_deadline_stop(gyre_deadline *deadline) {
    deadline_state *self = get_state(deadline);
    int error = gyre_timer_stop(&self->timer);
    if (!error) self->check_time = GYRE_FOREVER;
    return error;
}

bool gyre_deadline_is_active(const gyre_deadline *deadline) {
    return gyre_timer_is_active(&get_state(deadline)->timer);
}

bool gyre__deadline_detach(gyre_deadline *deadline) {
    return gyre__timer_detach(&get_state(deadline)->timer);
}

void gyre__deadline_attach(gyre_deadline *deadline, gyre_loop *loop, bool was_active) {
    deadline_state *self = get_state(deadline);
    self->loop = loop;
    self->stalled_time = gyre__loop_get_stalled_time(loop, loop->now);
    gyre__timer_attach(&self->timer, loop, was_active);
}
