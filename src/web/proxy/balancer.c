#include "web/proxy/balancer.h"

#include <gyre/http2_client.h>
#include <gyre/http_client_protocol.h>
#include <gyre/loop.h>
#include <gyre/shutdown.h>

static size_t get_balancer_size(const gyre_web_proxy *proxy) {
    return sizeof(gyre__web_balancer) + proxy->upstream_count * sizeof(gyre__web_backend);
}

static gyre__web_balancer *create_balancer(gyre_web_proxy *proxy, gyre_loop *loop) {
    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    gyre__web_balancer *self = gyre_buffer_pool_allocate(pool, get_balancer_size(proxy));
    if (!self) return nullptr;
    *self = (gyre__web_balancer){
        .proxy = gyre__web_proxy_retain(proxy), .loop = gyre_loop_retain_weak(loop), .pool = pool};
    gyre__refcount_init(&self->ref_count, 1);
    for (size_t i = 0; i < proxy->upstream_count; i++)
        self->backends[i] = (gyre__web_backend){.upstream = &proxy->upstreams[i]};
    return self;
}

/* Removes the balancers of terminated loops from the table, or all balancers. */
static void remove_balancers(gyre_web_proxy *proxy, bool removes_all) {
    gyre__web_balancer *removed = nullptr;
    for (size_t i = 0; i < sizeof proxy->balancers / sizeof *proxy->balancers; i++) {
        gyre__web_balancer_bucket *bucket = &proxy->balancers[i];
        gyre_spin_lock_acquire(&bucket->lock);
        for (gyre__web_balancer **link = &bucket->first, *balancer; (balancer = *link);) {
            if (removes_all || gyre_loop_state(balancer->loop) == GYRE_TERMINATED) {
                *link = balancer->next;
                balancer->next = removed;
                removed = balancer;
            } else {
                link = &balancer->next;
            }
        }
        gyre_spin_lock_release(&bucket->lock);
    }
    for (gyre__web_balancer *next; removed; removed = next) {
        next = removed->next;
        gyre__web_balancer_release(removed);
    }
}

gyre__web_balancer *gyre__web_acquire_balancer(gyre_web_proxy *proxy, gyre_loop *loop) {
    uint64_t hash = (uintptr_t)loop * UINT64_C(0x9e3779b97f4a7c15);
    auto bucket = &proxy->balancers[hash >> (64 - GYRE__WEB_BALANCER_BUCKET_BITS)];
    gyre_spin_lock_acquire(&bucket->lock);
    gyre__web_balancer *self = bucket->first;
    while (self && self->loop != loop) self = self->next;
    gyre_spin_lock_release(&bucket->lock);
    /* Only this thread inserts for `loop`, and no other removes a running loop's balancer. */
    if (!self) {
        remove_balancers(proxy, false);
        self = create_balancer(proxy, loop);
        if (!self) return nullptr;
        gyre_spin_lock_acquire(&bucket->lock);
        self->next = bucket->first;
        bucket->first = self;
        gyre_spin_lock_release(&bucket->lock);
    }
    gyre__refcount_increment(&self->ref_count);
    return self;
}

void gyre__web_balancer_release(gyre__web_balancer *self) {
    if (!gyre__refcount_decrement(&self->ref_count)) return;
    gyre_web_proxy *proxy = self->proxy;
    gyre_loop *loop = self->loop;
    for (size_t i = 0; i < proxy->upstream_count; i++)
        gyre_http_client_free(self->backends[i].client);
    gyre_buffer_pool_free(self->pool, self, get_balancer_size(proxy));
    gyre_loop_release_weak(loop);
    gyre__web_proxy_release(proxy);
}

void gyre__web_release_balancers(gyre_web_proxy *proxy) {
    remove_balancers(proxy, true);
}

/* A lower cost is better. A backend that is being skipped is the last resort. */
static uint64_t get_cost(const gyre__web_balancer *self, const gyre__web_backend *backend) {
    bool is_skipped = backend->has_failed && gyre_loop_now(self->loop) < backend->retry_time;
    return (uint64_t)is_skipped << 62 | backend->active_count;
}

gyre__web_backend *gyre__web_balancer_select(gyre__web_balancer *self, uint64_t *tried_mask) {
    size_t count = self->proxy->upstream_count, best_index = count;
    uint64_t best_cost = UINT64_MAX;
    /* The search starts after the previous choice, so equal backends alternate. */
    for (size_t i = 0, index = self->next_index; i < count && best_cost; i++, index++) {
        if (index == count) index = 0;
        uint64_t cost =
            *tried_mask >> index % 64 & 1 ? UINT64_MAX : get_cost(self, &self->backends[index]);
        if (cost >= best_cost) continue;
        best_cost = cost;
        best_index = index;
    }
    if (best_index == count) return nullptr;
    *tried_mask |= UINT64_C(1) << best_index % 64;
    self->next_index = best_index + 1;
    gyre__web_backend *backend = &self->backends[best_index];
    /* One request probes a failed backend, and the others skip it until that has succeeded. */
    if (backend->has_failed) gyre__web_balancer_record_failure(self, backend);
    return backend;
}

void gyre__web_balancer_record_failure(const gyre__web_balancer *self, gyre__web_backend *backend) {
    backend->has_failed = true;
    backend->retry_time =
        gyre_time_after(gyre_loop_now(self->loop), self->proxy->options.failure_timeout);
}

static int set_up_connection(gyre_channel *channel, const gyre_url *url, void *arg) {
    const gyre__web_upstream *upstream = arg;
    return url->secure ? gyre_tls_add(channel, upstream->proxy->transport.tls, url->host) : 0;
}

static int connect_to_unix_socket(void *arg, const gyre_client_options *options,
                                  const gyre_channel_options *channel, gyre_future **connected) {
    const gyre__web_upstream *upstream = arg;
    gyre_client_options target = *options;
    target.address = upstream->unix_address;
    return gyre_client_connect(&target, channel, connected);
}

static void release_proxy(void *proxy) {
    gyre__web_proxy_release(proxy);
}

int gyre__web_balancer_create_client(const gyre__web_balancer *self, gyre__web_backend *backend) {
    gyre_web_proxy *proxy = self->proxy;
    gyre__web_upstream *upstream = backend->upstream;
    const gyre_http_client_options options = {
        .loop = self->loop,
        .resolver = proxy->transport.resolver,
        .setup = set_up_connection,
        .arg = upstream,
        .max_connections = proxy->options.max_connections,
        .idle_timeout = proxy->options.idle_timeout,
        .connect_timeout = proxy->options.connect_timeout,
        .stall_timeout = proxy->options.stall_timeout,
        .limits = proxy->options.limits,
        .connector = {upstream->unix_address ? connect_to_unix_socket : nullptr, upstream}};
    const gyre_http2_options windows = {.max_window = proxy->options.max_window};
    const gyre_http2_client_options http2 = {.prior_knowledge = upstream->is_h2c,
                                             .connection = &windows};
    int error = gyre_http2_client_new(&options, &http2, &backend->client);
    if (error) return error;
    gyre_http_client_set_interceptor(
        backend->client, &(gyre_http_interceptor){.release = release_proxy,
                                                  .context = gyre__web_proxy_retain(proxy)});
    return 0;
}
