/* The handler that opens a tunnel on a new connection to a proxy, sets up the caller's pipeline,
 * and then removes itself. For the loop's thread. */
#pragma once

#include "proxy/proxy.h"
#include <gyre/promise.h>

typedef struct {
    gyre_proxy *proxy;
    gyre_address target;
    gyre_promise *promise; /* of the caller's future */
    gyre_channel_options channel_options;
    size_t handler_size;
} gyre__tunnel_request;

/* The handler copies `request`, and retains its proxy and promise. It completes the promise, or
 * aborts the channel if the promise fails first. Returns as gyre_pipeline_add. */
int gyre__tunnel_add_handler(gyre_channel *channel, const gyre__tunnel_request *request);

/* Fails the promise and logs `reason`, unless the promise is complete. */
void gyre__tunnel_request_fail(const gyre__tunnel_request *request, int error, const char *reason);
