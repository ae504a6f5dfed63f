/* Read timeouts and idle events. */
#include "util/validator.h"
#include <gyre/deadline.h>
#include <gyre/loop.h>
#include <gyre/migration.h>
#include <gyre/timeouts.h>
#include <gyre/timer.h>

typedef struct {
    /* GYRE_IDLE_WRITER uses a plain timer, because its events trigger heartbeats, which a pause or
     * a stalled loop must not extend. */
    union {
        gyre_deadline deadline;
        gyre_timer writer_timer;
    };
    int64_t period;
    gyre_idle_kind kind;
    bool fails_channel;
    bool is_active;  /* traffic before `active`, such as a handshake, starts no period */
    bool has_fired;  /* an event was fired since the last activity */
    bool had_output; /* output was queued at the previous expiry; the time it was sent is unknown */
} idle_state;

const gyre_message_type gyre_idle_event_type = {.name = "idle"};

static void restart_period(gyre_context *context, idle_state *self) {
    if (self->kind == GYRE_IDLE_WRITER)
        gyre_timer_start_at(
            &self->writer_timer,
            gyre_time_after(gyre_loop_now(gyre_context_loop(context)), self->period));
    else
        gyre_deadline_start(&self->deadline, self->period);
}

static void record_activity(gyre_context *context) {
    idle_state *self = gyre_context_state(context);
    self->has_fired = self->had_output = false;
    if (self->is_active) restart_period(context, self);
}

static void pass_idle_event(gyre_context *context, gyre_idle_kind kind, bool is_first) {
    static const gyre_idle_event events[][2] = {
        {{GYRE_IDLE_READER, false}, {GYRE_IDLE_READER, true}},
        {{GYRE_IDLE_WRITER, false}, {GYRE_IDLE_WRITER, true}},
        {{GYRE_IDLE_ALL, false}, {GYRE_IDLE_ALL, true}},
    };
    gyre_message event = {&gyre_idle_event_type, (void *)&events[kind][is_first]};
    gyre_context_pass_event(context, &event);
}

static void on_period_expired(void *context, int status) {
    idle_state *self = gyre_context_state(context);
    gyre_channel *channel = gyre_context_channel(context);
    if (status || !gyre_channel_is_open(channel)) return;
    if (self->kind == GYRE_IDLE_READER && gyre_channel_input_has_ended(channel)) return;
    bool has_output = self->kind != GYRE_IDLE_READER && gyre_channel_queued(channel);
    if (has_output || self->had_output) {
        record_activity(context);
        self->had_output = has_output;
    } else if (self->fails_channel) {
        gyre_context_fail(context, GYRE_EREADTIMEOUT);
    } else {
        bool is_first = !self->has_fired;
        self->has_fired = true;
        restart_period(context, self); /* first, since the event's handler may remove `context` */
        pass_idle_event(context, self->kind, is_first);
    }
}

static void on_removed(gyre_context *context) {
    idle_state *self = gyre_context_state(context);
    if (self->kind == GYRE_IDLE_WRITER)
        gyre_timer_stop(&self->writer_timer);
    else
        gyre_deadline_stop(&self->deadline);
}

static void on_active(gyre_context *context) {
    ((idle_state *)gyre_context_state(context))->is_active = true;
    record_activity(context);
    gyre_context_pass_active(context);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    record_activity(context);
    gyre_context_pass_read(context, data);
}

static void on_message(gyre_context *context, gyre_message *message) {
    record_activity(context);
    gyre_context_pass_message(context, message);
}

static int on_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    record_activity(context);
    return gyre_context_write_message(context, message, done, arg);
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    idle_state *self = gyre_context_state(context);
    if (self->kind == GYRE_IDLE_WRITER)
        gyre_migration_add_timer(migration, &self->writer_timer);
    else
        gyre_migration_add_deadline(migration, &self->deadline);
    return 0;
}

#define LIFECYCLE_FIELDS                                                                           \
    .state_size = sizeof(idle_state), .removed = on_removed, .active = on_active,                  \
    .migrate = on_migrate
#define INPUT_FIELDS .read = on_read, .message = on_message, .resumed = record_activity

/* Each kind has only the callbacks that it needs, so the other direction has no overhead. */
static const gyre_handler handlers[] = {
    [GYRE_IDLE_READER] = {.name = "reader idle", LIFECYCLE_FIELDS, INPUT_FIELDS},
    [GYRE_IDLE_WRITER] = {.name = "writer idle", LIFECYCLE_FIELDS, .write = on_write},
    [GYRE_IDLE_ALL] = {.name = "all idle", LIFECYCLE_FIELDS, INPUT_FIELDS, .write = on_write},
};

static int add_idle_handler(gyre_channel *channel, gyre_idle_kind kind, int64_t period,
                            bool fails_channel, gyre_context **added) {

    gyre_context *context = nullptr;
    int error =
        gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &handlers[kind], nullptr, &context);
    if (error) return error;
    idle_state *self = gyre_context_state(context);
    *self = (idle_state){.period = period,
                         .kind = kind,
                         .fails_channel = fails_channel,
                         .is_active = gyre_context_is_active(context)};
    if (kind == GYRE_IDLE_WRITER) {
        gyre_timer_init(&self->writer_timer, gyre_channel_loop(channel), on_period_expired,
                        context);
    } else {
        gyre_deadline_init(&self->deadline, channel, on_period_expired, context);
        gyre_context_watch_pauses(context);
    }
    record_activity(context);
    if (added) *added = context;
    return 0;
}

int gyre_read_timeout_add(gyre_channel *channel, int64_t timeout, gyre_context **added) {
    gyre__validator validator = {.function = "gyre_read_timeout_add"};
    gyre__validate_range(&validator, "timeout", timeout, 1, INT64_MAX, "");
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    return error ? error : add_idle_handler(channel, GYRE_IDLE_READER, timeout, true, added);
}

int gyre_idle_events_add(gyre_channel *channel, gyre_idle_kind kind, int64_t period,
                         gyre_context **added) {
    gyre__validator validator = {.function = "gyre_idle_events_add"};
    gyre__validate_range(&validator, "kind", (int)kind, GYRE_IDLE_READER, GYRE_IDLE_ALL,
                         " (a gyre_idle_kind)");
    gyre__validate_range(&validator, "period", period, 1, INT64_MAX, "");
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    return error ? error : add_idle_handler(channel, kind, period, false, added);
}
