/* A request deadline. It measures the application and not a peer, so it is a plain timer. */
#include "util/validator.h"
#include <gyre/loop.h>
#include <gyre/timer.h>
#include <gyre/web_middleware.h>
#include <stdlib.h>

typedef struct {
    gyre_timer timer;
    int64_t earliest_time; /* of this deadline and those that were added before it */
    int status;
    bool includes_response_body;
} deadline_state;

static int on_response_head(gyre_http_filter_context *context,
                            const gyre_http_response_head *head) {
    deadline_state *state = gyre_http_filter_get_state(context);
    if (!state->includes_response_body) gyre_timer_stop(&state->timer);
    return gyre_http_filter_pass_head(context, head);
}

static void on_finished(gyre_http_filter_context *context, int) {
    deadline_state *state = gyre_http_filter_get_state(context);
    gyre_timer_stop(&state->timer);
}

static const gyre_http_filter deadline_filter = {
    .state_size = sizeof(deadline_state), .head = on_response_head, .finished = on_finished};

static void on_timer(void *context, int error) {
    const deadline_state *state = gyre_http_filter_get_state(context);
    /* A shutdown that cancels the timer also closes the channel. */
    if (!error) gyre_http_fail(gyre_http_filter_get_exchange(context), state->status, -ETIMEDOUT);
}

int64_t gyre_web_get_deadline(const gyre_http_exchange *exchange) {
    const deadline_state *state = gyre_web_get_state(exchange, &deadline_filter);
    return state ? state->earliest_time : GYRE_FOREVER;
}

static void start_deadline(void *arg, gyre_http_exchange *exchange, const gyre_http_message *) {
    const gyre_web_deadline_options *options = arg;
    gyre_loop *loop = gyre_channel_loop(gyre_http_exchange_channel(exchange));
    int64_t time = gyre_time_after(gyre_loop_now(loop), options->timeout);
    int64_t earliest_time = GYRE__MIN(time, gyre_web_get_deadline(exchange));
    gyre_http_filter_context *context;
    int error = gyre_http_add_filter(exchange, &deadline_filter, &context);
    if (!error) {
        deadline_state *state = gyre_http_filter_get_state(context);
        state->earliest_time = earliest_time;
        state->status = options->status;
        state->includes_response_body = options->includes_response_body;
        gyre_timer_init(&state->timer, loop, on_timer, context);
        error = gyre_timer_start_at(&state->timer, time);
    }
    if (error)
        gyre_http_fail(exchange, 503, error);
    else
        gyre_web_continue(exchange);
}

int gyre_web_use_deadline_sized(gyre_web_router *router, const char *scope,
                                const gyre_web_deadline_options *options, size_t size) {
    gyre__validator validator = {.function = "gyre_web_use_deadline"};
    gyre_web_deadline_options resolved;
    gyre__copy_options(&validator, &resolved, sizeof resolved, options, size);
    GYRE__RESOLVE_TIMEOUT(&validator, &resolved, timeout, GYRE_SECONDS(30));
    GYRE__RESOLVE_OPTION(&validator, &resolved, status, 503, 400, 599);
    if (gyre__validator_report_to_logger(&validator, gyre_web_router_get_logger(router), "gyre"))
        return gyre_web_router_fail(router, -EINVAL);
    gyre_web_deadline_options *copy = malloc(sizeof *copy);
    if (!copy) return gyre_web_router_fail(router, -ENOMEM);
    *copy = resolved;
    return gyre_web_router_use(
        router, scope,
        &(gyre_web_middleware){.head = start_deadline, .arg = copy, .destroy = free});
}
