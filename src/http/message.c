#include "http/message.h"

#include "http/codec/syntax.h"
#include <string.h>

typedef struct {
    gyre_http_message message;
    gyre_buffer_pool *pool;
    gyre_buffer *body; /* an adopted body, or NULL */
    size_t size;
    gyre_http_field fields[]; /* followed by the text */
} message_copy;

size_t gyre__http_get_fields_size(gyre_http_fields fields) {
    size_t size = 0;
    for (size_t i = 0; i < fields.count; i++)
        size += fields.items[i].name.size + fields.items[i].value.size;
    return size;
}

static void copy_text(gyre_http_text *text, char **storage) {
    gyre_http_text source = *text;
    char *bytes = *storage;
    text->data = bytes;
    *storage += source.size + 1;
    bytes[source.size] = '\0';
    if (source.size) memcpy(bytes, source.data, source.size);
}

static void copy_fields(gyre_http_fields *fields, gyre_http_field *items, char **storage) {
    for (size_t i = 0; i < fields->count; i++) {
        items[i] = fields->items[i];
        copy_text(&items[i].name, storage);
        copy_text(&items[i].value, storage);
    }
    fields->items = items;
}

static const size_t TEXT_OFFSETS[] = {
    offsetof(gyre_http_message, method), offsetof(gyre_http_message, target),
    offsetof(gyre_http_message, path),   offsetof(gyre_http_message, query),
    offsetof(gyre_http_message, host),   offsetof(gyre_http_message, upgrade),
    offsetof(gyre_http_message, reason), offsetof(gyre_http_message, body)};
static constexpr size_t TEXT_COUNT = sizeof TEXT_OFFSETS / sizeof *TEXT_OFFSETS;

static gyre_http_text *get_text(const gyre_http_message *message, size_t index) {
    return (gyre_http_text *)((char *)message + TEXT_OFFSETS[index]);
}

/* Unrolled, because a handler in a fiber copies every request. */
[[gnu::flatten]] gyre_http_message *gyre__http_copy_message(gyre_buffer_pool *pool,
                                                            const gyre_http_message *message) {
    size_t field_count = message->fields.count + message->trailers.count;
    size_t size = sizeof(message_copy) + field_count * (sizeof(gyre_http_field) + 2) +
                  gyre__http_get_fields_size(message->fields) +
                  gyre__http_get_fields_size(message->trailers);
#pragma GCC unroll 8
    for (size_t i = 0; i < TEXT_COUNT; i++) size += get_text(message, i)->size + 1;
    message_copy *self = gyre_buffer_pool_allocate(pool, size);
    if (!self) return nullptr;
    gyre_http_message *copy = &self->message;
    *copy = *message;
    self->pool = pool;
    self->body = nullptr;
    self->size = size;
    char *storage = (char *)(self->fields + field_count);
#pragma GCC unroll 8
    for (size_t i = 0; i < TEXT_COUNT; i++) copy_text(get_text(copy, i), &storage);
    copy_fields(&copy->fields, self->fields, &storage);
    copy_fields(&copy->trailers, self->fields + copy->fields.count, &storage);
    return copy;
}

gyre_http_message *gyre_http_message_copy(const gyre_http_message *message) {
    return gyre__http_copy_message(nullptr, message);
}

gyre_http_message *gyre_http_message_copy_to_pool(gyre_buffer_pool *pool,
                                                  const gyre_http_message *message) {
    return gyre__http_copy_message(pool, message);
}

void gyre_http_message_free(gyre_http_message *message) {
    message_copy *self = (message_copy *)message;
    if (!self) return;
    if (self->body) gyre_buffer_release(self->body);
    gyre_buffer_pool_free(self->pool, self, self->size);
}

void gyre__http_unfold_fields(gyre_http_message *copy) {
    const gyre_http_field *fields = ((message_copy *)copy)->fields;
    for (size_t i = 0; i < copy->fields.count + copy->trailers.count; i++)
        for (char *position = (char *)fields[i].value.data; (position = strpbrk(position, "\r\n"));)
            *position = ' ';
}

void gyre__http_message_adopt_body(gyre_http_message *copy, gyre_buffer *body) {
    copy->body = (gyre_http_text){(const char *)gyre_buffer_data(body), gyre_buffer_size(body) - 1};
    ((message_copy *)copy)->body = body;
}

size_t gyre__http_message_get_allocated_size(const gyre_http_message *copy) {
    return ((const message_copy *)copy)->size;
}

bool gyre_http_is(gyre_http_text text, const char *string) {
    return text.size == strlen(string) && (!text.size || memcmp(text.data, string, text.size) == 0);
}

gyre_http_text gyre_http_find(gyre_http_fields fields, const char *name) {
    size_t size = strlen(name);
    for (size_t i = 0; i < fields.count; i++)
        if (fields.items[i].name.size == size && gyre_http_is_caseless(fields.items[i].name, name))
            return fields.items[i].value;
    return (gyre_http_text){};
}

bool gyre_http_list_next(gyre_http_text *list, gyre_http_text *element) {
    while (list->size) {
        const char *position = list->data, *end = position + list->size;
        for (bool quoted = false; position < end && (quoted || *position != ','); position++) {
            if (*position == '"') quoted = !quoted;
            if (*position == '\\' && quoted && position + 1 < end) position++;
        }
        *element = gyre__http_trim(list->data, position);
        *list = gyre__http_make_text(position < end ? position + 1 : end, end);
        if (element->size) return true;
    }
    return false;
}

bool gyre_http_lists(gyre_http_fields fields, const char *name, const char *token) {
    for (size_t i = 0; i < fields.count; i++) {
        if (!gyre_http_is_caseless(fields.items[i].name, name)) continue;
        for (gyre_http_text list = fields.items[i].value, element;
             gyre_http_list_next(&list, &element);)
            if (gyre_http_is_caseless(element, token)) return true;
    }
    return false;
}

#define REASON(status, phrase)                                                                     \
    case status:                                                                                   \
        return (gyre_http_text){phrase, sizeof(phrase) - 1}

gyre_http_text gyre__http_get_reason(int status) {
    switch (status) {
        REASON(100, "Continue");
        REASON(101, "Switching Protocols");
        REASON(102, "Processing");
        REASON(103, "Early Hints");
        REASON(200, "OK");
        REASON(201, "Created");
        REASON(202, "Accepted");
        REASON(203, "Non-Authoritative Information");
        REASON(204, "No Content");
        REASON(205, "Reset Content");
        REASON(206, "Partial Content");
        REASON(207, "Multi-Status");
        REASON(300, "Multiple Choices");
        REASON(301, "Moved Permanently");
        REASON(302, "Found");
        REASON(303, "See Other");
        REASON(304, "Not Modified");
        REASON(305, "Use Proxy");
        REASON(307, "Temporary Redirect");
        REASON(308, "Permanent Redirect");
        REASON(400, "Bad Request");
        REASON(401, "Unauthorized");
        REASON(402, "Payment Required");
        REASON(403, "Forbidden");
        REASON(404, "Not Found");
        REASON(405, "Method Not Allowed");
        REASON(406, "Not Acceptable");
        REASON(407, "Proxy Authentication Required");
        REASON(408, "Request Timeout");
        REASON(409, "Conflict");
        REASON(410, "Gone");
        REASON(411, "Length Required");
        REASON(412, "Precondition Failed");
        REASON(413, "Content Too Large");
        REASON(414, "URI Too Long");
        REASON(415, "Unsupported Media Type");
        REASON(416, "Range Not Satisfiable");
        REASON(417, "Expectation Failed");
        REASON(421, "Misdirected Request");
        REASON(422, "Unprocessable Content");
        REASON(423, "Locked");
        REASON(424, "Failed Dependency");
        REASON(425, "Too Early");
        REASON(426, "Upgrade Required");
        REASON(428, "Precondition Required");
        REASON(429, "Too Many Requests");
        REASON(431, "Request Header Fields Too Large");
        REASON(451, "Unavailable For Legal Reasons");
        REASON(500, "Internal Server Error");
        REASON(501, "Not Implemented");
        REASON(502, "Bad Gateway");
        REASON(503, "Service Unavailable");
        REASON(504, "Gateway Timeout");
        REASON(505, "HTTP Version Not Supported");
        REASON(507, "Insufficient Storage");
        REASON(511, "Network Authentication Required");
    default:
        return (gyre_http_text){"", 0};
    }
}

const char *gyre_http_reason(int status) {
    return gyre__http_get_reason(status).data;
}
