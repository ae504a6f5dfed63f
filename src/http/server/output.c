#include "http/server/output.h"

#include "http/server/filter.h"

void gyre__http_output_mark_ended(gyre_http_exchange *exchange) {
    exchange->is_finished = exchange->output_ended = true;
    gyre__http_exchange_schedule_update(exchange);
}

void gyre__http_output_begin_flush(gyre_http_exchange *exchange) {
    exchange->flush_count++;
    gyre_http_exchange_retain(exchange);
}

void gyre__http_output_end_flush(void *arg, int status) {
    gyre_http_exchange *exchange = arg;
    if (exchange->stream) {
        exchange->flush_count--;
        if (!exchange->error) exchange->error = status;
        if (exchange->discarded_bytes)
            exchange->protocol->count_queued(exchange->stream, -(int64_t)exchange->discarded_bytes);
        exchange->discarded_bytes = 0;
        /* Not left to the update, before which a closing channel may terminate. */
        if (exchange->has_no_body) gyre__http_output_finish_if_head_is_sent(exchange);
        gyre__http_exchange_schedule_update(exchange);
    }
    gyre__http_exchange_release_internal(exchange);
}

[[gnu::noinline]] static int start_flush(gyre_http_exchange *exchange) {
    int error = exchange->protocol->flush(exchange->stream, gyre__http_output_end_flush, exchange);
    if (!error) gyre__http_output_begin_flush(exchange);
    return gyre__http_output_check(exchange, error);
}

static inline bool has_finished_callback(const gyre_http_exchange *exchange) {
    return (exchange->has_watcher && exchange->watcher.finished) ||
           (exchange->last_filter && gyre__http_filters_have_finished_callback(exchange));
}

int gyre__http_output_finish(gyre_http_exchange *exchange) {
    int error = has_finished_callback(exchange) ? start_flush(exchange) : 0;
    if (!error) gyre__http_output_mark_ended(exchange);
    return error;
}

void gyre__http_output_finish_if_head_is_sent(gyre_http_exchange *exchange) {
    if (exchange->status && !exchange->flush_count &&
        (exchange->request_ended || !exchange->streams_body))
        gyre__http_output_mark_ended(exchange);
}

static int send_final_head(gyre_http_exchange *exchange, const gyre_http_response_head *head) {
    exchange->status = (uint16_t)head->status;
    return exchange->protocol->send_head(exchange->stream, head);
}

int gyre__http_output_head(gyre_http_exchange *exchange, const gyre_http_response_head *head) {
    int error = send_final_head(exchange, head);
    if (head->is_rejection) return 0;
    if (error) return gyre__http_output_check(exchange, error);
    if (head->is_complete && !head->omits_body) exchange->sent_size = (uint64_t)head->length;
    /* `is_finished`: the application has ended the response while a filter delayed its head. */
    if (head->is_complete || (head->omits_body && exchange->is_finished))
        return gyre__http_output_finish(exchange);
    exchange->protocol->restart_timeout(exchange->stream);
    return head->omits_body ? start_flush(exchange) : 0;
}

static int record_write(gyre_http_exchange *exchange, uint64_t size, int error) {
    if (error) return gyre__http_output_check(exchange, error);
    exchange->sent_size += size;
    return 0;
}

int gyre__http_output_bytes(gyre_http_exchange *exchange, const void *bytes, size_t size) {
    return record_write(exchange, size, exchange->protocol->write(exchange->stream, bytes, size));
}

int gyre__http_output_message(gyre_http_exchange *exchange, gyre_message message, uint64_t size) {
    return record_write(exchange, size,
                        exchange->protocol->write_message(exchange->stream, message, size));
}

int gyre__http_output_end(gyre_http_exchange *exchange, gyre_http_fields trailers) {
    int error = exchange->protocol->end(exchange->stream, trailers);
    return error ? gyre__http_output_check(exchange, error) : gyre__http_output_finish(exchange);
}

int gyre__http_output_discard(gyre_http_exchange *exchange, size_t size) {
    if (!size) return 0;
    /* A head that is still in a filter starts a flush when it gets here. */
    int error = exchange->flush_count || !exchange->status ? 0 : start_flush(exchange);
    if (error) return error;
    exchange->discarded_bytes += size;
    return gyre__http_output_check(
        exchange, exchange->protocol->count_queued(exchange->stream, (int64_t)size));
}

static void send_rejection(gyre_http_exchange *exchange, int status) {
    const gyre_http_response_head head = {.status = status,
                                          .is_complete = true,
                                          .omits_body = exchange->is_head,
                                          .is_rejection = true};
    /* A filter takes one head, so this one bypasses the filters if they are delaying another. */
    if (exchange->last_filter && !exchange->response_started)
        gyre__http_filters_send_head(exchange, &head);
    if (!exchange->status) send_final_head(exchange, &head);
}

void gyre_http_protocol_reject(gyre_http_exchange *exchange, int status, int error) {
    /* `error`: a filter has failed during the rejection below, or a flush has. */
    if (exchange->output_ended || (exchange->error && exchange->is_finished)) return;
    if (!exchange->error) exchange->error = error;
    exchange->is_finished = true;
    if (status && !exchange->status) send_rejection(exchange, status);
    exchange->response_started = true;
    exchange->protocol->abort(exchange->stream, error);
    gyre__http_output_mark_ended(exchange);
    const gyre_http_service *service = exchange->service;
    if (status && !exchange->reached_service && service->rejected)
        service->rejected(service->arg, exchange->channel, status, error);
}

int gyre_http_get_status(const gyre_http_exchange *exchange) {
    return exchange->status;
}

uint64_t gyre_http_get_sent_size(const gyre_http_exchange *exchange) {
    return exchange->sent_size;
}
