/** @file
 * A watchdog is a thread that reports a callback that blocks its loop for too long, while the
 * callback is still running.
 *
 * The watchdog samples its loops four times per `limit`, using the real clock. It sends no signal
 * and does not interrupt the callback. It sees callbacks from each loop's next turn on, and may
 * miss those of the turn in which it starts. */
#ifndef GYRE_WATCHDOG_H
#define GYRE_WATCHDOG_H

#include <gyre/group.h>

/** A watchdog for one or more loops. gyre_watchdog_free stops and frees it. */
typedef struct gyre_watchdog gyre_watchdog;

/** Describes a blocked callback. It is valid until `report` returns. No string is NULL. */
typedef struct gyre_stall {
    gyre_loop *loop;
    /** How long the callback has been seen running. This is up to `limit` / 4 below the true time.
     */
    int64_t duration;
    /** "task", "call", "timer", "listener", "watcher", "signal", "handler" or "callback". If gyre's
     * own code is blocked, for example by a slow disk, "I/O" or "internal". */
    const char *kind;
    /** The address of the innermost blocked callback, or 0. */
    uintptr_t address;
    /** The function's name, also for a static function. Empty if its file has been stripped. */
    const char *function;
    /** The function's file and offset, such as "server+0x1a2b", for addr2line; or empty. */
    const char *place;
    /** A handler's name or a span's label; or empty. */
    const char *label;
    /** The whole report as one line, including the enclosing callbacks. */
    const char *text;
} gyre_stall;

/** Zero selects the default of each field. */
typedef struct gyre_watchdog_options {
    /** How long a callback may run before it is reported. At least 1 ms. Default 1 s. */
    int64_t limit;
    /** Called on the watchdog's thread, once for each blocked callback. By default, `text` is
     * written to the loop's log as a warning. */
    void (*report)(void *context, const gyre_stall *stall);
    void *context;
} gyre_watchdog_options;

/** Called by the inline wrappers below, which pass the struct sizes so that the structs can grow.
 */
GYRE_API int gyre_watchdog_new_sized(gyre_loop *const *loops, size_t count,
                                     const gyre_watchdog_options *options, size_t size,
                                     gyre_watchdog **watchdog);
GYRE_API int gyre_group_watchdog_new_sized(const gyre_group *group,
                                           const gyre_watchdog_options *options, size_t size,
                                           gyre_watchdog **watchdog);

/** Starts one thread that watches `count` loops, using the first loop's allocator and thread
 * factory. Any thread. `options` may be NULL. The watchdog does not keep the loops running, and may
 * be freed before or after them. The loops' loggers and allocators must stay valid until it is
 * freed.
 * @return 0; -EINVAL if `count` is 0, or with a log line that names an invalid option; -ENOMEM; the
 * error of starting the thread, such as -EAGAIN. */
static inline int gyre_watchdog_new(gyre_loop *const *loops, size_t count,
                                    const gyre_watchdog_options *options,
                                    gyre_watchdog **watchdog) {
    return gyre_watchdog_new_sized(loops, count, options, sizeof *options, watchdog);
}

/** gyre_watchdog_new for a group's loops. */
static inline int gyre_group_watchdog_new(const gyre_group *group,
                                          const gyre_watchdog_options *options,
                                          gyre_watchdog **watchdog) {
    return gyre_group_watchdog_new_sized(group, options, sizeof *options, watchdog);
}

/** Stops the thread, waits for a report in progress, and frees the watchdog. Any thread. NULL is
 * ignored.
 * @return 0; -EDEADLK inside `report`, or GYRE_EFORKED in a forked child, in which cases it does
 * nothing. */
GYRE_API int gyre_watchdog_free(gyre_watchdog *watchdog);

#endif
