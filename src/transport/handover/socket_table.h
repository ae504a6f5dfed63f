/* The sockets that a handover passes to the next process. For the thread that owns the handover.
 *
 * A socket's file must stay while another process may serve on the socket. So its `keep_count`
 * includes the old process until this process is ready, and a new process from the moment that the
 * sockets are sent until that handover is aborted. */
#pragma once

#include "transport/datagram/handle.h"
#include "transport/handover/protocol.h"
#include "transport/server/server.h"

typedef struct {
    /* One of the two is set, and retained. */
    gyre_server *server;
    gyre__datagram_handle *datagram_handle;
    bool is_inherited;
    char name[GYRE_ADDRESS_TEXT_SIZE];
} gyre__socket_entry;

typedef struct {
    gyre__socket_file handover_file; /* of the handover's own listener */
    bool has_old_process;
    size_t count;
    gyre__socket_entry entries[GYRE__HANDOVER_MAX_SERVER_COUNT];
} gyre__socket_table;

/* Takes the first socket of `listeners` that has the name of `entry`, if there is one. */
gyre__inherited_socket gyre__socket_entry_inherit(gyre__socket_entry *entry,
                                                  gyre__listener_set *listeners);

/* Makes this process responsible for the files of the inherited sockets, and applies their
 * modes. A failure is logged on `loop`. */
void gyre__socket_table_take_over(gyre__socket_table *table, gyre_loop *loop);

/* Counts a new process in each file's `keep_count`, or reverses that. */
void gyre__socket_table_set_shared(gyre__socket_table *table, bool is_shared);

/* Fills the zeroed `listeners` with duplicates of `handover_fd` and of the sockets that are still
 * open. The caller closes them, on failure too. */
[[nodiscard]] int gyre__socket_table_export(gyre__socket_table *table, int handover_fd,
                                            gyre__listener_set *listeners);

void gyre__socket_table_drain(gyre__socket_table *table, int64_t timeout);

/* Releases the entries, whose sockets stay open. */
void gyre__socket_table_clear(gyre__socket_table *table);
