/* A simulated stream socket and its observers. */
#pragma once

#include "testing/sim/event_queue.h"
#include "testing/sim/net/delay_line.h"
#include <gyre/address.h>

/* The options that an accepted socket inherits from its listener. */
typedef struct {
    int family;
    size_t send_buffer_size, receive_buffer_size;
    bool has_fixed_send_buffer, resets_on_close, has_keepalive;
    int64_t keepalive_idle_time;
} gyre__sim_socket_options;

/* A slow reader accepts `quota` bytes in each `interval`. `quota` is 0 for an unthrottled
 * reader. */
typedef struct {
    size_t quota, remaining_quota;
    int64_t interval, interval_end;
} gyre__sim_read_rate;

typedef struct gyre__sim_observer {
    gyre__list node;
    /* Called when the socket's readiness may have changed. If `is_closed`, the observer has already
     * been removed. Must not call into gyre. */
    void (*notify)(struct gyre__sim_observer *observer, bool is_closed);
} gyre__sim_observer;

typedef enum {
    GYRE__SIM_SOCKET_UNCONNECTED,
    GYRE__SIM_SOCKET_LISTENING,
    GYRE__SIM_SOCKET_CONNECTING,
    GYRE__SIM_SOCKET_CONNECTED,
    GYRE__SIM_SOCKET_DISCONNECTED /* refused, reset, timed out, or a Unix peer closed */
} gyre__sim_socket_state;

typedef struct gyre__sim_socket {
    gyre__list sockets_node, observers;
    gyre__sim_socket_options options;
    gyre__sim_socket_state state;
    gyre_address local_address, remote_address;
    unsigned fd_count;
    int error; /* SO_ERROR: a positive errno value that is not yet reported */

    /* Used by ports.c. */
    gyre__list bound_node, backlog_node, backlog;
    size_t free_backlog_slots;
    bool reuses_port;

    /* Used by stream.c. */
    struct gyre__sim_socket *peer; /* null after the peer is freed or disconnected */
    uint16_t server_port;
    gyre__sim_byte_queue send_queue, receive_queue;
    bool is_fin_queued, is_fin_delivered, is_input_shut_down;
    bool is_closed; /* freed after its FIN or RST is delivered */
    bool is_reset_queued;
    gyre__sim_event packet_event;    /* arrival of the next outgoing packet */
    gyre__sim_event keepalive_event; /* keepalive timeout during a partition */
    int64_t first_loss_time;         /* 0 unless packets are being retransmitted */
    /* In both delay lines, a FIN or RST counts as one byte. */
    gyre__sim_delay_line in_transit;     /* the tail of `send_queue` that cannot have arrived yet */
    gyre__sim_delay_line unacknowledged; /* delivered bytes whose ACK is in transit */
    gyre__sim_event ack_event;           /* arrival of the next ACK */
    bool awaits_reset;                   /* the peer rejected data, and its RST is in transit */
    size_t final_send_queue_size, final_untransmitted_size; /* at disconnection */

    /* Used by window.c. */
    gyre__sim_delay_line window_updates; /* bytes read whose window update is in transit */
    gyre__sim_read_rate read_rate;
} gyre__sim_socket;

gyre__sim_socket *gyre__sim_socket_new(const gyre__sim_socket_options *options);
void gyre__sim_socket_free(gyre__sim_socket *socket);

static inline bool gyre__sim_is_unix(const gyre__sim_socket *socket) {
    return socket->options.family == AF_UNIX;
}

void gyre__sim_socket_notify_observers(gyre__sim_socket *socket);
void gyre__sim_socket_remove_observers(gyre__sim_socket *socket);

/* Returns the pending error, negated, and clears it. */
int gyre__sim_socket_take_error(gyre__sim_socket *socket);

/* Writes `message` to the event log, prefixed with the socket's addresses. */
void gyre__sim_socket_log(const gyre__sim_socket *socket, const char *message);

/* Called when a partition of `port` begins, for its connections that have SO_KEEPALIVE set. */
void gyre__sim_schedule_keepalive_timeouts(uint16_t port);

void gyre__sim_free_sockets();
