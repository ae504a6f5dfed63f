#include "testing/channel/virtual_loop.h"

#include "base/clock.h"
#include "util/math.h"
#include <gyre/embed.h>
#include <gyre/shutdown.h>
#include <stdlib.h>

static int64_t read_clock(void *context) {
    /* Relaxed, here and in advance_clock: `now` publishes no other memory. */
    return atomic_load_explicit(&((gyre__virtual_loop *)context)->now, memory_order_relaxed);
}

static void advance_clock(gyre__virtual_loop *self, int64_t time) {
    atomic_store_explicit(&self->now, GYRE__MAX(time, read_clock(self)), memory_order_relaxed);
}

int gyre__virtual_loop_new(gyre_allocator allocator, gyre_logger logger,
                           gyre__virtual_loop **virtual_loop) {
    gyre__virtual_loop *self = calloc(1, sizeof *self);
    if (!self) return -ENOMEM;
    self->ref_count = 1;
    gyre_loop_options options = {.name = "test",
                                 .caller_run = true,
                                 .allocator = allocator,
                                 .clock = {read_clock, self},
                                 .logger = logger};
    int error = gyre_loop_new(&options, &self->loop);
    if (error) {
        free(self);
        return error;
    }
    /* The first turn binds the loop to the calling thread. */
    gyre_loop_run_once(self->loop, 0);
    *virtual_loop = self;
    return 0;
}

void gyre__virtual_loop_release(gyre__virtual_loop *self) {
    if (--self->ref_count) return;
    /* Uses a timeout of 0, because the virtual clock does not advance during gyre_loop_free. */
    gyre_loop_shutdown(self->loop, 0, 0, nullptr);
    gyre_loop_free(self->loop);
    free(self);
}

void gyre__virtual_loop_advance(gyre__virtual_loop *self, int64_t duration,
                                void (*before_turn)(void *arg), void *arg) {
    int64_t end_time = GYRE__MIN(gyre_time_after(read_clock(self), duration), GYRE_FOREVER - 1);
    for (int64_t deadline = 0; deadline <= end_time;
         deadline = gyre_loop_next_deadline(self->loop)) {
        advance_clock(self, deadline);
        before_turn(arg);
        if (gyre_loop_run_once(self->loop, 0)) break;
    }
    advance_clock(self, end_time);
}
