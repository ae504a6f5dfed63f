#include "support/fake_clock.h"

static int64_t read_clock(void *context) {
    fake_clock *clock = context;
    /* Relaxed, so that ThreadSanitizer sees no synchronization that the real clock lacks. */
    atomic_fetch_add_explicit(&clock->reads, 1, memory_order_relaxed);
    return atomic_load_explicit(&clock->now, memory_order_relaxed);
}

gyre_clock get_clock_interface(fake_clock *clock) {
    return (gyre_clock){read_clock, clock};
}
