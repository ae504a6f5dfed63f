/* Data transfer and shutdown of connected sockets, modelled on Linux's TCP and Unix streams.
 * Functions return negated errno values. */
#pragma once

#include "testing/sim/net/socket.h"
#include <sys/uio.h>

/* Makes `client` and `server` connected peers. */
void gyre__sim_stream_establish(gyre__sim_socket *client, gyre__sim_socket *server);

/* Disconnects this end only. The next call on `socket` reports the positive `error_number`. */
void gyre__sim_stream_disconnect(gyre__sim_socket *socket, int error_number);

/* Schedules the retransmission of a lost packet. Returns false instead if `timeout` has elapsed
 * since the first loss. */
bool gyre__sim_stream_schedule_retransmission(gyre__sim_socket *socket, int64_t timeout);

ssize_t gyre__sim_stream_send(gyre__sim_socket *socket, const struct iovec *iov, size_t iov_count);
ssize_t gyre__sim_stream_receive(gyre__sim_socket *socket, void *bytes, size_t size, bool peek);
int gyre__sim_stream_shutdown_output(gyre__sim_socket *socket);

/* Frees `socket`, at once or after its data and FIN or RST are delivered. It need not be
 * connected. */
void gyre__sim_stream_close(gyre__sim_socket *socket);

/* Whether `socket` is not connected, or both directions have been shut down. */
bool gyre__sim_stream_is_terminated(const gyre__sim_socket *socket);

/* The results of SIOCOUTQNSD, SIOCOUTQ and poll. */
size_t gyre__sim_stream_count_untransmitted(gyre__sim_socket *socket);
size_t gyre__sim_stream_get_send_queue_size(gyre__sim_socket *socket);
unsigned gyre__sim_stream_poll(gyre__sim_socket *socket);
