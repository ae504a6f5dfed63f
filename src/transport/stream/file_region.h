/* Sending the file regions in a channel's outbound buffer. */
#pragma once

#include "channel/channel.h"
#include <gyre/file_region.h>

/* For gyre__transport, on a stream. A message of any other type is GYRE_EUNHANDLED. */
int gyre__file_region_measure(gyre_channel *channel, gyre__segment *segment);
ssize_t gyre__file_region_send(gyre_channel *channel, const gyre__segment *segment);
