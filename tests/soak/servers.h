/* The soak test's echo servers. A server_set has one server of each listener_type, on its own
 * group. Each set inherits the previous set's listeners through a handover, so no port is ever
 * released. */
#pragma once

#include "soak/web_service.h"
#include <gyre/handover.h>
#include <gyre/tls.h>

typedef enum {
    LISTENER_TCP,
    LISTENER_UNIX,
    LISTENER_TLS,
    LISTENER_PROXY,
    LISTENER_HTTP,
    LISTENER_HTTPS,
    LISTENER_UPSTREAM, /* of the reverse proxies */
    LISTENER_WEB,
    LISTENER_WEB_TLS,
    LISTENER_COUNT
} listener_type;

/* Shared by successive server sets. The first set fills in `addresses`. */
typedef struct {
    const char *name;
    char addresses[LISTENER_COUNT][GYRE_ADDRESS_TEXT_SIZE];
} endpoint_table;

typedef struct {
    gyre_group *group;
    gyre_handover *handover;
    gyre_server *servers[LISTENER_COUNT];
    gyre_web_router *router;
    gyre_http_service *web_service;
} server_set;

extern gyre_tls *soak_server_tls;

/* Echoes any bytes, and can migrate. */
extern const gyre_handler soak_byte_echo_handler;

int soak_add_framing(gyre_channel *channel);

/* The server stays open until `loop` terminates. Stores the bound address in `address`. */
void soak_open_udp_server(gyre_loop *loop, char address[GYRE_ADDRESS_TEXT_SIZE]);

/* Takes ownership of `group`. When this returns, the previous server set is draining. */
server_set soak_start_servers(endpoint_table *endpoints, gyre_group *group);

void soak_free_servers(server_set *self);
