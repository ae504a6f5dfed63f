/* The server's HTTP/1.1 handler: one connection, with one exchange at a time. */
#pragma once

#include "http/codec/parser.h"
#include "http/codec/writer.h"
#include "http/server/exchange.h"
#include <gyre/deadline.h>
#include <gyre/decoder.h>

typedef enum : uint8_t {
    GYRE__HTTP_AWAITS_REQUEST_IN_GRACE, /* within `drain_grace_period` of the last activity */
    GYRE__HTTP_AWAITS_REQUEST,
    GYRE__HTTP_AWAITS_HEAD,
    GYRE__HTTP_AWAITS_BODY,
    GYRE__HTTP_AWAITS_APPLICATION
} gyre__http_wait_state;

/* The connection's state for its current exchange. */
typedef struct {
    bool is_http10, offers_upgrade, is_persistent;
    bool has_pipelined_input; /* more input followed the request in the same read */
    bool is_body_open, is_upgraded;
} gyre__http1_exchange_flags;

typedef struct {
    gyre_decoder decoder;
    gyre__http_parser parser;
    gyre_deadline deadline;

    gyre_context *context;
    gyre_channel *channel; /* cached from `context`, as is `pool` */
    gyre_buffer_pool *pool;
    const gyre_http_service *service;
    gyre_http_exchange *exchange; /* if NULL, any request body is discarded */
    gyre__http_body_writer body_writer;
    gyre_buffer *large_body; /* a response body that is being written in parts */
    size_t large_body_offset;
    int64_t queued_bytes; /* the sum of the exchange's `count_queued` calls */
    gyre__http1_exchange_flags flags;

    int64_t pipelining_deadline;      /* 0 until the first response of a drain */
    gyre__http_wait_state wait_state; /* selects the timeout of `deadline` */
    bool has_progressed;              /* since `deadline` was started */
    bool is_dispatching;              /* inside decode_request, which calls update_exchange */
    bool is_reading_ahead;   /* input is buffered, and not parsed, until the exchange is finished */
    bool is_read_ahead_full; /* reading is paused until the exchange is finished */
    bool is_deadline_on_loop;
    bool input_ended, is_draining, has_had_request;
    bool delays_input_end;  /* gyre_decoder_input_ended has not been called yet */
    bool delays_output_end; /* until `large_body` is sent */
} gyre__http_server_connection;

/* Returns true if the remaining request body is small enough to discard, so that the connection can
 * be reused. */
static inline bool gyre__http1_can_discard_body(const gyre__http_server_connection *self) {
    constexpr uint64_t MAX_DISCARDED_BYTES = 64 << 10;
    return self->exchange->request_ended ||
           (!self->exchange->expects_continue &&
            self->parser.stage == GYRE__HTTP_IN_FIXED_LENGTH_BODY &&
            self->parser.remaining_bytes <= MAX_DISCARDED_BYTES);
}

/* The callback of the `deadline` of `connection`. */
void gyre__http_server_on_deadline(void *connection, int status);
