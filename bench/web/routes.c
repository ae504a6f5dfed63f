/* gyre-bench-routes: sends requests through a test channel, and prints their number of path
 * segments. Both modes build the router, but `direct` bypasses it, so the difference between their
 * instruction counts is what routing adds. */
#include "measure.h"
#include "support/check.h"

#include <gyre/testing.h>
#include <gyre/web_router.h>
#include <stdio.h>
#include <string.h>

/* Each resource has one route of each shape. */
static constexpr int RESOURCE_COUNT = 200;
static constexpr int SHAPE_COUNT = 5;
static constexpr int ROUTE_COUNT = RESOURCE_COUNT * SHAPE_COUNT;
static constexpr int REQUEST_COUNT = 10 * ROUTE_COUNT;

/* The resource's number follows the prefix. */
static const struct shape {
    const char *prefix, *pattern_suffix, *path_suffix;
    int segment_count;
} shapes[SHAPE_COUNT] = {
    {"GET /page", "", "", 1},
    {"GET /api/v1/resource", "", "", 3},
    {"GET /api/v1/resource", "/{id}", "/12345", 4},
    {"DELETE /api/v1/resource", "/{id}", "/12345", 4},
    {"GET /api/v1/resource", "/{id}/comments/{comment}",
     "/123e4567-e89b-12d3-a456-426614174000/comments/77", 6},
};

static long request_counts[ROUTE_COUNT], direct_request_count;

static void count_request(void *count, gyre_http_exchange *exchange, const gyre_http_message *) {
    ++*(long *)count;
    exit_on_error(gyre_http_respond_text(exchange, 200, "x"), "respond");
}

static gyre_web_router *build_router(gyre_http_service *service) {
    gyre_web_router *router;
    exit_on_error(gyre_web_router_new(nullptr, &router), "create the router");
    for (int i = 0; i < ROUTE_COUNT; i++) {
        const struct shape *shape = &shapes[i % SHAPE_COUNT];
        char pattern[128];
        (void)snprintf(pattern, sizeof pattern, "%s%d%s", shape->prefix, i / SHAPE_COUNT,
                       shape->pattern_suffix);
        gyre_web_router_add(router, pattern,
                            &(gyre_web_route){.request = count_request, .arg = &request_counts[i]});
    }
    exit_on_error(gyre_web_router_build(router, service), "set up the routes");
    return router;
}

/* Requests the routes in turn, and returns the total number of path segments. */
static long send_requests(gyre_http_service *service) {
    gyre_test_channel *test;
    exit_on_error(gyre_test_channel_new(
                      &(gyre_test_options){.setup = gyre_http_serve, .arg = service}, &test),
                  "create a test channel");
    long segment_count = 0;
    for (int i = 0; i < REQUEST_COUNT; i++) {
        const struct shape *shape = &shapes[i % SHAPE_COUNT];
        char request[256];
        (void)snprintf(request, sizeof request, "%s%d%s HTTP/1.1\r\nHost: a\r\n\r\n", shape->prefix,
                       i % ROUTE_COUNT / SHAPE_COUNT, shape->path_suffix);
        gyre_test_channel_feed_text(test, request);
        gyre_test_channel_output(test, nullptr);
        segment_count += shape->segment_count;
    }
    gyre_test_channel_free(test);
    return segment_count;
}

int main(int argc, char **argv) {
    bool is_direct = argc == 2 && strcmp(argv[1], "direct") == 0;
    if (!is_direct && (argc != 2 || strcmp(argv[1], "router") != 0))
        exit_with_error(2, "expected the argument router or direct");

    gyre_http_service routed = {};
    gyre_http_service direct = {.request = count_request, .arg = &direct_request_count};
    gyre_web_router *router = build_router(&routed);
    long segment_count = send_requests(is_direct ? &direct : &routed);
    gyre_web_router_free(router);

    check_count("number of direct requests", direct_request_count, is_direct ? REQUEST_COUNT : 0);
    for (int i = 0; i < ROUTE_COUNT; i++)
        check_count("number of requests of a route", request_counts[i],
                    is_direct ? 0 : REQUEST_COUNT / ROUTE_COUNT);
    printf("%ld\n", segment_count);
}
