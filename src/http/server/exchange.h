/* An exchange: one request and its response, in any version of HTTP. Only `ref_count` is shared
 * between threads.
 *
 *     protocol -> request.c -> the service -> response.c -> filter.c -> output.c -> protocol
 *
 * A call from the application only writes output and updates flags. The protocol later updates and
 * closes the exchange, so no application callback runs inside an application call. */
#pragma once

#include "http/aggregator.h"
#include "util/refcount.h"
#include <gyre/http_protocol.h>
#include <gyre/loop.h>

struct gyre_http_exchange {
    /* The protocol has one reference. Each other reference also retains `channel`. */
    gyre__refcount ref_count;
    int error; /* for `finished` */
    gyre_channel *channel;
    gyre_buffer_pool *pool;
    gyre_context *context;
    const gyre_http_service *service;
    const gyre_http_protocol *protocol;
    void *stream; /* NULL once closed */

    gyre__http_aggregator aggregator;
    gyre_http_filter_context *last_filter;
    const void *route;
    uint64_t sent_size;
    size_t application_bytes; /* see gyre_http_count_buffered */
    size_t counted_bytes;     /* of the above and `aggregator`, in the memory budget */
    size_t discarded_bytes;   /* see gyre__http_output_discard */
    uint16_t status;          /* 0 until the protocol has the final head */
    uint16_t flush_count;

    /* The request. */
    bool is_head, is_connect, expects_continue;
    bool in_head_callback, reached_service, is_paused, request_ended;
    bool is_head_deferred, repeats_head; /* the deferred head is in `aggregator` */
    /* The response, as the application sees it. */
    bool response_started, is_finished;
    bool has_no_body;          /* a streamed response that consists only of its head */
    bool has_invalid_response; /* the application's last attempt to respond returned -EINVAL */
    /* The response, as the protocol sees it. A filter can delay this beyond `is_finished`. */
    bool output_ended;
    /* The watcher, and the connection's state at the last update. */
    bool has_watcher, streams_body, holds_channel;
    bool is_draining, input_ended, reported_drain, reported_input_end;

    /* The fields from here on are not zeroed. */
    const gyre_http_message *head; /* valid if `in_head_callback` */
    int64_t unreceived_length;     /* for gyre_http_protocol_receive_body; -1 if undeclared */
    int64_t unwritten_length;      /* valid if `response_started`; -1 if undeclared */
    int64_t start_time;            /* valid if the service has `metrics` */
    gyre_http_watcher watcher;     /* valid, as is `arg`, if `has_watcher` */
    void *arg;
};

/* Returns 0, GYRE_EWRONGTHREAD, or GYRE_ECLOSED if the exchange is finished. */
static inline int gyre__http_exchange_check(const gyre_http_exchange *exchange) {
    if (!gyre_loop_in_thread(gyre_channel_loop(exchange->channel))) return GYRE_EWRONGTHREAD;
    return exchange->is_finished ? GYRE_ECLOSED : 0;
}

static inline void gyre__http_exchange_schedule_update(gyre_http_exchange *exchange) {
    exchange->protocol->schedule_update(exchange->stream);
}

static inline bool gyre__http_exchange_needs_stream(const gyre_http_exchange *exchange) {
    return !exchange->output_ended || exchange->flush_count;
}

static inline void gyre__http_exchange_set_paused(gyre_http_exchange *exchange, bool is_paused) {
    exchange->is_paused = is_paused;
    exchange->protocol->set_paused(exchange->stream, is_paused);
}

/* As gyre_http_protocol_open, for a caller that has cached the context's channel and pool. */
gyre_http_exchange *gyre__http_exchange_open(const gyre_http_protocol *protocol, void *stream,
                                             gyre_context *context, gyre_channel *channel,
                                             gyre_buffer_pool *pool,
                                             const gyre_http_service *service);

/* Updates the memory budget after `aggregator` has changed. Returns 0 or -ENOMEM. */
int gyre__http_exchange_count_buffers(gyre_http_exchange *exchange);

/* As gyre_http_count_buffered, without its checks of the exchange's state. */
int gyre__http_exchange_count_buffered(gyre_http_exchange *exchange, int64_t change);

/* As gyre_http_exchange_release, for a reference that is not the application's. */
void gyre__http_exchange_release_internal(gyre_http_exchange *exchange);
