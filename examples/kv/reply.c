#include "reply.h"

#include "header.h"

#include <stdarg.h>
#include <stdio.h>

enum { SHORT_BULK_SIZE = 256, MAX_ERROR_SIZE = 512 };

static char *append_crlf(char *position) {
    *position++ = '\r';
    *position++ = '\n';
    return position;
}

static void write_range(gyre_context *client, const char *start, const char *end) {
    gyre_context_write(client, start, (size_t)(end - start));
}

static void write_header(gyre_context *client, char type, int64_t number) {
    char line[MAX_HEADER_SIZE];
    write_range(client, format_header(type, number, line + sizeof line).bytes, line + sizeof line);
}

void reply_integer(gyre_context *client, int64_t value) {
    write_header(client, ':', value);
}

void reply_array(gyre_context *client, size_t count) {
    write_header(client, '*', (int64_t)count);
}

void reply_bulk(gyre_context *client, kv_slice value) {
    if (value.size > SHORT_BULK_SIZE) {
        write_header(client, '$', (int64_t)value.size);
        gyre_context_write(client, value.bytes, value.size);
        reply_encoded(client, "\r\n");
        return;
    }
    /* Copying a few bytes costs less than two more writes. */
    char encoded[MAX_HEADER_SIZE + SHORT_BULK_SIZE + 2];
    char *body = encoded + MAX_HEADER_SIZE;
    char *end = append_crlf(mempcpy(body, value.bytes, value.size));
    write_range(client, format_header('$', (int64_t)value.size, body).bytes, end);
}

void reply_error(gyre_context *client, const char *format, ...) {
    char line[MAX_ERROR_SIZE] = "-ERR ";
    char *position = line + strlen(line);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(position, sizeof line - strlen(line) - 1, format, arguments);
    va_end(arguments);
    for (; *position; position++)
        if (*position == '\r' || *position == '\n') *position = ' ';
    write_range(client, line, append_crlf(position));
}
