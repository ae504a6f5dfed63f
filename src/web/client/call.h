/* The calls of a client from gyre_web_client_new. */
#pragma once

#include "web/client/transport.h"
#include <gyre/http_client.h>

/* Immutable. It is freed after `inner` and its last connection. */
typedef struct {
    gyre_http_client *inner; /* sends each request of a call */
    gyre__web_transport transport;
    int (*setup)(gyre_channel *channel, const gyre_url *url, void *arg);
    void *arg;
    int64_t max_redirects;
    bool has_certificate;
} gyre__web_client;

/* The `send` of a gyre_http_interceptor whose context is a gyre__web_client. */
int gyre__web_send(void *context, gyre_http_client *client, const gyre_http_request *request,
                   const gyre_http_receiver *receiver, void *arg, gyre_http_call **call);
