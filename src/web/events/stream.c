#include "web/events/stream.h"

#include "web/events/format.h"
#include <gyre/http_filter.h>
#include <gyre/promise.h>

typedef gyre__web_event_stream event_stream;

/* No empty line follows a comment or `retry`. That would dispatch an event with no id, and a client
 * that follows the standard literally would forget its last event's id. */
static const char HEARTBEAT[] = ":\n";

static gyre_loop *get_loop(const gyre_http_exchange *exchange) {
    return gyre_channel_loop(gyre_http_exchange_channel(exchange));
}

static void send_heartbeat(void *arg, int status) {
    event_stream *self = arg;
    if (!status && gyre_http_is_writable(self->exchange))
        gyre_http_write(self->exchange, HEARTBEAT, sizeof HEARTBEAT - 1);
}

static void on_writability(gyre_http_filter_context *context, bool writable) {
    event_stream *self = gyre_http_filter_get_state(context);
    if (writable && self->ops) self->ops->update(self);
}

static void on_drain(gyre_http_filter_context *context) {
    event_stream *self = gyre_http_filter_get_state(context);
    self->is_draining = true;
    if (self->ops)
        self->ops->update(self);
    else if (self->exchange)
        gyre_http_end(self->exchange, nullptr);
}

static void stop_stream(event_stream *self, int error) {
    gyre_http_exchange *exchange = self->exchange;
    if (!exchange) return;
    gyre_timer_stop(&self->heartbeat);
    if (self->ops) self->ops->remove(self);
    if (self->finished) gyre_promise_finish(self->finished, error, (gyre_value){});
    *self = (event_stream){};
    gyre_http_exchange_release(exchange);
}

static void on_finished(gyre_http_filter_context *context, int error) {
    stop_stream(gyre_http_filter_get_state(context), error);
}

static const gyre_http_filter stream_filter = {.state_size = sizeof(event_stream),
                                               .finished = on_finished,
                                               .writability = on_writability,
                                               .drain = on_drain};

event_stream *gyre__web_find_event_stream(const gyre_http_exchange *exchange) {
    gyre_http_filter_context *context = gyre_http_find_filter(exchange, &stream_filter);
    return context ? gyre_http_filter_get_state(context) : nullptr;
}

static int send_head(gyre_http_exchange *exchange, int64_t retry_delay) {
    /* The second field stops nginx from buffering the stream. */
    static const gyre_http_field FIELDS[] = {
        GYRE_HTTP_FIELD("Cache-Control", "no-store, no-transform"),
        GYRE_HTTP_FIELD("X-Accel-Buffering", "no")};
    int error =
        gyre_http_begin(exchange, &(gyre_http_response){.content_type = "text/event-stream",
                                                        .fields = GYRE_HTTP_FIELDS(FIELDS)});
    if (error) return error;
    /* Some proxies and clients report the head only with the first bytes of the body. */
    if (!retry_delay) return gyre_http_write(exchange, HEARTBEAT, sizeof HEARTBEAT - 1);
    char line[32];
    int size = snprintf(line, sizeof line, "retry: %" PRId64 "\n", retry_delay / GYRE_MS(1));
    return gyre_http_write(exchange, line, (size_t)size);
}

static int start_stream(gyre_http_exchange *exchange, const gyre_web_events_options *options,
                        gyre_future **finished) {
    gyre_http_filter_context *context = nullptr;
    int error = gyre_http_add_filter(exchange, &stream_filter, &context);
    if (error) return error;
    event_stream *self = gyre_http_filter_get_state(context);
    gyre_loop *loop = get_loop(exchange);
    self->exchange = gyre_http_exchange_retain(exchange);
    gyre_timer_init(&self->heartbeat, loop, send_heartbeat, self);
    int64_t interval = options->heartbeat_interval;
    if (finished) error = gyre_promise_new(loop, &self->finished);
    if (!error && interval != GYRE_FOREVER)
        error = gyre_timer_start_fixed_delay(&self->heartbeat, interval, interval);
    if (!error) error = send_head(exchange, options->retry_delay);
    if (error)
        stop_stream(self, error);
    else if (finished)
        *finished = gyre_future_retain(gyre_promise_future(self->finished));
    return error;
}

int gyre_web_begin_events_sized(gyre_http_exchange *exchange,
                                const gyre_web_events_options *options, size_t size,
                                gyre_future **finished) {
    if (finished) *finished = nullptr;
    gyre__validator validator = {.function = "gyre_web_begin_events"};
    int error = gyre_loop_check_thread(get_loop(exchange), validator.function);
    if (error) return error;
    gyre_web_events_options resolved;
    gyre__copy_options(&validator, &resolved, sizeof resolved, options, size);
    resolved.heartbeat_interval =
        gyre__resolve_optional(&validator, "heartbeat_interval", resolved.heartbeat_interval,
                               GYRE_SECONDS(15), GYRE_FOREVER);
    gyre__validate_range(&validator, "heartbeat_interval", resolved.heartbeat_interval, GYRE_MS(1),
                         INT64_MAX, ", 0 for the default, or GYRE_OFF");
    GYRE__RESOLVE_OPTION(&validator, &resolved, retry_delay, 0, GYRE_MS(1), INT64_MAX);
    error = gyre__validator_report(&validator, get_loop(exchange));
    if (!error) error = start_stream(exchange, &resolved, finished);
    if (error && error != -EALREADY) gyre_http_fail(exchange, error == -EINVAL ? 500 : 503, error);
    return error;
}

int gyre_web_send_event_sized(gyre_http_exchange *exchange, const gyre_web_event *event,
                              size_t size) {
    gyre__validator validator = {.function = "gyre_web_send_event"};
    gyre_loop *loop = get_loop(exchange);
    int error = gyre_loop_check_thread(loop, validator.function);
    if (error) return error;
    gyre_web_event resolved;
    gyre__web_resolve_event(&validator, &resolved, event, size);
    if (!gyre__web_find_event_stream(exchange))
        gyre__validator_fail(&validator, "the exchange has no event stream; expected a call of "
                                         "gyre_web_begin_events");
    error = gyre__validator_report(&validator, loop);
    if (error) return error;
    gyre_buffer *buffer = gyre__web_format_event(gyre_loop_buffers(loop), &resolved, 0);
    return buffer ? gyre_http_write_buffer(exchange, buffer) : -ENOMEM;
}
