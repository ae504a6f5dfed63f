/** @file
 * Handlers for read timeouts, write timeouts and idle events.
 *
 * Each function adds a handler at the end of the pipeline, and is loop only. The handler sees only
 * the events that reach it, so after a decoder only complete frames count as input. `added`, unless
 * NULL, receives the context, for gyre_context_remove. Each function returns as gyre_pipeline_add,
 * or -EINVAL with a log line if the duration is not positive. */
#ifndef GYRE_TIMEOUTS_H
#define GYRE_TIMEOUTS_H

#include <gyre/pipeline.h>

/** Fails the channel with GYRE_EREADTIMEOUT, as gyre_context_fail does, when nothing has been read
 * for `timeout`. The time starts when the channel is active, starts again after a pause, and stops
 * at the end of input. */
GYRE_API int gyre_read_timeout_add(gyre_channel *channel, int64_t timeout, gyre_context **added);

/** Passes on GYRE_EWRITETIMEOUT and aborts the channel when a write has not completed within
 * `timeout`. Unlike the channel's `stall_timeout`, this also catches a peer that reads slowly. */
GYRE_API int gyre_write_timeout_add(gyre_channel *channel, int64_t timeout, gyre_context **added);

typedef enum gyre_idle_kind {
    GYRE_IDLE_READER, /**< Nothing was read, as for a read timeout. */
    GYRE_IDLE_WRITER, /**< Nothing was written, and no output is queued. */
    GYRE_IDLE_ALL     /**< Both. */
} gyre_idle_kind;

/** The data of an event of gyre_idle_event_type. It is constant. */
typedef struct gyre_idle_event {
    gyre_idle_kind kind;
    bool first; /**< False if an event has already been sent since the last activity. */
} gyre_idle_event;

/** The type of an event whose data is a gyre_idle_event, which must not be changed. */
GYRE_API const gyre_message_type gyre_idle_event_type;

/** Passes on an idle event after each `period` without activity, until the channel begins to close.
 * Add one handler for each kind of event.
 * @return Also -EINVAL for an unknown kind. */
GYRE_API int gyre_idle_events_add(gyre_channel *channel, gyre_idle_kind kind, int64_t period,
                                  gyre_context **added);

#endif
