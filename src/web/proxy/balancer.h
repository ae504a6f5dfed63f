/* A proxy's state on one loop: an HTTP client and a failure record for each upstream. Only
 * `ref_count` is shared between threads. */
#pragma once

#include "web/proxy/proxy.h"
#include <gyre/http_client.h>

typedef struct {
    gyre__web_upstream *upstream;
    gyre_http_client *client; /* NULL until its first use */
    size_t active_count;
    int64_t retry_time; /* while `has_failed`, it is skipped until this time */
    bool has_failed;
} gyre__web_backend;

struct gyre__web_balancer {
    gyre__refcount ref_count; /* the proxy's table, and each request */
    gyre__web_balancer *next; /* in the same bucket */
    gyre_web_proxy *proxy;
    gyre_loop *loop; /* a weak reference, so that no other loop gets its address */
    gyre_buffer_pool *pool;
    size_t next_index;
    gyre__web_backend backends[];
};

/* Returns a new reference to the balancer of the current loop, or NULL if memory runs out. */
gyre__web_balancer *gyre__web_acquire_balancer(gyre_web_proxy *proxy, gyre_loop *loop);
void gyre__web_balancer_release(gyre__web_balancer *self);

/* Releases the references of the proxy's table. Any thread. */
void gyre__web_release_balancers(gyre_web_proxy *proxy);

/* Returns the best backend that is not in `tried_mask`, and adds it there. Returns NULL if none
 * remains. Backends share a bit if there are more than 64. */
gyre__web_backend *gyre__web_balancer_select(gyre__web_balancer *self, uint64_t *tried_mask);

void gyre__web_balancer_record_failure(const gyre__web_balancer *self, gyre__web_backend *backend);

/* Creates `backend->client`. Returns as gyre_http_client_new. */
int gyre__web_balancer_create_client(const gyre__web_balancer *self, gyre__web_backend *backend);
