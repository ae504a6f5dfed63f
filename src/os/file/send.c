/* gyre_file_send: a handler that reads chunks and writes them to the channel. Until it has written
 * the last chunk, it delays later writes and the end of output. It then removes itself, and starts
 * the next transfer. */
#include "os/file/chunk_reader.h"
#include "os/file/memory.h"
#include "os/file/transfer.h"
#include "util/compiler.h"
#include "util/list.h"
#include <gyre/task.h>

typedef struct {
    gyre__list link;
    gyre_message message;
    int64_t size;
    gyre_task done;
} delayed_write;

typedef struct {
    gyre__transfer transfer;
    gyre__chunk_reader reader;
    int unsent_chunk_count;
    bool is_waiting_for_read, has_read_all, has_delayed_end;
    gyre__list delayed_writes;
} sender;

static const gyre_handler send_handler;

static void read_next_chunk(sender *self);

static void on_chunk_sent(void *arg, int status) {
    sender *self = arg;
    self->unsent_chunk_count--;
    if (status || (self->has_read_all && !self->unsent_chunk_count))
        gyre__transfer_complete(&self->transfer, status);
    else
        read_next_chunk(self);
    gyre__transfer_release(&self->transfer);
}

/* Takes ownership of `chunk`. */
static int write_chunk(sender *self, gyre_buffer *chunk) {
    int64_t size = (int64_t)gyre_buffer_size(chunk);
    if (!size) {
        gyre_buffer_release(chunk);
        return 0;
    }
    int error = gyre_context_write_message(
        self->transfer.context, gyre_message_of(&gyre_buffer_type, chunk), on_chunk_sent, self);
    if (error) return error;
    gyre__transfer_retain(&self->transfer);
    self->unsent_chunk_count++;
    *self->transfer.byte_count += size;
    return 0;
}

static void pass_delayed_write(sender *self, delayed_write *write, int error) {
    if (error) {
        gyre_message_destroy(write->message);
    } else {
        gyre_context_count_queued(self->transfer.context, -write->size);
        error = gyre_context_write_message(self->transfer.context, write->message, write->done.fn,
                                           write->done.arg);
    }
    if (error && write->done.fn) write->done.fn(write->done.arg, error);
    gyre_fs_free_result(write);
}

/* Passes on the delayed writes, or fails them if `error` is not 0. */
static void pass_delayed_writes(sender *self, int error) {
    for (gyre__list *link = nullptr; (link = gyre__list_pop(&self->delayed_writes));)
        pass_delayed_write(self, GYRE__CONTAINER(link, delayed_write, link), error);
}

/* Returns the transfer that follows `previous`, or the first if that is NULL. */
static sender *find_next_sender(gyre_channel *channel, gyre_context *previous) {
    for (gyre_context *context = previous; (context = gyre_pipeline_next(channel, context));)
        if (gyre_context_handler(context) == &send_handler) return gyre_context_arg(context);
    return nullptr;
}

static void finish_reading(sender *self) {
    gyre_context *context = self->transfer.context;
    pass_delayed_writes(self, 0);
    self->has_read_all = true;
    if (self->has_delayed_end) gyre_context_pass_end_output(context);
    if (!self->unsent_chunk_count) gyre__transfer_complete(&self->transfer, 0);
    sender *next = find_next_sender(self->transfer.channel, context);
    gyre_context_remove(context);
    if (next) read_next_chunk(next);
}

static int process_chunk(sender *self) {
    size_t requested_size = self->reader.reads[0].size;
    gyre_buffer *chunk = gyre__chunk_reader_take(&self->reader);
    bool is_end_of_file = gyre_buffer_size(chunk) < requested_size || !requested_size;
    if (is_end_of_file && *self->transfer.byte_count < self->transfer.size) {
        gyre_buffer_release(chunk);
        return GYRE_ETRUNCATED;
    }
    int error = write_chunk(self, chunk);
    if (error) return error;
    if (is_end_of_file || *self->transfer.byte_count == self->transfer.size)
        finish_reading(self);
    else
        read_next_chunk(self);
    return 0;
}

static void on_chunk_read(void *arg, gyre_future *read) {
    sender *self = arg;
    self->is_waiting_for_read = false;
    int error = gyre_future_status(read);
    if (!error && gyre__transfer_is_pending(&self->transfer)) error = process_chunk(self);
    /* The channel has usually terminated, and on_closed will get the cause. */
    if (error == GYRE_ECLOSED)
        gyre_channel_abort(self->transfer.channel, error);
    else if (error)
        gyre__transfer_complete(&self->transfer, error);
    gyre__transfer_release(&self->transfer);
}

static void read_next_chunk(sender *self) {
    gyre__transfer *transfer = &self->transfer;
    if (self->has_read_all || !gyre__transfer_is_pending(transfer)) return;
    int error = gyre__chunk_reader_request(&self->reader, self->unsent_chunk_count);
    if (error) {
        gyre__transfer_complete(transfer, error);
    } else if (self->reader.read_count && !self->is_waiting_for_read) {
        self->is_waiting_for_read = true;
        /* Adding the first listener cannot fail. */
        gyre_future_listen(self->reader.reads[0].future, on_chunk_read,
                           gyre__transfer_retain(transfer));
    }
}

static int delay_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    sender *self = gyre_context_arg(context);
    /* gyre_context_remove first applies the writes that other threads have queued. */
    if (self->has_read_all) return gyre_context_write_message(context, message, done, arg);
    int64_t size = (int64_t)gyre_message_size(message);
    delayed_write *write = gyre__fs_allocate(self->transfer.loop, sizeof *write);
    int error = write ? gyre_context_count_queued(context, size) : -ENOMEM;
    if (error) {
        gyre_fs_free_result(write);
        gyre_message_destroy(message);
        return error;
    }
    *write = (delayed_write){.message = message, .size = size, .done = {done, arg}};
    gyre__list_append(&self->delayed_writes, &write->link);
    return 0;
}

static void delay_end_output(gyre_context *context) {
    sender *self = gyre_context_arg(context);
    self->has_delayed_end = true;
    if (self->has_read_all) gyre_context_pass_end_output(context);
}

static void fail_sender(sender *self, int error) {
    if (!self->has_read_all) gyre__transfer_complete(&self->transfer, error);
    pass_delayed_writes(self, error);
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    fail_sender(gyre_context_arg(context), error ? error : GYRE_ECLOSED);
}

static void on_removed(gyre_context *context) {
    sender *self = gyre_context_arg(context);
    fail_sender(self, GYRE_ECLOSED);
    gyre__chunk_reader_clear(&self->reader);
    self->transfer.context = nullptr;
    gyre__transfer_release(&self->transfer);
}

static const gyre_handler send_handler = {.name = "file send",
                                          .removed = on_removed,
                                          .closed = on_closed,
                                          .write = delay_write,
                                          .end_output = delay_end_output};

/* Returns the context after the last handler that takes writes, or NULL if that is the last one.
 * The chunks then pass every such handler, and the writes of all later handlers wait for them. */
static gyre_context *find_insertion_point(gyre_channel *channel) {
    gyre_context *last_writer = nullptr;
    for (gyre_context *context = nullptr; (context = gyre_pipeline_next(channel, context));)
        if (gyre_context_handler(context)->write) last_writer = context;
    return gyre_pipeline_next(channel, last_writer);
}

int gyre_file_send(gyre_file *file, gyre_channel *channel, int64_t offset, int64_t size,
                   gyre_future **future) {
    int error = gyre_loop_check_thread(gyre_channel_loop(channel), __func__);
    if (error) return error;
    gyre__validator validator = {.function = __func__};
    gyre__validate_range(&validator, "offset", offset, 0, INT64_MAX - GYRE__MAX(size, 0), "");
    gyre__transfer_request request = {.file = file,
                                      .access = O_RDONLY,
                                      .channel = channel,
                                      .size = size,
                                      .handler = &send_handler,
                                      .before = find_insertion_point(channel),
                                      .state_size = sizeof(sender)};
    gyre__transfer *transfer = nullptr;
    error = gyre__transfer_start(&validator, &request, &transfer, future);
    if (error) return error;
    sender *self = GYRE__CONTAINER(transfer, sender, transfer);
    /* The chunks use at most half of `write_limit`. */
    int64_t max_chunk_size = gyre_channel_get_write_limit(channel) / (2 * GYRE__MAX_CHUNK_COUNT);
    self->reader =
        (gyre__chunk_reader){.file = file,
                             .loop = transfer->loop,
                             .offset = offset,
                             .end_offset = size == GYRE_FILE_TO_END ? INT64_MAX : offset + size,
                             .max_chunk_size = GYRE__MAX(max_chunk_size, 1)};
    gyre__list_init(&self->delayed_writes);
    if (find_next_sender(channel, nullptr) == self) read_next_chunk(self);
    return 0;
}
