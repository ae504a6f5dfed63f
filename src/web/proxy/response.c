/* Streams an upstream's response to the client. The call is cancelled when the exchange finishes,
 * so `exchange` is valid in the call's callbacks. */
#include "web/proxy/relay.h"
#include "web/proxy/rewrite.h"
#include "web/proxy/tunnel.h"
#include <stdckdint.h>
#include <string.h>

/* Copying a smaller part next to its head is cheaper than queueing another buffer. */
static constexpr size_t MAX_COPIED_SIZE = 1 << 10;

typedef int (*send_head_fn)(gyre_http_exchange *, const gyre_http_response *, size_t);

static int send_head(gyre__web_relay *self, send_head_fn send, const gyre_http_message *response,
                     size_t length) {
    gyre__web_field_list list;
    int error = gyre__web_rewrite_response_fields(&list, self->balancer->pool,
                                                  self->backend->upstream, response->fields);
    if (error) return error;
    if (response->status == 101)
        list.items[list.fields.count++] = (gyre_http_field)GYRE_HTTP_FIELD("Upgrade", "websocket");
    const gyre_http_response head = {
        .status = response->status, .fields = list.fields, .size = length};
    error = send(self->exchange, &head, sizeof head);
    gyre__web_field_list_destroy(&list);
    return error;
}

/* The client gets status 100 when the upload starts. */
void gyre__web_on_interim_response(void *relay, gyre_http_call *,
                                   const gyre_http_message *response) {
    if (response->status != 100)
        gyre__web_relay_cancel(relay, send_head(relay, gyre_http_respond_sized, response, 0));
}

/* Returns the length that a response to HEAD declares, or -1. */
static int64_t parse_content_length(gyre_http_fields fields) {
    gyre_http_text digits = gyre_http_find(fields, "content-length");
    int64_t length = 0;
    for (size_t i = 0; i < digits.size; i++)
        if (digits.data[i] < '0' || digits.data[i] > '9' || ckd_mul(&length, length, 10) ||
            ckd_add(&length, length, digits.data[i] - '0'))
            return -1;
    return digits.size ? length : -1;
}

static int send_bodiless_response(gyre__web_relay *self, const gyre_http_message *response) {
    self->response_ended = true;
    return send_head(self, gyre_http_respond_sized, response, 0);
}

static int send_response_to_head(gyre__web_relay *self, const gyre_http_message *response) {
    int64_t length = parse_content_length(response->fields);
    if (length < 0) return send_head(self, gyre_http_begin_sized, response, 0);
    self->response_ended = true;
    return send_head(self, gyre_http_respond_sized, response, (size_t)length);
}

/* An EventSource uses GET, and reconnects when the body ends. The client of a POST, such as one for
 * generated text, would take an early end for the complete result. */
static bool is_event_stream(const gyre__web_relay *self, const gyre_http_message *response) {
    if (!self->is_get || response->status != 200 || response->length >= 0) return false;
    gyre_http_text type = gyre_http_find(response->fields, "content-type");
    size_t size = strlen("text/event-stream");
    return type.size >= size &&
           gyre_http_is_caseless((gyre_http_text){type.data, size}, "text/event-stream") &&
           (type.size == size || strchr("; \t", type.data[size])) &&
           !gyre_http_find(response->fields, "content-encoding").data;
}

static int start_response(gyre__web_relay *self, const gyre_http_message *response) {
    int status = response->status;
    if (status > 599) return GYRE_EMALFORMED;
    if (status == 204 || status == 205 || status == 304)
        return send_bodiless_response(self, response);
    if (self->is_head) return send_response_to_head(self, response);
    bool is_http2 = response->major_version == 2;
    if (!response->length && !is_http2) return send_bodiless_response(self, response);
    if (!response->length) {
        self->delayed_head = gyre_http_message_copy_to_pool(self->balancer->pool, response);
        return self->delayed_head ? 0 : -ENOMEM;
    }
    self->is_event_stream = is_event_stream(self, response);
    /* HTTP/1.1 has trailers only in a body of undeclared length. */
    bool omits_length = response->length < 0 || (is_http2 && self->is_http1 &&
                                                 gyre_http_find(response->fields, "trailer").data);
    return send_head(self, gyre_http_begin_sized, response,
                     omits_length ? 0 : (size_t)response->length);
}

void gyre__web_on_response_head(void *relay, gyre_http_call *, const gyre_http_message *response) {
    gyre__web_relay *self = relay;
    self->backend->has_failed = false;
    gyre__web_relay_disable_retry(self);
    int error = start_response(self, response);
    self->has_response = !error && !self->delayed_head;
    self->response_ended &= !error;
    gyre__web_relay_cancel(self, error);
    if (self->is_draining) gyre__web_on_drain(self, self->exchange);
}

/* Ends the response after `size` more bytes, and abandons the rest of the upstream's. */
static void end_event_stream(gyre__web_relay *self, const void *bytes, size_t size) {
    int error = size ? gyre_http_write(self->exchange, bytes, size) : 0;
    if (!error) error = gyre_http_end(self->exchange, nullptr);
    self->response_ended = !error;
    gyre__web_relay_cancel(self, error ? error : -ECANCELED);
}

void gyre__web_on_drain(void *relay, gyre_http_exchange *) {
    gyre__web_relay *self = relay;
    self->is_draining = true;
    if (self->is_event_stream && self->call && !self->error && !self->response_ended &&
        gyre__web_is_between_events(&self->event_scanner))
        end_event_stream(self, nullptr, 0);
}

void gyre__web_on_response_body(void *relay, gyre_http_call *call, gyre_buffer *data) {
    gyre__web_relay *self = relay;
    if (self->response_ended) return;
    size_t size = gyre_buffer_size(data);
    if (self->is_event_stream) {
        size_t boundary_offset =
            gyre__web_scan_events(&self->event_scanner, gyre_buffer_data(data), size);
        if (self->is_draining && boundary_offset) {
            end_event_stream(self, gyre_buffer_data(data), boundary_offset);
            return;
        }
    }
    int error = size <= MAX_COPIED_SIZE
                    ? gyre_http_write(self->exchange, gyre_buffer_data(data), size)
                    : gyre_http_write_buffer(self->exchange, gyre_buffer_keep(data));
    gyre__web_relay_cancel(self, error);
    if (error || gyre_http_is_writable(self->exchange)) return;
    self->is_paused = true;
    gyre_http_call_pause(call);
}

void gyre__web_on_client_writability(void *relay, gyre_http_exchange *, bool writable) {
    gyre__web_relay *self = relay;
    if (!writable || !self->is_paused || !self->call) return;
    self->is_paused = false;
    gyre_http_call_resume(self->call);
}

static int end_response(gyre__web_relay *self, gyre_http_fields trailers) {
    if (self->delayed_head) {
        if (!trailers.count) return send_bodiless_response(self, self->delayed_head);
        int error = send_head(self, gyre_http_begin_sized, self->delayed_head, 0);
        if (error) return error;
        self->has_response = true;
    }
    if (!trailers.count) return gyre_http_end(self->exchange, nullptr);
    gyre__web_field_list list;
    int error = gyre__web_rewrite_response_fields(&list, self->balancer->pool,
                                                  self->backend->upstream, trailers);
    if (error) return error;
    error = gyre_http_end(self->exchange, &list.fields);
    gyre__web_field_list_destroy(&list);
    return error;
}

void gyre__web_on_response_end(void *relay, gyre_http_call *, gyre_http_fields trailers) {
    gyre__web_relay *self = relay;
    int error = self->response_ended ? 0 : end_response(self, trailers);
    self->response_ended = !error;
    gyre__web_relay_cancel(self, error);
}

int gyre__web_on_upgrade(void *relay, gyre_channel *upstream, const gyre_http_message *response) {
    gyre__web_relay *self = relay;
    self->backend->has_failed = false;
    gyre__web_relay_disable_retry(self);
    /* Another protocol, such as h2c, could carry requests past the proxy's routes. */
    if (!gyre_http_is_caseless(response->upgrade, "websocket")) return GYRE_EMALFORMED;
    gyre_channel *client = gyre_http_exchange_channel(self->exchange);
    int error = gyre__web_open_tunnel(client, upstream);
    if (error) return error;
    self->has_response = true;
    error = send_head(self, gyre_http_upgrade_sized, response, 0);
    self->response_ended = !error;
    return error;
}
