/* The socket options of gyre_udp_options that apply only to UDP. Any thread. */
#pragma once

#include "transport/datagram/datagram_channel.h"

void gyre__udp_validate_ip_options(gyre__validator *validator, const gyre_udp_options *options);

/* Sets the options on `socket->fd`, and sets `is_ip` and `has_error_queue`. Log lines name the
 * public `function`. */
[[nodiscard]] int gyre__udp_set_ip_options(gyre__datagram_socket *socket,
                                           const gyre_udp_options *options, const char *function);

/* Sets `has_gro` and `max_segment_size`. If `is_shared`, UDP_GRO stays as it is: another reader may
 * not expect merged datagrams, and clearing it would hide the boundaries of the queued ones. */
void gyre__udp_set_up_offload(gyre__datagram_socket *socket, bool is_enabled, bool is_shared);

/* Updates and returns `has_error_queue`. The user or another process can set IP_RECVERR at any
 * time, and an unread error queue makes the loop spin. */
bool gyre__udp_detect_error_queue(gyre__datagram_socket *socket);
