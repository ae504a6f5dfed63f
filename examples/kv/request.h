/* A request of the Redis protocol: an array of bulk strings, the first of which is the command.
 *
 *     *2\r\n$3\r\nGET\r\n$5\r\ncolor\r\n */
#ifndef KV_REQUEST_H
#define KV_REQUEST_H

#include "slice.h"

/* An iterator over the arguments of a request that the decoder has validated. It avoids allocating
 * an argument array. */
typedef struct kv_request {
    const char *next;
    size_t remaining_count;
} kv_request;

static inline size_t request_read_header(kv_request *request) {
    size_t number = 0;
    const char *position = request->next + 1;
    for (; *position != '\r'; position++) number = number * 10 + (size_t)(*position - '0');
    request->next = position + 2;
    return number;
}

static inline kv_request request_from_frame(const void *frame) {
    kv_request request = {.next = frame};
    request.remaining_count = request_read_header(&request);
    return request;
}

/* Requires remaining_count > 0. A request has at least one argument. */
static inline kv_slice request_next_argument(kv_request *request) {
    kv_slice argument = {.size = request_read_header(request)};
    argument.bytes = request->next;
    request->next += argument.size + 2;
    request->remaining_count--;
    return argument;
}

#endif
