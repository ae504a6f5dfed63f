/* Streams a request's body to the upstream, and keeps a short one for a retry. */
#include "web/proxy/relay.h"
#include "web/proxy/rewrite.h"

static constexpr size_t MAX_RETRIED_BODY_SIZE = 64 << 10;

void gyre__web_relay_disable_retry(gyre__web_relay *self) {
    if (!self->request) return;
    gyre_http_message_free(self->request);
    self->request = nullptr;
    /* A waiting attempt has yet to send the body. */
    if (!self->sent_body || self->upload_state == GYRE__WEB_UPLOAD_WAITING) return;
    if (self->exchange)
        gyre_http_count_buffered(self->exchange, -(int64_t)gyre_buffer_size(self->sent_body));
    gyre_buffer_release(self->sent_body);
    self->sent_body = nullptr;
}

/* After a failed write no later part may follow, or the body would have a gap. GYRE_ECLOSED is not
 * the call's result: the upstream may have closed after an early response. */
static void check_write_result(gyre__web_relay *self, int error) {
    if (error) self->upload_state = GYRE__WEB_UPLOAD_STOPPED;
    if (error != GYRE_ECLOSED && error != -EPIPE && error != -ECONNRESET)
        gyre__web_relay_cancel(self, error);
}

static int keep_body(gyre__web_relay *self, const gyre_buffer *data) {
    size_t size = gyre_buffer_size(data);
    if (!self->sent_body) self->sent_body = gyre_buffer_new(self->balancer->pool, size);
    int error = gyre_buffer_append(self->sent_body, gyre_buffer_data(data), size);
    return error ? error : gyre_http_count_buffered(self->exchange, (int64_t)size);
}

void gyre__web_on_request_body(void *relay, gyre_http_exchange *exchange, gyre_buffer *data) {
    gyre__web_relay *self = relay;
    size_t size =
        gyre_buffer_size(data) + (self->sent_body ? gyre_buffer_size(self->sent_body) : 0);
    bool is_long = size > MAX_RETRIED_BODY_SIZE ||
                   (self->request && self->request->length > (int64_t)MAX_RETRIED_BODY_SIZE);
    /* A waiting attempt receives what a fiber has read ahead, and can still fail to connect. */
    if (is_long && self->upload_state != GYRE__WEB_UPLOAD_WAITING)
        gyre__web_relay_disable_retry(self);
    if (self->request || self->upload_state == GYRE__WEB_UPLOAD_WAITING)
        gyre__web_relay_cancel(self, keep_body(self, data));
    if (self->upload_state == GYRE__WEB_UPLOAD_ACTIVE)
        check_write_result(self, gyre_http_call_write_buffer(self->call, gyre_buffer_keep(data)));
    if (self->is_start_deferred) return;
    if (self->upload_state != GYRE__WEB_UPLOAD_ACTIVE || !gyre_http_call_is_writable(self->call))
        gyre_http_pause(exchange);
}

static void end_upload(gyre__web_relay *self) {
    const gyre_http_message *trailers = self->request_trailers;
    check_write_result(self,
                       gyre_http_call_end(self->call, trailers ? &trailers->fields : nullptr));
}

static int keep_trailers(gyre__web_relay *self, gyre_http_fields trailers) {
    gyre__web_field_list list;
    gyre_buffer_pool *pool = self->balancer->pool;
    int error = gyre__web_rewrite_request_trailers(&list, pool, trailers,
                                                   self->replacements ? self->replacements->fields
                                                                      : (gyre_http_fields){});
    if (error) return error;
    self->request_trailers =
        gyre_http_message_copy_to_pool(pool, &(gyre_http_message){.fields = list.fields});
    gyre__web_field_list_destroy(&list);
    return self->request_trailers ? 0 : -ENOMEM;
}

void gyre__web_on_request_end(void *relay, gyre_http_exchange *, gyre_http_fields trailers) {
    gyre__web_relay *self = relay;
    self->request_ended = true;
    if (trailers.count) gyre__web_relay_cancel(self, keep_trailers(self, trailers));
    if (self->upload_state == GYRE__WEB_UPLOAD_ACTIVE) end_upload(self);
}

static void start_upload(gyre__web_relay *self) {
    self->upload_state = GYRE__WEB_UPLOAD_ACTIVE;
    /* A copy, since `sent_body` may still grow. */
    if (self->sent_body)
        check_write_result(self, gyre_http_call_write(self->call, gyre_buffer_data(self->sent_body),
                                                      gyre_buffer_size(self->sent_body)));
    if (self->request_ended && self->upload_state == GYRE__WEB_UPLOAD_ACTIVE) end_upload(self);
}

/* The first resume also sends `100 Continue` to a client that expects it. */
void gyre__web_on_upstream_writability(void *relay, gyre_http_call *, bool writable) {
    gyre__web_relay *self = relay;
    if (!writable) return;
    if (self->upload_state == GYRE__WEB_UPLOAD_WAITING) start_upload(self);
    if (self->upload_state == GYRE__WEB_UPLOAD_ACTIVE) gyre_http_resume(self->exchange);
}
