/* gyre_http_fetch: a call whose response is aggregated into a future. */
#include "http/aggregator.h"
#include "http/client/client.h"
#include <gyre/future.h>
#include <gyre/promise.h>
#include <gyre/services.h>

/* A response body occupies at most this multiple of the bytes that have arrived. */
static constexpr unsigned BODY_RESERVE_FACTOR = 4;

typedef struct {
    gyre__refcount ref_count; /* the call, and the listener that propagates cancellation */
    gyre_buffer_pool *pool;
    gyre_promise *promise;
    gyre_http_call *call; /* NULL after on_done */
    int64_t max_body_size, counted_bytes;
    gyre__http_aggregator aggregator;
    gyre_http_message *response;
    int error;
} fetch_state;

static void release_fetch(fetch_state *self) {
    if (gyre__refcount_decrement(&self->ref_count))
        gyre_buffer_pool_free(self->pool, self, sizeof *self);
}

static void cancel_on_error(fetch_state *self, gyre_http_call *call, int error) {
    self->error = error;
    if (error) gyre_http_call_cancel(call);
}

static int update_memory_budget(fetch_state *self, gyre_http_call *call) {
    int64_t change =
        (int64_t)gyre__http_aggregator_get_size(&self->aggregator) - self->counted_bytes;
    self->counted_bytes += change;
    return change ? gyre_http_call_count_buffered(call, change) : 0;
}

static void on_head(void *arg, gyre_http_call *call, const gyre_http_message *response) {
    fetch_state *self = arg;
    int error = gyre__http_aggregator_add_head(&self->aggregator, self->pool, response,
                                               self->max_body_size);
    /* A response without a body is complete within this callback. */
    cancel_on_error(self, call,
                    error || !response->length ? error : update_memory_budget(self, call));
}

static void on_body(void *arg, gyre_http_call *call, gyre_buffer *data) {
    fetch_state *self = arg;
    const gyre_http_text part = {(const char *)gyre_buffer_data(data), gyre_buffer_size(data)};
    int error = gyre__http_aggregator_add_body(&self->aggregator, self->pool, part,
                                               self->max_body_size, BODY_RESERVE_FACTOR);
    cancel_on_error(self, call, error ? error : update_memory_budget(self, call));
}

static void on_end(void *arg, gyre_http_call *call, gyre_http_fields trailers) {
    fetch_state *self = arg;
    self->response = gyre__http_aggregator_take_message(&self->aggregator, self->pool, trailers);
    cancel_on_error(self, call, self->response ? 0 : -ENOMEM);
}

static void free_message(void *message) {
    gyre_http_message_free(message);
}

static void on_done(void *arg, int error) {
    fetch_state *self = arg;
    self->call = nullptr;
    gyre__http_aggregator_clear(&self->aggregator);
    if (error)
        gyre_promise_fail(self->promise, self->error ? self->error : error);
    else
        gyre_promise_succeed(self->promise, self->response, free_message);
    gyre_promise_release(self->promise);
    release_fetch(self);
}

static void on_future_complete(void *arg, gyre_future *) {
    fetch_state *self = arg;
    if (self->call) gyre_http_call_cancel(self->call);
    release_fetch(self);
}

int gyre_http_fetch_sized(gyre_http_client *client, const gyre_http_request *request, size_t size,
                          gyre_future **response) {
    static const gyre_http_receiver receiver = {
        .head = on_head, .body = on_body, .end = on_end, .done = on_done};
    gyre_http_request request_copy;
    if (!request || !gyre_options_copy(&request_copy, sizeof request_copy, request, size) ||
        request_copy.streamed)
        return -EINVAL;
    if (!request_copy.timeout) request_copy.timeout = GYRE_MINUTES(5);
    fetch_state *self = gyre_buffer_pool_allocate(client->pool, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (fetch_state){.pool = client->pool, .max_body_size = client->options.limits.body};
    gyre__refcount_init(&self->ref_count, 2);
    int error = gyre_promise_new(client->options.loop, &self->promise);
    if (error) {
        gyre_buffer_pool_free(self->pool, self, sizeof *self);
        return error;
    }
    gyre_future *future = gyre_future_retain(gyre_promise_future(self->promise));
    gyre_future_listen(future, on_future_complete, self); /* The first listener cannot fail. */
    error = gyre_http_send(client, &request_copy, &receiver, self, &self->call);
    if (error) on_done(self, error);
    if (error || !response)
        gyre_future_release(future);
    else
        *response = future;
    return error;
}
