/* The close states and their timeouts. For the loop's thread. A graceful close sets the
 * flags CLOSING and END_OUTPUT_REQUESTED, then END_OUTPUT_QUEUED, END_OUTPUT_SENT (lingering),
 * TERMINATED and CLOSED. An abort or a failure skips to TERMINATED. */
#pragma once

#include "channel/channel.h"

/* The timeout that the outbound buffer's single deadline measures. */
typedef enum : uint8_t {
    GYRE__TIMEOUT_NONE,
    GYRE__TIMEOUT_STALL,
    GYRE__TIMEOUT_LINGER,
    GYRE__TIMEOUT_PENDING_ERROR, /* output has failed, and input is still being delivered */
    GYRE__TIMEOUT_DRAIN_GRACE
} gyre__timeout_kind;

/* Starts the deadline, unless it is already running for `kind`. */
void gyre__channel_start_timeout(gyre_channel *channel, gyre__timeout_kind kind, int64_t timeout);

/* Restarts a running stall timeout, or stops it if no output remains. */
void gyre__channel_restart_stall_timeout(gyre_channel *channel);

/* Sets the error for the `closed` callbacks, unless the channel has one or has terminated. */
void gyre__channel_record_error(gyre_channel *channel, int error);

void gyre__channel_request_end_output(gyre_channel *channel);

/* Begins a graceful close. `error` is for the `closed` callbacks, and may be 0. */
void gyre__channel_begin_close(gyre_channel *channel, int error);

/* Stops all callbacks except `closed` and `removed`, which follow at the end of the turn. */
void gyre__channel_terminate(gyre_channel *channel, int error, bool should_reset);

/* Logs `error`, and terminates the channel with a reset. Returns `error`. */
int gyre__channel_fail(gyre_channel *channel, int error);

/* For a broken connection: stops sending, and terminates after the received input is delivered. */
void gyre__channel_fail_after_input(gyre_channel *channel, int error);

gyre_close_cause gyre__channel_get_close_cause(const gyre_channel *channel);

/* The steps that dispatch.c runs, in this order. */
void gyre__channel_apply_pending_error(gyre_channel *channel);
void gyre__channel_close_if_done(gyre_channel *channel);
void gyre__channel_advance_close(gyre_channel *channel);
void gyre__channel_finish_close(gyre_channel *channel);
