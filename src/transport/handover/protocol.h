/* The handover protocol between an old and a new process, on a SOCK_SEQPACKET connection. Different
 * versions of gyre use it with each other, so the wire format must not change.
 *
 * The old process sends one message with its listeners, and the new process replies HANDOVER_READY.
 * If the old process stops waiting, it sends HANDOVER_ABORTED, so that the new process can
 * distinguish a timeout from an exit.
 *
 * Two additions leave the format as it is. A datagram socket's name starts with "udp ", which
 * matches no server's address, so an older receiver closes it as unused. The id of a Unix socket's
 * file is in the last bytes of its name's field, after the terminator, which older versions ignore.
 */
#pragma once

#include "transport/socket/endpoint.h"

enum { GYRE__HANDOVER_MAX_SERVER_COUNT = 32 };

/* `fds[0]` is the handover's own listener, which is passed on so that its address is never unbound.
 * Each other descriptor is a server's listener or a datagram socket, with its address in `names`.
 */
typedef struct {
    size_t count;
    int fds[1 + GYRE__HANDOVER_MAX_SERVER_COUNT]; /* -1 once taken */
    char names[1 + GYRE__HANDOVER_MAX_SERVER_COUNT][GYRE_ADDRESS_TEXT_SIZE];
} gyre__listener_set;

void gyre__listener_set_close(gyre__listener_set *listeners);

/* `name` is an element of `names`. A name that leaves no space for the id has a zero id. */
void gyre__listener_name_set_file_id(char name[GYRE_ADDRESS_TEXT_SIZE], gyre__file_id id);

/* Transfers the socket at `index` to the caller. */
gyre__inherited_socket gyre__listener_set_take(gyre__listener_set *listeners, size_t index);

/* For the new process. Blocks. Returns the connection, or an error: -ENOENT if no process listens.
 */
int gyre__handover_fetch_listeners(const gyre_address *address, int64_t timeout,
                                   gyre__listener_set *listeners);

/* For the new process. Returns 0, or -ETIMEDOUT if the old process has aborted the handover. */
int gyre__handover_send_ready(int connection_fd);

/* Returns the peer's process id, or 0 if it is unknown. */
pid_t gyre__handover_get_peer_pid(int connection_fd);

/* For the old process. Checks the peer's credentials, and sends `listeners`. */
int gyre__handover_send_listeners(int connection_fd, const gyre__listener_set *listeners);

/* For the old process. Returns whether HANDOVER_READY has arrived, and otherwise aborts the
 * handover. */
bool gyre__handover_receive_ready(int connection_fd);
