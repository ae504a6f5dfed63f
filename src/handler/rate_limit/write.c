/* Writes above the rate wait in a queue. The queue is processed from the timer and from
 * completions, never from `write`, so no completion runs inside a write call. */
#include "handler/rate_limit/token_bucket.h"
#include "util/math.h"
#include <gyre/file_region.h>
#include <gyre/loop.h>
#include <gyre/migration.h>
#include <gyre/task.h>
#include <gyre/timer.h>
#include <sys/queue.h>

static constexpr size_t MAX_FILE_CHUNK_SIZE = 64 << 10;
static constexpr size_t MAX_SMALL_WRITE_SIZE = 1 << 10;
static constexpr size_t MAX_COALESCED_SIZE = 16 << 10;

typedef struct queued_write {
    STAILQ_ENTRY(queued_write) node;
    gyre_message message;
    gyre_task done;
} queued_write;

/* A chunk of a file is read into memory, so the next chunk waits until this one has been sent. */
typedef struct {
    gyre_context *context; /* null once the handler has been removed */
    gyre_buffer_pool *pool;
} file_chunk;

typedef struct {
    gyre_timer timer; /* active until `reserved_bytes` become available */
    STAILQ_HEAD(, queued_write) queue;
    queued_write *coalescing_write; /* the tail of `queue`, if it accepts small writes */
    uint64_t queued_bytes, reserved_bytes;
    file_chunk *chunk_in_flight;
    bool is_output_end_pending;
} write_rate_limit;

static void process_queue(void *context, int status);

static write_rate_limit *get_state(gyre_context *context) {
    return gyre_context_state(context);
}

static uint64_t get_length(gyre_message message) {
    return message.type == &gyre_file_region_type ? ((gyre_file_region *)message.data)->size
                                                  : gyre_message_size(message);
}

static void consume_tokens(gyre_context *context, uint64_t length, size_t memory_size) {
    write_rate_limit *limit = get_state(context);
    limit->queued_bytes -= length;
    limit->reserved_bytes -= GYRE__MIN(length, limit->reserved_bytes);
    gyre_context_count_queued(context, -(int64_t)memory_size);
}

/* Dequeues the first write, and passes it on, or fails it if `error` is not 0. */
static void dequeue_write(gyre_context *context, int error) {
    write_rate_limit *limit = get_state(context);
    queued_write *first = STAILQ_FIRST(&limit->queue);
    queued_write write = *first;
    STAILQ_REMOVE_HEAD(&limit->queue, node);
    if (limit->coalescing_write == first) limit->coalescing_write = nullptr;
    gyre_buffer_pool_free(gyre_context_buffers(context), first, sizeof write);
    consume_tokens(context, get_length(write.message), gyre_message_size(write.message));
    if (error)
        gyre_message_destroy(write.message);
    else
        error = gyre_context_write_message(context, write.message, write.done.fn, write.done.arg);
    if (error && write.done.fn) write.done.fn(write.done.arg, error);
}

static int send_buffer_chunk(gyre_context *context, gyre_message *message, size_t size) {
    gyre_buffer *buffer = message->data;
    gyre_buffer *remainder = gyre_buffer_slice(buffer, size, gyre_buffer_size(buffer) - size);
    if (!remainder) return -ENOMEM;
    gyre_buffer *chunk = gyre_buffer_slice(buffer, 0, size);
    gyre_buffer_release(buffer);
    message->data = remainder;
    consume_tokens(context, size, size);
    return gyre_context_write_buffer(context, chunk);
}

static void on_file_chunk_sent(void *arg, int status) {
    file_chunk chunk = *(file_chunk *)arg;
    gyre_buffer_pool_free(chunk.pool, arg, sizeof chunk);
    if (!chunk.context) return;
    get_state(chunk.context)->chunk_in_flight = nullptr;
    if (status) gyre_channel_abort(gyre_context_channel(chunk.context), status);
    process_queue(chunk.context, status);
}

static int send_file_chunk(gyre_context *context, gyre_message region, uint64_t max_size) {
    gyre_buffer_pool *pool = gyre_context_buffers(context);
    file_chunk *chunk = gyre_buffer_pool_allocate(pool, sizeof *chunk);
    if (!chunk) return -ENOMEM;
    *chunk = (file_chunk){context, pool};
    get_state(context)->chunk_in_flight = chunk;

    size_t memory_size = gyre_message_size(region);
    gyre_buffer *bytes = nullptr;
    int error =
        gyre_file_region_read(region.data, pool, GYRE__MIN(max_size, MAX_FILE_CHUNK_SIZE), &bytes);
    if (!error) {
        consume_tokens(context, gyre_buffer_size(bytes), memory_size - gyre_message_size(region));
        error = gyre_context_write_message(context, gyre_message_of(&gyre_buffer_type, bytes),
                                           on_file_chunk_sent, chunk);
    }
    if (error) {
        get_state(context)->chunk_in_flight = nullptr;
        gyre_buffer_pool_free(pool, chunk, sizeof *chunk);
    }
    return error;
}

/* Adds to `reserved_bytes`, and returns the time at which the tokens become available. */
static int64_t reserve_tokens(gyre_context *context, uint64_t requested_bytes, int64_t now) {
    gyre__token_reservation reservation =
        gyre__token_bucket_reserve(gyre_context_arg(context), requested_bytes, now);
    get_state(context)->reserved_bytes += reservation.bytes;
    return reservation.available_time;
}

static int send_or_reserve(gyre_context *context) {
    write_rate_limit *limit = get_state(context);
    gyre_message *message = &STAILQ_FIRST(&limit->queue)->message;
    if (limit->reserved_bytes >= get_length(*message)) {
        dequeue_write(context, 0);
        return 0;
    }
    if (limit->reserved_bytes && message->type == &gyre_buffer_type)
        return send_buffer_chunk(context, message, (size_t)limit->reserved_bytes);
    if (limit->reserved_bytes && message->type == &gyre_file_region_type)
        return send_file_chunk(context, *message, limit->reserved_bytes);
    int64_t now = gyre_loop_now(gyre_context_loop(context));
    int64_t available_time =
        reserve_tokens(context, limit->queued_bytes - limit->reserved_bytes, now);
    return available_time > now ? gyre_timer_start_at(&limit->timer, available_time) : 0;
}

/* After a failure, on_closed fails the remaining writes. */
static void process_queue(void *context, int status) {
    write_rate_limit *limit = get_state(context);
    while (!status && !STAILQ_EMPTY(&limit->queue) && !limit->chunk_in_flight &&
           !gyre_timer_is_active(&limit->timer)) {
        status = send_or_reserve(context);
        if (status) gyre_channel_abort(gyre_context_channel(context), status);
    }
    if (STAILQ_EMPTY(&limit->queue) && limit->is_output_end_pending)
        gyre_context_pass_end_output(context);
}

/* Takes ownership of `write.message`, whose data is NULL if its allocation failed. */
static int enqueue_write(gyre_context *context, queued_write write, bool may_coalesce) {
    write_rate_limit *limit = get_state(context);
    queued_write *entry =
        write.message.data ? gyre_buffer_pool_allocate(gyre_context_buffers(context), sizeof *entry)
                           : nullptr;
    if (!entry) {
        gyre_message_destroy(write.message);
        return -ENOMEM;
    }
    *entry = write;
    STAILQ_INSERT_TAIL(&limit->queue, entry, node);
    limit->coalescing_write = may_coalesce ? entry : nullptr;
    return 0;
}

/* The write limits count only bytes, so a small write must not cost a buffer or retain a read
 * buffer's block. Small writes are therefore copied and coalesced. */
static int enqueue_bytes(gyre_context *context, gyre_buffer *buffer, gyre_task done) {
    const uint8_t *bytes = gyre_buffer_data(buffer);
    size_t size = gyre_buffer_size(buffer);
    bool is_small = size <= MAX_SMALL_WRITE_SIZE;
    queued_write *last = get_state(context)->coalescing_write;
    if (is_small && last && !last->done.fn &&
        gyre_buffer_size(last->message.data) + size <= MAX_COALESCED_SIZE &&
        !gyre_buffer_append(last->message.data, bytes, size)) {
        last->done = done;
        return 0;
    }
    gyre_buffer *retained = is_small ? gyre_buffer_copy(gyre_context_buffers(context), bytes, size)
                                     : gyre_buffer_keep(buffer);
    return enqueue_write(
        context, (queued_write){.message = {&gyre_buffer_type, retained}, .done = done}, is_small);
}

static int delay_write(gyre_context *context, gyre_message message, gyre_task done) {
    uint64_t length = get_length(message);
    int64_t memory_size = (int64_t)gyre_message_size(message);
    int error = gyre_context_count_queued(context, memory_size);
    bool is_bytes = message.type == &gyre_buffer_type;
    if (error || is_bytes) {
        if (!error) error = enqueue_bytes(context, message.data, done);
        gyre_message_destroy(message);
    } else {
        error = enqueue_write(context, (queued_write){.message = message, .done = done}, false);
    }
    if (error)
        gyre_context_count_queued(context, -memory_size);
    else
        get_state(context)->queued_bytes += length;
    return error;
}

static int on_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    write_rate_limit *limit = get_state(context);
    if (STAILQ_EMPTY(&limit->queue)) {
        int64_t now = gyre_loop_now(gyre_context_loop(context));
        int64_t available_time = reserve_tokens(context, get_length(message), now);
        if (available_time <= now && limit->reserved_bytes >= get_length(message)) {
            limit->reserved_bytes = 0;
            return gyre_context_write_message(context, message, done, arg);
        }
        gyre_timer_start_at(&limit->timer, available_time);
    }
    return delay_write(context, message, (gyre_task){done, arg});
}

static void on_end_output(gyre_context *context) {
    get_state(context)->is_output_end_pending = true;
    if (STAILQ_EMPTY(&get_state(context)->queue)) gyre_context_pass_end_output(context);
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    while (!STAILQ_EMPTY(&get_state(context)->queue))
        dequeue_write(context, error ? error : GYRE_ECLOSED);
}

static int on_added(gyre_context *context) {
    STAILQ_INIT(&get_state(context)->queue);
    gyre_timer_init(&get_state(context)->timer, gyre_context_loop(context), process_queue, context);
    return 0;
}

static void on_removed(gyre_context *context) {
    write_rate_limit *limit = get_state(context);
    gyre_timer_stop(&limit->timer);
    if (limit->chunk_in_flight) limit->chunk_in_flight->context = nullptr;
    while (!STAILQ_EMPTY(&limit->queue)) dequeue_write(context, 0);
    gyre_token_bucket_release(gyre_context_arg(context));
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    write_rate_limit *limit = get_state(context);
    gyre_migration_add_timer(migration, &limit->timer);
    for (queued_write *write = STAILQ_FIRST(&limit->queue); write; write = STAILQ_NEXT(write, node))
        gyre_migration_add_memory(migration, write, sizeof *write);
    return 0;
}

int gyre_write_rate_limit_add_sized(gyre_channel *channel, const gyre_rate_limit_options *options,
                                    size_t size, gyre_context **added) {
    static const gyre_handler handler = {
        .name = "write rate limit",
        .state_size = sizeof(write_rate_limit),
        .added = on_added,
        .removed = on_removed,
        .closed = on_closed,
        .write = on_write,
        .end_output = on_end_output,
        .migrate = on_migrate,
    };
    return gyre__token_bucket_add_handler("gyre_write_rate_limit_add", channel, &handler, options,
                                          size, added);
}
