/** @file
 * Running a loop on the caller's thread, alone or inside another loop.
 *
 * These functions require a loop that was created with `.caller_run = true`, and return -EINVAL for
 * any other loop. The loop belongs to the first thread that runs it. On other threads, the
 * functions return GYRE_EWRONGTHREAD. Between turns, the owning thread may call loop-only
 * functions. */
#ifndef GYRE_EMBED_H
#define GYRE_EMBED_H

#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/types.h>

/** Runs the loop until it has been shut down and has terminated.
 * @return 0; the loop's failure; -EDEADLK inside one of its callbacks. */
GYRE_API int gyre_loop_run(gyre_loop *loop);

/** Runs one turn, which sleeps for at most `timeout`. 0 never sleeps, and GYRE_FOREVER sets no
 * limit.
 * @return 0; GYRE_ESHUTDOWN if the loop has terminated, in this turn or earlier; -EDEADLK inside
 * one of its callbacks. */
GYRE_API int gyre_loop_run_once(gyre_loop *loop, int64_t timeout);

/** Returns a descriptor that is readable when the loop has I/O or tasks. A host loop waits for the
 * descriptor, at most until gyre_loop_next_deadline, and then calls `gyre_loop_run_once(loop, 0)`.
 * The descriptor does not change when the selector is rebuilt, and stays open until the loop's
 * memory is freed. Loop only.
 * @return The descriptor, which the loop owns; -EMFILE; -ENOMEM; GYRE_ESHUTDOWN. */
GYRE_API int gyre_loop_fd(gyre_loop *loop);

/** Returns when the loop needs its next turn if the descriptor does not become readable: a time on
 * the loop's clock, which may be in the past, or GYRE_FOREVER. Call this before every wait, because
 * starting a timer changes the result. Loop only. On any error the result is 0, and the next
 * gyre_loop_run_once returns that error. */
GYRE_API int64_t gyre_loop_next_deadline(gyre_loop *loop);

/** Returns gyre_loop_next_deadline as a timeout for poll: milliseconds from now, rounded up, or -1
 * for no deadline. */
GYRE_API int gyre_loop_timeout_ms(gyre_loop *loop);

#endif
