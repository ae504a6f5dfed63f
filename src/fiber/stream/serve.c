/* A fiber for each connection. */
#include "fiber/stream/channel_stream.h"

#include "fiber/scope.h"
#include "fiber/spawn.h"
#include "util/validator.h"

/* A closed channel no longer counts in its server's `max_connections`, so without this timer the
 * number of fibers that wait for something else would have no limit. */
static void start_cancel_timer(gyre__channel_stream *self) {
    if (!self->cancel_timer || self->service.cancel_delay == GYRE_FOREVER) return;
    self->cancel_read_count = self->base.read_count;
    /* Fails only when the loop is about to cancel its fibers. */
    (void)gyre_timer_start(self->cancel_timer, self->service.cancel_delay);
}

static void on_cancel_timer(void *arg, int status) {
    gyre__channel_stream *self = arg;
    if (status) return;
    if (self->base.read_count == self->cancel_read_count)
        gyre__fiber_cancel(self->fiber);
    else
        start_cancel_timer(self);
}

static int call_service(gyre__channel_stream *self) {
    gyre_timer cancel_timer;
    gyre_timer_init(&cancel_timer, self->base.loop, on_cancel_timer, self);
    self->cancel_timer = &cancel_timer;
    if (self->base.close_error) start_cancel_timer(self);
    int error = self->service.serve(self->service.arg, &self->base);
    (void)gyre_timer_stop(&cancel_timer);
    self->cancel_timer = nullptr;
    return error;
}

static int serve_connection(void *arg, gyre_value *) {
    gyre__channel_stream *self = arg;
    gyre_stream *stream = &self->base;
    int error = call_service(self);
    if (error > 0) error = gyre_loop_check_result(stream->loop, "serve", error);
    gyre__fiber *fiber = self->fiber;
    self->fiber = nullptr;
    gyre__fiber_forbid_waits(fiber);
    if (error == -ECANCELED)
        gyre_channel_abort(stream->channel, error);
    else if (error && error != GYRE_EEOF && error != GYRE_ECLOSED && error != stream->input_error &&
             error != stream->output_error)
        gyre_channel_is_open(stream->channel) && self->context
            ? gyre_context_fail(self->context, error)
            : gyre_loop_log_limited(stream->loop, GYRE_LOG_ERROR,
                                    "the fiber of a closed connection failed: %s",
                                    gyre_strerror(error));
    gyre__channel_stream_release(self);
    gyre__fiber_allow_waits(fiber);
    return 0;
}

static void start_fiber(gyre__channel_stream *self, void (*resume)(gyre__fiber *fiber)) {
    const gyre_fiber_options options = {.name = "connection",
                                        .stack_size = self->service.stack_size};
    int error =
        gyre__fiber_spawn_parked(self->base.loop, serve_connection, self, &options, &self->fiber);
    if (error) {
        gyre_context_fail(self->context, error);
        return;
    }
    gyre__channel_stream_acquire(self, self->fiber);
    resume(self->fiber);
}

/* Other errors cancel the fiber later, because it may still have complete requests to process. */
static void on_state_change(gyre__channel_stream *self) {
    if (!self->base.output_error)
        start_fiber(self, gyre__fiber_run_now); /* so that the first input finds a reader */
    else if (self->fiber && self->base.close_error == GYRE_EDRAINTIMEOUT)
        gyre__fiber_cancel(self->fiber);
    else if (self->base.close_error)
        start_cancel_timer(self);
}

int gyre_stream_serve_sized(gyre_channel *channel, const gyre_stream_service *service,
                            size_t size) {
    gyre__validator validator = {.function = "gyre_stream_serve"};
    gyre_stream_service copy;
    gyre__validate_not_null(&validator, "service", service);
    gyre__copy_options(&validator, &copy, sizeof copy, service, size);
    gyre__validate_not_null(&validator, "serve", copy.serve);
    GYRE__RESOLVE_TIMEOUT(&validator, &copy, read_timeout, GYRE__STREAM_DEFAULT_READ_TIMEOUT);
    GYRE__RESOLVE_TIMEOUT(&validator, &copy, cancel_delay, GYRE_SECONDS(10));
    GYRE__RESOLVE_OPTION(&validator, &copy, stack_size, 0, 1, 1 << 30);
    gyre__channel_stream *self = nullptr;
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    if (!error) error = gyre__channel_stream_add(channel, &self);
    if (error) return error;
    self->service = copy;
    self->base.read_timeout = copy.read_timeout;
    self->on_state_change = on_state_change;
    if (gyre_context_is_active(self->context)) start_fiber(self, gyre__fiber_wake);
    return 0;
}
