/* Each TCP socket has at most one packet scheduled. On arrival, the packet carries all bytes that
 * were written at least half a round trip earlier and that fit the peer's window. The ACK takes the
 * other half. A Unix socket writes directly to its peer's receive queue. */
#include "testing/sim/net/stream.h"

#include "testing/sim/net/route.h"
#include "testing/sim/net/window.h"
#include <poll.h>

/* Linux's defaults: the total timeout that tcp_retries2 implies, and the bounds of the
 * retransmission timeout (RTO). INITIAL_RTO applies before a round trip has been measured. */
static constexpr int64_t RETRANSMISSION_TIMEOUT = GYRE_MS(924600);
static constexpr int64_t MIN_RTO = GYRE_MS(200);
static constexpr int64_t MAX_RTO = GYRE_SECONDS(120);
static constexpr int64_t INITIAL_RTO = GYRE_SECONDS(1);

static int64_t get_one_way_delay(const gyre__sim_socket *socket) {
    return gyre__sim_route_get_round_trip(socket->server_port) / 2;
}

static size_t maybe_shorten(size_t size) {
    if (size < 2 || !gyre__sim_should_inject_fault(GYRE_SIM_SHORT_IO)) return size;
    return (size_t)gyre__sim_draw_log_uniform(1, (int64_t)size - 1);
}

bool gyre__sim_stream_is_terminated(const gyre__sim_socket *socket) {
    return socket->state != GYRE__SIM_SOCKET_CONNECTED ||
           (socket->is_input_shut_down && socket->is_fin_delivered);
}

void gyre__sim_stream_disconnect(gyre__sim_socket *socket, int error_number) {
    if (socket->is_closed) {
        gyre__sim_socket_free(socket);
        return;
    }
    if (!gyre__sim_is_unix(socket))
        socket->final_send_queue_size = gyre__sim_stream_get_send_queue_size(socket);
    socket->final_untransmitted_size = gyre__sim_stream_count_untransmitted(socket);
    socket->state = GYRE__SIM_SOCKET_DISCONNECTED;
    socket->error = error_number;
    socket->send_queue.size = 0;
    if (socket->peer) socket->peer->peer = nullptr;
    socket->peer = nullptr;
    gyre__sim_event_cancel(&socket->packet_event);
    gyre__sim_socket_notify_observers(socket);
}

static void receive_reset(gyre__sim_socket *socket) {
    if (!socket || gyre__sim_stream_is_terminated(socket)) return;
    /* As the kernel's tcp_reset does in the state CLOSE_WAIT. */
    bool is_close_wait = socket->is_input_shut_down && !socket->is_fin_queued;
    gyre__sim_stream_disconnect(socket, is_close_wait ? EPIPE : ECONNRESET);
}

static void reset_both_ends(gyre__sim_socket *socket) {
    receive_reset(socket->peer);
    receive_reset(socket);
}

bool gyre__sim_stream_schedule_retransmission(gyre__sim_socket *socket, int64_t timeout) {
    if (!socket->first_loss_time) socket->first_loss_time = gyre__sim.now;
    int64_t elapsed_time = gyre__sim.now - socket->first_loss_time;
    if (elapsed_time >= timeout) return false;
    int64_t min_delay = socket->state == GYRE__SIM_SOCKET_CONNECTING ? INITIAL_RTO : MIN_RTO;
    /* Waiting for `elapsed_time` again gives exponential backoff. */
    int64_t delay = GYRE__MIN(GYRE__MIN(elapsed_time + min_delay, MAX_RTO), timeout - elapsed_time);
    gyre__sim_event_schedule(&socket->packet_event, gyre__sim.now + delay);
    return true;
}

/* No RST reaches the peer, which stays half open until it sends data or a keepalive probe. */
static void time_out_connection(gyre__sim_socket *socket) {
    gyre__sim_socket *peer = socket->peer;
    gyre__sim_socket_log(socket, "timed out");
    gyre__sim_stream_disconnect(socket, ETIMEDOUT);
    if (!peer || gyre__sim_event_is_scheduled(&peer->packet_event)) return;
    if (peer->send_queue.size)
        gyre__sim_event_schedule(&peer->packet_event, gyre__sim.now + MAX_RTO);
    else if (peer->options.has_keepalive)
        gyre__sim_event_schedule(&peer->packet_event,
                                 gyre__sim.now + peer->options.keepalive_idle_time);
}

/* A FIN or RST counts as one byte. */
static size_t count_undelivered(const gyre__sim_socket *socket) {
    return socket->send_queue.size +
           (socket->is_reset_queued || socket->is_fin_queued != socket->is_fin_delivered);
}

/* Returns the earliest arrival time of the next packet, or GYRE_FOREVER if there is none to
 * send. */
static int64_t get_arrival_time(gyre__sim_socket *socket) {
    size_t undelivered_bytes = count_undelivered(socket);
    if (socket->state != GYRE__SIM_SOCKET_CONNECTED || socket->awaits_reset || !undelivered_bytes)
        return GYRE_FOREVER;
    int64_t time = undelivered_bytes > gyre__sim_delay_line_get_size(&socket->in_transit)
                       ? gyre__sim.now
                       : gyre__sim_delay_line_get_expiry(&socket->in_transit);
    if (!socket->send_queue.size || socket->is_reset_queued) return time;
    return GYRE__MAX(time, gyre__sim_window_get_open_time(socket->peer));
}

static void queue_fin(gyre__sim_socket *socket) {
    gyre__sim_delay_line_add(&socket->in_transit, !socket->is_fin_queued,
                             get_one_way_delay(socket));
    socket->is_fin_queued = true;
}

/* Discards the send queue, except the bytes that were transmitted ahead of the RST. Jitter models
 * packet loss, and an aborted socket does not retransmit, so with jitter all bytes are
 * discarded. */
static void queue_reset(gyre__sim_socket *socket) {
    bool is_lost = socket->first_loss_time || gyre__sim_is_fault_enabled(GYRE_SIM_DELAYS);
    size_t window_size = is_lost ? 0 : gyre__sim_window_get_size(socket->peer);
    if (is_lost || socket->send_queue.size > window_size)
        socket->is_fin_queued = socket->is_fin_delivered;
    socket->send_queue.size = GYRE__MIN(socket->send_queue.size, window_size);
    socket->is_reset_queued = true;
    socket->awaits_reset = false;
    gyre__sim_delay_line_clear(&socket->in_transit);
    gyre__sim_delay_line_add(&socket->in_transit, count_undelivered(socket),
                             get_one_way_delay(socket));
}

static void schedule_acknowledgement(gyre__sim_socket *socket) {
    gyre__sim_event_schedule(&socket->ack_event,
                             gyre__sim_delay_line_get_expiry(&socket->unacknowledged));
}

/* Moves `size` bytes to the peer's receive queue. Also delivers the FIN if `may_deliver_fin` is set
 * and no bytes remain. */
static void move_to_peer(gyre__sim_socket *socket, size_t size, bool may_deliver_fin) {
    gyre__sim_socket *peer = socket->peer;
    if (peer && size) {
        gyre__sim_byte_queue_append(&peer->receive_queue,
                                    gyre__sim_byte_queue_peek(&socket->send_queue), size);
        gyre__sim_byte_queue_consume(&socket->send_queue, size);
    }
    socket->is_fin_delivered |=
        may_deliver_fin && socket->is_fin_queued && !socket->send_queue.size;
    if (!peer) return;
    peer->is_input_shut_down = socket->is_fin_delivered;
    gyre__sim_socket_notify_observers(peer);
}

/* Answers a packet with an RST, because the peer is closed or freed. */
static void reject_packet(gyre__sim_socket *socket) {
    gyre__sim_socket *peer = socket->peer;
    int64_t delay = get_one_way_delay(socket);
    if (socket->is_closed || socket->awaits_reset || !delay) {
        reset_both_ends(socket);
        return;
    }
    socket->awaits_reset = true;
    if (peer && !peer->is_reset_queued) queue_reset(peer);
    /* Without a peer, the socket's own `packet_event` delivers the RST. */
    gyre__sim_event *event = peer ? &peer->packet_event : &socket->packet_event;
    if (!gyre__sim_event_is_scheduled(event))
        gyre__sim_event_schedule(event, gyre__sim.now + delay);
}

/* Returns false if `socket` sends no more packets. It may then have been freed. */
static bool deliver_packet(gyre__sim_socket *socket) {
    gyre__sim_socket *peer = socket->peer;
    size_t in_transit_bytes = gyre__sim_delay_line_get_size(&socket->in_transit);
    if (socket->is_reset_queued) {
        if (in_transit_bytes) return true;
        if (peer && !peer->is_closed) move_to_peer(socket, socket->send_queue.size, true);
        receive_reset(peer);
        gyre__sim_socket_free(socket);
        return false;
    }
    /* A peer that closed gracefully still accepts a FIN. */
    bool is_fin_only =
        !socket->send_queue.size && socket->is_fin_queued && !socket->is_fin_delivered;
    if ((!peer || peer->is_closed) && !(is_fin_only && (peer || socket->is_input_shut_down))) {
        reject_packet(socket);
        return false;
    }
    size_t undelivered_bytes = count_undelivered(socket),
           window_size = gyre__sim_window_get_size(peer);
    size_t size = GYRE__MIN(socket->send_queue.size, undelivered_bytes - in_transit_bytes);
    size = maybe_shorten(GYRE__MIN(size, window_size));
    if (size) gyre__sim_window_consume(peer, size);
    move_to_peer(socket, size, !in_transit_bytes);
    gyre__sim_delay_line_add(&socket->unacknowledged, undelivered_bytes - count_undelivered(socket),
                             get_one_way_delay(socket));
    schedule_acknowledgement(socket);
    gyre__sim_socket_notify_observers(socket);
    if (!socket->is_closed || !socket->is_fin_delivered) return true;
    gyre__sim_socket_free(socket);
    return false;
}

/* Applies partitions and injected resets, then delivers. Returns whether `socket` may send its next
 * packet. */
static bool process_arrival(gyre__sim_socket *socket) {
    if (gyre__sim_route_get_partition_end(socket->server_port) > gyre__sim.now) {
        if (!gyre__sim_stream_schedule_retransmission(socket, RETRANSMISSION_TIMEOUT))
            time_out_connection(socket);
        return false;
    }
    socket->first_loss_time = 0;
    if (socket->is_reset_queued || !gyre__sim_should_inject_fault(GYRE_SIM_RESETS))
        return deliver_packet(socket);
    gyre__sim_socket_log(socket, "fault: reset");
    reset_both_ends(socket);
    return false;
}

/* May free `socket` or its peer, if closed. */
static void transmit_packets(gyre__sim_socket *socket) {
    /* With no peer and no packet loss, `packet_event` may be a distant keepalive probe, which data
     * replaces. */
    bool has_scheduled_packet = gyre__sim_event_is_scheduled(&socket->packet_event) &&
                                (socket->peer || socket->first_loss_time);
    for (int64_t time = 0;
         !has_scheduled_packet && (time = get_arrival_time(socket)) != GYRE_FOREVER;) {
        int64_t latency = time - gyre__sim.now + gyre__sim_route_draw_jitter(socket->server_port);
        if (latency) gyre__sim_event_schedule(&socket->packet_event, gyre__sim.now + latency);
        if (latency || !process_arrival(socket)) return;
    }
}

static void on_packet_arrived(gyre__sim_event *event) {
    gyre__sim_socket *socket = GYRE__CONTAINER(event, gyre__sim_socket, packet_event);
    if (process_arrival(socket)) transmit_packets(socket);
}

static void on_acknowledgement(gyre__sim_event *event) {
    gyre__sim_socket *socket = GYRE__CONTAINER(event, gyre__sim_socket, ack_event);
    schedule_acknowledgement(socket);
    gyre__sim_socket_notify_observers(socket);
}

/* A socket with unacknowledged data sends no probes; RETRANSMISSION_TIMEOUT applies instead. */
static void on_keepalive_timeout(gyre__sim_event *event) {
    gyre__sim_socket *socket = GYRE__CONTAINER(event, gyre__sim_socket, keepalive_event);
    if (gyre__sim_route_get_partition_end(socket->server_port) > gyre__sim.now &&
        !gyre__sim_stream_is_terminated(socket) && !gyre__sim_stream_get_send_queue_size(socket))
        time_out_connection(socket);
}

void gyre__sim_stream_establish(gyre__sim_socket *client, gyre__sim_socket *server) {
    client->peer = server;
    server->peer = client;
    server->server_port = client->server_port;
    client->state = server->state = GYRE__SIM_SOCKET_CONNECTED;
    client->packet_event.callback = server->packet_event.callback = on_packet_arrived;
    client->keepalive_event.callback = server->keepalive_event.callback = on_keepalive_timeout;
    client->ack_event.callback = server->ack_event.callback = on_acknowledgement;
    client->first_loss_time = 0;
    if (!gyre__sim_is_unix(client)) {
        gyre__sim_window_init(client);
        gyre__sim_window_init(server);
    }
    gyre__sim_socket_notify_observers(client);
}

size_t gyre__sim_stream_count_untransmitted(gyre__sim_socket *socket) {
    if (gyre__sim_is_unix(socket)) return 0;
    if (socket->state != GYRE__SIM_SOCKET_CONNECTED) return socket->final_untransmitted_size;
    size_t window_size = gyre__sim_window_get_advertised_size(socket->peer);
    return socket->send_queue.size > window_size ? count_undelivered(socket) - window_size : 0;
}

size_t gyre__sim_stream_get_send_queue_size(gyre__sim_socket *socket) {
    if (gyre__sim_is_unix(socket)) return socket->peer ? socket->peer->receive_queue.size : 0;
    /* Linux subtracts two sequence numbers, and a reset changes neither. */
    if (socket->state != GYRE__SIM_SOCKET_CONNECTED) return socket->final_send_queue_size;
    return count_undelivered(socket) + gyre__sim_delay_line_get_size(&socket->unacknowledged);
}

ssize_t gyre__sim_stream_send(gyre__sim_socket *socket, const struct iovec *iov, size_t iov_count) {
    bool is_unix = gyre__sim_is_unix(socket);
    if (socket->error && !is_unix) return gyre__sim_socket_take_error(socket);
    if (socket->state == GYRE__SIM_SOCKET_CONNECTING) return -EAGAIN;
    if (socket->state != GYRE__SIM_SOCKET_CONNECTED || socket->is_fin_queued) return -EPIPE;
    gyre__sim_byte_queue *queue = is_unix ? &socket->peer->receive_queue : &socket->send_queue;
    size_t used_bytes = gyre__sim_stream_get_send_queue_size(socket),
           buffer_size = socket->options.send_buffer_size;
    size_t requested_bytes = 0, free_bytes = buffer_size - GYRE__MIN(used_bytes, buffer_size);
    for (size_t i = 0; i < iov_count; i++) requested_bytes += iov[i].iov_len;
    if (requested_bytes && !free_bytes) return -EAGAIN;
    size_t size = maybe_shorten(GYRE__MIN(requested_bytes, free_bytes));
    for (size_t remaining_bytes = size; remaining_bytes; iov++) {
        gyre__sim_byte_queue_append(queue, iov->iov_base, GYRE__MIN(iov->iov_len, remaining_bytes));
        remaining_bytes -= GYRE__MIN(iov->iov_len, remaining_bytes);
    }
    gyre__sim_update_fingerprint(size);
    if (is_unix) {
        gyre__sim_socket_notify_observers(socket->peer);
    } else {
        gyre__sim_delay_line_add(&socket->in_transit, size, get_one_way_delay(socket));
        transmit_packets(socket);
    }
    return (ssize_t)size;
}

/* Returns the result of recv for a socket whose receive queue is empty. */
static int get_empty_receive_result(gyre__sim_socket *socket) {
    if (socket->is_input_shut_down && !gyre__sim_is_unix(socket)) return 0;
    if (socket->error) return gyre__sim_socket_take_error(socket);
    if (socket->is_input_shut_down || socket->state == GYRE__SIM_SOCKET_DISCONNECTED) return 0;
    return socket->state < GYRE__SIM_SOCKET_CONNECTING ? -ENOTCONN : -EAGAIN;
}

ssize_t gyre__sim_stream_receive(gyre__sim_socket *socket, void *bytes, size_t size, bool peek) {
    if (!socket->receive_queue.size) return get_empty_receive_result(socket);
    size = maybe_shorten(GYRE__MIN(size, socket->receive_queue.size));
    memcpy(bytes, gyre__sim_byte_queue_peek(&socket->receive_queue), size);
    if (peek) return (ssize_t)size;
    gyre__sim_byte_queue_consume(&socket->receive_queue, size);
    gyre__sim_update_fingerprint(size);
    if (socket->peer && gyre__sim_is_unix(socket)) {
        gyre__sim_socket_notify_observers(socket->peer);
    } else if (socket->peer) {
        gyre__sim_window_release(socket, size);
        transmit_packets(socket->peer);
    }
    return (ssize_t)size;
}

int gyre__sim_stream_shutdown_output(gyre__sim_socket *socket) {
    bool is_unix = gyre__sim_is_unix(socket);
    if (!is_unix && gyre__sim_stream_is_terminated(socket)) return -ENOTCONN;
    if (!is_unix) {
        queue_fin(socket);
        transmit_packets(socket);
    } else if (socket->peer) {
        socket->is_fin_delivered = socket->peer->is_input_shut_down = true;
        gyre__sim_socket_notify_observers(socket->peer);
    }
    socket->is_fin_queued = true;
    gyre__sim_socket_notify_observers(socket);
    return 0;
}

void gyre__sim_stream_close(gyre__sim_socket *socket) {
    gyre__sim_socket *peer = socket->peer;
    bool sends_reset = socket->receive_queue.size || socket->options.resets_on_close;
    if (socket->state == GYRE__SIM_SOCKET_CONNECTED)
        gyre__sim_socket_log(socket, sends_reset ? "closed with a reset" : "closed");
    if (gyre__sim_is_unix(socket)) {
        bool has_lost_data = socket->receive_queue.size || !socket->fd_count;
        if (peer) gyre__sim_stream_disconnect(peer, has_lost_data ? ECONNRESET : 0);
        gyre__sim_socket_free(socket);
        return;
    }
    if (gyre__sim_stream_is_terminated(socket) || (socket->is_fin_delivered && !sends_reset)) {
        gyre__sim_socket_free(socket);
        return;
    }
    socket->is_closed = true;
    (sends_reset ? queue_reset : queue_fin)(socket);
    transmit_packets(socket);
}

unsigned gyre__sim_stream_poll(gyre__sim_socket *socket) {
    if (socket->state == GYRE__SIM_SOCKET_CONNECTING) return 0;
    if (socket->state == GYRE__SIM_SOCKET_UNCONNECTED) return POLLOUT | POLLHUP;
    bool is_disconnected = socket->state == GYRE__SIM_SOCKET_DISCONNECTED;
    bool is_read_closed = is_disconnected || socket->is_input_shut_down;
    bool is_write_closed = is_disconnected || socket->is_fin_queued;
    /* Like Linux, reports POLLOUT only when a large part of the send buffer is free. */
    bool is_writable =
        gyre__sim_stream_get_send_queue_size(socket) <= socket->options.send_buffer_size / 2;
    return (socket->receive_queue.size || is_read_closed ? POLLIN : 0U) |
           (is_writable || is_write_closed ? POLLOUT : 0U) |
           (is_read_closed && is_write_closed ? POLLHUP : 0U) | (socket->error ? POLLERR : 0U);
}
