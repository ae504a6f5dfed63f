/* Sending the messages of gyre_channel_write_fds from a channel's outbound buffer. */
#pragma once

#include "channel/channel.h"

extern const gyre_message_type gyre__fd_message_type;

/* For gyre__transport, on a stream. */
int gyre__fd_message_measure(gyre_channel *channel, gyre__segment *segment);
ssize_t gyre__fd_message_send(gyre_channel *channel, const gyre__segment *segment);
