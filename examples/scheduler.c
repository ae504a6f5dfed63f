/* Timers, futures and the thread pool: a loop runs its timers while blocking work runs in the
 * pool. */
#include "support/check.h"
#include "support/flags.h"

#include <gyre/gyre.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A periodic function cancels its schedule by returning an error. */
static int count_down(void *arg, gyre_value *) {
    int *remaining_count = arg;
    printf("countdown: %d\n", *remaining_count);
    return --*remaining_count > 0 ? 0 : -ECANCELED;
}

static int print_text(void *text, gyre_value *) {
    puts(text);
    return 0;
}

/* Blocks, so it must run in a thread pool. The future frees the result. */
static int look_up_value(void *, gyre_value *result) {
    usleep(50000);
    int *value = malloc(sizeof *value);
    if (!value) return -ENOMEM;
    *value = 42;
    *result = (gyre_value){.pointer = value, .destroy = free};
    return 0;
}

/* Runs on the loop's thread. */
static void on_lookup_done(void *, gyre_future *lookup) {
    exit_on_error(gyre_future_status(lookup), "look up the value");
    printf("pool: the value is %d\n", *(const int *)gyre_future_value(lookup));
}

static void time_out_and_cancel_timer(gyre_loop *loop) {
    gyre_future *scheduled;
    gyre_future *with_timeout;
    exit_on_error(gyre_loop_schedule(loop, GYRE_HOURS(1), print_text, "an hour passed", &scheduled),
                  "schedule");
    exit_on_error(gyre_future_timeout(scheduled, GYRE_MS(30), &with_timeout), "set a timeout");
    printf("timeout: %s\n", gyre_errname(gyre_future_wait(with_timeout, GYRE_FOREVER)));

    /* The timeout fails only `with_timeout`. `scheduled` is still pending. */
    exit_on_error(gyre_future_cancel(scheduled), "cancel");
    printf("cancel: %s\n", gyre_errname(gyre_future_status(scheduled)));
    gyre_future_release(with_timeout);
    gyre_future_release(scheduled);
}

int main(int argc, char **argv) {
    parse_flags(argc, argv, "Shows timers, futures and the blocking pool.", nullptr, nullptr);
    gyre_loop *loop;
    gyre_pool *pool;
    exit_on_error(gyre_loop_new(nullptr, &loop), "create a loop");
    exit_on_error(gyre_pool_new(nullptr, &pool), "create a pool");

    int remaining_count = 3;
    gyre_future *countdown;
    exit_on_error(gyre_loop_schedule_fixed_rate(loop, 0, GYRE_MS(40), count_down, &remaining_count,
                                                &countdown),
                  "schedule");

    gyre_future *lookup;
    exit_on_error(gyre_pool_submit(pool, loop, look_up_value, nullptr, &lookup),
                  "submit to the pool");
    exit_on_error(gyre_future_listen(lookup, on_lookup_done, nullptr), "listen");
    gyre_future_release(lookup);

    time_out_and_cancel_timer(loop);

    /* Shutdown waits for the pool's jobs, but would cancel the countdown. */
    gyre_future_wait(countdown, GYRE_FOREVER);
    gyre_future_release(countdown);
    exit_on_error(gyre_loop_free(loop), "shut down");
    exit_on_error(gyre_pool_free(pool), "free the pool");
    puts("done");
    return 0;
}
