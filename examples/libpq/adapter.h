/* Drives a PostgreSQL connection with libpq's non-blocking functions on a loop. Loop only. */
#ifndef LIBPQ_ADAPTER_H
#define LIBPQ_ADAPTER_H

#include <gyre/deadline.h>
#include <gyre/watcher.h>
#include <libpq-fe.h>

/* Set the first three fields, and zero the others. */
typedef struct libpq_adapter {
    /* Called for each result of a query. `result` is borrowed. */
    void (*on_result)(void *arg, const PGresult *result);
    /* Called when the connect or a query has ended. If `error` is NULL, the next query may be sent.
     * Otherwise the connection has failed. This callback may destroy the adapter. */
    void (*on_done)(void *arg, const char *error);
    void *arg;

    PGconn *connection;
    gyre_watcher *watcher;
    gyre_deadline connect_deadline;
    bool is_connected, is_busy;
} libpq_adapter;

/* Each returns NULL, after which `on_done` is called once, or else a borrowed error message. libpq
 * blocks while it resolves a host name, so `parameters` should give an IP address. */
const char *libpq_adapter_connect(libpq_adapter *self, gyre_loop *loop, const char *parameters,
                                  int64_t timeout);
const char *libpq_adapter_send_query(libpq_adapter *self, const char *query);

/* Closes the connection. No callback follows. */
void libpq_adapter_destroy(libpq_adapter *self);

#endif
