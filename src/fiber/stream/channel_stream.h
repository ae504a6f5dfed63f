/* A stream whose source is the last handler of a channel. For the loop's thread.
 *
 * The pipeline and the user share the struct, and the last of them frees it. So the input outlives
 * the channel, and the struct outlives a callback in which the user frees the stream. */
#pragma once

#include "fiber/stream/stream.h"
#include <gyre/timer.h>

typedef struct gyre__channel_stream gyre__channel_stream;

struct gyre__channel_stream {
    gyre_stream base;
    gyre_deadline deadline;
    gyre_context *context; /* null once the handler is removed */
    bool has_user, was_active;
    bool is_background; /* the user is a fiber that a drain does not wait for */

    /* Optional. Called when the channel becomes active, fails or has closed. */
    void (*on_state_change)(gyre__channel_stream *self);
    gyre__fiber *fiber; /* that connects or serves, if any */

    gyre_stream_service service; /* zeroed unless the stream is from gyre_stream_serve */
    gyre_timer *cancel_timer;    /* on the stack of the fiber that serves */
    unsigned cancel_read_count;  /* the `read_count` when `cancel_timer` started */
    bool has_partial_read_in_drain;
    unsigned partial_read_index; /* the `read_count` of the one partial read that a drain awaits */
};

/* Appends a stream without a user to the pipeline. Returns as gyre_pipeline_add. */
int gyre__channel_stream_add(gyre_channel *channel, gyre__channel_stream **stream);

/* Registers the user, for which the stream holds the channel. `fiber` may be null. */
void gyre__channel_stream_acquire(gyre__channel_stream *self, const gyre__fiber *fiber);

/* Ends the user's part, and closes the channel. */
void gyre__channel_stream_release(gyre__channel_stream *self);
