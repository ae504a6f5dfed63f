/* Header lines of the Redis protocol: a type character and an integer, such as "$5\r\n". */
#ifndef KV_HEADER_H
#define KV_HEADER_H

#include "slice.h"

enum { MAX_HEADER_SIZE = 1 + MAX_INTEGER_SIZE + 2 };

/* Formats a header backwards from `end`, which must have MAX_HEADER_SIZE bytes before it. */
static inline kv_slice format_header(char type, int64_t number, char *end) {
    char *start = end;
    *--start = '\n';
    *--start = '\r';
    start -= format_integer(number, start).size;
    *--start = type;
    return (kv_slice){start, (size_t)(end - start)};
}

/* Parses a header of any type. Returns its size, 0 if it is incomplete, or -1 if it is
 * malformed. */
static inline int parse_header(const char *line, size_t available_size, int64_t *number) {
    /* Fast path: most headers have one digit. */
    if (available_size >= 4 && line[1] >= '0' && line[1] <= '9' && line[2] == '\r' &&
        line[3] == '\n') {
        *number = line[1] - '0';
        return 4;
    }
    size_t end = 1;
    for (; end < available_size && line[end] != '\r'; end++)
        if (end > MAX_INTEGER_SIZE) return -1;
    if (end + 2 > available_size) return 0;
    bool valid = line[end + 1] == '\n' && slice_to_integer((kv_slice){line + 1, end - 1}, number);
    return valid ? (int)end + 2 : -1;
}

#endif
