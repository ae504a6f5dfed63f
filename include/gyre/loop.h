/** @file
 * A loop is one thread that runs tasks, timers, listeners and I/O callbacks, one at a time. A turn
 * is one iteration of the loop.
 *
 * "Loop only" marks a function that must be called on the loop's thread. On another thread, the
 * function logs its name and returns GYRE_EWRONGTHREAD. Until a caller-run loop first runs, the
 * thread that created it may call such functions.
 *
 * A loop, group or pool belongs to the process that created it. In a forked child, calls on it and
 * on its futures log an error and return GYRE_EFORKED, and it cannot be freed. */
#ifndef GYRE_LOOP_H
#define GYRE_LOOP_H

#include <gyre/allocator.h>
#include <gyre/backend.h>
#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/log.h>
#include <gyre/strategy.h>
#include <gyre/thread.h>
#include <gyre/types.h>
#include <stddef.h>

/** The value of gyre_loop_options.cpu for the CPU that the kernel numbers `index`. */
#define GYRE_CPU(index) ((index) + 1)

/** Is notified when a loop rejects one of the program's tasks. It is not called for gyre's internal
 * tasks. */
typedef struct gyre_rejection_handler {
    /** Called on the submitting thread with no lock held, before the submission returns `error`.
     * The submitter still owns `arg`. */
    void (*rejected)(void *context, void *arg, int error);
    void *context;
} gyre_rejection_handler;

/** Zero selects the default of each field. */
typedef struct gyre_loop_options {
    /** The name of the thread (truncated to 15 bytes) and the prefix of log lines (63 bytes). The
     * string is copied. Default "gyre". */
    const char *name;
    /** If true, the loop starts no thread, and the caller runs it. See gyre/embed.h.
     */
    bool caller_run;
    /** Pins the thread to the CPU given as GYRE_CPU(index). Default: any CPU that the process may
     * use. */
    int cpu;
    /** The thread's stack size in bytes. Default: the C library's. */
    size_t stack_size;
    gyre_thread_factory thread_factory;
    /** The maximum number of pending tasks, or GYRE_OFF. Default 16,777,216. A limit of 65,536 or
     * more can be exceeded slightly if the loop and another thread submit at the same moment.
     *
     * The value also limits other threads' pending timer requests (clamped to 1,024 to 1,048,576)
     * and their due listeners (clamped to 1,024 to 262,144). After a rejection, each of these two
     * limits is at most 16,384 until no such request is pending. */
    int64_t task_limit;
    gyre_rejection_handler rejection_handler;
    /** The percentage of a busy turn that is given to I/O, 1 to 100. Default 50. */
    int io_ratio;
    /** The selector is rebuilt after this many consecutive waits that return early with no event,
     * or this many events from closed descriptors. GYRE_OFF disables this. Default 512. */
    int rebuild_threshold;
    /** Default gyre_select_default. */
    gyre_strategy strategy;
    gyre_allocator allocator;
    gyre_clock clock;
    gyre_logger logger;
    gyre_backend backend;
    /** Records where buffers, futures and channels are created, as gyre/leaks.h describes. Setting
     * the environment variable GYRE_TRACK_LEAKS to 1 enables this for every loop. */
    bool track_leaks;
} gyre_loop_options;

enum { GYRE_LAG_BUCKETS = 24 };

/** Returns the maximum lag in a bucket of gyre_loop_stats.lag: 1 µs, 2 µs, 4 µs and so on, and
 * GYRE_FOREVER for the last. */
static inline int64_t gyre_lag_bound(size_t bucket) {
    return bucket < GYRE_LAG_BUCKETS - 1 ? GYRE_US(1) << bucket : GYRE_FOREVER;
}

/** Totals since the loop was created, unless a field is marked as a current value. Times are on the
 * loop's clock. Timers, bytes, busy times and lag are updated once in each turn. */
typedef struct gyre_loop_stats {
    uint64_t turns;
    uint64_t wakeups; /**< Sleeps that another thread ended with a system call. */
    uint64_t spins;   /**< Times that the default strategy spun for a task instead of sleeping. */
    uint64_t tasks_run;
    uint64_t tasks_waiting; /**< Current value. */
    uint64_t rebuilds;
    uint64_t timers_fired;
    uint64_t timers_waiting; /**< Current value. */
    uint64_t channels_opened;
    uint64_t channels_open;  /**< Current value. */
    uint64_t bytes_received; /**< Counted by channels, before any handler. */
    uint64_t bytes_sent;     /**< Counted by channels, after every handler. */
    uint64_t buffer_bytes;   /**< Current size of the buffer pool, in use or cached. */
    int64_t io_time;         /**< Time in I/O and its callbacks. */
    int64_t task_time;       /**< Time in tasks, timers, listeners and flushes. */
    int64_t sleep_time;      /**< Includes the current sleep. */
    /** A histogram of turns by lag: the time from the end of the wait to the end of the turn,
     * during which new events are not handled. gyre_lag_bound gives each bucket's upper bound. */
    uint64_t lag[GYRE_LAG_BUCKETS];
} gyre_loop_stats;

/** The inline wrappers below pass the struct size, so that later versions can add fields.
 */
GYRE_API int gyre_loop_new_sized(const gyre_loop_options *options, size_t size, gyre_loop **loop);
GYRE_API void gyre_loop_get_stats_sized(const gyre_loop *loop, gyre_loop_stats *stats, size_t size);

/** Creates a loop, whose thread starts on first use. Any thread. `options` may be NULL. The caller
 * gets one reference, and usually releases it with gyre_loop_free.
 * @return 0; -EINVAL, with a log line that names the option; -ENOMEM; -EMFILE or -ENFILE; if
 * io_uring was requested and is unavailable, the kernel's error or -ENOTSUP, with a log line that
 * gives the cause. */
static inline int gyre_loop_new(const gyre_loop_options *options, gyre_loop **loop) {
    return gyre_loop_new_sized(options, sizeof *options, loop);
}

/** Shuts the loop down gracefully (no quiet period, GYRE_DEFAULT_SHUTDOWN_TIMEOUT), waits until its
 * thread has exited, and releases the caller's reference. An earlier shutdown request keeps its
 * quiet period and timeout. Any thread, but not inside the loop's callbacks. NULL is ignored.
 *
 * A caller-run loop that belongs to this thread, or to no thread yet, runs inside this call until
 * it terminates. If it belongs to another thread, that thread must keep running it.
 * @return 0; the loop's failure, in which case the reference is still released; -EDEADLK inside a
 * callback or a job of the loop's default pool, in which case nothing is done. */
GYRE_API int gyre_loop_free(gyre_loop *loop);

/** Takes another reference, which keeps the loop safe to call even after it has terminated. Any
 * thread. Returns `loop`. */
GYRE_API gyre_loop *gyre_loop_retain(gyre_loop *loop);

/** Releases a reference. Releasing the last reference starts the same shutdown as gyre_loop_free,
 * but does not wait for the loop's thread. A caller-run loop that no thread is running at that
 * moment runs inside this call until it terminates. Any thread. NULL is ignored. */
GYRE_API void gyre_loop_release(gyre_loop *loop);

/** Returns the loop whose callback is running on this thread, or NULL. The result is borrowed. Any
 * thread. */
GYRE_API gyre_loop *gyre_loop_current();

/** Returns whether this thread is the loop's thread. False after termination. Any thread.
 */
GYRE_API bool gyre_loop_in_thread(const gyre_loop *loop);

/** Returns whether `thread` is the loop's thread. Any thread. */
GYRE_API bool gyre_loop_is_thread(const gyre_loop *loop, pthread_t thread);

/** Returns the loop's group, borrowed, or NULL if the loop has no group or the group has been
 * freed. Any thread. */
GYRE_API gyre_group *gyre_loop_group(const gyre_loop *loop);

/** Returns the loop's name, which is valid as long as the loop. Any thread. */
GYRE_API const char *gyre_loop_name(const gyre_loop *loop);

/** Returns the time on the loop's clock. In the loop's callbacks this is a cached time, which does
 * not change until the callback returns. Elsewhere the function reads the clock. Any thread. */
GYRE_API int64_t gyre_loop_now(const gyre_loop *loop);

/** Sets the I/O ratio from the next turn on. Any thread.
 * @return 0; -EINVAL if `ratio` is not from 1 to 100. */
GYRE_API int gyre_loop_set_io_ratio(gyre_loop *loop, int ratio);

/** Returns the I/O ratio. Any thread. */
GYRE_API int gyre_loop_io_ratio(const gyre_loop *loop);

/** Asks the loop to move every watcher and channel to a new selector. Any thread. `done`, unless
 * NULL, receives a future for the caller to release. The future fails if no new selector could be
 * opened, in which case the old selector stays in use.
 * @return As gyre_loop_call. */
GYRE_API int gyre_loop_rebuild(gyre_loop *loop, gyre_future **done);

/** Reads the loop's counters. They are read one by one, not as an atomic snapshot. Any thread. */
static inline void gyre_loop_get_stats(const gyre_loop *loop, gyre_loop_stats *stats) {
    gyre_loop_get_stats_sized(loop, stats, sizeof *stats);
}

#endif
