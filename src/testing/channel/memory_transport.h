/* An in-memory transport, whose peer is the test or another memory transport. As on a socket, the
 * channel gets one read in each turn, and never reentrantly. */
#pragma once

#include "channel/channel.h"
#include "testing/channel/capture_buffer.h"
#include <sys/queue.h>

typedef struct gyre__memory_chunk gyre__memory_chunk;

typedef struct gyre__memory_transport {
    gyre_channel *channel; /* retained */
    struct gyre__memory_transport *peer;
    bool is_second_end; /* of a connected pair */
    gyre__completion io_callback;
    bool is_io_scheduled;

    STAILQ_HEAD(, gyre__memory_chunk) input_chunks;
    size_t unread_bytes;
    bool is_reading, is_input_shut_down, was_reset;

    gyre__capture_buffer output; /* unused if `peer` is set */
    size_t send_credit;
    bool awaits_writable, is_output_shut_down;

    bool is_stopped, is_closed;
} gyre__memory_transport;

/* Creates the channel of a zeroed `transport`. The caller then adds the handlers. */
int gyre__memory_transport_open(gyre__memory_transport *transport, gyre_loop *loop,
                                const gyre__channel_options *options);

/* Makes the two transports peers. `second` receives the output that `transport` has buffered. */
void gyre__memory_transport_connect(gyre__memory_transport *transport,
                                    gyre__memory_transport *second);

/* Queues one read. Takes ownership of `buffer`, or copies `bytes` if `buffer` is null. */
void gyre__memory_transport_feed(gyre__memory_transport *transport, gyre_buffer *buffer,
                                 const void *bytes, size_t size);

/* Schedules `io_callback` if the channel can read or resume sending. Call it after changing a
 * field. */
void gyre__memory_transport_schedule_io(gyre__memory_transport *transport);

/* The channel must be closed and the loop idle. */
void gyre__memory_transport_destroy(gyre__memory_transport *transport);
