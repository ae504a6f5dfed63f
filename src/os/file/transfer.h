/* What gyre_file_send and gyre_file_receive share: the future, and the hold on the channel.
 *
 * Concurrency: everything runs on the channel's loop. After that loop has terminated, `context` is
 * NULL, and the listeners of the promise and of one file operation can run on any thread. */
#pragma once

#include "util/refcount.h"
#include "util/validator.h"
#include <gyre/file_stream.h>
#include <gyre/promise.h>

/* The first member of each direction's state. */
typedef struct {
    gyre__refcount refcount; /* the handler, and each pending callback */
    gyre_file *file;
    gyre_loop *loop;
    gyre_channel *channel;
    gyre_context *context; /* NULL once the handler has been removed */
    gyre_promise *promise;
    gyre_listener listener;
    int64_t size;        /* or GYRE_FILE_TO_END */
    int64_t *byte_count; /* becomes the future's value */
    bool has_succeeded;  /* and the future's listeners have started */
} gyre__transfer;

typedef struct {
    gyre_file *file;
    int access; /* O_RDONLY or O_WRONLY */
    gyre_channel *channel;
    int64_t size;
    const gyre_handler *handler; /* its argument is the state, and its `removed` releases that */
    gyre_context *before;        /* NULL for the end of the pipeline */
    size_t state_size;
} gyre__transfer_request;

/* Reports `validator`, creates the zeroed state and adds the handler. `*output` is borrowed. */
int gyre__transfer_start(gyre__validator *validator, const gyre__transfer_request *request,
                         gyre__transfer **output, gyre_future **future);

void *gyre__transfer_retain(gyre__transfer *transfer);
void gyre__transfer_release(gyre__transfer *transfer);

/* Completes the future with `status`, unless it has completed. An error then aborts the channel. */
void gyre__transfer_complete(gyre__transfer *transfer, int status);

static inline bool gyre__transfer_is_pending(const gyre__transfer *transfer) {
    return gyre_future_status(gyre_promise_future(transfer->promise)) == GYRE_EPENDING;
}
