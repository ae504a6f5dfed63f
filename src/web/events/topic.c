/* A topic keeps one history, and each subscriber has a position in it. A slow subscriber therefore
 * costs no more than its water mark, and a reconnection is only an earlier position.
 *
 * The subscribers of one loop form a shard, which only that loop serves. A publisher appends to the
 * history and schedules each shard's delivery, which cannot fail. The mutex protects the history,
 * the list of shards and their marked fields. No callback or loop function runs under it. */
#include "web/events/format.h"
#include "web/events/history.h"
#include "web/events/stream.h"

#include "util/compiler.h"
#include <gyre/loop.h>
#include <gyre/memory_budget.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef gyre__web_event_stream event_stream;

/* An id is the topic's epoch and the sequence number of the next event, in 16 hexadecimal digits
 * each. The epoch distinguishes the ids of another sequence of events. */
static constexpr size_t EPOCH_SIZE = 16 + 1;
static constexpr size_t ID_SIZE = EPOCH_SIZE + 16;
static constexpr size_t ID_LINE_SIZE = sizeof "id: \n" - 1 + ID_SIZE;

struct gyre_web_topic {
    pthread_mutex_t mutex;
    gyre__web_history history;
    gyre__list shards;
    bool has_shared_epoch;
    bool is_freed; /* by its owner; the last shard then destroys it */
    uint64_t epoch;
    size_t history_size, backlog_limit;
    size_t excess_size; /* the history's memory above `history_size` */
};

/* The `excess_size` of all topics. The memory budget counts it too, but cannot reclaim it.
 * Relaxed: it orders no other data, and concurrent publishers exceed the limit only briefly. */
static atomic_size_t total_excess_size;

typedef struct gyre__web_topic_shard {
    gyre_web_topic *topic;
    gyre_loop *loop; /* weak */
    /* An idle subscriber has every event before `served_sequence`. A delivery skips those unless
     * there is a new event, so one subscriber's progress takes no time for each of the others. */
    gyre__list idle_subscribers, pending_subscribers;
    uint64_t served_sequence;
    gyre_deferred delivery;
    struct gyre__web_topic_shard *next_scheduled; /* owned by the thread that set `is_scheduled` */
    /* Under the mutex: */
    gyre__list node;
    bool is_scheduled;
    uint64_t min_sequence; /* no subscriber needs an earlier event */
} topic_shard;

typedef struct {
    gyre_buffer *events; /* null if memory ran out */
    uint64_t begin, end;
} event_batch;

/* Exceeds the number of batches that fill a channel to its default high water mark. */
enum { CACHED_BATCH_COUNT = 16 };

/* The batches that one delivery has read last, which most subscribers of the shard need too. */
typedef struct {
    event_batch batches[CACHED_BATCH_COUNT];
    size_t read_count;
} batch_cache;

static char *put_hex(char *text, uint64_t value) {
    for (int shift = 60; shift >= 0; shift -= 4) *text++ = "0123456789abcdef"[value >> shift & 15];
    return text;
}

/* These write no terminator, and return the end. snprintf would be half of a publisher's time. */
static char *put_id(char *text, const gyre_web_topic *self, uint64_t sequence) {
    text = put_hex(text, self->epoch);
    *text++ = '-';
    return put_hex(text, sequence);
}

static char *put_id_line(char *text, const gyre_web_topic *self, uint64_t sequence) {
    text = put_id(stpcpy(text, "id: "), self, sequence);
    *text++ = '\n';
    return text;
}

/* Under the mutex. Returns how much memory the history may use for slow subscribers. */
static size_t get_backlog_limit(const gyre_web_topic *self) {
    gyre_memory_budget_stats budget;
    gyre_memory_budget_get_stats(&budget);
    size_t shared_limit = (size_t)GYRE__MIN(budget.limit_bytes / 4, (uint64_t)SIZE_MAX / 4);
    size_t other_size =
        atomic_load_explicit(&total_excess_size, memory_order_relaxed) - self->excess_size;
    return GYRE__MIN(self->backlog_limit,
                     self->history_size + shared_limit - GYRE__MIN(shared_limit, other_size));
}

/* Under the mutex. */
static void trim_history(gyre_web_topic *self) {
    gyre__web_history *history = &self->history;
    if (history->memory_size <= self->history_size) return;
    uint64_t min_sequence = history->end;
    GYRE__LIST_EACH (node, &self->shards) {
        min_sequence =
            GYRE__MIN(min_sequence, GYRE__CONTAINER(node, topic_shard, node)->min_sequence);
    }
    while (history->memory_size > self->history_size && history->begin < min_sequence)
        gyre__web_history_remove_first(history);
    if (history->memory_size > self->history_size) {
        size_t limit = get_backlog_limit(self);
        while (history->memory_size > limit) gyre__web_history_remove_first(history);
    }
    size_t excess_size = history->memory_size - GYRE__MIN(history->memory_size, self->history_size);
    if (excess_size == self->excess_size) return;
    atomic_fetch_add_explicit(&total_excess_size, excess_size - self->excess_size,
                              memory_order_relaxed);
    gyre_memory_budget_count_shared((int64_t)excess_size - (int64_t)self->excess_size);
    self->excess_size = excess_size;
}

/* Releases the mutex, and destroys the topic if nothing refers to it. */
static void unlock_and_collect(gyre_web_topic *self) {
    bool is_unused = self->is_freed && gyre__list_is_empty(&self->shards);
    pthread_mutex_unlock(&self->mutex);
    if (!is_unused) return;
    gyre__web_history_clear(&self->history);
    pthread_mutex_destroy(&self->mutex);
    gyre_buffer_pool_free(nullptr, self, sizeof *self);
}

/* As unlock_and_collect, and schedules every shard. A scheduled shard is not freed until it runs.
 */
static void unlock_and_schedule(gyre_web_topic *self) {
    topic_shard *scheduled = nullptr;
    GYRE__LIST_EACH (node, &self->shards) {
        topic_shard *shard = GYRE__CONTAINER(node, topic_shard, node);
        if (shard->is_scheduled) continue;
        shard->is_scheduled = true;
        shard->next_scheduled = scheduled;
        scheduled = shard;
    }
    unlock_and_collect(self);
    while (scheduled) {
        topic_shard *shard = scheduled;
        scheduled = shard->next_scheduled;
        gyre_loop_defer(shard->loop, &shard->delivery);
    }
}

/* Delivery. */

/* Sets the client's last event id, so that it loses nothing if it reconnects before an event. */
static int send_position(const event_stream *stream, bool is_reset) {
    char text[ID_LINE_SIZE + 32];
    char *end = put_id_line(text, stream->shard->topic, stream->next_sequence);
    size_t size = (size_t)(stpcpy(end, is_reset ? "event: reset\ndata: \n\n" : "\n") - text);
    if (stream->context) return gyre_context_write(stream->context, text, size);
    return gyre_http_write(stream->exchange, text, size);
}

static const event_batch *find_batch(const batch_cache *cache, uint64_t sequence) {
    for (size_t i = 0; i < GYRE__MIN(cache->read_count, CACHED_BATCH_COUNT); i++)
        if (cache->batches[i].events && cache->batches[i].begin == sequence)
            return &cache->batches[i];
    return nullptr;
}

/* Returns null, and moves `stream` to the end of the history, if its next event is gone. */
static const event_batch *read_batch(event_stream *stream, batch_cache *cache) {
    gyre_web_topic *topic = stream->shard->topic;
    event_batch *batch = &cache->batches[cache->read_count++ % CACHED_BATCH_COUNT];
    gyre_buffer_release(batch->events);
    *batch = (event_batch){.begin = stream->next_sequence, .end = stream->next_sequence};
    pthread_mutex_lock(&topic->mutex);
    bool is_kept = batch->begin >= topic->history.begin;
    if (is_kept)
        batch->events = gyre__web_history_read(&topic->history,
                                               gyre_loop_buffers(stream->shard->loop), &batch->end);
    else
        stream->next_sequence = topic->history.end;
    pthread_mutex_unlock(&topic->mutex);
    return is_kept ? batch : nullptr;
}

static int send_next_events(event_stream *stream, batch_cache *cache) {
    const event_batch *batch = find_batch(cache, stream->next_sequence);
    if (!batch) batch = read_batch(stream, cache);
    if (batch) {
        stream->next_sequence = batch->end;
        /* A null buffer fails the stream with -ENOMEM. */
        return gyre__web_stream_write(stream,
                                      batch->events ? gyre_buffer_retain(batch->events) : nullptr);
    }
    gyre_loop_log_limited(stream->shard->loop, GYRE_LOG_WARNING,
                          "HTTP: a subscriber gets a reset event, since its backlog exceeded "
                          "backlog_limit (%zu bytes) or the topics' share of the memory budget",
                          stream->shard->topic->backlog_limit);
    return send_position(stream, true);
}

static void serve_subscriber(event_stream *stream, batch_cache *cache, uint64_t end_sequence,
                             bool is_topic_freed) {
    int error = 0;
    while (!error && stream->next_sequence < end_sequence && gyre__web_stream_is_writable(stream))
        error = send_next_events(stream, cache);
    /* A failed write has failed the stream, and the client resumes from its last id. */
    if (!error && (stream->is_draining || is_topic_freed) && stream->next_sequence >= end_sequence)
        gyre__web_stream_end(stream);
}

static void mark_pending(event_stream *stream) {
    gyre__list_remove(&stream->node);
    gyre__list_append(&stream->shard->pending_subscribers, &stream->node);
}

/* Returns the earliest event that a subscriber still needs. */
static uint64_t serve_shard(topic_shard *shard, uint64_t end_sequence, bool is_topic_freed) {
    gyre__list subscribers;
    gyre__list_init(&subscribers);
    gyre__list_splice(&subscribers, &shard->pending_subscribers);
    if (end_sequence != shard->served_sequence || is_topic_freed)
        gyre__list_splice(&subscribers, &shard->idle_subscribers);
    shard->served_sequence = end_sequence;

    batch_cache cache = {};
    for (gyre__list *node = nullptr; (node = gyre__list_pop(&subscribers));) {
        event_stream *stream = GYRE__CONTAINER(node, event_stream, node);
        gyre__list_append(&shard->idle_subscribers, node);
        uint64_t stream_end = GYRE__MIN(end_sequence, stream->end_sequence);
        if (stream->is_draining) stream->end_sequence = stream_end;
        serve_subscriber(stream, &cache, stream_end, is_topic_freed);
        if (stream->next_sequence < end_sequence) mark_pending(stream);
    }
    for (size_t i = 0; i < CACHED_BATCH_COUNT; i++) gyre_buffer_release(cache.batches[i].events);

    uint64_t min_sequence = end_sequence;
    GYRE__LIST_EACH (node, &shard->pending_subscribers) {
        min_sequence =
            GYRE__MIN(min_sequence, GYRE__CONTAINER(node, event_stream, node)->next_sequence);
    }
    return min_sequence;
}

static bool has_subscribers(const topic_shard *shard) {
    return !gyre__list_is_empty(&shard->idle_subscribers) ||
           !gyre__list_is_empty(&shard->pending_subscribers);
}

/* Under the mutex, which this releases. */
static void free_shard(topic_shard *shard) {
    gyre_web_topic *topic = shard->topic;
    gyre__list_remove(&shard->node);
    trim_history(topic);
    unlock_and_collect(topic);
    gyre_loop *loop = shard->loop;
    gyre_buffer_pool_free(gyre_loop_buffers(loop), shard, sizeof *shard);
    gyre_loop_release_weak(loop);
}

/* Runs on another thread only after the loop has terminated, when the shard is empty. No subscriber
 * is removed meanwhile, since an exchange never finishes inside a write. */
static void deliver_events(gyre_deferred *delivery) {
    topic_shard *shard = GYRE__CONTAINER(delivery, topic_shard, delivery);
    gyre_web_topic *topic = shard->topic;
    pthread_mutex_lock(&topic->mutex);
    if (!has_subscribers(shard)) {
        free_shard(shard);
        return;
    }
    shard->is_scheduled = false;
    uint64_t end_sequence = topic->history.end;
    bool is_topic_freed = topic->is_freed;
    pthread_mutex_unlock(&topic->mutex);

    uint64_t min_sequence = serve_shard(shard, end_sequence, is_topic_freed);

    pthread_mutex_lock(&topic->mutex);
    shard->min_sequence = min_sequence;
    trim_history(topic);
    pthread_mutex_unlock(&topic->mutex);
}

/* Subscriptions. */

static void schedule_delivery(topic_shard *shard) {
    pthread_mutex_lock(&shard->topic->mutex);
    bool was_scheduled = shard->is_scheduled;
    shard->is_scheduled = true;
    pthread_mutex_unlock(&shard->topic->mutex);
    if (!was_scheduled) gyre_loop_defer(shard->loop, &shard->delivery);
}

static void update_subscriber(event_stream *stream) {
    mark_pending(stream);
    schedule_delivery(stream->shard);
}

/* A delivery frees an empty shard, and the backlog that only this subscriber needed. */
static void remove_subscriber(event_stream *stream) {
    topic_shard *shard = stream->shard;
    pthread_mutex_lock(&shard->topic->mutex);
    gyre__list_remove(&stream->node);
    bool needs_delivery =
        !has_subscribers(shard) || stream->next_sequence < shard->topic->history.end;
    pthread_mutex_unlock(&shard->topic->mutex);
    if (needs_delivery) schedule_delivery(shard);
}

static const gyre__web_subscription_ops subscription_ops = {.update = update_subscriber,
                                                            .remove = remove_subscriber};

/* Under the mutex. Returns null if memory runs out. */
static topic_shard *find_or_add_shard(gyre_web_topic *self, gyre_loop *loop) {
    GYRE__LIST_EACH (node, &self->shards) {
        topic_shard *shard = GYRE__CONTAINER(node, topic_shard, node);
        if (shard->loop == loop) return shard;
    }
    topic_shard *shard = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *shard);
    if (!shard) return nullptr;
    *shard = (topic_shard){.topic = self,
                           .loop = gyre_loop_retain_weak(loop),
                           .delivery = {.run = deliver_events},
                           .min_sequence = self->history.end};
    gyre__list_init(&shard->idle_subscribers);
    gyre__list_init(&shard->pending_subscribers);
    gyre__list_append(&self->shards, &shard->node);
    return shard;
}

/* Returns UINT64_MAX unless `id` is one of this topic's. */
static uint64_t parse_event_id(const gyre_web_topic *self, gyre_http_text id) {
    if (id.size != ID_SIZE) return UINT64_MAX;
    char text[ID_SIZE + 1] = {};
    memcpy(text, id.data, ID_SIZE);
    uint64_t sequence = strtoull(text + EPOCH_SIZE, nullptr, 16);
    put_id(text, self, sequence);
    return gyre_http_is(id, text) ? sequence : UINT64_MAX;
}

static int add_subscriber(gyre_web_topic *self, event_stream *stream, gyre_loop *loop,
                          gyre_http_text last_id) {
    uint64_t sequence = parse_event_id(self, last_id);
    pthread_mutex_lock(&self->mutex);
    uint64_t end_sequence = self->history.end;
    /* With a shared epoch, another process may have sent events that this one has yet to publish.
     */
    uint64_t max_sequence = self->has_shared_epoch ? UINT64_MAX - 1 : end_sequence;
    bool resumes = sequence >= self->history.begin && sequence <= max_sequence;
    topic_shard *shard = find_or_add_shard(self, loop);
    if (shard) {
        stream->ops = &subscription_ops;
        stream->shard = shard;
        stream->next_sequence = resumes ? sequence : end_sequence;
        stream->end_sequence = UINT64_MAX;
        shard->min_sequence = GYRE__MIN(shard->min_sequence, stream->next_sequence);
        gyre__list_append(&shard->pending_subscribers, &stream->node);
    }
    pthread_mutex_unlock(&self->mutex);
    if (!shard) return -ENOMEM;
    if (stream->next_sequence < end_sequence) schedule_delivery(shard);
    return send_position(stream, last_id.size && !resumes);
}

int gyre_web_topic_subscribe_channel(gyre_web_topic *topic, gyre_channel *channel,
                                     gyre_http_text last_event_id) {
    gyre_loop *loop = gyre_channel_loop(channel);
    event_stream *stream = nullptr;
    int error = gyre_loop_check_thread(loop, __func__);
    if (!error) error = gyre__web_add_channel_stream(channel, &stream);
    if (!error) error = add_subscriber(topic, stream, loop, last_event_id);
    if (error && stream) gyre_context_remove(stream->context);
    return error;
}

int gyre_web_topic_subscribe(gyre_web_topic *topic, gyre_http_exchange *exchange,
                             const gyre_http_message *request) {
    gyre_loop *loop = gyre_channel_loop(gyre_http_exchange_channel(exchange));
    int error = gyre_loop_check_thread(loop, __func__);
    if (!error && !gyre__web_find_event_stream(exchange))
        error = gyre_web_begin_events(exchange, nullptr, nullptr);
    if (error) return error;
    event_stream *stream = gyre__web_find_event_stream(exchange);
    if (!stream->exchange) return GYRE_ECLOSED;
    if (stream->ops) return -EALREADY;
    error = add_subscriber(topic, stream, loop, gyre_web_get_last_event_id(request));
    if (error) gyre_http_fail(exchange, 503, error);
    return error;
}

void gyre_web_topic_serve(void *topic, gyre_http_exchange *exchange,
                          const gyre_http_message *request) {
    gyre_web_topic_subscribe(topic, exchange, request);
}

/* The topic. */

int gyre_web_topic_publish_sized(gyre_web_topic *topic, const gyre_web_event *event, size_t size) {
    gyre__validator validator = {.function = "gyre_web_topic_publish"};
    gyre_web_event resolved;
    gyre__web_resolve_event(&validator, &resolved, event, size);
    if (resolved.id) gyre__validator_fail(&validator, "id is set; expected NULL");
    int error = gyre__validator_report(&validator, gyre_loop_current());
    if (error) return error;
    gyre_buffer *buffer = gyre__web_format_event(nullptr, &resolved, ID_LINE_SIZE);
    if (!buffer) return -ENOMEM;

    pthread_mutex_lock(&topic->mutex);
    put_id_line((char *)gyre_buffer_edit(buffer), topic, topic->history.end + 1);
    error = gyre__web_history_get_cost(buffer) > topic->backlog_limit
                ? -EMSGSIZE
                : gyre__web_history_append(&topic->history, buffer);
    trim_history(topic);
    unlock_and_schedule(topic);
    gyre_buffer_release(buffer);
    return error;
}

int gyre_web_topic_new_sized(const gyre_web_topic_options *options, size_t size,
                             gyre_web_topic **topic) {
    *topic = nullptr;
    gyre__validator validator = {.function = "gyre_web_topic_new"};
    gyre_web_topic_options resolved;
    gyre__copy_options(&validator, &resolved, sizeof resolved, options, size);
    GYRE__RESOLVE_OPTION(&validator, &resolved, history_size, 1 << 20, 1, INT64_MAX);
    GYRE__RESOLVE_OPTION(&validator, &resolved, backlog_limit,
                         GYRE__MAX(resolved.history_size, 64 << 20), resolved.history_size,
                         INT64_MAX);
    gyre__validate_range(&validator, "first_sequence", resolved.first_sequence, 0, INT64_MAX, "");
    int error = gyre__validator_report(&validator, gyre_loop_current());
    if (error) return error;
    gyre_web_topic *self = gyre_buffer_pool_allocate(nullptr, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre_web_topic){.mutex = PTHREAD_MUTEX_INITIALIZER,
                             .history = {.begin = (uint64_t)resolved.first_sequence,
                                         .end = (uint64_t)resolved.first_sequence},
                             .has_shared_epoch = resolved.epoch != 0,
                             .epoch = resolved.epoch ? resolved.epoch : gyre_get_random(0),
                             .history_size = (size_t)resolved.history_size,
                             .backlog_limit = (size_t)resolved.backlog_limit};
    gyre__list_init(&self->shards);
    *topic = self;
    return 0;
}

void gyre_web_topic_free(gyre_web_topic *topic) {
    if (!topic) return;
    pthread_mutex_lock(&topic->mutex);
    topic->is_freed = true;
    unlock_and_schedule(topic);
}
