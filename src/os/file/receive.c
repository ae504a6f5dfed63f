/* gyre_file_receive: a handler that writes its input to a file. One write is in progress at a time,
 * and the input that arrives meanwhile is collected for the next. */
#include "os/file/file.h"
#include "os/file/transfer.h"
#include "util/compiler.h"
#include <gyre/deadline.h>

enum {
    DEFAULT_MAX_SIZE = 1 << 30,
    /* The channel is paused when the next write has reached this size. */
    BATCH_SIZE = 256 << 10,
    /* The read that reaches BATCH_SIZE usually fits as well. */
    BATCH_CAPACITY = BATCH_SIZE + (64 << 10)
};

/* As the read timeout of a fiber's stream. */
static constexpr int64_t DEFAULT_TIMEOUT = GYRE_SECONDS(300);

typedef struct {
    gyre__transfer transfer;
    int64_t max_size, timeout;
    gyre_deadline deadline; /* stopped before `transfer.context` becomes NULL */
    gyre_buffer *batch;     /* the next write, or NULL */
    int64_t writing_size;   /* of the write in progress, or 0 */
    gyre_buffer *excess;    /* input after the last byte of the transfer, or NULL */
    bool is_finishing;      /* no more input is accepted */
    int final_status;       /* for the future, once the accepted input has been written */
    bool has_input_ended;
    /* The end of input had entered the pipeline, so it may have passed this position already. */
    bool has_started_late;
} receiver;

static void count_buffered(receiver *self, int64_t change) {
    /* An error fails the channel, and thereby the transfer. */
    if (self->transfer.context) gyre_context_count_buffered(self->transfer.context, change);
}

static void on_written(void *arg, gyre_future *write);

/* Takes ownership of `data`, which is not empty. */
static int start_write(receiver *self, gyre_buffer *data) {
    int64_t size = data ? (int64_t)gyre_buffer_size(data) : 0;
    gyre_future *write = nullptr;
    int error = gyre__file_write(self->transfer.file, self->transfer.loop, data, &write);
    if (error) return error;
    self->writing_size = size;
    /* Adding the first listener cannot fail. */
    gyre_future_listen(write, on_written, gyre__transfer_retain(&self->transfer));
    gyre_future_release(write);
    return 0;
}

/* Accepts no more input, and completes the future once no write is in progress. */
static void finish_receiving(receiver *self, int status) {
    if (!self->final_status) self->final_status = status;
    self->is_finishing = true;
    if (self->transfer.context) {
        gyre_deadline_stop(&self->deadline);
        gyre_context_pause(self->transfer.context);
    }
    if (!self->writing_size) gyre__transfer_complete(&self->transfer, self->final_status);
}

static void on_written(void *arg, gyre_future *write) {
    receiver *self = arg;
    count_buffered(self, -self->writing_size);
    self->writing_size = 0;
    gyre_buffer *batch = self->batch;
    self->batch = nullptr;
    int error = gyre_future_status(write);
    if (!error && batch && gyre__transfer_is_pending(&self->transfer))
        error = start_write(self, batch);
    else
        gyre_buffer_release(batch);
    if (error || self->is_finishing)
        finish_receiving(self, error);
    else
        gyre_context_resume(self->transfer.context);
    gyre__transfer_release(&self->transfer);
}

static int append_to_batch(receiver *self, const uint8_t *bytes, size_t size) {
    gyre_buffer *batch = self->batch;
    if (!batch) batch = gyre_buffer_new(gyre_loop_buffers(self->transfer.loop), BATCH_CAPACITY);
    int error = gyre_buffer_append(batch, bytes, size);
    self->batch = batch;
    if (!error && gyre_buffer_size(batch) >= BATCH_SIZE) gyre_context_pause(self->transfer.context);
    return error;
}

static int accept_input(receiver *self, gyre_buffer *data) {
    gyre__transfer *transfer = &self->transfer;
    size_t size = gyre_buffer_size(data);
    size_t room = (size_t)(self->max_size - *transfer->byte_count);
    if (size > room && transfer->size == GYRE_FILE_TO_END) {
        gyre_loop_log_limited(transfer->loop, GYRE_LOG_WARNING,
                              "gyre_file_receive: the input has more than %" PRId64
                              " bytes (max_size)",
                              self->max_size);
        return -EFBIG;
    }
    if (size > room) {
        self->excess = gyre_buffer_slice(data, room, size - room);
        if (!self->excess) return -ENOMEM;
        size = room;
    }
    int error = self->writing_size ? append_to_batch(self, gyre_buffer_data(data), size)
                                   : start_write(self, gyre_buffer_slice(data, 0, size));
    if (error) return error;
    *transfer->byte_count += (int64_t)size;
    count_buffered(self, (int64_t)size);
    return 0;
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    receiver *self = gyre_context_arg(context);
    if (!gyre_buffer_size(data) || !gyre__transfer_is_pending(&self->transfer)) return;
    gyre_deadline_start(&self->deadline, self->timeout); /* This fails only during a shutdown. */
    int error = accept_input(self, data);
    if (error || *self->transfer.byte_count == self->transfer.size) finish_receiving(self, error);
}

static void on_timeout(void *arg, int status) {
    if (!status) finish_receiving(arg, GYRE_EREADTIMEOUT);
}

static void on_input_ended(gyre_context *context) {
    receiver *self = gyre_context_arg(context);
    self->has_input_ended = true;
    finish_receiving(self, self->transfer.size == GYRE_FILE_TO_END ? 0 : GYRE_ETRUNCATED);
}

/* After an error from an earlier handler, bytes may be missing. */
static void on_error(gyre_context *context, int error) {
    receiver *self = gyre_context_arg(context);
    if (!self->is_finishing) finish_receiving(self, error);
    gyre_context_pass_error(context, error);
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    receiver *self = gyre_context_arg(context);
    if (!self->is_finishing) finish_receiving(self, error ? error : GYRE_ECLOSED);
}

static void on_removed(gyre_context *context) {
    receiver *self = gyre_context_arg(context);
    gyre_deadline_stop(&self->deadline);
    self->transfer.context = nullptr;
    if (!self->is_finishing) finish_receiving(self, GYRE_ECLOSED);
    if (self->transfer.has_succeeded) {
        if (self->excess) gyre_context_pass_read(context, self->excess);
        if (self->has_input_ended) gyre_context_pass_input_ended(context);
    }
    gyre_buffer_release(self->excess);
    gyre__transfer_release(&self->transfer);
}

/* Runs after the listeners of a future that has succeeded, and after buffered input. */
static void on_deferred(gyre_context *context) {
    receiver *self = gyre_context_arg(context);
    if (self->transfer.has_succeeded)
        gyre_context_remove(context);
    else if (self->has_started_late && !self->is_finishing &&
             !gyre_channel_is_paused(self->transfer.channel))
        finish_receiving(self, GYRE_ECLOSED);
}

static void on_resumed(gyre_context *context) {
    if (((receiver *)gyre_context_arg(context))->has_started_late) gyre_context_defer(context);
}

static const gyre_handler receive_handler = {.name = "file receive",
                                             .removed = on_removed,
                                             .read = on_read,
                                             .input_ended = on_input_ended,
                                             .error = on_error,
                                             .closed = on_closed,
                                             .resumed = on_resumed,
                                             .deferred = on_deferred};

int gyre_file_receive_sized(gyre_file *file, gyre_channel *channel, int64_t size,
                            const gyre_file_receive_options *user_options, size_t options_size,
                            gyre_future **future) {
    gyre__validator validator = {.function = "gyre_file_receive"};
    gyre_file_receive_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, options_size);
    GYRE__RESOLVE_LIMIT(&validator, &options, max_size, DEFAULT_MAX_SIZE);
    int64_t timeout =
        gyre__resolve_timeout(&validator, "timeout", options.timeout, DEFAULT_TIMEOUT);
    gyre__transfer_request request = {.file = file,
                                      .access = O_WRONLY,
                                      .channel = channel,
                                      .size = size,
                                      .handler = &receive_handler,
                                      .before = options.before,
                                      .state_size = sizeof(receiver)};
    gyre__transfer *transfer = nullptr;
    int error = gyre__transfer_start(&validator, &request, &transfer, future);
    if (error) return error;
    receiver *self = GYRE__CONTAINER(transfer, receiver, transfer);
    self->max_size = size == GYRE_FILE_TO_END ? options.max_size : size;
    self->timeout = timeout;
    gyre_deadline_init(&self->deadline, channel, on_timeout, self);
    gyre_deadline_start(&self->deadline, timeout);
    /* Keeps the channel open until the later handlers have seen the end of input. */
    gyre_context_hold(transfer->context, true);
    self->has_started_late = gyre_channel_input_has_ended(channel);
    if (self->has_started_late) {
        gyre_context_watch_pauses(transfer->context);
        gyre_context_defer(transfer->context);
    }
    if (size == 0) finish_receiving(self, 0);
    return 0;
}
