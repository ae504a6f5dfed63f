/* gyre_future_new_at_wall_time. */
#include <gyre/promise.h>
#include <gyre/services.h>
#include <gyre/wall_timer.h>

typedef struct {
    gyre_deferred start; /* first, so that its address is the struct's */
    gyre_promise *promise;
    int64_t wall_time;
    gyre_wall_timer timer;
    gyre_listener listener; /* frees this struct */
} wall_time_wait;

static void complete_promise(void *promise, int status) {
    if (status)
        gyre_promise_fail(promise, status == GYRE_ESHUTDOWN ? -ECANCELED : status);
    else
        gyre_promise_succeed(promise, nullptr, nullptr);
}

static void free_wait(void *arg, gyre_future *future) {
    wall_time_wait *self = arg;
    gyre_promise *promise = self->promise;
    gyre_wall_timer_stop(&self->timer);
    gyre_buffer_pool_free(gyre_loop_buffers(gyre_future_loop(future)), self, sizeof *self);
    gyre_promise_release(promise);
}

static void start_timer(gyre_deferred *start) {
    wall_time_wait *self = (wall_time_wait *)start;
    int error = gyre_wall_timer_start_at(&self->timer, self->wall_time);
    if (error) complete_promise(self->promise, error);
    gyre_future_attach(gyre_promise_future(self->promise), &self->listener, free_wait, self);
}

int gyre_future_new_at_wall_time(gyre_loop *loop, int64_t wall_time, gyre_future **future) {
    gyre_promise *promise = nullptr;
    int error = gyre_promise_new(loop, &promise);
    if (error) return error;
    wall_time_wait *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *self);
    if (!self) {
        gyre_promise_release(promise);
        return -ENOMEM;
    }
    *self = (wall_time_wait){.start.run = start_timer, .promise = promise, .wall_time = wall_time};
    gyre_wall_timer_init(&self->timer, loop, complete_promise, promise);
    *future = gyre_future_retain(gyre_promise_future(promise));
    gyre_loop_defer(loop, &self->start);
    return 0;
}
