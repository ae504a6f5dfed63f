/* Parses start lines and interprets the fields of a head. Unless noted, a function returns 0, or
 * the error status that a server sends. */
#pragma once

#include <gyre/http_message.h>

typedef struct {
    gyre_http_message message;
    bool is_chunked;
    bool is_persistent; /* the connection may carry another message */
    bool expects_continue;
} gyre__http_head;

/* The last valid Host value, if it fits. Requests on one connection nearly always repeat the value,
 * which then needs no validation. */
typedef struct {
    char bytes[31];
    uint8_t size;
} gyre__http_host_cache;

/* The line must have no control character other than tab, and its terminator must be at `end`. */
int gyre__http_read_request_line(gyre_http_message *message, const char *position, const char *end);
int gyre__http_read_status_line(gyre_http_message *message, const char *position, const char *end);

/* Completes a `head` whose start line and fields have been parsed. */
int gyre__http_interpret_request(gyre__http_head *head, gyre__http_host_cache *cache);

/* Completes a request whose method, target and fields have come from a field section, without a
 * start line. The byte after each text must be zero. `length` is -1 unless declared. */
int gyre__http_interpret_request_section(gyre__http_head *head);

/* Sets the `length` of such a response. Returns false if Content-Length is invalid. */
bool gyre__http_interpret_response_section(gyre__http_head *head);

/* As gyre__http_interpret_request, for a response, but returns NULL or an error message.
 * `unsupported_coding` receives the name of the transfer coding that caused the error, or empty
 * text. */
const char *gyre__http_interpret_response(gyre__http_head *head, bool is_bodiless,
                                          gyre_http_text *unsupported_coding);
