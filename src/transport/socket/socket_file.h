/* The file of a Unix socket, which the kernel does not remove with its socket. Any thread. */
#pragma once

#include <gyre/address.h>
#include <stdatomic.h>
#include <sys/types.h>

/* Zero for no file. A bound socket keeps its inode allocated, so no other file gets the same id. */
typedef struct {
    uint64_t device, inode;
} gyre__file_id;

/* Zeroed for a socket without a file. */
typedef struct {
    gyre__file_id id;
    /* The number of reasons to keep the file, such as another process that has the socket.
     * Sequentially consistent. Increment it before duplicating the socket's descriptor. */
    atomic_uint keep_count;
    mode_t deferred_mode; /* or 0; for an inherited socket, once the handover has succeeded */
    char path[512];       /* absolute if that fits, so that a later chdir has no effect */
} gyre__socket_file;

/* Whether `address` is a Unix socket that is not abstract. */
bool gyre__address_has_file(const gyre_address *address);

/* Records the file of the socket that is bound to `address`. `id` is null if this process has just
 * bound the socket. */
void gyre__socket_file_init(gyre__socket_file *file, const gyre_address *address,
                            const gyre__file_id *id);

/* Does nothing if the file has been removed or replaced. */
[[nodiscard]] int gyre__socket_file_set_mode(const gyre__socket_file *file, mode_t mode);

/* Removes the file, unless `keep_count` is positive or the file has been replaced. Call it before
 * closing the socket: afterwards another process may replace the file as stale. */
void gyre__socket_file_remove(const gyre__socket_file *file);

/* After a bind of `fd` to the Unix address `name` has failed with EADDRINUSE: removes the file if
 * no socket is bound to it, and binds again. Of concurrent callers in any processes, at most one
 * succeeds. Returns 0, -EADDRINUSE or another error. */
int gyre__socket_file_replace(int fd, const struct sockaddr *name, socklen_t size);
