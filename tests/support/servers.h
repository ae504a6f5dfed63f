/* Helpers for tests of servers. */
#pragma once

#include "support/test_connection.h"

/* Defaults: the fixture's loop, an ephemeral loopback port, and an echo handler. */
static inline gyre_server *start_server(loop_fixture *fixture, gyre_server_options options,
                                        gyre_channel_options channels) {
    gyre_server *server = nullptr;
    if (!options.group) options.loop = fixture->loop;
    if (!options.address && !options.fd) options.address = "127.0.0.1:0";
    if (!channels.setup) channels.setup = set_up_echo;
    assert_ok(gyre_server_new(&options, &channels, &server));
    return server;
}

static inline gyre_group *start_group(loop_fixture *fixture, size_t loops) {
    gyre_group *group = nullptr;
    gyre_loop_options options = get_fixture_options(fixture, (gyre_loop_options){});
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = loops, .loop = &options}, &group));
    return group;
}

static inline gyre_server_stats get_server_stats(const gyre_server *server) {
    gyre_server_stats stats;
    gyre_server_get_stats(server, &stats);
    return stats;
}

static inline bool has_closed(gyre_server *server) {
    return gyre_future_status(gyre_server_closed(server)) == 0;
}

static inline peer_socket connect_to(const gyre_server *server) {
    peer_socket client;
    assert_ok(peer_connect(&client, gyre_server_address(server)));
    return client;
}

static inline void assert_echoes(loop_fixture *fixture, const peer_socket *client) {
    peer_send_text(client, "ping");
    peer_expect_text(fixture, client, "ping");
}
