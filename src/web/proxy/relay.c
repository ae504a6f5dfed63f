/* The start of a forwarded request, its attempts, and its failure. */
#include "web/proxy/relay.h"

#include "web/proxy/rewrite.h"
#include <gyre/loop.h>
#include <string.h>

/* Unlike gyre_http_is, this compiles to a few instructions. */
#define IS_METHOD(request, name)                                                                   \
    ((request)->method.size == strlen(name) &&                                                     \
     memcmp((request)->method.data, name, strlen(name)) == 0)

/* A body up to this size usually arrives in the same read as its head. */
static constexpr int64_t MAX_SHORT_BODY_SIZE = 16 << 10;

static void free_relay(gyre__web_relay *self) {
    gyre__web_balancer *balancer = self->balancer;
    if (self->is_start_deferred) gyre_timer_stop(&self->start_timer);
    if (self->request) gyre_http_message_free(self->request);
    if (self->delayed_head) gyre_http_message_free(self->delayed_head);
    if (self->replacements) gyre_http_message_free(self->replacements);
    if (self->request_trailers) gyre_http_message_free(self->request_trailers);
    if (self->sent_body) gyre_buffer_release(self->sent_body);
    gyre_buffer_pool_free(balancer->pool, self, sizeof *self);
    gyre__web_balancer_release(balancer);
}

void gyre__web_relay_cancel(gyre__web_relay *self, int error) {
    if (!error) return;
    if (!self->error) self->error = error;
    self->upload_state = GYRE__WEB_UPLOAD_STOPPED;
    if (self->call) gyre_http_call_cancel(self->call);
}

/* Returns 503 for a failure of this process, which says nothing about the upstream. */
static int get_failure_status(int error) {
    switch (error) {
    case -ETIMEDOUT:
    case GYRE_EREADTIMEOUT:
    case GYRE_EWRITESTALLED:
    case GYRE_EHANDSHAKETIMEOUT:
    case GYRE_EFRAMETIMEOUT:
        return 504;
    case -ENOMEM:
    case -EMFILE:
    case -ENFILE:
    case -ECANCELED:
    case GYRE_ESHUTDOWN:
    case GYRE_EQUEUEFULL:
    case GYRE_EPOOLTIMEOUT:
    case GYRE_EMEMORYBUDGET:
        return 503;
    default:
        return 502;
    }
}

/* Unlike gyre_http_fail, this keeps the client's connection open. */
static void send_status(gyre_http_exchange *exchange, int status, int error) {
    char text[64];
    (void)snprintf(text, sizeof text, "%s\n", gyre_http_reason(status));
    if (gyre_http_respond_text(exchange, status, text)) gyre_http_fail(exchange, status, error);
}

static void fail_exchange(gyre__web_relay *self, int error) {
    self->upload_state = GYRE__WEB_UPLOAD_STOPPED;
    if (self->has_response)
        gyre_http_fail(self->exchange, get_failure_status(error), error);
    else
        send_status(self->exchange, get_failure_status(error), error);
}

static void on_call_done(void *relay, int error);

/* `strings` receives the method and the target. */
static int send_request(gyre__web_relay *self, const gyre_http_message *request, char *strings) {
    static const gyre_http_receiver receiver = {.head = gyre__web_on_response_head,
                                                .body = gyre__web_on_response_body,
                                                .end = gyre__web_on_response_end,
                                                .writability = gyre__web_on_upstream_writability,
                                                .upgrade = gyre__web_on_upgrade,
                                                .done = on_call_done,
                                                .interim = gyre__web_on_interim_response};
    const gyre__web_upstream *upstream = self->backend->upstream;
    char *target = mempcpy(strings, request->method.data, request->method.size);
    *target++ = '\0';
    gyre__web_write_target(target, upstream, request);
    /* Without the first field, the HTTP client writes the upstream's `Host`. */
    size_t skipped_count = !request->fields.items->value.size ||
                           (upstream->uses_own_host && !self->has_host_replacement);
    const gyre_http_request outgoing = {
        .origin = &upstream->url,
        .method = strings,
        .target = target,
        .fields = {request->fields.items + skipped_count, request->fields.count - skipped_count},
        .body = self->is_streamed ? nullptr : request->body.data,
        .size = request->length > 0 ? (size_t)request->length : 0,
        .streamed = self->is_streamed,
        .upgrade = self->is_websocket ? "websocket" : nullptr};
    return gyre_http_send(self->backend->client, &outgoing, &receiver, self, &self->call);
}

static void start_attempt(gyre__web_relay *self, gyre__web_backend *backend,
                          const gyre_http_message *request) {
    gyre_buffer_pool *pool = self->balancer->pool;
    char storage[512];
    size_t size =
        request->method.size + 1 + gyre__web_get_max_target_size(backend->upstream, request);
    char *strings = size <= sizeof storage ? storage : gyre_buffer_pool_allocate(pool, size);
    int error = strings ? 0 : -ENOMEM;
    self->backend = backend;
    if (self->is_streamed) {
        self->upload_state = GYRE__WEB_UPLOAD_WAITING;
        gyre_http_pause(self->exchange);
    }
    if (!error && !backend->client)
        error = gyre__web_balancer_create_client(self->balancer, backend);
    if (!error) error = send_request(self, request, strings);
    if (strings != storage) gyre_buffer_pool_free(pool, strings, size);
    if (error)
        fail_exchange(self, error);
    else
        backend->active_count++;
}

static void start_first_attempt(gyre__web_relay *self, const gyre_http_message *request) {
    start_attempt(self, gyre__web_balancer_select(self->balancer, &self->tried_mask), request);
}

/* A body that is complete by now goes out in one send with its head, and needs no pause. */
static void on_start_timer(void *relay, int status) {
    gyre__web_relay *self = relay;
    self->is_start_deferred = false;
    if (self->error || status) {
        fail_exchange(self, self->error ? self->error : status);
        return;
    }
    size_t size = self->sent_body ? gyre_buffer_size(self->sent_body) : 0;
    if (self->request_ended && !self->request_trailers && (int64_t)size == self->request->length) {
        self->is_streamed = false;
        self->upload_state = GYRE__WEB_UPLOAD_STOPPED;
        self->request->body =
            (gyre_http_text){(const char *)gyre_buffer_data(self->sent_body), size};
    }
    start_first_attempt(self, self->request);
}

/* Starts the first attempt after the current input, without waiting for more. */
static int defer_start(gyre__web_relay *self) {
    gyre_timer_init(&self->start_timer, self->balancer->loop, on_start_timer, self);
    int error = gyre_timer_start_at(&self->start_timer, 0);
    self->is_start_deferred = !error;
    self->upload_state = GYRE__WEB_UPLOAD_WAITING;
    return error;
}

/* Returns the backend for a retry, or NULL. */
static gyre__web_backend *select_retry_backend(gyre__web_relay *self, int error, bool was_sent,
                                               bool had_connection) {
    if (!self->request || (was_sent && (!self->is_idempotent || self->was_resent))) return nullptr;
    gyre__web_backend *backend = gyre__web_balancer_select(self->balancer, &self->tried_mask);
    /* The HTTP client replaces a stale connection itself, but not for a streamed body. */
    bool is_repeated =
        !backend && had_connection && !self->was_resent && get_failure_status(error) == 502;
    self->was_resent |= was_sent || is_repeated;
    return is_repeated ? self->backend : backend;
}

static void handle_upstream_failure(gyre__web_relay *self, int error, bool had_connection) {
    bool was_sent = gyre_http_call_was_sent(self->call);
    bool is_local = self->error || get_failure_status(error) == 503;
    if (self->error) error = self->error;
    self->call = nullptr;
    if (error != GYRE_ECLOSED || !self->error)
        gyre_loop_log_limited(self->balancer->loop, GYRE_LOG_WARNING,
                              "proxy: a request to %s failed: %s", self->backend->upstream->name,
                              gyre_strerror(error));
    /* A client that stops its upload must not make the upstream look failed. */
    if (!is_local && !self->has_response && (!had_connection || self->request_ended))
        gyre__web_balancer_record_failure(self->balancer, self->backend);
    gyre__web_backend *backend =
        is_local ? nullptr : select_retry_backend(self, error, was_sent, had_connection);
    if (backend)
        start_attempt(self, backend, self->request);
    else
        fail_exchange(self, error);
}

static void on_call_done(void *relay, int error) {
    gyre__web_relay *self = relay;
    bool had_connection = self->is_streamed && self->upload_state != GYRE__WEB_UPLOAD_WAITING;
    self->backend->active_count--;
    self->upload_state = GYRE__WEB_UPLOAD_STOPPED;
    if (!self->exchange)
        free_relay(self);
    else if (self->response_ended)
        self->call = nullptr;
    else
        handle_upstream_failure(self, error ? error : GYRE_ETRUNCATED, had_connection);
}

static void on_exchange_finished(void *relay, gyre_http_exchange *, int) {
    gyre__web_relay *self = relay;
    self->exchange = nullptr;
    if (self->call)
        gyre__web_relay_cancel(self, -ECANCELED);
    else
        free_relay(self);
}

static void ignore_body(void *, gyre_http_exchange *, gyre_buffer *) {
}

/* Sets `is_streamed` if the body has yet to arrive. */
static int watch_exchange(gyre__web_relay *self, const gyre_http_message *request) {
    self->is_streamed = request->length && !request->body.size;
    self->request_ended = !self->is_streamed;
    /* In `head`, only a watcher with `body` prevents the call of the service's `request`. */
    gyre_http_watcher watcher = {.body =
                                     self->is_streamed ? gyre__web_on_request_body : ignore_body,
                                 .end = self->is_streamed ? gyre__web_on_request_end : nullptr,
                                 .writability = gyre__web_on_client_writability,
                                 .finished = on_exchange_finished,
                                 .drain = gyre__web_on_drain};
    int error = gyre_http_watch_from_fiber(self->exchange, &watcher, self);
    if (error != -EINVAL || self->is_streamed) return error;
    watcher.body = nullptr;
    return gyre_http_watch_from_fiber(self->exchange, &watcher, self);
}

/* RFC 9110, 9.2.2. */
static bool is_idempotent(const gyre_http_message *request) {
    return IS_METHOD(request, "GET") || IS_METHOD(request, "HEAD") || IS_METHOD(request, "PUT") ||
           IS_METHOD(request, "DELETE") || IS_METHOD(request, "OPTIONS") ||
           IS_METHOD(request, "TRACE");
}

/* Only a streamed request can have trailers, so a complete one is replayed as a stream. */
static int replay_complete_body(gyre__web_relay *self, gyre_http_message *request) {
    self->is_streamed = true;
    gyre__web_on_request_end(self, self->exchange, request->trailers);
    self->sent_body =
        gyre_buffer_copy(self->balancer->pool, request->body.data, request->body.size);
    if (!self->sent_body || self->error) return -ENOMEM;
    int error = gyre_http_count_buffered(self->exchange, (int64_t)request->body.size);
    request->length = -1;
    request->body = (gyre_http_text){};
    return error;
}

/* Without a pause, the server would answer `Expect` in place of the upstream. */
static bool expects_short_body(const gyre__web_relay *self, const gyre_http_message *request) {
    return self->is_streamed && request->length > 0 && request->length <= MAX_SHORT_BODY_SIZE &&
           !gyre_http_find(request->fields, "expect").data;
}

/* Completes `request`, whose fields have been rewritten, and makes the copies that outlive it. */
static int prepare_request(gyre__web_relay *self, gyre_http_message *request,
                           gyre_http_fields replacements) {
    gyre_buffer_pool *pool = self->balancer->pool;
    if (replacements.count && (self->is_streamed || request->trailers.count)) {
        self->replacements =
            gyre_http_message_copy_to_pool(pool, &(gyre_http_message){.fields = replacements});
        if (!self->replacements) return -ENOMEM;
    }
    if (request->trailers.count) {
        int error = replay_complete_body(self, request);
        if (error) return error;
    } else if (!self->is_streamed) {
        request->length = (int64_t)request->body.size;
    } else if (!self->is_http1 && gyre_http_find(request->fields, "trailer").data) {
        request->length = -1;
    }
    bool has_one_upstream = self->balancer->proxy->upstream_count == 1;
    if (has_one_upstream && !self->is_streamed) return 0;
    self->is_idempotent = is_idempotent(request);
    bool defers_start = expects_short_body(self, request);
    if (has_one_upstream && !self->is_idempotent && !defers_start) return 0;
    self->request = gyre_http_message_copy_to_pool(pool, request);
    if (!self->request) return -ENOMEM;
    return defers_start ? defer_start(self) : 0;
}

static void start_relay(gyre__web_relay *self, const gyre_http_message *received,
                        gyre_http_fields replacements) {
    gyre__web_field_list list;
    int error = gyre__web_rewrite_request_fields(&list, self->balancer->proxy,
                                                 gyre_http_exchange_channel(self->exchange),
                                                 received, replacements);
    if (error) {
        send_status(self->exchange, error == GYRE_EHEADERSTOOLARGE ? 431 : 503, error);
        return;
    }
    gyre_http_message request = *received;
    request.fields = list.fields;
    error = prepare_request(self, &request, replacements);
    if (error)
        fail_exchange(self, error);
    else if (!self->is_start_deferred)
        start_first_attempt(self, &request);
    gyre__web_field_list_destroy(&list);
}

static bool is_websocket_request(const gyre_http_message *request) {
    return request->upgrade.size && !request->length && IS_METHOD(request, "GET") &&
           gyre_http_lists(request->fields, "upgrade", "websocket");
}

static gyre__web_relay *create_relay(gyre_web_proxy *proxy, gyre_loop *loop,
                                     gyre_http_exchange *exchange,
                                     const gyre_http_message *request) {
    gyre__web_balancer *balancer = gyre__web_acquire_balancer(proxy, loop);
    if (!balancer) return nullptr;
    gyre__web_relay *self = gyre_buffer_pool_allocate(balancer->pool, sizeof *self);
    if (self)
        *self = (gyre__web_relay){.balancer = balancer,
                                  .exchange = exchange,
                                  .upload_state = GYRE__WEB_UPLOAD_STOPPED,
                                  .is_get = IS_METHOD(request, "GET"),
                                  .is_head = IS_METHOD(request, "HEAD"),
                                  .is_websocket = is_websocket_request(request),
                                  .is_http1 = request->major_version != 2};
    else
        gyre__web_balancer_release(balancer);
    return self;
}

void gyre_web_proxy_forward(gyre_web_proxy *proxy, gyre_http_exchange *exchange,
                            const gyre_http_message *request, const gyre_http_fields *fields) {
    gyre_loop *loop = gyre_channel_loop(gyre_http_exchange_channel(exchange));
    if (gyre_loop_check_thread(loop, __func__)) return;
    bool is_connect = IS_METHOD(request, "CONNECT");
    if (is_connect || (proxy->rewrites_paths && gyre__web_has_parent_segment(request->path))) {
        send_status(exchange, is_connect ? 501 : 400, GYRE_EMALFORMED);
        return;
    }
    gyre__web_relay *self = create_relay(proxy, loop, exchange, request);
    int error = self ? watch_exchange(self, request) : -ENOMEM;
    if (!error) {
        self->has_host_replacement = fields && gyre_http_find(*fields, "host").data;
        start_relay(self, request, fields ? *fields : (gyre_http_fields){});
        return;
    }
    if (self) free_relay(self);
    if (error == -EALREADY || error == -EINVAL)
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR, "%s: %s", __func__,
                              error == -EALREADY
                                  ? "the exchange already has a watcher"
                                  : "the request lacks its body; expected a call in `head`, or "
                                    "in a fiber that has not read from the body");
    send_status(exchange, error == -ENOMEM ? 503 : 500, error);
}

void gyre_web_proxy_handle(void *proxy, gyre_http_exchange *exchange,
                           const gyre_http_message *request) {
    gyre_web_proxy_forward(proxy, exchange, request, nullptr);
}
