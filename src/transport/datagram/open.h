/* gyre_udp_open, for a handover. Any thread. */
#pragma once

#include "transport/datagram/handle.h"
#include "transport/socket/endpoint.h"
#include <gyre/udp.h>

/* As gyre_udp_open_sized. Uses the socket of `inherited` instead of binding one, if there is such a
 * socket. `handle` receives a reference. Both are null outside a handover. */
int gyre__udp_open(const gyre_udp_options *user_options, size_t size,
                   const gyre_channel_options *user_channel_options, size_t channel_options_size,
                   size_t handler_size, gyre__inherited_socket *inherited,
                   gyre__datagram_handle **handle, gyre_future **opened);
