/** @file
 * All of libgyre. The other libraries, and gyre/testing.h, are included on their own. */
#ifndef GYRE_GYRE_H
#define GYRE_GYRE_H

#include <gyre/address.h>
#include <gyre/allocator.h>
#include <gyre/backend.h>
#include <gyre/buffer.h>
#include <gyre/channel.h>
#include <gyre/channel_group.h>
#include <gyre/client.h>
#include <gyre/clock.h>
#include <gyre/combine.h>
#include <gyre/cursor.h>
#include <gyre/decoder.h>
#include <gyre/embed.h>
#include <gyre/error.h>
#include <gyre/file_region.h>
#include <gyre/framing.h>
#include <gyre/future.h>
#include <gyre/group.h>
#include <gyre/handover.h>
#include <gyre/hex_dump.h>
#include <gyre/link.h>
#include <gyre/log.h>
#include <gyre/loop.h>
#include <gyre/message.h>
#include <gyre/pipeline.h>
#include <gyre/pool.h>
#include <gyre/promise.h>
#include <gyre/proxy_protocol.h>
#include <gyre/rate_limit.h>
#include <gyre/schedule.h>
#include <gyre/server.h>
#include <gyre/services.h>
#include <gyre/shutdown.h>
#include <gyre/signals.h>
#include <gyre/socket.h>
#include <gyre/strategy.h>
#include <gyre/task.h>
#include <gyre/thread.h>
#include <gyre/timeouts.h>
#include <gyre/timer.h>
#include <gyre/udp.h>
#include <gyre/watcher.h>

#endif
