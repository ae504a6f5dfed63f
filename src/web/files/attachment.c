/* Content-Disposition for a download (RFC 6266 and RFC 8187). */
#include <gyre/http_filter.h>
#include <gyre/web_files.h>
#include <limits.h>
#include <string.h>

/* A file's response has at most half as many. */
enum { MAX_FIELD_COUNT = 16 };

typedef struct {
    /* A byte of the name takes one character in the first parameter, and three in the second. */
    char value[sizeof "attachment; filename=\"\"; filename*=UTF-8''" + 4 * (size_t)NAME_MAX];
} disposition;

/* Clients disagree on backslashes and percent signs in a quoted name (RFC 6266, appendix D). */
static bool is_quotable(uint8_t byte) {
    return byte >= ' ' && byte <= '~' && !strchr("\"\\%", byte);
}

static bool is_unreserved(uint8_t byte) {
    return ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') || (byte >= '0' && byte <= '9') ||
           strchr("-._~", byte);
}

/* `output` is zeroed. curl reads only `filename`, so that is always present. */
static void format_disposition(char *output, const char *name) {
    output = stpcpy(output, "attachment");
    if (!*name || strlen(name) > NAME_MAX) return;
    output = stpcpy(output, "; filename=\"");
    bool is_exact = true;
    for (const uint8_t *byte = (const uint8_t *)name; *byte; byte++) {
        is_exact &= is_quotable(*byte);
        *output++ = (char)(is_quotable(*byte) ? *byte : '_');
    }
    *output++ = '"';
    if (is_exact) return;
    output = stpcpy(output, "; filename*=UTF-8''");
    for (const uint8_t *byte = (const uint8_t *)name; *byte; byte++) {
        if (is_unreserved(*byte)) {
            *output++ = (char)*byte;
        } else {
            *output++ = '%';
            *output++ = "0123456789ABCDEF"[*byte >> 4];
            *output++ = "0123456789ABCDEF"[*byte & 15];
        }
    }
}

/* A browser would also save the text of an error. */
static int add_disposition(gyre_http_filter_context *context, const gyre_http_response_head *head) {
    size_t count = head->fields.count;
    if ((head->status != 200 && head->status != 206) || count >= MAX_FIELD_COUNT)
        return gyre_http_filter_pass_head(context, head);
    const disposition *self = gyre_http_filter_get_state(context);
    gyre_http_field fields[MAX_FIELD_COUNT] = {GYRE_HTTP_FIELD("Content-Disposition", self->value)};
    for (size_t index = 0; index < count; index++) fields[index + 1] = head->fields.items[index];
    gyre_http_response_head changed = *head;
    changed.fields = (gyre_http_fields){fields, count + 1};
    return gyre_http_filter_pass_head(context, &changed);
}

int gyre_web_files_send_attachment(gyre_web_files *files, gyre_http_exchange *exchange,
                                   const gyre_http_message *request, const char *path,
                                   const char *name) {
    static const gyre_http_filter FILTER = {.state_size = sizeof(disposition),
                                            .head = add_disposition};
    gyre_http_filter_context *context;
    int error = gyre_http_add_filter(exchange, &FILTER, &context);
    if (error == -ENOMEM) gyre_http_fail(exchange, 503, error);
    if (error) return error;
    const char *slash = strrchr(path, '/');
    if (!name) name = slash ? slash + 1 : path;
    disposition *self = gyre_http_filter_get_state(context);
    format_disposition(self->value, name);
    return gyre_web_files_send(files, exchange, request, path);
}
