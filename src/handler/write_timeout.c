/* Writes complete in order, so one deadline for the oldest write covers all of them. The deadline
 * is bound to the loop and not to the channel, because a channel's deadline would be extended for a
 * peer that reads slowly, which this handler must detect. */
#include "util/validator.h"
#include <gyre/deadline.h>
#include <gyre/loop.h>
#include <gyre/migration.h>
#include <gyre/task.h>
#include <gyre/timeouts.h>
#include <sys/queue.h>

typedef struct timed_write {
    STAILQ_ENTRY(timed_write) node;
    struct write_timeout_state *state; /* null once the handler has been removed */
    gyre_buffer_pool *pool;
    int64_t deadline;
    gyre_task done;
} timed_write;

typedef struct write_timeout_state {
    gyre_deadline deadline;
    int64_t timeout;
    int64_t scheduled_deadline; /* the write's deadline for which `deadline` was started */
    STAILQ_HEAD(, timed_write) writes;
} write_timeout_state;

static void on_write_complete(void *arg, int status) {
    timed_write *write = arg;
    gyre_task done = write->done;
    if (write->state) STAILQ_REMOVE(&write->state->writes, write, timed_write, node);
    gyre_buffer_pool_free(write->pool, write, sizeof *write);
    if (done.fn) done.fn(done.arg, status);
}

/* Each write's deadline is measured from the previous write's, so a loop stall extends them all. */
static void on_write_deadline(void *context, int status) {
    write_timeout_state *state = gyre_context_state(context);
    const timed_write *oldest = STAILQ_FIRST(&state->writes);
    if (status || !oldest) return;
    int64_t remaining_time = oldest->deadline - state->scheduled_deadline;
    if (remaining_time > 0) {
        state->scheduled_deadline = oldest->deadline;
        gyre_deadline_start(&state->deadline, GYRE__MIN(remaining_time, state->timeout));
        return;
    }
    gyre_context_pass_error(context, GYRE_EWRITETIMEOUT);
    /* A close would wait for the output that has timed out. */
    gyre_channel_abort(gyre_context_channel(context), GYRE_EWRITETIMEOUT);
}

static int on_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    write_timeout_state *state = gyre_context_state(context);
    gyre_buffer_pool *pool = gyre_context_buffers(context);
    timed_write *write = gyre_buffer_pool_allocate(pool, sizeof *write);
    if (!write) {
        gyre_message_destroy(message);
        return -ENOMEM;
    }
    int64_t deadline = gyre_time_after(gyre_loop_now(gyre_context_loop(context)), state->timeout);
    *write = (timed_write){.state = state, .pool = pool, .deadline = deadline, .done = {done, arg}};
    int error = gyre_context_write_message(context, message, on_write_complete, write);
    if (error) {
        gyre_buffer_pool_free(pool, write, sizeof *write);
        return error;
    }
    STAILQ_INSERT_TAIL(&state->writes, write, node);
    if (STAILQ_FIRST(&state->writes) == write) {
        state->scheduled_deadline = deadline;
        gyre_deadline_start(&state->deadline, state->timeout);
    }
    return 0;
}

static void on_removed(gyre_context *context) {
    write_timeout_state *state = gyre_context_state(context);
    gyre_deadline_stop(&state->deadline);
    for (timed_write *write = STAILQ_FIRST(&state->writes); write; write = STAILQ_NEXT(write, node))
        write->state = nullptr;
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    write_timeout_state *state = gyre_context_state(context);
    gyre_migration_add_deadline(migration, &state->deadline);
    return 0;
}

int gyre_write_timeout_add(gyre_channel *channel, int64_t timeout, gyre_context **added) {
    static const gyre_handler handler = {
        .name = "write timeout",
        .state_size = sizeof(write_timeout_state),
        .removed = on_removed,
        .write = on_write,
        .migrate = on_migrate,
    };
    gyre__validator validator = {.function = "gyre_write_timeout_add"};
    gyre__validate_range(&validator, "timeout", timeout, 1, INT64_MAX, "");
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    if (error) return error;
    gyre_context *context = nullptr;
    error = gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &handler, nullptr, &context);
    if (error) return error;
    write_timeout_state *state = gyre_context_state(context);
    state->timeout = timeout;
    STAILQ_INIT(&state->writes);
    gyre_deadline_init_on_loop(&state->deadline, gyre_channel_loop(channel), on_write_deadline,
                               context);
    if (added) *added = context;
    return 0;
}
