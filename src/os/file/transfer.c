#include "os/file/transfer.h"

#include "os/file/file.h"
#include "os/file/memory.h"
#include <gyre/loop.h>
#include <string.h>

void *gyre__transfer_retain(gyre__transfer *transfer) {
    gyre__refcount_increment(&transfer->refcount);
    return transfer;
}

void gyre__transfer_release(gyre__transfer *transfer) {
    if (!gyre__refcount_decrement(&transfer->refcount)) return;
    gyre_file_release(transfer->file);
    gyre_promise_release(transfer->promise);
    gyre_fs_free_result(transfer->byte_count);
    gyre_fs_free_result(transfer);
}

void gyre__transfer_complete(gyre__transfer *transfer, int status) {
    if (status) {
        gyre_promise_fail(transfer->promise, status);
    } else if (transfer->byte_count) {
        int64_t *value = transfer->byte_count;
        transfer->byte_count = nullptr;
        gyre_promise_succeed(transfer->promise, value, gyre_fs_free_result);
    }
}

/* Also runs after a cancellation. A channel acts on these calls at the end of the turn, which is
 * after the caller's listeners. */
static void on_transfer_complete(void *arg, gyre_future *future) {
    gyre__transfer *transfer = arg;
    int error = gyre_future_status(future);
    transfer->has_succeeded = !error;
    if (error)
        gyre_channel_abort(transfer->channel, error);
    else if (transfer->context)
        gyre_context_defer(transfer->context);
    gyre_channel_unhold(transfer->channel);
    gyre__transfer_release(transfer);
}

/* Compares names, because this library does not link gyre::fiber. */
static bool has_fiber_stream(gyre_channel *channel) {
    for (gyre_context *context = nullptr; (context = gyre_pipeline_next(channel, context));) {
        const char *name = gyre_context_handler(context)->name;
        if (name &&
            (strcmp(name, "fiber stream") == 0 || strcmp(name, "fiber stream placeholder") == 0))
            return true;
    }
    return false;
}

static int check_request(gyre__validator *validator, const gyre__transfer_request *request,
                         gyre_loop *loop) {
    if (request->size != GYRE_FILE_TO_END)
        gyre__validate_range(validator, "size", request->size, 0, INT64_MAX,
                             " or GYRE_FILE_TO_END");
    int error = gyre_loop_check_thread(loop, validator->function);
    if (!error && request->access == O_WRONLY && has_fiber_stream(request->channel))
        gyre__validator_fail(
            validator,
            "channel has a fiber stream, which consumes the input; expected a channel without one");
    if (!error) error = gyre__validator_report(validator, loop);
    if (!error) error = gyre__file_check_access(request->file, request->access);
    if (!error && !gyre_channel_is_open(request->channel)) error = GYRE_ECLOSED;
    return error;
}

int gyre__transfer_start(gyre__validator *validator, const gyre__transfer_request *request,
                         gyre__transfer **output, gyre_future **future) {
    gyre_loop *loop = gyre_channel_loop(request->channel);
    int error = check_request(validator, request, loop);
    if (error) return error;
    gyre__transfer *transfer = gyre__fs_allocate(loop, request->state_size);
    if (!transfer) return -ENOMEM;
    memset(transfer, 0, request->state_size);
    gyre__refcount_init(&transfer->refcount, 1);
    transfer->file = gyre_file_retain(request->file);
    transfer->loop = loop;
    transfer->channel = request->channel;
    transfer->size = request->size;
    transfer->byte_count = gyre__fs_allocate(loop, sizeof *transfer->byte_count);
    error = transfer->byte_count ? gyre_promise_new(loop, &transfer->promise) : -ENOMEM;
    if (!error)
        error = gyre_pipeline_insert(
            request->channel, request->before ? GYRE_PLACE_BEFORE : GYRE_PLACE_LAST,
            request->before, request->handler, transfer, &transfer->context);
    if (error) {
        gyre__transfer_release(transfer);
        return error;
    }
    *transfer->byte_count = 0;
    gyre_channel_hold(request->channel);
    gyre_future *result = gyre_promise_future(transfer->promise);
    gyre_future_attach(result, &transfer->listener, on_transfer_complete,
                       gyre__transfer_retain(transfer));
    if (future) *future = gyre_future_retain(result);
    *output = transfer;
    return 0;
}
