#include "http/server/http1/protocol.h"

#include "http/codec/syntax.h"
#include "http/message.h"
#include "http/server/http1/timeout.h"
#include "http/server/output.h"
#include "http/server/response.h"

typedef gyre__http_server_connection server_connection;

/* How long a draining connection serves pipelined requests after its first response in the drain.
 * Without a limit, a client that keeps pipelining would delay the drain until its deadline. */
static constexpr int64_t MAX_PIPELINING_TIME = GYRE_SECONDS(2);

/* A body up to this size is copied together with its head. */
static constexpr size_t MAX_SMALL_BODY_SIZE = 2 << 10;

static constexpr size_t MAX_PART_SIZE = 1 << 20;

/* A large body. It is written in parts, each after the last has been sent. */

/* Half of `write_limit` is left for bytes that handlers add, such as TLS record headers. */
static size_t get_max_queued_bytes(const server_connection *self) {
    return (size_t)gyre_channel_get_write_limit(self->channel) / 2;
}

static void release_large_body(server_connection *self) {
    if (!self->large_body) return;
    gyre_context_count_buffered(self->context, -(int64_t)gyre_buffer_size(self->large_body));
    gyre_buffer_release(self->large_body);
    self->large_body = nullptr;
    if (self->delays_output_end) gyre_context_pass_end_output(self->context);
}

void gyre__http1_release_output(server_connection *self) {
    release_large_body(self);
    if (self->queued_bytes) gyre_context_count_queued(self->context, -self->queued_bytes);
    self->queued_bytes = 0;
}

static int write_buffer(server_connection *self, gyre_buffer *buffer, gyre_task_fn done,
                        void *arg) {
    return gyre_context_write_message(self->context, gyre_message_of(&gyre_buffer_type, buffer),
                                      done, arg);
}

static void on_part_sent(void *arg, int status);

static int write_next_part(server_connection *self, size_t max_size) {
    size_t offset = self->large_body_offset;
    size_t size = GYRE__MIN(gyre_buffer_size(self->large_body) - offset, max_size);
    self->large_body_offset += size;
    return write_buffer(self, gyre_buffer_slice(self->large_body, offset, size), on_part_sent,
                        self->exchange);
}

static void on_part_sent(void *arg, int status) {
    gyre_http_exchange *exchange = arg;
    server_connection *self = exchange->stream;
    if (self && !status && self->large_body_offset < gyre_buffer_size(self->large_body)) {
        status = write_next_part(self, GYRE__MIN(get_max_queued_bytes(self) + 1, MAX_PART_SIZE));
        if (!status) return;
    }
    if (self) release_large_body(self);
    gyre__http_output_end_flush(exchange, status);
}

[[gnu::noinline]] static int write_large_body(server_connection *self, const void *body,
                                              size_t size) {
    if (gyre_channel_queued(self->channel) + size <= get_max_queued_bytes(self))
        return gyre_context_write(self->context, body, size);
    gyre_buffer *copy = gyre_buffer_copy(self->pool, body, size);
    int error = copy ? gyre_context_count_buffered(self->context, (int64_t)size) : -ENOMEM;
    if (error) {
        gyre_buffer_release(copy);
    } else {
        self->large_body = copy;
        self->large_body_offset = 0;
        /* The first part is empty, and waits for the earlier output. */
        error = write_next_part(self, 0);
    }
    if (error)
        gyre_channel_abort(self->channel, error);
    else
        gyre__http_output_begin_flush(self->exchange);
    return error;
}

/* Heads. */

static gyre__http_framing choose_framing(const server_connection *self,
                                         const gyre_http_response_head *head) {
    if (head->length >= 0) return GYRE__HTTP_FIXED_LENGTH;
    return self->flags.is_http10 || gyre__http_is_bodiless(head->status) ? GYRE__HTTP_UNFRAMED
                                                                         : GYRE__HTTP_CHUNKED;
}

static gyre_http_text choose_connection_options(const server_connection *self,
                                                gyre_http_fields fields) {
    /* An Upgrade field must be listed in Connection, so that no proxy forwards it (RFC 9110, 7.8).
     */
    bool offers_upgrade = fields.count && gyre_http_find(fields, "upgrade").data;
    if (!self->flags.is_persistent)
        return gyre__http_wrap_string(offers_upgrade ? "Upgrade, close" : "close");
    if (self->flags.is_http10)
        return gyre__http_wrap_string(offers_upgrade ? "Upgrade, keep-alive" : "keep-alive");
    return gyre__http_wrap_string(offers_upgrade ? "Upgrade" : nullptr);
}

/* In a drain, `Connection: close` goes on the response to the last request that has arrived. */
[[gnu::noinline]] static bool should_serve_next_request(server_connection *self) {
    int64_t now = gyre_loop_now(gyre_channel_loop(self->channel));
    if (!self->pipelining_deadline)
        self->pipelining_deadline = gyre_time_after(now, MAX_PIPELINING_TIME);
    if (now >= self->pipelining_deadline) return false;
    if (self->flags.has_pipelined_input) return true;
    return self->exchange->request_ended &&
           ((!self->is_dispatching && !gyre_decoder_is_idle(self->context)) ||
            gyre_channel_has_unread_input(self->channel));
}

static bool is_last_response(server_connection *self, const gyre_http_response_head *head,
                             gyre__http_framing framing) {
    return head->close || head->is_rejection ||
           (framing == GYRE__HTTP_UNFRAMED && !head->omits_body) ||
           (self->is_draining && !should_serve_next_request(self)) ||
           ((head->is_complete || !self->exchange->streams_body ||
             self->exchange->expects_continue) &&
            !gyre__http1_can_discard_body(self));
}

static inline gyre__http_head_template make_template(const gyre_http_response_head *head) {
    return (gyre__http_head_template){.status = head->status,
                                      .content_type = head->content_type,
                                      .fields = head->fields,
                                      .length = (uint64_t)head->length};
}

[[gnu::flatten]] static int send_head(void *stream, const gyre_http_response_head *head) {
    server_connection *self = stream;
    gyre__http_head_template template = make_template(head);
    if (head->status >= 200) {
        template.framing = choose_framing(self, head);
        if (is_last_response(self, head, template.framing)) self->flags.is_persistent = false;
        template.connection = choose_connection_options(self, head->fields);
        if (!head->is_complete) {
            self->flags.is_body_open = !head->omits_body;
            self->body_writer = (gyre__http_body_writer){template.length, template.framing};
        }
    } else if (self->flags.is_http10) {
        return 0; /* An HTTP/1.0 client would interpret an interim response as final. */
    }
    size_t size = head->is_complete && !head->omits_body ? (size_t)head->length : 0;
    bool is_small = size <= MAX_SMALL_BODY_SIZE;
    int error = gyre__http_write_head(self->context, &template, head->body, is_small ? size : 0);
    return error || is_small ? error : write_large_body(self, head->body, size);
}

static int send_upgrade(gyre_http_exchange *exchange, const gyre_http_response_head *head) {
    if (exchange->protocol != &gyre__http1_protocol)
        return GYRE__HTTP_FAIL_RESPONSE(
            exchange, "gyre_http_upgrade was called in HTTP/%d; expected HTTP/1.1",
            exchange->protocol->major_version);
    server_connection *self = exchange->stream;
    if (!exchange->request_ended)
        return GYRE__HTTP_FAIL_RESPONSE(
            exchange, "gyre_http_upgrade was called before the end of the request body");
    if (exchange->is_connect ? head->status / 100 != 2
                             : head->status != 101 || !self->flags.offers_upgrade ||
                                   !gyre_http_find(head->fields, "upgrade").size)
        return GYRE__HTTP_FAIL_RESPONSE(
            exchange,
            "status is %d; gyre_http_upgrade expects 2xx for CONNECT, or 101 with "
            "an Upgrade field in both request and response",
            head->status);
    gyre__http_head_template template = make_template(head);
    if (!exchange->is_connect) template.connection = gyre__http_wrap_string("Upgrade");
    exchange->response_started = true;
    exchange->status = (uint16_t)head->status;
    int error = gyre__http_write_head(self->context, &template, nullptr, 0);
    if (error) return gyre__http_output_check(exchange, error);
    self->flags.is_upgraded = self->flags.is_persistent = true;
    gyre__http_output_mark_ended(exchange);
    return 0;
}

int gyre_http_upgrade_sized(gyre_http_exchange *exchange, const gyre_http_response *response,
                            size_t size) {
    gyre_http_response_head head;
    int error = gyre__http_prepare_streamed_head(exchange, response, size,
                                                 exchange->is_connect ? 200 : 101, &head);
    return error ? error : gyre__http_record_result(exchange, send_upgrade(exchange, &head));
}

/* The other operations. */

static int write_bytes(void *stream, const void *bytes, size_t size) {
    server_connection *self = stream;
    return gyre__http_write_body_bytes(self->context, &self->body_writer, bytes, size);
}

static int write_message(void *stream, gyre_message message, uint64_t size) {
    server_connection *self = stream;
    return gyre__http_write_body_message(self->context, &self->body_writer, message, size);
}

static int end_body(void *stream, gyre_http_fields trailers) {
    server_connection *self = stream;
    self->flags.is_body_open = false;
    return gyre__http_write_body_end(self->context, &self->body_writer, &trailers);
}

static void abort_response(void *stream, int error) {
    server_connection *self = stream;
    self->flags.is_persistent = false;
    /* The client would interpret a clean close as the end of an unframed body. */
    if (self->flags.is_body_open && self->body_writer.framing == GYRE__HTTP_UNFRAMED)
        gyre_channel_abort(self->channel, error);
    else
        gyre_channel_close(self->channel);
}

static int flush_output(void *stream, gyre_task_fn done, void *arg) {
    server_connection *self = stream;
    return write_buffer(self, gyre_buffer_new(self->pool, 0), done, arg);
}

static int count_queued(void *stream, int64_t change) {
    server_connection *self = stream;
    int error = gyre_context_count_queued(self->context, change);
    if (!error) self->queued_bytes += change;
    return error;
}

static bool is_writable(void *stream) {
    return gyre_channel_is_writable(((server_connection *)stream)->channel);
}

static void set_paused(void *stream, bool is_paused) {
    server_connection *self = stream;
    is_paused ? gyre_context_pause(self->context) : gyre_context_resume(self->context);
}

static void restart_timeout(void *stream) {
    gyre__http_timeout_restart(stream);
}

static void schedule_update(void *stream) {
    server_connection *self = stream;
    /* decode_request updates the exchange itself. */
    if (!self->is_dispatching) gyre_context_defer(self->context);
}

const gyre_http_protocol gyre__http1_protocol = {.major_version = 1,
                                                 .send_head = send_head,
                                                 .write = write_bytes,
                                                 .write_message = write_message,
                                                 .end = end_body,
                                                 .abort = abort_response,
                                                 .flush = flush_output,
                                                 .count_queued = count_queued,
                                                 .is_writable = is_writable,
                                                 .set_paused = set_paused,
                                                 .restart_timeout = restart_timeout,
                                                 .schedule_update = schedule_update};
