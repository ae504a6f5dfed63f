/* The state of a gyre_proxy. It is immutable apart from `ref_count`, so any thread may use it. */
#pragma once

#include "util/refcount.h"
#include <gyre/proxy_client.h>

enum { GYRE__PROXY_MAX_CREDENTIAL_SIZE = 1024 };

struct gyre_proxy {
    gyre__refcount ref_count; /* the user's reference, and one for each connect and tunnel */
    bool is_socks5;
    char address[GYRE_ADDRESS_TEXT_SIZE];
    char username[GYRE__PROXY_MAX_CREDENTIAL_SIZE + 1]; /* empty without credentials */
    char password[GYRE__PROXY_MAX_CREDENTIAL_SIZE + 1];
};

static inline gyre_proxy *gyre__proxy_retain(gyre_proxy *proxy) {
    gyre__refcount_increment(&proxy->ref_count);
    return proxy;
}
