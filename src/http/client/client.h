/* The client's handle and options. Only `ref_count` changes on other threads. */
#pragma once

#include "util/refcount.h"
#include <gyre/http_client_protocol.h>
#include <sys/queue.h>

static constexpr int64_t GYRE__HTTP_DEFAULT_STALL_TIMEOUT = GYRE_SECONDS(60);

struct gyre_http_client {
    gyre__refcount ref_count; /* the handle, each call and each origin */
    /* With defaults filled in, and a weak reference to the loop. */
    gyre_http_client_options options;
    gyre_http_interceptor interceptor;
    gyre_http_client_protocol protocol; /* `accept` is NULL without one */
    gyre_buffer_pool *pool;
    LIST_HEAD(, gyre__http_origin) origins;
    size_t submitted_count; /* calls sent on the loop that wait for their task */
    bool is_freed;
};

gyre_http_client *gyre__http_client_retain(gyre_http_client *client);
void gyre__http_client_release(gyre_http_client *client);
