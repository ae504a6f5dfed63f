/* The server's end of a client's connection, which a test drives without blocking. In HTTP/2 it
 * exchanges single frames, and fields are text with a line `name: value` for each. */
#pragma once

#include "http/codec/parser.h"
#include "support/test.h"
#include <nghttp2/nghttp2.h>
#include <openssl/ssl.h>

enum { FRAME_HEADER_SIZE = 9, MAX_FRAME_SIZE = 16 << 10 };

typedef struct {
    uint8_t type, flags;
    uint32_t stream_id;
    size_t size;
    char payload[MAX_FRAME_SIZE + 1]; /* NUL-terminated; the fields of a HEADERS frame */
} http2_frame;

typedef struct {
    int fd;
    SSL *ssl; /* or null */
    bool ignores_send_errors;

    nghttp2_hd_inflater *inflater; /* null in HTTP/1.1 */
    gyre__http_parser parser;      /* for send_text */
    uint32_t stream_id;            /* of the newest request */
    size_t preface_size, input_size;
    uint8_t input[FRAME_HEADER_SIZE + MAX_FRAME_SIZE];
} server_connection;

/* Makes a connection use HTTP/2. It sends nothing. */
void start_http2(server_connection *connection);
void close_connection(server_connection *connection);

/* Returns the number of body bytes, which is 0 if there are none yet. In HTTP/2 `size` must be at
 * least MAX_FRAME_SIZE. */
size_t receive_bytes(server_connection *connection, void *bytes, size_t size);

/* Sends a part of an HTTP/1.1 response. In HTTP/2 it is converted, for the newest request. */
void send_text(server_connection *connection, const char *text);

/* Returns the next frame, which is valid until the next call, or null if there is none yet. It
 * skips SETTINGS, and WINDOW_UPDATE for the connection. */
const http2_frame *poll_frame(server_connection *connection);

void send_frame(server_connection *connection, uint8_t type, uint8_t flags, uint32_t stream_id,
                const void *payload, size_t size);
void send_fields(server_connection *connection, uint32_t stream_id, uint8_t flags,
                 const char *fields);
void send_setting(server_connection *connection, uint16_t id, uint32_t value);

/* For RST_STREAM and WINDOW_UPDATE. */
void send_integer(server_connection *connection, uint8_t type, uint32_t stream_id, uint32_t value);
void send_goaway(server_connection *connection, uint32_t last_stream_id);
