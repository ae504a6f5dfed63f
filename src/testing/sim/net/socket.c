#include "testing/sim/net/socket.h"

/* tcp_keepalive_probes times tcp_keepalive_intvl; see tcp(7). */
static constexpr int64_t KEEPALIVE_PROBE_TIMEOUT = 9 * GYRE_SECONDS(75);

static gyre__list sockets = {&sockets, &sockets};

gyre__sim_socket *gyre__sim_socket_new(const gyre__sim_socket_options *options) {
    gyre__sim_socket *socket = gyre__sim_check_allocation(calloc(1, sizeof *socket));
    socket->options = *options;
    gyre__list_init(&socket->observers);
    gyre__list_init(&socket->backlog);
    gyre__list_append(&sockets, &socket->sockets_node);
    return socket;
}

static void free_socket_memory(gyre__sim_socket *socket) {
    free(socket->send_queue.memory);
    free(socket->receive_queue.memory);
    gyre__sim_delay_line_clear(&socket->in_transit);
    gyre__sim_delay_line_clear(&socket->unacknowledged);
    gyre__sim_delay_line_clear(&socket->window_updates);
    free(socket);
}

void gyre__sim_socket_free(gyre__sim_socket *socket) {
    if (socket->peer) socket->peer->peer = nullptr;
    gyre__sim_event_cancel(&socket->packet_event);
    gyre__sim_event_cancel(&socket->keepalive_event);
    gyre__sim_event_cancel(&socket->ack_event);
    gyre__list_remove(&socket->sockets_node);
    free_socket_memory(socket);
}

static void notify_observer(gyre__list *node, bool is_closed) {
    gyre__sim_observer *observer = GYRE__CONTAINER(node, gyre__sim_observer, node);
    observer->notify(observer, is_closed);
}

void gyre__sim_socket_notify_observers(gyre__sim_socket *socket) {
    GYRE__LIST_EACH (node, &socket->observers) notify_observer(node, false);
}

void gyre__sim_socket_remove_observers(gyre__sim_socket *socket) {
    for (gyre__list *node = nullptr; (node = gyre__list_pop(&socket->observers));)
        notify_observer(node, true);
}

int gyre__sim_socket_take_error(gyre__sim_socket *socket) {
    int error = -socket->error;
    socket->error = 0;
    return error;
}

void gyre__sim_socket_log(const gyre__sim_socket *socket, const char *message) {
    char local_text[GYRE_ADDRESS_TEXT_SIZE], remote_text[GYRE_ADDRESS_TEXT_SIZE];
    if (!gyre__sim.options.logger.write) return;
    gyre_sim_note("%s to %s: %s", gyre_address_format(&socket->local_address, local_text),
                  gyre_address_format(&socket->remote_address, remote_text), message);
}

void gyre__sim_schedule_keepalive_timeouts(uint16_t port) {
    GYRE__LIST_EACH (node, &sockets) {
        gyre__sim_socket *socket = GYRE__CONTAINER(node, gyre__sim_socket, sockets_node);
        if (socket->state == GYRE__SIM_SOCKET_CONNECTED && !gyre__sim_is_unix(socket) &&
            socket->server_port == port && socket->options.has_keepalive)
            gyre__sim_event_schedule(&socket->keepalive_event,
                                     gyre__sim.now + socket->options.keepalive_idle_time +
                                         KEEPALIVE_PROBE_TIMEOUT);
    }
}

void gyre__sim_free_sockets() {
    for (gyre__list *node = nullptr; (node = gyre__list_pop(&sockets));)
        free_socket_memory(GYRE__CONTAINER(node, gyre__sim_socket, sockets_node));
}
