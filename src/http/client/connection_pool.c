#include "http/client/connection_pool.h"

#include "http/client/call.h"
#include "http/client/http1_connection.h"
#include <gyre/future.h>
#include <gyre/loop.h>
#include <gyre/services.h>
#include <stdio.h>
#include <string.h>

static gyre__http_origin *find_origin(const gyre_http_call *call) {
    gyre__http_origin *origin = LIST_FIRST(&call->client->origins);
    /* Compares `host` and not `authority`, which lacks the IPv6 zone. */
    while (origin &&
           !(origin->url.secure == call->url.secure && origin->url.port == call->url.port &&
             origin->requires_http1 == call->requires_http1 &&
             strcmp(origin->url.host, call->url.host) == 0))
        origin = LIST_NEXT(origin, node);
    return origin;
}

static gyre__http_origin *get_or_create_origin(const gyre_http_call *call) {
    gyre_http_client *client = call->client;
    gyre__http_origin *origin = find_origin(call);
    if (origin) return origin;
    origin = gyre_buffer_pool_allocate(client->pool, sizeof *origin);
    if (!origin) return nullptr;
    *origin = (gyre__http_origin){.client = gyre__http_client_retain(client),
                                  .requires_http1 = call->requires_http1,
                                  .may_multiplex = !call->requires_http1,
                                  .url = call->url};
    TAILQ_INIT(&origin->waiting_calls);
    LIST_INSERT_HEAD(&client->origins, origin, node);
    return origin;
}

static void set_available(gyre_http_connection *self, bool is_available) {
    if (is_available == self->is_available) return;
    self->is_available = is_available;
    if (is_available)
        LIST_INSERT_HEAD(&self->origin->available_connections, self, node);
    else
        LIST_REMOVE(self, node);
}

static void set_opening(gyre_http_connection *self, bool is_opening) {
    self->origin->opening_count += is_opening - self->is_opening;
    self->is_opening = is_opening;
}

static void set_blocked(gyre_http_connection *self, bool is_blocked) {
    self->origin->blocked_count += is_blocked - self->is_blocked;
    self->is_blocked = is_blocked;
}

/* The caller must dispatch the origin. */
static void remove_connection(gyre_http_connection *self) {
    set_available(self, false);
    set_opening(self, false);
    set_blocked(self, false);
    gyre_deadline_stop(&self->deadline);
    self->origin->connection_count--;
    self->origin = nullptr;
}

static void close_idle_connection(gyre_http_connection *self) {
    remove_connection(self);
    self->operations->close(gyre_context_state(self->context));
}

static void on_pool_deadline(void *arg, int status) {
    gyre_http_call *call = arg;
    if (status) return; /* `timer` is cancelled too, and finishes the call. */
    const gyre__http_origin *origin = call->origin;
    const gyre_http_client_options *options = &call->client->options;
    /* Connecting has its own timeout, and its failure also advances the queue. */
    int64_t elapsed =
        origin->opening_count ? 0 : gyre_loop_now(options->loop) - origin->last_dispatch_time;
    if (elapsed < options->pool_timeout)
        gyre_deadline_start(&call->wait_deadline, options->pool_timeout - elapsed);
    else
        gyre__http_call_abort(call, GYRE_EPOOLTIMEOUT);
}

/* The call fails once no call to its origin has got a connection for `pool_timeout`. */
static void start_pool_timeout(gyre_http_call *call) {
    const gyre_http_client_options *options = &call->client->options;
    gyre_deadline_init_on_loop(&call->wait_deadline, options->loop, on_pool_deadline, call);
    gyre_deadline_start(&call->wait_deadline, options->pool_timeout);
}

/* `next` is NULL for the end of the queue. */
static void insert_call(gyre__http_origin *origin, gyre_http_call *call, gyre_http_call *next) {
    if (next)
        TAILQ_INSERT_BEFORE(next, call, node);
    else
        TAILQ_INSERT_TAIL(&origin->waiting_calls, call, node);
    origin->waiting_count++;
    call->origin = origin;
}

static void wait_for_connection(gyre__http_origin *origin, gyre_http_call *call,
                                gyre_http_call *next) {
    insert_call(origin, call, next);
    gyre__http_origin_dispatch(origin);
    if (call->origin && !gyre_deadline_is_active(&call->wait_deadline)) start_pool_timeout(call);
}

int gyre__http_enqueue_call(gyre_http_call *call) {
    gyre__http_origin *origin = get_or_create_origin(call);
    if (!origin) return -ENOMEM;
    if (origin->waiting_count - origin->opening_count >= call->client->options.max_waiting)
        return GYRE_EQUEUEFULL;
    wait_for_connection(origin, call, nullptr);
    return 0;
}

int gyre__http_requeue_call(gyre_http_call *call, bool closes_idle) {
    gyre__http_origin *origin = get_or_create_origin(call);
    if (!origin) return -ENOMEM;
    for (gyre_http_connection *connection = LIST_FIRST(&origin->available_connections), *next;
         connection && closes_idle; connection = next) {
        next = LIST_NEXT(connection, node);
        if (!connection->stream_count && connection->was_pooled) close_idle_connection(connection);
    }
    gyre_http_call *next = TAILQ_FIRST(&origin->waiting_calls);
    while (next && next->is_repeated) next = TAILQ_NEXT(next, node);
    wait_for_connection(origin, call, next);
    return 0;
}

void gyre__http_dequeue_call(gyre_http_call *call) {
    TAILQ_REMOVE(&call->origin->waiting_calls, call, node);
    call->origin->waiting_count--;
    call->origin = nullptr;
    gyre_deadline_stop(&call->wait_deadline);
}

/* Fails the calls that waited for a connection that could not be opened. If that one was to serve
 * them all, they would otherwise wait for one timeout after another. */
static void fail_waiting_calls(gyre__http_origin *origin, int error) {
    while (origin->waiting_count) {
        gyre__http_call_abort(TAILQ_FIRST(&origin->waiting_calls), error);
        if (!origin->may_multiplex || origin->connection_count) return;
    }
}

static int set_up_connection(gyre_channel *channel, void *arg) {
    gyre__http_origin *origin = arg;
    const gyre_http_client_options *options = &origin->client->options;
    const gyre_http_client_protocol *protocol = &origin->client->protocol;
    int error = options->setup ? options->setup(channel, &origin->url, options->arg) : 0;
    error = gyre_loop_check_result(options->loop, "setup", error);
    if (!error && protocol->offer && origin->url.secure)
        error = protocol->offer(protocol->context, channel, origin->requires_http1);
    return error ? error : gyre__http1_connection_add_handler(channel, origin);
}

/* A connection adds itself to both counts in `setup`, so the attempt's counts end here on success
 * too. */
static void on_connected(void *arg, gyre_future *connect_future) {
    gyre__http_origin *origin = arg;
    origin->connection_count--;
    origin->opening_count--;
    int error = gyre_future_status(connect_future);
    if (error) fail_waiting_calls(origin, error);
    gyre__http_origin_dispatch(origin);
}

static int open_connection(gyre__http_origin *origin) {
    const gyre_http_client_options *options = &origin->client->options;
    const gyre_url *url = &origin->url;
    char address[sizeof url->host + sizeof "[]:65535"];
    (void)snprintf(address, sizeof address, strchr(url->host, ':') ? "[%s]:%u" : "%s:%u", url->host,
                   url->port);
    /* The channel's `stall_timeout` must not end an upload before the client's. */
    const gyre_channel_options channel = {
        .setup = set_up_connection,
        .arg = origin,
        .stall_timeout = GYRE__MAX(options->stall_timeout, GYRE__HTTP_DEFAULT_STALL_TIMEOUT)};
    const gyre_client_options target = {.loop = options->loop,
                                        .address = address,
                                        .resolver = options->resolver,
                                        .timeout = options->connect_timeout};
    const gyre_http_connector *connector = &options->connector;
    gyre_future *connect_future = nullptr;
    int error = connector->connect
                    ? connector->connect(connector->context, &target, &channel, &connect_future)
                    : gyre_client_connect(&target, &channel, &connect_future);
    error = gyre_loop_check_result(options->loop, "connect", error);
    if (error) return error;
    /* This can fail if a connector has added a listener. No `setup` follows the cancellation. */
    error = gyre_future_listen(connect_future, on_connected, origin);
    if (error) gyre_future_cancel(connect_future);
    gyre_future_release(connect_future);
    if (error) return error;
    origin->connection_count++;
    origin->opening_count++;
    return 0;
}

/* The deadline of an idle connection may not have run yet. */
static bool is_connection_usable(const gyre_http_connection *self) {
    const gyre_http_client_options *options = &self->origin->client->options;
    return self->stream_count ||
           (gyre_channel_is_open(gyre_context_channel(self->context)) &&
            (!self->was_pooled || options->idle_timeout == GYRE_OFF ||
             gyre_loop_now(options->loop) - self->idle_start_time < options->idle_timeout));
}

gyre_http_connection *gyre__http_find_ready_connection(const gyre_http_call *call) {
    const gyre__http_origin *origin = find_origin(call);
    gyre_http_connection *connection =
        origin && !origin->waiting_count ? LIST_FIRST(&origin->available_connections) : nullptr;
    return connection && is_connection_usable(connection) ? connection : nullptr;
}

bool gyre__http_connection_start_call(gyre_http_connection *self, gyre_http_call *call) {
    int error = gyre__http_call_open_stream(call, self);
    if (error == -EAGAIN) {
        set_available(self, false);
        set_opening(self, true);
        return false;
    }
    if (error) {
        gyre__http_call_abort(call, error);
        return true;
    }
    /* Repeated refusals do not advance the queue. */
    if (!call->refusal_count)
        self->origin->last_dispatch_time = gyre_loop_now(call->client->options.loop);
    if (++self->stream_count >= self->stream_limit) set_available(self, false);
    return true;
}

/* Retried calls are at the front of the queue, and skip pooled HTTP/1.1 connections: a new
 * connection is being opened for each. */
static gyre_http_call *find_next_call(const gyre_http_connection *connection) {
    gyre_http_call *call = TAILQ_FIRST(&connection->origin->waiting_calls);
    while (call && call->retry_count && connection->was_pooled && !connection->is_multiplexed)
        call = TAILQ_NEXT(call, node);
    return call;
}

static void dispatch_call(gyre_http_connection *connection, gyre_http_call *call) {
    gyre__http_origin *origin = call->origin;
    gyre_http_call *next = TAILQ_NEXT(call, node);
    gyre__http_dequeue_call(call);
    if (gyre__http_connection_start_call(connection, call)) return;
    insert_call(origin, call, next);
    start_pool_timeout(call);
}

void gyre__http_origin_dispatch(gyre__http_origin *origin) {
    gyre_http_client *client = origin->client;
    bool keeps_idle = !client->is_freed && client->options.idle_timeout != GYRE_OFF;
    for (gyre_http_connection *connection = LIST_FIRST(&origin->available_connections), *next;
         connection; connection = next) {
        next = LIST_NEXT(connection, node);
        gyre_http_call *call = find_next_call(connection);
        if (!call && keeps_idle) break;
        if (call && is_connection_usable(connection)) {
            dispatch_call(connection, call);
            if (connection->is_available) next = connection;
        } else if (!connection->stream_count) {
            close_idle_connection(connection);
        }
    }
    while (origin->opening_count < origin->waiting_count &&
           !(origin->may_multiplex && origin->opening_count) && !origin->blocked_count &&
           origin->connection_count < client->options.max_connections) {
        int error = open_connection(origin);
        if (error) fail_waiting_calls(origin, error);
    }
    if (origin->connection_count) return;
    LIST_REMOVE(origin, node);
    gyre_buffer_pool_free(client->pool, origin, sizeof *origin);
    gyre__http_client_release(client);
}

static void on_connection_deadline(void *arg, int status) {
    gyre_http_connection *self = arg;
    gyre__http_origin *origin = self->origin;
    if (status) return; /* The loop is about to abort the channel. */
    if (!self->is_established) {
        gyre_http_connection_retire(self, GYRE_EREADTIMEOUT);
        gyre_channel_abort(gyre_context_channel(self->context), GYRE_EREADTIMEOUT);
    } else if (!self->stream_count) {
        close_idle_connection(self);
        gyre__http_origin_dispatch(origin);
    }
}

gyre_http_connection *gyre__http_connection_new(gyre__http_origin *origin, gyre_context *context,
                                                const gyre_http_connection_operations *operations) {
    gyre_http_connection *self =
        gyre_buffer_pool_allocate(gyre_context_buffers(context), sizeof *self);
    if (!self) return nullptr;
    *self = (gyre_http_connection){.origin = origin, .operations = operations, .context = context};
    origin->connection_count++;
    set_opening(self, true);
    gyre_deadline_init(&self->deadline, gyre_context_channel(context), on_connection_deadline,
                       self);
    gyre_deadline_start(&self->deadline, origin->client->options.stall_timeout);
    return self;
}

int gyre__http_connection_negotiate(gyre_http_connection *self) {
    gyre__http_origin *origin = self->origin;
    const gyre_http_client_protocol *protocol = &origin->client->protocol;
    int result = 0;
    if (!origin->requires_http1) {
        const gyre_http_limits limits = gyre__http_resolve_limits(&origin->client->options.limits);
        result = protocol->accept(protocol->context, gyre_context_channel(self->context), self,
                                  &origin->url, &limits);
    }
    if (result < 0) return result;
    origin->may_multiplex = result;
    if (result) {
        /* Every server should accept one stream, so the first call need not wait for its limit. */
        self->stream_limit = 1;
        set_available(self, true);
        gyre__http_origin_dispatch(origin);
    } else {
        gyre_http_connection_update(self, 0, 1);
    }
    return result;
}

void gyre_http_connection_attach(gyre_http_connection *self, gyre_context *context,
                                 const gyre_http_connection_operations *operations) {
    self->context = context;
    self->operations = operations;
    self->is_multiplexed = true;
}

void gyre_http_connection_update(gyre_http_connection *self, int64_t stream_count,
                                 int64_t stream_limit) {
    gyre__http_origin *origin = self->origin;
    if (!origin) return;
    if (!stream_count && (self->stream_count || !self->is_established)) {
        self->idle_start_time = gyre_loop_now(origin->client->options.loop);
        gyre_deadline_start(&self->deadline, origin->client->options.idle_timeout);
    }
    self->is_established = true;
    self->stream_count = stream_count;
    self->stream_limit = stream_limit;
    set_opening(self, false);
    set_blocked(self, !stream_limit);
    set_available(self, stream_count < stream_limit);
    gyre__http_origin_dispatch(origin);
    if (!self->stream_count) self->was_pooled = true;
}

void gyre_http_connection_retire(gyre_http_connection *self, int error) {
    gyre__http_origin *origin = self->origin;
    if (!origin) return;
    remove_connection(self);
    gyre_http_call *oldest = TAILQ_FIRST(&origin->waiting_calls);
    if (oldest && error && !self->is_established) {
        if ((error == GYRE_ETRUNCATED || error == -ECONNRESET) &&
            gyre__http_call_can_replace_new_connection(oldest))
            oldest->retry_count++;
        else
            fail_waiting_calls(origin, error);
    }
    gyre__http_origin_dispatch(origin);
}

void gyre_http_connection_free(gyre_http_connection *self) {
    gyre_http_connection_retire(self, GYRE_ECLOSED);
    gyre_buffer_pool_free(gyre_context_buffers(self->context), self, sizeof *self);
}
