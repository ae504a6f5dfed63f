/* The output of a datagram channel. For the loop's thread. */
#pragma once

#include "transport/datagram/datagram_channel.h"

/* For gyre__transport. An error is that of the first datagram alone. */
ssize_t gyre__datagram_send(gyre_channel *channel, const gyre__segment *first);
