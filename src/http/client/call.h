/* One request and its response, for every version of HTTP. call.c has the life cycle, request.c the
 * head, request_body.c a streamed body, and response.c the receiver's callbacks. */
#pragma once

#include "http/client/connection_pool.h"
#include "http/client/message_queue.h"
#include "http/codec/encoder.h"
#include "http/codec/parser.h"
#include <gyre/loop.h>
#include <gyre/shutdown.h>
#include <gyre/timer.h>

struct gyre_http_call {
    /* An interceptor's call has only these three fields. */
    const gyre_http_call_operations *operations;
    gyre_http_client *client;
    void *arg;

    TAILQ_ENTRY(gyre_http_call) node;
    gyre__http_origin *origin;        /* while queued */
    gyre_http_connection *connection; /* while it has `stream` */
    void *stream;
    int64_t start_time, timeout;
    int64_t counted_bytes; /* in the memory budget of `connection` */
    int error;
    uint8_t retry_count, refusal_count; /* after a lost connection, and after a refused stream */
    bool is_counted_as_submitted, has_started, is_paused, is_finished;
    bool was_sent, was_sent_earlier; /* by this attempt, and by an earlier one */
    bool is_repeated;

    /* The request. */
    gyre_buffer *bytes; /* the head as HTTP/1.1, and the body unless `is_streamed` */
    size_t head_size, field_count;
    gyre__http_framing framing;
    gyre__http_parser_mode mode;
    bool is_streamed, may_retry, expects_continue, requests_upgrade, requires_http1;

    /* A streamed body. */
    uint64_t declared_length;
    int64_t unwritten_length;            /* -1 unless declared */
    gyre__http_message_queue kept_parts; /* all that was written, unless `is_body_discarded` */
    int64_t kept_size;
    gyre_http_message *kept_trailers;
    bool has_body_begun, stream_accepts_body; /* the latter is false again during a retry */
    bool awaits_continue, is_reported_writable, is_body_discarded, request_ended;

    /* The response. */
    int64_t undelivered_length;             /* -1 unless declared */
    gyre__http_message_queue delayed_parts; /* arrived during a pause */
    gyre_hold *hold;                        /* replaces the connection's hold if `is_end_delayed` */
    uint8_t interim_count;
    bool has_received, has_final_head, is_end_delayed;

    gyre_deadline total_deadline;
    /* `pool_timeout` in the queue, then the wait for `100 Continue`, then `stall_timeout`. */
    gyre_deadline wait_deadline;

    /* The rest is not zeroed. */
    gyre_http_receiver receiver;
    gyre_timer timer; /* delivers `done`, also when the loop ends, and `delayed_parts` */
    gyre_url url;     /* `url.target` is cleared after encoding */
};

static inline bool gyre__http_call_is_on_loop(const gyre_http_call *call) {
    return gyre_loop_in_thread(call->client->options.loop);
}

static inline void gyre__http_call_record_progress(gyre_http_call *call) {
    if (call->connection && !call->is_paused && !call->awaits_continue)
        gyre_deadline_start(&call->wait_deadline, call->client->options.stall_timeout);
}

/* call.c */

/* Closes any stream, and finishes the call unless it has finished. `done` is called later. */
void gyre__http_call_abort(gyre_http_call *call, int error);

/* Closes the stream of a call that has one. `error` is 0 if the response is complete. */
void gyre__http_call_close_stream(gyre_http_call *call, int error);

/* Returns as `open_stream`. */
int gyre__http_call_open_stream(gyre_http_call *call, gyre_http_connection *connection);

/* Makes `wait_deadline` measure `stall_timeout`. */
void gyre__http_call_start_stall_timeout(gyre_http_call *call);

/* Returns true if the server may have timed out a new connection while this loop was stalled. */
bool gyre__http_call_can_replace_new_connection(const gyre_http_call *call);

/* request.c */

/* Validates `request`, and sets the request's fields of `call`. Any thread. */
int gyre__http_call_encode(gyre_http_call *call, const gyre_http_request *request,
                           gyre__validator *validator);

/* Calls `open_stream` of a multiplexed connection. */
int gyre__http_call_send_fields(gyre_http_call *call);

/* request_body.c */

/* The head has been passed to the connection. */
void gyre__http_call_mark_sent(gyre_http_call *call);

/* Lets the application write, after any parts that an earlier attempt has kept. */
void gyre__http_call_begin_body(gyre_http_call *call);

/* Calls `writability` if that has changed. */
void gyre__http_call_report_writability(gyre_http_call *call, bool writable);

/* Frees the kept parts, after which the request cannot be repeated. */
void gyre__http_call_discard_body(gyre_http_call *call);

/* response.c. Each may finish the call. */

/* Takes an interim or final head. */
void gyre__http_call_deliver_head(gyre_http_call *call, const gyre_http_message *response);
void gyre__http_call_deliver_body(gyre_http_call *call, gyre_buffer *buffer, size_t offset,
                                  size_t size);
void gyre__http_call_deliver_end(gyre_http_call *call, gyre_http_fields trailers);
void gyre__http_call_deliver_delayed_parts(gyre_http_call *call);
void gyre__http_call_log_invalid_response(const gyre_http_call *call, const char *cause,
                                          gyre_http_text detail);
