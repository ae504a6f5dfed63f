#include "inline.h"

#include "header.h"

#include <ctype.h>
#include <string.h>

/* Advances `line` by `size` bytes, and returns the last byte consumed. */
static char consume_bytes(kv_slice *line, size_t size) {
    line->bytes += size;
    line->size -= size;
    return line->bytes[-1];
}

static bool is_argument_end(kv_slice line) {
    return line.size == 0 || isspace((unsigned char)line.bytes[0]);
}

static int parse_hex_digit(char digit) {
    if (digit >= '0' && digit <= '9') return digit - '0';
    return isxdigit((unsigned char)digit) ? tolower(digit) - 'a' + 10 : -1;
}

/* Between single quotes, only the quote can be escaped. */
static char consume_quoted_byte(kv_slice *line, char quote) {
    static const char escapes[] = "nrtba";
    static const char replacements[] = "\n\r\t\b\a";
    const char *position = line->bytes;
    if (position[0] != '\\' || line->size < 2 || (quote == '\'' && position[1] != quote))
        return consume_bytes(line, 1);
    if (position[1] == 'x' && line->size >= 4 && parse_hex_digit(position[2]) >= 0 &&
        parse_hex_digit(position[3]) >= 0) {
        consume_bytes(line, 4);
        return (char)(parse_hex_digit(position[2]) * 16 + parse_hex_digit(position[3]));
    }
    const char *escape = memchr(escapes, consume_bytes(line, 2), sizeof escapes - 1);
    return *(escape ? &replacements[escape - escapes] : &position[1]);
}

/* Consumes one argument from `line`, and stores it unquoted in `argument` unless that is NULL.
 * Returns the unquoted size, or GYRE_EMALFORMED. */
static int consume_argument(kv_slice *line, uint8_t *argument) {
    int size = 0;
    char quote = 0;
    while (quote ? line->size > 0 : !is_argument_end(*line)) {
        char next = line->bytes[0];
        if (!quote && (next == '"' || next == '\'')) {
            quote = consume_bytes(line, 1);
        } else if (quote && next == quote) {
            consume_bytes(line, 1);
            return is_argument_end(*line) ? size : GYRE_EMALFORMED;
        } else {
            uint8_t byte =
                (uint8_t)(quote ? consume_quoted_byte(line, quote) : consume_bytes(line, 1));
            if (argument) argument[size] = byte;
            size++;
        }
    }
    return quote ? GYRE_EMALFORMED : size;
}

static int append_argument(gyre_buffer *request, kv_slice *line) {
    kv_slice line_copy = *line;
    int size = consume_argument(&line_copy, nullptr);
    if (size < 0) return size;

    char header_storage[MAX_HEADER_SIZE];
    kv_slice header = format_header('$', size, header_storage + sizeof header_storage);
    uint8_t *argument;
    int error = gyre_buffer_append(request, header.bytes, header.size);
    if (!error) error = gyre_buffer_extend(request, (size_t)size, &argument);
    if (error) return error;
    consume_argument(line, argument);
    return gyre_buffer_append(request, "\r\n", 2);
}

int encode_inline(kv_slice line, gyre_buffer *request) {
    int argument_count = 0;
    while (line.size > 0) {
        if (is_argument_end(line)) {
            consume_bytes(&line, 1);
            continue;
        }
        int error = append_argument(request, &line);
        if (error) return error;
        argument_count++;
    }
    char header_storage[MAX_HEADER_SIZE];
    kv_slice header = format_header('*', argument_count, header_storage + sizeof header_storage);
    int error = gyre_buffer_prepend(request, header.bytes, header.size);
    return error ? error : argument_count;
}
