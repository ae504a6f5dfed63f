#include "hiredis/adapter.h"

#include "support/check.h"
#include <gyre/watcher.h>
#include <stdlib.h>

typedef struct {
    redisAsyncContext *connection; /* null once hiredis has freed it */
    gyre_watcher *watcher;
    unsigned interest;
    bool is_dispatching;
} hiredis_adapter;

/* Either call of hiredis may free the connection. */
static void on_ready(void *arg, int status, unsigned events) {
    hiredis_adapter *self = arg;
    if (status) {
        redisAsyncFree(self->connection);
        return;
    }
    self->is_dispatching = true;
    if (events & GYRE_READABLE) redisAsyncHandleRead(self->connection);
    if (events & GYRE_WRITABLE && self->connection) redisAsyncHandleWrite(self->connection);
    self->is_dispatching = false;
    if (!self->connection) free(self);
}

/* An unchanged interest costs no system call. */
static void update_interest(hiredis_adapter *self, unsigned added, unsigned removed) {
    self->interest = (self->interest | added) & ~removed;
    int error = gyre_watcher_set_interest(self->watcher, self->interest);
    if (error != -ECANCELED) exit_on_error(error, "watch a socket");
}

static void start_reading(void *self) {
    update_interest(self, GYRE_READABLE, 0);
}

static void stop_reading(void *self) {
    update_interest(self, 0, GYRE_READABLE);
}

static void start_writing(void *self) {
    update_interest(self, GYRE_WRITABLE, 0);
}

static void stop_writing(void *self) {
    update_interest(self, 0, GYRE_WRITABLE);
}

static void detach_adapter(void *arg) {
    hiredis_adapter *self = arg;
    gyre_watcher_free(self->watcher);
    self->connection = nullptr;
    if (!self->is_dispatching) free(self);
}

int hiredis_adapter_attach(redisAsyncContext *connection, gyre_loop *loop) {
    hiredis_adapter *self = malloc(sizeof *self);
    if (!self) return -ENOMEM;
    *self = (hiredis_adapter){.connection = connection};
    int error = gyre_watcher_new(loop, connection->c.fd, 0, on_ready, self, &self->watcher);
    if (error) {
        free(self);
        return error;
    }
    connection->ev = (typeof(connection->ev)){.data = self,
                                              .addRead = start_reading,
                                              .delRead = stop_reading,
                                              .addWrite = start_writing,
                                              .delWrite = stop_writing,
                                              .cleanup = detach_adapter};
    return 0;
}
