/* The input of a datagram channel. For the loop's thread, after gyre__channel_begin_input. */
#pragma once

#include "transport/datagram/datagram_channel.h"

/* Receives one batch, and delivers its datagrams. */
void gyre__datagram_receive(gyre__datagram_channel *self);

/* Reports a batch of errors from the socket's error queue. */
void gyre__datagram_receive_errors(gyre__datagram_channel *self);

/* Reports `error` as an event, because an unhandled pipeline error would close the channel.
 * `datagram` provides the peer's address, and may be null. */
void gyre__datagram_report_error(gyre_channel *channel, int error, const gyre_datagram *datagram);
