/* Replies of the Redis protocol. A failed write closes the channel, so no result is checked. */
#ifndef KV_REPLY_H
#define KV_REPLY_H

#include "slice.h"

#include <gyre/pipeline.h>
#include <string.h>

/* Writes a `reply` that is already encoded, such as the REPLY_* constants. */
static inline void reply_encoded(gyre_context *client, const char *reply) {
    gyre_context_write(client, reply, strlen(reply));
}

#define REPLY_OK "+OK\r\n"
#define REPLY_NULL "$-1\r\n"
#define REPLY_EMPTY_ARRAY "*0\r\n"

void reply_integer(gyre_context *client, int64_t value);
void reply_bulk(gyre_context *client, kv_slice value);

/* Writes an array header. The next `count` replies are the elements. */
void reply_array(gyre_context *client, size_t count);

/* Writes an error reply with the prefix "ERR". Replaces CR and LF with spaces, so that a quoted
 * argument cannot inject a second reply. */
[[gnu::format(printf, 2, 3)]] void reply_error(gyre_context *client, const char *format, ...);

#endif
