#include "http/server/http1/connection.h"

#include "http/codec/syntax.h"
#include "http/server/http1/protocol.h"
#include "http/server/http1/timeout.h"
#include "http/server/metrics.h"
#include "http/server/request.h"
#include <gyre/migration.h>

typedef gyre__http_server_connection server_connection;

/* The pipelined input to buffer behind an unanswered request. Pausing at once would hide the
 * client's FIN. */
static constexpr size_t MAX_READ_AHEAD_BYTES = 64 << 10;

static int decode_request(gyre_context *context, gyre_decoder_input *input);

static int buffer_input(gyre_context *context, gyre_decoder_input *input) {
    server_connection *self = input->state;
    if (self->delays_output_end) return (int)input->size;
    self->is_read_ahead_full = input->size >= MAX_READ_AHEAD_BYTES;
    if (self->is_read_ahead_full) gyre_context_pause(context);
    return 0;
}

/* Disables the decoder's limit and timeout, since the parser and the connection have their own. */
static int set_reading_ahead(server_connection *self, bool is_reading_ahead) {
    self->is_reading_ahead = is_reading_ahead;
    self->is_read_ahead_full = false;
    return gyre_decoder_configure(
        self->context,
        &(gyre_decoder_options){.decode = is_reading_ahead ? buffer_input : decode_request,
                                .max_size = GYRE_OFF,
                                .timeout = GYRE_OFF});
}

/* Closes the connection, after sending `status` if the current request has no response yet. */
static void reject_request(server_connection *self, int status, int error) {
    const gyre_http_service *service = self->service;
    if (self->exchange) {
        gyre_http_protocol_reject(self->exchange, status, error);
    } else if (self->parser.stage == GYRE__HTTP_IN_HEAD && gyre_channel_is_open(self->channel)) {
        const gyre__http_head_template head = {.status = status,
                                               .framing = GYRE__HTTP_FIXED_LENGTH,
                                               .connection = GYRE_HTTP_TEXT("close")};
        gyre__http_write_head(self->context, &head, nullptr, 0);
        if (service->metrics) gyre__http_metrics_count_rejection(service->metrics, 1, status);
        if (service->rejected) service->rejected(service->arg, self->channel, status, error);
    }
    /* The close lingers, so the reply reaches a client that is still sending. */
    gyre_channel_close(self->channel);
}

static inline void close_unless_reusable(server_connection *self) {
    if (!self->flags.is_persistent || !gyre__http1_can_discard_body(self))
        gyre_channel_close(self->channel);
}

static inline void close_exchange(server_connection *self, int error) {
    gyre_http_exchange *exchange = self->exchange;
    if (self->large_body || self->queued_bytes) gyre__http1_release_output(self);
    self->exchange = nullptr;
    gyre_http_protocol_close(exchange, error);
}

/* Returns true if the exchange stays on the connection. */
[[gnu::noinline]] static bool update_pending_exchange(server_connection *self,
                                                      gyre_http_exchange *exchange) {
    if (gyre_http_protocol_update(exchange, self->is_draining, self->input_ended)) return false;
    if (exchange->request_ended && !self->is_reading_ahead) set_reading_ahead(self, true);
    if (exchange->output_ended) close_unless_reusable(self);
    return true;
}

/* Applies the exchange's state changes, and closes the exchange once it is finished and flushed. */
static inline void update_exchange(server_connection *self) {
    gyre_http_exchange *exchange = self->exchange;
    if (!exchange || ((gyre__http_exchange_needs_stream(exchange) || exchange->is_paused) &&
                      update_pending_exchange(self, exchange)))
        return;
    if (self->is_reading_ahead) {
        set_reading_ahead(self, false);
        gyre_context_resume(self->context);
    }
    close_unless_reusable(self);
    self->has_progressed = true;
    close_exchange(self, 0);
    if (self->flags.is_upgraded) gyre_context_remove(self->context);
}

/* Validates the chunks that arrived with the head before the application can start a response,
 * after which no error status could be sent. Returns true if the request was rejected. */
[[gnu::noinline]] static bool reject_invalid_chunks(server_connection *self,
                                                    gyre_http_text remaining_input) {
    gyre__http_parser lookahead = self->parser;
    gyre__http_part part;
    int consumed = 1;
    for (size_t offset = 0;
         consumed > 0 && offset < remaining_input.size && lookahead.stage != GYRE__HTTP_IN_HEAD;
         offset += (size_t)consumed)
        consumed = gyre__http_parse(&lookahead, remaining_input.data + offset,
                                    remaining_input.size - offset, &part);
    if (consumed < 0) reject_request(self, part.error_status, consumed);
    return consumed < 0;
}

/* `remaining_input` follows the head. Returns the number of its bytes that were consumed. */
static int on_head(server_connection *self, gyre__http_head *head, gyre_http_text remaining_input) {
    gyre_http_message *request = &head->message;
    gyre_http_exchange *exchange = gyre__http_exchange_open(
        &gyre__http1_protocol, self, self->context, self->channel, self->pool, self->service);
    if (!exchange) {
        self->parser.stage = GYRE__HTTP_IN_HEAD;
        reject_request(self, 503, -ENOMEM);
        return 0;
    }
    exchange->is_connect = GYRE__HTTP_IS_EXACTLY(request->method, "CONNECT");
    exchange->expects_continue = head->expects_continue;
    exchange->request_ended = !request->length;
    self->exchange = exchange;
    self->has_had_request = true;
    self->flags = (gyre__http1_exchange_flags){
        .is_http10 = !request->minor_version,
        .offers_upgrade = request->upgrade.size,
        /* Input after a rejected CONNECT may be tunnel data, and must not be parsed. */
        .is_persistent = head->is_persistent && !exchange->is_connect,
        .has_pipelined_input = remaining_input.size > (uint64_t)request->length};
    if (head->is_chunked && self->service->head && reject_invalid_chunks(self, remaining_input))
        return 0;
    if (!gyre__http_request_deliver_head(exchange, request, remaining_input.data,
                                         (int64_t)remaining_input.size))
        return 0;
    self->parser.stage = GYRE__HTTP_IN_HEAD;
    return (int)request->length;
}

static void on_body_part(server_connection *self, const gyre_decoder_input *input,
                         const gyre__http_part *part, size_t size) {
    gyre_http_exchange *exchange = self->exchange;
    self->has_progressed |= part->kind == GYRE__HTTP_DATA;
    if (!exchange) return;
    exchange->request_ended = part->is_last;
    self->flags.has_pipelined_input |= part->is_last && input->size > size;
    if (part->kind == GYRE__HTTP_DATA)
        gyre__http_request_deliver_body(exchange, input->buffer, input->offset, size);
    if (part->is_last) gyre__http_request_deliver_end(exchange, part->head.message.trailers);
}

[[gnu::noinline]] static void reject_input(server_connection *self, int status, int error) {
    reject_request(self, status, error);
    /* The error makes TLS log the ALPN protocol, which may have no handler. */
    if (!self->has_had_request && error != GYRE_ETRUNCATED && gyre_channel_is_secure(self->channel))
        gyre_context_fail(self->context, error);
}

[[gnu::flatten]] static int decode_request(gyre_context *, gyre_decoder_input *input) {
    server_connection *self = input->state;
    const char *bytes = (const char *)input->bytes;
    gyre__http_part part;
    int consumed = gyre__http_parse(&self->parser, bytes, input->size, &part);
    if (!consumed && !input->ended) return 0;
    self->is_dispatching = true;
    if (consumed <= 0) {
        reject_input(self, consumed ? part.error_status : 400,
                     consumed ? consumed : GYRE_ETRUNCATED);
        consumed = (int)input->size;
    } else if (part.kind == GYRE__HTTP_HEAD) {
        consumed += on_head(self, &part.head,
                            (gyre_http_text){bytes + consumed, input->size - (size_t)consumed});
    } else {
        on_body_part(self, input, &part, (size_t)consumed);
    }
    update_exchange(self);
    self->is_dispatching = false;
    return consumed;
}

/* The decoder reports buffered input at EOF as truncation, so EOF is delivered only after all
 * complete requests have been parsed. */
static void deliver_pending_input_end(server_connection *self) {
    if (self->is_reading_ahead || gyre_context_is_paused(self->context)) return;
    if (self->delays_input_end) {
        self->delays_input_end = false;
        gyre_decoder_input_ended(self->context);
    }
    if (self->exchange && !self->exchange->request_ended) {
        reject_request(self, 400, GYRE_ETRUNCATED);
        update_exchange(self);
    }
}

static void finish_input_event(server_connection *self) {
    /* The decoder queues reentrant input for the outer call, which also gets here. */
    if (self->is_dispatching) return;
    if (self->input_ended) deliver_pending_input_end(self);

    gyre__http_timeout_update(self);
}

void gyre__http_server_on_deadline(void *connection, int status) {
    server_connection *self = connection;
    if (status || !gyre_channel_is_open(self->channel) || !gyre__http_timeout_confirm_expiry(self))
        return;
    if (self->wait_state == GYRE__HTTP_AWAITS_REQUEST)
        gyre_channel_close(self->channel);
    else if (self->wait_state != GYRE__HTTP_AWAITS_APPLICATION)
        reject_request(self, 408, GYRE_EREADTIMEOUT);
    else
        gyre_http_protocol_expire(self->exchange);
    update_exchange(self);
}

static int init_connection(gyre_context *context, const gyre_http_service *service) {
    server_connection *self = gyre_context_state(context);
    self->context = context;
    self->channel = gyre_context_channel(context);
    self->pool = gyre_context_buffers(context);
    self->service = service;
    gyre__http_parser_init(&self->parser, GYRE__HTTP_REQUESTS, &self->service->limits);
    self->is_draining = gyre_channel_is_draining(self->channel);

    gyre_deadline_init(&self->deadline, self->channel, gyre__http_server_on_deadline, self);
    gyre_context_watch_pauses(context);
    int error = set_reading_ahead(self, false);
    if (!error) gyre__http_timeout_restart(self);
    return error;
}

static int on_added(gyre_context *context) {
    return init_connection(context, gyre_context_arg(context));
}

/* For a caller whose gyre_http_service has another size, and so cannot be used in place. */
typedef struct {
    server_connection base;
    gyre_http_service service;
} connection_with_service;

static int on_added_with_copy(gyre_context *context) {
    connection_with_service *self = gyre_context_state(context);
    self->service = *(const gyre_http_service *)gyre_context_arg(context);
    gyre_context_set_arg(context, &self->service);
    return init_connection(context, &self->service);
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    gyre_decoder_read(context, data);
    finish_input_event(gyre_context_state(context));
}

/* For events that may finish the exchange, after which pipelined requests can be parsed. */
static void resume_decoding(server_connection *self) {
    if (self->is_dispatching) return;
    update_exchange(self);
    gyre_decoder_resumed(self->context);
    finish_input_event(self);
}

/* A pause delays the close after a failed write, but a watcher that waits for writability may be
 * the only one that can end the pause. */
static void abort_if_output_failed(server_connection *self) {
    const gyre_http_exchange *exchange = self->exchange;
    if (!exchange->last_filter && !(exchange->has_watcher && exchange->watcher.writability)) return;
    int error = gyre_channel_get_output_error(self->channel);
    if (error && !gyre_channel_is_writable(self->channel)) gyre_channel_abort(self->channel, error);
}

/* Also the `deferred` callback: see `schedule_update` in protocol.c. */
static void on_resumed(gyre_context *context) {
    server_connection *self = gyre_context_state(context);
    self->has_progressed = true;
    resume_decoding(self);
    if (!self->exchange || self->exchange->is_finished) return;
    abort_if_output_failed(self);
}

static void on_input_ended(gyre_context *context) {
    server_connection *self = gyre_context_state(context);
    self->input_ended = self->delays_input_end = self->has_progressed = true;
    resume_decoding(self);
}

static void on_drain(gyre_context *context) {
    server_connection *self = gyre_context_state(context);
    self->is_draining = true;
    gyre_decoder_drain(context);
    gyre__http_timeout_update_drain(self);
    if (self->exchange) resume_decoding(self);
}

static bool has_partial_request(server_connection *self) {
    return self->parser.stage != GYRE__HTTP_IN_HEAD ||
           (!self->exchange && !gyre_decoder_is_idle(self->context));
}

static void reject_for_memory_budget(server_connection *self) {
    if (self->large_body)
        gyre_channel_abort(self->channel, GYRE_EMEMORYBUDGET);
    else if (self->exchange || has_partial_request(self))
        reject_request(self, 503, GYRE_EMEMORYBUDGET);
    gyre_decoder_stop(self->context);
    update_exchange(self);
}

static void on_error(gyre_context *context, int error) {
    server_connection *self = gyre_context_state(context);
    if (error == GYRE_EMEMORYBUDGET && !self->is_dispatching) reject_for_memory_budget(self);
    /* Requests are self-delimiting, so a missing TLS close_notify between them truncates nothing.
     */
    else if (error != GYRE_ETRUNCATED || has_partial_request(self))
        gyre_context_pass_error(context, error);
}

static void on_end_output(gyre_context *context) {
    server_connection *self = gyre_context_state(context);
    self->delays_output_end = self->large_body;
    /* Resumes reading, since the client may not read the body until it has finished writing. */
    if (self->delays_output_end)
        gyre_context_resume(context);
    else
        gyre_context_pass_end_output(context);
}

static void on_writability(gyre_context *context, bool writable) {
    server_connection *self = gyre_context_state(context);
    gyre_http_exchange *exchange = self->exchange;
    if (!exchange || exchange->is_finished) return;
    if (!writable) abort_if_output_failed(self);
    gyre_http_protocol_notify_writability(exchange, writable);
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    server_connection *self = gyre_context_state(context);
    if (self->exchange) close_exchange(self, error);
}

static void on_removed(gyre_context *context) {
    server_connection *self = gyre_context_state(context);
    on_closed(context, GYRE_CLOSED_BY_US, 0);
    gyre_deadline_stop(&self->deadline);
    gyre_decoder_removed(context);
    if (self->delays_input_end) gyre_context_pass_input_ended(context);
}

static void update_cached_pool(gyre_context *context) {
    ((server_connection *)gyre_context_state(context))->pool = gyre_context_buffers(context);
}

static int on_migrate(gyre_context *context, gyre_migration *migration) {
    server_connection *self = gyre_context_state(context);
    /* The application uses an exchange from its own callbacks on this loop. */
    if (self->exchange) return -EBUSY;
    gyre_migration_add_deadline(migration, &self->deadline);
    gyre_migration_add_hooks(migration, context, nullptr, update_cached_pool);
    return gyre_decoder_migrate(context, migration);
}

#define HANDLER(state, on_added_fn)                                                                \
    {.name = "HTTP server",                                                                        \
     .state_size = sizeof(state),                                                                  \
     .added = (on_added_fn),                                                                       \
     .removed = on_removed,                                                                        \
     .read = on_read,                                                                              \
     .input_ended = on_input_ended,                                                                \
     .error = on_error,                                                                            \
     .writability = on_writability,                                                                \
     .drain = on_drain,                                                                            \
     .closed = on_closed,                                                                          \
     .resumed = on_resumed,                                                                        \
     .deferred = on_resumed,                                                                       \
     .end_output = on_end_output,                                                                  \
     .migrate = on_migrate}

int gyre_http_serve_sized(gyre_channel *channel, const gyre_http_service *service, size_t size) {
    static const gyre_handler handler = HANDLER(server_connection, on_added);
    static const gyre_handler copying_handler =
        HANDLER(connection_with_service, on_added_with_copy);
    gyre_http_service copy;
    int error = gyre_http_resolve_service(service, size, &copy, gyre_channel_loop(channel),
                                          "gyre_http_serve");
    if (error) return error;
    return size == sizeof copy ? gyre_pipeline_add(channel, &handler, (void *)service)
                               : gyre_pipeline_add(channel, &copying_handler, &copy);
}
