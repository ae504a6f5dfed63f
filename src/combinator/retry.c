/* The backoff policy, and gyre_future_retry.
 *
 * Concurrency: a retry_state changes only on the target's loop, and only while the target is
 * pending. The timeout's timer completes the target before that loop terminates, so the callbacks
 * that run on other threads afterwards only read. */
#include "combinator/combinator.h"
#include "util/call_result.h"
#include "util/compiler.h"
#include "util/validator.h"
#include <gyre/loop.h>
#include <gyre/retry.h>
#include <gyre/timer.h>

static constexpr int64_t DEFAULT_MAX_ATTEMPTS = 5;
static constexpr int64_t DEFAULT_INITIAL_DELAY = GYRE_MS(100);
static constexpr int64_t DEFAULT_MAX_DELAY = GYRE_SECONDS(10);
static constexpr int64_t DEFAULT_JITTER_PERCENT = 50;

static bool is_retryable_by_default(int error) {
    return error != -ECANCELED && error != -EINVAL && error != GYRE_ESHUTDOWN &&
           error != GYRE_EADDRESS && error != GYRE_ENORESOLVER;
}

static gyre_retry_options resolve_options(gyre__validator *validator,
                                          const gyre_retry_options *user_options, size_t size) {
    gyre_retry_options options;
    gyre__copy_options(validator, &options, sizeof options, user_options, size);
    GYRE__RESOLVE_LIMIT(validator, &options, max_attempts, DEFAULT_MAX_ATTEMPTS);
    GYRE__RESOLVE_TIMEOUT(validator, &options, initial_delay, DEFAULT_INITIAL_DELAY);
    GYRE__RESOLVE_TIMEOUT(validator, &options, max_delay,
                          GYRE__MAX(DEFAULT_MAX_DELAY, options.initial_delay));
    if (!options.jitter_percent) options.jitter_percent = DEFAULT_JITTER_PERCENT;
    if (options.jitter_percent == GYRE_OFF)
        options.jitter_percent = 0;
    else
        gyre__validate_range(validator, "jitter_percent", options.jitter_percent, 1, 100,
                             ", 0 for the default, or GYRE_OFF");
    if (!options.is_retryable) options.is_retryable = is_retryable_by_default;
    return options;
}

/* As gyre_retry_compute_delay, for resolved `options`. */
static int64_t compute_delay(const gyre_retry_options *options, int error, int64_t attempt_count) {
    if (attempt_count >= options->max_attempts || !options->is_retryable(error)) return error;
    int64_t delay = GYRE__MIN(options->initial_delay, options->max_delay);
    for (int64_t i = 1; i < attempt_count && delay < options->max_delay; i++)
        delay = gyre__next_backoff(delay, delay, options->max_delay);
    /* Dividing first cannot overflow. The jitter is below `max_jitter`, so the result is positive.
     */
    int64_t max_jitter = delay / 100 * options->jitter_percent;
    return max_jitter ? delay - (int64_t)gyre_get_random((uint64_t)max_jitter) : delay;
}

int64_t gyre_retry_compute_delay_sized(int error, int64_t attempt_count,
                                       const gyre_retry_options *options, size_t size) {
    gyre__validator validator = {.function = "gyre_retry_compute_delay"};
    gyre_retry_options resolved = resolve_options(&validator, options, size);
    gyre__validate_range(&validator, "error", error, INT32_MIN, -1, "");
    gyre__validate_range(&validator, "attempt_count", attempt_count, 1, INT64_MAX, "");
    if (gyre__validator_report(&validator, gyre_loop_current())) return -EINVAL;
    return compute_delay(&resolved, error, attempt_count);
}

typedef struct {
    gyre__combinator base; /* its one operation is the latest attempt */
    gyre_attempt_fn start;
    void *arg;
    gyre_retry_options options;
    int64_t attempt_count;
    gyre_timer backoff_timer; /* stopped by the target's listener, so it needs no reference */
    /* The timeout's source, which succeeds when the target completes. A timeout on the target
     * itself would be a consumer of its value; see claim.h. */
    gyre_promise *finished;
    gyre_listener timeout_listener;
    gyre_deferred deferred;
} retry_state;

static gyre_loop *get_loop(const retry_state *self) {
    return gyre_future_loop(gyre__combinator_get_future(&self->base));
}

static bool is_pending(const retry_state *self) {
    return gyre_future_peek_status(gyre__combinator_get_future(&self->base)) == GYRE_EPENDING;
}

static void handle_failure(retry_state *self, int error) {
    int64_t delay = compute_delay(&self->options, error, self->attempt_count);
    if (delay < 0)
        gyre_promise_fail(self->base.target, error);
    else if (gyre_timer_start(&self->backoff_timer, delay))
        gyre_promise_fail(self->base.target, -ECANCELED);
}

static void on_attempt_complete(void *arg, gyre_future *attempt) {
    retry_state *self = arg;
    if (gyre_future_peek_status(attempt)) {
        gyre_loop_defer(get_loop(self), &self->deferred);
        return;
    }
    gyre__combinator_forward_value(&self->base, attempt);
    gyre__combinator_release(&self->base);
}

static void start_attempt(retry_state *self) {
    gyre_future *attempt = nullptr;
    self->attempt_count++;
    int error = gyre__check_call_status(get_loop(self), "a gyre_attempt_fn",
                                        self->start(self->arg, &attempt));
    if (!error && !attempt) {
        gyre_loop_log_limited(get_loop(self), GYRE_LOG_ERROR,
                              "gyre_future_retry: start returned 0 and no future");
        gyre_promise_fail(self->base.target, -EINVAL);
    } else if (error) {
        handle_failure(self, error);
    } else {
        gyre__operation *operation = self->base.operations;
        gyre_future_release(operation->future);
        operation->future = attempt;
        gyre__combinator_listen(&self->base, attempt, &operation->result_listener,
                                on_attempt_complete);
    }
}

/* Runs before the first attempt, and after each failed one. */
static void resume_on_loop(gyre_deferred *deferred) {
    retry_state *self = GYRE__CONTAINER(deferred, retry_state, deferred);
    if (is_pending(self)) {
        gyre_future *attempt = self->base.operations->future;
        if (attempt)
            handle_failure(self, gyre_future_peek_status(attempt));
        else
            start_attempt(self);
    }
    gyre__combinator_release(&self->base);
}

static void on_backoff_timer(void *arg, int status) {
    retry_state *self = arg;
    if (status)
        gyre_promise_fail(self->base.target, status);
    else if (is_pending(self))
        start_attempt(self);
}

static void on_timeout_complete(void *arg, gyre_future *timeout) {
    retry_state *self = arg;
    if (gyre_future_peek_status(timeout))
        gyre_promise_fail(self->base.target, gyre_future_peek_status(timeout));
    gyre__combinator_release(&self->base);
}

static void on_retry_complete(void *arg, gyre_future *target) {
    retry_state *self = arg;
    gyre_timer_stop(&self->backoff_timer);
    gyre_promise_finish(self->finished, 0, (gyre_value){});
    if (gyre_future_peek_status(target)) gyre__combinator_abandon(&self->base, nullptr);
    gyre__combinator_release(&self->base);
}

int gyre_future_retry_sized(gyre_loop *loop, gyre_attempt_fn start, void *arg,
                            gyre_discard_fn discard, int64_t timeout,
                            const gyre_retry_options *options, size_t size, gyre_future **future) {
    gyre__validator validator = {.function = "gyre_future_retry"};
    gyre_retry_options resolved = resolve_options(&validator, options, size);
    gyre__validate_not_null(&validator, "start", start);
    gyre__validate_not_null(&validator, "future", future);
    gyre__validate_range(&validator, "timeout", timeout, 1, INT64_MAX, " or GYRE_FOREVER");
    gyre__combinator *base = nullptr;
    int error = gyre__validator_report(&validator, loop);
    if (!error) error = gyre__combinator_new(loop, sizeof(retry_state), 1, discard, &base);
    if (error) return error;
    retry_state *self = (retry_state *)base;
    self->start = start;
    self->arg = arg;
    self->options = resolved;
    self->deferred.run = resume_on_loop;
    gyre_timer_init(&self->backoff_timer, loop, on_backoff_timer, self);

    gyre_future *target = gyre__combinator_get_future(base), *timeout_future = nullptr;
    error = gyre_promise_new(loop, &self->finished);
    if (!error)
        error = gyre_future_timeout(gyre_promise_future(self->finished), timeout, &timeout_future);
    if (error) {
        gyre_promise_release(self->finished);
        gyre__combinator_release(base);
        return error;
    }
    *future = gyre_future_retain(target);
    gyre__combinator_listen(base, target, &base->target_listener, on_retry_complete);
    gyre__combinator_listen(base, timeout_future, &self->timeout_listener, on_timeout_complete);
    gyre_future_release(timeout_future);
    gyre_loop_defer(loop, &self->deferred); /* takes the reference */
    return 0;
}
