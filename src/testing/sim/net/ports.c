#include "testing/sim/net/ports.h"

#include "testing/sim/net/route.h"
#include "testing/sim/net/stream.h"
#include <netinet/in.h>

/* Linux's defaults: ip_local_port_range, somaxconn, and the timeout that tcp_syn_retries
 * implies. */
enum { FIRST_EPHEMERAL_PORT = 32768, EPHEMERAL_PORT_COUNT = 28232, MAX_BACKLOG = 4096 };
static constexpr int64_t SYN_TIMEOUT = GYRE_SECONDS(127);

enum { BUCKET_COUNT = 1024 };

static gyre__list bound_sockets[BUCKET_COUNT]; /* hashed by port; initialized lazily */
static unsigned next_port_index;

static gyre__list *get_bucket(const gyre_address *address) {
    gyre__list *bucket = &bound_sockets[gyre_address_port(address) % BUCKET_COUNT];
    if (!bucket->next) gyre__list_init(bucket);
    return bucket;
}

static gyre__sim_socket *get_bound_socket(gyre__list *node) {
    return GYRE__CONTAINER(node, gyre__sim_socket, bound_node);
}

static bool is_wildcard(const gyre_address *address) {
    socklen_t size = 0;
    const void *name = gyre_address_sockaddr(address, &size);
    if (gyre_address_get_kind(address) == GYRE_ADDRESS_IPV4)
        return !((const struct sockaddr_in *)name)->sin_addr.s_addr;
    return gyre_address_get_kind(address) == GYRE_ADDRESS_IPV6 &&
           IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)name)->sin6_addr);
}

/* Whether a socket that is bound to `bound_address` receives traffic for `address`. */
static bool matches_address(const gyre_address *bound_address, const gyre_address *address) {
    gyre_address_kind kind = gyre_address_get_kind(address),
                      bound_kind = gyre_address_get_kind(bound_address);
    if (gyre_address_port(bound_address) != gyre_address_port(address)) return false;
    if (is_wildcard(bound_address))
        return bound_kind == kind || (bound_kind == GYRE_ADDRESS_IPV6 && kind == GYRE_ADDRESS_IPV4);
    socklen_t size = 0, bound_size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    const struct sockaddr *bound_name = gyre_address_sockaddr(bound_address, &bound_size);
    return size == bound_size && memcmp(name, bound_name, size) == 0;
}

static bool is_address_in_use(const gyre_address *address, bool reuses_port) {
    gyre__list *bucket = get_bucket(address);
    GYRE__LIST_EACH (node, bucket) {
        const gyre__sim_socket *other = get_bound_socket(node);
        if ((matches_address(&other->local_address, address) ||
             matches_address(address, &other->local_address)) &&
            !(reuses_port && other->reuses_port))
            return true;
    }
    return false;
}

static bool assign_ephemeral_port(gyre_address *address) {
    for (unsigned attempt_count = 0; attempt_count < EPHEMERAL_PORT_COUNT; attempt_count++) {
        gyre_address_set_port(
            address, (uint16_t)(FIRST_EPHEMERAL_PORT + next_port_index++ % EPHEMERAL_PORT_COUNT));
        if (!is_address_in_use(address, false)) return true;
    }
    return false;
}

int gyre__sim_bind(gyre__sim_socket *socket, const gyre_address *address) {
    gyre_address local_address = *address;
    if (socket->state != GYRE__SIM_SOCKET_UNCONNECTED || gyre__list_is_linked(&socket->bound_node))
        return -EINVAL;
    bool needs_port = !gyre__sim_is_unix(socket) && !gyre_address_port(&local_address);
    if (needs_port ? !assign_ephemeral_port(&local_address)
                   : is_address_in_use(&local_address, socket->reuses_port))
        return -EADDRINUSE;
    socket->local_address = local_address;
    gyre__list_append(get_bucket(&local_address), &socket->bound_node);
    return 0;
}

int gyre__sim_listen(gyre__sim_socket *socket, int backlog) {
    if (socket->state == GYRE__SIM_SOCKET_LISTENING) return 0;
    if (socket->state != GYRE__SIM_SOCKET_UNCONNECTED || !gyre__list_is_linked(&socket->bound_node))
        return -EINVAL;
    socket->state = GYRE__SIM_SOCKET_LISTENING;
    /* Like Linux, queues up to `backlog` + 1 connections. */
    socket->free_backlog_slots = 1 + GYRE__MIN((unsigned)backlog, MAX_BACKLOG);
    return 0;
}

/* Chooses uniformly at random among listeners that use SO_REUSEPORT. */
static gyre__sim_socket *find_listener(const gyre_address *address) {
    gyre__sim_socket *chosen = nullptr;
    uint64_t match_count = 0;
    gyre__list *bucket = get_bucket(address);
    GYRE__LIST_EACH (node, bucket)
        if (get_bound_socket(node)->state == GYRE__SIM_SOCKET_LISTENING &&
            matches_address(&get_bound_socket(node)->local_address, address) &&
            gyre_sim_random(++match_count) == 0)
            chosen = get_bound_socket(node);
    return chosen;
}

static int enqueue_on_listener(gyre__sim_socket *client) {
    gyre__sim_socket *listener = find_listener(&client->remote_address);
    if (!listener || listener->is_input_shut_down) return -ECONNREFUSED;
    if (!listener->free_backlog_slots) return -EAGAIN;
    gyre__sim_socket *server = gyre__sim_socket_new(&listener->options);
    server->local_address = client->remote_address;
    server->remote_address = client->local_address;
    gyre__sim_stream_establish(client, server);
    gyre__sim_socket_log(client, "connected");
    listener->free_backlog_slots--;
    gyre__list_append(&listener->backlog, &server->backlog_node);
    gyre__sim_socket_notify_observers(listener);
    return 0;
}

static void on_syn_arrived(gyre__sim_event *event) {
    gyre__sim_socket *client = GYRE__CONTAINER(event, gyre__sim_socket, packet_event);
    bool is_lost = gyre__sim_route_get_partition_end(client->server_port) > gyre__sim.now;
    bool is_refused = !is_lost && gyre__sim_should_inject_fault(GYRE_SIM_REFUSALS);
    int error = is_lost ? -EAGAIN : is_refused ? -ECONNREFUSED : enqueue_on_listener(client);
    if (!error ||
        (error == -EAGAIN && gyre__sim_stream_schedule_retransmission(client, SYN_TIMEOUT)))
        return;
    gyre__sim_socket_log(client, error == -EAGAIN ? "timed out"
                                 : is_refused     ? "fault: refused"
                                                  : "refused");
    gyre__sim_stream_disconnect(client, error == -EAGAIN ? ETIMEDOUT : -error);
}

int gyre__sim_connect(gyre__sim_socket *socket, const gyre_address *address) {
    if (socket->state != GYRE__SIM_SOCKET_UNCONNECTED) return -EISCONN;
    socket->remote_address = *address;
    if (gyre__sim_is_unix(socket)) return enqueue_on_listener(socket);
    /* As on loopback, an unbound client gets the server's IP address. */
    if (!gyre_address_port(&socket->local_address)) {
        socket->local_address = *address;
        if (!assign_ephemeral_port(&socket->local_address)) return -EADDRNOTAVAIL;
    }
    socket->state = GYRE__SIM_SOCKET_CONNECTING;
    socket->server_port = gyre_address_port(address);
    socket->packet_event.callback = on_syn_arrived;
    /* The handshake is one event: both ends become connected when the SYN-ACK reaches the
     * client. */
    int64_t latency = gyre__sim_route_get_round_trip(socket->server_port);
    latency += gyre__sim_route_draw_jitter(socket->server_port);
    if (latency)
        gyre__sim_event_schedule(&socket->packet_event, gyre__sim.now + latency);
    else
        on_syn_arrived(&socket->packet_event);
    return -EINPROGRESS;
}

gyre__sim_socket *gyre__sim_accept(gyre__sim_socket *listener) {
    listener->free_backlog_slots++;
    return GYRE__CONTAINER(gyre__list_pop(&listener->backlog), gyre__sim_socket, backlog_node);
}

void gyre__sim_unbind(gyre__sim_socket *socket) {
    if (gyre__list_is_linked(&socket->bound_node)) gyre__list_remove(&socket->bound_node);
    while (!gyre__list_is_empty(&socket->backlog)) {
        gyre__sim_socket *unaccepted = gyre__sim_accept(socket);
        unaccepted->options.resets_on_close = true;
        gyre__sim_stream_close(unaccepted);
    }
}

void gyre__sim_stop_listening(gyre__sim_socket *listener) {
    if (gyre__sim_is_unix(listener)) {
        /* A Unix listener keeps its address and its backlog. */
        listener->is_input_shut_down = true;
    } else {
        gyre__sim_unbind(listener);
        listener->state = GYRE__SIM_SOCKET_UNCONNECTED;
    }
    gyre__sim_socket_notify_observers(listener);
}

void gyre__sim_reset_ports() {
    memset(bound_sockets, 0, sizeof bound_sockets);
    next_port_index = 0;
}
