#include "channel/output/remote_writes.h"

#include "base/sync.h"

#include "channel/output/outbound_buffer.h"
#include "channel/pipeline/context.h"
#include "executor/loop/completion_queue.h"
#include "executor/loop/time_slice.h"

/* Chunks start small and grow, so that their memory is proportional to their content. */
enum { CHUNK_GROWTH_FACTOR = 4, MAX_CHUNK_CAPACITY = 16 << 10 };

/* The header of a write_request or a write_chunk. */
struct gyre__remote_write {
    gyre__remote_write *next;
    size_t queued_bytes;
    bool is_chunk;
};

typedef struct {
    gyre__remote_write entry;
    gyre_message message;
    gyre_task done;
    gyre_buffer_pool *pool;
    int error;
    gyre_channel *channel;    /* retained while `failure` is posted */
    gyre__completion failure; /* reports `error` to `done` */
} write_request;

/* Copies of consecutive small writes. Each record is a uint16_t size, followed by the bytes. */
typedef struct {
    gyre__remote_write entry;
    gyre_buffer_pool *pool;
    uint32_t capacity, read_offset, write_offset;
    uint8_t records[];
} write_chunk;

static gyre__remote_write locked_marker;

static gyre_buffer_pool *load_pool(const gyre_channel *channel) {
    return gyre__channel_load_config(channel)->loop->buffers;
}

/* Returns the newest entry, or null. */
static gyre__remote_write *lock_list(gyre_channel *channel) {
    for (unsigned attempt_count = 0;;) {
        /* Acquire: pairs with unlock_list. The relaxed loads only avoid writing the cache line. */
        gyre__remote_write *newest =
            atomic_exchange_explicit(&channel->remote_writes, &locked_marker, memory_order_acquire);
        if (newest != &locked_marker) return newest;
        while (atomic_load_explicit(&channel->remote_writes, memory_order_relaxed) == newest)
            gyre__spin_wait(&attempt_count);
    }
}

static void unlock_list(gyre_channel *channel, gyre__remote_write *newest) {
    atomic_store_explicit(&channel->remote_writes, newest, memory_order_release);
}

/* Joins two circular lists, each given by its newest entry or null. */
static gyre__remote_write *join_lists(gyre__remote_write *older, gyre__remote_write *newer) {
    if (!older || !newer) return older ? older : newer;
    gyre__remote_write *oldest = older->next;
    older->next = newer->next;
    newer->next = oldest;
    return newer;
}

static gyre__remote_write *pop_oldest(gyre__remote_write **list) {
    gyre__remote_write *oldest = (*list)->next;
    (*list)->next = oldest->next;
    if (oldest == *list) *list = nullptr;
    oldest->next = oldest;
    return oldest;
}

/* Returns the new total. Relaxed: the count guards no memory. */
static size_t add_queued_bytes(gyre_channel *channel, size_t change) {
    constexpr size_t UNIT = GYRE__SMALL_ACCOUNT_SIZE;
    size_t old_total =
        atomic_fetch_add_explicit(&channel->remote_queued_bytes, change, memory_order_relaxed);
    size_t total = old_total + change;
    /* The memory budget counts whole units, so that most writes touch no process-wide counter. */
    if (GYRE__UNLIKELY(total / UNIT != old_total / UNIT))
        gyre__memory_budget_resize_output(old_total / UNIT * UNIT, total / UNIT * UNIT);
    return total;
}

/* Counts `size` as queued, also on failure. The writer checks limits, as the loop may be busy. */
static int reserve_write_bytes(gyre_channel *channel, size_t size) {
    const gyre__channel_config *config = gyre__channel_load_config(channel);
    const gyre_channel_options *options = &config->options;
    size_t total = add_queued_bytes(channel, size);
    if (gyre__loop_is_inherited(config->loop)) return GYRE_EFORKED;
    if (total > (size_t)options->write_limit) return GYRE_EWRITELIMIT;
    if (total > GYRE__SMALL_ACCOUNT_SIZE) {
        int64_t excess_bytes = gyre__memory_budget_get_used() - gyre__memory_budget_get_limit();
        if (excess_bytes > 0 && total >= gyre__memory_budget_find_cutoff(excess_bytes))
            return GYRE_EMEMORYBUDGET;
    }
    /* The writer sees this immediately. The loop fires the events when it applies the write. */
    if (total > (size_t)options->high_water)
        gyre__channel_set_atomic(channel, GYRE__CHANNEL_ATOMIC_UNWRITABLE);
    return 0;
}

/* Undoes reserve_write_bytes, and returns `error`. A stream cannot continue without the write. */
static int reject_write(gyre_channel *channel, size_t size, int error) {
    add_queued_bytes(channel, -size);
    if (error != GYRE_ECLOSED && gyre__channel_load_config(channel)->transport->is_stream)
        gyre__channel_post_abort(channel, error);
    else if (error != GYRE_ECLOSED)
        gyre__channel_post_update(channel, 0); /* The write may have crossed `high_water`. */
    return error;
}

static int append_entry(gyre_channel *channel, gyre__remote_write *entry) {
    entry->next = entry;
    gyre__remote_write *list = lock_list(channel);
    /* Tested under the lock, so that no entry is added after gyre__remote_writes_discard. */
    bool has_ended = gyre__channel_load_flags(channel) & GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED;
    unlock_list(channel, has_ended ? list : join_lists(list, entry));
    if (!has_ended && !list) gyre__channel_post_update(channel, 0);
    return has_ended ? GYRE_ECLOSED : 0;
}

static bool try_append_record(write_chunk *chunk, const void *bytes, uint16_t size) {
    if (sizeof size + size > chunk->capacity - chunk->write_offset) return false;
    memcpy(chunk->records + chunk->write_offset, &size, sizeof size);
    memcpy(chunk->records + chunk->write_offset + sizeof size, bytes, size);
    chunk->write_offset += (uint32_t)sizeof size + size;
    chunk->entry.queued_bytes += size;
    return true;
}

static void free_chunk(write_chunk *chunk) {
    gyre__block_release(chunk->pool, chunk, sizeof *chunk + chunk->capacity);
}

static int append_small_write(gyre_channel *channel, const void *bytes, uint16_t size) {
    gyre__remote_write *newest = lock_list(channel);
    write_chunk *chunk = newest && newest->is_chunk ? (write_chunk *)newest : nullptr;
    bool is_appended = chunk && try_append_record(chunk, bytes, size);
    size_t capacity = chunk ? CHUNK_GROWTH_FACTOR * (size_t)chunk->write_offset : 0;
    unlock_list(channel, newest);
    if (is_appended) return 0;

    capacity = GYRE__MAX(GYRE__MIN(capacity, MAX_CHUNK_CAPACITY), sizeof size + size);
    size_t block_size = gyre__block_round_size(sizeof *chunk + capacity);
    gyre_buffer_pool *pool = load_pool(channel);
    chunk = gyre__block_acquire(pool, block_size);
    if (!chunk) return -ENOMEM;
    *chunk = (write_chunk){
        .entry.is_chunk = true, .pool = pool, .capacity = (uint32_t)(block_size - sizeof *chunk)};
    try_append_record(chunk, bytes, size);
    int error = append_entry(channel, &chunk->entry);
    if (error) free_chunk(chunk);
    return error;
}

int gyre__remote_writes_add_bytes(gyre_channel *channel, const void *bytes, size_t size) {
    if (!gyre__should_coalesce(size))
        return gyre_channel_write_buffer(channel,
                                         gyre_buffer_copy(load_pool(channel), bytes, size));
    int error = reserve_write_bytes(channel, size);
    if (!error) error = append_small_write(channel, bytes, (uint16_t)size);
    return error ? reject_write(channel, size, error) : 0;
}

/* Takes `message` on success. */
static int append_request(gyre_channel *channel, gyre_message message, gyre_task done) {
    gyre_buffer_pool *pool = load_pool(channel);
    write_request *request = message.data ? gyre__block_acquire(pool, sizeof *request) : nullptr;
    if (!request) return reject_write(channel, 0, -ENOMEM);
    size_t size = gyre_message_size(message);
    if (!size) size = sizeof *request; /* so that `write_limit` bounds messages of any type */
    *request =
        (write_request){.entry.queued_bytes = size, .message = message, .done = done, .pool = pool};
    int error = reserve_write_bytes(channel, size);
    if (!error) error = append_entry(channel, &request->entry);
    if (error) gyre__block_release(pool, request, sizeof *request);
    return error ? reject_write(channel, size, error) : 0;
}

int gyre__remote_writes_add_message(gyre_channel *channel, gyre_message message, gyre_task done) {
    const gyre_buffer *buffer = message.type == &gyre_buffer_type ? message.data : nullptr;
    /* A copy lets this thread free the buffer, which is faster than freeing it on the loop. */
    bool should_copy = buffer && !done.fn && gyre__should_coalesce(buffer->size);
    int error = GYRE_ECLOSED;
    if (done.fn) gyre_channel_retain(channel); /* `done` may release the caller's reference. */
    if (!(gyre__channel_load_flags(channel) & GYRE__CHANNEL_ATOMIC_OUTPUT_ENDED))
        error = should_copy ? gyre__remote_writes_add_bytes(channel, buffer->data, buffer->size)
                            : append_request(channel, message, done);
    if (error || should_copy) gyre_message_destroy(message);
    if (done.fn) gyre_channel_release(channel);
    return error;
}

static void report_failure(write_request *request) {
    gyre_task done = request->done;
    gyre_loop *loop = gyre__current_loop;
    if (done.fn)
        GYRE__CALL_IN_SPAN_IF(loop && gyre__loop_is_instrumented(loop), loop, GYRE__SPAN_CALLBACK,
                              done.fn, done.fn(done.arg, request->error));
    gyre__block_release(request->pool, request, sizeof *request);
}

static void on_failure_posted(gyre__completion *failure) {
    write_request *request = GYRE__CONTAINER(failure, write_request, failure);
    gyre_channel *channel = request->channel;
    if (gyre__channel_forward_completion(channel, failure)) return;
    report_failure(request);
    gyre_channel_release(channel);
}

/* Applies the next write of `entry`. Returns `entry` if it has more, and otherwise frees it. */
static gyre__remote_write *apply_next_write(gyre_channel *channel, gyre__remote_write *entry) {
    if (!entry->is_chunk) {
        write_request *request = (write_request *)entry;
        request->error = gyre__pipeline_write_message(channel, request->message, request->done);
        if (request->error && request->done.fn) {
            request->channel = gyre_channel_retain(channel);
            request->failure.run = on_failure_posted;
            gyre__completion_post(gyre__channel_get_loop(channel), &request->failure);
        } else {
            gyre__block_release(request->pool, request, sizeof *request);
        }
        return nullptr;
    }
    write_chunk *chunk = (write_chunk *)entry;
    uint16_t size = 0;
    memcpy(&size, chunk->records + chunk->read_offset, sizeof size);
    gyre__pipeline_write_bytes(channel, chunk->records + chunk->read_offset + sizeof size, size);
    chunk->read_offset += (uint32_t)sizeof size + size;
    entry->queued_bytes -= size;
    if (entry->queued_bytes) return entry;
    free_chunk(chunk);
    return nullptr;
}

void gyre__remote_writes_apply(gyre_channel *channel, bool may_yield) {
    /* A handler that writes from inside this function must not re-enter it and reorder writes. */
    if (channel->flags & (GYRE__CHANNEL_TERMINATED | GYRE__CHANNEL_WRITING_REMOTE)) return;
    channel->flags |= GYRE__CHANNEL_WRITING_REMOTE;
    gyre__remote_write *list = lock_list(channel), *entry = nullptr;
    unlock_list(channel, nullptr);
    for (size_t count = 0; list || entry; count++) {
        if (may_yield && gyre__io_slice_is_over_after(gyre__channel_get_loop(channel), count)) {
            if (entry) add_queued_bytes(channel, entry->queued_bytes);
            unlock_list(channel, join_lists(join_lists(entry, list), lock_list(channel)));
            channel->has_remote_backlog = true;
            gyre__channel_mark_dirty(channel);
            break;
        }
        if (!entry) {
            entry = pop_oldest(&list);
            add_queued_bytes(channel, -entry->queued_bytes);
        }
        entry = apply_next_write(channel, entry);
    }
    channel->flags &= ~GYRE__CHANNEL_WRITING_REMOTE;
    gyre__channel_schedule_events(channel, 0);
}

void gyre__remote_writes_discard(gyre_channel *channel, int error) {
    gyre__remote_write *list = lock_list(channel);
    unlock_list(channel, nullptr);
    while (list) {
        gyre__remote_write *entry = pop_oldest(&list);
        add_queued_bytes(channel, -entry->queued_bytes);
        if (entry->is_chunk) {
            free_chunk((write_chunk *)entry);
            continue;
        }
        write_request *request = (write_request *)entry;
        gyre_message_destroy(request->message);
        request->error = error;
        report_failure(request);
    }
}
