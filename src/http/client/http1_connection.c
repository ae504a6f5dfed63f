#include "http/client/http1_connection.h"

#include "http/client/call.h"
#include "http/codec/writer.h"
#include "http/message.h"
#include <gyre/decoder.h>
#include <gyre/services.h>
#include <string.h>

enum { MAX_WRITE_SIZE = 256 << 10 };

/* Copying a chunk up to MAX_SMALL_CHUNK_SIZE costs less than delivering it separately. */
enum { MAX_SMALL_CHUNK_SIZE = 4 << 10, MAX_JOINED_INPUT_SIZE = 32 << 10 };

/* The connection is also its only stream. */
typedef struct {
    gyre_decoder decoder;
    gyre__http_parser parser;
    gyre_context *context;
    gyre_http_connection *entry; /* NULL once another protocol has taken it */
    gyre_http_call *call;
    gyre__http_body_writer body_writer;
    gyre_buffer *request; /* the encoded request, until fully written; may outlive `call` */
    size_t unsent_offset;
    bool is_reading; /* until `read_complete` */
    bool is_request_accepted, is_persistent, has_excess_input, input_ended;
} client_connection;

static gyre_channel *get_channel(const client_connection *self) {
    return gyre_context_channel(self->context);
}

static bool is_in_pool(const client_connection *self) {
    return self->entry && self->entry->origin;
}

static void forget_call(client_connection *self) {
    self->call = nullptr;
    gyre_buffer_release(self->request);
    self->request = nullptr;
    gyre_context_resume(self->context);
    gyre_context_hold(self->context, false);
}

/* Removes the connection from the pool, and finishes or retries its call. */
static void detach_connection(client_connection *self, int error, bool may_be_stale) {
    gyre_http_call *call = self->call;
    if (call) {
        forget_call(self);
        gyre_http_call_fail(
            call, error, may_be_stale ? GYRE_HTTP_FAILURE_DISCONNECTED : GYRE_HTTP_FAILURE_FINAL);
    }
    if (self->entry) gyre_http_connection_retire(self->entry, error);
}

static void abort_connection(client_connection *self, int error) {
    detach_connection(self, error, false);
    gyre_channel_abort(get_channel(self), error);
}

/* A failure closes the channel. */
static void write_request_part(client_connection *self, size_t max_size) {
    size_t remaining_bytes = gyre_buffer_size(self->request) - self->unsent_offset;
    size_t size = GYRE__MIN(remaining_bytes, max_size);
    gyre_buffer *part = self->request;
    if (size < gyre_buffer_size(part)) part = gyre_buffer_slice(part, self->unsent_offset, size);
    if (size == remaining_bytes) {
        if (part != self->request) gyre_buffer_release(self->request);
        self->request = nullptr;
    }
    self->unsent_offset += size;
    gyre_context_write_buffer(self->context, part);
}

/* Writes in parts, so that a large body stays within the channel's `write_limit`. */
static void continue_upload(client_connection *self) {
    while (self->request && gyre_channel_is_writable(get_channel(self)))
        write_request_part(self, MAX_WRITE_SIZE);
    if (!self->request && !is_in_pool(self)) gyre_channel_close(get_channel(self));
}

static void send_request(client_connection *self) {
    gyre_http_call *call = self->call;
    gyre__http_call_mark_sent(call);
    self->request = gyre_buffer_retain(call->bytes);
    self->unsent_offset = 0;
    if (call->is_paused) gyre_context_pause(self->context);
    write_request_part(self, call->is_streamed ? SIZE_MAX : MAX_WRITE_SIZE);
    continue_upload(self);
    /* Flushes immediately, since a later callback of this turn may block until the server has
     * closed the connection. The empty write makes TLS encrypt its queued plaintext. */
    if (gyre_channel_is_secure(get_channel(self)))
        gyre_context_write_buffer(self->context, gyre_buffer_slice(call->bytes, 0, 0));
    gyre_channel_flush(get_channel(self));
    /* The body begins later, since this may be running inside a call from the application. */
    if (call->is_streamed) gyre_context_defer(self->context);
}

/* Unread input may be the server's close, bytes that would be parsed as the response, or only a TLS
 * session ticket. The request waits until the input has been read; while unsent, it can be retried
 * whatever its method. */
static void send_request_unless_input_is_pending(client_connection *self) {
    gyre_channel *channel = get_channel(self);
    if (self->call && !self->call->was_sent && !self->is_reading &&
        !gyre_channel_is_paused(channel) && !gyre_channel_has_unread_input(channel))
        send_request(self);
}

static int open_stream(void *state, gyre_http_call *call, const gyre_http_request_head *,
                       void **stream) {
    client_connection *self = *stream = state;
    self->call = call;
    self->parser.mode = call->mode;
    self->body_writer = (gyre__http_body_writer){.remaining_bytes = call->declared_length,
                                                 .framing = call->framing};
    gyre_context_hold(self->context, true);
    /* No `read_complete` follows input that an earlier handler delayed, so on_deferred clears
     * `is_reading`. */
    if (self->is_reading) gyre_context_defer(self->context);
    send_request_unless_input_is_pending(self);
    return 0;
}

/* After an early 2xx the server may still read the request body. After any other status it may
 * never do so. */
static void close_after_response(client_connection *self) {
    gyre_buffer *remainder = self->is_request_accepted ? self->request : nullptr;
    if (remainder) self->request = nullptr;
    forget_call(self);
    self->request = remainder;
    if (remainder)
        gyre_context_hold(self->context, true);
    else if (!self->is_request_accepted && gyre_channel_queued(get_channel(self)))
        gyre_channel_abort(get_channel(self), GYRE_EABORTED);
    else
        gyre_channel_close(get_channel(self));
    gyre_http_connection_retire(self->entry, 0);
}

static void close_stream(void *stream, int error) {
    client_connection *self = stream;
    const gyre_http_call *call = self->call;
    /* A repeated call may have ended a body that is still kept, and not sent. */
    bool is_written =
        call->request_ended && !self->request && (!call->is_streamed || call->is_body_discarded);
    if (error) {
        forget_call(self);
        abort_connection(self, error);
    } else if (self->is_persistent && is_written && !self->has_excess_input && !self->input_ended) {
        forget_call(self);
        gyre_http_connection_update(self->entry, 0, 1);
    } else {
        close_after_response(self);
    }
}

static void close_connection(void *state) {
    gyre_channel_close(get_channel(state));
}

static int write_bytes(void *stream, const void *bytes, size_t size) {
    client_connection *self = stream;
    return gyre__http_write_body_bytes(self->context, &self->body_writer, bytes, size);
}

static int write_message(void *stream, gyre_message message, uint64_t size) {
    client_connection *self = stream;
    return gyre__http_write_body_message(self->context, &self->body_writer, message, size);
}

static int end_body(void *stream, gyre_http_fields trailers) {
    client_connection *self = stream;
    int error = gyre__http_write_body_end(self->context, &self->body_writer, &trailers);
    if (error == -ENOMEM) gyre_channel_abort(get_channel(self), error);
    return error;
}

static bool is_writable(void *stream) {
    return gyre_channel_is_writable(get_channel(stream));
}

static void set_paused(void *stream, bool is_paused) {
    client_connection *self = stream;
    if (!is_paused)
        gyre_context_resume(self->context);
    else if (self->call->was_sent)
        gyre_context_pause(self->context);
}

static int upgrade_connection(client_connection *self, const gyre_http_message *response) {
    gyre_http_call *call = self->call;
    if (!call->receiver.upgrade || (response->status == 101 && !call->requests_upgrade)) {
        gyre__http_call_log_invalid_response(
            call, "the status is 101, but the request asked for no upgrade", (gyre_http_text){});
        return GYRE_EMALFORMED;
    }
    int error =
        gyre_loop_check_result(gyre_context_loop(self->context), "upgrade",
                               call->receiver.upgrade(call->arg, get_channel(self), response));
    if (error) return error;
    detach_connection(self, 0, false);
    gyre_context_remove(self->context);
    return 0;
}

/* Unsolicited input, such as a 408 before a close, must not be parsed as the next response. */
static void discard_unsolicited_input(client_connection *self) {
    if (!is_in_pool(self)) return; /* An accepted upload is being finished. */
    detach_connection(self, GYRE_EMALFORMED, true);
    gyre_channel_abort(get_channel(self), GYRE_EMALFORMED);
}

/* Returns an error, 1 for the head of a final response, or 0 for any other head. */
static int on_head(client_connection *self, const gyre_http_message *response, bool is_persistent) {
    gyre_http_call *call = self->call;
    if (response->status == 101 ||
        (call->mode == GYRE__HTTP_RESPONSES_TO_CONNECT && response->status / 100 == 2))
        return upgrade_connection(self, response);
    self->is_persistent = is_persistent;
    self->is_request_accepted = response->status < 300;
    gyre__http_call_deliver_head(call, response);
    return response->status >= 200;
}

static int on_part(client_connection *self, const gyre_decoder_input *input,
                   const gyre__http_part *part, size_t size) {
    const gyre_http_message *message = &part->head.message;
    gyre_http_message *unfolded = nullptr;
    if (part->is_folded) {
        message = unfolded = gyre__http_copy_message(gyre_context_buffers(self->context), message);
        if (!unfolded) return -ENOMEM;
        gyre__http_unfold_fields(unfolded);
    }
    int result =
        part->kind == GYRE__HTTP_HEAD ? on_head(self, message, part->head.is_persistent) : 1;
    if (part->kind == GYRE__HTTP_DATA)
        gyre__http_call_deliver_body(self->call, input->buffer, input->offset, size);
    if (result > 0 && part->is_last && self->call) {
        self->has_excess_input = size < input->size;
        gyre__http_call_deliver_end(self->call, message->trailers);
    }
    gyre_http_message_free(unfolded);
    return result < 0 ? result : 0;
}

/* Returns true if the `size` bytes just parsed end a small chunk, and more than the last chunk
 * follows. */
static bool can_join_chunks(const client_connection *self, const gyre_decoder_input *input,
                            size_t size) {
    return self->parser.stage == GYRE__HTTP_IN_CHUNK_END && size <= MAX_SMALL_CHUNK_SIZE &&
           input->size - size > sizeof "\r\n0\r\n\r\n" - 1;
}

/* Delivers the first `size` bytes of `input` and the data of the small chunks that follow as one
 * part. Returns the number of bytes consumed, or -ENOMEM. An invalid line is not consumed, so the
 * next parse reports it, after the data before it. */
static int deliver_joined_chunks(client_connection *self, const gyre_decoder_input *input,
                                 size_t size, gyre__http_part *part) {
    size_t input_size = GYRE__MIN(input->size, MAX_JOINED_INPUT_SIZE), offset = size;
    gyre_buffer *data = gyre_buffer_new(gyre_context_buffers(self->context), input_size);
    uint8_t *joined;
    int error = gyre_buffer_extend(data, input_size, &joined);
    if (error) return error;
    memcpy(joined, input->bytes, size);
    while (offset < input_size && self->parser.stage != GYRE__HTTP_IN_TRAILERS &&
           self->parser.remaining_bytes <= MAX_SMALL_CHUNK_SIZE) {
        int consumed = gyre__http_parse(&self->parser, (const char *)input->bytes + offset,
                                        input_size - offset, part);
        if (consumed <= 0) break;
        if (part->kind == GYRE__HTTP_DATA) {
            memcpy(joined + size, input->bytes + offset, (size_t)consumed);
            size += (size_t)consumed;
        }
        offset += (size_t)consumed;
    }
    gyre__http_call_deliver_body(self->call, data, 0, size);
    gyre_buffer_release(data);
    return (int)offset;
}

static int decode_response(gyre_context *, gyre_decoder_input *input) {
    client_connection *self = input->state;
    if (!self->call || !self->call->was_sent) {
        discard_unsolicited_input(self);
        return (int)input->size;
    }
    gyre__http_part part;
    self->call->has_received = true;
    int consumed = gyre__http_parse(&self->parser, (const char *)input->bytes, input->size, &part);
    if (!consumed && !input->ended) return 0;
    if (consumed < 0)
        gyre__http_call_log_invalid_response(self->call, part.cause,
                                             consumed == GYRE_EHTTPCODING ? part.coding
                                                                          : (gyre_http_text){});
    int error = 0;
    if (consumed <= 0)
        error = consumed ? consumed : GYRE_ETRUNCATED;
    else if (!can_join_chunks(self, input, (size_t)consumed))
        error = on_part(self, input, &part, (size_t)consumed);
    else if ((consumed = deliver_joined_chunks(self, input, (size_t)consumed, &part)) < 0)
        error = consumed;
    if (error) abort_connection(self, error);
    return error ? (int)input->size : consumed;
}

static void handle_pending_input_end(client_connection *self) {
    if (!self->input_ended || gyre_context_is_paused(self->context)) return;
    if (self->call && self->parser.stage == GYRE__HTTP_IN_CLOSE_DELIMITED_BODY)
        gyre__http_call_deliver_end(self->call, (gyre_http_fields){});
    else
        detach_connection(self, GYRE_ETRUNCATED, true);
}

static int on_added(gyre_context *context) {
    static const gyre_http_connection_operations operations = {.open_stream = open_stream,
                                                               .close = close_connection,
                                                               .write = write_bytes,
                                                               .write_message = write_message,
                                                               .end = end_body,
                                                               .is_writable = is_writable,
                                                               .set_paused = set_paused,
                                                               .close_stream = close_stream};
    client_connection *self = gyre_context_state(context);
    gyre__http_origin *origin = gyre_context_arg(context);
    int error = gyre_decoder_configure(context, &(gyre_decoder_options){.decode = decode_response,
                                                                        .max_size = GYRE_OFF,
                                                                        .timeout = GYRE_OFF});
    if (error) return error;
    self->context = context;
    self->entry = gyre__http_connection_new(origin, context, &operations);
    if (!self->entry) return -ENOMEM;
    gyre__http_parser_init(&self->parser, GYRE__HTTP_RESPONSES, &origin->client->options.limits);
    gyre_context_watch_pauses(context);
    return 0;
}

static void on_active(gyre_context *context) {
    client_connection *self = gyre_context_state(context);
    if (!is_in_pool(self) || self->entry->is_established) return;
    const gyre_url *url = &self->entry->origin->url;
    /* Checked here, because a handler from `setup` may add TLS later, as for a proxy's tunnel. */
    if (url->secure && !gyre_channel_is_secure(get_channel(self))) {
        gyre_loop_log_limited(gyre_context_loop(context), GYRE_LOG_ERROR,
                              "HTTP: the URL of %s requires TLS, and `setup` added none",
                              url->authority);
        abort_connection(self, GYRE_ETLSREQUIRED);
        return;
    }
    int result = gyre__http_connection_negotiate(self->entry);
    if (result < 0) {
        abort_connection(self, result);
        return;
    }
    if (result) self->entry = nullptr;
    gyre_context_pass_active(context);
    if (result) gyre_context_remove(context);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    client_connection *self = gyre_context_state(context);
    self->is_reading = true;
    /* A server may answer a new connection at once, as with 503. */
    if (self->call && !self->call->was_sent && !self->entry->was_pooled) send_request(self);
    if (self->call) gyre__http_call_record_progress(self->call);
    gyre_decoder_read(context, data);
}

static void on_read_complete(gyre_context *context) {
    client_connection *self = gyre_context_state(context);
    self->is_reading = false;
    send_request_unless_input_is_pending(self);
}

static void on_deferred(gyre_context *context) {
    client_connection *self = gyre_context_state(context);
    if (self->call && !self->call->stream_accepts_body)
        gyre_http_call_notify_writability(self->call, true);
    on_read_complete(context);
}

static void on_resumed(gyre_context *context) {
    client_connection *self = gyre_context_state(context);
    if (self->call) gyre__http_call_record_progress(self->call);
    gyre_decoder_resumed(context);
    handle_pending_input_end(self);
    send_request_unless_input_is_pending(self);
}

static void on_input_ended(gyre_context *context) {
    client_connection *self = gyre_context_state(context);
    self->input_ended = true;
    gyre_decoder_input_ended(context);
    handle_pending_input_end(self);
}

static void on_writability(gyre_context *context, bool writable) {
    client_connection *self = gyre_context_state(context);
    if (writable && self->request) continue_upload(self);
    if (self->call) gyre_http_call_notify_writability(self->call, writable);
}

static void on_error(gyre_context *context, int error) {
    client_connection *self = gyre_context_state(context);
    if (error == GYRE_EMEMORYBUDGET) {
        abort_connection(self, error);
        return;
    }
    detach_connection(self, error, true);
    gyre_channel_close(get_channel(self));
}

static void on_closed(gyre_context *context, gyre_close_cause cause, int error) {
    detach_connection(gyre_context_state(context), error ? error : GYRE_ECLOSED,
                      cause != GYRE_CLOSED_BY_US);
}

static void on_removed(gyre_context *context) {
    client_connection *self = gyre_context_state(context);
    detach_connection(self, GYRE_ECLOSED, false);
    if (self->entry) gyre_http_connection_free(self->entry);
    gyre_buffer_release(self->request);
    gyre_decoder_removed(context);
}

int gyre__http1_connection_add_handler(gyre_channel *channel, gyre__http_origin *origin) {
    static const gyre_handler handler = {.name = "HTTP client",
                                         .state_size = sizeof(client_connection),
                                         .added = on_added,
                                         .removed = on_removed,
                                         .active = on_active,
                                         .read = on_read,
                                         .read_complete = on_read_complete,
                                         .input_ended = on_input_ended,
                                         .error = on_error,
                                         .writability = on_writability,
                                         .closed = on_closed,
                                         .resumed = on_resumed,
                                         .deferred = on_deferred};
    return gyre_pipeline_add(channel, &handler, origin);
}
