/* gyre_proxy_connect: a connect to the proxy whose `setup` adds the tunnel's handler, under one
 * deadline.
 *
 * The calling thread initializes the state, and then adds three listeners, each of which holds a
 * reference. They are embedded, because the connect has started and so nothing may fail. */
#include "proxy/tunnel.h"
#include "util/validator.h"
#include <gyre/deadline.h>
#include <gyre/future.h>
#include <string.h>

static constexpr int64_t DEFAULT_TIMEOUT = GYRE_SECONDS(30);
enum { LISTENER_COUNT = 3 };

typedef struct {
    gyre__refcount ref_count;
    gyre__tunnel_request request;
    gyre_buffer_pool *pool;
    gyre_future *proxy_connected;
    gyre_deadline deadline;
    int64_t timeout;
    gyre_listener listeners[LISTENER_COUNT];
} connect_state;

static void free_state(connect_state *self) {
    gyre_future_release(self->proxy_connected);
    gyre_promise_release(self->request.promise);
    gyre_proxy_free(self->request.proxy);
    gyre_buffer_pool_free(self->pool, self, sizeof *self);
}

static void release_state(connect_state *self) {
    if (gyre__refcount_decrement(&self->ref_count)) free_state(self);
}

static void on_deadline(void *arg, int status) {
    const connect_state *self = arg;
    bool is_connected = !gyre_future_status(self->proxy_connected);
    gyre__tunnel_request_fail(&self->request, status ? status : -ETIMEDOUT,
                              is_connected ? "it did not reply within the timeout"
                                           : "it was not reached within the timeout");
}

static void on_started(void *arg, gyre_future *) {
    connect_state *self = arg;
    if (gyre_future_peek_status(gyre_promise_future(self->request.promise)) == GYRE_EPENDING &&
        gyre_deadline_start(&self->deadline, self->timeout))
        gyre_promise_fail(self->request.promise, -ECANCELED);
    release_state(self);
}

static void on_proxy_connected(void *arg, gyre_future *future) {
    connect_state *self = arg;
    int error = gyre_future_status(future);
    if (error) {
        char reason[128];
        (void)snprintf(reason, sizeof reason, "it was not reached: %s", gyre_strerror(error));
        gyre__tunnel_request_fail(&self->request, error, reason);
    }
    release_state(self);
}

/* This precedes the caller's listeners, after which `prepare_socket` must not be called. */
static void on_completed(void *arg, gyre_future *) {
    connect_state *self = arg;
    gyre_deadline_stop(&self->deadline);
    gyre_future_cancel(self->proxy_connected);
    release_state(self);
}

static int set_up_channel(gyre_channel *channel, void *arg) {
    const connect_state *self = arg;
    return gyre__tunnel_add_handler(channel, &self->request);
}

static int prepare_socket(int fd, void *arg) {
    const gyre_channel_options *options = &((const connect_state *)arg)->request.channel_options;
    return options->prepare_socket(fd, options->arg);
}

static int connect_to_proxy(connect_state *self, gyre_client_options options) {
    gyre_channel_options channel_options = self->request.channel_options;
    channel_options.setup = set_up_channel;
    channel_options.arg = self;
    channel_options.handler = nullptr;
    if (channel_options.prepare_socket) channel_options.prepare_socket = prepare_socket;
    options.address = self->request.proxy->address;
    return gyre_client_connect(&options, &channel_options, &self->proxy_connected);
}

static int parse_target(gyre_loop *loop, const char *text, gyre_address *target) {
    char host[GYRE_ADDRESS_TEXT_SIZE];
    const char *reason = nullptr;
    if (!gyre_address_parse(target, text, &reason)) {
        if (gyre_address_get_kind(target) == GYRE_ADDRESS_ANY || !gyre_address_port(target))
            reason = "a proxy needs a host, and a port from 1 to 65535";
        else if (strchr(gyre_address_host(target, host), '%'))
            reason = "a zone has no meaning to a proxy";
    }
    if (!reason) return 0;
    gyre_loop_log_limited(loop, GYRE_LOG_ERROR, "gyre_proxy_connect: address is \"%.120s\": %s",
                          text ? text : "", reason);
    return GYRE_EADDRESS;
}

static int start_connect(const gyre__tunnel_request *request, const gyre_client_options *options,
                         gyre_future **connected) {
    gyre_loop *loop = options->loop;
    connect_state *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *self);
    if (!self) return -ENOMEM;
    *self = (connect_state){
        .request = *request, .pool = gyre_loop_buffers(loop), .timeout = options->timeout};
    gyre__refcount_init(&self->ref_count, LISTENER_COUNT);
    gyre__proxy_retain(request->proxy);
    gyre_deadline_init_on_loop(&self->deadline, loop, on_deadline, self);
    /* Unlike a task, this future's listener cannot be rejected once the connect has started. */
    gyre_future *started = nullptr;
    int error = gyre_future_new_succeeded(loop, nullptr, nullptr, &started);
    if (!error) error = gyre_promise_new(loop, &self->request.promise);
    if (!error) error = connect_to_proxy(self, *options);
    if (error) {
        free_state(self);
    } else {
        gyre_future *future = gyre_promise_future(self->request.promise);
        if (connected) *connected = gyre_future_retain(future);
        gyre_future_attach(future, &self->listeners[0], on_completed, self);
        gyre_future_attach(self->proxy_connected, &self->listeners[1], on_proxy_connected, self);
        gyre_future_attach(started, &self->listeners[2], on_started, self);
    }
    gyre_future_release(started);
    return error;
}

int gyre_proxy_connect_sized(gyre_proxy *proxy, const gyre_client_options *user_options,
                             size_t size, const gyre_channel_options *channel, size_t channel_size,
                             size_t handler_size, gyre_future **connected) {
    gyre__validator validator = {.function = "gyre_proxy_connect"};
    gyre__tunnel_request request = {.proxy = proxy, .handler_size = handler_size};
    gyre_client_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    gyre__copy_options(&validator, &request.channel_options, sizeof request.channel_options,
                       channel, channel_size);
    gyre__validate_not_null(&validator, "proxy", proxy);
    gyre__validate_not_null(&validator, "options->loop", options.loop);
    GYRE__RESOLVE_TIMEOUT(&validator, &options, timeout, DEFAULT_TIMEOUT);
    int error = gyre__validator_report(&validator, options.loop);
    if (!error) error = parse_target(options.loop, options.address, &request.target);
    return error ? error : start_connect(&request, &options, connected);
}

static int connect_for_http_client(void *proxy, const gyre_client_options *options,
                                   const gyre_channel_options *channel, gyre_future **connected) {
    return gyre_proxy_connect(proxy, options, channel, connected);
}

gyre_http_connector gyre_proxy_get_connector(gyre_proxy *proxy) {
    return (gyre_http_connector){connect_for_http_client, proxy};
}
