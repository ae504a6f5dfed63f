/* A router's structs. They are immutable once `is_built` is set.
 *
 * All that a router keeps for a request is the exchange's route pointer, which points to a
 * gyre__web_step. */
#pragma once

#include "web/router/tree.h"
#include <gyre/web_router.h>

enum { GYRE__WEB_MAX_METHODS = 32 };

typedef enum {
    GYRE__WEB_IN_ROUTE,        /* `step` of a gyre__web_route */
    GYRE__WEB_IN_MIDDLEWARE,   /* `step` of a gyre__web_middleware */
    GYRE__WEB_PAST_MIDDLEWARE, /* its `passed_step` */
} gyre__web_step_kind;

typedef struct {
    gyre__web_step_kind kind;
    const gyre__web_pattern *pattern;
} gyre__web_step;

typedef struct gyre__web_middleware {
    gyre__web_step step, passed_step;
    gyre_web_middleware callbacks;
    gyre__web_pattern *scope;
    gyre__web_leaf leaf;  /* in `prefixes` */
    size_t prefix_length; /* 0 for the scope "/", and for a route's */
    size_t index;         /* in the order of addition, from 1 */
    const gyre_web_router *router;
    struct gyre__web_middleware *next;
} gyre__web_middleware;

/* The middleware whose scope can include a request, in order. */
typedef struct {
    const gyre__web_middleware **items;
    size_t count;
} gyre__web_chain;

typedef struct gyre__web_route {
    gyre__web_leaf leaf;
    gyre__web_step step;
    gyre_web_route callbacks;
    gyre__web_chain chain;
    struct gyre__web_route *next;
} gyre__web_route;

struct gyre_web_router {
    gyre__web_node root;
    gyre__web_path_rules rules;
    gyre_web_router_options options;
    gyre__web_route *routes, **routes_end;
    gyre__web_middleware *middleware, **middleware_end;
    size_t middleware_count;
    gyre__web_chain unrouted_chain;                /* for a request that has no route */
    gyre__web_node prefixes;                       /* the same middleware, by scope */
    gyre_http_text methods[GYRE__WEB_MAX_METHODS]; /* those of all routes, for `Allow` */
    size_t method_count;
    int error; /* the first of the set-up */
    bool is_built;
};

/* The callbacks of the service. `arg` is the router. */
void gyre__web_dispatch_head(void *arg, gyre_http_exchange *exchange,
                             const gyre_http_message *request);
void gyre__web_dispatch_request(void *arg, gyre_http_exchange *exchange,
                                const gyre_http_message *request);
void gyre__web_dispatch_rejection(void *arg, gyre_channel *channel, int status, int error);
