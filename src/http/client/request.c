/* A request is encoded as HTTP/1.1 on the caller's thread, before its version is known. For a
 * multiplexed connection, its fields are read back from those bytes. */
#include "http/client/call.h"
#include "http/codec/syntax.h"
#include <gyre/services.h>

enum { STACK_FIELD_COUNT = 64 };

/* Content-Type, Content-Length or Transfer-Encoding, and Connection. */
enum { MAX_GENERATED_FIELD_COUNT = 3 };

static bool expects_content(gyre_http_text method) {
    return GYRE__HTTP_IS_EXACTLY(method, "POST") || GYRE__HTTP_IS_EXACTLY(method, "PUT") ||
           GYRE__HTTP_IS_EXACTLY(method, "PATCH");
}

static bool is_idempotent(gyre_http_text method) {
    return GYRE__HTTP_IS_EXACTLY(method, "GET") || GYRE__HTTP_IS_EXACTLY(method, "HEAD") ||
           GYRE__HTTP_IS_EXACTLY(method, "OPTIONS") || GYRE__HTTP_IS_EXACTLY(method, "TRACE") ||
           GYRE__HTTP_IS_EXACTLY(method, "PUT") || GYRE__HTTP_IS_EXACTLY(method, "DELETE");
}

/* Each field that concerns only the connection must be listed (RFC 9110, section 7.6.1). */
static const char *get_connection_options(const gyre_http_request *request) {
    if (request->fields.count && gyre_http_find(request->fields, "te").data)
        return request->upgrade ? "Upgrade, TE" : "TE";
    return request->upgrade ? "Upgrade" : nullptr;
}

static gyre__http_head_template make_head_template(const gyre_http_request *request,
                                                   const gyre_url *url) {
    gyre__http_head_template head = {
        .method = gyre__http_wrap_string(request->method ? request->method : "GET"),
        .target = request->target ? gyre__http_wrap_string(request->target) : url->target,
        .target_is_verbatim = request->target,
        .host = gyre__http_wrap_string(url->authority),
        .content_type = gyre__http_wrap_string(request->content_type),
        .connection = gyre__http_wrap_string(get_connection_options(request)),
        .upgrade = gyre__http_wrap_string(request->upgrade),
        .fields = request->fields,
        .length = request->size};
    if (request->target && GYRE__HTTP_IS_EXACTLY(head.method, "CONNECT")) head.host = head.target;
    if (request->streamed && !request->size)
        head.framing = GYRE__HTTP_CHUNKED;
    else if (request->size || expects_content(head.method))
        head.framing = GYRE__HTTP_FIXED_LENGTH;
    return head;
}

/* A multiplexed stream cannot be upgraded, and its target is a path or `*`. */
static bool requires_http1(const gyre_http_call *call, const gyre_http_request *request) {
    const gyre_http_client_protocol *protocol = &call->client->protocol;
    return !protocol->accept || !(call->url.secure || protocol->has_prior_knowledge) ||
           request->upgrade || call->mode == GYRE__HTTP_RESPONSES_TO_CONNECT ||
           (request->target && *request->target != '/' && strcmp(request->target, "*") != 0);
}

static int encode_request(gyre__validator *validator, gyre_http_call *call,
                          const gyre_http_request *request) {
    const gyre__http_head_template head = make_head_template(request, &call->url);
    const char *reason = gyre__http_check_request(&head);
    if (request->streamed ? request->body != nullptr : request->size && !request->body)
        reason = request->streamed ? "body is set; expected NULL with streamed"
                                   : "body is NULL, but size is not 0";
    if (request->upgrade && !call->receiver.upgrade)
        reason = "upgrade is set, but the receiver has no upgrade callback";
    if (GYRE__HTTP_IS_EXACTLY(head.method, "CONNECT") &&
        !(request->target && call->receiver.upgrade))
        reason = "CONNECT requires target and the receiver's upgrade callback";
    if (reason) {
        gyre__validator_fail(validator, "%s", reason);
        return gyre__validator_report(validator, call->client->options.loop);
    }
    call->url.target = (gyre_http_text){};
    call->framing = head.framing;
    call->declared_length = head.length;
    call->unwritten_length = head.length ? (int64_t)GYRE__MIN(head.length, INT64_MAX) : -1;
    call->field_count = head.fields.count;
    call->mode = GYRE__HTTP_IS_EXACTLY(head.method, "HEAD")      ? GYRE__HTTP_RESPONSES_TO_HEAD
                 : GYRE__HTTP_IS_EXACTLY(head.method, "CONNECT") ? GYRE__HTTP_RESPONSES_TO_CONNECT
                                                                 : GYRE__HTTP_RESPONSES;
    call->is_streamed = request->streamed;
    call->request_ended = !request->streamed;
    call->requests_upgrade = request->upgrade;
    call->may_retry = !request->streamed && is_idempotent(head.method);
    call->expects_continue =
        request->streamed && gyre_http_lists(head.fields, "expect", "100-continue");
    call->requires_http1 = requires_http1(call, request);

    size_t max_head_size = gyre__http_get_max_head_size(&head),
           size = request->streamed ? 0 : request->size;
    uint8_t *bytes;
    call->bytes = size < SIZE_MAX - max_head_size
                      ? gyre_buffer_new(call->client->pool, max_head_size + size)
                      : nullptr;
    int error = gyre_buffer_extend(call->bytes, max_head_size + size, &bytes);
    if (error) return error;
    char *end = gyre__http_put_head((char *)bytes, &head);
    call->head_size = (size_t)(end - (char *)bytes);
    end = gyre__http_put_bytes(end, request->body, size);
    return gyre_buffer_narrow(call->bytes, 0, (size_t)(end - (char *)bytes));
}

static int parse_url(gyre_http_call *call, const char *text) {
    const gyre_http_client_options *options = &call->client->options;
    const char *reason;
    int error = gyre_url_parse(&call->url, text, &reason);
    if (error)
        gyre_loop_log_limited(options->loop, GYRE_LOG_ERROR, "HTTP: bad URL: %s%s%s", reason,
                              *call->url.host ? ": " : "", call->url.host);
    return error;
}

int gyre__http_call_encode(gyre_http_call *call, const gyre_http_request *request,
                           gyre__validator *validator) {
    int error = request->origin ? 0 : parse_url(call, request->url);
    if (error) return error;
    if (request->origin) call->url = *request->origin;
    if (call->url.secure && !call->client->options.setup) return -EPROTONOSUPPORT;
    return encode_request(validator, call, request);
}

/* Returns the text before the next `delimiter`, and moves `position` past that. */
static gyre_http_text read_until(const char **position, char delimiter) {
    const char *start = *position, *end = rawmemchr(start, delimiter);
    *position = end + 1;
    return gyre__http_make_text(start, end);
}

static gyre_http_field read_field(const char **position) {
    const gyre_http_text name = read_until(position, ':'), value = read_until(position, '\n');
    return (gyre_http_field){name, gyre__http_trim(value.data, value.data + value.size)};
}

/* The first `Host` becomes the authority, and any further one is omitted. */
static void read_head(const char *position, gyre_http_request_head *head, gyre_http_field *fields) {
    head->method = read_until(&position, ' ');
    head->path = read_until(&position, ' ');
    position += strlen("HTTP/1.1\r\n");
    size_t count = 0;
    while (*position != '\r') {
        gyre_http_field field = read_field(&position);
        if (GYRE__HTTP_IS(field.name, "te") &&
            gyre_http_lists((gyre_http_fields){&field, 1}, "te", "trailers"))
            field.value = (gyre_http_text)GYRE_HTTP_TEXT("trailers");
        if (!GYRE__HTTP_IS(field.name, "host"))
            fields[count++] = field;
        else if (!head->authority.data)
            head->authority = field.value;
    }
    head->fields = (gyre_http_fields){fields, count};
}

int gyre__http_call_send_fields(gyre_http_call *call) {
    gyre_http_field stack_fields[STACK_FIELD_COUNT];
    size_t capacity = (MAX_GENERATED_FIELD_COUNT + call->field_count) * sizeof *stack_fields;
    gyre_http_field *fields = capacity <= sizeof stack_fields
                                  ? stack_fields
                                  : gyre_buffer_pool_allocate(call->client->pool, capacity);
    if (!fields) return -ENOMEM;
    gyre_http_request_head head = {
        .scheme = {"https", call->url.secure ? strlen("https") : strlen("http")},
        .body = gyre_buffer_size(call->bytes) > call->head_size ? call->bytes : nullptr,
        .body_offset = call->head_size,
        .is_streamed = call->is_streamed,
        .may_retry = call->may_retry && !call->retry_count};
    read_head((const char *)gyre_buffer_data(call->bytes), &head, fields);
    const gyre_http_connection *connection = call->connection;
    int error = connection->operations->open_stream(gyre_context_state(connection->context), call,
                                                    &head, &call->stream);
    if (fields != stack_fields) gyre_buffer_pool_free(call->client->pool, fields, capacity);
    return error;
}
