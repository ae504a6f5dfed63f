/* The caller sees the same order as with gyre_client_connect: `setup`, the future's listeners,
 * `active`, and input. So the handler withholds `active`, and pauses the input once the tunnel is
 * open, until the listeners have run. */
#include "proxy/tunnel.h"

#include "proxy/handshake.h"
#include <gyre/client.h>
#include <gyre/future.h>
#include <gyre/services.h>

typedef struct {
    gyre__tunnel_request request;
    gyre__proxy_handshake handshake;
    gyre_buffer *input; /* not consumed by the handshake yet */
} tunnel_state;

void gyre__tunnel_request_fail(const gyre__tunnel_request *request, int error, const char *reason) {
    char target[GYRE_ADDRESS_TEXT_SIZE];
    if (gyre_promise_fail(request->promise, error) || error == -ECANCELED) return;
    gyre_loop_log_limited(gyre_future_loop(gyre_promise_future(request->promise)), GYRE_LOG_WARNING,
                          "could not connect to %s through the proxy %s: %s",
                          gyre_address_format(&request->target, target), request->proxy->address,
                          reason);
}

static void fail_tunnel(gyre_context *context, int error) {
    const tunnel_state *self = gyre_context_state(context);
    const char *reason = self->handshake.reason;
    gyre__tunnel_request_fail(&self->request, error, *reason ? reason : gyre_strerror(error));
    gyre_channel_abort(gyre_context_channel(context), error);
}

static const gyre__proxy_handshake_methods *get_methods(const tunnel_state *self) {
    return self->request.proxy->is_socks5 ? &gyre__socks5_methods : &gyre__http_connect_methods;
}

/* Takes ownership of `request`. */
static int send_request(gyre_context *context, gyre_buffer *request) {
    int error = gyre_context_write_buffer(context, request);
    gyre_channel_flush(gyre_context_channel(context));
    return error;
}

/* The bytes that followed the reply enter the pipeline at its start, so that
 * they also reach a handler that `setup` inserted first. The pipeline buffers them. */
static int pause_and_replay_input(gyre_context *context, tunnel_state *self) {
    static const gyre_handler source_handler = {.name = "proxy input"};
    gyre_context_pause(context);
    if (!gyre_buffer_size(self->input)) return 0;
    gyre_context *source = nullptr;
    int error = gyre_pipeline_insert(gyre_context_channel(context), GYRE_PLACE_FIRST, nullptr,
                                     &source_handler, nullptr, &source);
    if (error) return error;
    gyre_context_pass_read(source, self->input);
    gyre_context_remove(source);
    return 0;
}

static int open_tunnel(gyre_context *context, tunnel_state *self) {
    const gyre__tunnel_request *request = &self->request;
    gyre_channel *channel = gyre_context_channel(context);
    if (gyre_promise_begin_completion(request->promise)) return -ECANCELED;
    int error =
        gyre_pipeline_set_up_sized(channel, &request->channel_options, request->handler_size);
    if (!error) error = pause_and_replay_input(context, self);
    if (!error) gyre_promise_succeed_with_channel(request->promise, channel);
    return error;
}

/* Returns the size of the reply that it consumed, 0 if the reply is incomplete, or an error. */
static int process_reply(gyre_context *context, tunnel_state *self) {
    gyre_buffer *output = gyre_buffer_new(gyre_context_buffers(context), 0);
    if (!output) return -ENOMEM;
    int size =
        get_methods(self)->read_reply(&self->handshake, gyre_buffer_cursor(self->input), output);
    int error = 0;
    if (size > 0 && gyre_buffer_size(output))
        error = send_request(context, output);
    else
        gyre_buffer_release(output);
    if (size > 0 && !error)
        error = gyre_buffer_narrow(self->input, (size_t)size,
                                   gyre_buffer_size(self->input) - (size_t)size);
    return error ? error : size;
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    tunnel_state *self = gyre_context_state(context);
    if (!self->input) self->input = gyre_buffer_new(gyre_context_buffers(context), 0);
    int error = gyre_buffer_append(self->input, gyre_buffer_data(data), gyre_buffer_size(data));
    while (!error && !self->handshake.is_complete) {
        int size = process_reply(context, self);
        if (!size) return;
        if (size < 0) error = size;
    }
    if (!error) error = open_tunnel(context, self);
    if (error) fail_tunnel(context, error);
}

static void on_active(gyre_context *context) {
    const tunnel_state *self = gyre_context_state(context);
    gyre_buffer *request = gyre_buffer_new(gyre_context_buffers(context), 0);
    int error = get_methods(self)->start(&self->handshake, request);
    if (error)
        gyre_buffer_release(request);
    else
        error = send_request(context, request);
    if (error) fail_tunnel(context, error);
}

static void on_input_ended(gyre_context *context) {
    tunnel_state *self = gyre_context_state(context);
    fail_tunnel(context, gyre__proxy_handshake_fail(&self->handshake, GYRE_ETRUNCATED,
                                                    "it closed the connection before its reply"));
}

static void on_error(gyre_context *context, int error) {
    const tunnel_state *self = gyre_context_state(context);
    if (self->handshake.is_complete)
        gyre_context_pass_error(context, error);
    else
        fail_tunnel(context, error);
}

static void on_closed(gyre_context *context, gyre_close_cause cause, int error) {
    const tunnel_state *self = gyre_context_state(context);
    /* Only the loop's shutdown can close a channel that the caller does not have yet. */
    if (cause == GYRE_CLOSED_BY_US || !error) error = -ECANCELED;
    gyre__tunnel_request_fail(&self->request, error, gyre_strerror(error));
}

static void on_deferred(gyre_context *context) {
    gyre_context_remove(context);
    gyre_context_pass_active(context);
}

static void on_removed(gyre_context *context) {
    tunnel_state *self = gyre_context_state(context);
    gyre_buffer_release(self->input);
    gyre_promise_release(self->request.promise);
    gyre_proxy_free(self->request.proxy);
}

static const gyre_handler tunnel_handler = {.name = "proxy tunnel",
                                            .state_size = sizeof(tunnel_state),
                                            .removed = on_removed,
                                            .active = on_active,
                                            .read = on_read,
                                            .input_ended = on_input_ended,
                                            .error = on_error,
                                            .closed = on_closed,
                                            .deferred = on_deferred};

static void on_completed(void *channel, gyre_future *future) {
    int status = gyre_future_peek_status(future);
    gyre_context *context = status ? nullptr : gyre_pipeline_find(channel, &tunnel_handler);
    if (status) gyre_channel_abort(channel, status);
    if (context) gyre_context_defer(context);
    gyre_channel_release(channel);
}

int gyre__tunnel_add_handler(gyre_channel *channel, const gyre__tunnel_request *request) {
    gyre_context *context = nullptr;
    int error =
        gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &tunnel_handler, nullptr, &context);
    if (error) return error;
    *(tunnel_state *)gyre_context_state(context) = (tunnel_state){
        .request = *request, .handshake = {.proxy = request->proxy, .target = request->target}};
    gyre__proxy_retain(request->proxy);
    gyre_promise_retain(request->promise);
    gyre_context_hold(context, true); /* A graceful shutdown waits for the connect. */
    error = gyre_future_listen(gyre_promise_future(request->promise), on_completed, channel);
    if (!error) gyre_channel_retain(channel);
    return error;
}
