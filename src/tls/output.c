/* Writes are queued as plaintext until the current read or turn ends, so that small writes share a
 * record. At most WINDOW_SIZE bytes are encrypted at a time, and the next window waits until the
 * kernel has accepted them. So a large buffer or file neither blocks the loop nor is in memory
 * twice.
 *
 * A write's completion is passed to the previous handler on an empty write, after the records.
 * After a failure, writes stay queued until the `closed` callback fails them. */
#include "tls/output.h"

#include "tls/errors.h"
#include "util/math.h"
#include <gyre/file_region.h>
#include <gyre/migration.h>
#include <gyre/task.h>
#include <string.h>

static constexpr size_t RECORD_SIZE = SSL3_RT_MAX_PLAIN_LENGTH;
static constexpr size_t WINDOW_SIZE = 4 * RECORD_SIZE;
static constexpr size_t MAX_COALESCED_WRITE_SIZE = 1024;

typedef struct gyre__tls_write {
    STAILQ_ENTRY(gyre__tls_write) node;
    gyre_message message;
    size_t offset; /* bytes of a buffer that have been encrypted */
    gyre_task done;
} pending_write;

/* The state of encrypting one window. */
typedef struct {
    gyre__tls_connection *connection;
    size_t remaining_bytes; /* of the window */
    size_t record_size;     /* bytes coalesced in `record` */
    uint8_t record[RECORD_SIZE];
} record_batch;

static bool is_fully_encrypted(const pending_write *write) {
    return write->offset == gyre_message_size(write->message);
}

static int encrypt_records(gyre__tls_connection *self, const uint8_t *bytes, size_t size) {
    size_t written_size = 0;
    gyre__tls_clear_errors();
    return SSL_write_ex(self->ssl, bytes, size, &written_size)
               ? 0
               : gyre__tls_connection_take_error(self);
}

static int encrypt_coalesced(record_batch *batch) {
    size_t size = batch->record_size;
    batch->record_size = 0;
    return size ? encrypt_records(batch->connection, batch->record, size) : 0;
}

/* Copies only the bytes that must share a record with another write. */
static int encrypt_bytes(record_batch *batch, const uint8_t *bytes, size_t size, bool is_last) {
    int error = 0;
    batch->remaining_bytes -= size;
    for (size_t chunk_size = 0; size && !error; bytes += chunk_size, size -= chunk_size) {
        if (!batch->record_size && (is_last || size >= RECORD_SIZE)) {
            chunk_size = is_last ? size : size - size % RECORD_SIZE;
            error = encrypt_records(batch->connection, bytes, chunk_size);
            continue;
        }
        chunk_size = GYRE__MIN(size, RECORD_SIZE - batch->record_size);
        memcpy(batch->record + batch->record_size, bytes, chunk_size);
        batch->record_size += chunk_size;
        if (batch->record_size == RECORD_SIZE) error = encrypt_coalesced(batch);
    }
    return error;
}

static int encrypt_from_buffer(record_batch *batch, pending_write *write) {
    gyre_cursor contents = gyre_buffer_cursor(write->message.data);
    size_t size = GYRE__MIN(contents.left - write->offset, batch->remaining_bytes);
    const uint8_t *bytes = contents.next + write->offset;
    write->offset += size;
    gyre_context_count_queued(batch->connection->context, -(int64_t)size);
    return encrypt_bytes(batch, bytes, size, !STAILQ_NEXT(write, node));
}

static int encrypt_from_file(record_batch *batch, pending_write *write) {
    size_t previous_size = gyre_message_size(write->message);
    gyre_buffer *chunk = nullptr;
    int error = gyre_file_region_read(write->message.data, batch->connection->pool,
                                      batch->remaining_bytes, &chunk);
    if (error) return error;
    gyre_context_count_queued(batch->connection->context,
                              -(int64_t)(previous_size - gyre_message_size(write->message)));
    error = encrypt_bytes(batch, gyre_buffer_data(chunk), gyre_buffer_size(chunk),
                          !STAILQ_NEXT(write, node));
    gyre_buffer_release(chunk);
    return error;
}

static int write_completion(gyre__tls_connection *self, gyre_task_fn done, void *arg) {
    gyre_message empty_message = gyre_message_of(&gyre_buffer_type, gyre_buffer_new(self->pool, 0));
    return gyre_context_write_message(self->context, empty_message, done, arg);
}

static void drop_first_write(gyre__tls_connection *self) {
    pending_write *write = STAILQ_FIRST(&self->pending_writes);
    STAILQ_REMOVE_HEAD(&self->pending_writes, node);
    gyre_message_destroy(write->message);
    gyre_buffer_pool_free(self->pool, write, sizeof *write);
}

static int complete_encrypted_writes(gyre__tls_connection *self) {
    for (pending_write *write;
         (write = STAILQ_FIRST(&self->pending_writes)) && is_fully_encrypted(write);
         drop_first_write(self)) {
        int error = write->done.fn ? write_completion(self, write->done.fn, write->done.arg) : 0;
        if (error) return error;
    }
    return 0;
}

static void on_window_sent(void *arg, int status) {
    gyre__tls_connection *self = arg;
    self->is_waiting_for_send = false;
    if (self->phase != GYRE__TLS_STOPPED && status)
        gyre__tls_connection_abort(self, status);
    else
        gyre__tls_output_flush(self);
    gyre__tls_connection_release(self);
}

/* Schedules the next window with an empty write, which completes when the kernel has accepted the
 * earlier records. */
static int schedule_next_window(gyre__tls_connection *self) {
    if (self->is_waiting_for_send) return 0;
    int error = write_completion(self, on_window_sent, self);
    self->is_waiting_for_send = !error;
    self->ref_count += !error;
    return error;
}

static int encrypt_window(gyre__tls_connection *self) {
    record_batch batch; /* no initializer, which would zero the record */
    batch.connection = self;
    batch.remaining_bytes = WINDOW_SIZE;
    batch.record_size = 0;
    int error = 0;
    for (pending_write *write = STAILQ_FIRST(&self->pending_writes);
         write && batch.remaining_bytes && !error;) {
        if (is_fully_encrypted(write))
            write = STAILQ_NEXT(write, node);
        else if (write->message.type == &gyre_buffer_type)
            error = encrypt_from_buffer(&batch, write);
        else
            error = encrypt_from_file(&batch, write);
    }
    if (!error) error = encrypt_coalesced(&batch);
    if (!error) error = complete_encrypted_writes(self);
    return error || !gyre__tls_connection_has_pending_writes(self) ? error
                                                                   : schedule_next_window(self);
}

static int send_close_notify(gyre__tls_connection *self) {
    self->is_shutdown_pending = false;
    gyre__tls_clear_errors();
    /* Does not wait for the peer's close_notify: the channel lingers until EOF. */
    if (SSL_shutdown(self->ssl) < 0) return gyre__tls_connection_take_error(self);
    gyre_context_pass_end_output(self->context);
    return 0;
}

/* OpenSSL can neither write nor shut down in the middle of a post-handshake message, such as a
 * ticket that spans records. Returns GYRE_EPENDING if the message needs more input; that input
 * triggers another flush. */
static int finish_post_handshake_message(gyre__tls_connection *self) {
    if (!SSL_in_init(self->ssl)) return 0;
    gyre__tls_clear_errors();
    int result = SSL_do_handshake(self->ssl);
    if (result == 1) return 0;
    if (SSL_get_error(self->ssl, result) != SSL_ERROR_WANT_READ)
        return gyre__tls_connection_take_error(self);
    return self->is_input_closed ? GYRE_ETRUNCATED : GYRE_EPENDING;
}

static void flush_window(gyre__tls_connection *self) {
    if (self->phase != GYRE__TLS_OPEN ||
        !(gyre__tls_connection_has_pending_writes(self) || self->is_shutdown_pending))
        return;
    int error = finish_post_handshake_message(self);
    if (error == GYRE_EPENDING) return;
    if (!error && gyre__tls_connection_has_pending_writes(self)) error = encrypt_window(self);
    if (!error && !gyre__tls_connection_has_pending_writes(self) && self->is_shutdown_pending)
        error = send_close_notify(self);
    if (error) gyre__tls_connection_abort(self, error);
}

void gyre__tls_output_flush(gyre__tls_connection *self) {
    if (!self->is_waiting_for_send) flush_window(self);
}

/* Small writes are copied, so that they neither need a queue entry each nor keep alive the large
 * blocks that they are slices of. */
static int enqueue_write(gyre__tls_connection *self, gyre_message message, gyre_task done) {
    pending_write *last =
        gyre__tls_connection_has_pending_writes(self) ? self->last_write : nullptr;
    if (last && message.type == &gyre_buffer_type &&
        gyre_message_size(message) <= MAX_COALESCED_WRITE_SIZE) {
        gyre_buffer *small_buffer = message.data;
        gyre_cursor bytes = gyre_buffer_cursor(small_buffer);
        bool is_coalesced = last->message.type == &gyre_buffer_type && !last->done.fn &&
                            gyre_message_size(last->message) + bytes.left <= RECORD_SIZE &&
                            !gyre_buffer_append(last->message.data, bytes.next, bytes.left);
        message.data =
            is_coalesced ? nullptr : gyre_buffer_copy(self->pool, bytes.next, bytes.left);
        gyre_buffer_release(small_buffer);
        if (is_coalesced) {
            last->done = done;
            return 0;
        }
    }
    pending_write *write =
        message.data ? gyre_buffer_pool_allocate(self->pool, sizeof *write) : nullptr;
    if (!write) {
        gyre_message_destroy(message);
        return -ENOMEM;
    }
    *write = (pending_write){.message = message, .done = done};
    STAILQ_INSERT_TAIL(&self->pending_writes, write, node);
    self->last_write = write;
    return 0;
}

/* An unwritable channel's writes stay plaintext until the kernel has accepted the earlier records,
 * since encryption copies buffers that other channels may share. A read ends with its own flush. */
static int schedule_flush(gyre__tls_connection *self) {
    if (self->phase != GYRE__TLS_OPEN || self->is_reading) return 0;
    if (!gyre_channel_is_writable(gyre_context_channel(self->context)))
        return schedule_next_window(self);
    gyre_context_defer(self->context);
    return 0;
}

int gyre__tls_output_write(gyre__tls_connection *self, gyre_message message, gyre_task_fn done,
                           void *arg) {
    int error = 0;
    if (self->phase == GYRE__TLS_STOPPED)
        error = GYRE_ECLOSED;
    else if (message.type != &gyre_buffer_type && message.type != &gyre_file_region_type)
        error = GYRE_EUNHANDLED;
    else
        error = gyre_context_count_queued(self->context, (int64_t)gyre_message_size(message));
    /* Before enqueue_write, after which the write cannot be rejected. */
    if (!error) error = schedule_flush(self);
    bool is_flush_request =
        !error && !done && message.type == &gyre_buffer_type && !gyre_buffer_size(message.data);
    if (is_flush_request) flush_window(self);
    if (!error && !is_flush_request) return enqueue_write(self, message, (gyre_task){done, arg});
    gyre_message_destroy(message);
    return error;
}

void gyre__tls_output_fail_pending(gyre__tls_connection *self, int error) {
    while (gyre__tls_connection_has_pending_writes(self)) {
        gyre_task done = STAILQ_FIRST(&self->pending_writes)->done;
        drop_first_write(self);
        if (done.fn) done.fn(done.arg, error);
    }
}

void gyre__tls_output_add_to_migration(gyre__tls_connection *self, gyre_migration *migration) {
    for (pending_write *write = STAILQ_FIRST(&self->pending_writes); write;
         write = STAILQ_NEXT(write, node))
        gyre_migration_add_memory(migration, write, sizeof *write);
}
