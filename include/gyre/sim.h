/** @file
 * Deterministic simulation. Link with gyre::testing.
 *
 * gyre_sim_run calls a scenario once for each seed. Everything that the scenario does with gyre
 * (loops, groups, pools, timers, futures, TCP and Unix servers and clients) runs on the calling
 * thread, in virtual time, over an in-memory network. The seed determines every choice. So a seed
 * always gives the same run, provided that the scenario keeps no state between runs and uses no
 * other source of randomness or time.
 *
 * The threads that gyre would start are scheduled cooperatively. They switch only where gyre waits,
 * or between a loop's callbacks, and they share the program's thread-local variables. A scenario
 * must therefore not start threads of its own or hold a lock while it waits. Objects that are
 * created in a run must not be used after that run.
 *
 * Any code inside a run may call the functions other than gyre_sim_run. Outside a run they
 * abort. */
#ifndef GYRE_SIM_H
#define GYRE_SIM_H

#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/log.h>
#include <stddef.h>

/** The faults that can be injected. Each seed gives each fault its own rate, which may be zero. */
enum gyre_sim_fault {
    GYRE_SIM_DELAYS = 1 << 0,         /**< Jitter: 200 ms for packets, 20 ms for threads. */
    GYRE_SIM_SHORT_IO = 1 << 1,       /**< Short reads and writes, and small socket buffers. */
    GYRE_SIM_RESETS = 1 << 2,         /**< Both ends of a TCP connection are reset. */
    GYRE_SIM_PARTITIONS = 1 << 3,     /**< gyre_sim_partition, for up to 30 minutes. */
    GYRE_SIM_REFUSALS = 1 << 4,       /**< A TCP connection is refused although a server listens. */
    GYRE_SIM_NO_DESCRIPTORS = 1 << 5, /**< Opening a socket or a selector fails with -EMFILE. */
    GYRE_SIM_NO_MEMORY = 1 << 6,      /**< gyre's default allocator fails. */
    GYRE_SIM_NETWORK = (1 << 5) - 1,  /**< The five faults from DELAYS to REFUSALS. */
    GYRE_SIM_STALLS = 1 << 7,         /**< A loop or a pool's thread blocks for up to 100 s. */
    GYRE_SIM_STOPS = 1 << 8,          /**< gyre_sim_stop_process, for up to 100 s. */
    GYRE_SIM_SLOW_READERS = 1 << 9,   /**< A TCP send queue drains at as little as 2 KiB/s. */
    GYRE_SIM_ROUND_TRIPS = 1 << 10,   /**< gyre_sim_set_round_trip, with 1 to 400 ms. */
    /** The faults that delay a program, but do not themselves break a connection. */
    GYRE_SIM_TIMING =
        GYRE_SIM_STALLS | GYRE_SIM_STOPS | GYRE_SIM_SLOW_READERS | GYRE_SIM_ROUND_TRIPS,
    GYRE_SIM_DEFAULT = GYRE_SIM_NETWORK | GYRE_SIM_TIMING,
    GYRE_SIM_ALL = (1 << 11) - 1
};

/** Zero selects the default of each field. */
typedef struct gyre_sim_options {
    /** The name in log lines. Default "simulation". */
    const char *name;
    /** The number of seeds to run (default 1), and the first of them (default 1). The environment
     * variable GYRE_SEED overrides both, with one seed (`7`) or a range (`1-5000`). */
    uint64_t seeds, first_seed;
    /** A bitmask of gyre_sim_fault values, or GYRE_OFF. Default GYRE_SIM_DEFAULT. The order of the
     * threads depends on the seed even without faults. */
    int faults;
    /** A run fails if it takes more virtual time than this. Default 24 hours; GYRE_OFF disables the
     * limit. */
    int64_t time_limit;
    /** The CPU count that groups and pools detect, up to 1,024. Default 2. */
    size_t cpus;
    /** Receives failures at GYRE_LOG_ERROR, and each run's event log at GYRE_LOG_INFO. The event
     * log has the run's faults and connections, and the lines that gyre would write to standard
     * error. By default, failures go to standard error, and the event log goes there only if
     * GYRE_SEED is a single seed. */
    gyre_logger logger;
} gyre_sim_options;

typedef struct gyre_sim_report {
    uint64_t runs;   /**< The number of runs, including a failed run. */
    uint64_t faults; /**< The number of faults injected in all runs. */
    /** The last run's seed, its duration in virtual time, and a hash of its events. */
    uint64_t seed;
    int64_t duration;
    uint64_t fingerprint;
    /** The reason why the last run failed, or an empty string. */
    char failure[256];
} gyre_sim_report;

/** The equivalent of `main` for a run, so it may block. Returns 0 if the run passes. */
typedef int (*gyre_sim_scenario)(void *arg);

/** The implementation of gyre_sim_run. The sizes let later versions extend the structs. */
GYRE_API int gyre_sim_run_sized(const gyre_sim_options *options, size_t size,
                                gyre_sim_scenario scenario, void *arg, gyre_sim_report *report,
                                size_t report_size);

/** Runs `scenario` with each seed, until a run fails. Any thread may call this function, but a
 * process runs one simulation at a time. `options` and `report` may be NULL.
 *
 * A run also fails if all its threads block with no timeout, if it exceeds `time_limit`, or if it
 * leaks a thread, a socket or memory from gyre's default allocator. The memory of a failed run is
 * never freed. Every failure logs the command that replays the run. To print that command after a
 * crash or an exit too, this function catches SIGSEGV, SIGBUS, SIGFPE, SIGILL and SIGABRT while it
 * runs, and then passes the signal on. It also raises the soft limit on descriptors while it runs,
 * because each simulated socket uses a real descriptor.
 * @return 0 if all runs passed; 1 if a run failed; -EINVAL, with a log line that names the option
 * or GYRE_SEED; -EBUSY if a simulation is already running. */
static inline int gyre_sim_run(const gyre_sim_options *options, gyre_sim_scenario scenario,
                               void *arg, gyre_sim_report *report) {
    return gyre_sim_run_sized(options, sizeof *options, scenario, arg, report, sizeof *report);
}

/** Ends the run as a failure, with a printf-style message. */
GYRE_API __attribute__((noreturn, format(printf, 1, 2))) void gyre_sim_fail(const char *format,
                                                                            ...);

/** Fails the run unless `condition` is true. The message has the file, line and expression. */
#define GYRE_SIM_CHECK(condition)                                                                  \
    ((condition) ? (void)0 : gyre_sim_fail("%s:%d: %s is false", __FILE__, __LINE__, #condition))

/** Writes a printf-style line to the run's event log. */
GYRE_API __attribute__((format(printf, 1, 2))) void gyre_sim_note(const char *format, ...);

/** Returns a pseudo-random number below `bound`, determined by the seed. A `bound` of 0 allows any
 * 64-bit value. */
GYRE_API uint64_t gyre_sim_random(uint64_t bound);

/** Blocks the calling thread for `duration` of virtual time, while the other threads run. */
GYRE_API void gyre_sim_sleep(int64_t duration);

/** From this call on, injects only the faults that are in both `faults` and the options. 0 allows
 * none, which is useful during setup and for checking that a program recovers. */
GYRE_API void gyre_sim_allow(int faults);

/** Partitions the servers on `port` for `duration`: no TCP traffic reaches or leaves them. The
 * traffic arrives after the partition, unless its sender has failed with -ETIMEDOUT, which takes as
 * long as on Linux. An idle channel with `keepalive` also times out. A new `duration` replaces the
 * previous one, so 0 ends a partition. */
GYRE_API void gyre_sim_partition(uint16_t port, int64_t duration);

/** Sets the round-trip time of TCP connections to the servers on `port`. It overrides the seed's
 * choice, and applies whichever faults are allowed. Data, a FIN, a reset and an acknowledgement
 * each take half of `round_trip`, and a connect takes all of it. The run fails unless `round_trip`
 * is from 0 to 1 minute. */
GYRE_API void gyre_sim_set_round_trip(uint16_t port, int64_t round_trip);

/** Stops the threads of the loops, groups and pools named `name` for `duration`, as SIGSTOP or a
 * paused virtual machine would. The clock advances, and their sockets still receive and acknowledge
 * data. If the caller is one of those threads, it stops when it next waits. A stop that is in
 * progress can only be extended. The run fails if `name` is NULL. */
GYRE_API void gyre_sim_stop_process(const char *name, int64_t duration);

/** The result of gyre_get_wall_time at the start of each run: 2030-01-01 00:00:00 UTC. */
#define GYRE_SIM_WALL_EPOCH INT64_C(1893456000000000000)

/** Adds `change`, which may be negative, to the wall clock, as an administrator or NTP would. The
 * run fails if the clock would be before 1970 or after 2200. */
GYRE_API void gyre_sim_step_wall_clock(int64_t change);

/** Suspends the whole simulated system for `duration`, and returns at once. As on Linux, the wall
 * clock advances and the monotonic clock does not, so only wall timers notice. The run fails if
 * `duration` is negative. */
GYRE_API void gyre_sim_suspend(int64_t duration);

#endif
