/* A proxy's configuration, which all loops share. Only `ref_count` and `balancers` change. */
#pragma once

#include "util/compiler.h"
#include "util/refcount.h"
#include "web/client/transport.h"
#include <gyre/services.h>
#include <gyre/url.h>
#include <gyre/web_proxy.h>

typedef struct gyre__web_balancer gyre__web_balancer;

typedef struct {
    gyre_web_proxy *proxy;
    char *name;               /* the URL as configured */
    const char *unix_address; /* in `name`, or NULL */
    gyre_http_text path;      /* in `name`, without a trailing slash */
    gyre_url url;
    bool is_h2c, uses_own_host;
} gyre__web_upstream;

enum { GYRE__WEB_BALANCER_BUCKET_BITS = 6 };

/* Few loops share a bucket, so its lock is rarely contended. */
typedef struct {
    gyre_spin_lock lock;
    gyre__web_balancer *first;
    gyre__cache_padding padding;
} gyre__web_balancer_bucket;

struct gyre_web_proxy {
    gyre__refcount ref_count; /* the handle, each balancer and each HTTP client */
    /* With defaults filled in. Its pointers are invalid. */
    gyre_web_proxy_options options;
    gyre__web_transport transport;
    char *prefix_storage;
    gyre_http_text prefix; /* `strip_prefix`, without a trailing slash */
    bool rewrites_paths;
    gyre__web_balancer_bucket balancers[1 << GYRE__WEB_BALANCER_BUCKET_BITS]; /* by loop */
    size_t upstream_count;
    gyre__web_upstream upstreams[];
};

gyre_web_proxy *gyre__web_proxy_retain(gyre_web_proxy *proxy);
void gyre__web_proxy_release(gyre_web_proxy *proxy);
