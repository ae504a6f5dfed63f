#include "http/server/request.h"

#include "http/codec/syntax.h"
#include "http/server/output.h"
#include <gyre/span.h>

/* An aggregated request body occupies at most twice the bytes that have arrived. */
static constexpr unsigned BODY_RESERVE_FACTOR = 2;

static void reject_body(gyre_http_exchange *exchange, int error) {
    gyre_http_protocol_reject(exchange, error == GYRE_EBODYTOOLARGE ? 413 : 503, error);
}

/* The span makes a watchdog or trace name `callback` instead of the protocol's handler. */
static inline void call_service(gyre_http_exchange *exchange, gyre_http_request_fn callback,
                                const gyre_http_message *request) {
    exchange->reached_service = true;
    gyre_span span = gyre_span_begin(nullptr, (gyre_function)callback);
    callback(exchange->service->arg, exchange, request);
    gyre_span_end(span);
}

[[gnu::noinline]] static void start_aggregation(gyre_http_exchange *exchange,
                                                const gyre_http_message *request) {
    int error = gyre__http_aggregator_add_head(&exchange->aggregator, exchange->pool, request,
                                               exchange->service->limits.body);
    if (!error) error = gyre__http_exchange_count_buffers(exchange);
    if (error) reject_body(exchange, error);
}

bool gyre__http_request_deliver_head(gyre_http_exchange *exchange, gyre_http_message *request,
                                     const char *available, int64_t available_size) {
    const gyre_http_service *service = exchange->service;
    exchange->is_head = GYRE__HTTP_IS_EXACTLY(request->method, "HEAD");
    if (service->head) {
        exchange->in_head_callback = true;
        exchange->head = request;
        call_service(exchange, service->head, request);
        exchange->in_head_callback = false;
        if (exchange->is_head_deferred) return false;
        if (exchange->streams_body || exchange->response_started || !service->request) {
            if (exchange->request_ended)
                gyre__http_request_deliver_end(exchange, request->trailers);
            return false;
        }
    }
    if (request->length < 0 || request->length > available_size || exchange->is_paused ||
        !gyre__http_body_fits(request->length, service->limits.body)) {
        start_aggregation(exchange, request);
        return false;
    }
    gyre__http_request_send_continue(exchange);
    request->body = (gyre_http_text){available, (size_t)request->length};
    exchange->request_ended = true;
    call_service(exchange, service->request, request);
    return true;
}

int gyre_http_defer_head(gyre_http_exchange *exchange) {
    int error = gyre__http_exchange_check(exchange);
    if (error || !exchange->in_head_callback) return error ? error : -EINVAL;
    if (exchange->response_started || exchange->streams_body || exchange->is_head_deferred)
        return -EALREADY;
    error = gyre__http_aggregator_add_head(&exchange->aggregator, exchange->pool, exchange->head,
                                           GYRE_OFF);
    if (error) return error;
    exchange->is_head_deferred = true;
    gyre_http_pause(exchange);
    return gyre__http_output_check(exchange, gyre__http_exchange_count_buffers(exchange));
}

int gyre_http_repeat_head(gyre_http_exchange *exchange) {
    int error = gyre__http_exchange_check(exchange);
    if (error || !exchange->is_head_deferred) return error ? error : -EINVAL;
    exchange->repeats_head = true;
    gyre__http_exchange_schedule_update(exchange);
    return 0;
}

void gyre__http_request_repeat_head(gyre_http_exchange *exchange) {
    gyre_http_message *head = exchange->aggregator.head;
    exchange->aggregator.head = nullptr;
    exchange->is_head_deferred = exchange->repeats_head = false;
    gyre__http_exchange_count_buffers(exchange);
    if (exchange->is_paused) gyre__http_exchange_set_paused(exchange, false);
    if (!exchange->response_started)
        gyre__http_request_deliver_head(exchange, head, "", exchange->request_ended ? 0 : -1);
    gyre_http_message_free(head);
}

static int aggregate_body(gyre_http_exchange *exchange, gyre_http_text data) {
    int error = gyre__http_aggregator_add_body(&exchange->aggregator, exchange->pool, data,
                                               exchange->service->limits.body, BODY_RESERVE_FACTOR);
    return error ? error : gyre__http_exchange_count_buffers(exchange);
}

static int stream_body(gyre_http_exchange *exchange, gyre_buffer *data) {
    if (!data) return -ENOMEM;
    exchange->watcher.body(exchange->arg, exchange, data);
    gyre_buffer_release(data);
    return 0;
}

void gyre__http_request_deliver_body(gyre_http_exchange *exchange, gyre_buffer *buffer,
                                     size_t offset, size_t size) {
    if (exchange->is_finished) return;
    int error = 0;
    if (exchange->aggregator.head)
        error = aggregate_body(
            exchange, (gyre_http_text){(const char *)gyre_buffer_data(buffer) + offset, size});
    else if (exchange->streams_body)
        error = stream_body(exchange, gyre_buffer_slice(buffer, offset, size));
    if (error) reject_body(exchange, error);
}

void gyre__http_request_deliver_end(gyre_http_exchange *exchange, gyre_http_fields trailers) {
    exchange->request_ended = true;
    if (exchange->is_finished) return;
    if (exchange->streams_body) {
        if (exchange->watcher.end) exchange->watcher.end(exchange->arg, exchange, trailers);
    } else if (exchange->aggregator.head) {
        gyre_http_message request =
            gyre__http_aggregator_get_message(&exchange->aggregator, trailers);
        call_service(exchange, exchange->service->request, &request);
        gyre__http_aggregator_clear(&exchange->aggregator);
        gyre__http_exchange_count_buffers(exchange);
    }
}
