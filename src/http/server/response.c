#include "http/server/response.h"

#include "http/codec/encoder.h"
#include "http/codec/syntax.h"
#include "http/message.h"
#include "http/server/filter.h"
#include "http/server/output.h"
#include "http/server/request.h"
#include "util/compiler.h"
#include "util/formatted_text.h"
#include <gyre/services.h>
#include <gyre/task.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define FAIL_RESPONSE GYRE__HTTP_FAIL_RESPONSE

void gyre__http_log_invalid_response(const gyre_http_exchange *exchange, const char *format, ...) {
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    gyre_loop_log_limited(gyre_channel_loop(exchange->channel), GYRE_LOG_ERROR,
                          "HTTP: invalid response: %s", reason);
}

/* Returns `response`, or its copy in `storage` if the caller's struct has another size. Returns
 * NULL if `response` is NULL or sets a field of a later version. */
static inline const gyre_http_response *resolve_response(const gyre_http_response *response,
                                                         size_t size, gyre_http_response *storage) {
    if (GYRE__LIKELY(size == sizeof *storage || !response)) return response;
    return gyre_options_copy(storage, sizeof *storage, response, size) ? storage : nullptr;
}

int gyre__http_record_result(gyre_http_exchange *exchange, int result) {
    if (result != -EINVAL || exchange->is_finished) return result;
    exchange->has_invalid_response = true;
    gyre__http_exchange_schedule_update(exchange);
    return result;
}

int gyre_http_fail(gyre_http_exchange *exchange, int status, int error) {
    int result = gyre__http_exchange_check(exchange);
    if (result || exchange->has_no_body) return result ? result : GYRE_ECLOSED;
    if (status < 400 || status > 599 || error >= 0)
        return FAIL_RESPONSE(exchange,
                             "gyre_http_fail: status is %d and error is %d; expected a status from "
                             "400 to 599 and a negative error",
                             status, error);
    gyre_http_protocol_reject(exchange, status, error);
    return 0;
}

/* Validates the parts common to all responses, and fills in `head`. */
static inline int prepare_head(gyre_http_exchange *exchange, const gyre_http_response *response,
                               int default_status, bool is_complete,
                               gyre_http_response_head *head) {
    if (exchange->response_started) return -EALREADY;
    int status = response->status ? response->status : default_status;
    if (status < 101 || status > 599)
        return FAIL_RESPONSE(exchange, "status is %d; expected a value from 101 to 599", status);
    bool is_bodiless = gyre__http_is_bodiless(status), is_empty = is_bodiless || status == 205;
    if (response->size > (is_empty ? 0 : (uint64_t)INT64_MAX))
        return FAIL_RESPONSE(exchange, "size is %zu; expected %s for status %d", response->size,
                             is_empty ? "0" : "less than 2^63", status);
    bool has_length = !is_bodiless && (is_complete || response->size || is_empty);
    *head =
        (gyre_http_response_head){.status = status,
                                  .is_complete = is_complete && status >= 200,
                                  .omits_body = status >= 200 && (is_empty || exchange->is_head),
                                  .close = response->close,
                                  .content_type = gyre__http_wrap_string(response->content_type),
                                  .fields = response->fields,
                                  .length = has_length ? (int64_t)response->size : -1,
                                  .body = response->body};
    const char *reason = gyre__http_check_head(head->content_type, head->fields);
    return reason ? FAIL_RESPONSE(exchange, "%s", reason) : 0;
}

static inline int send_final_head(gyre_http_exchange *exchange,
                                  const gyre_http_response_head *head) {
    if (head->status < 200 || (exchange->is_connect && head->status < 300))
        return FAIL_RESPONSE(exchange, "status is %d, which requires gyre_http_upgrade",
                             head->status);
    if (!head->is_complete) {
        /* A streamed response may depend on the request body, so `100 Continue` must precede it.
         * A refusal during a pause does not invite the body. */
        if (exchange->streams_body && !(exchange->is_paused && head->status >= 300))
            gyre__http_request_send_continue(exchange);
        if (exchange->is_finished) return exchange->error;
        exchange->has_invalid_response = false;
        exchange->has_no_body = head->omits_body;
        exchange->unwritten_length = head->length;
    }
    exchange->response_started = true;
    exchange->is_finished = head->is_complete;
    if (!exchange->last_filter) return gyre__http_output_head(exchange, head);
    gyre__http_exchange_schedule_update(exchange);
    return gyre__http_filters_send_head(exchange, head);
}

static int send_response(gyre_http_exchange *exchange, const gyre_http_response *response) {
    gyre_http_response_head head;
    int error = prepare_head(exchange, response, 200, true, &head);
    if (error) return error;
    if (response->size && !response->body && !exchange->is_head)
        return FAIL_RESPONSE(exchange, "body is NULL, but size is %zu", response->size);
    if (head.status == 101 || head.status >= 200) return send_final_head(exchange, &head);
    return gyre__http_output_check(exchange,
                                   exchange->protocol->send_head(exchange->stream, &head));
}

static int send_complete_response(gyre_http_exchange *exchange,
                                  const gyre_http_response *response) {
    int error = send_response(exchange, response);
    /* An invalid interim response is not recorded, since the final response is still to come. */
    return !error || (response->status > 101 && response->status < 200)
               ? error
               : gyre__http_record_result(exchange, error);
}

/* A response submitted from another thread. `storage` owns its text, with `content_type` stored as
 * `reason`. */
typedef struct {
    gyre_http_exchange *exchange;
    gyre_http_response response;
    gyre_http_message *storage;
} remote_response;

static void free_remote_response(remote_response *self) {
    gyre_http_exchange *exchange = self->exchange;
    gyre_http_message_free(self->storage);
    gyre_buffer_pool_free(exchange->pool, self, sizeof *self);
    gyre_http_exchange_release(exchange);
}

static void send_remote_response(void *arg, int status) {
    remote_response *self = arg;
    if (!status && !self->exchange->is_finished &&
        send_complete_response(self->exchange, &self->response) == -EALREADY)
        gyre__http_log_invalid_response(self->exchange,
                                        "the exchange's response has already started");
    free_remote_response(self);
}

[[gnu::noinline]] static int submit_remote_response(gyre_http_exchange *exchange,
                                                    const gyre_http_response *response) {
    remote_response *self = gyre_buffer_pool_allocate(exchange->pool, sizeof *self);
    if (!self) return -ENOMEM;
    const gyre_http_message borrowed = {
        .reason = gyre__http_wrap_string(response->content_type),
        .fields = response->fields,
        .body = {response->body, response->body ? response->size : 0}};
    *self = (remote_response){gyre_http_exchange_retain(exchange), *response,
                              gyre__http_copy_message(exchange->pool, &borrowed)};
    int error = -ENOMEM;
    if (self->storage) {
        self->response.content_type = self->storage->reason.data;
        self->response.fields = self->storage->fields;
        if (response->body) self->response.body = self->storage->body.data;
        error =
            gyre_loop_try_submit(gyre_channel_loop(exchange->channel), send_remote_response, self);
    }
    if (error) free_remote_response(self);
    return error;
}

[[gnu::flatten]] int gyre_http_respond_sized(gyre_http_exchange *exchange,
                                             const gyre_http_response *response, size_t size) {
    gyre_http_response storage;
    response = resolve_response(response, size, &storage);
    if (!response) return -EINVAL;
    int error = gyre__http_exchange_check(exchange);
    if (error == GYRE_EWRONGTHREAD) return submit_remote_response(exchange, response);
    return error ? error : send_complete_response(exchange, response);
}

static int send_text(gyre_http_exchange *exchange, int status, const char *type, const char *text,
                     size_t size) {
    return gyre_http_respond(
        exchange,
        &(gyre_http_response){.status = status, .content_type = type, .body = text, .size = size});
}

int gyre_http_respond_json(gyre_http_exchange *exchange, int status, const char *json) {
    return send_text(exchange, status, "application/json", json, strlen(json));
}

static constexpr char PLAIN_TEXT[] = "text/plain; charset=utf-8";

int gyre_http_respond_text(gyre_http_exchange *exchange, int status, const char *text) {
    return send_text(exchange, status, PLAIN_TEXT, text, strlen(text));
}

int gyre_http_respond_format(gyre_http_exchange *exchange, int status, const char *format, ...) {
    gyre__formatted_text text;
    va_list arguments;
    va_start(arguments, format);
    int error = gyre__format_text(&text, nullptr, format, arguments);
    va_end(arguments);
    if (error) return -ENOMEM;
    error = send_text(exchange, status, PLAIN_TEXT, text.data, text.size);
    gyre__formatted_text_destroy(&text);
    return error;
}

int gyre__http_prepare_streamed_head(gyre_http_exchange *exchange,
                                     const gyre_http_response *response, size_t size,
                                     int default_status, gyre_http_response_head *head) {
    gyre_http_response storage;
    response = resolve_response(response, size, &storage);
    int error = response ? gyre__http_exchange_check(exchange) : -EINVAL;
    if (error) return error;
    return gyre__http_record_result(
        exchange, response->body
                      ? FAIL_RESPONSE(exchange, "`body` is set; expected NULL for a streamed "
                                                "response or an upgrade")
                      : prepare_head(exchange, response, default_status, false, head));
}

int gyre_http_begin_sized(gyre_http_exchange *exchange, const gyre_http_response *response,
                          size_t size) {
    gyre_http_response_head head;
    int error = gyre__http_prepare_streamed_head(exchange, response, size, 200, &head);
    return error ? error : gyre__http_record_result(exchange, send_final_head(exchange, &head));
}

/* Returns 0 if the body may be written, and restarts `response_timeout`. */
static int prepare_body(gyre_http_exchange *exchange) {
    int error = gyre__http_exchange_check(exchange);
    if (error) return error;
    if (!exchange->response_started) return -EINVAL;
    exchange->has_invalid_response = false;
    exchange->protocol->restart_timeout(exchange->stream);
    return 0;
}

/* Returns 1 if a part that produces `size` bytes must be sent, 0 if it is skipped, or an error. */
static int prepare_write(gyre_http_exchange *exchange, uint64_t size, size_t memory_size) {
    int error = prepare_body(exchange);
    if (error) return error;
    if (exchange->has_no_body) return gyre__http_output_discard(exchange, memory_size);
    return gyre__http_subtract_length(&exchange->unwritten_length, size) ? size > 0 : -EMSGSIZE;
}

int gyre_http_write(gyre_http_exchange *exchange, const void *bytes, size_t size) {
    int result = prepare_write(exchange, size, size);
    if (result <= 0) return result;
    return exchange->last_filter ? gyre__http_filters_send_bytes(exchange, bytes, size)
                                 : gyre__http_output_bytes(exchange, bytes, size);
}

int gyre_http_write_message(gyre_http_exchange *exchange, gyre_message message, uint64_t size) {
    if (!message.data) {
        /* The message could not be allocated, and the body cannot continue with a part missing. */
        int error = prepare_body(exchange);
        return error ? error : gyre__http_output_check(exchange, -ENOMEM);
    }
    int result = prepare_write(exchange, size, gyre_message_size(message));
    if (result > 0)
        return exchange->last_filter ? gyre__http_filters_send_message(exchange, message, size)
                                     : gyre__http_output_message(exchange, message, size);
    gyre_message_destroy(message);
    return result;
}

int gyre_http_write_buffer(gyre_http_exchange *exchange, gyre_buffer *buffer) {
    return gyre_http_write_message(exchange, gyre_message_of(&gyre_buffer_type, buffer),
                                   buffer ? gyre_buffer_size(buffer) : 0);
}

int gyre_http_end(gyre_http_exchange *exchange, const gyre_http_fields *trailers) {
    int error = prepare_body(exchange);
    if (error) return error;
    gyre_http_fields fields = trailers ? *trailers : (gyre_http_fields){};
    const char *reason = gyre__http_check_trailers(fields);
    if (reason) {
        gyre_loop_log_limited(gyre_channel_loop(exchange->channel), GYRE_LOG_ERROR,
                              "HTTP: invalid trailers: %s", reason);
        return gyre__http_record_result(exchange, -EINVAL);
    }
    if (exchange->unwritten_length > 0 && !exchange->has_no_body) {
        gyre__http_log_invalid_response(
            exchange, "the body ended %" PRId64 " bytes before its declared length",
            exchange->unwritten_length);
        return gyre__http_output_check(exchange, -EMSGSIZE);
    }
    exchange->is_finished = true;
    gyre__http_exchange_schedule_update(exchange);
    if (exchange->has_no_body) return exchange->status ? gyre__http_output_finish(exchange) : 0;
    return exchange->last_filter ? gyre__http_filters_send_end(exchange, fields)
                                 : gyre__http_output_end(exchange, fields);
}
