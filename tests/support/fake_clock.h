/* A clock that advances only when a test changes `now`. */
#pragma once

#include <gyre/clock.h>
#include <stdatomic.h>

typedef struct {
    _Atomic int64_t now;
    atomic_long reads;
} fake_clock;

gyre_clock get_clock_interface(fake_clock *clock);
