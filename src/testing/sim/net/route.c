#include "testing/sim/net/route.h"

#include "testing/sim/net/socket.h"
#include <stdlib.h>

static constexpr int64_t MIN_JITTER = GYRE_US(10);
static constexpr int64_t MAX_JITTER = GYRE_MS(200);
static constexpr int64_t MIN_PARTITION = GYRE_MS(10);
static constexpr int64_t MAX_PARTITION = GYRE_MINUTES(30);
static constexpr int64_t MIN_ROUND_TRIP = GYRE_MS(1);
static constexpr int64_t MAX_ROUND_TRIP = GYRE_MS(400);
static constexpr int64_t MAX_EXPLICIT_ROUND_TRIP = GYRE_MINUTES(1);

typedef struct route_state {
    struct route_state *next;
    uint16_t port;
    int64_t partition_end_time, round_trip;
    bool has_explicit_round_trip;
} route_state;

static route_state *routes;
static int64_t typical_max_jitter; /* drawn once for each seed; only outliers exceed it */

static route_state *find_route(uint16_t port) {
    route_state *route = routes;
    while (route && route->port != port) route = route->next;
    return route;
}

static route_state *get_or_create_route(uint16_t port) {
    route_state *route = find_route(port);
    if (route) return route;
    route = gyre__sim_check_allocation(malloc(sizeof *route));
    *route = (route_state){.next = routes, .port = port};
    return routes = route;
}

int64_t gyre__sim_route_get_partition_end(uint16_t port) {
    const route_state *route = find_route(port);
    return route ? route->partition_end_time : 0;
}

void gyre_sim_partition(uint16_t port, int64_t duration) {
    gyre__sim_require_run(__func__);
    route_state *route = get_or_create_route(port);
    if (route->partition_end_time <= gyre__sim.now) gyre__sim_schedule_keepalive_timeouts(port);
    route->partition_end_time = gyre_time_after(gyre__sim.now, duration);
    gyre_sim_note("fault: port %u is partitioned for %g s", port, gyre__sim_to_seconds(duration));
}

static void set_round_trip(route_state *route, int64_t round_trip) {
    route->round_trip = round_trip;
    gyre_sim_note("fault: port %u has a round trip of %g s", route->port,
                  gyre__sim_to_seconds(round_trip));
}

void gyre_sim_set_round_trip(uint16_t port, int64_t round_trip) {
    gyre__sim_require_run(__func__);
    if (round_trip < 0 || round_trip > MAX_EXPLICIT_ROUND_TRIP)
        gyre_sim_fail("%s: round_trip is %g s; expected 0 to %g s", __func__,
                      gyre__sim_to_seconds(round_trip),
                      gyre__sim_to_seconds(MAX_EXPLICIT_ROUND_TRIP));
    route_state *route = get_or_create_route(port);
    route->has_explicit_round_trip = true;
    set_round_trip(route, round_trip);
}

int64_t gyre__sim_route_get_round_trip(uint16_t port) {
    route_state *route = find_route(port);
    if (route && route->has_explicit_round_trip) return route->round_trip;
    if (!gyre__sim_is_fault_enabled(GYRE_SIM_ROUND_TRIPS)) return 0;
    if (!route) route = get_or_create_route(port);
    if (!route->round_trip)
        set_round_trip(route, gyre__sim_draw_log_uniform(MIN_ROUND_TRIP, MAX_ROUND_TRIP));
    return route->round_trip;
}

int64_t gyre__sim_route_draw_jitter(uint16_t port) {
    if (gyre__sim_route_get_partition_end(port) <= gyre__sim.now &&
        gyre__sim_should_inject_fault(GYRE_SIM_PARTITIONS))
        gyre_sim_partition(port, gyre__sim_draw_log_uniform(MIN_PARTITION, MAX_PARTITION));
    if (!gyre__sim_is_fault_enabled(GYRE_SIM_DELAYS)) return 0;
    if (!typical_max_jitter)
        typical_max_jitter = gyre__sim_draw_log_uniform(MIN_JITTER, MAX_JITTER);
    return gyre__sim_draw_log_uniform(MIN_JITTER, gyre__sim_should_inject_fault(GYRE_SIM_DELAYS)
                                                      ? MAX_JITTER
                                                      : typical_max_jitter);
}

void gyre__sim_free_routes() {
    typical_max_jitter = 0;
    while (routes) {
        route_state *route = routes;
        routes = route->next;
        free(route);
    }
}
