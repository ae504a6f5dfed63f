/** @file
 * The backend of a loop: the kernel interface, epoll or io_uring, that the loop uses for I/O. The
 * API behaves the same on both. */
#ifndef GYRE_BACKEND_H
#define GYRE_BACKEND_H

#include <gyre/api.h>
#include <gyre/types.h>

typedef enum gyre_backend {
    /** Uses the backend that the environment variable GYRE_BACKEND names (`epoll` or `io_uring`),
       as if the option had named it. If the variable is not set, uses io_uring, and falls back to
       epoll if io_uring is forbidden, lacks a feature, or would count an idle loop as iowait. */
    GYRE_BACKEND_AUTO,
    GYRE_BACKEND_EPOLL,
    /** Requires Linux 6.1, and a build of gyre with liburing. */
    GYRE_BACKEND_IO_URING
} gyre_backend;

/** Returns "auto", "epoll" or "io_uring", as a static string. Any thread. */
GYRE_API const char *gyre_backend_name(gyre_backend backend);

/** Returns the loop's current backend, which is never GYRE_BACKEND_AUTO. `reason`, unless NULL,
 * receives a static string that says why this backend was selected. Any thread. */
GYRE_API gyre_backend gyre_loop_backend(const gyre_loop *loop, const char **reason);

/** As gyre_loop_rebuild, but moves the loop to `backend`, which has the same meaning as the loop
 * option. No byte or connection is lost.
 * @return As gyre_loop_call; -EINVAL for an unknown `backend`. */
GYRE_API int gyre_loop_switch_backend(gyre_loop *loop, gyre_backend backend, gyre_future **done);

#endif
