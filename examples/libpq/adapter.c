#include "libpq/adapter.h"

static void complete_operation(libpq_adapter *self, const char *error) {
    self->is_busy = false;
    gyre_deadline_stop(&self->connect_deadline);
    gyre_watcher_set_interest(self->watcher, 0);
    self->on_done(self->arg, error);
}

/* libpq closes its socket to try another address or to retry without TLS, and the new socket
 * usually has the same number. So the watcher is given the socket again after every call. */
static const char *watch_connection(libpq_adapter *self, unsigned interest) {
    int error = gyre_watcher_set_fd(self->watcher, PQsocket(self->connection), interest);
    return error ? gyre_strerror(error) : nullptr;
}

static void continue_connect(libpq_adapter *self) {
    PostgresPollingStatusType status = PQconnectPoll(self->connection);
    self->is_connected = status == PGRES_POLLING_OK;
    const char *error =
        status == PGRES_POLLING_FAILED
            ? PQerrorMessage(self->connection)
            : watch_connection(self,
                               status == PGRES_POLLING_READING ? GYRE_READABLE : GYRE_WRITABLE);
    if (error || self->is_connected) complete_operation(self, error);
}

/* Reads while it writes, because the server may wait for its own output to be read. */
static const char *flush_query(libpq_adapter *self) {
    int has_output = PQflush(self->connection);
    if (has_output < 0) return PQerrorMessage(self->connection);
    int error =
        gyre_watcher_set_interest(self->watcher, GYRE_READABLE | (has_output ? GYRE_WRITABLE : 0U));
    return error ? gyre_strerror(error) : nullptr;
}

static void continue_query(libpq_adapter *self) {
    PGconn *connection = self->connection;
    const char *error = PQconsumeInput(connection) ? flush_query(self) : PQerrorMessage(connection);
    bool is_complete = false;
    while (!error && !is_complete && !PQisBusy(connection)) {
        PGresult *result = PQgetResult(connection);
        ExecStatusType status = PQresultStatus(result);
        is_complete = !result;
        if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH)
            error = "the adapter does not support COPY to or from the client";
        else if (result)
            self->on_result(self->arg, result);
        PQclear(result);
    }
    if (error || is_complete) complete_operation(self, error);
}

static void on_ready(void *arg, int status, unsigned) {
    libpq_adapter *self = arg;
    if (!self->is_busy) return;
    if (status)
        complete_operation(self, gyre_strerror(status));
    else if (self->is_connected)
        continue_query(self);
    else
        continue_connect(self);
}

/* PQconnectPoll ignores the parameter `connect_timeout`. */
static void on_connect_deadline(void *self, int status) {
    complete_operation(self, gyre_strerror(status ? status : -ETIMEDOUT));
}

const char *libpq_adapter_connect(libpq_adapter *self, gyre_loop *loop, const char *parameters,
                                  int64_t timeout) {
    self->connection = PQconnectStart(parameters);
    if (PQstatus(self->connection) == CONNECTION_BAD) return PQerrorMessage(self->connection);
    gyre_deadline_init_on_loop(&self->connect_deadline, loop, on_connect_deadline, self);
    int error = gyre_watcher_new(loop, PQsocket(self->connection), GYRE_WRITABLE, on_ready, self,
                                 &self->watcher);
    if (!error) error = gyre_deadline_start(&self->connect_deadline, timeout);
    self->is_busy = !error;
    return error ? gyre_strerror(error) : nullptr;
}

const char *libpq_adapter_send_query(libpq_adapter *self, const char *query) {
    if (PQsetnonblocking(self->connection, 1) || !PQsendQuery(self->connection, query))
        return PQerrorMessage(self->connection);
    /* Sending may also have read the response, so the first event must not depend on input. */
    const char *error = watch_connection(self, GYRE_READABLE | GYRE_WRITABLE);
    self->is_busy = !error;
    return error;
}

void libpq_adapter_destroy(libpq_adapter *self) {
    gyre_deadline_stop(&self->connect_deadline);
    gyre_watcher_free(self->watcher);
    PQfinish(self->connection);
}
