/* The client's side of the opening handshake. gyre_websocket_connect runs on any thread. Once the
 * request has been submitted, only the HTTP client's loop uses the `connect_attempt`, apart from
 * its reference count. */
#include "util/refcount.h"
#include "websocket/handshake/handshake.h"
#include "websocket/options.h"
#include <gyre/client.h>
#include <gyre/future.h>
#include <gyre/promise.h>
#include <gyre/services.h>

#include <string.h>

typedef struct {
    gyre__refcount ref_count; /* one for `call`, and one for the promise's listener */
    gyre_http_call *call;     /* null once the call has finished */
    gyre_buffer_pool *pool;
    gyre_promise *promise;
    gyre_loop *loop; /* the client's loop; `promise` keeps its memory alive */
    gyre__ws_settings settings;
    const gyre_handler *handler;
    size_t handler_size;
    void *arg;
    gyre_buffer *subprotocols; /* the value of Sec-WebSocket-Protocol */
    char accept_key[GYRE__WS_ACCEPT_KEY_SIZE + 1];
    bool should_log_failure;
    bool was_rejected;
} connect_attempt;

static void free_attempt(connect_attempt *self) {
    gyre_buffer_release(self->subprotocols);
    gyre_promise_release(self->promise);
    gyre_buffer_pool_free(self->pool, self, sizeof *self);
}

static void release_attempt(connect_attempt *self) {
    if (gyre__refcount_decrement(&self->ref_count)) free_attempt(self);
}

static gyre_http_text get_buffer_text(const gyre_buffer *buffer) {
    return (gyre_http_text){(const char *)gyre_buffer_data(buffer), gyre_buffer_size(buffer)};
}

static bool was_offered(const connect_attempt *self, gyre_http_text selected) {
    gyre_http_text offers = get_buffer_text(self->subprotocols);
    for (gyre_http_text offer; gyre_http_list_next(&offers, &offer);)
        if (offer.size == selected.size && !memcmp(offer.data, selected.data, offer.size))
            return true;
    return false;
}

/* Stores the negotiated parameters in `settings`. Returns null, or the reason why `response` is
 * invalid. */
static const char *validate_response(connect_attempt *self, const gyre_http_message *response) {
    gyre__ws_settings *settings = &self->settings;
    if (!gyre_http_is_caseless(response->upgrade, "websocket")) return "Upgrade is not websocket";
    if (!gyre_http_is(gyre__ws_find_unique_field(response->fields, GYRE__WS_ACCEPT),
                      self->accept_key))
        return GYRE__WS_ACCEPT " does not match the key";
    settings->subprotocol = gyre__ws_find_unique_field(response->fields, GYRE__WS_PROTOCOL);
    if (settings->subprotocol.data && !was_offered(self, settings->subprotocol))
        return "the subprotocol was not offered";
    if (!gyre__ws_deflate_validate_response(settings->deflate, response->fields,
                                            &settings->deflate))
        return "the extensions do not match the offer";
    return nullptr;
}

static int on_upgrade(void *arg, gyre_channel *channel, const gyre_http_message *response) {
    connect_attempt *self = arg;
    const char *reason = validate_response(self, response);
    if (reason) {
        gyre_loop_log_limited(gyre_channel_loop(channel), GYRE_LOG_WARNING,
                              "a WebSocket handshake failed: %s", reason);
        return GYRE_EUPGRADEREFUSED;
    }
    if (gyre_promise_begin_completion(self->promise)) return -ECANCELED;
    gyre_context *context = nullptr;
    int error = gyre__ws_add_handler(channel, &self->settings, &context);
    if (!error) error = gyre__ws_start_input(context, self->handler, self->handler_size, self->arg);
    if (!error) gyre_promise_succeed_with_channel(self->promise, channel);
    return error;
}

static void on_response_head(void *arg, gyre_http_call *call, const gyre_http_message *response) {
    connect_attempt *self = arg;
    gyre_loop_log_limited(self->loop, GYRE_LOG_WARNING,
                          "a WebSocket handshake failed: the status is %d", response->status);
    self->was_rejected = true;
    gyre_http_call_cancel(call);
}

static void on_call_done(void *arg, int error) {
    connect_attempt *self = arg;
    self->call = nullptr;
    if (self->was_rejected) error = GYRE_EUPGRADEREFUSED;
    if (error == -ETIMEDOUT) error = GYRE_EHANDSHAKETIMEOUT;
    if (error && !gyre_promise_fail(self->promise, error) && self->should_log_failure)
        gyre_loop_log_limited(self->loop, GYRE_LOG_WARNING, "a WebSocket did not connect: %s",
                              gyre_strerror(error));
    release_attempt(self);
}

static void on_promise_completed(void *arg, gyre_future *) {
    connect_attempt *self = arg;
    if (self->call) gyre_http_call_cancel(self->call);
    release_attempt(self);
}

static int format_subprotocols(connect_attempt *self, const char *const *names) {
    self->subprotocols = gyre_buffer_new(self->pool, 0);
    int error = self->subprotocols ? 0 : -ENOMEM;
    for (const char *const *name = names; name && *name && !error; name++) {
        if (name != names) error = gyre_buffer_append(self->subprotocols, ", ", 2);
        if (!error) error = gyre_buffer_append(self->subprotocols, *name, strlen(*name));
    }
    return error;
}

static int send_request(connect_attempt *self, gyre_http_client *client, const char *url,
                        const gyre_websocket_options *options) {
    static const gyre_http_receiver receiver = {
        .head = on_response_head, .upgrade = on_upgrade, .done = on_call_done};
    char key[GYRE__WS_KEY_SIZE + 1];
    int error = gyre__ws_generate_key(key);
    if (!error) error = gyre__ws_compute_accept_key(key, self->accept_key);
    if (!error) error = format_subprotocols(self, options->subprotocols);
    if (error) return error;
    gyre__ws_extension_field offer = gyre__ws_deflate_format_offer(self->settings.deflate);
    const gyre_http_field handshake_fields[] = {
        GYRE_HTTP_FIELD(GYRE__WS_KEY, key),
        GYRE_HTTP_FIELD(GYRE__WS_VERSION, "13"),
        {GYRE_HTTP_TEXT(GYRE__WS_PROTOCOL), get_buffer_text(self->subprotocols)},
        GYRE_HTTP_FIELD(GYRE__WS_EXTENSIONS, offer.text)};
    gyre_http_request request = {
        .url = url, .upgrade = "websocket", .timeout = options->handshake_timeout};
    gyre_buffer *storage =
        gyre__ws_join_fields(self->pool, (gyre_http_fields)GYRE_HTTP_FIELDS(handshake_fields),
                             options->fields, &request.fields);
    error = storage ? gyre_http_send(client, &request, &receiver, self, &self->call) : -ENOMEM;
    gyre_buffer_release(storage);
    return error;
}

int gyre_websocket_connect_sized(gyre_http_client *client, const char *url,
                                 const gyre_websocket_options *user_options, size_t size,
                                 size_t handler_size, gyre_future **connected) {
    gyre_loop *loop = gyre_http_client_loop(client);
    gyre_websocket_options options;
    int error =
        gyre__ws_resolve_options(loop, "gyre_websocket_connect", user_options, size, &options);
    if (error) return error;
    connect_attempt *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *self);
    if (!self) return -ENOMEM;
    *self = (connect_attempt){.pool = gyre_loop_buffers(loop),
                              .loop = loop,
                              .settings = gyre__ws_settings_from_options(&options, true),
                              .handler = options.handler,
                              .handler_size = handler_size,
                              .arg = options.arg,
                              .should_log_failure = !connected};
    gyre__refcount_init(&self->ref_count, 2);
    error = gyre_promise_new(loop, &self->promise);
    if (!error) error = send_request(self, client, url, &options);
    if (error) {
        free_attempt(self);
        return error;
    }
    gyre_future *future = gyre_promise_future(self->promise);
    if (connected) *connected = gyre_future_retain(future);
    /* Adding the first listener cannot fail. It is added last, because it may free `self`. */
    gyre_future_listen(future, on_promise_completed, self);
    return 0;
}
