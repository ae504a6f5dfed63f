/** @file
 * Select strategies, which decide at the start of each turn whether the loop may sleep. */
#ifndef GYRE_STRATEGY_H
#define GYRE_STRATEGY_H

#include <gyre/api.h>
#include <gyre/types.h>

typedef enum gyre_select {
    GYRE_SELECT_BLOCK, /**< Sleep until there is I/O, a task or a due timer. */
    GYRE_SELECT_POLL,  /**< Collect the I/O that is ready now. */
    GYRE_SELECT_AGAIN  /**< Run nothing, and start the turn again. */
} gyre_select;

typedef struct gyre_strategy {
    /** Called on the loop. `has_work` says whether a task, listener or due timer is pending. */
    gyre_select (*decide)(void *context, gyre_loop *loop, bool has_work);
    void *context;
} gyre_strategy;

/** Polls if work is pending, and otherwise blocks. If recent tasks have arrived at short intervals
 * and the process has more than one CPU, it spins for up to 20 µs before blocking. While another
 * thread submits continuously, it delays each turn by a few microseconds, so that tasks run in
 * batches. Loop only. A custom strategy may call it. */
GYRE_API gyre_select gyre_select_default(void *context, gyre_loop *loop, bool has_work);

/** Polls if work is pending, and otherwise blocks without spinning. Any thread. */
GYRE_API gyre_select gyre_select_no_spin(void *context, gyre_loop *loop, bool has_work);

/** Always polls, which uses a whole CPU and gives the lowest latency. Any thread. */
GYRE_API gyre_select gyre_select_busy(void *context, gyre_loop *loop, bool has_work);

#endif
