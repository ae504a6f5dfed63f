/** @file
 * Watching a descriptor for readiness. Watchers are level-triggered: the callback repeats while the
 * descriptor is ready, in rotation with the loop's other I/O.
 *
 * Free or move a watcher before closing its descriptor if you can. If a library closes the
 * descriptor first, do so before returning to the loop. That is safe even if the number has been
 * reused meanwhile. If a duplicate keeps the closed file open and ready, as in a forked child, the
 * loop rebuilds its selector to stop the events. */
#ifndef GYRE_WATCHER_H
#define GYRE_WATCHER_H

#include <gyre/error.h>
#include <gyre/types.h>

/** Reports a descriptor's readiness, from gyre_watcher_new. */
typedef struct gyre_watcher gyre_watcher;

/** Interests and events. GYRE_HANGUP and GYRE_IO_ERROR are only events. They are reported together
 * with the whole interest set, so that the next read or write returns the cause. */
enum { GYRE_READABLE = 1, GYRE_WRITABLE = 2, GYRE_HANGUP = 4, GYRE_IO_ERROR = 8 };

/** If `status` is 0, `events` says what is ready. Otherwise this is the last call, and `status` is
 * -ECANCELED when the loop terminates, or the error that prevented a rebuild from moving the
 * watcher. The owner must still free the watcher. */
typedef void (*gyre_watcher_fn)(void *arg, int status, unsigned events);

/** Watches `fd`, which the caller still owns. Loop only.
 * @return 0; -EINVAL for a null function or an unknown interest; -EBADF; -EPERM for a descriptor
 * that cannot be polled, such as a regular file; -EEXIST if this loop already watches it; -ENOMEM;
 * -ENOSPC at the system's limit of watches; GYRE_ESHUTDOWN; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_watcher_new(gyre_loop *loop, int fd, unsigned interest, gyre_watcher_fn fn,
                              void *arg, gyre_watcher **watcher);

/** Changes the interest set, which also affects the current turn. With an empty set the watcher
 * reports nothing, not even a hang-up. Loop only.
 * @return 0; -EINVAL; -EBADF if the descriptor was closed; the error of the watcher's last call;
 * GYRE_ESHUTDOWN; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_watcher_set_interest(gyre_watcher *watcher, unsigned interest);

/** Makes the watcher watch the file that `fd` refers to now, with `interest`. That may be the same
 * file as before, another descriptor, or a new file with the old number, so call this after any
 * call of a library that may replace its socket, such as PQconnectPoll. No event of an earlier file
 * follows. Loop only, including the watcher's own callback.
 * @return As gyre_watcher_new. After -EINVAL, GYRE_ESHUTDOWN or GYRE_EWRONGTHREAD nothing has
 * changed. After any other error the watcher watches nothing, and gyre_watcher_set_interest returns
 * that error, until this function succeeds. */
GYRE_API int gyre_watcher_set_fd(gyre_watcher *watcher, int fd, unsigned interest);

/** Stops and frees the watcher. No callback follows. Loop only, including the watcher's own
 * callback, or any thread once the loop has terminated. NULL is ignored.
 * @return 0; GYRE_EWRONGTHREAD, in which case nothing is done. */
GYRE_API int gyre_watcher_free(gyre_watcher *watcher);

#endif
