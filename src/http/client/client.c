#include "http/client/client.h"

#include "http/client/connection_pool.h"
#include "http/codec/parser.h"
#include <gyre/loop.h>
#include <gyre/services.h>

static void resolve_options(gyre__validator *validator, gyre_http_client_options *options) {
    gyre__validate_not_null(validator, "loop", options->loop);
    GYRE__RESOLVE_LIMIT(validator, options, max_connections, 16);
    GYRE__RESOLVE_LIMIT(validator, options, max_waiting, 4096);
    options->idle_timeout = gyre__resolve_optional(validator, "idle_timeout", options->idle_timeout,
                                                   GYRE_SECONDS(30), GYRE_OFF);
    /* 0 is passed on to gyre_client_connect, which has the default. */
    GYRE__RESOLVE_TIMEOUT(validator, options, connect_timeout, 0);
    GYRE__RESOLVE_LIMIT(validator, options, stall_timeout, GYRE__HTTP_DEFAULT_STALL_TIMEOUT);
    /* The default equals that of `stall_timeout`, so that slow responses alone do not exceed it. */
    GYRE__RESOLVE_LIMIT(validator, options, pool_timeout, GYRE__HTTP_DEFAULT_STALL_TIMEOUT);
    gyre__http_validate_limits(validator, &options->limits);
}

int gyre_http_client_new_sized(const gyre_http_client_options *user_options, size_t size,
                               gyre_http_client **client) {
    gyre__validator validator = {.function = "gyre_http_client_new"};
    gyre_http_client_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    resolve_options(&validator, &options);
    int error = gyre__validator_report(&validator, options.loop);
    if (error) return error;
    gyre_buffer_pool *pool = gyre_loop_buffers(options.loop);
    gyre_http_client *self = gyre_buffer_pool_allocate(pool, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre_http_client){.options = options, .pool = pool};
    gyre__refcount_init(&self->ref_count, 1);
    gyre_loop_retain_weak(options.loop);
    *client = self;
    return 0;
}

void gyre_http_client_set_interceptor(gyre_http_client *client,
                                      const gyre_http_interceptor *interceptor) {
    client->interceptor = *interceptor;
}

void gyre_http_client_set_protocol(gyre_http_client *client,
                                   const gyre_http_client_protocol *protocol) {
    client->protocol = *protocol;
}

gyre_loop *gyre_http_client_loop(const gyre_http_client *client) {
    return client->options.loop;
}

gyre_http_client *gyre__http_client_retain(gyre_http_client *client) {
    gyre__refcount_increment(&client->ref_count);
    return client;
}

void gyre__http_client_release(gyre_http_client *client) {
    if (!gyre__refcount_decrement(&client->ref_count)) return;
    gyre_loop *loop = client->options.loop;
    if (client->protocol.release) client->protocol.release(client->protocol.context);
    if (client->interceptor.release) client->interceptor.release(client->interceptor.context);
    gyre_buffer_pool_free(client->pool, client, sizeof *client);
    gyre_loop_release_weak(loop);
}

static void close_idle_connections(void *arg, int status) {
    gyre_http_client *client = arg;
    client->is_freed = true;
    for (gyre__http_origin *origin = LIST_FIRST(&client->origins), *next; origin && !status;
         origin = next) {
        next = LIST_NEXT(origin, node);
        gyre__http_origin_dispatch(origin);
    }
    gyre__http_client_release(client);
}

void gyre_http_client_free(gyre_http_client *client) {
    /* If the task is rejected, `idle_timeout` or the loop's shutdown closes the idle connections.
     */
    if (client && gyre_loop_try_submit(client->options.loop, close_idle_connections, client))
        gyre__http_client_release(client);
}
